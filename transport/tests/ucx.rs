//! What UCX must do beyond the conformance suite: outlive its peers, and share a process.
#![cfg(feature = "ucx")]

use std::thread;
use std::time::{Duration, Instant};

use weft_settings::Settings;
use weft_transport::ucx::{Ucx, describe};
use weft_transport::{Direction, Error, Header, Link, PeerId, Result, Sink, Transfer, Transport};

#[derive(Default)]
struct RecordingSink {
    packets: usize,
    transfers: Vec<Result<()>>,
    lost: Vec<PeerId>,
}

impl Sink for RecordingSink {
    fn packet(&mut self, _: PeerId, _: &Header, _: &[u8]) {
        self.packets += 1;
    }

    fn transferred(&mut self, _: u64, result: Result<()>) {
        self.transfers.push(result);
    }

    fn lost(&mut self, peer: PeerId, _: Error) {
        self.lost.push(peer);
    }
}

struct Process {
    id: PeerId,
    ucx: Ucx,
    sink: RecordingSink,
}

impl Process {
    /// With `spans_hosts`, UCX uses TCP.
    fn start(id: PeerId, spans_hosts: bool) -> Self {
        let settings = Settings { device: Some("lo".into()), ..Settings::default() };
        let between_hosts = spans_hosts.then(Default::default);
        let layout = weft_transport::JobLayout { between_hosts, ..Default::default() };
        let ucx = Ucx::start(&settings, &layout);
        Self { id, ucx: ucx.unwrap(), sink: RecordingSink::default() }
    }

    /// Connects to `peer`, and sends a packet to make sure that the connection is up.
    fn connect_to(&mut self, peer: &mut Self) -> Link {
        let (link, _) = self.ucx.connect(peer.id, self.id, &peer.ucx.address()).unwrap();
        let before = peer.sink.packets;
        poll_until([self, peer], |[me, _]| me.send(link));
        poll_until([self, peer], |[me, peer]| peer.sink.packets > before && me.ucx.flush());
        link
    }

    fn send(&mut self, link: Link) -> bool {
        self.ucx.send(link, &Header::default(), 4096, |payload| payload.fill(1)).is_ok()
    }

    /// Sends until the link is full, and returns how many packets it took.
    fn flood(&mut self, link: Link) -> usize {
        let sent = (0..100_000).take_while(|_| self.send(link)).count();
        assert!(sent < 100_000, "the link never filled");
        sent
    }

    fn get(&mut self, link: Link, local: &mut [u8], key: &[u8]) {
        let transfer =
            Transfer { direction: Direction::Get, gpu: None, local, key, offset: 0, cookie: 0 };
        // SAFETY: each test keeps the memory until the get has ended or its process is gone.
        unsafe { self.ucx.transfer(link, transfer) }.unwrap();
    }
}

#[track_caller]
fn poll_until<const N: usize>(
    mut processes: [&mut Process; N],
    mut done: impl FnMut(&mut [&mut Process; N]) -> bool,
) {
    let start = Instant::now();
    while !done(&mut processes) {
        assert!(start.elapsed() < Duration::from_secs(60), "timed out");
        for Process { ucx, sink, .. } in &mut processes {
            ucx.poll(sink);
        }
        thread::yield_now();
    }
}

/// A rank may compute for hours after a send has returned.
#[test]
fn first_packet_arrives_though_its_sender_never_polls_again() {
    for spans_hosts in [false, true] {
        let (mut a, mut b) = (Process::start(0, spans_hosts), Process::start(1, spans_hosts));
        let (link, _) = a.ucx.connect(1, 0, &b.ucx.address()).unwrap();
        poll_until([&mut a, &mut b], |[a, _]| a.send(link));
        poll_until([&mut b], |[b]| b.sink.packets == 1);
    }
}

#[test]
fn peer_that_died_before_the_connection_is_an_error_or_lost() {
    let mut a = Process::start(0, true);
    let address = Process::start(1, true).ucx.address();
    match a.ucx.connect(1, 0, &address) {
        Ok((link, _)) => poll_until([&mut a], |[a]| a.send(link) && a.sink.lost == [1]),
        Err(error) => assert!(matches!(error, Error::Unreachable(_)), "{error}"),
    }
    a.ucx.disconnect();
    poll_until([&mut a], |[a]| a.ucx.flush());
}

#[test]
fn dead_peer_is_lost_once_and_holds_up_nothing() {
    let (mut theirs, mut ours) = (vec![1_u8; 1 << 20], vec![0_u8; 1 << 20]);
    let (mut a, mut b) = (Process::start(0, true), Process::start(1, true));
    let link = a.connect_to(&mut b);
    // SAFETY: the memory outlives `b`.
    let region = unsafe { b.ucx.register(&raw mut theirs[..], Direction::Get) }.unwrap();
    a.get(link, &mut ours, &region.key);
    a.flood(link);
    drop(b);

    poll_until([&mut a], |[a]| !a.sink.lost.is_empty() && a.ucx.flush());
    assert!(a.send(link), "packets to a lost peer are dropped");
    a.get(link, &mut ours, &region.key);
    a.ucx.disconnect();
    poll_until([&mut a], |[a]| a.ucx.flush());
    assert_eq!(a.sink.lost, [1]);
    let transfers = &a.sink.transfers[..];
    assert!(matches!(transfers, [Err(Error::Unreachable(_)), Err(Error::Unreachable(_))]));
}

#[test]
fn peer_that_disconnects_first_still_receives_and_is_never_lost() {
    let (mut a, mut b) = (Process::start(0, true), Process::start(1, true));
    let link = a.connect_to(&mut b);
    b.connect_to(&mut a);
    b.ucx.disconnect();
    poll_until([&mut a, &mut b], |[_, b]| b.ucx.flush());

    let sent = a.flood(link);
    a.ucx.disconnect();
    poll_until([&mut a, &mut b], |[a, b]| a.ucx.flush() && b.sink.packets == 1 + sent);
    drop(b);
    let gone = Instant::now();
    poll_until([&mut a], |_| gone.elapsed() > Duration::from_millis(100));
    assert_eq!(a.sink.lost, []);
}

#[test]
fn dropping_with_work_in_flight_waits_for_no_peer() {
    for spans_hosts in [false, true] {
        let (mut theirs, mut ours) = (vec![1_u8; 1 << 20], vec![0_u8; 1 << 20]);
        let (mut a, mut b) = (Process::start(0, spans_hosts), Process::start(1, spans_hosts));
        let link = a.connect_to(&mut b);
        // SAFETY: the memory outlives `b`.
        let region = unsafe { b.ucx.register(&raw mut theirs[..], Direction::Get) }.unwrap();
        a.get(link, &mut ours, &region.key);
        a.flood(link);
        a.ucx.disconnect();
        assert!(!a.ucx.flush());

        let (dropped, wait) = std::sync::mpsc::channel();
        thread::spawn(move || {
            drop(a);
            dropped.send(())
        });
        wait.recv_timeout(Duration::from_secs(60)).unwrap();
    }
}

#[test]
fn slow_peer_does_not_hold_up_another() {
    let [mut a, mut slow, mut quick] = [0, 1, 2].map(|id| Process::start(id, false));
    // Enough links to pass the limit on all of them together.
    let to_slow: Vec<_> = (0..20).map(|_| a.connect_to(&mut slow)).collect();
    let to_quick = a.connect_to(&mut quick);
    let sent: usize = to_slow.iter().map(|&link| a.flood(link)).sum();

    assert!(a.send(to_quick));
    poll_until([&mut a, &mut quick], |[_, quick]| quick.sink.packets == 2);
    poll_until([&mut a, &mut slow], |[_, slow]| slow.sink.packets == to_slow.len() + sent);
}

#[test]
fn key_of_another_process_or_a_shorter_region_is_refused() {
    let (mut memory, mut local) = ([1_u8; 64], [0_u8; 65]);
    let (mut a, mut b) = (Process::start(0, false), Process::start(1, false));
    let link = a.connect_to(&mut b);
    // SAFETY: the memory outlives both processes.
    let register = |process: &mut Process, memory| unsafe {
        process.ucx.register(memory, Direction::Get).unwrap()
    };
    let (own, peers) =
        (register(&mut a, &raw mut memory[..]), register(&mut b, &raw mut memory[..]));
    a.get(link, &mut local[..64], &own.key);
    a.get(link, &mut local, &peers.key);
    poll_until([&mut a, &mut b], |[a, _]| a.ucx.flush());
    assert!(matches!(a.sink.transfers[..], [Err(Error::Refused(_)), Err(Error::Refused(_))]));
    assert_eq!(local, [0; 65]);
}

#[test]
fn threads_start_and_use_their_own_workers_at_once() {
    thread::scope(|scope| {
        for thread in 0..4 {
            scope.spawn(move || {
                let [mut a, mut b] = [0, 1].map(|id| Process::start(id, thread % 2 == 0));
                let link = a.connect_to(&mut b);
                let sent = a.flood(link);
                poll_until([&mut a, &mut b], |[_, b]| b.sink.packets == 1 + sent);
            });
        }
    });
}

#[test]
fn description_has_the_version_and_the_loopback_device() {
    let description = describe().unwrap();
    let (_, devices) = description.transports.iter().find(|(name, _)| name == "tcp").unwrap();
    assert!(devices.iter().any(|device| device == "lo"), "{description}");
    assert!(description.to_string().starts_with("UCX 1."), "{description}");
}
