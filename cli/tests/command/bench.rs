//! `weft bench`. No figure is judged by its size.

use std::fs;

use serde_json::Value;
use weft_cluster_tests::{Job, Launcher, Outcome};

use crate::{WEFT, weft};

/// The sizes in a table of `weft bench`, each of which must have a figure.
#[track_caller]
fn sizes_in(table: &Outcome) -> Vec<usize> {
    let rows = table.assert_success().stdout.lines().filter_map(|row| {
        let mut cells = row.split_whitespace();
        let size = cells.next()?.parse().ok()?;
        assert!(cells.next()?.parse::<f64>().unwrap().is_finite(), "{table}");
        Some(size)
    });
    rows.collect()
}

#[track_caller]
fn json(job: Job) -> Value {
    serde_json::from_str(&job.args(["--format=json"]).run().assert_success().stdout).unwrap()
}

/// The value of `field` in each of `objects`.
fn each<'a>(objects: &'a Value, field: &str) -> Vec<&'a Value> {
    objects.as_array().unwrap().iter().map(|object| &object[field]).collect()
}

#[test]
fn bench_starts_its_own_ranks_and_sweeps_the_sizes() {
    for (benchmark, largest) in [("latency", 22), ("bandwidth", 22), ("rate", 13)] {
        let table = weft(&format!("bench {benchmark} --time 1")).run();
        assert_eq!(sizes_in(&table), Vec::from_iter((0..=largest).map(|power| 1 << power)));
    }
}

#[test]
fn bench_times_each_collective_over_all_ranks() {
    let moving =
        ["bcast", "gather", "scatter", "allgather", "alltoall"].map(|it| (it, &[0, 5, 65536][..]));
    let reducing =
        ["reduce", "allreduce", "reduce-scatter", "scan"].map(|it| (it, &[0, 8, 65536][..]));
    for (name, sizes) in moving.into_iter().chain(reducing).chain([("barrier", &[0][..])]) {
        let table =
            weft("run -n 3").args([WEFT, "bench", name, "--sizes=0,5,64K", "--time=1"]).run();
        assert_eq!(sizes_in(&table), sizes);
        assert!(
            table.stdout.starts_with(&format!("One {name} over 3 ranks on 1 host, in")),
            "{table}"
        );
    }
}

#[test]
fn bench_in_a_job_measures_between_its_first_and_last_ranks() {
    let bench = [WEFT, "bench", "bandwidth", "--sizes=0,3..12,100K", "--time=1"];
    let table = weft("run -n 3").args(bench).run();
    assert_eq!(sizes_in(&table), [0, 3, 6, 12, 102_400]);
    assert!(table.stdout.contains("to rank 2 on"), "{table}");

    let lone = weft("run -n 1").args(bench).run();
    assert!(!lone.status.success(), "{lone}");
    lone.assert_stderr_has(&["needs two ranks"]);
}

#[test]
#[cfg(all(feature = "ucx", feature = "ofi"))]
fn every_pattern_moves_the_right_bytes_on_every_transport_and_layer() {
    let messages =
        ["latency", "bandwidth", "bidirectional"].map(|it| (it, &["mpi", "raw"][..], "0,9,100K"));
    let transfers =
        ["get", "put", "get-latency", "put-latency"].map(|it| (it, &["raw"][..], "1,9,100K"));
    for (name, layers, sizes) in messages.into_iter().chain(transfers) {
        let options = format!("--transports=ofi,shm,ucx --raw --check --time=1 --sizes={sizes}");
        let report = json(weft(&format!("bench {name} {options}")));
        let transports = ["shm", "ucx", "ofi"].iter().flat_map(|&it| vec![it; layers.len()]);
        assert_eq!(each(&report["series"], "transport"), Vec::from_iter(transports));
        assert_eq!(each(&report["series"], "layer"), layers.repeat(3));
        for points in each(&report["series"], "points") {
            assert_eq!(each(points, "bytes")[1..], [9, 102_400]);
            let figures =
                ["median", "p99", "p99_9", "worst"].map(|it| points[2][it].as_f64().unwrap());
            let worsen = |a: &f64, b: &f64| if name.ends_with("latency") { a <= b } else { a >= b };
            assert!(figures.is_sorted_by(worsen) && figures[3] > 0.0, "{report}");
        }
    }
}

#[test]
#[cfg(all(feature = "ucx", feature = "ofi"))]
fn accesses_to_a_window_are_timed_on_every_transport() {
    let accesses =
        [("window-put", &[9, 102_400][..]), ("window-get", &[9, 102_400]), ("fetch-and-op", &[8])];
    for (name, sizes) in accesses {
        let report =
            json(weft(&format!("bench {name} --transports=shm,ucx,ofi --time=1 --sizes=9,100K")));
        assert_eq!(each(&report["series"], "layer"), ["mpi"; 3]);
        for points in each(&report["series"], "points") {
            assert_eq!(each(points, "bytes"), sizes);
        }
    }
}

#[test]
fn changes_of_protocol_follow_the_settings() {
    let job = weft("bench latency --raw --check --time=1 --sizes=8,100,101,1M");
    let report = json(job.env("WEFT_EAGER_LIMIT", "100").env("WEFT_CROSS_MEMORY", "off"));
    let protocols = |series: usize| each(&report["series"][series]["points"], "protocol");
    assert_eq!(protocols(0)[..3], ["inline", "eager", "rendezvous by fragments"]);
    assert_eq!(protocols(1), ["inline", "packet", "packet", "packets"]);
}

#[test]
fn registration_is_timed_for_new_and_for_reused_memory() {
    let csv = weft("bench register --sizes=4K,1M --time=1 --format=csv").run();
    let rows = csv.assert_success().stdout.lines().map(|row| Vec::from_iter(row.split(',')));
    let rows: Vec<_> = rows.map(|row| format!("{} {}", row[3], row[5])).collect();
    assert_eq!(rows, ["memory bytes", "new 4096", "new 1048576", "reused 4096", "reused 1048576"]);
}

#[test]
fn links_of_a_job_on_one_host_are_those_between_its_ranks() {
    let report = json(weft("run -n 4").args([WEFT, "bench", "links", "--sizes=1K", "--time=1"]));
    assert_eq!(each(&report["links"], "from_rank"), [0, 0, 0, 1, 1, 1, 2, 2, 2, 3, 3, 3]);
    assert_eq!(each(&report["links"], "to_rank"), [1, 2, 3, 0, 2, 3, 0, 1, 3, 0, 1, 2]);
}

#[test]
fn plot_has_its_title_and_each_series() {
    let file = tempfile::NamedTempFile::new().unwrap();
    for sizes in ["0", "0..64K"] {
        let job = weft(&format!("bench bandwidth --raw --time=1 --sizes={sizes} --plot"));
        job.args([file.path()]).run().assert_success();
        let svg = fs::read_to_string(&file).unwrap();
        let parts = ["<svg", "Bandwidth from rank 0", "\nMPI\n", "\nraw\n", "MB/s", "</svg>"];
        assert!(parts.iter().all(|part| svg.contains(part)), "{svg}");
    }
}

#[test]
fn progress_bar_shows_on_a_terminal_and_nowhere_else() {
    let line = format!("'{WEFT}' bench latency --sizes=8,16 --time=200");
    let terminal = Job::new("script").args(["-qec", &line, "/dev/null"]).launcher(Launcher::Alone);
    let outcome = terminal.run();
    assert!(outcome.assert_success().stdout.contains("] 1/2 MPI, 16 bytes"), "{outcome}");
    assert_eq!(weft("bench latency --sizes=8 --time=1").run().assert_success().stderr, "");
}

#[test]
fn mistake_is_one_message_before_anything_is_measured() {
    for (line, words) in [
        ("bcast --raw", "`bench bcast` has no --raw form"),
        ("register --check", "has no --check"),
        ("get --sizes=0..8", "needs --sizes above 0"),
        ("links --sizes=8,16", "takes one size"),
        ("latency --time=100000 --plot=/no/such/plot.svg", "cannot write /no/such/plot.svg"),
    ] {
        let outcome = weft(&format!("bench {line}")).run();
        assert!(!outcome.status.success() && outcome.stdout.is_empty(), "{outcome}");
        assert_eq!(outcome.stderr.matches(words).count(), 1, "{outcome}");
    }
}
