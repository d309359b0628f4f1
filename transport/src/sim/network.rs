//! The state that simulated ranks share: a clock, and what is in flight.

use std::borrow::Cow;
use std::collections::{BTreeMap, VecDeque};
use std::sync::Arc;

use parking_lot::Mutex;
use smallvec::SmallVec;

use super::atomic::{AtomicEvent, Nic};
use super::nics::{Connection, Step};
use super::timed::Timed;
use super::{Model, Sim, hollow};
use crate::{Direction, Error, Full, Header, Key, PeerId, Result};

/// A simulated network. All that happens on it follows from its model and its seed.
pub struct Network(pub(super) Arc<Mutex<State>>);

/// What one rank has been sent.
#[derive(Clone, Copy, Debug, Default, PartialEq, Eq)]
pub struct Traffic {
    /// All packets.
    pub packets: u64,
    /// Those that came from another host.
    pub remote_packets: u64,
}

impl Network {
    /// A network of `ranks` ranks.
    pub fn new(model: Model, ranks: u32, seed: u64) -> Self {
        Self(Arc::new(Mutex::new(State {
            timed: model.hardware.as_ref().map(|it| Timed::new(it, &model, ranks)),
            model,
            random: fastrand::Rng::with_seed(seed),
            now_ns: 0,
            events: BTreeMap::new(),
            next_id: 0,
            ranks: (0..ranks).map(|_| Rank::default()).collect(),
            regions: BTreeMap::new(),
            tagged: BTreeMap::new(),
        })))
    }

    /// The transport of `rank`.
    pub fn transport(&self, rank: PeerId) -> Sim {
        Sim::new(Arc::clone(&self.0), rank)
    }

    /// Moves the clock to the next event, and returns the rank that should now poll.
    /// `None` means that nothing is in flight.
    pub fn next_turn(&self) -> Option<PeerId> {
        self.0.lock().next_turn()
    }

    /// Gives `rank` a turn in `delay_ns`, and returns when that is.
    pub fn schedule_turn(&self, rank: PeerId, delay_ns: u64) -> u64 {
        let mut state = self.0.lock();
        let at_ns = state.now_ns + delay_ns;
        state.schedule(at_ns, rank, Event::Turn);
        at_ns
    }

    /// Ends `rank` at once. Every other rank learns of it a little later.
    pub fn kill(&self, rank: PeerId) {
        let mut state = self.0.lock();
        state.ranks[rank as usize].dead = true;
        for witness in 0..state.ranks.len() as PeerId {
            let at_ns = state.now_ns + state.flight_ns(rank, witness);
            state.schedule(at_ns, witness, Event::Death(rank));
        }
    }

    /// Whether `rank` has been killed.
    pub fn is_dead(&self, rank: PeerId) -> bool {
        self.0.lock().ranks[rank as usize].dead
    }

    /// The virtual time.
    pub fn now_ns(&self) -> u64 {
        self.0.lock().now_ns
    }

    /// Looks at what the network is like.
    pub fn with_model<T>(&self, look: impl FnOnce(&Model) -> T) -> T {
        look(&self.0.lock().model)
    }

    /// Changes which ranks count as sharing a host, for what is sent from now on.
    pub fn regroup(&self, hosts: Vec<u32>) {
        self.0.lock().model.hosts = hosts;
    }

    /// What `rank` has been sent so far.
    pub fn traffic_to(&self, rank: PeerId) -> Traffic {
        self.0.lock().ranks[rank as usize].traffic
    }

    /// How many atomic operations the NIC of `rank` has performed for other ranks.
    pub fn remote_atomics_at(&self, rank: PeerId) -> u64 {
        self.0.lock().ranks[rank as usize].nic.remote_operations
    }

    /// How many tagged messages have arrived, and have been neither received nor discarded.
    pub fn unreceived_tagged(&self) -> usize {
        self.0.lock().tagged.values().filter(|it| matches!(it, Unmatched::Message(_))).count()
    }

    /// How many regions are registered.
    pub fn regions(&self) -> usize {
        self.0.lock().regions.len()
    }
}

pub(super) struct State {
    pub model: Model,
    /// Present if the model has hardware.
    pub timed: Option<Timed>,
    random: fastrand::Rng,
    pub now_ns: u64,
    /// By time, then by the order of scheduling.
    events: BTreeMap<(u64, u64), (PeerId, Event)>,
    next_id: u64,
    pub ranks: Vec<Rank>,
    regions: BTreeMap<u64, (Memory, Direction)>,
    /// By sender, receiver and number.
    tagged: BTreeMap<(PeerId, PeerId, u32), Unmatched>,
}

/// A tagged message or its receive, whichever has come first.
enum Unmatched {
    Message(Vec<u8>),
    /// Its memory and its cookie, unless it discards the message.
    Receive(Option<(Memory, u64)>),
}

#[derive(Default)]
pub(super) struct Rank {
    pub inbox: VecDeque<Report>,
    pub in_flight: usize,
    /// It found its queue full, and is owed a turn when there is room.
    stalled: bool,
    pub dead: bool,
    pub nic: Nic,
    /// For each rail that it has used.
    sending_until_ns: SmallVec<[u64; 1]>,
    receiving_until_ns: u64,
    traffic: Traffic,
}

pub(super) struct Packet {
    /// Who the sender is to the receiver.
    pub known_as: PeerId,
    pub header: Header,
    /// It is borrowed if it is hollow.
    pub payload: Cow<'static, [u8]>,
}

pub(super) struct Copy {
    pub direction: Direction,
    pub local: Memory,
    pub key: Key,
    pub offset: usize,
    pub cookie: u64,
}

/// Bytes that the simulator may touch, by the promise of whoever lent them.
pub(super) struct Memory(pub *mut [u8]);

// SAFETY: the lender's promise does not depend on which thread steps the network.
unsafe impl Send for Memory {}

pub(super) enum Report {
    /// With its sender's rank.
    Packet(PeerId, Packet),
    Transferred(u64, Result<()>),
    Lost(PeerId),
}

pub(super) enum Event {
    Turn,
    Arrival { from: PeerId, packet: Packet },
    Copy { owner: PeerId, copy: Copy },
    Atomic(Box<AtomicEvent>),
    Nic(Connection, Step),
    Tagged { to: PeerId, number: u32, message: (Memory, u64) },
    Report(Report),
    Death(PeerId),
}

impl State {
    /// Takes a place in the queue of `rank`.
    pub fn admit(&mut self, rank: PeerId) -> Result<(), Full> {
        if self.is_ahead(rank) {
            return Err(Full);
        }
        if self.ranks[rank as usize].in_flight >= self.model.queue_depth {
            self.ranks[rank as usize].stalled = true;
            return Err(Full);
        }
        if self.random.u8(..100) < self.model.full_percent {
            let at_ns = self.now_ns + self.flight_ns(rank, rank);
            self.schedule(at_ns, rank, Event::Turn);
            return Err(Full);
        }
        self.ranks[rank as usize].in_flight += 1;
        Ok(())
    }

    pub fn send(&mut self, (from, rail): (PeerId, u8), to: PeerId, packet: Packet) {
        let remote = self.model.host_of(from) != self.model.host_of(to);
        let traffic = &mut self.ranks[to as usize].traffic;
        traffic.packets += 1;
        traffic.remote_packets += u64::from(remote);
        if self.timed.is_some() {
            return self.send_timed(Connection { from, to, rail }, packet);
        }
        let mut at_ns = self.depart_ns(from, rail, packet.payload.len()) + self.flight_ns(from, to);
        let receiver = &mut self.ranks[to as usize];
        // A receiver that took its packets in turn would undo the jitter's reordering.
        if self.model.jitter_ns == 0 {
            at_ns = at_ns.max(receiver.receiving_until_ns);
            receiver.receiving_until_ns = at_ns + self.model.gap_ns;
        }
        self.schedule(at_ns, to, Event::Arrival { from, packet });
    }

    pub fn start_copy(&mut self, (rank, rail): (PeerId, u8), owner: PeerId, copy: Copy) {
        if self.timed.is_some() {
            return self.start_timed_copy(Connection { from: rank, to: owner, rail }, copy);
        }
        let at_ns =
            self.depart_ns(rank, rail, copy.local.0.len()) + 2 * self.flight_ns(rank, owner);
        self.schedule(at_ns, rank, Event::Copy { owner, copy });
    }

    pub fn send_tagged(&mut self, from: PeerId, to: PeerId, number: u32, message: (Memory, u64)) {
        let at_ns = self.depart_ns(from, 0, message.0.0.len()) + self.flight_ns(from, to);
        self.schedule(at_ns, from, Event::Tagged { to, number, message });
    }

    pub fn receive_tagged(
        &mut self,
        from: PeerId,
        to: PeerId,
        number: u32,
        into: Option<(Memory, u64)>,
    ) {
        self.match_tagged((from, to, number), Unmatched::Receive(into));
        if self.ranks[from as usize].dead {
            self.fail_tagged_receives(from, to);
        }
    }

    fn match_tagged(&mut self, key @ (_, to, _): (PeerId, PeerId, u32), new: Unmatched) {
        let (bytes, into) = match (self.tagged.remove(&key), new) {
            (None, new) => return drop(self.tagged.insert(key, new)),
            (Some(Unmatched::Message(bytes)), Unmatched::Receive(into))
            | (Some(Unmatched::Receive(into)), Unmatched::Message(bytes)) => (bytes, into),
            _ => panic!("a tagged message is sent once, and received once"),
        };
        if let Some((memory, cookie)) = into.filter(|_| !self.ranks[to as usize].dead) {
            // SAFETY: the memory is lent until the report.
            unsafe { &mut *memory.0 }.copy_from_slice(&bytes);
            self.schedule(self.now_ns, to, Event::Report(Report::Transferred(cookie, Ok(()))));
        }
    }

    fn fail_tagged_receives(&mut self, from: PeerId, to: PeerId) {
        let all = (from, to, 0)..=(from, to, u32::MAX);
        let waiting = self.tagged.extract_if(all, |_, it| matches!(it, Unmatched::Receive(_)));
        for (_, receive) in Vec::from_iter(waiting) {
            if let Unmatched::Receive(Some((_, cookie))) = receive {
                let report = Report::Transferred(cookie, Err(super::killed()));
                self.schedule(self.now_ns, to, Event::Report(report));
            }
        }
    }

    pub fn register(&mut self, memory: Memory, peers_may: Direction) -> Result<u64> {
        self.refuse_sometimes()?;
        self.next_id += 1;
        self.regions.insert(self.next_id, (memory, peers_may));
        Ok(self.next_id)
    }

    pub fn deregister(&mut self, id: u64) {
        self.regions.remove(&id).expect("a region is deregistered once");
    }

    /// The region that `key` opens, and what peers may do to it.
    pub fn region(&self, key: &[u8]) -> Result<&(Memory, Direction)> {
        let id = key.try_into().map(u64::from_le_bytes);
        let id = id.map_err(|_| Error::Refused("the key is malformed".into()))?;
        Ok(self.regions.get(&id).expect("a region outlives its transfers"))
    }

    /// Decides whether a new link for atomics will work.
    pub fn nics_reach_each_other(&mut self) -> bool {
        self.random.u8(..100) >= self.model.unreachable_nic_percent
    }

    fn refuse_sometimes(&mut self) -> Result<()> {
        if self.random.u8(..100) < self.model.refusal_percent {
            return Err(Error::Refused("the simulator refused it".into()));
        }
        Ok(())
    }

    fn depart_ns(&mut self, rank: PeerId, rail: u8, len: usize) -> u64 {
        let rails = &mut self.ranks[rank as usize].sending_until_ns;
        rails.resize(self.model.capabilities.rails.into(), 0);
        let until_ns = &mut rails[usize::from(rail)];
        *until_ns = self.now_ns.max(*until_ns) + self.model.gap_ns;
        *until_ns += len as u64 / self.model.bytes_per_ns;
        *until_ns
    }

    pub fn flight_ns(&mut self, from: PeerId, to: PeerId) -> u64 {
        self.model.latency_ns(from, to) + self.random.u64(..=self.model.jitter_ns)
    }

    pub fn schedule(&mut self, at_ns: u64, rank: PeerId, event: Event) {
        self.next_id += 1;
        self.events.insert((at_ns, self.next_id), (rank, event));
    }

    fn next_turn(&mut self) -> Option<PeerId> {
        if let Some(timed) = &mut self.timed {
            timed.cpus.end_turn();
        }
        loop {
            let ((at_ns, _), (rank, event)) = self.events.pop_first()?;
            self.now_ns = at_ns;
            if let Event::Arrival { from, .. } = event {
                self.vacate(from);
            }
            if self.ranks[rank as usize].dead && !matches!(event, Event::Nic(..)) {
                continue;
            }
            let report = match event {
                Event::Turn => None,
                Event::Arrival { from, .. } if self.ranks[from as usize].dead => continue,
                Event::Arrival { from, packet } => Some(Report::Packet(from, packet)),
                Event::Nic(connection, step) => {
                    self.advance_nic(connection, step);
                    continue;
                }
                Event::Copy { owner, copy } => {
                    self.vacate(rank);
                    Some(Report::Transferred(copy.cookie, self.perform(owner, &copy)))
                }
                Event::Atomic(event) => {
                    self.advance_atomic(rank, event);
                    None
                }
                Event::Tagged { to, number, message: (memory, cookie) } => {
                    // SAFETY: the memory is lent until the report.
                    let bytes = unsafe { &*memory.0 }.to_vec();
                    self.match_tagged((rank, to, number), Unmatched::Message(bytes));
                    Some(Report::Transferred(cookie, Ok(())))
                }
                Event::Report(report) => Some(report),
                Event::Death(peer) => {
                    self.fail_tagged_receives(peer, rank);
                    Some(Report::Lost(peer))
                }
            };
            self.ranks[rank as usize].inbox.extend(report);
            if self.begin_turn(rank) {
                return Some(rank);
            }
        }
    }

    pub fn vacate(&mut self, rank: PeerId) {
        self.ranks[rank as usize].in_flight -= 1;
        if std::mem::take(&mut self.ranks[rank as usize].stalled) {
            self.schedule(self.now_ns, rank, Event::Turn);
        }
    }

    /// Data moves at the end of a transfer, when a buffer released too early would do most harm.
    fn perform(&mut self, owner: PeerId, copy: &Copy) -> Result<()> {
        if self.ranks[owner as usize].dead {
            return Err(super::killed());
        }
        self.refuse_sometimes()?;
        let (region, peers_may) = self.region(&copy.key)?;
        let len = copy.local.0.len();
        assert!(
            [*peers_may, Direction::Get].contains(&copy.direction),
            "its region allows a transfer"
        );
        assert!(copy.offset + len <= region.0.len(), "a transfer stays within its region");
        let (local, remote) =
            (copy.local.0.cast(), region.0.cast::<u8>().wrapping_add(copy.offset));
        let (from, to) = match copy.direction {
            Direction::Get => (remote, local),
            Direction::Put => (local, remote),
        };
        if !hollow::holds(from) && !hollow::holds(to) {
            // SAFETY: both ranges were lent until now, and the range in the region was just checked.
            unsafe { std::ptr::copy(from, to, len) };
        }
        Ok(())
    }
}
