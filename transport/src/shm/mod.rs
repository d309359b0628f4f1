//! Shared memory between the processes of one host.
//!
//! Each process receives in one segment. A sender takes a lane there for its packets, and puts
//! long payloads in the segment's bulk ring. Gets and puts use cross-memory attach.

mod broker;
mod bulk;
mod cross_memory;
mod doorbell;
mod inbox;
mod lane;
mod link;
mod mapping;
mod outbox;
mod segment;

use std::os::fd::RawFd;
use std::sync::Arc;
use std::time::Duration;
use std::{io, ptr};
// The files of the queue take their atomics from here, so that `tests/loom` can give them its own.
use std::sync::atomic::{self, Ordering::Relaxed};

use rustix::process::Pid;
use slab::Slab;
use weft_settings::Settings;

pub use self::broker::{Broker, Export, Server};
use self::cross_memory::Process;
use self::doorbell::Doorbell;
use self::inbox::Inbox;
use self::link::{Address, Pending, State};
pub use self::mapping::{Invitation, Mapping};
use self::outbox::Outbox;
use crate::{
    Capabilities, Direction, Error, Full, Header, Key, Link, Mover, PeerId, Region, Result, Sink,
    Transfer, Transport, limits, prefetch,
};

/// The longest message that goes in one packet. Above this, to overlap its two copies was measured to pay.
pub const EAGER_BYTES: usize = 24 << 10;
/// Above this, a single copy that both cores share was measured to be faster, on average over old and new data.
pub(crate) const PREFIX_BYTES: usize = 64 << 10;

/// A peer's broker answers well within this, unless the peer is suspended.
const CONNECT_PATIENCE: Duration = Duration::from_millis(500);

/// What is known of the job's processes on this host. The default is for ranks that share a process.
#[derive(Clone, Default)]
pub struct Neighbours {
    /// How many they are, with this one.
    pub count: usize,
    /// What trades files with them.
    pub broker: Broker,
    /// The process that has started them all, and nothing else.
    pub ancestor: Option<Pid>,
}

/// The shared-memory transport.
pub struct Shm {
    inbox: Inbox,
    links: Slab<State>,
    /// The link of the last packet, unless there has been a poll since.
    burst_on: Option<Link>,
    /// The link of the last packet that was not small.
    last_large_on: Option<Link>,
    /// The link whose ring has lines to fetch for its next packet.
    fetching_on: Option<Link>,
    /// The address of the line that follows the last packet. It is only ever prefetched.
    next_line: usize,
    doorbell: Doorbell,
    broker: Broker,
    segment: Export,
    /// This one, unless cross-memory attach is off.
    process: Option<Process>,
    /// What the next poll is to report.
    events: Vec<Event>,
}

enum Event {
    Transferred { cookie: u64, result: Result<()> },
    Lost { peer: PeerId, cause: Error },
}

impl Shm {
    /// Makes a segment for peers in this process.
    pub fn start(settings: &Settings) -> Result<Self> {
        Self::start_among(settings, &Neighbours::default())
    }

    /// Makes this process's segment.
    pub fn start_among(settings: &Settings, neighbours: &Neighbours) -> Result<Self> {
        Self::create(settings.cross_memory, neighbours).map_err(|error| unavailable(&error))
    }

    fn create(
        cross_memory: bool,
        Neighbours { count, broker, .. }: &Neighbours,
    ) -> io::Result<Self> {
        let inbox = Inbox::new(segment::choose_lanes(*count))?;
        let secret = &inbox.segment().head().control().secret;
        secret.store(getrandom::u64()?, Relaxed);
        Ok(Self {
            links: Slab::new(),
            burst_on: None,
            last_large_on: None,
            fetching_on: None,
            next_line: 0,
            doorbell: Doorbell::new(broker)?,
            broker: broker.clone(),
            segment: broker.export(Arc::clone(inbox.segment().file()))?,
            process: cross_memory.then(|| Process::current(secret.as_ptr())).flatten(),
            events: Vec::new(),
            inbox,
        })
    }

    /// Stands in for a send on a link that has no segment, and looks whether that has come.
    #[cold]
    #[inline(never)]
    fn send_unattached(&mut self, link: Link) -> Result<(), Full> {
        let state = &mut self.links[link.0 as usize];
        let State::Pending(pending) = state else { return Ok(()) };
        match pending.attach(Duration::ZERO) {
            Ok(None) => {}
            Ok(Some(outbox)) => *state = State::Attached(outbox),
            Err(cause) => {
                self.events.push(Event::Lost { peer: pending.peer, cause });
                *state = State::Lost;
            }
        }
        Err(Full)
    }

    #[cold]
    fn report_events(&mut self, sink: &mut impl Sink) {
        for event in self.events.drain(..) {
            match event {
                Event::Transferred { cookie, result } => sink.transferred(cookie, result),
                Event::Lost { peer, cause } => sink.lost(peer, cause),
            }
        }
    }
}

/// The error for a segment, a socket or a thread that this process cannot have.
pub fn unavailable(error: &io::Error) -> Error {
    let (cause, remedy) = match limits::remedy(error) {
        Some(remedy) => (error.to_string(), remedy),
        None => (error.to_string(), "check the host's free memory, and any sandbox's rules".into()),
    };
    Error::Unavailable { transport: "shm", cause, remedy }
}

impl Transport for Shm {
    fn address(&self) -> Vec<u8> {
        let address = Address {
            segment: self.segment.ticket(),
            secret: self.inbox.segment().head().control().secret.load(Relaxed),
            doorbell: self.doorbell.ticket(),
            process: self.process,
        };
        postcard::to_stdvec(&address).expect("an address is plain numbers")
    }

    fn connect(
        &mut self,
        peer: PeerId,
        known_as: PeerId,
        address: &[u8],
    ) -> Result<(Link, Capabilities)> {
        let address: Address = postcard::from_bytes(address)
            .map_err(|_| Error::Unreachable("its shared-memory address is malformed".into()))?;
        let mut pending = Pending::new(&self.broker, peer, known_as, address);
        let (state, crosses) = match pending.attach(CONNECT_PATIENCE)? {
            Some(mut outbox) => {
                let ends = self.process.zip(address.process);
                outbox.pid = ends.and_then(|(own, peer)| own.reach(peer, address.secret));
                let crosses = outbox.pid.is_some();
                weft_log::debug!("attached shared memory peer={peer} cross_memory={crosses}");
                (State::Attached(outbox), crosses)
            }
            None => (State::Pending(Box::new(pending)), false),
        };
        let link = Link(self.links.insert(state) as u32);
        let capabilities = Capabilities {
            inline_bytes: lane::FIRST_LINE_BYTES,
            eager_bytes: EAGER_BYTES,
            prefix_bytes: PREFIX_BYTES,
            packet_bytes: bulk::MAX_PAYLOAD_BYTES,
            transfer_bytes: if crosses { cross_memory::MAX_COPY_BYTES } else { 0 },
            mover: Mover::Caller,
            rails: 1,
        };
        Ok((link, capabilities))
    }

    fn carrier(&self, _: Link) -> String {
        "shared memory".into()
    }

    #[inline(always)]
    fn send(
        &mut self,
        link: Link,
        header: &Header,
        len: usize,
        fill: impl FnOnce(&mut [u8]),
    ) -> Result<(), Full> {
        let Some(State::Attached(outbox)) = self.links.get_mut(link.0 as usize) else {
            return self.send_unattached(link);
        };
        // Only in a burst: the receiver of a lone packet looks at the next line before it returns.
        if self.burst_on.replace(link) == Some(link) {
            outbox.expect_more();
        }
        if len <= lane::SMALL_BYTES || prefers_lane(&mut self.last_large_on, link, outbox, len) {
            outbox.send_in_lane(header, len, fill)?;
        } else {
            self.fetching_on = bulk::fetching_pays().then_some(link);
            outbox.send_in_bulk(header, len, fill)?;
        }
        self.next_line = outbox.next_line();
        Ok(())
    }

    unsafe fn register(&mut self, memory: *mut [u8], _: Direction) -> Result<Region> {
        let address = memory.cast::<u8>().expose_provenance();
        Ok(Region { id: 0, key: Key::from_slice(&address.to_ne_bytes()) })
    }

    fn deregister(&mut self, _: Region) {}

    unsafe fn transfer(&mut self, link: Link, transfer: Transfer<'_>) -> Result<(), Full> {
        let State::Attached(Outbox { pid: Some(pid), .. }) = self.links[link.0 as usize] else {
            let result = Err(Error::Refused("the link has no cross-memory attach".into()));
            self.events.push(Event::Transferred { cookie: transfer.cookie, result });
            return Ok(());
        };
        let copied = transfer.key.try_into().map_err(io::Error::other).and_then(|key| {
            let remote = usize::from_ne_bytes(key).wrapping_add(transfer.offset);
            // SAFETY: the caller lends the local memory, and the peer the region.
            unsafe { cross_memory::copy(transfer.direction, transfer.local, pid, remote) }
        });
        let refusal = |error| Error::Refused(format!("cross-memory attach failed: {error}"));
        let result = copied.map_err(refusal);
        self.events.push(Event::Transferred { cookie: transfer.cookie, result });
        Ok(())
    }

    #[inline(always)]
    fn poll(&mut self, sink: &mut impl Sink) -> bool {
        self.burst_on = None;
        let has_events = !self.events.is_empty();
        if has_events {
            self.report_events(sink);
        }
        let busy = self.inbox.poll(sink) | has_events;
        if busy {
            // What comes is often answered, so the line can travel while the answer is being made. If none is,
            // it costs the peer only a miss in a poll that finds nothing.
            prefetch::for_writing(ptr::without_provenance::<u8>(self.next_line));
        } else if let Some(link) = self.fetching_on
            && let State::Attached(outbox) = &mut self.links[link.0 as usize]
        {
            self.fetching_on = outbox.fetch_ahead().then_some(link);
        }
        busy
    }

    fn flush(&mut self) -> bool {
        self.events.is_empty()
    }

    fn arm(&mut self) -> Option<RawFd> {
        let descriptor = self.doorbell.reset();
        (self.events.is_empty() && self.inbox.prepare_to_sleep()).then_some(descriptor)
    }

    fn release(&mut self, link: Link) {
        self.fetching_on = None;
        if let State::Attached(outbox) = self.links.remove(link.0 as usize) {
            outbox.give_lane_back();
        }
        self.inbox.reclaim_lanes();
    }

    fn abandon(&mut self, peer: PeerId) {
        self.inbox.abandon(peer);
    }

    fn disconnect(&mut self) {}
}

/// The ring serves a run of packets to one peer. For a rank that turns from peer to peer their rings are cold,
/// and each claim waits for the last packet's stores, so it uses the lane if that has room to spare.
#[inline(never)]
fn prefers_lane(last_on: &mut Option<Link>, link: Link, outbox: &mut Outbox, len: usize) -> bool {
    let has_turned = last_on.replace(link) != Some(link);
    has_turned && outbox.lane_can_spare(len)
}

#[cfg(test)]
mod tests {
    use std::panic::{AssertUnwindSafe, catch_unwind, resume_unwind};
    use std::sync::atomic::Ordering::Relaxed;

    use super::segment::{Head, Segment};
    use super::*;
    use crate::HEADER_BYTES;

    struct Count(usize);

    impl Sink for Count {
        fn packet(&mut self, _: PeerId, _: &Header, _: &[u8]) {
            self.0 += 1;
        }

        fn transferred(&mut self, _: u64, _: Result<()>) {}

        fn lost(&mut self, _: PeerId, _: Error) {}
    }

    #[test]
    fn packets_to_two_peers_in_turn_arrive_whole_and_in_order() {
        struct Payloads(Vec<Vec<u8>>);
        impl Sink for Payloads {
            fn packet(&mut self, _: PeerId, _: &Header, payload: &[u8]) {
                self.0.push(payload.into());
            }

            fn transferred(&mut self, _: u64, _: Result<()>) {}

            fn lost(&mut self, _: PeerId, _: Error) {}
        }

        let [mut sender, first, second] =
            [(); 3].map(|()| Shm::create(false, &Neighbours::default()).unwrap());
        let mut peers =
            [first, second].map(|it| (sender.connect(1, 0, &it.address()).unwrap().0, it));
        let mut random = fastrand::Rng::with_seed(1);
        for _ in 0..500 {
            let mut payload = || {
                let len = random.choice([0, 33, 480, 481, 1000, 2048, 2080, 2081]).unwrap();
                Vec::from_iter(std::iter::repeat_with(|| random.u8(..)).take(len))
            };
            let burst = Vec::from_iter((0..9).map(|_| payload()));
            for bytes in &burst {
                for (link, _) in &peers {
                    let fill = |to: &mut [u8]| to.copy_from_slice(bytes);
                    sender.send(*link, &[0; HEADER_BYTES], bytes.len(), fill).unwrap();
                }
            }
            for (_, peer) in &mut peers {
                let mut received = Payloads(Vec::new());
                peer.poll(&mut received);
                assert!(received.0 == burst);
            }
        }
    }

    fn map_as_a_sender(segment: &Segment) -> std::io::Result<Head> {
        Head::map(segment.file())
    }

    #[test]
    fn sender_fills_just_the_ring_that_its_receiver_chose() {
        for ring_bytes in [bulk::MIN_RING_BYTES, bulk::MAX_RING_BYTES] {
            let head = map_as_a_sender(&Segment::create(ring_bytes, 1).unwrap()).unwrap();
            let (mut claimant, len) = (bulk::Claimant::default(), bulk::MAX_PAYLOAD_BYTES);
            let claims = std::iter::from_fn(|| claimant.claim(&head, len, &0.into()).ok());
            let offsets = claims.map(|it| it.payload(&head, len).addr() - head.bulk_ring().addr());
            assert!(offsets.eq((0..ring_bytes).step_by(len)));
        }
    }

    #[test]
    fn ring_of_an_impossible_size_is_refused() {
        let segment = Segment::create(bulk::MIN_RING_BYTES, 1).unwrap();
        for bytes in [0, 3 << 19, 4 << 20] {
            segment.head().control().ring_bytes.store(bytes, Relaxed);
            assert!(map_as_a_sender(&segment).is_err(), "{bytes}");
        }
    }

    #[test]
    fn senders_claim_just_the_lanes_that_the_segment_has() {
        for lanes in [1, 63, 64, 65] {
            let segment = Segment::create(bulk::MIN_RING_BYTES, lanes).unwrap();
            let head = map_as_a_sender(&segment).unwrap();
            assert!(std::iter::from_fn(|| head.claim_lane().ok()).eq(0..lanes));
            assert!(head.claim_lane().unwrap_err().to_string().contains("ulimit -f"));
        }
    }

    #[test]
    fn link_to_a_suspended_peer_is_full_until_that_peer_is_found_to_have_ended() {
        struct Losses(Vec<(PeerId, Error)>);
        impl Sink for Losses {
            fn packet(&mut self, _: PeerId, _: &Header, _: &[u8]) {}

            fn transferred(&mut self, _: u64, _: Result<()>) {}

            fn lost(&mut self, peer: PeerId, cause: Error) {
                self.0.push((peer, cause));
            }
        }

        // No thread serves either broker.
        let neighbours =
            || Neighbours { broker: Broker::bind(None).unwrap(), ..Default::default() };
        let [mut sender, peer] = [(); 2].map(|()| Shm::create(false, &neighbours()).unwrap());
        let mut address: Address = postcard::from_bytes(&peer.address()).unwrap();
        address.segment = address.segment.without_proc();
        let (link, _) = sender.connect(7, 0, &postcard::to_stdvec(&address).unwrap()).unwrap();
        let mut send = || sender.send(link, &[0; HEADER_BYTES], 0, |_| {});
        assert_eq!(send(), Err(Full));
        drop(peer);
        assert!((0..10).any(|_| send().is_ok()));
        let mut losses = Losses(Vec::new());
        sender.poll(&mut losses);
        assert_eq!(losses.0, [(7, Error::Ended)]);
    }

    #[test]
    fn room_that_a_dead_sender_has_claimed_is_freed() {
        let [mut receiver, mut dead, mut living] =
            [(); 3].map(|()| Shm::create(false, &Neighbours::default()).unwrap());
        let (header, len, mut count) = ([0; HEADER_BYTES], bulk::MAX_PAYLOAD_BYTES, Count(0));
        let (link, _) = dead.connect(0, 1, &receiver.address()).unwrap();
        let dying =
            AssertUnwindSafe(|| dead.send(link, &header, len, |_| resume_unwind(Box::new(()))));
        assert!(catch_unwind(dying).is_err());

        let (link, _) = living.connect(0, 2, &receiver.address()).unwrap();
        let mut deliver = |receiver: &mut Shm| {
            for _ in 0..1000 {
                _ = living.send(link, &header, len, |_| {});
                receiver.poll(&mut count);
                receiver.arm();
            }
            std::mem::take(&mut count.0)
        };
        assert!(deliver(&mut receiver) < bulk::choose_ring_bytes() / len);
        receiver.abandon(1);
        assert!(deliver(&mut receiver) >= 999);
    }
}
