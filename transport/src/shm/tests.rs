//! The transport as a whole, with all its ranks on one thread unless a test needs a real signal.

use std::collections::HashMap;
use std::io::{Read, Write};
use std::panic::{AssertUnwindSafe, catch_unwind, resume_unwind};
use std::process::{Child, Command, Stdio};
use std::time::Instant;

use rustix::process::{WaitOptions, waitpid};

use super::bulk::MAX_PAYLOAD_BYTES;
use super::lease::{LANES, Lease};
use super::receiver::{
    PACKETS_FOR_A_LANE, WINDOW_PACKETS, WINDOWS_BEFORE_RECALL, WINDOWS_FOR_AN_ANSWER,
};
use super::sender::QueueSender;
use super::*;
use crate::HEADER_BYTES;

/// On a host with this many ranks a sender starts with a lane, and with that many in the shared queue.
const FEW_RANKS: usize = 3;
const MANY_RANKS: usize = 128;

/// Checks that each sender's packets come whole and in order.
#[derive(Default)]
struct Checker {
    received: HashMap<PeerId, u32>,
    losses: Vec<(PeerId, Error)>,
}

impl Sink for Checker {
    fn packet(&mut self, from: PeerId, header: &Header, payload: &[u8]) {
        let number = self.received.entry(from).or_default();
        assert_eq!(*header, header_for(*number, payload.len()), "from {from}");
        assert!(payload == vec![byte_for(from, *number); payload.len()], "from {from}");
        *number += 1;
    }

    fn transferred(&mut self, _: u64, _: Result<()>) {}

    fn lost(&mut self, peer: PeerId, cause: Error) {
        self.losses.push((peer, cause));
    }
}

fn header_for(number: u32, len: usize) -> Header {
    let mut header = [7; HEADER_BYTES];
    header[..8].copy_from_slice(bytemuck::bytes_of(&[number, len as u32]));
    header
}

fn byte_for(sender: PeerId, number: u32) -> u8 {
    (sender * 31 + number) as u8
}

fn start(count: usize) -> Shm {
    Shm::create(false, &LocalPeers { count, ..LocalPeers::default() }).unwrap()
}

struct Target {
    shm: Shm,
    checker: Checker,
}

impl Target {
    fn among(ranks: usize) -> Self {
        Self { shm: start(ranks), checker: Checker::default() }
    }

    fn drain(&mut self) {
        while self.shm.poll(&mut self.checker) {}
    }

    fn received(&self, from: PeerId) -> u32 {
        self.checker.received.get(&from).copied().unwrap_or(0)
    }

    fn leases(&self) -> Vec<Lease> {
        Vec::from_iter((0..LANES).map(|it| self.shm.receiver.segment().control().leases.get(it)))
    }

    /// The memory that its segment takes.
    fn resident_kib(&self) -> u64 {
        std::os::unix::fs::MetadataExt::blocks(&self.shm.segment.file().metadata().unwrap()) / 2
    }
}

/// One link of a sender.
struct Stream {
    link: Link,
    id: PeerId,
    sent: u32,
}

impl Stream {
    fn new(shm: &mut Shm, id: PeerId, address: &[u8]) -> Self {
        Self { link: shm.connect(0, id, address).unwrap().0, id, sent: 0 }
    }

    /// `pause` runs in the middle of the send.
    fn send_with(&mut self, shm: &mut Shm, len: usize, pause: impl FnOnce()) -> Result<(), Full> {
        shm.send(self.link, &header_for(self.sent, len), len, |to| {
            to[..len / 2].fill(byte_for(self.id, self.sent));
            pause();
            to[len / 2..].fill(byte_for(self.id, self.sent));
        })?;
        self.sent += 1;
        Ok(())
    }

    fn send(&mut self, shm: &mut Shm, len: usize) -> Result<(), Full> {
        self.send_with(shm, len, || {})
    }

    /// Sends `packets` one by one, and has `target` read each.
    fn deliver(&mut self, shm: &mut Shm, target: &mut Target, packets: u32, len: usize) {
        for _ in 0..packets {
            self.send(shm, len).unwrap();
            target.drain();
        }
        assert_eq!(target.received(self.id), self.sent);
    }

    /// How many packets are accepted while `target` does not poll. It then reads them.
    fn capacity(&mut self, shm: &mut Shm, target: &mut Target, len: usize) -> usize {
        let accepted = std::iter::from_fn(|| self.send(shm, len).ok()).count();
        target.drain();
        accepted
    }

    fn has_lane(&self, shm: &Shm) -> bool {
        shm.lanes[self.link.0 as usize].is_some()
    }
}

/// Links of one transport that `target` takes for different senders.
fn streams(shm: &mut Shm, target: &Target, count: usize) -> Vec<Stream> {
    Vec::from_iter((0..count as PeerId).map(|id| Stream::new(shm, id, &target.shm.address())))
}

#[test]
fn packets_to_two_peers_in_turn_arrive_whole_and_in_order() {
    let mut shm = start(FEW_RANKS);
    let mut peers = [FEW_RANKS; 2].map(Target::among).map(|target| {
        let stream = Stream::new(&mut shm, 1, &target.shm.address());
        (target, stream)
    });
    let mut random = fastrand::Rng::with_seed(1);
    for round in 1..=500 {
        for _ in 0..9 {
            let len = random.choice([0, 33, 480, 481, 1000, 4096, 4128, 4129]).unwrap();
            peers.iter_mut().for_each(|(_, stream)| stream.send(&mut shm, len).unwrap());
        }
        for (target, _) in &mut peers {
            target.drain();
            assert_eq!(target.received(1), 9 * round);
        }
    }
}

#[test]
fn every_cell_of_the_shared_queue_holds_a_payload_of_its_full_size() {
    let sizes = [(0, 608), (32, 608), (33, 96), (544, 96), (545, 32), (4128, 32), (4129, 8)];
    for (len, cells) in sizes.into_iter().chain([(MAX_PAYLOAD_BYTES, 8)]) {
        let (mut shm, mut target) = (start(MANY_RANKS), Target::among(MANY_RANKS));
        let mut streams = streams(&mut shm, &target, 12);
        let mut left = cells;
        for stream in &mut streams {
            while stream.send(&mut shm, len).is_ok() {}
            assert_eq!(
                stream.sent,
                u32::div_ceil(left, 2),
                "each sender gets half of what is left"
            );
            left -= stream.sent;
        }
        assert_eq!(left, 0);
        target.drain();
        assert!(streams.iter().all(|stream| target.received(stream.id) == stream.sent));
    }
}

#[test]
fn one_lane_is_recalled_at_a_time_while_the_holders_compute() {
    let ([mut computing, mut shm], mut target) =
        ([MANY_RANKS; 2].map(start), Target::among(MANY_RANKS));
    for mut holder in streams(&mut computing, &target, LANES) {
        holder.deliver(&mut computing, &mut target, 2 * PACKETS_FOR_A_LANE, 8);
    }
    let mut waiting = Stream::new(&mut shm, 999, &target.shm.address());
    for recalls in [1, 2] {
        waiting.deliver(&mut shm, &mut target, WINDOWS_FOR_AN_ANSWER * WINDOW_PACKETS, 8);
        let recalled = target.leases().into_iter().filter(|it| matches!(it, Lease::Recalled(_)));
        assert_eq!(recalled.count(), recalls);
    }
}

#[test]
fn lanes_take_only_a_share_of_a_limited_address_space() {
    for ranks in [FEW_RANKS, MANY_RANKS] {
        let (mut shm, mut target) = (start(ranks), Target::among(ranks));
        shm.max_lanes = Some(segment::lanes_within(400 << 20));
        for mut stream in streams(&mut shm, &target, 4) {
            stream.deliver(&mut shm, &mut target, 2 * PACKETS_FOR_A_LANE, 8);
            assert_eq!(stream.has_lane(&shm), stream.id < 2);
        }
    }
}

#[test]
fn nothing_is_taken_from_a_sender_that_could_not_lock() {
    for ranks in [FEW_RANKS, MANY_RANKS] {
        let (mut shm, mut target) = (start(ranks), Target::among(ranks));
        let address: ShmAddress = postcard::from_bytes(&target.shm.address()).unwrap();
        let doorbell =
            doorbell::RemoteDoorbell { broker: Broker::default(), pipe: address.doorbell };
        let (file, id) = (target.shm.segment.file(), liveness::unlocked(999));
        let (queue, lane) = QueueSender::map(file, address.secret, doorbell, id, true).unwrap();
        let link = Link(shm.links.insert(LinkState::Attached { queue, pid: None }) as u32);
        shm.lanes.push(lane);
        let (mut stream, mut next) = (Stream { link, id: 999, sent: 0 }, start(ranks));
        let give_up = || {
            target.shm.abandon(999);
            target.drain();
            Stream::new(&mut next, 1, &target.shm.address()).deliver(&mut next, &mut target, 1, 8);
        };
        stream.send_with(&mut shm, 8, give_up).unwrap();
        stream.deliver(&mut shm, &mut target, 2 * PACKETS_FOR_A_LANE, 8);
        assert_eq!(target.leases()[0], Lease::Held(id));
    }
}

#[test]
fn sender_returns_no_lane_but_its_own() {
    let (mut shm, target) = (start(FEW_RANKS), Target::among(FEW_RANKS));
    assert!(Stream::new(&mut shm, 1, &target.shm.address()).has_lane(&shm));
    target.shm.receiver.segment().control().leases.set(0, Lease::Held(2));
    drop(shm);
    assert_eq!(target.leases()[0], Lease::Held(2));
}

#[test]
fn sender_cannot_attach_while_what_it_held_is_being_freed() {
    let (mut shm, target) = (start(FEW_RANKS), Target::among(FEW_RANKS));
    let mut connects = || shm.connect(0, 999, &target.shm.address()).is_ok();
    assert!(liveness::if_ended(target.shm.segment.file(), 999, || assert!(!connects())));
    assert!(connects());
    assert!(!liveness::if_ended(target.shm.segment.file(), 999, || unreachable!()));
}

#[test]
fn forked_child_inherits_no_mapping_of_a_peers_segment() {
    for ranks in [FEW_RANKS, MANY_RANKS] {
        let (mut shm, mut target) = (start(ranks), Target::among(ranks));
        let mut stream = Stream::new(&mut shm, 1, &target.shm.address());
        stream.deliver(&mut shm, &mut target, 2 * PACKETS_FOR_A_LANE, 8);
        let file = target.shm.segment.file().metadata().unwrap();
        let inode = format!(" {} ", std::os::unix::fs::MetadataExt::ino(&file));
        let maps = std::fs::read_to_string("/proc/self/smaps").unwrap();
        let (mut lines, mut is_inherited) = (maps.lines(), HashMap::new());
        while let Some(range) = lines.find(|it| it.contains(&inode) && it.contains("memfd:weft")) {
            let flags = lines.find(|line| line.starts_with("VmFlags:")).unwrap();
            is_inherited.insert(range, !flags.contains(" dc"));
        }
        // The one that is inherited is the receiver's own, which holds no lock.
        assert_eq!((is_inherited.len(), is_inherited.values().filter(|&&it| it).count()), (3, 1));
    }
}

#[test]
fn packets_keep_their_order_as_senders_gain_and_lose_lanes() {
    let (mut shm, mut target) = (start(MANY_RANKS), Target::among(MANY_RANKS));
    let mut streams = streams(&mut shm, &target, 3 * LANES);
    let (mut random, mut gains, mut losses) = (fastrand::Rng::with_seed(1), 0, 0);
    let mut had_lane = vec![false; streams.len()];
    for step in 0..120_000 {
        // The busy senders change from time to time, and the others never fall silent.
        let busy = (step / 8000 * 7 + random.usize(..6)) % streams.len();
        let id = if random.u8(..10) == 0 { random.usize(..streams.len()) } else { busy };
        let longest = if random.u8(..50) == 0 { 9000 } else { 32 };
        _ = streams[id].send(&mut shm, random.usize(..=longest));
        let has_lane = streams[id].has_lane(&shm);
        match (std::mem::replace(&mut had_lane[id], has_lane), has_lane) {
            (false, true) => gains += 1,
            (true, false) => losses += 1,
            _ => {}
        }
        match random.u8(..) {
            0..4 => _ = target.shm.poll(&mut target.checker),
            4..12 => shm.review(),
            12 => target.shm.review(),
            _ => {}
        }
    }
    target.shm.review();
    target.drain();
    assert!(streams.iter().all(|stream| target.received(stream.id) == stream.sent));
    assert!(gains > 2 * LANES && losses > LANES, "{gains} gains and {losses} losses");
}

#[test]
fn busy_sender_gets_the_lane_of_an_idle_one_but_not_of_a_busy_one() {
    let (mut shm, mut target) = (start(MANY_RANKS), Target::among(MANY_RANKS));
    let mut streams = streams(&mut shm, &target, LANES + 1);
    for _ in 0..2 * WINDOWS_BEFORE_RECALL * WINDOW_PACKETS {
        streams.iter_mut().for_each(|stream| stream.deliver(&mut shm, &mut target, 1, 8));
    }
    assert!(target.leases().into_iter().eq((0..LANES as PeerId).map(Lease::Held)));

    const IDLE: usize = 5;
    for _ in 0..(WINDOWS_BEFORE_RECALL + 3) * WINDOW_PACKETS {
        for stream in streams.iter_mut().filter(|stream| stream.id != IDLE as PeerId) {
            stream.deliver(&mut shm, &mut target, 1, 8);
        }
        shm.review();
    }
    let laneless = streams.iter().filter(|stream| !stream.has_lane(&shm));
    assert!(laneless.map(|stream| stream.id).eq([IDLE as PeerId]));
}

#[test]
fn all_to_all_traffic_touches_little_of_a_segment_however_many_send() {
    for ranks in [8, 128, 512] {
        let (mut shm, mut target) = (start(ranks), Target::among(ranks));
        let mut streams = streams(&mut shm, &target, ranks - 1);
        // These stand for the partners in a barrier, which have earned lanes.
        for stream in &mut streams[..7] {
            stream.deliver(&mut shm, &mut target, 2 * PACKETS_FOR_A_LANE, 0);
            assert!(stream.has_lane(&shm));
        }
        for len in [400, 4096].repeat(20) {
            for window in streams.chunks_mut(32) {
                window.iter_mut().for_each(|stream| stream.send(&mut shm, len).unwrap());
                target.drain();
            }
        }
        assert!(target.resident_kib() <= 512, "{} KiB for {ranks} ranks", target.resident_kib());
    }
}

#[test]
fn lone_sender_can_fill_the_whole_ring() {
    let (mut shm, mut target) = (start(FEW_RANKS), Target::among(FEW_RANKS));
    let mut stream = Stream::new(&mut shm, 1, &target.shm.address());
    let accepted = stream.capacity(&mut shm, &mut target, MAX_PAYLOAD_BYTES);
    assert_eq!(accepted, bulk::RING_BYTES / MAX_PAYLOAD_BYTES);
}

#[test]
fn file_of_another_size_is_refused() {
    let file = segment::memory_file("weft", 1 << 20).unwrap();
    assert!(Segment::map(&file).is_err() && segment::QueueMapping::map(&file).is_err());
}

#[test]
fn sender_that_stops_in_the_middle_of_a_send_holds_up_no_other() {
    for ranks in [FEW_RANKS, MANY_RANKS] {
        for len in [8, 400, 4096, 20_000] {
            let ([mut slow, mut shm], mut target) = ([ranks; 2].map(start), Target::among(ranks));
            // So many that on a large host most of them stay in the shared queue.
            let mut stopped = Stream::new(&mut slow, 999, &target.shm.address());
            let mut others = streams(&mut shm, &target, ranks - 2);
            let go_on = || {
                for turn in 0..2000 {
                    others[turn % (ranks - 2)].deliver(&mut shm, &mut target, 1, len);
                }
            };
            stopped.send_with(&mut slow, len, go_on).unwrap();
            target.drain();
            assert_eq!(target.received(999), 1);
        }
    }
}

#[test]
fn last_lane_holder_goes_on_while_all_others_have_stopped() {
    fn stop_each(mut stopped: Vec<(Shm, Stream)>, then: &mut dyn FnMut()) {
        let Some((mut shm, mut stream)) = stopped.pop() else { return then() };
        stream.send_with(&mut shm, MAX_PAYLOAD_BYTES, || stop_each(stopped, then)).unwrap();
    }

    let mut target = Target::among(LANES);
    let mut senders = Vec::from_iter((0..LANES as PeerId).map(|id| {
        let mut shm = start(LANES);
        let mut stream = Stream::new(&mut shm, id, &target.shm.address());
        // The block is then full, so the next send claims a second one.
        stream.deliver(&mut shm, &mut target, 2, MAX_PAYLOAD_BYTES);
        (shm, stream)
    }));
    let (mut shm, mut last) = senders.pop().unwrap();
    stop_each(senders, &mut || last.deliver(&mut shm, &mut target, 100, MAX_PAYLOAD_BYTES));
}

#[test]
fn receiver_that_does_not_poll_holds_up_no_traffic_to_others() {
    for ranks in [FEW_RANKS, MANY_RANKS] {
        let (mut shm, [suspended, mut running]) = (start(ranks), [ranks; 2].map(Target::among));
        let mut stuck = Stream::new(&mut shm, 1, &suspended.shm.address());
        let mut flowing = Stream::new(&mut shm, 1, &running.shm.address());
        for len in [20_000, 400, 8] {
            while stuck.send(&mut shm, len).is_ok() {}
            flowing.deliver(&mut shm, &mut running, 1000, len);
        }
    }
}

#[test]
fn packets_outlive_their_sender_whose_lane_then_serves_another() {
    for ranks in [FEW_RANKS, MANY_RANKS] {
        let mut target = Target::among(ranks);
        for id in 0..5 * LANES as PeerId {
            let mut shm = start(ranks);
            let mut stream = Stream::new(&mut shm, id, &target.shm.address());
            stream.deliver(&mut shm, &mut target, 2 * PACKETS_FOR_A_LANE, 8);
            [8, 20_000, 20_000].into_iter().for_each(|len| stream.send(&mut shm, len).unwrap());
            assert!(stream.has_lane(&shm));
            drop(shm);
            target.drain();
            target.shm.review();
            assert_eq!(target.received(id), stream.sent);
        }
    }
}

#[test]
fn cell_of_an_abandoned_sender_is_freed_only_once_that_sender_has_ended() {
    let ([mut dying, mut shm], mut target) =
        ([MANY_RANKS; 2].map(start), Target::among(MANY_RANKS));
    let mut probes = streams(&mut shm, &target, 12);
    let mut free_cells = |target: &mut Target| {
        let accepted = probes.iter_mut().filter_map(|it| it.send(&mut shm, 20_000).ok()).count();
        target.drain();
        accepted
    };
    let all = free_cells(&mut target);

    let mut stream = Stream::new(&mut dying, 999, &target.shm.address());
    let die =
        AssertUnwindSafe(|| stream.send_with(&mut dying, 20_000, || resume_unwind(Box::new(()))));
    assert!(catch_unwind(die).is_err());
    target.shm.abandon(999);
    assert_eq!(free_cells(&mut target), all - 1);

    stream.send(&mut dying, 20_000).unwrap();
    drop(dying);
    target.shm.review();
    target.drain();
    assert_eq!((target.received(999), free_cells(&mut target)), (1, all));
}

/// Kills the process if the test fails.
struct ChildSender(Child);

impl Drop for ChildSender {
    fn drop(&mut self) {
        _ = self.0.kill().and_then(|()| self.0.wait());
    }
}

/// The test runs itself in a second process, which stops itself in the middle of its third send.
#[test]
fn process_that_is_suspended_and_then_killed_holds_up_no_other_and_leaves_nothing() {
    const IS_CHILD: &str = "SHM_TEST_IS_CHILD";
    const LEN: usize = 20_000;
    if std::env::var_os(IS_CHILD).is_some() {
        let (mut shm, mut address) = (start(FEW_RANKS), Vec::new());
        io::stdin().read_to_end(&mut address).unwrap();
        let mut stream = Stream::new(&mut shm, 999, &address);
        (0..2).for_each(|_| stream.send(&mut shm, LEN).unwrap());
        // SAFETY: the call touches no memory.
        let stop = || _ = unsafe { libc::raise(libc::SIGSTOP) };
        _ = stream.send_with(&mut shm, LEN, stop);
        unreachable!("it is killed while it is stopped");
    }
    for ranks in [FEW_RANKS, MANY_RANKS] {
        let (mut shm, mut target) = (start(ranks), Target::among(ranks));
        let mut command = Command::new(std::env::current_exe().unwrap());
        command.arg("process_that_is_suspended_and_then_killed").env(IS_CHILD, "1");
        let mut child =
            ChildSender(command.stdin(Stdio::piped()).stdout(Stdio::null()).spawn().unwrap());
        child.0.stdin.take().unwrap().write_all(&target.shm.address()).unwrap();
        let status = waitpid(Some(Pid::from_child(&child.0)), WaitOptions::UNTRACED).unwrap();
        assert!(status.unwrap().1.stopped());

        let mut stream = Stream::new(&mut shm, 1, &target.shm.address());
        stream.deliver(&mut shm, &mut target, 1000, LEN);
        assert_eq!(target.received(999), 2);
        // New senders meet the lane's blocks on a small host, and the cells on a large one.
        let mut next_id = 2..;
        let mut room = |target: &mut Target| {
            let mut accepted = 0;
            for id in next_id.by_ref().take(if ranks == FEW_RANKS { 1 } else { 5 }) {
                let mut probe = Stream::new(&mut shm, id, &target.shm.address());
                accepted += std::iter::from_fn(|| probe.send(&mut shm, LEN).ok()).count();
                shm.release(probe.link);
            }
            target.drain();
            target.shm.review();
            accepted
        };
        let while_stopped = room(&mut target);
        drop(child);
        target.shm.abandon(999);
        let deadline = Instant::now() + Duration::from_secs(60);
        while room(&mut target) <= while_stopped {
            assert!(Instant::now() < deadline, "the dead sender's room is not freed");
        }
        assert!(target.leases().iter().all(|lease| lease.sender() != Some(999)));
    }
}

#[test]
fn link_to_a_suspended_peer_is_full_until_that_peer_is_found_to_have_ended() {
    // No thread serves either broker.
    let local_peers = || LocalPeers { broker: Broker::bind(None).unwrap(), ..Default::default() };
    let [mut sender, peer] = [(); 2].map(|()| Shm::create(false, &local_peers()).unwrap());
    let mut address: ShmAddress = postcard::from_bytes(&peer.address()).unwrap();
    address.segment = address.segment.without_proc();
    let (link, _) = sender.connect(7, 0, &postcard::to_stdvec(&address).unwrap()).unwrap();
    let mut send = || sender.send(link, &[0; HEADER_BYTES], 0, |_| {});
    assert_eq!(send(), Err(Full));
    drop(peer);
    // Another test's new process holds a copy of the peer's socket until it has started.
    let deadline = Instant::now() + Duration::from_secs(60);
    while send().is_err() {
        assert!(Instant::now() < deadline);
    }
    let mut checker = Checker::default();
    sender.poll(&mut checker);
    assert_eq!(checker.losses, [(7, Error::Ended)]);
}
