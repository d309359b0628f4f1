//! `weft info` and `weft bench`, as a user runs them. No figure is judged by its size.

use weft_cluster_tests::{Job, Launcher, Outcome};

const WEFT: &str = env!("CARGO_BIN_EXE_weft");

fn weft(line: &str) -> Job {
    Job::new(WEFT).args(line.split(' ')).launcher(Launcher::Alone)
}

/// What `weft info` says after `label`, up to the end of that line.
#[track_caller]
fn fact<'a>(info: &'a Outcome, label: &str) -> &'a str {
    let mut lines = info.assert_success().stdout.lines();
    let fact = lines.find_map(|line| line.strip_prefix(&format!("  {label}  ")));
    fact.unwrap_or_else(|| panic!("nothing is said of {label}\n{info}")).trim()
}

/// The sizes in a table of `weft bench`, each of which must have a figure.
#[track_caller]
fn sizes_in(table: &Outcome) -> Vec<usize> {
    let rows = table.assert_success().stdout.lines().skip(2);
    let sizes = rows.map(|row| {
        let (size, figure) = row.trim().split_once(' ').unwrap();
        assert!(figure.trim().parse::<f64>().unwrap().is_finite(), "{table}");
        size.parse().unwrap()
    });
    sizes.collect()
}

#[test]
fn info_describes_the_build_and_the_host() {
    let info = weft("info").cpus(1).run();
    assert_eq!(fact(&info, "version"), env!("CARGO_PKG_VERSION"));
    assert!(fact(&info, "target").starts_with(std::env::consts::ARCH), "{info}");
    assert!(fact(&info, "shm").starts_with("usable"), "{info}");
    assert!(fact(&info, "allowed").contains("1 core, 1 CPU"), "{info}");
    assert_eq!(info.stderr, "");
}

#[test]
fn info_gives_every_setting_and_marks_those_that_are_set() {
    let info = weft("info").env("WEFT_CROSS_MEMORY", "off").env("WEFT_TRANSPROT", "ucx").run();
    for setting in weft_settings::TABLE {
        assert!(fact(&info, setting.name).contains(setting.default), "{info}");
        assert!(info.stdout.contains(setting.help), "{info}");
    }
    assert_eq!(fact(&info, "WEFT_TRANSPORT"), "auto (the default)");
    assert_eq!(fact(&info, "WEFT_CROSS_MEMORY"), "off (set; the default is on)");
    assert!(fact(&info, "shm").ends_with("without cross-memory attach: WEFT_CROSS_MEMORY is off"));
    info.assert_stderr_has(&["WEFT_TRANSPROT", "did you mean WEFT_TRANSPORT"]);
}

#[test]
#[cfg(feature = "ucx")]
fn info_says_what_ucx_can_use_and_why_it_cannot_start() {
    let info = weft("info").env("UCX_TLS", "tcp").env("UCX_NET_DEVICES", "lo").run();
    assert!(fact(&info, "ucx").starts_with("usable: UCX 1."), "{info}");
    assert_eq!(fact(&info, "lo"), "network interface; usable by tcp");

    let info = weft("info").env("UCX_TLS", "no_such_transport").run();
    assert!(fact(&info, "ucx").starts_with("unusable"), "{info}");
    assert!(fact(&info, "ucx").contains("no_such_transport"), "{info}");
}

#[test]
fn bad_setting_is_one_error_that_lists_the_good_values() {
    for line in ["info", "bench latency"] {
        let outcome = weft(line).env("WEFT_TRANSPORT", "tcp").run();
        assert!(!outcome.status.success() && outcome.stdout.is_empty(), "{outcome}");
        assert_eq!(outcome.stderr.matches("auto, shm, ucx").count(), 1, "{outcome}");
    }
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
            table.stdout.starts_with(&format!("One {name} over 3 ranks on 1 host\n")),
            "{table}"
        );
    }
}

#[test]
fn info_prints_the_selection_table_under_what_is_forced() {
    let info = weft("info").env("WEFT_ALGORITHM", " Allgather = ring, scan=pipeline").run();
    assert!(
        fact(&info, "allgather").starts_with("ring  ") && fact(&info, "scan").ends_with("(forced)")
    );
    assert_eq!(fact(&info, "barrier"), "hierarchical   across hosts");
    let misspelt = weft("info").env("WEFT_ALGORITHM", "alreduce=linear").run();
    misspelt.assert_stderr_has(&["alreduce", "no collective", "allreduce"]);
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

/// A Rust rank finalizes in an exit handler, after its thread-local values are gone. With a third
/// rank it makes a route there, and logs that.
#[test]
fn bench_ends_cleanly_on_each_transport_while_logging() {
    let transports = if cfg!(feature = "ucx") { &["shm", "ucx"][..] } else { &["shm"] };
    for transport in transports {
        let job = weft("run -n 3").args([WEFT, "bench", "latency", "--sizes=8,1M", "--time=1"]);
        let job = job.env("WEFT_TRANSPORT", transport).env("UCX_NET_DEVICES", "lo");
        assert_eq!(sizes_in(&job.env("WEFT_LOG", "debug").run()), [8, 1 << 20]);
    }
}
