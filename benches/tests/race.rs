//! The race itself is tested on Debian's MPICH, which can run every row. No figure is judged.

use std::fs;
use std::os::unix::fs::PermissionsExt;
use std::path::Path;
use std::process::Command;
use std::time::Duration;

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

#[test]
fn race_reports_the_rows_that_ran() {
    let directory = tempfile::tempdir().unwrap();
    install_mpich(&directory.path().join("mpich"), "");
    let arguments = ["--weft=mpich", "--rows=start,barrier,multiple-stream-8B", "--json=out.json"];
    let outcome = race(directory.path(), &arguments);
    outcome.assert_success();

    let json = fs::read(directory.path().join("out.json")).unwrap();
    let report: serde_json::Value = serde_json::from_slice(&json).unwrap();
    let rows = report[0]["rows"].as_array().unwrap();
    let names: Vec<_> = rows.iter().map(|row| row["name"].as_str().unwrap()).collect();
    assert_eq!(names, ["barrier", "multiple-stream-8B", "start"]);
    for (row, name) in rows.iter().zip(names) {
        let ratio = row["ratio"].as_f64().unwrap();
        let line = outcome.stdout.lines().find(|line| line.contains(&format!("`{name}`"))).unwrap();
        assert!(ratio > 0.0 && line.ends_with(&format!(" {ratio:.2} |")), "{outcome}");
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
                    bcast-1M alltoall-64K comm-split size-333";
    for row in patterns.split(' ') {
        let run_row =
            |program| Job::new(program).args([row, "1e-4"]).launcher(Launcher::Hydra).run();
        assert!(run_row(&sound).assert_success().stdout.trim().parse::<f64>().unwrap() > 0.0);
        run_row(&spoilt).assert_stderr_has(&[row, "wrong result"]);
    }
}
