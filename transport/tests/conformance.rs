//! Checks the contract of [`Transport`] on every transport.

use std::collections::HashMap;
use std::os::fd::BorrowedFd;
use std::sync::atomic::AtomicU64;
use std::sync::atomic::Ordering::SeqCst;
use std::time::{Duration, Instant};

use rustix::event::{PollFd, PollFlags, Timespec};
use weft_settings::Settings;
#[cfg(feature = "ofi")]
use weft_transport::ofi::{MultiRail, Ofi};
use weft_transport::shm::Shm;
use weft_transport::sim::{Model, Network};
#[cfg(feature = "ucx")]
use weft_transport::ucx::Ucx;
use weft_transport::{
    Atomic, AtomicOp, Atomics, Capabilities, Direction, Error, HEADER_BYTES, Header, Key, Link,
    PeerId, Result, Sink, Transfer, Transport,
};

const TIME_LIMIT: Duration = Duration::from_secs(60);

#[derive(Default)]
struct RecordingSink {
    /// Payloads by sender and by the number in the header.
    packets: HashMap<(PeerId, u32), Vec<u8>>,
    transfers: HashMap<u64, Result<()>>,
    may_lose_peers: bool,
}

impl Sink for RecordingSink {
    fn packet(&mut self, from: PeerId, header: &Header, payload: &[u8]) {
        let number = u32::from_le_bytes(header[24..].try_into().unwrap());
        assert_eq!(*header, header_for(number));
        assert!(self.packets.insert((from, number), payload.into()).is_none(), "a packet doubled");
    }

    fn transferred(&mut self, cookie: u64, result: Result<()>) {
        assert!(self.transfers.insert(cookie, result).is_none(), "a transfer ended twice");
    }

    fn lost(&mut self, peer: PeerId, cause: Error) {
        assert!(self.may_lose_peers, "peer {peer} was lost: {cause}");
    }
}

/// As in real traffic, runs of packets share the part of the header that often repeats.
fn header_for(number: u32) -> Header {
    let mut header: Header = random_bytes((number / 50).into(), HEADER_BYTES).try_into().unwrap();
    header[2..8].copy_from_slice(&random_bytes(number.into(), 6));
    header[24..].copy_from_slice(&number.to_le_bytes());
    header
}

fn random_bytes(seed: u64, len: usize) -> Vec<u8> {
    let mut bytes = vec![0; len];
    fastrand::Rng::with_seed(seed).fill(&mut bytes);
    bytes
}

/// Several transports of one kind, all driven by the test's thread.
struct Fixture<T: Transport> {
    ends: Vec<(T, RecordingSink)>,
    network: Option<Network>,
    started: Instant,
}

impl<T: Transport> Fixture<T> {
    fn new(ends: impl Iterator<Item = T>) -> Self {
        let ends = ends.map(|end| (end, RecordingSink::default())).collect();
        Self { ends, network: None, started: Instant::now() }
    }

    fn connect(&mut self, from: usize, to: usize) -> (Link, Capabilities) {
        let address = self.ends[to].0.address();
        self.ends[from].0.connect(to as PeerId, from as PeerId, &address).unwrap()
    }

    fn poll(&mut self) {
        assert!(self.started.elapsed() < TIME_LIMIT, "the test ran out of time");
        self.network.as_ref().map(Network::next_turn);
        for (end, sink) in &mut self.ends {
            end.poll(sink);
        }
    }

    fn poll_until(&mut self, end: usize, done: impl Fn(&RecordingSink) -> bool) {
        while !done(&self.ends[end].1) {
            self.poll();
        }
    }

    fn send(&mut self, from: usize, link: Link, number: u32, payload: &[u8]) {
        let (header, mut lent) = (header_for(number), payload.to_vec());
        let mut send = |end: &mut T| match number % 3 {
            0 => end.send(link, &header, payload.len(), |to| to.copy_from_slice(payload)),
            _ => end.send_bytes(link, &header, &lent).inspect(|()| lent.fill(0)),
        };
        while send(&mut self.ends[from].0).is_err() {
            self.poll();
        }
    }

    /// Runs one transfer from end 0 to its finish.
    fn transfer(&mut self, link: Link, transfer: Transfer<'_>) -> Result<()> {
        // SAFETY: the callers' memory outlives this call, which waits for the report.
        while unsafe { self.ends[0].0.transfer(link, transfer) }.is_err() {
            self.poll();
        }
        self.poll_until(0, |sink| sink.transfers.contains_key(&transfer.cookie));
        self.ends[0].1.transfers[&transfer.cookie].clone()
    }
}

impl<T: Transport> Drop for Fixture<T> {
    fn drop(&mut self) {
        if !std::thread::panicking() {
            self.ends.iter_mut().for_each(|(end, _)| end.disconnect());
            while !self.ends.iter_mut().all(|(end, _)| end.flush()) {
                self.poll();
            }
        }
    }
}

fn packets_of_every_size_arrive_whole<T: Transport>(make: fn(usize) -> Fixture<T>) {
    let mut fixture = make(2);
    let (link, can) = fixture.connect(0, 1);
    assert!(can.inline_bytes <= can.packet_bytes && can.eager_bytes <= can.packet_bytes);
    let sizes = (0..600).chain([can.inline_bytes, can.eager_bytes, can.packet_bytes]);
    let payloads: Vec<_> = sizes.map(|len| random_bytes(len as u64, len)).collect();
    for (number, payload) in (0..).zip(&payloads) {
        fixture.send(0, link, number, payload);
    }
    fixture.poll_until(1, |sink| sink.packets.len() == payloads.len());
    for (number, payload) in (0..).zip(&payloads) {
        assert!(fixture.ends[1].1.packets[&(0, number)] == *payload, "{} bytes", payload.len());
    }
}

fn many_senders_lose_and_duplicate_nothing<T: Transport>(make: fn(usize) -> Fixture<T>) {
    let mut fixture = make(12);
    let links: Vec<_> = (0..12).map(|from| fixture.connect(from, 0)).collect();
    let mut random = fastrand::Rng::with_seed(1);
    let mut sent = HashMap::new();
    for number in 0..20_000 {
        let from = random.usize(..12);
        let (link, can) = links[from];
        let longest = [32, 32, 32, 700, 700, can.packet_bytes][random.usize(..6)];
        let payload = random_bytes(number.into(), random.usize(..=longest));
        fixture.send(from, link, number, &payload);
        sent.insert((from as PeerId, number), payload);
    }
    fixture.poll_until(0, |sink| sink.packets.len() == sent.len());
    assert!(fixture.ends[0].1.packets == sent);
}

fn senders_are_heard_after_a_long_silence<T: Transport>(make: fn(usize) -> Fixture<T>) {
    let mut fixture = make(12);
    let links: Vec<_> = (0..12).map(|from| fixture.connect(from, 0).0).collect();
    for round in 0..3 {
        for (from, &link) in links.iter().enumerate() {
            fixture.send(from, link, round, b"still here");
        }
        fixture.poll_until(0, |sink| sink.packets.len() == 12 * (round as usize + 1));
        let (end, sink) = &mut fixture.ends[0];
        (0..20_000).for_each(|_| _ = end.poll(sink));
    }
}

fn a_full_queue_refuses_and_then_drains<T: Transport>(make: fn(usize) -> Fixture<T>) {
    let mut fixture = make(2);
    let (link, _) = fixture.connect(0, 1);
    // A link may refuse everything while it connects.
    fixture.send(0, link, 0, b"hello");
    let mut accepted = 1;
    while fixture.ends[0].0.send(link, &header_for(accepted), 8, |to| to.fill(0)).is_ok() {
        accepted += 1;
        assert!(accepted < 1_000_000, "the queue has no bound");
    }
    fixture.send(0, link, accepted, b"one more");
    fixture.poll_until(1, |sink| sink.packets.len() == accepted as usize + 1);
}

fn gets_and_puts_move_just_their_range<T: Transport>(make: fn(usize) -> Fixture<T>) {
    let mut fixture = make(2);
    let (link, can) = fixture.connect(0, 1);
    if can.transfer_bytes == 0 {
        return;
    }
    for (cookie, direction) in (0..).zip([Direction::Get, Direction::Put]) {
        let (offset, len) = (1001, can.transfer_bytes.min(1_000_003));
        let (mut local, mut remote) = (random_bytes(1, len + 9), random_bytes(2, offset + len + 9));
        let (mut expected_local, mut expected_remote) = (local.clone(), remote.clone());
        match direction {
            Direction::Get => expected_local[..len].copy_from_slice(&remote[offset..][..len]),
            Direction::Put => expected_remote[offset..][..len].copy_from_slice(&local[..len]),
        }
        // SAFETY: `remote` outlives the region.
        let region = unsafe { fixture.ends[1].0.register(&mut remote[..], direction) }.unwrap();
        let transfer = Transfer {
            direction,
            gpu: None,
            local: &mut local[..len],
            key: &region.key,
            offset,
            cookie,
        };
        fixture.transfer(link, transfer).unwrap();
        assert!(local == expected_local && remote == expected_remote, "{direction:?}");
        fixture.ends[1].0.deregister(region);
    }
}

/// The peer is abandoned before it has answered a get, and then starts polling again.
#[cfg(any(feature = "ofi", feature = "ucx"))]
fn a_failed_get_leaves_its_buffer_alone<T: Transport>(make: fn(usize) -> Fixture<T>) {
    let mut fixture = make(2);
    let (link, _) = fixture.connect(0, 1);
    let (mut local, mut remote) = (vec![0; 1000], random_bytes(1, 1000));
    // SAFETY: `remote` outlives the region.
    let region = unsafe { fixture.ends[1].0.register(&mut remote[..], Direction::Get) }.unwrap();
    let (direction, key, room) = (Direction::Get, &region.key, &raw mut local[..]);
    let get = |cookie| Transfer { direction, gpu: None, local: room, key, offset: 0, cookie };
    fixture.transfer(link, get(0)).unwrap();

    fixture.ends.iter_mut().for_each(|(_, sink)| sink.may_lose_peers = true);
    // SAFETY: `local` outlives the transports' last poll.
    unsafe { fixture.ends[0].0.transfer(link, get(1)) }.unwrap();
    fixture.ends[0].0.abandon(1);
    fixture.poll_until(0, |sink| sink.transfers.contains_key(&1));
    local.fill(7);
    (0..10_000).for_each(|_| fixture.poll());
    assert_eq!(local, [7; 1000]);
    fixture.ends[1].0.deregister(region);
}

/// One message is discarded, one is received, and one never comes, since its sender is abandoned. Any provider of
/// libfabric over TCP can do this, though weft asks it only of one.
#[cfg(feature = "ofi")]
fn tagged_messages_reach_the_receive_with_their_number<T: Transport>(
    make: fn(usize) -> Fixture<T>,
) {
    use weft_transport::Tagged;

    let mut fixture = make(2);
    let ((link, _), (back, _)) = (fixture.connect(0, 1), fixture.connect(1, 0));
    let [mut discarded, mut kept, mut room] = [1, 2, 3].map(|seed| random_bytes(seed, 1_000_000));
    for (number, memory) in [(0, &mut discarded), (1, &mut kept)] {
        let (packet, cookie) = ((&header_for(number), &[][..]), number.into());
        let [message, into] = [memory, &mut room].map(|it| Tagged { memory: &mut it[..], cookie });
        // SAFETY: the buffers outlive the transfers.
        while unsafe { fixture.ends[0].0.send_tagged(link, packet, number, message) }.is_err() {
            fixture.poll();
        }
        fixture.poll_until(1, |sink| sink.packets.contains_key(&(0, number)));
        let into = (number == 1).then_some(into);
        // SAFETY: as above.
        unsafe { fixture.ends[1].0.receive_tagged(back, number, into) }.unwrap();
        fixture.poll_until(0, |sink| sink.transfers.contains_key(&cookie));
    }
    fixture.poll_until(1, |sink| sink.transfers.contains_key(&1));
    assert!(room == kept && fixture.ends[1].1.transfers.len() == 1);

    fixture.ends.iter_mut().for_each(|(_, sink)| sink.may_lose_peers = true);
    let into = Tagged { memory: &mut room[..], cookie: 2 };
    // SAFETY: as above.
    unsafe { fixture.ends[1].0.receive_tagged(back, 2, Some(into)) }.unwrap();
    fixture.ends[1].0.abandon(0);
    fixture.poll_until(1, |sink| sink.transfers.get(&2).is_some_and(Result::is_err));
}

fn a_malformed_key_or_address_is_an_error<T: Transport>(make: fn(usize) -> Fixture<T>) {
    let mut fixture = make(2);
    assert!(fixture.ends[0].0.connect(1, 0, &[7]).is_err());
    let (link, can) = fixture.connect(0, 1);
    if can.transfer_bytes > 0 {
        let (direction, local) = (Direction::Get, &mut [0; 8]);
        let transfer =
            Transfer { direction, gpu: None, local, key: &[1, 2, 3], offset: 0, cookie: 0 };
        assert!(matches!(fixture.transfer(link, transfer), Err(Error::Refused(_))));
    }
    fixture.send(0, link, 0, b"the link still works");
    fixture.poll_until(1, |sink| sink.packets.len() == 1);
}

fn a_sleeper_is_woken_by_a_packet<T: Transport>(make: fn(usize) -> Fixture<T>) {
    let mut fixture = make(2);
    let (link, _) = fixture.connect(0, 1);
    fixture.send(0, link, 0, b"hello");
    fixture.poll_until(1, |sink| sink.packets.len() == 1);
    for number in 1..20 {
        let descriptor = loop {
            fixture.poll();
            if let Some(descriptor) = fixture.ends[1].0.arm() {
                break descriptor;
            }
        };
        fixture.send(0, link, number, b"wake up");
        // SAFETY: the transport that owns the descriptor outlives this use.
        let descriptor = unsafe { BorrowedFd::borrow_raw(descriptor) };
        let limit = Timespec::try_from(TIME_LIMIT).unwrap();
        let ready =
            rustix::event::poll(&mut [PollFd::new(&descriptor, PollFlags::IN)], Some(&limit));
        assert_eq!(ready, Ok(1));
        fixture.poll_until(1, |sink| sink.packets.contains_key(&(0, number)));
    }
}

/// The atomics of two ends, with a link from the first to a region of the second.
struct AtomicFixture {
    ends: [Box<dyn Atomics>; 2],
    network: Option<Network>,
    link: Link,
    words: Box<[AtomicU64; 3]>,
    key: Key,
}

impl AtomicFixture {
    fn new(mut ends: [Box<dyn Atomics>; 2], network: Option<Network>) -> Self {
        let [(link, ours), (other, theirs)] = ends.each_mut().map(|end| end.open().unwrap());
        assert!(ends[0].connect(link, &[7]).is_err());
        ends[0].connect(link, &theirs).and(ends[1].connect(other, &ours)).unwrap();
        let words = Box::<[AtomicU64; 3]>::default();
        let memory = std::ptr::slice_from_raw_parts_mut(words.as_ptr().cast_mut().cast(), 24);
        // SAFETY: the words are dropped after the ends, and may be written through a shared reference.
        let key = unsafe { ends[1].register(memory) }.unwrap().key;
        Self { ends, network, link, words, key }
    }

    /// Starts `count` copies of `atomic` together, and returns their results. `meanwhile` follows each poll.
    fn run(
        &mut self,
        atomic: &Atomic,
        count: u64,
        meanwhile: impl Fn(&AtomicU64),
    ) -> Vec<Result<u64>> {
        let (mut next, mut ended, started) = (0, HashMap::new(), Instant::now());
        while (ended.len() as u64) < count {
            assert!(started.elapsed() < TIME_LIMIT, "the test ran out of time");
            // SAFETY: the region lasts as long as the ends.
            while next < count && unsafe { self.ends[0].start(self.link, atomic, next) }.is_ok() {
                next += 1;
            }
            self.network.as_ref().map(Network::next_turn);
            for end in &mut self.ends {
                end.poll(&mut |cookie, result| assert!(ended.insert(cookie, result).is_none()));
            }
            meanwhile(&self.words[1]);
        }
        (0..count).map(|cookie| ended[&cookie].clone()).collect()
    }

    fn add_one(&self) -> Atomic {
        Atomic { op: AtomicOp::Add, operand: 1, ..Atomic::load(8, self.key.clone(), 8) }
    }
}

fn atomics_change_just_their_word_and_return_its_old_value(mut fixture: AtomicFixture) {
    use AtomicOp::*;
    let (before, operand) = (0xf0f0_f0f0_f0f0_f0f0_u64, 0x3c3c_3c3c_3c3c_3c3c_u64);
    let cases = [
        (Load, 0, before),
        (CompareAndSwap, 0, before),
        (CompareAndSwap, before, operand),
        (Swap, 0, operand),
        (Add, 0, before.wrapping_add(operand)),
        (And, 0, before & operand),
        (Or, 0, before | operand),
        (Xor, 0, before ^ operand),
    ];
    // The word of 4 bytes is the low half of the one of 8.
    let low_half = if cfg!(target_endian = "little") { 8 } else { 12 };
    for (bytes, offset, mask) in [(4, low_half, u32::MAX.into()), (8, 8, u64::MAX)] {
        for (op, expected, after) in cases {
            assert!(fixture.ends[0].capabilities().has(bytes, op), "{op:?} on {bytes} bytes");
            fixture.words.iter().for_each(|word| word.store(before, SeqCst));
            let (operand, expected, key) = (operand & mask, expected & mask, fixture.key.clone());
            let atomic = Atomic { op, bytes, operand, expected, key, offset };
            assert_eq!(fixture.run(&atomic, 1, |_| {}), [Ok(before & mask)], "{atomic:?}");
            let words = fixture.words.each_ref().map(|word| word.load(SeqCst));
            assert_eq!(words, [before, before & !mask | after & mask, before], "{atomic:?}");
        }
    }

    let malformed = Atomic::load(8, Key::from_slice(&[1, 2, 3]), 0);
    assert!(matches!(fixture.run(&malformed, 1, |_| {})[..], [Err(Error::Refused(_))]));
    fixture.words[1].store(0, SeqCst);
    let drawn = fixture.run(&fixture.add_one(), 1000, |_| {});
    let mut drawn = Vec::from_iter(drawn.into_iter().map(Result::unwrap));
    drawn.sort_unstable();
    assert_eq!(drawn, Vec::from_iter(0..1000));
}

fn sim_atomics() -> AtomicFixture {
    let atomics = Some(Model::all_atomics());
    let model =
        Model { atomics, jitter_ns: 5000, queue_depth: 16, full_percent: 10, ..Model::calm() };
    let network = Network::new(model, 2, 1);
    let ends = [0, 1].map(|rank| network.transport(rank).open_atomics().unwrap());
    AtomicFixture::new(ends, Some(network))
}

#[test]
fn sim_atomics_conform() {
    atomics_change_just_their_word_and_return_its_old_value(sim_atomics());
}

/// The shm provider stands in for a NIC.
#[cfg(feature = "ofi")]
#[test]
fn ofi_atomics_conform() {
    let fixture = ofi_fixture::<false>(2);
    let ends = [0, 1].map(|end| fixture.ends[end].0.provider_atomics().unwrap());
    atomics_change_just_their_word_and_return_its_old_value(AtomicFixture::new(ends, None));
}

#[test]
fn sim_atomics_are_not_atomic_against_a_cpu() {
    let (mut fixture, by_cpu) = (sim_atomics(), AtomicU64::new(0));
    let add = |word: &AtomicU64| _ = [word, &by_cpu].map(|it| it.fetch_add(1, SeqCst));
    fixture.run(&fixture.add_one(), 100, add);
    assert!(fixture.words[1].load(SeqCst) < 100 + by_cpu.load(SeqCst));
}

fn no_atomics_are_offered_without_a_device<T: Transport>(make: fn(usize) -> Fixture<T>) {
    assert!(make(1).ends[0].0.open_atomics().is_none());
}

macro_rules! conformance {
    ($name:ident, $make:expr $(, $extra:ident)*) => {
        mod $name {
            use super::*;
            conformance!(@tests $make,
                packets_of_every_size_arrive_whole,
                many_senders_lose_and_duplicate_nothing,
                senders_are_heard_after_a_long_silence,
                a_full_queue_refuses_and_then_drains,
                gets_and_puts_move_just_their_range,
                a_malformed_key_or_address_is_an_error,
                no_atomics_are_offered_without_a_device
                $(, $extra)*);
        }
    };
    (@tests $make:expr, $($test:ident),*) => {
        $(#[test] fn $test() { super::$test($make) })*
    };
}

fn shm_fixture(ends: usize) -> Fixture<Shm> {
    Fixture::new((0..ends).map(|_| Shm::start(&Settings::default()).unwrap()))
}

fn sim_fixture(ends: usize) -> Fixture<weft_transport::sim::Sim> {
    let model = Model { jitter_ns: 5000, queue_depth: 16, full_percent: 10, ..Model::calm() };
    let network = Network::new(model, ends as u32, 1);
    let mut fixture = Fixture::new((0..ends as u32).map(|rank| network.transport(rank)));
    fixture.network = Some(network);
    fixture
}

/// UCX uses its own shared memory on a host, and TCP if told that the job spans hosts.
#[cfg(feature = "ucx")]
fn ucx_fixture<const SPANS_HOSTS: bool>(ends: usize) -> Fixture<Ucx> {
    let settings = Settings { device: Some("lo".into()), ..Settings::default() };
    let between_hosts = SPANS_HOSTS.then(Default::default);
    let layout = weft_transport::JobLayout { between_hosts, ..Default::default() };
    let start = || Ucx::start(&settings, &layout);
    Fixture::new((0..ends).map(|_| start().unwrap()))
}

#[cfg(feature = "ofi")]
fn ofi_fixture<const OVER_TCP: bool>(ends: usize) -> Fixture<Ofi> {
    let device = Some(if OVER_TCP { "lo" } else { "shm" }.into());
    let settings = Settings { device, ..Settings::default() };
    Fixture::new((0..ends).map(|_| Ofi::start(&settings, &Default::default()).unwrap()))
}

#[cfg(feature = "ofi")]
conformance!(
    ofi_over_tcp,
    ofi_fixture::<true>,
    tagged_messages_reach_the_receive_with_their_number,
    a_sleeper_is_woken_by_a_packet,
    a_failed_get_leaves_its_buffer_alone
);
#[cfg(feature = "ofi")]
conformance!(ofi_over_shared_memory, ofi_fixture::<false>, a_sleeper_is_woken_by_a_packet);
#[cfg(feature = "ofi")]
mod ofi_on_several_ports {
    use weft_transport::nic::RdmaPort;

    use super::*;

    /// Two ranks whose made-up ports are each on a subnet of their own. The second rank has fewer, in another order.
    fn fixture(_: usize) -> Fixture<MultiRail> {
        let settings = Settings { device: Some("lo".into()), ..Settings::default() };
        let start = |subnets: &[&str]| {
            let port =
                |&it: &&str| RdmaPort { name: it.into(), subnet: it.into(), is_nearest: true };
            let endpoints =
                subnets.iter().map(|_| Ofi::start(&settings, &Default::default()).unwrap());
            MultiRail::new(endpoints.collect(), subnets.iter().map(port).collect()).unwrap()
        };
        Fixture::new([&["a", "b", "c"][..], &["c", "b"]].into_iter().map(start))
    }

    conformance!(@tests fixture,
        a_malformed_key_or_address_is_an_error,
        a_sleeper_is_woken_by_a_packet);

    #[test]
    fn every_rail_carries_packets_and_gets_with_the_same_key() {
        let mut fixture = fixture(2);
        let (link, can) = fixture.connect(0, 1);
        assert_eq!(can.rails, 2);
        let (mut local, mut remote) = (vec![0; 100_000], random_bytes(1, 100_000));
        // SAFETY: `remote` outlives the region.
        let region =
            unsafe { fixture.ends[1].0.register(&mut remote[..], Direction::Get) }.unwrap();
        for (index, half) in (0..).zip(local.chunks_mut(50_000)) {
            let (rail, offset) = (fixture.ends[0].0.rail(link, index), 50_000 * usize::from(index));
            let (direction, key, cookie) = (Direction::Get, &region.key, index.into());
            fixture
                .transfer(rail, Transfer { direction, gpu: None, local: half, key, offset, cookie })
                .unwrap();
            fixture.send(0, rail, index.into(), b"by this rail");
        }
        fixture.poll_until(1, |sink| sink.packets.len() == 2);
        assert!(local == remote);
        fixture.ends[1].0.deregister(region);
        fixture.ends[0].0.release(link);
    }
}
conformance!(shm, shm_fixture, a_sleeper_is_woken_by_a_packet);
conformance!(sim, sim_fixture);
#[cfg(feature = "ucx")]
conformance!(ucx_on_a_host, ucx_fixture::<false>, a_sleeper_is_woken_by_a_packet);
#[cfg(feature = "ucx")]
conformance!(
    ucx_over_tcp,
    ucx_fixture::<true>,
    a_sleeper_is_woken_by_a_packet,
    a_failed_get_leaves_its_buffer_alone
);

#[test]
fn shm_offers_transfers_only_where_both_ends_allow_them() {
    let start = |cross_memory| Shm::start(&Settings { cross_memory, ..Settings::default() });
    let mut fixture =
        Fixture::new([true, true, false].into_iter().map(|allow| start(allow).unwrap()));
    assert!(fixture.connect(0, 1).1.transfer_bytes > 0);
    assert_eq!(fixture.connect(0, 2).1.transfer_bytes, 0);
    assert_eq!(fixture.connect(2, 0).1.transfer_bytes, 0);
}
