//! What a rank gets from its launcher: variables, the universe, its output and its limits.

use std::time::Duration;

use weft_cluster_tests::{Abi, Job, Launcher, compile, in_shell, on_cluster};
use weft_transport::sim::seeds;

fn job(way: &str) -> Job {
    Job::new(compile("inheritance", Abi::Standard)).args([way])
}

#[test]
fn universe_is_the_same_in_every_generation() {
    let job = job("generations").args(["localhost", "localhost"]).ranks(1);
    let with_variable = job.clone().env("MPIEXEC_UNIVERSE_SIZE", "9");
    for (job, size) in [
        (job.options(&["-host", "localhost:16"]), "16\n"),
        (with_variable.clone(), "9\n"),
        (with_variable.clone().options(&["-usize", "7"]), "7\n"),
        (with_variable.options(&["-usize", "SYSTEM", "-host", "localhost:5"]), "5\n"),
    ] {
        assert_eq!(job.run().assert_success().stdout, size.repeat(5));
    }
}

#[test]
fn universe_and_local_ranks_are_right_on_several_hosts() {
    let script =
        "mpiexec -H node1:8,node2:8 --map-by node -n 3 $PROGRAM generations node2,node1 node2:2";
    let job = on_cluster(2, script).env("PROGRAM", compile("inheritance", Abi::Standard));
    assert_eq!(job.run().assert_success().stdout, "16\n".repeat(7));
}

#[test]
fn lines_printed_before_a_crash_are_shown_unchanged() {
    for launcher in [Launcher::Weft, Launcher::Hydra] {
        for more in [&[][..], &["used-before"]] {
            let outcome = job("crash_after_printing").args(more).launcher(launcher).run();
            assert_eq!(outcome.stdout.matches("last words\r\n").count(), 2, "{outcome}");
        }
    }
}

/// Runs `line` after the `limit` is set, with `$PROGRAM` at its end.
fn under(limit: &str, line: &str, files: u32) -> Job {
    in_shell(&format!("ulimit {limit}; {line} $PROGRAM open_files {files}"))
        .env("PROGRAM", compile("inheritance", Abi::Standard))
}

/// The second job is run only with more seeds than by default.
#[test]
fn job_that_outgrows_the_soft_limit_on_open_files_leaves_the_program_its_own() {
    for (ranks, limit, files) in
        [(64, 128, 100), (512, 1024, 400)].into_iter().take(seeds(1).count())
    {
        let job = under(&format!("-Sn {limit}"), &format!("mpiexec -n {ranks}"), files);
        let outcome = job.limit(Duration::from_secs(600)).run();
        let passed = format!("passed on {ranks} ranks\n");
        assert_eq!((&outcome.stdout, &*outcome.stderr), (&passed, ""), "{outcome}");
    }
}

#[test]
fn hard_limit_on_open_files_that_is_too_low_is_named() {
    let in_each_rank = r#"mpiexec -n 24 sh -c 'ulimit -n 50; exec "$@"' sh"#;
    for (limit, line) in [("-n 50", "mpiexec -n 24"), ("-Sn 1024", in_each_rank)] {
        let outcome = under(limit, line, 1).run();
        outcome.assert_stderr_has(&["24 ranks", "limit is 50", "raise `ulimit -Hn`"]);
        assert!(!outcome.status.success() && !outcome.stderr.contains("TCP"), "{outcome}");
    }
}
