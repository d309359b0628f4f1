//! Debian's NetPIPE, which was built for MPICH, runs unchanged.

use std::fs;

use weft_cluster_tests::{Job, prefix, scratch};

const LONGEST_BYTES: u32 = 8 << 20;

#[test]
fn netpipe_passes_its_integrity_run() {
    let libraries = prefix().join("lib/mpich");
    let files = tempfile::tempdir_in(scratch()).unwrap();
    let logs = tempfile::tempdir_in(scratch()).unwrap();
    let outcome = Job::new("NPmpich2")
        .args(["-i", "-u", &LONGEST_BYTES.to_string(), "-o"])
        .args([files.path().join("np.out")])
        .env("LD_LIBRARY_PATH", &libraries)
        .env("LD_DEBUG", "bindings")
        .env("LD_DEBUG_OUTPUT", logs.path().join("loader"))
        .run();

    let results: Vec<_> =
        outcome.assert_success().stderr.lines().filter(|line| line.contains("-->")).collect();
    assert!(results.iter().all(|line| line.ends_with("Integrity check passed")), "{outcome}");
    let last_size = results.last().and_then(|line| line.split_whitespace().nth(1)?.parse().ok());
    assert!(last_size > Some(LONGEST_BYTES / 2), "{outcome}");

    // The loader keeps a log for each process, of the library in which it found each symbol.
    let ours = format!("to {} ", libraries.join("libmpich.so.12").display());
    let logs = fs::read_dir(&logs).unwrap().map(|log| fs::read_to_string(log.unwrap().path()));
    let log: String = logs.map(Result::unwrap).collect();
    let sends: Vec<_> = log.lines().filter(|line| line.contains("symbol `MPI_Send'")).collect();
    assert!(sends.len() == 2 && sends.iter().all(|line| line.contains(&ours)), "{sends:#?}");
}
