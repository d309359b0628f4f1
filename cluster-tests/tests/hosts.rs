//! Which interface a job uses between hosts that have several. The hosts are network namespaces.

use std::fs;
use std::path::Path;

use weft_cluster_tests::{Abi, Job, Launcher, Outcome, compile, prefix, repository};

/// A job on `hosts` hosts. `wiring` is the SET-UP argument of `hosts.sh`.
fn on_hosts(hosts: usize, wiring: &str) -> Job {
    let rig = Job::new(repository().join("cluster-tests/hosts.sh")).launcher(Launcher::Alone);
    rig.without("UCX_NET_DEVICES").args([&hosts.to_string(), wiring])
}

#[track_caller]
fn assert_takes(interface: &str, job: Job) {
    let job = job.args([compile("exchange", Abi::Standard)]).args(["100000", "2"]);
    for library in ["ucx", "ofi"] {
        let outcome = job.clone().env("WEFT_NETWORK", library).env("WEFT_LOG", "info").run();
        let routes =
            outcome.assert_success().stderr.lines().filter(|it| it.contains("reaches rank"));
        let taken = routes.filter(|route| route.contains(&format!(" on {interface})")));
        assert_eq!(taken.count(), 2, "{outcome}");
        assert!(!outcome.stderr.contains("WARN"), "{outcome}");
    }
}

#[test]
fn interface_that_leads_nowhere_is_passed_over() {
    assert_takes("eth1", on_hosts(2, "decoy docker0 1 bridge; decoy eth0 2 veth; network eth1 3"));
}

#[test]
fn bridge_comes_last_but_is_not_ruled_out() {
    assert_takes("eth0", on_hosts(2, "network br0 1 bridge; network eth0 2"));
    assert_takes("br0", on_hosts(2, "network br0 1 bridge; decoy eth0 2 veth"));
}

#[test]
fn network_that_only_some_hosts_share_is_passed_over() {
    let job = on_hosts(3, "network eth0 1; network eth1 2; ip link set h2-1 nomaster");
    let job = job.args([prefix().join("bin/weft")]).args(["bench", "barrier", "--time=1"]);
    let outcome = job.env("WEFT_LOG", "info").run();
    assert_eq!(outcome.assert_success().stderr.matches(" on eth1)").count(), 3, "{outcome}");
}

#[test]
fn loopback_serves_hosts_that_have_nothing_else() {
    let one_namespace = "ip netns delete h1; ln -s h0 /run/netns/h1";
    assert_takes("lo", on_hosts(2, one_namespace));
}

#[test]
fn hosts_talk_over_ipv6_if_nothing_else_reaches() {
    assert_takes("eth0", on_hosts(2, "ipv6 network eth0 1"));
    let useless_ipv4 = "for h in 0 1; do ip -n h$h address add 10.$h.0.1/24 dev eth0; done";
    assert_takes("eth0", on_hosts(2, &format!("ipv6 network eth0 1; {useless_ipv4}")));
}

/// The ports are only pretended, so the job goes on over TCP. The log shows what UCX was told.
#[test]
fn roce_ports_that_are_routed_or_pass_no_tcp_are_taken_and_dead_ones_are_not() {
    let ports = "for n in 1 2 3; do port=infiniband/r$n/ports/1; pretend $port/state '4: ACTIVE'
        pretend $port/gid_attrs/ndevs/0 eth$n; done; network eth0 9; decoy eth1 1 veth";
    let no_tcp = "network eth2 2; network eth3 3; for h in 0 1; do
        for n in 2 3; do ip -n h$h rule add iif eth$n ipproto tcp blackhole pref 1; done
        ip -n h$h rule add lookup local pref 2; ip -n h$h rule del pref 0; done";
    for (wiring, are_separate) in [("routed eth2 2; routed eth3 3", false), (no_tcp, true)] {
        let job = on_hosts(2, &format!("{ports}; {wiring}")).env("WEFT_NETWORK", "ucx");
        let job = job.args([compile("exchange", Abi::Standard)]).args(["8", "1"]);
        let outcome = job.env("WEFT_LOG", "info").run();
        let log = &outcome.assert_success().stderr;
        let given = |devices| log.matches(&format!("using UCX_NET_DEVICES={devices}")).count();
        assert!(given("") > 0 && given("") == given("r2:1,r3:1,eth0\n"), "{outcome}");
        assert_eq!(log.contains("UCX_IB_ROCE_LOCAL_SUBNET=y"), are_separate, "{outcome}");
    }
}

#[test]
fn slingshot_that_libfabric_cannot_drive_is_warned_of_once() {
    let job = on_hosts(2, "network eth0 1; pretend cxi/cxi0/dev 234:0");
    let outcome = job.args([compile("exchange", Abi::Standard)]).args(["8", "1"]).run();
    outcome.assert_success().assert_stderr_has(&[
        "h0 has Slingshot",
        "cxi provider",
        "FI_PROVIDER",
    ]);
    assert_eq!((outcome.stderr.lines().count(), &*outcome.stdout), (1, "ok\nok\n"), "{outcome}");
}

#[test]
fn named_device_wins() {
    assert_takes(
        "br0",
        on_hosts(2, "network br0 1 bridge; network eth0 2").env("WEFT_DEVICE", "br0"),
    );
}

/// hwloc is shown a host with one package for each of two CPUs, and a card on each.
#[test]
fn of_two_equal_interfaces_a_rank_takes_the_nearer() {
    let cpu = weft_process::CpuSet::of_this_thread().unwrap().iter().next().unwrap();
    let part = |kind: &str, cpus: &[usize], inside: &str| {
        let word =
            |word| cpus.iter().filter(|&it| it / 32 == word).map(|it| 1_u32 << (it % 32)).sum();
        let words =
            (0..=cpus[cpus.len() - 1] / 32).rev().map(word).map(|it: u32| format!("{it:#010x}"));
        let (set, index) = (Vec::from_iter(words).join(","), cpus[0]);
        format!(
            r#"<object type="{kind}" os_index="{index}" cpuset="{set}" complete_cpuset="{set}"
               nodeset="0x1" complete_nodeset="0x1">{inside}</object>"#
        )
    };
    let package = |cpu, card: &str| {
        let card = format!(r#"<object type="OSDev" name="{card}" osdev_type="2"/>"#);
        part("Package", &[cpu], &(part("PU", &[cpu], "") + &card))
    };
    for [near, far] in [["eth0", "eth1"], ["eth1", "eth0"]] {
        let memory = part("NUMANode", &[cpu, cpu + 1], "")
            .replace(&format!(r#"index="{cpu}""#), r#"index="0""#);
        let machine = part(
            "Machine",
            &[cpu, cpu + 1],
            &(memory + &package(cpu, near) + &package(cpu + 1, far)),
        );
        let file = tempfile::NamedTempFile::new().unwrap();
        fs::write(&file, format!(r#"<topology version="2.0">{machine}</topology>"#)).unwrap();
        let job = on_hosts(2, "network eth0 1; network eth1 2").cpus(1);
        assert_takes(
            near,
            job.args(["env".into(), format!("HWLOC_XMLFILE={}", file.path().display())]),
        );
    }
}

/// One host sends at 2 Mbit/s, a hundred times slower than any machine's namespaces.
#[test]
fn bench_points_out_a_slow_host() {
    let wiring =
        "network eth0 1; tc -n h2 qdisc add dev eth0 root tbf rate 2mbit burst 16k latency 9s";
    let job = on_hosts(3, wiring).args([prefix().join("bin/weft")]);
    let outcome = job.args(["bench", "links", "--sizes=2K", "--time=1", "--check"]).run();
    let lines: Vec<_> = outcome.assert_success().stdout.lines().collect();
    assert_eq!(lines.iter().filter(|line| line.starts_with('h')).count(), 6, "{outcome}");
    assert!(lines.contains(&"Slow host: h2"), "{outcome}");
}

/// Runs `weft check-network` after the words `before`, in `folder`.
fn check_network(job: Job, before: &[&str], folder: &Path, options: &[&str]) -> Outcome {
    let job = job.args(["env", "-C"]).args([folder]).args(before);
    job.args([prefix().join("bin/weft")]).args(["check-network"]).args(options).run()
}

/// The link drops long frames, as one with too small an MTU does.
#[test]
fn check_names_the_pair_and_the_step_that_hang_and_overwrites_no_report() {
    let folder = tempfile::tempdir().unwrap();
    let [earlier, report] =
        ["weft-network.txt", "weft-network-2.txt"].map(|it| folder.path().join(it));
    fs::write(&earlier, "kept").unwrap();
    let wiring =
        "network eth0 1; tc -n h1 qdisc add dev eth0 root tbf rate 1gbit burst 1200 latency 1s";
    let outcome = check_network(on_hosts(2, wiring), &[], folder.path(), &["--timeout=2"]);
    assert_eq!(outcome.status.code(), Some(1), "{outcome}");

    // On a slow machine an earlier step may be the one that takes too long.
    let step =
        outcome.stderr.lines().filter_map(|line| line.split_once("/19] ")).next_back().unwrap().1;
    let report = fs::read_to_string(report).unwrap();
    assert!(report.starts_with(&format!("weft check-network: FAILED in `{step}`\n")), "{report}");
    let failures = [(0, 1), (1, 0)].map(|(a, b)| {
        format!("{step}: rank {a} on h{a}, with rank {b} on h{b}: it has not ended after 2 s")
    });
    for text in [&report, &outcome.stdout] {
        assert!(failures.iter().any(|failure| text.contains(failure)), "{text}");
    }
    assert_eq!(fs::read_to_string(earlier).unwrap(), "kept");
}

#[test]
fn check_reports_the_host_whose_transport_cannot_start() {
    let folder = tempfile::tempdir().unwrap();
    let spoil = ["sh", "-c", r#"[ $PMI_RANK = 0 ] || export WEFT_DEVICE=absent0; exec "$@""#, "sh"];
    let run =
        || check_network(on_hosts(2, "network eth0 1"), &spoil, folder.path(), &["--report=out"]);
    let outcome = run();
    assert_eq!(outcome.status.code(), Some(1), "{outcome}");
    let report = fs::read_to_string(folder.path().join("out")).unwrap();
    for part in ["start the transports: rank 1 on h1: ", "Environment, on h1", "\"absent0\""] {
        assert!(report.contains(part), "{report}");
    }

    let again = run();
    again.assert_stderr_has(&["cannot create out on h0", "--report"]);
    assert!(!again.status.success(), "{again}");
    assert_eq!(fs::read_to_string(folder.path().join("out")).unwrap(), report);
}
