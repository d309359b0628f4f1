//! What a rank keeps of a segment between calls, and how the steps of those calls are stamped.

use super::ring::Ring;
use super::segment::{Segment, Slot, Stamp};
use super::setup::Share;

/// How many bits of a stamp number the steps of a call.
const STEP_BITS: u32 = 22;
/// The slots of a call's steps lie this far apart, which leaves those between to the next calls.
const SLOT_STRIDE: u64 = 17;
/// A rank that never has to wait still advances its other operations after this many algorithms.
const USES_PER_PROGRESS: u32 = 8;

pub struct State {
    pub segment: Segment,
    pub ring: Ring,
    /// The first stamp that no algorithm has had.
    pub next: Stamp,
    /// This rank's own flag.
    pub released: Stamp,
    /// The highest stamp that this rank has posted or released.
    pub reached: Stamp,
    /// Every rank is known to have released the stamps below this.
    pub all_released: Stamp,
    /// The rank that this one last had to wait for.
    pub last_awaited: usize,
    uses: u32,
    _share: Share,
}

impl State {
    pub fn new((segment, _share): (Segment, Share), own: usize) -> Self {
        let (ring, last_awaited) = (Ring::new(), own);
        let (next, released, reached, all_released, uses) = (0, 0, 0, 1, 0);
        Self { segment, ring, next, released, reached, all_released, last_awaited, uses, _share }
    }

    /// The stamp of the next algorithm's first step in the call `serial`, and whether the call has that many `steps` left.
    #[inline(always)]
    pub fn first_stamp(&self, serial: u64, steps: usize) -> (Stamp, bool) {
        // No stamp is 0, which is what a new slot holds.
        let first = self.next.max(serial << STEP_BITS | 1);
        (first, first.saturating_add(steps as u64) >> STEP_BITS == serial)
    }

    /// The slot for the post of `rank` that has `stamp`.
    #[inline(always)]
    pub fn slot(&self, rank: usize, stamp: Stamp) -> &Slot {
        let (serial, step) = (stamp >> STEP_BITS, stamp % (1 << STEP_BITS));
        self.segment.slot(rank, (serial + step * SLOT_STRIDE) as usize)
    }

    /// Counts an algorithm that has ended. Returns whether it is time to advance the rank's other operations.
    #[inline(always)]
    pub fn count_use(&mut self) -> bool {
        self.uses = self.uses.wrapping_add(1);
        self.uses.is_multiple_of(USES_PER_PROGRESS)
    }
}
