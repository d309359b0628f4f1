//! Output and input.

use std::io::Write;

use rustix::process::Signal;

use crate::{Run, job, shell, wait_until};

#[test]
fn lines_written_in_pieces_stay_whole_on_their_stream() {
    let script =
        "init; printf out; printf err >&2; pmi barrier_in; echo $PMI_RANK; echo $PMI_RANK >&2
                  pmi finalize";
    let outcome = job(3, script);
    for (text, stream) in [(outcome.out, "out"), (outcome.err, "err")] {
        let mut lines: Vec<&str> = text.lines().collect();
        lines.sort_unstable();
        assert_eq!(lines, [0, 1, 2].map(|rank| format!("{stream}{rank}")));
    }
}

#[test]
fn last_line_needs_no_newline() {
    assert_eq!(job(1, "printf end").out, "end");
    assert_eq!(job(3, "printf end").out, "end\nend\nend");
}

#[test]
fn very_long_lines_stay_whole_on_a_shared_pipe() {
    let script = r"line() { head -c 3000000 /dev/zero | tr '\0' $1; echo; }
                   line $PMI_RANK & line e >&2; wait";
    let outcome = shell(r#""$WEFT" run -n 3 bash -c "$RANK" 2>&1 | cat"#, script);
    assert!(outcome.lines() == ["0", "1", "2", "e", "e", "e"].map(|byte| byte.repeat(3_000_000)));
}

#[test]
fn binary_data_passes_through_unchanged() {
    let line = r#"head -c 5000000 /dev/urandom > data; "$WEFT" run -n 3 cat < data | cmp - data"#;
    assert_eq!(shell(line, "").lines(), [""; 0]);
}

#[test]
fn prompt_shows_and_only_rank_zero_gets_the_answer() {
    let script =
        r#"[ $PMI_RANK = 0 ] && printf 'name? '; read -r name; echo "$PMI_RANK:$name" >&2"#;
    let mut run = Run::job(2, script);
    wait_until("the prompt", || run.text("out") == "name? ");
    assert_eq!(run.await_lines("err", 1), ["1:"]);
    run.child.stdin.as_mut().unwrap().write_all(b"weft\n").unwrap();
    assert_eq!(run.finish().err, "1:\n0:weft\n");
}

#[test]
fn input_that_nobody_reads_holds_up_nothing() {
    assert_eq!(shell(r#""$WEFT" run -n 2 echo ran < /dev/zero"#, "").lines(), ["ran"; 2]);
    assert_eq!(shell(r#""$WEFT" run -n 2 cat <&-"#, "").lines(), [""; 0]);
}

#[test]
fn slow_reader_slows_the_ranks_and_loses_nothing() {
    let line = r#""$WEFT" run -n 2 bash -c "$RANK" | { sleep 0.5; find . -name written; wc -l; }"#;
    assert_eq!(shell(line, "seq 2000000; touch written").lines(), ["4000000"]);
}

#[test]
fn closed_reader_ends_the_job_in_silence() {
    let outcome = shell(r#""$WEFT" run -n 3 yes | head -n 2"#, "");
    assert_eq!((outcome.code, &*outcome.out, &*outcome.err), (141, "y\ny\n", ""));
}

#[test]
fn full_disk_fails_the_job() {
    shell(r#""$WEFT" run -n 1 printf x > /dev/full"#, "").assert_failed(1, "No space left");
}

#[test]
fn stalled_reader_delays_neither_a_failure_nor_a_signal() {
    let line = r#"mkfifo stalled; exec "$WEFT" run -n 2 bash -c "$RANK" 1<> stalled"#;
    let script =
        "if [ $PMI_RANK = 0 ]; then seq 20000; touch full; yes; else await full; exit 3; fi";
    let run = Run::shell(line, script);
    run.await_lines("err", 1);
    assert_eq!(run.processes().len(), 1, "only the launcher is left");
    run.signal(Signal::TERM);
    run.finish().assert_failed(3, "rank 1");
}

#[test]
fn filter_that_outlives_its_rank_may_finish() {
    assert_eq!(job(2, "exec > >(sort); echo kept").lines(), ["kept"; 2]);
}

/// As srun may, this carrier loses what is still on its way when the far side exits.
#[test]
fn end_of_the_output_survives_a_carrier_that_drops_it_at_exit() {
    let outcome = shell(
        r#"printf '%s\n' '#!/bin/bash' 'sh -c "${!#}" > >(sleep 0.3; exec cat); kill $!' >ssh
        chmod +x ssh
        WEFT_SSH=$PWD/ssh "$WEFT" run -H far-away echo whole </dev/null"#,
        "",
    );
    assert_eq!((outcome.code, &*outcome.out), (0, "whole\n"), "{}", outcome.err);
}
