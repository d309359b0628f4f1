//! The atomic operations that a transport's NIC may offer.
//!
//! A NIC's atomics are atomic only against those that the same NIC performs. A CPU's store, or another NIC's
//! atomic, can fall between the NIC's read and its write.

use serde::{Deserialize, Serialize};

use crate::{Full, Key, Link, Region, Result};

/// What an atomic operation does to a word. Each returns what the word held before.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum AtomicOp {
    /// Only reads the word. It never writes, so it cannot undo a CPU's store.
    Load,
    /// Stores the operand if the word equals [`Atomic::expected`].
    CompareAndSwap,
    /// Stores the operand.
    Swap,
    /// Adds the operand, and wraps around.
    Add,
    /// Bitwise and.
    And,
    /// Bitwise or.
    Or,
    /// Bitwise exclusive or.
    Xor,
}

impl AtomicOp {
    /// All operations.
    pub const ALL: [Self; 7] =
        [Self::Load, Self::CompareAndSwap, Self::Swap, Self::Add, Self::And, Self::Or, Self::Xor];
}

/// The operations that a NIC has on words of 4 and of 8 bytes.
#[derive(Clone, Copy, Debug, PartialEq, Eq, Serialize, Deserialize)]
pub struct AtomicCapabilities([u8; 2]);

impl AtomicCapabilities {
    const WORD_BYTES: [usize; 2] = [4, 8];

    /// The operations for which `has(bytes, op)` is true. A word size counts only if it has a load and a
    /// compare-and-swap, from which any other operation can be made.
    pub fn new(has: impl Fn(usize, AtomicOp) -> bool) -> Self {
        Self(Self::WORD_BYTES.map(|bytes| {
            let is_usable = has(bytes, AtomicOp::Load) && has(bytes, AtomicOp::CompareAndSwap);
            let ops = AtomicOp::ALL.into_iter().filter(|&op| is_usable && has(bytes, op));
            ops.fold(0, |set, op| set | 1 << op as u8)
        }))
    }

    /// Whether the NIC has `op` on words of `bytes`.
    pub fn has(self, bytes: usize, op: AtomicOp) -> bool {
        let set = Self::WORD_BYTES.iter().position(|&it| it == bytes).map(|at| self.0[at]);
        set.is_some_and(|set| set & 1 << op as u8 != 0)
    }

    /// Whether the NIC has no operation at all.
    pub fn is_empty(self) -> bool {
        self.0 == [0; 2]
    }
}

/// One atomic operation on a word of a peer's region. A word of 4 bytes is the low half of each number.
#[derive(Clone, Debug)]
pub struct Atomic {
    /// An operation that the NICs at both ends have.
    pub op: AtomicOp,
    /// The word's size: 4 or 8.
    pub bytes: usize,
    /// What to add, store or combine.
    pub operand: u64,
    /// What a compare-and-swap compares the word with.
    pub expected: u64,
    /// The key from the peer's [`Atomics::register`].
    pub key: Key,
    /// Where the word lies in that region. Its address is a multiple of its size.
    pub offset: usize,
}

impl Atomic {
    /// Reads a word.
    pub fn load(bytes: usize, key: Key, offset: usize) -> Self {
        Self { op: AtomicOp::Load, bytes, operand: 0, expected: 0, key, offset }
    }
}

/// A NIC's atomic operations, with regions and links of their own. So a job that does not use them pays
/// nothing for them.
///
/// One NIC performs all the operations on a region, and the region's owner need not poll for that. Operations
/// that are in flight together have no order. A link lasts as long as this object.
pub trait Atomics: Send {
    /// What the NIC can do.
    fn capabilities(&self) -> AtomicCapabilities;

    /// What carries the operations, in words, with the device.
    fn carrier(&self) -> String;

    /// Opens `memory`, which is not empty, to atomic operations.
    ///
    /// # Safety
    /// `memory` stays mapped and writable until the region is deregistered.
    unsafe fn register(&mut self, memory: *mut [u8]) -> Result<Region>;

    /// Closes a region.
    fn deregister(&mut self, region: Region);

    /// Makes this end of a new link. Returns it with the address for the other end's
    /// [`connect`](Self::connect). Both ends may be in one process.
    fn open(&mut self) -> Result<(Link, Vec<u8>)>;

    /// Connects this end of a link. The link can be used once both ends have done so, but only an operation
    /// shows whether the NICs reach each other.
    fn connect(&mut self, link: Link, address: &[u8]) -> Result<()>;

    /// Starts an operation. A later poll reports its end or its failure with `cookie`, exactly once.
    ///
    /// # Safety
    /// The word lies within a region that the peer keeps registered until that report.
    unsafe fn start(&mut self, link: Link, atomic: &Atomic, cookie: u64) -> Result<(), Full>;

    /// Reports the operations that have ended, each with what its word held before. Nothing wakes a sleeper
    /// for them.
    fn poll(&mut self, report: &mut dyn FnMut(u64, Result<u64>));
}
