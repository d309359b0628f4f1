//! Spawn, ports and names on one host.

use std::os::unix::fs::PermissionsExt;
use std::time::Duration;

use weft_cluster_tests::{Abi, Job, Launcher, Outcome, compile, prefix};

fn job(abi: Abi) -> Job {
    Job::new(compile("processes", abi)).limit(Duration::from_secs(300))
}

#[track_caller]
fn assert_passes(job: Job, ranks: usize) -> Outcome {
    let outcome = job.ranks(ranks).run();
    assert_eq!(outcome.assert_success().stdout, format!("passed on {ranks} ranks\n"), "{outcome}");
    outcome
}

#[test]
fn cases_pass_under_each_launcher_and_on_each_transport() {
    for (abi, launcher, ranks, transport) in [
        (Abi::Standard, Launcher::Weft, 3, "auto"),
        (Abi::Mpich, Launcher::Hydra, 2, "auto"),
        (Abi::Standard, Launcher::Alone, 1, "auto"),
        (Abi::Mpich, Launcher::Weft, 2, "ucx"),
        (Abi::Standard, Launcher::Weft, 2, "ofi"),
    ] {
        let outcome =
            assert_passes(job(abi).launcher(launcher).env("WEFT_TRANSPORT", transport), ranks);
        assert_eq!(outcome.stderr, "", "{outcome}");
    }
}

#[test]
fn parents_and_children_on_one_host_use_shared_memory_alone() {
    let job =
        job(Abi::Standard).args(["parents_and_children_work_together"]).env("WEFT_LOG", "info");
    let outcome = assert_passes(job, 1);
    outcome.assert_stderr_has(&["of a connected job is reached by shared memory"]);
    assert!(!outcome.stderr.contains("started the"), "{outcome}");
}

#[test]
fn two_hundred_cycles_leak_nothing() {
    // What malloc caches for each thread counts as in use, and fills at its own pace.
    let job = job(Abi::Standard).env("GLIBC_TUNABLES", "glibc.malloc.tcache_count=0");
    assert_passes(job.args(["two_hundred_cycles_leak_nothing"]), 2);
}

#[test]
fn threads_connect_the_same_two_processes_at_once() {
    for transport in crate::TRANSPORTS {
        assert_passes(
            Job::new(compile("concurrent_connects", Abi::Standard))
                .env("WEFT_TRANSPORT", transport),
            1,
        );
    }
}

#[test]
fn ten_ranks_each_spawn_a_hundred_times() {
    assert_passes(job(Abi::Mpich).args(["every_rank_spawns_a_hundred_times"]), 10);
}

#[test]
fn childs_output_and_failure_reach_the_user() {
    for launcher in [Launcher::Weft, Launcher::Alone] {
        for case in
            ["child_fails_while_connected", "parents_find_their_child_dead_before_it_is_reaped"]
        {
            let outcome = job(Abi::Standard).launcher(launcher).args([case]).run();
            outcome
                .assert_stderr_has(&["a spawned job has failed: rank 1 on", "exited with code 7"]);
            assert_eq!(outcome.status.code(), Some(7), "{outcome}");
        }

        let late = job(Abi::Standard).args(["child_fails_after_its_parents_have_finalized"]);
        let outcome = late.launcher(launcher).run();
        assert!(
            outcome.stdout.contains("passed on") && outcome.stdout.contains("last words"),
            "{outcome}"
        );
        assert_eq!(outcome.status.code(), Some(9), "{outcome}");
    }
}

#[test]
fn parent_that_leaves_without_finalizing_does_not_wait_for_its_children() {
    let outcome = job(Abi::Standard).args(["parent_leaves"]).limit(Duration::from_secs(60)).run();
    outcome.assert_stderr_has(&["left without calling MPI_Finalize"]);
}

#[test]
fn separate_jobs_meet_by_a_private_name_that_goes_with_its_publisher() {
    let folder = tempfile::tempdir().unwrap();
    let script = r#"
        cd "$2"
        "$0" dying_server >/dev/null
        "$0" client && exit 1
        "$1" -n 2 "$0" server >out &
        until [ -s out ]; do sleep 0.05; done
        stat -c %a names/*
        "$0" own_name_hides_the_servers && "$1" -n 3 "$0" client && wait $! && ls names"#;
    let job =
        Job::new("sh").args(["-c", script]).launcher(Launcher::Alone).env("WEFT_NAMES", "names");
    let outcome = job
        .args([
            compile("processes", Abi::Standard),
            prefix().join("bin/mpiexec"),
            folder.path().into(),
        ])
        .run();
    outcome
        .assert_success()
        .assert_stderr_has(&["no running job has published \"shop\"", "MPI_ERR_NAME"]);
    assert_eq!(outcome.stdout, "600\npassed on 1 ranks\npassed on 3 ranks\n", "{outcome}");
    assert_eq!(folder.path().join("names").metadata().unwrap().permissions().mode() & 0o777, 0o700);
}

/// A barrier takes a rank to about log n peers.
#[test]
fn pmi_requests_of_a_rank_follow_the_peers_that_it_talks_to() {
    let requests = |ranks| {
        let script = r#"[ "$PMI_RANK" != 1 ] || export WEFT_LOG=debug; exec "$0" buffer_is_sent_again_after_fork_and_system"#;
        let job = Job::new("sh")
            .args(["-c", script])
            .args([compile("survive", Abi::Standard)])
            .ranks(ranks);
        job.run().assert_success().stderr.matches("PMI request").count()
    };
    let (few, many) = (requests(8), requests(64));
    assert!(few > 5 && many <= few + 8, "{few} requests among 8 ranks, and {many} among 64");
}
