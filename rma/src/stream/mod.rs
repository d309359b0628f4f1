//! Accesses to a target that is not mapped, as a *stream* of packets that the target's engine applies as they arrive.
//!
//! ```text
//!   origin                    target
//!   REQUEST: records ------>  claims the packet, and applies its records in order
//!   REQUEST: records ------>
//!   <-- REPLY: fetched bytes  the serial number of the last packet that is answered in full
//! ```
//!
//! Short accesses share a packet, and a long one takes many, whose copies overlap. On one host that is several times
//! faster than cross-memory attach, but only while the target is in MPI. So an origin that gets no prompt reply *withdraws*
//! its packets, and makes the accesses itself. A *claim*, one word of shared memory for each origin and target, says which
//! of the two makes each packet's accesses: it holds the serial number of the last packet that either has taken on.

mod direct;
mod origin;
mod record;
mod target;

use std::sync::atomic::AtomicU32;

use hashbrown::HashMap;
use smallvec::SmallVec;
use weft_core::{
    Advance, Context, Engine, Error, Label, Members, PeerId, Rank, Request, Result, Service, error,
};

use self::origin::Queue;
pub use self::origin::{Access, Neighbor, Operand};
use self::target::Inflow;
use crate::MappedPart;
use crate::control::ControlBlock;

/// The least room in a packet that holds a record of any one element.
pub const LEAST_PACKET_BYTES: usize = 128;

/// A label's first word is a packet's serial number, and these are bits of its second. Below them a request has one more than the index of its claim, or 0 for none.
const REPLY: u32 = 1 << 31;
/// The reply comes from the progress thread.
const IN_BACKGROUND: u32 = 1 << 30;
/// An atomic access was not made, since a lost process holds the lock.
const ABANDONED: u32 = 1 << 29;

/// When an access counts as complete.
#[derive(Clone, Copy, PartialEq, Eq)]
pub enum Completed {
    /// Once the origin's buffers are the program's again.
    Locally,
    /// Once the target's memory has changed too.
    AtTarget,
}

/// One rank's ends of all streams of a window.
pub struct Streams {
    window: Surroundings,
    queues: HashMap<PeerId, Queue>,
    inflows: HashMap<PeerId, Inflow>,
    /// The queues that hold accesses, and the inflows that owe something.
    busy_queues: Vec<PeerId>,
    busy_inflows: Vec<PeerId>,
    /// How many accesses the queues hold.
    accesses: usize,
    scratch: Scratch,
}

/// What the streams know of their window. Its mapping outlives them.
pub struct Surroundings {
    pub context: Context,
    pub rank: Rank,
    pub peers: Members,
    pub own: MappedPart,
    /// The claims of this rank's origins.
    pub claims: *const [AtomicU32],
    pub is_oversubscribed: bool,
}

// SAFETY: the claims are atomics.
unsafe impl Send for Surroundings {}

/// Memory that is kept only for its allocation.
#[derive(Default)]
struct Scratch {
    packet: Vec<u8>,
    elements: Vec<u8>,
}

/// Why an atomic access cannot be made now.
enum Locked {
    Busy,
    Abandoned,
}

impl Surroundings {
    /// Runs `update` under the atomics' lock of `control`. Nothing waits inside the engine.
    fn atomically<T>(
        &self,
        engine: &Engine,
        control: &ControlBlock,
        update: impl FnOnce() -> T,
    ) -> Result<T, Locked> {
        control.try_atomically(self.rank, update).map_err(|owner| {
            let is_lost = self.peers.get(owner).and_then(|it| engine.peer_loss(it)).is_some();
            if is_lost && control.is_updated_by(owner) { Locked::Abandoned } else { Locked::Busy }
        })
    }
}

impl Streams {
    pub fn new(window: Surroundings) -> Self {
        let (queues, inflows, busy_queues, busy_inflows, scratch) = Default::default();
        Self { window, queues, inflows, busy_queues, busy_inflows, accesses: 0, scratch }
    }

    /// Begins the stream to `rank`, unless it has begun.
    pub fn open(
        &mut self,
        (rank, peer): (Rank, PeerId),
        packet_bytes: usize,
        near: Option<Neighbor>,
    ) {
        self.queues.entry(peer).or_insert_with(|| Queue::new((rank, peer), packet_bytes, near));
    }

    pub fn accesses(&self) -> usize {
        self.accesses
    }

    /// Appends `access` to an open stream. The request, if one is asked for, ends when the access has `completed`.
    #[inline]
    pub fn push(
        &mut self,
        engine: &mut Engine,
        peer: PeerId,
        access: Access,
        completed: Option<Completed>,
    ) -> (Request, Advance) {
        let queue = self.queues.get_mut(&peer).expect("the stream is open");
        if !std::mem::replace(&mut queue.is_listed, true) {
            self.busy_queues.push(peer);
        }
        let waits = completed.is_some_and(|it| it == Completed::AtTarget || access.lends());
        queue.push(access);
        self.accesses += 1;
        let request = if waits { queue.flush(engine, Completed::AtTarget) } else { Request::DONE };
        // Short accesses gather until the next poll.
        let advance = match queue.has_a_packet() {
            true => self.advance(engine),
            false => Advance { has_moved: false, is_pending: true },
        };
        (request, advance)
    }

    /// Requests that end when the accesses so far have `completed`: those to `peer`, or with `None`, all. An error that
    /// no request has had yet goes to them.
    pub fn flush(
        &mut self,
        engine: &mut Engine,
        peer: Option<PeerId>,
        completed: Completed,
    ) -> (SmallVec<[Request; 2]>, Advance) {
        let peers = peer.as_ref().map_or(&self.busy_queues[..], std::slice::from_ref);
        let flush = |peer| Some(self.queues.get_mut(peer)?.flush(engine, completed));
        let requests: SmallVec<_> =
            peers.iter().filter_map(flush).filter(|it| !it.is_done()).collect();
        let advance = if requests.is_empty() { Advance::default() } else { self.advance(engine) };
        (requests, advance)
    }

    /// Fails the requests that still wait.
    pub fn close(&mut self, engine: &mut Engine) {
        let error = error!(Win, "the window was freed during an access: end every epoch first");
        self.queues.values_mut().for_each(|queue| queue.fail(engine, error.clone()));
    }
}

impl Service for Streams {
    fn on_packet(&mut self, engine: &mut Engine, from: PeerId, label: Label, bytes: &[u8]) -> bool {
        if label[1] & REPLY != 0 {
            let Some(queue) = self.queues.get_mut(&from) else { return false };
            let before = queue.len();
            let is_well_formed = queue.on_reply(engine, label, bytes).is_some();
            self.accesses -= before - queue.len();
            return is_well_formed;
        }
        let inflow = self.inflows.entry(from).or_default();
        if !std::mem::replace(&mut inflow.is_listed, true) {
            self.busy_inflows.push(from);
        }
        inflow.on_request((&self.window, &mut self.scratch), engine, label, bytes).is_some()
    }

    fn advance(&mut self, engine: &mut Engine) -> Advance {
        let Self { window, queues, inflows, busy_queues, busy_inflows, accesses, scratch } = self;
        let mut advance = Advance { has_moved: false, is_pending: engine.is_halted() };
        if advance.is_pending {
            return advance;
        }
        busy_inflows.retain(|&peer| {
            let inflow = inflows.get_mut(&peer).expect("it is listed");
            inflow.is_listed = !inflow.advance((window, scratch), engine, peer, &mut advance);
            advance.is_pending |= inflow.is_listed;
            inflow.is_listed
        });
        busy_queues.retain(|peer| {
            let queue = queues.get_mut(peer).expect("it is listed");
            let before = queue.len();
            queue.advance((window, scratch), engine, &mut advance);
            *accesses -= before - queue.len();
            queue.is_listed = !queue.is_idle();
            queue.is_listed
        });
        advance
    }
}

#[cold]
pub fn abandoned(target: Rank) -> Error {
    error!(ProcAborted, "a process was lost inside an atomic access to the memory of rank {target}")
}
