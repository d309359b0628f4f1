//! The race itself is tested on Debian's MPICH, which can run every row. No figure is judged.

use std::fs;
use std::os::unix::fs::PermissionsExt;
use std::path::Path;
use std::process::Command;
use std::time::Duration;

use serde_json::Value;
use weft_cluster_tests::{Job, Launcher, Outcome, run};

const LIMIT: Duration = Duration::from_secs(120);
const SOURCE: &str = concat!(env!("CARGO_MANIFEST_DIR"), "/race.c");
const SPOIL: &str = concat!(env!("CARGO_MANIFEST_DIR"), "/tests/spoil.c");

/// Lays Debian's MPICH out as an installation whose compiler adds `flags`.
fn install_mpich(prefix: &Path, flags: &str) {
    fs::create_dir_all(prefix.join("bin")).unwrap();
    for (name, command) in
        [("mpicc", &*format!("mpicc.mpich {flags}")), ("mpiexec", "mpiexec.hydra")]
    {
        let script = prefix.join("bin").join(name);
        fs::write(&script, format!("#!/bin/sh\nexec {command} \"$@\"\n")).unwrap();
        fs::set_permissions(script, fs::Permissions::from_mode(0o755)).unwrap();
    }
}

/// One short round in `directory`, against the MPICH there.
fn race(directory: &Path, arguments: &[&str]) -> Outcome {
    let mut race = Command::new(env!("CARGO_BIN_EXE_race"));
    race.args(["--peers=mpich", "--peers-dir=.", "--rounds=1", "--time=1"]).args(arguments);
    run(race.current_dir(directory), LIMIT)
}

fn read_report(directory: &Path) -> Value {
    let json = fs::read(directory.join("out.json")).unwrap();
    serde_json::from_slice::<Value>(&json).unwrap()[0].take()
}

fn elements(array: &Value) -> &[Value] {
    array.as_array().unwrap()
}

#[test]
fn race_reports_the_rows_that_ran() {
    let directory = tempfile::tempdir().unwrap();
    install_mpich(&directory.path().join("mpich"), "");
    let rows = "--rows=start,barrier,multiple-stream-8B,memory-alltoall-2";
    let outcome =
        race(directory.path(), &["--weft=mpich", rows, "--json=out.json", "--plot=out.svg"]);
    outcome.assert_success();

    // On a loaded machine every probe may be disturbed, and then no placement has a table.
    let report = read_report(directory.path());
    assert!(report["probed_batches"].as_u64().unwrap() >= 2 * 2 * 5, "{report}");
    let names = |table: &Value| {
        Vec::from_iter(elements(&table["rows"]).iter().map(|row| row["name"].clone()))
    };
    let (unprobed, placements) = elements(&report["tables"]).split_last().unwrap();
    for table in placements {
        assert_eq!(names(table), ["barrier", "multiple-stream-8B"]);
    }
    assert_eq!(placements.is_empty(), outcome.stdout.contains("No placement was seen"));
    assert_eq!(names(unprobed), ["memory-alltoall-2", "start"]);
    for row in elements(&unprobed["rows"]) {
        let (name, ratio) = (row["name"].as_str().unwrap(), row["ratio"].as_f64().unwrap());
        let line = outcome.stdout.lines().find(|line| line.contains(&format!("`{name}`"))).unwrap();
        assert!(ratio > 0.0 && line.ends_with(&format!(" {ratio:.2} |")), "{outcome}");
    }
}

#[test]
fn drawn_cases_are_summed_up_by_family() {
    let directory = tempfile::tempdir().unwrap();
    install_mpich(&directory.path().join("mpich"), "");
    let rows = "--rows=drawn-read-300-mesh-1-2-none,drawn-ibcast-9-bytes-4-2-even";
    race(directory.path(), &["--weft=mpich", "--courses=drawn", rows, "--json=out.json"])
        .assert_success();
    let summaries = read_report(directory.path())["summaries"].take();
    let counts = elements(&summaries).iter().map(|it| format!("{} {}", it["cases"], it["count"]));
    assert_eq!(Vec::from_iter(counts), [r#""collective" 1"#, r#""file" 1"#, r#""all" 2"#]);
}

#[test]
fn each_baseline_runs_with_its_own_variables() {
    let directory = tempfile::tempdir().unwrap();
    let prefix = directory.path().join("mpich");
    install_mpich(&prefix, "");
    let logging = "#!/bin/sh\necho \"${BUILD-none}\" >>log\nexec mpiexec.hydra \"$@\"\n";
    fs::write(prefix.join("bin/mpiexec"), logging).unwrap();
    let arguments = "--weft mpich --baseline mpich BUILD=a --baseline mpich BUILD=b --rows start \
                     --json out.json";
    race(directory.path(), &Vec::from_iter(arguments.split(' '))).assert_success();

    assert_eq!(fs::read_to_string(directory.path().join("log")).unwrap(), "none\na\nb\nnone\n");
    let row = &read_report(directory.path())["tables"][0]["rows"][0];
    let cost = |contender: usize| row["figures"][contender]["median"].as_f64().unwrap();
    for baseline in 0..2 {
        let ratio = row["over_baselines"][baseline]["ratio"].as_f64().unwrap();
        assert!((ratio * cost(1 + baseline) / cost(0) - 1.0).abs() < 1e-9, "{row}");
    }
}

#[test]
fn failure_ends_the_race_with_its_cause_and_no_table() {
    let directory = tempfile::tempdir().unwrap();
    let fails_with = |arguments, words| {
        let outcome = race(directory.path(), &[arguments]);
        assert!(!outcome.status.success() && outcome.stdout.is_empty(), "{outcome}");
        outcome.assert_stderr_has(words);
    };
    fails_with("--rows=barrier", &["mpich is not in", "scripts/peers"]);
    install_mpich(&directory.path().join("mpich"), &format!("'{SPOIL}'"));
    fails_with("--rows=latency", &["\"latency\" is not a row", "latency-8B, latency-1K"]);
    fails_with("--rows=latency-1K", &["latency-1K on mpich", "wrong result"]);
}

#[test]
fn every_row_passes_right_data_and_notices_wrong_data() {
    let directory = tempfile::tempdir().unwrap();
    let build = |name, sources: &[&str]| {
        let program = directory.path().join(name);
        run(Command::new("mpicc.mpich").args(sources).arg("-o").arg(&program), LIMIT)
            .assert_success();
        program
    };
    let (sound, spoilt) = (build("sound", &[SOURCE]), build("spoilt", &[SOURCE, SPOIL]));

    // The other rows repeat these patterns with another size, thread level or number of ranks.
    let patterns = "latency-1K relay-64K stream-8B strided-512K deep-queue barrier allreduce-8B \
                    bcast-1M alltoall-64K comm-split size-333 overlap-send-4M memory-alltoall-2 \
                    drawn-send-100-bytes-1-2-none drawn-halo-4000-mesh-3-2-all drawn-alltoall-300-particles-1-2-none \
                    drawn-allreduce-99-doubles-1-2-none drawn-put_fence_created-900-face-2-2-odd \
                    drawn-get_flush_allocated-64-column-1-2-none drawn-count_flush_created-8-doubles-2-2-none";
    for row in patterns.split(' ') {
        let run_row =
            |program| Job::new(program).args([row, "1e-4"]).launcher(Launcher::Hydra).run();
        let outcome = run_row(&sound);
        let first_cost = outcome.assert_success().stdout.split_whitespace().next().unwrap();
        assert!(first_cost.parse::<f64>().unwrap() > 0.0);
        run_row(&spoilt).assert_stderr_has(&[row.trim_end_matches('2'), "wrong result"]);
    }
}
