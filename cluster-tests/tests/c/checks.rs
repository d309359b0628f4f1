//! What `--check` finds.

use weft_cluster_tests::{Abi, Job, compile};

const MISTAKES: &[(&str, &[&str])] = &[
    ("call", &["rank 0: MPI_Bcast", "rank 2: MPI_Allreduce"]),
    ("call_across", &[": MPI_Bcast", "rank 2: MPI_Allreduce"]),
    ("operation", &["with MPI_SUM", "rank 2: MPI_Allreduce with MPI_MAX"]),
    ("operation_across", &["with MPI_SUM", "rank 2: MPI_Allreduce with MPI_MAX"]),
    ("root", &["with root 0", "rank 2: MPI_Bcast with root 1"]),
    ("root_across", &["the roots differ", "rank 3: MPI_Bcast with root 1"]),
    ("type", &["gives 4 MPI_INT", "takes 4 MPI_FLOAT"]),
    ("type_across", &["1 MPI_INT", "1 MPI_FLOAT"]),
    ("one_count", &["gives 1 MPI_INT to rank 1", "takes 2 MPI_INT from rank 3"]),
    ("shares", &["count of 1 for rank 1", "count of 2 for rank 1"]),
    ("form", &["rank 0: MPI_Barrier", "rank 2: MPI_Ibarrier"]),
    ("constructor", &["rank 0: MPI_Comm_split", "rank 2: MPI_Comm_dup"]),
    ("one_too_many", &["rank 0: MPI_Finalize", "rank 2: MPI_Barrier"]),
    ("message_type", &["rank 1: MPI_Recv", "sent as MPI_FLOAT", "received as MPI_INT"]),
    ("probed_type", &["rank 1: MPI_Mrecv", "sent as MPI_FLOAT", "received as MPI_INT"]),
    ("order_of_members", &["begins with MPI_INT", "received as 1 MPI_FLOAT, 1 MPI_INT"]),
    ("changed_buffer", &["MPI_Isend to rank 1 with tag 7 was changed"]),
    ("changed_tested_buffer", &["MPI_Isend to rank 1 with tag 7 was changed"]),
    ("changed_persistent_buffer", &["MPI_Send_init to rank 1 with tag 7 was changed"]),
    ("overlap", &["MPI_Recv from rank 2", "overlaps that of the MPI_Irecv from rank 0"]),
    ("window_type", &["MPI_Put: the origin has 4 MPI_FLOAT, but the target has 4 MPI_INT"]),
    ("file_type", &["MPI_File_write: the buffer has 4 MPI_FLOAT, but the view has 4 MPI_INT"]),
    ("never_received", &["rank 1: MPI_Finalize", "never received", "from rank 3", "tag 7"]),
    ("never_completed", &["rank 0: MPI_Finalize", "never completed", "MPI_Isend to rank 1"]),
];

fn checked(abi: Abi, way: &str) -> Job {
    Job::new(compile("mistakes", abi)).args([way]).options(&["--check"]).ranks(4)
}

#[test]
fn each_mistake_stops_the_job_and_shows_both_sides() {
    for ((way, parts), abi) in MISTAKES.iter().zip(Abi::ALL.into_iter().cycle()) {
        let outcome = checked(abi, way).run();
        assert!(!outcome.assert_stderr_has(parts).status.success(), "{outcome}");
        assert_eq!(outcome.stdout, "", "{outcome}");
    }
}

/// Where a report is to place the first line of `mistakes.c` that has `code`.
fn called_from(code: &str) -> String {
    let line = include_str!("../../programs/mistakes.c").lines().position(|it| it.contains(code));
    format!("/mistakes.c:{}\n", line.unwrap() + 1)
}

#[test]
fn finding_names_the_callers_line() {
    for (way, code) in [("window_type", "MPI_Put(floats"), ("root", "void root(void)")] {
        checked(Abi::Mpich, way).run().assert_stderr_has(&["  called from /", &called_from(code)]);
    }
}

#[test]
fn warnings_come_once_and_the_job_goes_on() {
    let outcome = checked(Abi::Standard, "several").options(&["--check-and-warn"]).run();
    assert_eq!(outcome.assert_success().stdout, "finalized\n".repeat(4), "{outcome}");
    for part in ["sent as MPI_FLOAT", "was changed", "disagree", "the origin has", "never received"]
    {
        assert_eq!(outcome.stderr.matches(part).count(), 1, "{part}: {outcome}");
    }
    outcome.assert_stderr_has(&[&called_from("MPI_Recv(ints, 4, MPI_INT, 0, 7")]);
}

#[test]
fn suppressions_pass_over_what_they_name_and_nothing_else() {
    let file = tempfile::NamedTempFile::new().unwrap();
    let run = |text: &str| {
        std::fs::write(&file, text).unwrap();
        let options = ["--suppressions", file.path().to_str().unwrap()];
        checked(Abi::Standard, "several").options(&options).run()
    };
    let most =
        "type message_type\nbuffer mistakes.c\ncollective mistakes-standard\nleftover tag 7\n";
    assert!(!run(most).assert_stderr_has(&["the origin has"]).status.success());
    assert_eq!(run(&format!("{most}any window_type")).assert_success().stderr, "");
    run("all mistakes.c").assert_stderr_has(&["has a mistake on line 1"]);
}

#[test]
fn message_that_is_never_received_is_found_over_a_network_too() {
    for transport in ["ucx", "ofi"] {
        let outcome =
            checked(Abi::Standard, "never_received").env("WEFT_TRANSPORT", transport).run();
        outcome.assert_stderr_has(&["never received", "from rank 3"]);
    }
}

#[test]
fn what_only_looks_wrong_passes() {
    assert_eq!(checked(Abi::Standard, "none").run().assert_success().stderr, "");
}

#[test]
fn ranks_that_differ_in_the_setting_are_refused() {
    let program = compile("mistakes", Abi::Standard);
    let job = Job::new(&program).args(["none", ":", "-n", "2", "-x", "WEFT_CHECK=1"]);
    job.args([program])
        .args(["none"])
        .run()
        .assert_stderr_has(&["WEFT_CHECK=on", "WEFT_CHECK=off"]);
}
