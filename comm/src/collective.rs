//! Collective calls. Each method checks its arguments and returns a [`Call`], which can then be
//! run, started or made persistent.

use std::sync::Arc;

use weft_collectives::allreduce::Allreduce;
use weft_collectives::barrier::Barrier;
use weft_collectives::bcast::Bcast;
use weft_collectives::reduce::{Op, Reducer};
use weft_collectives::{Coll, Collective};
use weft_core::{Data, Rank, Request, Result, Tag, error};

use crate::{Comm, Persistent};

/// A collective operation that has not begun.
#[must_use = "run it, start it or make it persistent"]
pub struct Call<'a, C> {
    comm: &'a Comm,
    collective: C,
}

impl<C: Collective> Call<'_, C> {
    /// Runs it to its end.
    #[inline]
    pub fn run(self) -> Result<()> {
        let coll = self.comm.coll(self.comm.next_collective_tag());
        self.comm.endpoint().block_on(self.collective.run(&coll))
    }

    /// Starts it.
    pub fn start(self) -> Request {
        self.comm.spawn(self.comm.next_collective_tag(), Box::new(self.collective))
    }

    /// Makes it persistent.
    pub fn persist(self) -> Persistent {
        let (comm, collective) = (self.comm.clone(), Arc::new(self.collective));
        let tag = comm.next_collective_tag();
        Persistent::new(move || Ok(comm.spawn(tag, Arc::clone(&collective))))
    }
}

impl Comm {
    /// No rank leaves before all have come.
    pub fn barrier(&self) -> Call<'_, impl Collective + use<>> {
        Call { comm: self, collective: Barrier }
    }

    /// Gives every rank the `data` of `root`.
    #[inline]
    pub fn bcast(&self, data: Data, root: Rank) -> Result<Call<'_, impl Collective + use<>>> {
        Ok(Call { comm: self, collective: Bcast { data, root: self.root(root)? } })
    }

    /// Gives every rank the reduction of all ranks' data: `mine`, or with `None`, `result` itself.
    #[inline]
    pub fn allreduce(
        &self,
        mine: Option<Data>,
        result: Data,
        op: &Op,
    ) -> Result<Call<'_, impl Collective + use<>>> {
        let reducer = Reducer::new(op, result.datatype())?;
        let mine = mine.unwrap_or_else(|| result.clone());
        if mine.bytes() != result.bytes() {
            let (given, wanted) = (mine.count(), result.count());
            return Err(error!(
                Count,
                "{given} elements cannot be reduced into {wanted}: pass as many"
            ));
        }
        Ok(Call { comm: self, collective: Allreduce { mine, result, reducer } })
    }

    fn root(&self, root: Rank) -> Result<usize> {
        let last = self.size() - 1;
        if root > last {
            return Err(error!(Root, "the root is {}: use a rank from 0 to {last}", root as i32));
        }
        Ok(root as usize)
    }

    fn coll(&self, tag: Tag) -> Coll<'_> {
        Coll::new(self.endpoint(), self.team(), tag)
    }

    fn spawn<C: Collective>(
        &self,
        tag: Tag,
        collective: impl AsRef<C> + Send + 'static,
    ) -> Request {
        let comm = self.clone();
        self.endpoint().spawn(async move { collective.as_ref().run(&comm.coll(tag)).await.into() })
    }
}
