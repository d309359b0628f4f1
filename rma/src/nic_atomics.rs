//! Windows whose atomic accesses are made by the target's NIC.
//!
//! A NIC's atomics are not atomic against a CPU's, or against another NIC's. So in such a window no CPU ever
//! updates a *word*: an aligned element of a predefined type whose size the NICs handle. That holds for every
//! operation and every origin, the target included. An operation that the NIC lacks is a loop of
//! compare-and-swaps.
//!
//! | Atomic access | Path |
//! | --- | --- |
//! | One word | From the origin's NIC to the target's |
//! | Any other, or one word if those NICs do not reach each other | To the target's server, which has its own NIC update the words, and updates other elements itself |
//!
//! Results are thus right whatever the hints say. The hints tell only whether this is the faster way, since many
//! words take a round trip each.

use serde::{Deserialize, Serialize};
use weft_collectives::op::Builtin;
use weft_comm::Info;
use weft_core::datatype::{Family, Predefined, Stripe};
use weft_core::{Buffer, Rank, Result};
use weft_transport::{Atomic, AtomicCapabilities, AtomicOp, Key, Region};

use crate::channel::WindowChannel;
use crate::remote::RmaPacket;
use crate::stream::Access;
use crate::update::{Change, Element, TargetUpdate};
use crate::{Shared, WindowMemory};

/// The hints of MPICH and of Open MPI that count when a window is made.
pub const PEER_HINTS: [&str; 2] = ["accumulate_max_bytes", "acc_single_intrinsic"];

const MAX_WORD_BYTES: usize = 8;
/// Room for the reply to a `Connect`. No transport's address takes as much.
const LONGEST_ADDRESS_BYTES: usize = 1 << 10;

/// What the ranks of a window have agreed on.
#[derive(Clone, Copy, Serialize, Deserialize)]
pub struct NicAtomics {
    can: AtomicCapabilities,
}

/// Whether a rank's hints and its part call for the NIC's atomics.
#[derive(Clone, Copy, PartialEq, Eq, Serialize, Deserialize)]
pub enum Preference {
    /// The hints say that accumulates are of single elements.
    Hinted,
    /// The part is one element of this size, such as a counter, so no access can be longer.
    OneWord(usize),
    /// The part is empty.
    Indifferent,
    Cpu,
}

/// What a rank's NIC can do for a window, and the key of the rank's part.
pub type Offer = (NicAtomics, Key);

impl Preference {
    pub fn new(memory: WindowMemory, unit_bytes: usize, hints: &Info) -> Self {
        let [max_bytes, single_intrinsic] = PEER_HINTS;
        let limit = |key| hints.parse::<usize>(key).filter(|&bytes| bytes > 0);
        let longest = limit("mpi_accumulate_granularity").or_else(|| limit(max_bytes));
        let is_single = hints.parse(single_intrinsic) == Some(true);
        let (start, bytes) = match memory {
            WindowMemory::Given(memory) => (memory.addr(), memory.len()),
            WindowMemory::Allocated(bytes) => (0, bytes),
            // A shared window is on one host, and only the target knows a dynamic one's regions.
            WindowMemory::Shared(_) | WindowMemory::Dynamic => return Self::Cpu,
        };
        let is_one_word = matches!(bytes, 4 | 8) && [1, bytes].contains(&unit_bytes);
        // Origins tell from a word's offset whether it is aligned.
        let is_aligned = bytes == 0 || start.is_multiple_of(if bytes < 8 { 4 } else { 8 });
        match longest {
            _ if !is_aligned => Self::Cpu,
            Some(..=MAX_WORD_BYTES) => Self::Hinted,
            Some(_) => Self::Cpu,
            None if is_single => Self::Hinted,
            None if is_one_word => Self::OneWord(bytes),
            None if bytes == 0 => Self::Indifferent,
            None => Self::Cpu,
        }
    }

    /// The preference of two sets of ranks together.
    pub fn merge(self, other: Self) -> Self {
        match (self, other) {
            (Self::Cpu, _) | (_, Self::Cpu) => Self::Cpu,
            (Self::OneWord(bytes), Self::OneWord(others)) if bytes != others => Self::Cpu,
            (Self::OneWord(_), _) | (_, Self::Indifferent) => self,
            _ => other,
        }
    }

    /// The word sizes for which a window with this preference should use the NICs. `None` if there are none.
    pub fn word_sizes(self) -> Option<AtomicCapabilities> {
        match self {
            Self::Hinted => Some(AtomicCapabilities::new(|_, _| true)),
            Self::OneWord(only) => Some(AtomicCapabilities::new(|bytes, _| bytes == only)),
            Self::Indifferent | Self::Cpu => None,
        }
    }
}

impl NicAtomics {
    /// Registers this rank's `part`, and checks that the rank can reach it through its own NIC, as its server
    /// must. The region is to be deregistered even if there is no offer.
    ///
    /// # Safety
    /// `part` stays mapped until then.
    pub async unsafe fn offer(
        channel: &WindowChannel,
        wanted: AtomicCapabilities,
        part: SendPart,
    ) -> (Option<Offer>, Option<Region>) {
        let (worker, rank) = (channel.worker(), channel.comm.rank());
        let can = worker.with(|engine| engine.atomic_capabilities());
        let Some(can) = can.map(|can| common(can, wanted)).filter(|it| !it.is_empty()) else {
            return (None, None);
        };
        let Some(bytes) =
            [4, 8].into_iter().find(|&it| it <= part.0.len() && can.has(it, AtomicOp::Load))
        else {
            return (Some((Self { can }, Key::new())), None);
        };
        // SAFETY: the caller makes the same promise.
        let Some(region) = worker.with(|engine| unsafe { engine.register_for_atomics(part.0) })
        else {
            return (None, None);
        };
        let accept =
            async |address: Vec<u8>| worker.with(|engine| engine.accept_atomic_link(&address));
        let works =
            connect(channel, rank, Atomic::load(bytes, region.key.clone(), 0), accept).await;
        (works.then(|| (Self { can }, region.key.clone())), Some(region))
    }

    /// `None` unless both have been offered, and have a word size in common.
    pub fn agree(one: Option<Self>, other: Option<Self>) -> Option<Self> {
        Some(Self { can: common(one?.can, other?.can) }).filter(|it| !it.can.is_empty())
    }

    /// The type of the elements of `update`, if they are words wherever they are aligned.
    fn word_type(&self, update: &TargetUpdate) -> Option<Predefined> {
        let Element::Basic(index) = update.element? else { return None };
        Some(Predefined::ALL[usize::from(index)])
            .filter(|it| self.can.has(it.size(), AtomicOp::Load))
    }
}

impl Shared {
    /// Makes `operation` if it is on one word and the target's NIC is in reach. The caller holds the turn to
    /// send to the target.
    pub(crate) async fn try_nic(
        &self,
        nic: &NicAtomics,
        target: Rank,
        operation: &Access,
    ) -> Option<Result<()>> {
        let &Access { update, bytes, .. } = operation;
        let element = nic.word_type(&update).filter(|it| it.size() == bytes)?;
        let offset = operation.gaps.is_none().then_some(operation.offset)?;
        let offset = Some(offset.cast_unsigned()).filter(|it| it.is_multiple_of(bytes))?;
        let load = Atomic::load(bytes, self.description(target).atomic_key.clone(), offset);
        let accept = async |address| {
            let mut reply = vec![0; LONGEST_ADDRESS_BYTES];
            // SAFETY: no future is dropped with a transfer in flight.
            let room = unsafe { Buffer::from_raw(reply.as_mut_ptr(), reply.len()) };
            let packets = std::iter::once((RmaPacket::Connect(address).encode(), room));
            self.send_all(target, packets, || {}).await.ok()?;
            postcard::from_bytes(&reply).ok().flatten()
        };
        connect(&self.channel, target, load.clone(), accept).await.then_some(())?;

        let mut operand = [0; MAX_WORD_BYTES];
        if update.change != Change::Keep {
            // SAFETY: the operand is read at once.
            unsafe { operation.operand.buffer() }.read(0, &mut operand[..bytes]);
        }
        let old = self.update_word(nic, (target, load), (update, element), &operand[..bytes]).await;
        Some(old.map(|old| {
            if update.fetches {
                // SAFETY: `old` outlives the copy, which only reads it.
                let old = unsafe { Buffer::from_raw(old.as_ptr(), bytes) };
                operation.fetched.slice(0..bytes).copy_from(&old);
            }
        }))
    }

    /// As [`apply`](Self::apply), but the words are updated by this rank's NIC.
    pub(crate) async fn apply_by_nic(
        &self,
        nic: &NicAtomics,
        update: TargetUpdate,
        stripes: &[Stripe],
        operands: &[u8],
    ) -> Result<Vec<u8>> {
        let Some(element) = nic.word_type(&update) else {
            return self.apply(update, stripes, operands);
        };
        let (rank, bytes) = (self.channel.comm.rank(), element.size());
        let (mut operands, mut fetched) = (operands.chunks(bytes), Vec::new());
        let mut offsets = Vec::new();
        for stripe in stripes {
            offsets.extend(
                stripe.offsets().flat_map(|at| (at..at + stripe.len.cast_signed()).step_by(bytes)),
            );
        }
        for offset in offsets {
            let operand = operands.next().unwrap_or_default();
            if offset.cast_unsigned().is_multiple_of(bytes) {
                let load = Atomic::load(
                    bytes,
                    self.description(rank).atomic_key.clone(),
                    offset.cast_unsigned(),
                );
                let old = self.update_word(nic, (rank, load), (update, element), operand).await?;
                fetched.extend(old[..bytes].iter().filter(|_| update.fetches));
            } else {
                let stripe = Stripe { offset, len: bytes, stride: 0, count: 1 };
                fetched.extend(self.apply(update, &[stripe], operand)?);
            }
        }
        Ok(fetched)
    }

    /// Updates the word that `load` reads, and returns its old bytes.
    async fn update_word(
        &self,
        nic: &NicAtomics,
        (target, load): (Rank, Atomic),
        (update, element): (TargetUpdate, Predefined),
        operand: &[u8],
    ) -> Result<[u8; MAX_WORD_BYTES]> {
        let bytes = load.bytes;
        let perform = |op, operand, expected| {
            perform(&self.channel, target, Atomic { op, operand, expected, ..load.clone() })
        };
        let native = native_op(update.change, element).filter(|&op| nic.can.has(bytes, op));
        if let Some(op) = native {
            let expected = match &update.change {
                Change::ReplaceIfEqual(expected) => number(&expected[..bytes]),
                _ => 0,
            };
            return perform(op, number(operand), expected).await.map(|old| bytes_of(old, bytes));
        }
        let mut old = perform(AtomicOp::Load, 0, 0).await?;
        loop {
            let new = updated(update, operand, old)?;
            // An update that changes nothing took effect when the word was read.
            let found =
                if new == old { old } else { perform(AtomicOp::CompareAndSwap, new, old).await? };
            if found == old {
                return Ok(bytes_of(old, bytes));
            }
            old = found;
        }
    }
}

/// A rank's part of a window, in a form that a future may hold.
pub struct SendPart(pub *mut [u8]);

// SAFETY: the pointer is only given to the NIC.
unsafe impl Send for SendPart {}

/// Whether the link to `target` works. The first call for a target makes the link, for which `accept` gives the
/// target an address and returns its own, and tries `load` on it.
async fn connect(
    channel: &WindowChannel,
    target: Rank,
    load: Atomic,
    accept: impl AsyncFnOnce(Vec<u8>) -> Option<Vec<u8>>,
) -> bool {
    let (worker, peer) = (channel.worker(), channel.peer(target));
    if worker.with(|engine| engine.has_atomic_link(peer)) {
        return true;
    }
    let Some(own) = worker.with(|engine| engine.open_atomic_link(peer)) else { return false };
    let Some(theirs) = accept(own).await else { return false };
    worker.with(|engine| engine.connect_atomic_link(peer, &theirs)).is_some()
        && perform(channel, target, load).await.is_ok()
}

async fn perform(channel: &WindowChannel, target: Rank, atomic: Atomic) -> Result<u64> {
    let (worker, peer, mut old) = (channel.worker(), channel.peer(target), [0; 8]);
    // SAFETY: the range was checked, no rank frees memory during an access, and no future is dropped with an
    // operation in flight.
    let request = worker.with(|engine| unsafe {
        engine.start_atomic(peer, atomic, Buffer::from_raw(old.as_mut_ptr(), old.len()))
    });
    worker.completion(request).await.result()?;
    Ok(u64::from_ne_bytes(old))
}

fn common(one: AtomicCapabilities, other: AtomicCapabilities) -> AtomicCapabilities {
    AtomicCapabilities::new(|bytes, op| one.has(bytes, op) && other.has(bytes, op))
}

/// The one operation of a NIC that makes `change`, if there is one.
fn native_op(change: Change, element: Predefined) -> Option<AtomicOp> {
    match change {
        Change::Keep => Some(AtomicOp::Load),
        Change::Replace => Some(AtomicOp::Swap),
        Change::ReplaceIfEqual(_) => Some(AtomicOp::CompareAndSwap),
        Change::Combine(_) if element.family() != Family::Integer => None,
        Change::Combine(op) => match Builtin::ALL[usize::from(op)] {
            Builtin::Sum => Some(AtomicOp::Add),
            Builtin::BitAnd => Some(AtomicOp::And),
            Builtin::BitOr => Some(AtomicOp::Or),
            Builtin::BitXor => Some(AtomicOp::Xor),
            _ => None,
        },
    }
}

/// What `update` makes of a word that holds `old`.
fn updated(update: TargetUpdate, operand: &[u8], old: u64) -> Result<u64> {
    let (bytes, mut word) = (operand.len(), bytes_of(old, operand.len()));
    // SAFETY: both outlive the call, which only reads the operand.
    let [operand, target] = unsafe {
        [Buffer::from_raw(operand.as_ptr(), bytes), Buffer::from_raw(word.as_mut_ptr(), bytes)]
    };
    TargetUpdate { fetches: false, ..update }.apply(&operand, &target, &Buffer::EMPTY)?;
    Ok(number(&word[..bytes]))
}

/// A word's bytes as a number. An operand that is absent is 0.
fn number(word: &[u8]) -> u64 {
    match word.try_into() {
        Ok(half) => u32::from_ne_bytes(half).into(),
        Err(_) => word.try_into().map_or(0, u64::from_ne_bytes),
    }
}

/// Undoes [`number`], into the first `bytes`.
fn bytes_of(number: u64, bytes: usize) -> [u8; MAX_WORD_BYTES] {
    let mut word = number.to_ne_bytes();
    if bytes == 4 {
        word[..4].copy_from_slice(&(number as u32).to_ne_bytes());
    }
    word
}
