//! Nothing grows faster than the job, and nothing stays once it is freed.

use std::fs;
use std::time::Duration;

use weft_cluster_tests::{Abi, Job, Launcher, compile, scratch};

#[track_caller]
fn assert_passes(program: &str, abi: Abi, transport: &str) {
    let job = Job::new(compile(program, abi)).env("WEFT_TRANSPORT", transport);
    let outcome = job.limit(Duration::from_secs(120)).run();
    assert_eq!(outcome.assert_success().stdout, "passed on 2 ranks\n", "{outcome}");
}

#[test]
fn messages_on_freed_communicators_are_dropped() {
    assert_passes("unreceived", Abi::Standard, "shm");
    assert_passes("unreceived", Abi::Mpich, "ucx");
}

#[test]
fn check_reports_the_messages_that_were_dropped() {
    let job = Job::new(compile("unreceived", Abi::Standard)).options(&["--check"]);
    let outcome = job.args(["those_that_come_before_the_free_are_dropped"]).run();
    let parts = ["never received", "from rank 0", "was freed", "of 8000 bytes", "and 9992 more"];
    assert!(!outcome.assert_stderr_has(&parts).status.success(), "{outcome}");
}

#[test]
fn copy_of_a_freed_handle_names_no_later_object() {
    Abi::ALL.into_iter().for_each(|abi| assert_passes("stale_handles", abi, "shm"));
}

#[test]
fn objects_are_small_and_leave_nothing_behind() {
    assert_passes("footprint", Abi::Standard, "shm");
}

/// Ten times the work may take a little over ten times the instructions, because of binary searches and of
/// queues that only the longer run fills. A linear search would make the factor 29 to 100.
#[test]
fn ten_times_the_work_takes_about_ten_times_the_instructions() {
    let counts = scratch().join("workloads.callgrind");
    let outcome = Job::new("valgrind")
        .args(["--tool=callgrind", "--toggle-collect=measured", "--dump-after=measured"])
        .args(["--combine-dumps=yes", &format!("--callgrind-out-file={}", counts.display())])
        .args([compile("workloads", Abi::Standard).into_os_string(), "500".into()])
        .launcher(Launcher::Alone)
        .limit(Duration::from_secs(300))
        .run();
    let counts = fs::read_to_string(counts).unwrap();
    let counts = counts.lines().filter_map(|it| it.strip_prefix("totals: ")?.parse::<u64>().ok());
    let runs = Vec::from_iter(outcome.assert_success().stdout.lines().zip(counts));
    assert_eq!(runs.len(), outcome.stdout.lines().count());
    let (small, large) = runs.split_at(runs.len() / 2);
    assert!(!small.is_empty(), "{outcome}");
    for ((workload, few), (_, many)) in small.iter().zip(large) {
        assert!(*few > 0 && *many < 20 * few, "{workload}: {few} instructions, and then {many}");
    }
}
