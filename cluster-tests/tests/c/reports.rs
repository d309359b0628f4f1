//! `weft status`, the profile and the trace, and the page that shows every report.

use std::fs;
use std::os::unix::fs::symlink;
use std::path::Path;

use serde_json::Value;
use weft_cluster_tests::{Abi, Job, compile, in_shell, repository};

#[test]
fn status_groups_equal_ranks_and_shows_those_outside_mpi_or_suspended() {
    let folder = tempfile::tempdir().unwrap();
    symlink(compile("faults", Abi::Standard), folder.path().join("seen")).unwrap();
    let script = r#"cd "$FOLDER"; mpiexec -n 4 sh -c 'echo $$ >pid$PMI_RANK; exec ./seen stalls' >out &
        trap 'kill $!' EXIT
        until weft status 2>&1 | grep -A2 ': seen, ' >all && grep -q 'ranks 0-2' all; do sleep 0.1; done
        job=$(sed -n 's/^job \(.*\): seen.*/\1/p' all)
        weft status "$job"; kill -STOP $(<pid0); weft status "$job"; kill -CONT $(<pid0)
        weft status no-such-job || echo $?"#;
    let outcome = in_shell(script).env("FOLDER", folder.path()).run();
    let waiting = "in MPI_Recv for # s, for rank # to send a message with tag # on MPI_COMM_WORLD";
    let lines = outcome.assert_success().stdout.lines().filter(|it| !it.starts_with("job "));
    let expected = [
        "rank # on HOST: outside MPI".to_string(),
        format!("ranks #-# on HOST: {waiting}"),
        "rank # on HOST: outside MPI".into(),
        format!("ranks #-# on HOST: {waiting}"),
        "rank #: no answer: suspended, or not between MPI_Init and MPI_Finalize".into(),
        "#".into(),
    ];
    assert_eq!(Vec::from_iter(lines.map(without_figures)), expected, "{outcome}");
    assert!(
        outcome.stdout.contains("ranks 1-2 on") && outcome.stdout.contains("for rank 3 to"),
        "{outcome}"
    );
    outcome.assert_stderr_has(&["no job called \"no-such-job\""]);
}

/// `exchange` has its two ranks send this many messages of this size in turn.
fn exchange(options: &[&str]) -> Job {
    Job::new(compile("exchange", Abi::Standard)).args(["65536", "10"]).options(options)
}

#[test]
fn profile_counts_calls_bytes_and_protocols() {
    let outcome = exchange(&["--profile"]).env("WEFT_RENDEZVOUS", "fragments").run();
    outcome.assert_success().assert_stderr_has(&["imbalance", "10 in fragments", "shared memory"]);
    for call in ["MPI_Send", "MPI_Recv"] {
        let mut rows = outcome.stderr.lines().map(|it| Vec::from_iter(it.split_whitespace()));
        assert!(rows.any(|row| row.starts_with(&[call, "10", "640.0", "KiB"])), "{outcome}");
    }
}

#[test]
fn trace_has_every_call_in_order_and_a_bad_path_is_refused_at_the_start() {
    let folder = tempfile::tempdir().unwrap();
    let path = folder.path().join("a \"trace\".json");
    exchange(&["--trace", path.to_str().unwrap()]).run().assert_success();
    let trace: Value = serde_json::from_slice(&fs::read(path).unwrap()).unwrap();
    for pid in [1, 2] {
        let events = trace["traceEvents"].as_array().unwrap().iter();
        let calls = Vec::from_iter(events.filter(|it| it["pid"] == pid && it["ph"] == "X"));
        let time = |event: &Value, key| event[key].as_f64().unwrap();
        assert!(calls.is_sorted_by(|a, b| time(a, "ts") + time(a, "dur") <= time(b, "ts") + 1e-3));
        let sends =
            calls.iter().filter(|it| it["name"] == "MPI_Send" && it["args"]["bytes"] == 65536);
        assert_eq!(sends.count(), 5);
    }
    let outcome = exchange(&["--trace", "/no/such/folder/t"]).run();
    assert_eq!(outcome.assert_stderr_has(&["MPI_Init", "/no/such/folder/t"]).stdout, "");
}

/// Each number becomes `#` and the host `HOST`, and spaces do not count.
fn without_figures(line: &str) -> String {
    let line = [&*format!(" on {}", host()), " on node7"]
        .iter()
        .fold(line.into(), |line: String, it| line.replace(it, " on HOST"));
    let mut plain = String::new();
    for it in Vec::from_iter(line.split_whitespace()).join(" ").chars() {
        match it {
            '0'..='9' | '.' if plain.ends_with('#') => {}
            '0'..='9' => plain.push('#'),
            _ => plain.push(it),
        }
    }
    plain
}

fn host() -> String {
    fs::read_to_string("/proc/sys/kernel/hostname").unwrap().trim().into()
}

/// The `console` blocks of `page` are commands and all that they print, in any order. They run in `folder`, each with
/// `redirection` after it.
fn assert_shows_what_is_printed(page: &str, folder: &Path, redirection: &str) {
    let page = fs::read_to_string(repository().join("docs").join(page)).unwrap();
    let blocks = page.split("```console\n").skip(1).map(|it| it.split_once("```").unwrap().0);
    let sessions = Vec::from_iter(blocks.flat_map(|block| block.split("$ ").skip(1)));
    assert!(!sessions.is_empty());
    for (command, shown) in sessions.into_iter().map(|it| it.split_once('\n').unwrap()) {
        let job = in_shell(&format!("cd \"$FOLDER\"; {command} {redirection}"));
        let outcome = job.env("FOLDER", folder).env("WEFT_RENDEZVOUS", "fragments").run();
        let sources = repository().join("cluster-tests/programs");
        let printed = outcome.stderr.replace(sources.to_str().unwrap(), "/home/me");
        let [printed, shown] = [&*printed, shown].map(|text| {
            let mut lines = Vec::from_iter(text.lines().map(without_figures));
            lines.sort();
            lines
        });
        assert_eq!(printed, shown, "{outcome}");
    }
}

#[test]
fn troubleshooting_page_shows_what_is_really_printed() {
    let folder = tempfile::tempdir().unwrap();
    for name in ["faults", "mistakes", "exchange"] {
        symlink(compile(name, Abi::Standard), folder.path().join(name)).unwrap();
    }
    assert_shows_what_is_printed("troubleshooting.md", folder.path(), ">/dev/null");
}

#[test]
fn pages_with_examples_show_what_is_really_printed() {
    for page in ["recovery.md", "numerics.md", "tool-interface.md"] {
        let folder = tempfile::tempdir().unwrap();
        symlink(env!("CARGO_BIN_EXE_solver-example"), folder.path().join("solver")).unwrap();
        let build = in_shell(r#"mpicc -Wall -Werror "$SOURCE" -o "$FOLDER/count""#);
        let build = build.env("SOURCE", repository().join("examples/count.c"));
        build.env("FOLDER", folder.path()).run().assert_success();
        assert_shows_what_is_printed(page, folder.path(), ">&2");
    }
}
