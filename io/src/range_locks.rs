//! The byte ranges that atomic accesses hold or wait for. Locks are granted in the order of their
//! requests.

use std::ops::Range;

use weft_core::{Rank, Tag};

/// Identifies one access: its rank, and the tag of its lock request.
pub type Owner = (Rank, Tag);

#[derive(Default)]
pub struct RangeLocks(Vec<Entry>);

struct Entry {
    owner: Owner,
    bytes: Range<u64>,
    is_exclusive: bool,
    is_held: bool,
}

impl RangeLocks {
    /// Queues a request, and returns whether the lock is granted at once.
    pub fn request(&mut self, owner: Owner, bytes: Range<u64>, is_exclusive: bool) -> bool {
        self.0.push(Entry { owner, bytes, is_exclusive, is_held: false });
        self.try_to_grant(self.0.len() - 1)
    }

    /// Removes the locks and requests of some owners. Returns the owners whose locks are granted as
    /// a result.
    pub fn release(&mut self, is_released: impl Fn(Owner) -> bool) -> Vec<Owner> {
        self.0.retain(|entry| !is_released(entry.owner));
        let granted = Vec::from_iter((0..self.0.len()).filter(|&at| self.try_to_grant(at)));
        granted.into_iter().map(|at| self.0[at].owner).collect()
    }

    fn try_to_grant(&mut self, at: usize) -> bool {
        let (earlier, [entry, ..]) = self.0.split_at_mut(at) else { return false };
        let is_granted = !entry.is_held && !earlier.iter().any(|it| it.conflicts_with(entry));
        entry.is_held |= is_granted;
        is_granted
    }
}

impl Entry {
    fn conflicts_with(&self, other: &Self) -> bool {
        (self.is_exclusive || other.is_exclusive)
            && self.bytes.start < other.bytes.end
            && other.bytes.start < self.bytes.end
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn readers_share_and_a_waiting_writer_is_not_overtaken() {
        let mut locks = RangeLocks::default();
        assert!(locks.request((0, 0), 0..10, false));
        assert!(locks.request((1, 0), 5..15, false));
        assert!(!locks.request((2, 0), 9..12, true));
        assert!(!locks.request((3, 0), 11..12, false));
        assert!(locks.request((4, 0), 15..20, true));
        assert_eq!(locks.release(|(rank, _)| rank == 0), []);
        assert_eq!(locks.release(|(rank, _)| rank == 1), [(2, 0)]);
        assert_eq!(locks.release(|(rank, _)| rank == 2), [(3, 0)]);
    }
}
