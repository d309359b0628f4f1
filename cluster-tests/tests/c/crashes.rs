//! A rank that crashes shows a backtrace, unless the program has a handler of its own.

use weft_cluster_tests::{Abi, Job, Outcome, compile, in_shell};

use crate::TRANSPORTS;

fn crash(way: &str) -> Job {
    Job::new(compile("crashes", Abi::Standard)).args([way])
}

/// The lines of the one backtrace, after checking that the rank has died by `signal`.
#[track_caller]
fn frames<'a>(outcome: &'a Outcome, signal: i32, name: &str) -> Vec<&'a str> {
    outcome
        .assert_stderr_has(&["weft: rank 1 on ", &format!("killed by signal {signal} ({name})")]);
    let headings = outcome.stderr.matches(&format!(" has crashed with {name}")).count();
    assert_eq!((outcome.status.code(), headings), (Some(128 + signal), 1), "{outcome}");
    outcome.stderr.lines().filter(|line| line.starts_with("  #")).collect()
}

#[test]
fn backtrace_names_the_functions_for_each_signal() {
    for (way, signal, name) in [
        ("writes_nowhere", 11, "SIGSEGV"),
        ("reads_past_a_file", 7, "SIGBUS"),
        ("raises_fpe", 8, "SIGFPE"),
        ("raises_ill", 4, "SIGILL"),
        ("corrupts_the_heap", 6, "SIGABRT"),
    ] {
        let outcome = crash(way).run();
        let frames = frames(&outcome, signal, name);
        let place =
            |function| frames.iter().position(|it| it.contains(&format!(" {function} in /")));
        assert_eq!(place(way).map(|it| it + 1), Some(place("main").unwrap()), "{outcome}");
    }
}

#[test]
fn first_frame_is_the_line_of_the_fault_on_each_transport() {
    for transport in TRANSPORTS {
        let outcome = crash("writes_nowhere").env("WEFT_TRANSPORT", transport).run();
        outcome.assert_stderr_has(&["SIGSEGV at address 0x10:\n  #0 writes_nowhere in "]);
        let place = frames(&outcome, 11, "SIGSEGV")[0].split_once(" in ").unwrap().1;
        let (file, address) = place.rsplit_once(" at ").unwrap();
        let script = r#"IFS=': ' read -r source line _ < <(addr2line -e "$FILE" "$ADDRESS" | sed 's#.*/##')
            sed -n "${line}p" "$SOURCES/$source""#;
        let sources = weft_cluster_tests::repository().join("cluster-tests/programs");
        let line = in_shell(script)
            .env("FILE", file)
            .env("ADDRESS", address)
            .env("SOURCES", sources)
            .run();
        assert!(line.stdout.contains("*nowhere = 1"), "{line}");
    }
}

#[test]
fn overflow_and_several_threads_get_one_backtrace() {
    for (way, first) in
        [("overflows", "  #0 overflows in "), ("crashes_in_threads", "  #0 writes_nowhere in ")]
    {
        let outcome = crash(way).run();
        let frames = frames(&outcome, 11, "SIGSEGV");
        assert!(frames.first().is_some_and(|it| it.starts_with(first)), "{outcome}");
    }
}

#[test]
#[cfg(any(target_arch = "x86_64", target_arch = "aarch64"))]
fn wild_call_and_spoilt_stack_show_the_frames_that_there_are() {
    crash("calls_nowhere")
        .run()
        .assert_stderr_has(&["  #0 0x10\n  #1 calls_nowhere in ", "  #2 main in "]);
    let outcome = crash("corrupts_the_stack").run();
    let frames = frames(&outcome, 8, "SIGFPE");
    assert!(frames.iter().any(|it| it.contains(" corrupts_the_stack in ")), "{outcome}");
}

#[test]
fn no_backtrace_with_the_programs_own_handler_in_a_child_or_when_off() {
    for (job, code) in [
        (crash("has_a_handler"), 11),
        (crash("sets_a_handler"), 11),
        (crash("passes_it_on"), 139),
        (crash("has_a_child_that_crashes"), 11),
        (crash("writes_nowhere").env("WEFT_BACKTRACE", "off"), 139),
    ] {
        let outcome = job.run();
        let seen = (outcome.status.code(), outcome.stderr.lines().count());
        assert_eq!(seen, (Some(code), 1), "{outcome}");
    }
}
