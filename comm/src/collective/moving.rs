//! The collectives that move data and leave it as it is.

use weft_collectives::allgather::Allgather;
use weft_collectives::alltoall::Alltoall;
use weft_collectives::barrier::Barrier;
use weft_collectives::bcast::Bcast;
use weft_collectives::gather::Gather;
use weft_collectives::scatter::Scatter;
use weft_collectives::{Blocks, Root, Sizes};
use weft_core::{Class, Data, Error, Result, error};

use super::Call;
use crate::Comm;

impl Comm {
    /// No rank leaves before all have come.
    #[inline]
    pub fn barrier(&self) -> Call<'_, Barrier> {
        self.call(Barrier)
    }

    /// Gives every rank the `data` of `root`.
    #[inline]
    pub fn bcast(&self, data: Data, root: Root) -> Result<Call<'_, Bcast>> {
        self.role(root).map(|_| self.call(Bcast { data, root }))
    }

    /// Puts each rank's data in that rank's block at the root.
    pub fn gather(
        &self,
        mine: Option<Data>,
        all: Blocks,
        sizes: Sizes,
        root: Root,
    ) -> Result<Call<'_, Gather>> {
        let mine = self.rooted_block(mine, &all, root, sizes, Flow::ToBlocks)?;
        Ok(self.call(Gather { mine, all, root, sizes }))
    }

    /// Gives each rank its block of the root's data.
    pub fn scatter(
        &self,
        all: Blocks,
        mine: Option<Data>,
        sizes: Sizes,
        root: Root,
    ) -> Result<Call<'_, Scatter>> {
        let mine = self.rooted_block(mine, &all, root, sizes, Flow::FromBlocks)?;
        Ok(self.call(Scatter { all, mine, root, sizes }))
    }

    /// Puts each rank's data in that rank's block on all ranks. The blocks are of one type.
    pub fn allgather(&self, mine: Option<Data>, all: Blocks) -> Result<Call<'_, Allgather>> {
        let mine = self.own_block(mine, &all, Sizes::Varying, Flow::ToBlocks)?;
        Ok(self.call(Allgather { mine, all }))
    }

    /// Gives each rank its block of every rank's data.
    pub fn alltoall(
        &self,
        outgoing: Option<Blocks>,
        incoming: Blocks,
        sizes: Sizes,
    ) -> Result<Call<'_, Alltoall>> {
        let peers = self.peer_count() as usize;
        outgoing.iter().try_for_each(|blocks| require_blocks(blocks, peers))?;
        let to_self = |blocks: &Blocks| {
            if self.is_inter() { Data::EMPTY } else { blocks.get(self.rank() as usize) }
        };
        self.own_block(outgoing.as_ref().map(to_self), &incoming, sizes, Flow::ToBlocks)?;
        Ok(self.call(Alltoall { outgoing, incoming, sizes }))
    }

    fn rooted_block(
        &self,
        mine: Option<Data>,
        all: &Blocks,
        root: Root,
        sizes: Sizes,
        flow: Flow,
    ) -> Result<Data> {
        if self.role(root)?.is_root {
            return self.own_block(mine, all, sizes, flow);
        }
        mine.ok_or_else(|| {
            let only_root = || error!(Buffer, "only the root may pass MPI_IN_PLACE: pass a buffer");
            self.allow_in_place().err().unwrap_or_else(only_root)
        })
    }

    /// This rank's data: `mine`, or with `MPI_IN_PLACE`, its block of `all`. Fails if `mine` does
    /// not match the block.
    fn own_block(
        &self,
        mine: Option<Data>,
        all: &Blocks,
        sizes: Sizes,
        flow: Flow,
    ) -> Result<Data> {
        require_blocks(all, self.peer_count() as usize)?;
        let block = || all.get(self.rank() as usize);
        let Some(mine) = mine else { return self.allow_in_place().map(|()| block()) };
        if self.is_inter() {
            return Ok(mine);
        }
        let (sent, due) = match flow {
            Flow::ToBlocks => (mine.bytes(), block().bytes()),
            Flow::FromBlocks => (block().bytes(), mine.bytes()),
        };
        let fits = sent == due || (sent < due && sizes == Sizes::AtMost);
        if fits { Ok(mine) } else { Err(mismatch(sent, due)) }
    }
}

#[derive(Clone, Copy)]
enum Flow {
    ToBlocks,
    FromBlocks,
}

pub(super) fn require_blocks(blocks: &Blocks, wanted: usize) -> Result<()> {
    match blocks.count() {
        given if given == wanted => Ok(()),
        given => {
            Err(error!(Count, "there are {given} blocks for {wanted} ranks: pass one for each"))
        }
    }
}

#[cold]
fn mismatch(sent: usize, due: usize) -> Error {
    let class = if sent > due { Class::Truncate } else { Class::Count };
    let remedy = "pass matching counts and types";
    Error::new(
        class,
        format_args!("this rank sends itself {sent} bytes where {due} are due: {remedy}"),
    )
}
