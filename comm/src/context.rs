//! Context ids, which keep the messages of communicators apart.
//!
//! A new id is a hash of its parent's id and of a number that the parent never uses twice. So
//! making one takes no agreement and no lock, and no id is reused. Two of a process's n
//! communicators collide with a probability of about n² / 2⁶², which is 2 in a billion for 100,000.

use std::ops::Range;

use weft_collectives::Team;
use weft_core::Context;

/// The block of contexts of one communicator.
#[derive(Clone, Copy, Debug, PartialEq, Eq, PartialOrd, Ord)]
pub struct Contexts(Context);

/// How many contexts a communicator has: one for point-to-point, those of three teams, and one for
/// checks.
const BLOCK: Context = (2 + 3 * Team::CONTEXTS).next_power_of_two();

impl Contexts {
    /// Of `MPI_COMM_WORLD`.
    pub const WORLD: Self = Self(0);
    /// Of `MPI_COMM_SELF`.
    pub const ALONE: Self = Self(BLOCK);
    /// For the ranks of a host, which tell each other at the start where they are bound.
    pub const LOCATIONS: Self = Self(2 * BLOCK);
    /// For the barriers that end a job.
    pub const FINALIZE: Self = Self(3 * BLOCK);
    /// Stands in for the parent of the communicators that are made from a group.
    pub const GROUPS: Self = Self(4 * BLOCK);

    /// The contexts of the child that the collective call `serial` makes. Those of consecutive
    /// calls are adjacent, so that any number of freed children is one range to remember.
    #[must_use]
    pub fn made_by_call(self, serial: u64) -> Self {
        Self(self.child(u64::MAX / 8).0.wrapping_add(serial.wrapping_mul(BLOCK)))
    }

    /// All context ids of the block.
    pub fn range(self) -> Range<Context> {
        self.0..self.0.saturating_add(BLOCK)
    }

    /// Whether this block is one of the constants above.
    pub fn are_predefined(self) -> bool {
        self <= Self::GROUPS
    }

    /// Another block, which is different for each `serial`.
    #[must_use]
    pub fn child(self, serial: u64) -> Self {
        Self::from_word(mix(mix(self.0).wrapping_add(serial) ^ self.0.rotate_left(32)))
    }

    /// Stands in for the parent of the contexts of partitioned operations.
    #[must_use]
    pub fn partitioned(self) -> Self {
        self.child(u64::MAX / 4)
    }

    /// The contexts of the communicator that the agreement `serial` has made of all but the `dead`. A process that has
    /// died since may have had another decision, and its messages must not reach the survivors' communicator.
    #[must_use]
    pub fn shrunk(self, serial: u64, dead: &rangemap::RangeSet<u32>) -> Self {
        let runs = dead.iter().map(|run| u64::from(run.start) << 32 | u64::from(run.end));
        runs.fold(self.child(u64::MAX / 16).child(serial), Self::child)
    }

    /// The first context id of the block, which identifies the block to other processes.
    pub fn to_word(self) -> u64 {
        self.0
    }

    /// The block's number, which grows by one with each call of the parent.
    pub(crate) fn number(self) -> u64 {
        self.0 / BLOCK
    }

    /// The block that holds the context id `word`.
    pub fn from_word(word: u64) -> Self {
        Self(word / BLOCK * BLOCK)
    }

    /// For sends and receives.
    #[inline(always)]
    pub fn point_to_point(self) -> Context {
        self.0
    }

    /// For collective operations.
    pub fn collectives(self) -> Context {
        self.0 + 1
    }

    /// For a subgroup that makes a communicator of its own. Windows and files use it for their
    /// servers' replies.
    pub fn subgroups(self) -> Context {
        self.collectives() + Team::CONTEXTS
    }

    /// For the pairing of partitioned operations. It is the subgroup team's context for a remote
    /// group, which no subgroup has.
    pub fn pairings(self) -> Context {
        self.subgroups() + 1
    }

    /// For the leaders of two groups that are being joined.
    pub fn leaders(self) -> Context {
        self.subgroups() + Team::CONTEXTS
    }

    /// For the ranks of both groups, which compare their collective calls.
    pub fn checks(self) -> Context {
        self.leaders() + Team::CONTEXTS
    }

    /// The contexts whose operations need every rank, and which a loss therefore revokes.
    pub fn of_all_ranks(self) -> [Context; 3] {
        [self.collectives(), self.collectives() + 1, self.checks()]
    }
}

/// A hash that is the same in every version and on every host. It is not meant to resist an
/// attacker.
pub fn hash(bytes: &[u8]) -> u64 {
    bytes.iter().fold(0, |hash, &byte| mix(hash ^ u64::from(byte)))
}

/// One step of SplitMix64: a bijection in which every bit moves every other.
fn mix(word: u64) -> u64 {
    let word = word.wrapping_add(0x9e37_79b9_7f4a_7c15);
    let word = (word ^ word >> 30).wrapping_mul(0xbf58_476d_1ce4_e5b9);
    let word = (word ^ word >> 27).wrapping_mul(0x94d0_49bb_1331_11eb);
    word ^ word >> 31
}
