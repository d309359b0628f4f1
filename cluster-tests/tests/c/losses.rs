//! Losses that a job outlives: in windows, in a transport alone, and in a connected job.

use weft_cluster_tests::{Abi, Job, Launcher, Outcome, compile, in_shell, prefix, repository};

use crate::TRANSPORTS;

fn job(ranks: usize, args: &[&str]) -> Job {
    let job = Job::new(compile("losses", Abi::Standard)).args(args).ranks(ranks);
    job.env("WEFT_GRACE", "unlimited")
}

#[track_caller]
fn assert_survive(ranks: usize, outcome: &Outcome) {
    let counts = ["survived", "finalized"].map(|it| outcome.stdout.matches(it).count());
    assert_eq!(counts, [ranks; 2], "{outcome}");
}

#[test]
fn lock_whose_holder_dies_is_an_error_and_any_other_still_works() {
    for way in ["dies_holding_a_lock", "dies_holding_no_lock"] {
        for flavor in ["allocate", "create"] {
            assert_survive(3, &job(4, &[way, flavor]).run());
        }
    }
}

#[test]
fn death_inside_an_atomic_access_fails_the_next_to_that_target() {
    assert_survive(3, &job(4, &["dies_inside_an_atomic_access"]).run());
    // Rank 3 appears to be on another host, so the target performs its accesses for it.
    let script = r#"unshare --map-root-user mpiexec -n 3 "$LOSSES" $WAY : \
        -n 1 unshare --uts sh -c 'hostname elsewhere; exec "$LOSSES" $WAY'"#;
    let job = in_shell(script).env("LOSSES", compile("losses", Abi::Standard));
    let job = job.env("WAY", "dies_inside_an_atomic_access").env("WEFT_GRACE", "unlimited");
    assert_survive(3, &job.run());
}

#[test]
fn target_outlives_an_origin_that_dies_during_its_gets() {
    for transport in TRANSPORTS {
        assert_survive(
            2,
            &job(3, &["dies_during_its_gets"]).env("WEFT_TRANSPORT", transport).run(),
        );
    }
}

#[test]
fn death_fails_the_collectives_that_use_shared_memory() {
    for call in ["bcast", "allreduce"] {
        assert_survive(3, &job(4, &["dies_among_many_collectives", call]).run());
    }
}

/// If UCX 1.13 runs its wireup handshake, one of its assertions fails: always in the first case, and in half
/// the runs of the second.
#[test]
fn rank_outlives_a_peer_that_dies_while_they_connect_over_tcp() {
    for turns in ["Bbab", "ABb", "B", "Aab", "BAabab"] {
        let folder = tempfile::tempdir().unwrap();
        let job = job(2, &["dies_while_two_connect", turns]).env("WEFT_TRANSPORT", "ucx");
        assert_survive(1, &job.options(&["-wdir", folder.path().to_str().unwrap()]).run());
    }
}

#[test]
fn connection_that_fails_between_living_ranks_fails_the_collectives_of_all() {
    let outcome = job(8, &["cannot_connect"]).env("WEFT_GRACE", "0.5").run();
    assert_survive(8, outcome.assert_success());
}

/// Runs a server of three ranks and a client of two, on this host.
fn two_jobs(server: &str, client: &str) -> Job {
    let script = format!(
        r#"cd "$(mktemp -d)"; trap 'rm -r "$PWD"' EXIT
        mpiexec -n 2 "$LOSSES" {client} port &
        mpiexec -n 3 "$LOSSES" {server} port; wait"#
    );
    in_shell(&script).env("LOSSES", compile("losses", Abi::Standard))
}

#[test]
fn connection_that_fails_between_two_jobs_fails_the_collectives_of_both() {
    let outcome = two_jobs("serves_collectives", "cannot_connect_to_its_server").run();
    assert_survive(5, outcome.assert_success());
}

#[test]
fn rank_that_only_receives_hears_of_a_connected_jobs_death_on_its_host() {
    for transport in TRANSPORTS {
        let job = two_jobs("only_receives", "sends_and_dies").env("WEFT_TRANSPORT", transport);
        assert_survive(3, job.run().assert_success());
    }
}

/// As `two_jobs`, but each job runs on its own host of `hosts.sh`.
fn on_two_hosts(client: &str, network: &str) -> Outcome {
    let script = r#"cd "$FOLDER"; host=$PMI_RANK; unset PMI_FD PMI_RANK PMI_SIZE
        [ "$host" = 0 ] && exec "$0" -n 3 "$1" only_receives port
        "$0" -n 2 "$1" "$2" port || true"#;
    let folder = tempfile::tempdir().unwrap();
    let rig = Job::new(repository().join("cluster-tests/hosts.sh")).launcher(Launcher::Alone);
    let job = rig.without("UCX_NET_DEVICES").args(["2", "network eth0 1", "sh", "-c", script]);
    let job = job.args([prefix().join("bin/mpiexec"), compile("losses", Abi::Standard)]);
    job.args([client]).env("FOLDER", folder.path()).env("WEFT_NETWORK", network).run()
}

#[test]
fn rank_that_only_receives_hears_of_a_connected_jobs_death_on_another_host() {
    for network in ["ucx", "ofi"] {
        assert_survive(3, on_two_hosts("sends_and_dies", network).assert_success());
    }
}

/// Without the monitor, TCP would take a quarter of an hour to notice, and a rank that only receives never
/// would.
#[test]
fn cut_cable_between_connected_jobs_is_an_error_on_both_sides() {
    let cut = |network| move || on_two_hosts("sends_and_cuts_its_cable", network);
    for run in ["ucx", "ofi"].map(|network| std::thread::spawn(cut(network))) {
        assert_survive(5, run.join().unwrap().assert_success());
    }
}
