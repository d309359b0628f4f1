//! Ranks in containers, under resource limits, and without their standard streams.

use weft_cluster_tests::{Abi, Outcome, compile, in_shell, network_libraries, prefix};

const CONTAINERS: [&str; 3] =
    ["unshare -Ur", "unshare -Urpf", "setarch -R unshare -Urpf --mount-proc"];

/// Runs `script` as an unprivileged user, since root may do what the kernel refuses to others. The script has
/// its own network and an empty directory. `confined` is on its `PATH`, and `hidden` is the same program with
/// mode 711.
fn as_nobody(script: &str) -> Outcome {
    // That user may be unable to reach the source tree, so what it needs is mounted elsewhere.
    let setup = r#"ip link set lo up
        mount -t tmpfs -o mode=755 none "$TOP"; cd "$TOP"
        mkdir prefix network bin; mkdir -m 777 work
        mount --bind "$PREFIX" prefix
        [ -z "$NETWORK" ] || mount --bind "$NETWORK" network
        install -m 755 "$PROGRAM" bin/confined; install -m 711 "$PROGRAM" bin/hidden
        export PATH=$TOP/bin:$TOP/prefix/bin:$PATH LD_LIBRARY_PATH=$TOP/prefix/lib:$TOP/network
        cd work
        exec setpriv --reuid=54321 --regid=54321 --clear-groups bash -ec "$SCRIPT""#;
    let top = tempfile::tempdir().unwrap();
    in_shell(r#"exec unshare --mount --net bash -ec "$SETUP""#)
        .env("SETUP", setup)
        .env("SCRIPT", script)
        .env("TOP", top.path())
        .env("PREFIX", prefix())
        .env("NETWORK", network_libraries())
        .env("PROGRAM", compile("confined", Abi::Standard))
        .run()
}

#[track_caller]
fn assert_passes(script: &str) -> Outcome {
    let outcome = as_nobody(script);
    assert!(outcome.status.success() && outcome.stdout.contains("passed on"), "{outcome}");
    assert_eq!(outcome.stderr, "", "{outcome}");
    outcome
}

#[test]
fn ranks_in_containers_of_their_own_share_messages_and_windows() {
    for transport in ["shm", "ucx"] {
        for container in CONTAINERS {
            assert_passes(&format!(
                "WEFT_TRANSPORT={transport} mpiexec -n 3 {container} confined init all_kinds finalize"
            ));
        }
    }
}

#[test]
fn containers_work_beside_a_plain_rank_and_under_another_launcher() {
    let job = "confined init all_kinds finalize";
    assert_passes(&format!("mpiexec -n 1 {job} : -n 2 unshare -Urpf --mount-proc {job}"));
    assert_passes(&format!("mpiexec.hydra -n 2 unshare -Urpf --mount-proc {job}"));
}

#[test]
fn containers_with_networks_of_their_own_share_memory() {
    let job = "-n 3 unshare -Urnipf --mount-proc confined init all_kinds finalize session";
    let outcome = as_nobody(&format!("mpiexec {job}"));
    assert_eq!(outcome.assert_success().stdout, "passed on 3 ranks\n");
    let refused = as_nobody(&format!("mpiexec.hydra {job}"));
    refused.assert_stderr_has(&["a network of its own", "weft's mpiexec"]);
}

#[test]
fn ranks_that_cannot_be_traced_share_messages_and_windows() {
    for transport in ["shm", "ucx"] {
        for program in [
            "hidden init",
            "confined undumpable init",
            "confined init undumpable",
            "confined init messages undumpable",
        ] {
            assert_passes(&format!(
                "WEFT_TRANSPORT={transport} mpiexec -n 2 {program} all_kinds finalize"
            ));
        }
    }
}

#[test]
fn first_send_waits_neither_for_a_computing_peer_nor_for_a_suspended_one() {
    for container in ["", "unshare -Ur"] {
        for step in ["send_to_computing", "send_to_suspended"] {
            assert_passes(&format!(
                "mpiexec -n 2 {container} confined init {step} messages finalize"
            ));
        }
    }
}

/// Among 3 ranks the senders have lanes, and among 20 they start in the shared queue.
#[test]
fn sender_that_is_suspended_inside_a_send_holds_up_no_other() {
    for ranks in [3, 20] {
        assert_passes(&format!(
            "mpiexec -n {ranks} confined init stream_beside_suspended all_kinds finalize"
        ));
    }
}

#[test]
fn shared_memory_keeps_no_descriptor_for_a_peer_and_no_thread_after_finalize() {
    let steps = "init descriptors_do_not_grow finalize has_no_thread_for_shared_memory";
    assert_passes(&format!("ulimit -Sn 128; mpiexec -n 64 unshare -Ur confined {steps}"));
}

fn status_of_ranks_in(container: &str) -> String {
    let outcome = assert_passes(&format!(
        "mpiexec -n 2 {container} confined init wait_for_release finalize &
        until [ -e waiting ]; do sleep 0.01; done
        weft status || true; touch released; wait $!"
    ));
    assert!(outcome.stdout.contains("confined, 2 ranks"), "{outcome}");
    outcome.stdout
}

#[test]
fn status_shows_ranks_in_containers_unless_they_cannot_tell_who_asks() {
    let shown = status_of_ranks_in("unshare -Urpf --mount-proc");
    assert!(shown.contains("outside MPI"), "{shown}");
    let refused = status_of_ranks_in("unshare -U");
    assert!(!refused.contains("outside MPI"), "{refused}");
}

#[test]
fn rank_admits_as_tracers_only_its_own_job_and_only_until_it_finalizes() {
    let admitted = |script: &str| {
        let outcome = as_nobody(script);
        let lines = outcome.assert_success().stdout.lines();
        let mut pids: Vec<i64> =
            Vec::from_iter(lines.filter_map(|it| it.strip_prefix("admits ")?.parse().ok()));
        pids.sort_unstable();
        pids
    };
    let job = "confined init print_tracer finalize print_tracer";
    for start in ["", "mpiexec -n 1"] {
        assert_eq!(admitted(&format!("{start} {job}")), [0; 2]);
    }
    assert_eq!(admitted(&format!("WEFT_CROSS_MEMORY=off mpiexec -n 2 {job}")), [0; 4]);
    // Each wrapper names its own parent, which is the launcher's proxy.
    let pids = admitted(&format!("mpiexec -n 2 sh -c '{job}; echo admits $PPID'"));
    assert!(pids[..2] == [0; 2] && pids[2] > 0 && pids[2..] == [pids[2]; 4], "{pids:?}");
}

#[test]
fn what_a_rank_prints_to_a_closed_stream_reaches_no_file_of_weft() {
    let steps = "init messages print_much all_kinds streams_are_no_files_of_weft finalize";
    for (transport, closing) in [
        ("shm", "close_outputs"),
        ("shm", "close_streams"),
        ("ucx", "close_streams"),
        ("ofi", "close_streams"),
    ] {
        let job = format!("WEFT_TRANSPORT={transport} mpiexec -n 2 confined {closing} {steps}");
        as_nobody(&job).assert_success();
    }
    as_nobody(&format!("confined {steps} <&- >&- 2>&-")).assert_success();
    as_nobody("mpiexec -n 2 confined init print_much messages finalize <&- >&- 2>&-")
        .assert_success();
}

#[test]
fn job_runs_under_a_limit() {
    for (limit, transport) in
        [("-f 20000", "shm"), ("-f 20000", "ucx"), ("-s 1024", "shm"), ("-s hard", "shm")]
    {
        assert_passes(&format!(
            "ulimit {limit}; WEFT_TRANSPORT={transport} mpiexec -n 3 confined init all_kinds finalize"
        ));
    }
    for limit in ["-v 70000", "-s 128"] {
        assert_passes(&format!(
            "mpiexec -n 3 bash -c 'ulimit {limit}; exec confined init all_kinds finalize'"
        ));
    }
}

#[test]
fn segment_beyond_the_file_limit_is_an_error_whose_advice_works() {
    let job = |kib: &str| format!("ulimit -f {kib}; mpiexec -n 3 confined init messages finalize");
    let refused = as_nobody(&job("1000"));
    refused.assert_stderr_has(&["raise `ulimit -f`, which is 1000 KiB"]);
    let needed = refused.stderr.split("a file of ").nth(1).and_then(|it| it.split(' ').next());
    assert_passes(&job(needed.unwrap()));
}

#[test]
fn window_beyond_a_limit_is_private_or_an_error_that_names_the_limit() {
    for (limit, steps) in
        [("-f 20000", "large_window refused_large_window"), ("-v 1000000", "refused_huge_window")]
    {
        let outcome =
            assert_passes(&format!("ulimit {limit}; mpiexec -n 2 confined init {steps} finalize"));
        let advice = format!("raise `ulimit {}`", &limit[..2]);
        assert_eq!(outcome.stdout.matches(&advice).count(), 2, "{outcome}");
    }
}

#[test]
fn trace_beyond_the_file_limit_is_cut_and_the_job_succeeds() {
    let job =
        "ulimit -f 3000; WEFT_TRACE=trace.json mpiexec -n 2 confined init many_calls finalize";
    as_nobody(job).assert_success().assert_stderr_has(&["is not whole", "raise `ulimit -f`"]);
}

#[test]
fn thread_or_descriptor_that_cannot_be_had_is_an_error_that_names_the_limit() {
    as_nobody("ulimit -u 2; exec mpiexec -n 2 true").assert_stderr_has(&["raise `ulimit -u`"]);
    for limit in ["-u 1", "-n 6"] {
        let outcome = as_nobody(&format!("ulimit {limit}; exec confined init finalize"));
        outcome.assert_stderr_has(&[&format!(
            "raise `ulimit {}`, which is {}",
            &limit[..2],
            &limit[3..]
        )]);
    }
}
