//! Files: consistency, the shared pointer, and errors on one rank. `softroce.rs` has NFS.

use weft_cluster_tests::{Abi, Job, compile};

/// Over a network, rank 0 serves the shared pointer and the locks.
const TRANSPORTS: [(&str, Abi); 2] = [("shm", Abi::Standard), ("ucx", Abi::Mpich)];

fn passes(program: &str, progress_thread: &str) {
    for (transport, abi) in TRANSPORTS {
        for ranks in [1, 3] {
            let job = Job::new(compile(program, abi)).env("WEFT_TRANSPORT", transport);
            let outcome = job.env("WEFT_PROGRESS_THREAD", progress_thread).ranks(ranks).run();
            let weft_messages = (&*outcome.assert_success().stdout, &*outcome.stderr);
            assert_eq!(weft_messages, (&*format!("passed on {ranks} ranks\n"), ""), "{outcome}");
        }
    }
}

#[test]
fn consistency_rules_hold() {
    passes("file_consistency", "on");
}

#[test]
fn shared_pointer_needs_no_directory_and_no_other_rank_in_mpi() {
    passes("shared_pointer", "off");
}

#[test]
fn error_on_one_rank_of_a_collective_call_reaches_all() {
    passes("file_errors", "on");
}

#[test]
fn rank_that_dies_in_an_atomic_access_gives_up_its_lock() {
    for (transport, abi) in TRANSPORTS {
        for ranks in [2, 3] {
            let job = Job::new(compile("atomic_death", abi)).env("WEFT_TRANSPORT", transport);
            let outcome = job.env("WEFT_GRACE", "unlimited").ranks(ranks).run();
            let found = (outcome.status.code(), &*outcome.stdout);
            assert_eq!(found, (Some(137), &*"wrote\n".repeat(ranks - 1)), "{outcome}");
        }
    }
}
