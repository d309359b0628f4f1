//! The shared file pointer.
//!
//! Its position is an *origin*, which only collective calls change, plus all the etypes that ranks
//! have ever *claimed* in independent accesses. That sum is a counter, in memory that all ranks map
//! or else at the file's server. A collective call adds up the ranks' own counts instead, and never
//! touches the counter.

use std::num::Wrapping;
use std::sync::atomic::AtomicI64;
use std::sync::atomic::Ordering::Relaxed;

use parking_lot::Mutex;
use weft_core::Result;

use crate::server::FileServer;
use weft_comm::Comm;
use weft_comm::summary::summarize;
use weft_transport::shm::Mapping;

/// One rank's state of the shared pointer. Its sums wrap, since only their differences matter.
pub struct SharedPointer {
    counter: Option<MappedCounter>,
    state: Mutex<State>,
}

struct State {
    origin: i64,
    /// The etypes that this rank has claimed.
    claimed: i64,
}

/// A counter in memory that rank 0 has allocated and all ranks map.
pub struct MappedCounter(Mapping);

impl MappedCounter {
    /// All ranks of `comm` call it, and are on one host. It is `None` on all if any cannot map the memory.
    pub async fn new(comm: &Comm) -> Option<Self> {
        let broker = comm.worker().with(|engine| engine.broker());
        let allocate = || Mapping::shared(&broker, size_of::<AtomicI64>()).ok();
        let allocated = if comm.rank() == 0 { allocate() } else { None };
        let handle = allocated.as_ref().map(|(_, handle, _)| *handle);
        let handle = summarize(&comm.next_coll(), handle, Option::or).await.ok()??;
        // The export must last until all ranks have attached.
        let (mapping, _export) = match allocated {
            Some((mapping, _, export)) => (Some(mapping), Some(export)),
            None => (Mapping::attach(&broker, handle, || comm.loss_of(0).is_some()).ok(), None),
        };
        let are_mapped =
            summarize(&comm.next_coll(), mapping.is_some(), |a, b| a && b).await.ok()?;
        mapping.filter(|_| are_mapped).map(Self)
    }

    fn add(&self, amount: i64) -> i64 {
        // SAFETY: the mapping begins a page, lasts as long as `self`, and is only used atomically.
        unsafe { AtomicI64::from_ptr(self.0.start().cast()) }.fetch_add(amount, Relaxed)
    }
}

impl SharedPointer {
    pub fn new(counter: Option<MappedCounter>, position: i64) -> Self {
        Self { counter, state: Mutex::new(State { origin: position, claimed: 0 }) }
    }

    /// Moves the pointer over `etypes`, and returns where it was.
    pub async fn claim(&self, server: &FileServer, etypes: i64) -> Result<i64> {
        let before = match &self.counter {
            Some(counter) => Ok(counter.add(etypes)),
            None => server.add(etypes).await,
        };
        let before = before.map_err(|error| error.within("for the shared pointer"))?;
        let mut state = self.state.lock();
        state.claimed = state.claimed.wrapping_add(etypes);
        Ok(state.origin.wrapping_add(before))
    }

    /// The etypes that this rank has claimed, which it tells the others in a collective call.
    pub fn claimed(&self) -> Wrapping<i64> {
        Wrapping(self.state.lock().claimed)
    }

    /// Moves the pointer in a collective call, and returns where it was. `sum` is what all ranks
    /// have [`claimed`](Self::claimed), and `to` gives the new position from the old. All ranks pass
    /// the same.
    pub fn relocate(
        &self,
        Wrapping(sum): Wrapping<i64>,
        to: impl FnOnce(i64) -> Result<i64>,
    ) -> Result<i64> {
        let mut state = self.state.lock();
        let position = state.origin.wrapping_add(sum);
        state.origin = to(position)?.wrapping_sub(sum);
        Ok(position)
    }
}
