//! `weft info`.

use weft_cluster_tests::Outcome;

use crate::weft;

/// What `weft info` says after `label`, up to the end of that line.
#[track_caller]
fn fact<'a>(info: &'a Outcome, label: &str) -> &'a str {
    let mut lines = info.assert_success().stdout.lines();
    let fact = lines.find_map(|line| line.strip_prefix(&format!("  {label}  ")));
    fact.unwrap_or_else(|| panic!("nothing is said of {label}\n{info}")).trim()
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
#[cfg(feature = "ofi")]
fn info_says_what_libfabric_can_use_and_why_it_cannot_start() {
    let info = weft("info").env("FI_PROVIDER", "tcp").env("FI_TCP_IFACE", "lo").run();
    assert!(
        fact(&info, "ofi").starts_with("usable: libfabric ") && info.stdout.contains(" on lo\n"),
        "{info}"
    );
    let info = weft("info").env("FI_PROVIDER", "no_such_provider").run();
    assert!(
        fact(&info, "ofi").starts_with("unusable") && fact(&info, "ofi").contains("FI_*"),
        "{info}"
    );
}

#[test]
fn info_prints_the_selection_table_under_what_is_forced() {
    let info = weft("info").env("WEFT_ALGORITHM", " Allgather = ring, scan=pipeline").run();
    assert!(
        fact(&info, "allgather").starts_with("ring  ") && fact(&info, "scan").ends_with("(forced)")
    );
    let (algorithm, condition) = fact(&info, "barrier").split_once(' ').unwrap();
    assert_eq!(algorithm, "shared_memory");
    assert_eq!(condition.trim(), "among three or more ranks of a host");
    let misspelt = weft("info").env("WEFT_ALGORITHM", "alreduce=linear").run();
    misspelt.assert_stderr_has(&["alreduce", "no collective", "allreduce"]);
}
