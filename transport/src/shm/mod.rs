//! Shared memory between the processes of one host.
//!
//! Each process receives in one `segment`. Its busiest senders hold a private `lane` there, and put
//! long payloads in the segment's `bulk` ring. All other senders share one `queue`. Gets and puts
//! use cross-memory attach.

mod broker;
mod bulk;
mod cross_memory;
mod doorbell;
mod lane;
mod lease;
mod link;
mod liveness;
mod mapping;
mod numa;
mod queue;
mod receiver;
mod segment;
mod sender;
#[cfg(test)]
mod tests;

use std::os::fd::RawFd;
use std::sync::Arc;
use std::time::Duration;
use std::{io, ptr};
// The files of the queues take their atomics from here, so that `tests/loom` can give them its own.
use std::sync::atomic::{self, Ordering::Relaxed};

use rustix::process::Pid;
use slab::Slab;
use weft_settings::Settings;

pub use self::broker::{Broker, BrokerThread, Export};
pub use self::cross_memory::CrossMemory;
use self::cross_memory::Process;
use self::doorbell::Doorbell;
use self::link::{LinkState, PendingLink, ShmAddress};
pub use self::mapping::{Mapping, MappingHandle};
use self::queue::Cell;
use self::receiver::Receiver;
use self::segment::Segment;
use self::sender::LaneSender;
use crate::{
    Capabilities, Direction, Error, Full, Header, Key, Link, Mover, PeerId, Region, Result, Sink,
    Transfer, Transport, limits, prefetch,
};

/// The longest message that goes in one packet.
pub const EAGER_BYTES: usize = bulk::MAX_PAYLOAD_BYTES;
/// The longest message with an eager prefix. In a longer one, the handshake does not show.
pub(crate) const PREFIX_BYTES: usize = 1 << 20;

/// A peer's broker answers well within this time, unless the peer is suspended.
const CONNECT_TIMEOUT: Duration = Duration::from_millis(500);
/// A review stops the polling of quiet lanes, frees what senders have left, and returns recalled lanes.
const POLLS_PER_REVIEW: u32 = 4096;
/// Bounds the cost of a review, however many peers there are.
const LINKS_PER_REVIEW: usize = 16;
/// Stands for no link in `Shm::burst_on`, where an `Option` would cost each send more.
const NO_LINK: Link = Link(u32::MAX);

/// What is known of the job's processes on this host. The default is for ranks that share a process.
#[derive(Clone, Default)]
pub struct LocalPeers {
    /// How many processes there are, this one included.
    pub count: usize,
    /// This process's broker, which passes files to and from the others.
    pub broker: Broker,
    /// The process whose descendants are just this job's processes on the host.
    pub ancestor: Option<Pid>,
}

/// The shared-memory transport.
pub struct Shm {
    receiver: Receiver,
    links: Slab<LinkState>,
    /// For each link, the lane that it holds in its peer's segment.
    lanes: Vec<Option<Box<LaneSender>>>,
    /// How many lanes this process may hold, if its address space is limited.
    max_lanes: Option<usize>,
    polls_until_review: u32,
    /// The first link that the next review looks at.
    next_reviewed_link: usize,
    /// The link of the last packet, or [`NO_LINK`] if there has been a poll since.
    burst_on: Link,
    /// The link of the last packet that was not small.
    last_large_on: Option<Link>,
    /// The link whose ring has lines to fetch for its next packet.
    prefetching_on: Option<Link>,
    /// The address of the line that follows the last inline packet. It is only ever prefetched.
    next_line: usize,
    doorbell: Doorbell,
    broker: Broker,
    segment: Export,
    /// This process, unless cross-memory attach is off.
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
        Self::start_among(settings, &LocalPeers::default())
    }

    /// Tells the senders that the host's ranks take turns on its CPUs.
    pub fn note_oversubscription(&self) {
        self.receiver.segment().control().is_oversubscribed.store(1, Relaxed);
    }

    /// Makes this process's segment.
    pub fn start_among(settings: &Settings, local_peers: &LocalPeers) -> Result<Self> {
        Self::create(settings.cross_memory, local_peers).map_err(|error| unavailable(&error))
    }

    fn create(
        cross_memory: bool,
        LocalPeers { count, broker, .. }: &LocalPeers,
    ) -> io::Result<Self> {
        let (segment, file) = Segment::create()?;
        numa::place_near_this_thread(&segment);
        let (control, file) = (segment.control(), Arc::new(file));
        control.secret.store(getrandom::u64()?, Relaxed);
        control.has_lanes_for_all.store((*count <= lease::LANES).into(), Relaxed);
        Ok(Self {
            links: Slab::new(),
            lanes: Vec::new(),
            max_lanes: limits::address_space_bytes().map(segment::lanes_within),
            polls_until_review: POLLS_PER_REVIEW,
            next_reviewed_link: 0,
            burst_on: NO_LINK,
            last_large_on: None,
            prefetching_on: None,
            next_line: 0,
            doorbell: Doorbell::new(broker)?,
            broker: broker.clone(),
            segment: broker.export(Arc::clone(&file))?,
            process: cross_memory.then(|| Process::current(control.secret.as_ptr())).flatten(),
            events: Vec::new(),
            receiver: Receiver::new(segment, file),
        })
    }

    /// The peer of `link`, and the address of the region that has `key`, if the peer's memory can be copied.
    pub fn cross_memory(&self, link: Link, key: &[u8]) -> Option<(CrossMemory, usize)> {
        let LinkState::Attached { pid, .. } = self.links[link.0 as usize] else { return None };
        Some((CrossMemory { pid: pid? }, usize::from_ne_bytes(key.try_into().ok()?)))
    }

    /// Begins a send on a link with no lane. Returns `None` if the packet is to be dropped.
    #[cold]
    #[inline(never)]
    fn claim_cell(&mut self, link: Link, len: usize) -> Result<Option<(Cell, *mut [u8])>, Full> {
        let index = link.0 as usize;
        let state = &mut self.links[index];
        let may_map_lane = || may_map_lane(&self.lanes, self.max_lanes);
        if len > lane::SMALL_BYTES {
            self.last_large_on = Some(link);
        }
        match state {
            LinkState::Attached { queue, .. } => {
                if let Ok(claimed) = queue.claim(len) {
                    return Ok(Some(claimed));
                }
                self.lanes[index] = queue.accept_lane(may_map_lane);
            }
            LinkState::Lost => return Ok(None),
            LinkState::Pending(pending) => match pending.attach(Duration::ZERO, may_map_lane()) {
                Ok(None) => {}
                Ok(Some((queue, taken))) => {
                    (*state, self.lanes[index]) = (LinkState::Attached { queue, pid: None }, taken);
                }
                Err(cause) => {
                    self.events.push(Event::Lost { peer: pending.peer, cause });
                    *state = LinkState::Lost;
                }
            },
        }
        Err(Full)
    }

    /// Ends the send that [`claim_cell`](Self::claim_cell) began.
    #[cold]
    #[inline(never)]
    fn push_cell(&mut self, link: Link, cell: Cell, header: Header, len: usize) {
        if let LinkState::Attached { queue, .. } = &mut self.links[link.0 as usize] {
            queue.push(cell, &header, len);
            self.lanes[link.0 as usize] =
                queue.accept_lane(|| may_map_lane(&self.lanes, self.max_lanes));
        }
    }

    #[cold]
    #[inline(never)]
    fn review(&mut self) {
        self.polls_until_review = POLLS_PER_REVIEW;
        self.receiver.review();
        let first = self.next_reviewed_link;
        let end = self.lanes.len().min(first + LINKS_PER_REVIEW);
        return_recalled(&mut self.lanes[first..end]);
        self.next_reviewed_link = if end < self.lanes.len() { end } else { 0 };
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
        let address = ShmAddress {
            segment: self.segment.handle(),
            secret: self.receiver.segment().control().secret.load(Relaxed),
            doorbell: self.doorbell.handle(),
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
        let address: ShmAddress = postcard::from_bytes(address)
            .map_err(|_| Error::Unreachable("its shared-memory address is malformed".into()))?;
        let mut pending = PendingLink::new(&self.broker, peer, known_as, address);
        let may_map_lane = may_map_lane(&self.lanes, self.max_lanes);
        let (state, lane, crosses) = match pending.attach(CONNECT_TIMEOUT, may_map_lane)? {
            Some((queue, lane)) => {
                let ends = self.process.zip(address.process);
                let pid = ends.and_then(|(own, peer)| own.reach(peer, address.secret));
                let crosses = pid.is_some();
                weft_log::debug!("attached shared memory peer={peer} cross_memory={crosses}");
                (LinkState::Attached { queue, pid }, lane, crosses)
            }
            None => (LinkState::Pending(Box::new(pending)), None, false),
        };
        let link = Link(self.links.insert(state) as u32);
        self.lanes.resize_with(self.lanes.len().max(link.0 as usize + 1), || None);
        self.lanes[link.0 as usize] = lane;
        let capabilities = Capabilities {
            inline_bytes: lane::FIRST_LINE_BYTES,
            eager_bytes: EAGER_BYTES,
            prefix_bytes: PREFIX_BYTES,
            tagged_bytes: 0,
            warm_up_bytes: 0,
            packet_bytes: bulk::MAX_PAYLOAD_BYTES,
            transfer_bytes: if crosses { cross_memory::MAX_COPY_BYTES } else { 0 },
            mover: Mover::Caller,
            rails: 1,
            reaches_devices: false,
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
        let Some(Some(lane)) = self.lanes.get_mut(link.0 as usize) else {
            if let Some((cell, payload)) = self.claim_cell(link, len)? {
                // SAFETY: the cell is this sender's alone until it is pushed.
                fill(unsafe { &mut *payload });
                self.push_cell(link, cell, *header, len);
            }
            return Ok(());
        };
        // Without this, the box's address would be loaded again after each store.
        let lane = &mut **lane;
        // Only in a burst: the receiver of a lone packet looks at the next line before it returns.
        if std::mem::replace(&mut self.burst_on, link) == link {
            lane.prefetch_lane();
        }
        if len <= lane::SMALL_BYTES || prefers_lane(&mut self.last_large_on, link, lane, len) {
            lane.send_inline(header, len, fill)?;
            self.next_line = lane.next_line();
        } else {
            self.prefetching_on = bulk::prefetch_pays().then_some(link);
            lane.send_in_bulk(header, len, fill)?;
        }
        Ok(())
    }

    unsafe fn register(&mut self, memory: *mut [u8], _: Direction) -> Result<Region> {
        let address = memory.cast::<u8>().expose_provenance();
        Ok(Region { id: 0, key: Key::from_slice(&address.to_ne_bytes()) })
    }

    fn deregister(&mut self, _: Region) {}

    unsafe fn transfer(&mut self, link: Link, transfer: Transfer<'_>) -> Result<(), Full> {
        let LinkState::Attached { pid: Some(pid), .. } = self.links[link.0 as usize] else {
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
        self.burst_on = NO_LINK;
        let has_events = !self.events.is_empty();
        if has_events {
            self.report_events(sink);
        }
        self.polls_until_review -= 1;
        if self.polls_until_review == 0 {
            self.review();
        }
        let busy = self.receiver.poll(sink) | has_events;
        if busy {
            // A packet is often answered, so the answer's line can travel while the answer is made. With
            // no answer, the peer pays only one cache miss in an idle poll.
            prefetch::for_writing(ptr::without_provenance::<u8>(self.next_line));
        } else if let Some(link) = self.prefetching_on
            && let Some(lane) = &mut self.lanes[link.0 as usize]
        {
            self.prefetching_on = lane.prefetch_bulk().then_some(link);
        }
        busy
    }

    fn flush(&mut self) -> bool {
        self.events.is_empty()
    }

    fn arm(&mut self) -> Option<RawFd> {
        return_recalled(&mut self.lanes);
        let descriptor = self.doorbell.reset();
        (self.events.is_empty() && self.receiver.prepare_to_sleep()).then_some(descriptor)
    }

    fn release(&mut self, link: Link) {
        self.lanes[link.0 as usize] = None;
        self.links.remove(link.0 as usize);
        self.receiver.reclaim();
    }

    fn abandon(&mut self, peer: PeerId) {
        self.receiver.abandon(peer);
    }

    fn disconnect(&mut self) {}
}

fn may_map_lane(lanes: &[Option<Box<LaneSender>>], max_lanes: Option<usize>) -> bool {
    max_lanes.is_none_or(|max| lanes.iter().flatten().count() < max)
}

fn return_recalled(lanes: &mut [Option<Box<LaneSender>>]) {
    lanes.iter_mut().for_each(|lane| drop(lane.take_if(|lane| lane.is_recalled())));
}

/// Whether a payload that is not small should go in its record. The bulk ring serves a run of packets
/// to one peer. A rank that turns from peer to peer would in time touch every page of all their
/// rings, and find each line cold, so it uses the lane if that has room to spare.
#[inline(never)]
fn prefers_lane(last_on: &mut Option<Link>, link: Link, lane: &mut LaneSender, len: usize) -> bool {
    let has_turned = last_on.replace(link) != Some(link);
    has_turned && lane.can_spare(len)
}
