//! Runs the self-checking programs in `programs/`.

use std::time::Duration;

use weft_cluster_tests::{Abi, Job, Launcher, SUITE, compile};
use weft_transport::sim::seeds;

const SHM: (&str, &str) = ("WEFT_TRANSPORT", "shm");
const UCX: (&str, &str) = ("WEFT_TRANSPORT", "ucx");
const OFI: (&str, &str) = ("WEFT_TRANSPORT", "ofi");
const NO_CROSS_MEMORY: (&str, &str) = ("WEFT_CROSS_MEMORY", "off");

fn job(program: &str, abi: Abi, (name, value): (&str, &str)) -> Job {
    Job::new(compile(program, abi)).env(name, value)
}

#[track_caller]
fn assert_passes(job: Job, ranks: usize) {
    let outcome = job.ranks(ranks).limit(Duration::from_secs(120)).run();
    assert_eq!(outcome.assert_success().stdout, format!("passed on {ranks} ranks\n"), "{outcome}");
    assert_eq!(outcome.stderr, "", "{outcome}");
}

/// Runs every program of the suite. The ABIs share all their code, so most callers test only one ABI.
fn suite(abi: Abi, ranks: usize, setting: (&str, &str), adjust: impl Fn(Job) -> Job) {
    for program in SUITE {
        assert_passes(adjust(job(program, abi, setting)), ranks);
    }
}

#[test]
fn suite_passes_over_shared_memory_in_every_abi() {
    Abi::ALL.into_iter().for_each(|abi| suite(abi, 2, SHM, |job| job));
}

#[test]
fn suite_passes_without_cross_memory_attach() {
    suite(Abi::OpenMpi, 3, NO_CROSS_MEMORY, |job| job);
}

#[test]
fn suite_passes_with_thread_workers() {
    suite(Abi::Mpich, 3, ("WEFT_THREAD_WORKERS", "2"), |job| job);
}

#[test]
fn suite_passes_over_ucx() {
    suite(Abi::Standard, 3, UCX, |job| job);
}

#[test]
fn suite_passes_over_libfabric() {
    suite(Abi::Mpich, 3, OFI, |job| job);
}

#[test]
fn tool_interface_sets_counts_and_tells_in_every_abi() {
    for (abi, transport) in Abi::ALL.into_iter().zip([SHM, UCX, OFI]) {
        let names = if transport == SHM { ["shm", "network"] } else { ["network", "shm"] };
        assert_passes(job("tools", abi, transport).args(names), 2);
    }
    let two_hosts = ["-launcher", "fork", "-H", "a,b"];
    let job = Job::new(compile("tools", Abi::Standard)).options(&two_hosts);
    assert_passes(job.args(["network", "shm"]), 2);
}

#[test]
fn registered_memory_is_remapped_protected_and_forked_on_every_transport() {
    for transport in [SHM, UCX, OFI] {
        assert_passes(job("survive", Abi::Standard, transport), 3);
    }
}

/// Two ranks hand their operations over, and four on two CPUs leave them to be noticed.
#[test]
fn operations_end_while_the_program_is_outside_mpi() {
    for transport in [SHM, UCX, OFI] {
        for ranks in [2, 4] {
            assert_passes(job("progress", Abi::Standard, transport).cpus(2), ranks);
        }
    }
    // One rank on two CPUs has one to spare.
    let alone = job("progress", Abi::Standard, SHM).args(["collectives_end_while_all_ranks_sleep"]);
    assert_passes(alone, 1);
    let checked = job("progress", Abi::Standard, SHM).env("WEFT_CHECK", "on");
    assert_passes(checked.env("WEFT_CROSS_MEMORY", "off"), 2);
}

#[test]
fn suite_passes_with_eight_ranks_on_two_cpus() {
    suite(Abi::Standard, 8, SHM, |job| job.cpus(2));
}

#[test]
fn collectives_through_shared_memory_are_right_while_ranks_are_late() {
    for ranks in [3, 7] {
        assert_passes(job("repeated_collectives", Abi::Standard, SHM), ranks);
    }
}

/// The programs that make mistakes on purpose are left out.
#[test]
fn suite_raises_no_alarm_when_checked() {
    for program in SUITE.iter().filter(|it| !it.ends_with("errors")) {
        assert_passes(job(program, Abi::Standard, ("WEFT_CHECK", "on")), 3);
    }
    assert_passes(job("processes", Abi::Standard, ("WEFT_CHECK", "on")), 2);
    assert_passes(job("collective_errors", Abi::Standard, ("WEFT_CHECK", "on")), 3);
}

/// valgrind cannot see what another process writes, so cross-memory attach is off. `make test-long` runs
/// the whole suite.
#[test]
fn suite_is_clean_under_valgrind() {
    for program in SUITE.iter().take(seeds(7).count()) {
        let job = job(program, Abi::Standard, NO_CROSS_MEMORY);
        let outcome = job.options(&["valgrind", "--quiet", "--error-exitcode=9"]).run();
        assert_eq!(outcome.assert_success().stdout, "passed on 2 ranks\n", "{outcome}");
    }
}

#[test]
fn suite_passes_under_hydra() {
    suite(Abi::Mpich, 3, SHM, |job| job.launcher(Launcher::Hydra));
}

#[test]
fn suite_passes_as_a_job_of_one() {
    suite(Abi::OpenMpi, 1, ("WEFT_TRANSPORT", "auto"), |job| job.launcher(Launcher::Alone));
}

#[test]
fn every_thread_level_works_with_real_threads() {
    for (abi, transport) in
        [(Abi::Standard, SHM), (Abi::Mpich, SHM), (Abi::OpenMpi, UCX), (Abi::Mpich, OFI)]
    {
        for level in ["single", "funneled", "serialized", "multiple"] {
            assert_passes(job("threads", abi, transport).args([level]), 2);
        }
        // On a network, only ranks with several CPUs have thread workers by default.
        assert_passes(
            job("threads", abi, transport).args(["multiple"]).env("WEFT_THREAD_WORKERS", "3"),
            2,
        );
    }
}

#[test]
fn sessions_need_no_world_and_outlive_it() {
    for way in ["no-world", "after-the-world", "at-exit"] {
        for (abi, transport) in [(Abi::Standard, SHM), (Abi::Mpich, UCX), (Abi::Standard, OFI)] {
            assert_passes(job("sessions", abi, transport).args([way]), 3);
        }
        assert_passes(job("sessions", Abi::Mpich, SHM).args([way]).launcher(Launcher::Hydra), 2);
    }
}

#[test]
fn profiling_layer_sees_only_the_programs_calls() {
    for abi in Abi::ALL {
        assert_passes(job("profiled", abi, SHM), 2);
    }
}

#[test]
fn message_over_2_gib_arrives_whole() {
    for (abi, way) in [
        (Abi::Mpich, SHM),
        (Abi::Standard, NO_CROSS_MEMORY),
        (Abi::Standard, UCX),
        (Abi::Mpich, OFI),
    ] {
        assert_passes(job("huge", abi, way), 2);
    }
}

#[test]
fn communicators_come_in_any_number_and_leave_nothing_behind() {
    for (abi, transport) in [(Abi::Standard, SHM), (Abi::Mpich, UCX)] {
        assert_passes(job("many_communicators", abi, transport), 2);
    }
}

#[test]
fn intercommunicator_works_at_once_on_more_ranks_than_cpus() {
    let case = "intercommunicator_is_used_at_once_and_freed_many_times";
    assert_passes(job("communicators", Abi::Standard, SHM).args([case]).cpus(2), 5);
}

#[test]
fn communicators_are_made_on_the_numbers_of_ranks_that_have_tripped_others() {
    let case = "rest_of_a_split_merge_in_one_order_though_both_are_high";
    assert_passes(job("communicators", Abi::Standard, SHM).args([case]), 4);
    for network in [UCX, OFI] {
        let case = "ten_idups_give_communicators_whose_messages_never_mix";
        assert_passes(job("communicators", Abi::Standard, network).args([case]), 2);
    }
}

/// By default these algorithms are for more ranks, or for longer data.
#[test]
fn collectives_for_many_hosts_pass_across_unequal_hosts() {
    let algorithms = "bcast=split_rail,reduce=split_rail,allreduce=split_rail,allgather=split_rail,\
        reduce_scatter=split_rail,alltoall=hierarchical,gather=knomial,scatter=knomial";
    for program in ["collectives", "collective_errors"] {
        let hosts = ["-launcher", "fork", "-H", "a:3,b:2,c:1", "--map-by", "node"];
        let job = job(program, Abi::Standard, ("WEFT_ALGORITHM", algorithms));
        assert_passes(job.options(&hosts), 6);
    }
}

/// The hosts take turns, and the first gets one rank more.
#[test]
fn topologies_and_windows_are_made_across_unequal_hosts() {
    for program in ["topologies", "windows"] {
        let hosts = ["-launcher", "fork", "-H", "a:3,b:2", "--map-by", "node"];
        assert_passes(Job::new(compile(program, Abi::Standard)).options(&hosts), 5);
    }
}

#[test]
fn unknown_algorithm_stops_the_job_and_lists_the_real_ones() {
    let outcome =
        job("collectives", Abi::Standard, ("WEFT_ALGORITHM", "bcast=rnig")).ranks(2).run();
    outcome.assert_stderr_has(&["WEFT_ALGORITHM", "rnig", "binomial, knomial, scatter_allgather"]);
    assert_eq!(outcome.stdout, "");
}

#[test]
fn flood_arrives_in_order_in_bounded_memory() {
    for (abi, transport) in [(Abi::Standard, SHM), (Abi::Mpich, UCX), (Abi::Standard, OFI)] {
        assert_passes(job("flood", abi, transport), 3);
    }
    assert_passes(job("flood", Abi::Standard, SHM), 102);
}
