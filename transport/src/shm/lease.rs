//! Which sender holds each lane of a segment.
//!
//! ```text
//! free -> offered -> held -> recalled -> returned -> free
//!         offered -> offered, to another sender, if the first has not accepted
//!         offered -> returned, if the sender has ended
//! ```
//!
//! The receiver offers, recalls and frees; the sender accepts and returns. On a host with a lane
//! for every rank, a sender goes from free to held as it connects. A sender may also return a lane
//! that was not recalled. The receiver never takes a lane from a living sender, which may be
//! suspended in the middle of a record.

use std::sync::atomic::Ordering::{AcqRel, Acquire, Release};

use super::atomic::AtomicU64;
use crate::PeerId;

/// How many lanes a segment has.
pub const LANES: usize = 16;

#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum Lease {
    Free,
    Offered(PeerId),
    Held(PeerId),
    Recalled(PeerId),
    /// The sender writes no more. The lane may still have records to read.
    Returned(PeerId),
}

impl Lease {
    pub fn sender(self) -> Option<PeerId> {
        match self {
            Self::Free => None,
            Self::Offered(id) | Self::Held(id) | Self::Recalled(id) | Self::Returned(id) => {
                Some(id)
            }
        }
    }

    fn encode(self) -> u64 {
        let state = match self {
            Self::Free => 0,
            Self::Offered(_) => 1,
            Self::Held(_) => 2,
            Self::Recalled(_) => 3,
            Self::Returned(_) => 4,
        };
        state << 32 | u64::from(self.sender().unwrap_or(0))
    }

    fn decode(word: u64) -> Self {
        let sender = word as PeerId;
        match word >> 32 {
            0 => Self::Free,
            1 => Self::Offered(sender),
            2 => Self::Held(sender),
            3 => Self::Recalled(sender),
            _ => Self::Returned(sender),
        }
    }
}

/// The lease of each lane, in shared memory.
#[repr(C)]
pub struct Leases([AtomicU64; LANES]);

impl Leases {
    pub fn get(&self, lane: usize) -> Lease {
        Lease::decode(self.0[lane].load(Acquire))
    }

    /// Returns false, and changes nothing, if the lease is not `from`.
    pub fn change(&self, lane: usize, from: Lease, to: Lease) -> bool {
        self.0[lane].compare_exchange(from.encode(), to.encode(), AcqRel, Acquire).is_ok()
    }

    /// Returns the lane, if `sender` holds it.
    pub fn give_back(&self, lane: usize, sender: PeerId) {
        // In this order, a recall between the two attempts is not missed.
        _ = self.change(lane, Lease::Held(sender), Lease::Returned(sender))
            || self.change(lane, Lease::Recalled(sender), Lease::Returned(sender));
    }

    /// For the receiver, to return the lane of a sender that has ended, or to free a returned lane.
    pub fn set(&self, lane: usize, lease: Lease) {
        self.0[lane].swap(lease.encode(), Release);
    }

    /// The first lane whose lease is `wanted`.
    pub fn find(&self, wanted: Lease) -> Option<usize> {
        self.0.iter().position(|word| word.load(Acquire) == wanted.encode())
    }

    /// Whether `sender` has a lane, in any state.
    pub fn has_lane(&self, sender: PeerId) -> bool {
        (0..LANES).any(|lane| self.get(lane).sender() == Some(sender))
    }
}
