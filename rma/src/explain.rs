//! Says what a wait on a window is for, in the program's terms, for `weft status` and the report of a deadlock.

use weft_comm::hooks::Explainer;
use weft_core::{Rank, Tag};

use crate::Shared;
use crate::channel::WindowTag;

/// Notes that a thread waits for the lock of a rank, until it is dropped.
pub(crate) struct AwaitedLock<'a>(&'a Shared, Rank);

impl Shared {
    pub(crate) fn note_awaited_lock(&self, rank: Rank) -> AwaitedLock<'_> {
        self.awaited_locks.lock().push(rank);
        AwaitedLock(self, rank)
    }
}

impl Drop for AwaitedLock<'_> {
    fn drop(&mut self) {
        let mut awaited = self.0.awaited_locks.lock();
        let at = awaited.iter().position(|&it| it == self.1);
        awaited.swap_remove(at.expect("it was noted"));
    }
}

impl Explainer for Shared {
    fn awaited_lock(&self) -> Option<Rank> {
        self.awaited_locks.lock().first().copied()
    }

    fn held_locks(&self) -> Vec<Rank> {
        self.targets.locked()
    }

    fn duty(&self, tag: Tag) -> &'static str {
        match tag {
            _ if tag == WindowTag::Posted as Tag => "to call MPI_Win_post",
            _ if tag == WindowTag::Completed as Tag => "to call MPI_Win_complete",
            _ => "to answer an access",
        }
    }
}
