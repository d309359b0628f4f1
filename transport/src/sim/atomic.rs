//! A simulated NIC's atomics. Like a real NIC, it reads a word and writes it a while later, so that it undoes
//! whatever a CPU stores in between.

use std::sync::Arc;

use parking_lot::Mutex;

use super::network::{Event, Memory, State};
use crate::{
    Atomic, AtomicCapabilities, AtomicOp, Atomics, Direction, Error, Full, Key, Link, PeerId,
    Region, Result,
};

/// The time between a NIC's read of a word and its write.
const UPDATE_NS: u64 = 700;

pub(super) struct SimAtomics {
    pub network: Arc<Mutex<State>>,
    pub rank: PeerId,
    pub can: AtomicCapabilities,
    /// The other end of each link. `None` if it is not connected, or is out of reach.
    pub links: Vec<Option<PeerId>>,
}

/// What the network keeps of one rank's NIC.
#[derive(Default)]
pub(super) struct Nic {
    /// The NIC updates one word at a time.
    busy_until_ns: u64,
    /// How many operations it has performed for other ranks.
    pub remote_operations: u64,
    ended: Vec<(u64, Result<u64>)>,
}

/// An operation in flight.
pub(super) struct AtomicEvent {
    owner: PeerId,
    atomic: Atomic,
    cookie: u64,
    next: Step,
}

enum Step {
    Read,
    /// With the value that was read.
    Write(u64),
    Reply(Result<u64>),
}

impl Atomics for SimAtomics {
    fn capabilities(&self) -> AtomicCapabilities {
        self.can
    }

    fn carrier(&self) -> String {
        "the simulator".into()
    }

    unsafe fn register(&mut self, memory: *mut [u8]) -> Result<Region> {
        let id = self.network.lock().register(Memory(memory), Direction::Put)?;
        Ok(Region { id, key: Key::from_slice(&id.to_le_bytes()) })
    }

    fn deregister(&mut self, region: Region) {
        self.network.lock().deregister(region.id);
    }

    fn open(&mut self) -> Result<(Link, Vec<u8>)> {
        self.links.push(None);
        Ok((Link(self.links.len() as u32 - 1), self.rank.to_le_bytes().into()))
    }

    fn connect(&mut self, link: Link, address: &[u8]) -> Result<()> {
        let rank = address.try_into().map(PeerId::from_le_bytes);
        let rank = rank.map_err(|_| Error::Unreachable("its address is malformed".into()))?;
        let is_in_reach = rank == self.rank || self.network.lock().nics_reach_each_other();
        self.links[link.0 as usize] = is_in_reach.then_some(rank);
        Ok(())
    }

    unsafe fn start(&mut self, link: Link, atomic: &Atomic, cookie: u64) -> Result<(), Full> {
        assert!(self.can.has(atomic.bytes, atomic.op), "the NIC has the operation");
        let mut network = self.network.lock();
        network.admit(self.rank)?;
        let other_end = self.links[link.0 as usize];
        let owner = other_end.unwrap_or(self.rank);
        let arrival_ns = network.now_ns + network.flight_ns(self.rank, owner);
        let nic = &mut network.ranks[owner as usize].nic;
        let at_ns = arrival_ns.max(nic.busy_until_ns);
        nic.busy_until_ns = at_ns + UPDATE_NS + 1;
        let next = match other_end {
            Some(_) => Step::Read,
            None => Step::Reply(Err(Error::Unreachable("its NIC is out of reach".into()))),
        };
        let event = AtomicEvent { owner, atomic: atomic.clone(), cookie, next };
        network.schedule(at_ns, self.rank, Event::Atomic(Box::new(event)));
        Ok(())
    }

    fn poll(&mut self, report: &mut dyn FnMut(u64, Result<u64>)) {
        let ended = std::mem::take(&mut self.network.lock().ranks[self.rank as usize].nic.ended);
        ended.into_iter().for_each(|(cookie, result)| report(cookie, result));
    }
}

impl State {
    /// Takes an operation of `origin` one step on.
    pub(super) fn advance_atomic(&mut self, origin: PeerId, mut event: Box<AtomicEvent>) {
        let (owner, atomic) = (event.owner, &event.atomic);
        let (delay_ns, next) = match event.next {
            Step::Reply(result) => {
                self.vacate(origin);
                return self.ranks[origin as usize].nic.ended.push((event.cookie, result));
            }
            _ if self.ranks[owner as usize].dead => (0, Step::Reply(Err(super::killed()))),
            Step::Read => match self.word(atomic) {
                // SAFETY: the word lies in a region, which was lent, and is aligned.
                Ok(word) => (UPDATE_NS, Step::Write(unsafe { load(word, atomic.bytes) })),
                Err(error) => (0, Step::Reply(Err(error))),
            },
            Step::Write(old) => {
                if let (Ok(word), Some(new)) = (self.word(atomic), updated(atomic, old)) {
                    // SAFETY: as above.
                    unsafe { store(word, atomic.bytes, new) };
                }
                self.ranks[owner as usize].nic.remote_operations += u64::from(owner != origin);
                (self.flight_ns(owner, origin), Step::Reply(Ok(old)))
            }
        };
        event.next = next;
        self.schedule(self.now_ns + delay_ns, origin, Event::Atomic(event));
    }

    fn word(&self, atomic: &Atomic) -> Result<*mut u8> {
        let (region, _) = self.region(&atomic.key)?;
        assert!(atomic.offset + atomic.bytes <= region.0.len(), "a word lies within its region");
        let word = region.0.cast::<u8>().wrapping_add(atomic.offset);
        assert!(word.addr().is_multiple_of(atomic.bytes), "a word is aligned");
        Ok(word)
    }
}

/// What the NIC writes. A compare-and-swap that fails writes the old value back, as a real one may.
fn updated(&Atomic { op, operand, expected, .. }: &Atomic, old: u64) -> Option<u64> {
    Some(match op {
        AtomicOp::Load => return None,
        AtomicOp::CompareAndSwap if old != expected => old,
        AtomicOp::CompareAndSwap | AtomicOp::Swap => operand,
        AtomicOp::Add => old.wrapping_add(operand),
        AtomicOp::And => old & operand,
        AtomicOp::Or => old | operand,
        AtomicOp::Xor => old ^ operand,
    })
}

/// # Safety
/// `word` is valid and aligned for `bytes`.
unsafe fn load(word: *mut u8, bytes: usize) -> u64 {
    // SAFETY: the caller vouches for the word.
    unsafe { if bytes == 4 { word.cast::<u32>().read().into() } else { word.cast::<u64>().read() } }
}

/// # Safety
/// As for [`load`].
unsafe fn store(word: *mut u8, bytes: usize, value: u64) {
    // SAFETY: the caller vouches for the word.
    unsafe {
        if bytes == 4 {
            word.cast::<u32>().write(value as u32)
        } else {
            word.cast::<u64>().write(value)
        }
    }
}
