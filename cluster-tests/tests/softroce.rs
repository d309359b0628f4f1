//! UCX on RDMA: jobs between two guests with soft-RoCE, judged by a capture of their cable.

use std::sync::LazyLock;

use weft_cluster_tests::softroce::{Boot, Kind, Packet, Plan};
use weft_cluster_tests::{Abi, compile};

const MIB: usize = 1 << 20;
const SHORT_MESSAGES: u32 = 100;
const LONG_MESSAGES: usize = 4;
const BRIEF_JOBS: usize = 50;

/// One boot serves every test.
static BOOT: LazyLock<Boot> = LazyLock::new(|| {
    let exchange = compile("exchange", Abi::Standard);
    let exchange = exchange.to_str().expect("the path is text");
    let (ucx, mib) = ("WEFT_TRANSPORT=ucx", &MIB.to_string());
    let mut plan = Plan::default();
    plan.job("short", &[ucx, exchange, "8", &SHORT_MESSAGES.to_string()]);
    plan.job("long", &[ucx, exchange, mib, &LONG_MESSAGES.to_string()]);
    plan.job("read-only", &[ucx, exchange, mib, "2", "read-only"]);
    plan.job("no-settings", &[exchange, mib, "1"]);
    plan.job("tcp", &[ucx, "UCX_TLS=tcp", exchange, mib, "1"]);
    for job in 0..BRIEF_JOBS {
        // With an odd count rank 0 sends last, and with an even one rank 1.
        plan.job(&format!("brief-{job}"), &[ucx, exchange, "8", &(1 + job % 4).to_string()]);
    }
    plan.run()
});

/// The packets of a job in which both ranks ran to their end, and weft and UCX said nothing.
#[track_caller]
fn clean_job(name: &str) -> &'static [Packet] {
    let outcome = BOOT.outcome(name);
    outcome.assert_success();
    assert_eq!((&*outcome.stdout, &*outcome.stderr), ("ok\nok\n", ""), "{outcome}");
    BOOT.packets(name)
}

fn bytes_in(packets: &[Packet], kind: Kind) -> usize {
    packets.iter().filter(|packet| packet.kind == kind).map(|packet| packet.len).sum()
}

/// The length that each RDMA READ asked for.
fn reads(packets: &[Packet]) -> Vec<usize> {
    let asked = |packet: &Packet| match packet.kind {
        Kind::Read { bytes } => Some(bytes),
        _ => None,
    };
    packets.iter().filter_map(asked).collect()
}

#[test]
fn eight_bytes_go_as_sends_with_no_read() {
    let packets = clean_job("short");
    for message in 0..SHORT_MESSAGES {
        let sent = [*b"weft", message.to_le_bytes()].concat();
        let carries_it = |packet: &Packet| {
            packet.kind == Kind::Send && packet.start.windows(8).any(|bytes| bytes == sent)
        };
        assert!(packets.iter().any(carries_it), "no send carries message {message}");
    }
    assert_eq!(reads(packets), []);
}

#[test]
fn a_mebibyte_goes_by_rdma_read() {
    let packets = clean_job("long");
    // A slow guest may be asked twice.
    let whole = reads(packets).into_iter().filter(|&bytes| bytes == MIB).count();
    assert!(whole >= LONG_MESSAGES, "the reads were {:?}", reads(packets));
    assert!(bytes_in(packets, Kind::ReadResponse) >= LONG_MESSAGES * MIB);
    assert!(bytes_in(packets, Kind::Send) + bytes_in(packets, Kind::Write) < MIB / 16);
}

#[test]
fn buffer_that_cannot_be_registered_goes_as_sends() {
    let packets = clean_job("read-only");
    assert_eq!(reads(packets), []);
    assert!(bytes_in(packets, Kind::Send) >= 2 * MIB);
}

#[test]
fn two_hosts_use_rdma_with_nothing_set() {
    assert!(reads(clean_job("no-settings")).contains(&MIB));
}

#[test]
fn user_who_asks_ucx_for_tcp_gets_no_rdma() {
    assert_eq!(clean_job("tcp").len(), 0);
}

#[test]
fn fifty_brief_jobs_in_a_row_all_exit_cleanly() {
    for job in 0..BRIEF_JOBS {
        assert!(bytes_in(clean_job(&format!("brief-{job}")), Kind::Send) > 0);
    }
}
