//! The Intel MPI Benchmarks, as Intel builds them. No figure is judged.

use crate::{peer, run_on_weft, swapped};

/// Each benchmark that the program lists must run, at lengths from none to one of a rendezvous.
#[track_caller]
fn assert_runs_to_the_end(program: &str, ranks: usize, options: &str) {
    let job = swapped(ranks, [peer("intel").join("bin").join(program)]);
    let outcome = run_on_weft(job.args(["-msglog", "0:20"]).args(options.split(' ')), ranks);
    let text = &outcome.stdout;
    let (_, rest) = text.split_once("# List of Benchmarks to run:").expect("it lists them");
    let listed = Vec::from_iter(
        rest.trim_start_matches(['\n', ' ', '#'])
            .lines()
            .filter(|remark| !remark.starts_with("#  "))
            .map(|it| it.trim_start_matches(['#', ' ']))
            .take_while(|it| !it.is_empty()),
    );
    assert!(listed.len() > 5, "{outcome}");
    for name in listed {
        assert!(text.contains(&format!("# Benchmarking {name}")), "{name} has not run\n{outcome}");
    }
    assert!(text.contains("# All processes entering MPI_Finalize"), "{outcome}");
    assert_eq!(outcome.stderr, "", "{outcome}");
}

#[test]
fn blocking_benchmarks_run_to_the_end() {
    assert_runs_to_the_end("IMB-MPI1", 4, "-iter 20");
}

#[test]
fn nonblocking_collectives_run_to_the_end() {
    assert_runs_to_the_end("IMB-NBC", 4, "-iter 5");
}

#[test]
fn point_to_point_patterns_run_to_the_end() {
    // The three-dimensional stencil benchmark needs 8 ranks.
    assert_runs_to_the_end("IMB-P2P", 8, "-iter 5 -pause 0");
}

#[test]
fn one_sided_benchmarks_run_to_the_end() {
    assert_runs_to_the_end("IMB-RMA", 2, "-iter 5");
}
