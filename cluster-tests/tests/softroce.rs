//! UCX and libfabric on RDMA: jobs between two guests with soft-RoCE, judged by what they print and
//! by a capture of their cable.

use std::collections::HashSet;
use std::sync::LazyLock;

use weft_cluster_tests::softroce::{Boot, Kind, Packet, Plan};
use weft_cluster_tests::{Abi, compile, prefix};
use weft_transport::sim::seeds;

const MIB: usize = 1 << 20;
const MTU: usize = 4096;
const SHORT_MESSAGES: u32 = 100;
const LONG_MESSAGES: usize = 4;
const SECONDS_TO_NOTICE_A_LOSS: u32 = 120;

/// For each library: its name, a setting that confines it to TCP, the most brief jobs to run, and the lowest
/// limit on locked memory that the docs promise, in MiB.
const LIBRARIES: [(&str, &str, usize, usize); 2] =
    [("ucx", "UCX_TLS=tcp", 50, 8), ("ofi", "FI_PROVIDER=tcp", 8, 40)];

const WAYS_TO_CLOSE: [&str; 4] = ["abandon", "release", "drop", "hang-up"];

const UNLIMITED_GRACE: &str = "WEFT_GRACE=unlimited";

/// A message of 4 MiB then takes eight seconds.
const SLOW_DOWN: &str = "tc qdisc add dev eth0 root netem rate 4mbit limit 100";
/// Repairs the cable. It also flushes the neighbour table, since an ARP lookup that began while the cable was
/// cut would fail the next connection.
const REPAIR_CABLE: &str =
    "sh -c 'tc qdisc del dev eth0 root 2>/dev/null; ip neighbour flush dev eth0'";

/// Runs a command as a user who may still open root's files.
const NOT_ROOT: [&str; 4] =
    ["setpriv", "--reuid=65534", "--inh-caps=+dac_override", "--ambient-caps=+dac_override"];

/// The mount points of `softroce-nfs.sh`.
const NFS_MOUNTS: [&str; 3] = ["v4", "nolock", "served"];

/// `make test-long` runs them all.
fn most_brief_jobs() -> usize {
    seeds(8).count()
}

/// One boot serves every test.
static BOOT: LazyLock<Boot> = LazyLock::new(|| {
    let programs = ["exchange", "survive", "side_effects", "put_and_get", "windows"]
        .map(|name| compile(name, Abi::Standard));
    let [exchange, survive, side_effects, put_and_get, windows] =
        programs.each_ref().map(|it| it.to_str().expect("the path is text"));
    let weft = prefix().join("bin/weft");
    let (mib, mut plan) = (&MIB.to_string(), Plan::default());
    for (library, ..) in LIBRARIES {
        let chosen = &format!("WEFT_NETWORK={library}");
        // The second rail may still be connecting during the first messages.
        plan.job(
            &format!("{library}-rails"),
            2,
            &[chosen, "WEFT_LOG=info", exchange, &(MIB / 2).to_string(), "6"],
        );
    }
    plan.unplug_second_cable();
    let one_on_tcp = r#"[ "$PMI_RANK" = 0 ] || export UCX_NET_DEVICES=eth0; exec "$0" 8 2"#;
    plan.job("one-on-tcp", 2, &["sh", "-c", one_on_tcp, exchange]);
    plan.job("no-settings", 2, &[exchange, mib, "1"]);
    for (library, tcp, brief_jobs, least_locked_mib) in LIBRARIES {
        let (named, chosen) =
            (|job: &str| format!("{library}-{job}"), &format!("WEFT_TRANSPORT={library}"));
        plan.job(&named("short"), 2, &[chosen, exchange, "8", &SHORT_MESSAGES.to_string()]);
        plan.job(&named("long"), 2, &[chosen, exchange, mib, &LONG_MESSAGES.to_string()]);
        plan.job(&named("read-only"), 2, &[chosen, exchange, mib, "2", "read-only"]);
        plan.job(&named("tcp"), 2, &[chosen, tcp, exchange, mib, "1"]);
        for job in 0..brief_jobs.min(most_brief_jobs()) {
            // With an odd count rank 0 sends last, and with an even one rank 1.
            let count = &(1 + job % 4).to_string();
            plan.job(&named(&format!("brief-{job}")), 2, &[chosen, exchange, "8", count]);
        }
        plan.job(&named("survive"), 2, &[chosen, survive]);
        plan.job(&named("put-and-get"), 2, &[chosen, put_and_get]);
        plan.job(&named("windows"), 2, &[chosen, windows]);
        let counter = "atomic_accesses_of_every_kind_keep_one_counter_exact";
        plan.job(&named("counter"), 3, &[&format!("WEFT_NETWORK={library}"), windows, counter]);
        // Each rank makes its own cable lossy. Done before the job starts, that could drop the job's name
        // from the capture.
        let make_lossy =
            r#"tc qdisc add dev eth0 root netem loss 2% delay 1ms reorder 5% && exec "$0" "$1""#;
        plan.job(
            &named("lossy"),
            2,
            &[
                chosen,
                "sh",
                "-c",
                make_lossy,
                survive,
                "messages_of_every_protocol_keep_their_order",
            ],
        );
        plan.command(REPAIR_CABLE);
        let hierarchical = "WEFT_ALGORITHM=allreduce=hierarchical,bcast=hierarchical";
        for case in ["many_rendezvous_wait_for_one_slow_receiver", "collectives_reach_all"] {
            plan.job(
                &named(case),
                4,
                &[&format!("WEFT_NETWORK={library}"), hierarchical, survive, case],
            );
        }
        let limited = |bytes: usize, words: &[&str]| {
            let limit = format!("--memlock={bytes}");
            let all = [&[&**chosen, "prlimit", &limit][..], &NOT_ROOT, words].concat();
            Vec::from_iter(all.into_iter().map(String::from))
        };
        plan.job(
            &named("lowered"),
            2,
            &limited(1024 * MIB, &[survive, "buffer_too_large_to_lock"]),
        );
        let longest = [survive, "message_longer_than_the_devices_longest"];
        plan.job(&named("low"), 2, &limited(least_locked_mib * MIB, &longest));
        plan.job(&named("too-low"), 2, &limited(64 << 10, &[exchange, "8", "1"]));
        for (job, case) in [("cut", "cable_goes_down"), ("rdma-cut", "rdma_goes_down")] {
            plan.command(SLOW_DOWN).job(&named(job), 2, &[chosen, UNLIMITED_GRACE, survive, case]);
            plan.command(REPAIR_CABLE);
        }
        // The shell keeps Hydra from hearing of the death first.
        let shielded = r#""$0" peer_dies; [ "$PMI_RANK" = 0 ] || sleep 150"#;
        plan.command(SLOW_DOWN).job(
            &named("death"),
            2,
            &[chosen, UNLIMITED_GRACE, "sh", "-c", shielded, survive],
        );
        plan.command(REPAIR_CABLE);
        plan.job(&named("side_effects"), 2, &[chosen, "WEFT_LOG=info", side_effects]);
    }
    let nic_atomics = compile("nic_atomics", Abi::Standard).display().to_string();
    plan.job("nic-atomics", 3, &[nic_atomics]);
    let short_queue = "FI_OFI_RXM_MSG_RX_SIZE=64";
    plan.job("computes", 2, &["WEFT_TRANSPORT=ofi", short_queue, survive, "peer_computes"]);
    for way in WAYS_TO_CLOSE {
        // `MALLOC_PERTURB_` overwrites freed memory, so that a use of it is likely to crash. The low fairness
        // makes the provider act on a hang-up while it has packets left to read.
        let settings = ["MALLOC_PERTURB_=165", "FI_OFI_RXM_CQ_EQ_FAIRNESS=1"];
        let words = [&settings[..], &[env!("CARGO_BIN_EXE_unread"), way]].concat();
        plan.job(&format!("unread-{way}"), 2, &words);
    }
    let bench = [weft.to_str().expect("the path is text"), "bench", "--transports=ucx,ofi"];
    let bench = [&bench[..], &["--sizes=8,64K", "--time=1", "--format=csv", "--check"]].concat();
    plan.job("bench-latency", 2, &[&bench[..], &["--raw", "latency"]].concat());
    plan.job("bench-put", 2, &[&bench[..], &["put-latency"]].concat());
    let check =
        [bench[0], "check-network", "--size=1K", "--timeout=120", "--report=/run/share/check.txt"];
    plan.job("check", 2, &check);
    let consistency = compile("file_consistency", Abi::Standard);
    plan.command("./softroce-nfs.sh");
    for mount in NFS_MOUNTS {
        let words = [format!("TMPDIR=/run/nfs/{mount}"), consistency.display().to_string()];
        plan.job(&format!("nfs-{mount}"), 2, &words);
    }
    plan.run()
});

/// The packets of a job that printed just `stdout`, and in which weft and its libraries said nothing.
#[track_caller]
fn quiet_job(name: &str, stdout: &str) -> &'static [Packet] {
    let outcome = BOOT.outcome(name);
    outcome.assert_success();
    assert_eq!((&*outcome.stdout, &*outcome.stderr), (stdout, ""), "{outcome}");
    BOOT.packets(name)
}

#[track_caller]
fn exchange(library: &str, job: &str) -> &'static [Packet] {
    quiet_job(&format!("{library}-{job}"), "ok\nok\n")
}

fn bytes_in(packets: &[Packet], kind: Kind) -> usize {
    packets.iter().filter(|packet| packet.kind == kind).map(|packet| packet.len).sum()
}

/// The length that each RDMA READ asked for, leaving out the 8-byte reads of the libfabric keepalive.
fn reads(packets: &[Packet]) -> Vec<usize> {
    let asked = |packet: &Packet| match packet.kind {
        Kind::Read { bytes: bytes @ 9.. } => Some(bytes),
        _ => None,
    };
    packets.iter().filter_map(asked).collect()
}

fn eight_bytes_go_as_one_send_with_no_read(library: &str) {
    let packets = exchange(library, "short");
    let carrier = |message: u32| {
        let sent = [*b"weft", message.to_le_bytes()].concat();
        let carries_it =
            |it: &Packet| it.kind == Kind::Send && it.start.windows(8).any(|bytes| bytes == sent);
        packets
            .iter()
            .position(carries_it)
            .unwrap_or_else(|| panic!("no send carries message {message}"))
    };
    let carriers: Vec<_> = (0..SHORT_MESSAGES).map(carrier).collect();
    // Skip the first few messages, which share the cable with connection set-up.
    let steady = &packets[carriers[10]..=carriers[carriers.len() - 1]];
    // libfabric returns credit in a send of its own, after 64 messages in one direction.
    let (messages, credits) = (carriers.len() - 10, if library == "ofi" { 2 } else { 0 });
    let sends = distinct(steady, |kind| kind == Kind::Send);
    assert!((messages..=messages + credits).contains(&sends), "{sends} sends");
    assert_eq!(reads(packets), []);
}

fn a_mebibyte_goes_by_one_rdma_read_between_two_sends(library: &str) {
    let packets = exchange(library, "long");
    let mut asks: Vec<_> =
        (0..packets.len()).filter(|&at| packets[at].kind == Kind::Read { bytes: MIB }).collect();
    // On a slow guest, a request may be retransmitted.
    asks.dedup_by_key(|at| packets[*at].id);
    assert_eq!(asks.len(), LONG_MESSAGES, "the reads were {:?}", reads(packets));
    assert_eq!(distinct(&packets[asks[2]..asks[3]], |kind| kind == Kind::Send), 2);
    let is_full = |it: &&Packet| it.kind == Kind::ReadResponse && it.len >= MTU;
    let pieces: HashSet<_> = packets.iter().filter(is_full).map(|packet| packet.id).collect();
    assert_eq!(pieces.len(), LONG_MESSAGES * MIB / MTU);
    assert!(bytes_in(packets, Kind::Send) + bytes_in(packets, Kind::Write) < MIB / 16);
}

fn both_cables_carry_one_long_message(library: &str) {
    let outcome = BOOT.outcome(&format!("{library}-rails"));
    let route = outcome.assert_success().stderr.lines().find(|it| it.contains("reaches rank"));
    assert!(route.is_some_and(|it| it.contains("rxe0") && it.contains("rxe1")), "{outcome}");
    assert!(outcome.stdout == "ok\nok\n" && !outcome.stderr.contains("WARN"), "{outcome}");
    // This UCX connects both rails, but never stripes a get. `make test-new-networks` has one that does.
    if outcome.stderr.contains("UCX 1.13") {
        return;
    }
    let [first, second] = [0, 1].map(|cable| {
        let asked = |packet: &Packet| {
            let Kind::Read { bytes: bytes @ MTU.. } = packet.kind else { return None };
            let start = usize::from_be_bytes(*packet.start.first_chunk()?);
            Some((packet.id.0, start..start + bytes))
        };
        Vec::from_iter(BOOT.packets_on(cable, &format!("{library}-rails")).iter().filter_map(asked))
    });
    // Two reads by one host are parts of one message if their ranges touch, and are together no longer than it.
    let is_shared = first.iter().any(|(host, a)| {
        let mut parts =
            second.iter().filter(|(other, b)| other == host && a.len() + b.len() <= MIB / 2);
        parts.any(|(_, b)| a.end == b.start || b.end == a.start)
    });
    assert!(is_shared, "the cables carried the reads {first:x?} and {second:x?}");
}

fn put_is_an_rdma_write_and_get_an_rdma_read(library: &str) {
    let packets = quiet_job(&format!("{library}-put-and-get"), "passed on 2 ranks\n");
    assert!(bytes_in(packets, Kind::Write) >= MIB && reads(packets).contains(&MIB));
    assert!(bytes_in(packets, Kind::Send) < MIB / 16);
}

fn windows_work_between_hosts_and_within_one_at_once(library: &str) {
    quiet_job(&format!("{library}-windows"), "passed on 2 ranks\n");
    // These windows are longer than one word, and have no hints.
    let packets = quiet_job(&format!("{library}-counter"), "passed on 3 ranks\n");
    assert_eq!(distinct(packets, |it| matches!(it, Kind::FetchAndAdd | Kind::CompareAndSwap)), 0);
}

/// How many packets are of a kind, not counting those that were sent again.
fn distinct(packets: &[Packet], is_wanted: impl Fn(Kind) -> bool) -> usize {
    let ids = packets.iter().filter(|packet| is_wanted(packet.kind)).map(|packet| packet.id);
    ids.collect::<HashSet<_>>().len()
}

fn buffer_that_cannot_be_registered_goes_as_sends(library: &str) {
    let packets = exchange(library, "read-only");
    assert_eq!(reads(packets), []);
    assert!(bytes_in(packets, Kind::Send) >= 2 * MIB);
}

fn job_on_tcp_beside_an_rdma_device_is_warned_once(library: &str) {
    let outcome = BOOT.outcome(&format!("{library}-tcp"));
    outcome.assert_success().assert_stderr_has(&["rxe0", "TCP", "=tcp"]);
    assert_eq!((outcome.stderr.lines().count(), &*outcome.stdout), (1, "ok\nok\n"), "{outcome}");
    assert_eq!(BOOT.packets(&format!("{library}-tcp")).len(), 0);
}

fn brief_jobs_in_a_row_all_exit_cleanly(library: &str) {
    let (_, _, jobs, _) = LIBRARIES.into_iter().find(|(name, ..)| *name == library).unwrap();
    for job in 0..jobs.min(most_brief_jobs()) {
        assert!(bytes_in(exchange(library, &format!("brief-{job}")), Kind::Send) > 0);
    }
}

fn remapped_read_only_overlong_forked_and_piled_up_messages_arrive(library: &str) {
    let packets = quiet_job(&format!("{library}-survive"), "passed on 2 ranks\n");
    assert!(reads(packets).len() > 2000);
}

fn loss_and_reordering_lose_double_and_overtake_nothing(library: &str) {
    let packets = quiet_job(&format!("{library}-lossy"), "passed on 2 ranks\n");
    let is_data = |kind| kind != Kind::Other;
    let all = packets.iter().filter(|packet| is_data(packet.kind)).count();
    assert!(distinct(packets, is_data) < all, "nothing had to be sent again");
}

fn shared_memory_and_rdma_serve_one_wildcard_receive_and_one_collective(library: &str) {
    let job = |case| quiet_job(&format!("{library}-{case}"), "passed on 4 ranks\n");
    // Two of the three senders are on the other host.
    let fetched = distinct(job("many_rendezvous_wait_for_one_slow_receiver"), |it| {
        it == Kind::Read { bytes: 8193 }
    });
    assert_eq!(fetched, 1400);
    assert!(!job("collectives_reach_all").is_empty());
}

fn buffer_above_the_locked_memory_limit_goes_on_with_one_warning(library: &str) {
    for job in ["low", "lowered"].map(|job| format!("{library}-{job}")) {
        let outcome = BOOT.outcome(&job);
        outcome.assert_success().assert_stderr_has(&["may lock only", "ulimit -l"]);
        let weft_messages = (outcome.stderr.lines().count(), &*outcome.stdout);
        assert_eq!(weft_messages, (1, "passed on 2 ranks\n"), "{outcome}");
        assert!(bytes_in(BOOT.packets(&job), Kind::Send) >= 2 * MIB);
    }
}

fn limit_too_low_to_start_is_an_error_that_says_how_to_raise_it(library: &str) {
    let outcome = BOOT.outcome(&format!("{library}-too-low"));
    assert!(!outcome.status.success(), "{outcome}");
    outcome.assert_stderr_has(&["cannot start", "may lock only 64 KiB", "ulimit -l"]);
}

fn cable_that_goes_down_or_peer_that_dies_is_an_error_that_names_the_peer(library: &str) {
    for job in ["cut", "rdma-cut", "death"] {
        let outcome = BOOT.outcome(&format!("{library}-{job}"));
        let [seconds, received, sent, ..] = Vec::from_iter(outcome.stdout.lines())[..] else {
            panic!("{outcome}")
        };
        assert!(seconds.parse().is_ok_and(|it: u32| it < SECONDS_TO_NOTICE_A_LOSS), "{outcome}");
        assert!([received, sent].iter().all(|it| it.contains(": rank 1 o")), "{outcome}");
        assert!(job != "rdma-cut" || received.contains("connection failed"), "{outcome}");
    }
}

fn job_says_what_it_uses_and_leaves_signals_and_the_allocator_alone(library: &str) {
    let outcome = BOOT.outcome(&format!("{library}-side_effects"));
    let carrier = if library == "ucx" { "(rc_verbs on rxe0:1" } else { "(verbs;ofi_rxm on rxe0)" };
    outcome.assert_success().assert_stderr_has(&[
        "rank 0 reaches rank 1 by",
        carrier,
        "eager to 8192",
    ]);
    assert_eq!(outcome.stdout, "");
}

macro_rules! for_both_libraries {
    ($($test:ident,)*) => {
        mod ucx { $(#[test] fn $test() { super::$test("ucx") })* }
        mod ofi { $(#[test] fn $test() { super::$test("ofi") })* }
    };
}

for_both_libraries! {
    eight_bytes_go_as_one_send_with_no_read,
    a_mebibyte_goes_by_one_rdma_read_between_two_sends,
    both_cables_carry_one_long_message,
    put_is_an_rdma_write_and_get_an_rdma_read,
    windows_work_between_hosts_and_within_one_at_once,
    buffer_that_cannot_be_registered_goes_as_sends,
    job_on_tcp_beside_an_rdma_device_is_warned_once,
    brief_jobs_in_a_row_all_exit_cleanly,
    remapped_read_only_overlong_forked_and_piled_up_messages_arrive,
    loss_and_reordering_lose_double_and_overtake_nothing,
    shared_memory_and_rdma_serve_one_wildcard_receive_and_one_collective,
    buffer_above_the_locked_memory_limit_goes_on_with_one_warning,
    limit_too_low_to_start_is_an_error_that_says_how_to_raise_it,
    cable_that_goes_down_or_peer_that_dies_is_an_error_that_names_the_peer,
    job_says_what_it_uses_and_leaves_signals_and_the_allocator_alone,
}

#[test]
fn two_hosts_use_rdma_with_nothing_set() {
    assert!(reads(quiet_job("no-settings", "ok\nok\n")).contains(&MIB));
}

#[test]
fn counter_and_hinted_window_use_rdma_atomics() {
    let packets = quiet_job("nic-atomics", "passed on 3 ranks\n");
    // Only rank 1 is on the other host. It draws 30 numbers, and makes 10 rounds of two swaps or more.
    assert_eq!(distinct(packets, |kind| kind == Kind::FetchAndAdd), 30);
    assert!(distinct(packets, |kind| kind == Kind::CompareAndSwap) >= 20);
}

#[test]
fn rank_with_rdma_warns_of_a_peer_that_ucx_reaches_by_tcp() {
    let warning = "rank 0 on guest-a has an RDMA device, but uses TCP to reach rank 1";
    let outcome = BOOT.outcome("one-on-tcp");
    assert_eq!(outcome.assert_success().stderr.matches(warning).count(), 1, "{outcome}");
}

#[test]
fn files_on_nfs_keep_the_consistency_rules_with_locks_and_without() {
    for mount in NFS_MOUNTS {
        quiet_job(&format!("nfs-{mount}"), "passed on 2 ranks\n");
    }
}

#[test]
fn peer_that_computes_with_its_buffers_full_is_not_taken_for_lost() {
    quiet_job("computes", "passed on 2 ranks\n");
}

#[test]
fn libfabric_connection_with_unread_packets_closes_without_a_crash() {
    for way in WAYS_TO_CLOSE {
        quiet_job(&format!("unread-{way}"), &"closed verbs;ofi_rxm\n".repeat(2));
    }
}

#[test]
fn network_check_passes_on_rdma_and_counts_each_protocol() {
    let outcome = BOOT.outcome("check");
    let line = |step: &str| outcome.stdout.lines().find(|it| it.trim_start().starts_with(step));
    outcome.assert_success();
    for (step, words) in [
        ("all hosts", "rc_verbs on rxe0:1"),
        ("eager messages", "eager=2"),
        ("fragments", "fragments=2"),
        ("read-only buffer", "fragments=1"),
        ("atomics reach", "rc_verbs on rxe0:1"),
        ("The check", "PASSED."),
    ] {
        assert!(line(step).is_some_and(|it| it.contains(words)), "{step}: {outcome}");
    }
    assert!(!reads(BOOT.packets("check")).is_empty());
}

#[test]
fn bench_measures_both_libraries_on_rdma_in_one_job() {
    let rows = |job| BOOT.outcome(job).assert_success().stdout.lines().skip(1).count();
    assert_eq!([rows("bench-latency"), rows("bench-put")], [8, 4]);
    assert!(reads(BOOT.packets("bench-latency")).contains(&(64 << 10)));
    assert!(bytes_in(BOOT.packets("bench-put"), Kind::Write) >= 2 * (64 << 10));
}
