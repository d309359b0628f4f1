//! The collectives that reduce. A rank's data and its result are of one type.

use weft_collectives::allreduce::Allreduce;
use weft_collectives::op::{Op, Reducer};
use weft_collectives::reduce::{Reduce, Reduction};
use weft_collectives::reduce_scatter::ReduceScatter;
use weft_collectives::scan::Scan;
use weft_collectives::{BlockBounds, Root};
use weft_core::{Data, Error, Result, error};

use super::Call;
use crate::Comm;

impl Comm {
    /// Gives the root the reduction of all ranks' data. An argument that is not significant on this
    /// rank is empty.
    #[inline(always)]
    pub fn reduce(
        &self,
        mine: Option<Data>,
        result: Data,
        op: Op,
        root: Root,
    ) -> Result<Call<'_, Reduce>> {
        let role = self.role(root)?;
        if mine.is_none() && !role.is_root && !self.is_inter() {
            return Err(error!(Buffer, "only the root may pass MPI_IN_PLACE: pass a buffer"));
        }
        let reduction = self.reduction(mine, result, op)?;
        if role.is_root && role.is_leaf {
            require_count(&reduction.result, reduction.mine.count())?;
        }
        Ok(self.call(Reduce { reduction, root }))
    }

    /// Gives every rank the reduction of all ranks' data.
    #[inline(always)]
    pub fn allreduce(
        &self,
        mine: Option<Data>,
        result: Data,
        op: Op,
    ) -> Result<Call<'_, Allreduce>> {
        // Checked first, so that the reduction is built in its place, and not copied there.
        require_count(&result, mine.as_ref().unwrap_or(&result).count())?;
        Ok(self.call(Allreduce(self.reduction(mine, result, op)?)))
    }

    /// Gives each rank its block of the reduction of all ranks' data. In place, `result` holds all
    /// this rank's data, and the block goes at its start.
    pub fn reduce_scatter(
        &self,
        mine: Option<Data>,
        result: Data,
        bounds: BlockBounds,
        op: Op,
    ) -> Result<Call<'_, ReduceScatter>> {
        let (is_in_place, rank, size) =
            (mine.is_none(), self.rank() as usize, self.size() as usize);
        if bounds.blocks() != size {
            let given = bounds.blocks();
            return Err(error!(
                Count,
                "there are {given} counts for {size} ranks: pass one for each"
            ));
        }
        let mut reduction = self.reduction(mine, result, op)?;
        require_count(&reduction.mine, bounds.of(0..size).end)?;
        let ours = bounds.of(rank..rank + 1).len();
        if is_in_place {
            reduction.result = reduction.mine.slice(0..ours);
        }
        require_count(&reduction.result, ours)?;
        Ok(self.call(ReduceScatter { reduction, bounds }))
    }

    /// Gives each rank the reduction of the data of the ranks before it, and with `is_inclusive`,
    /// of its own. Without that, rank 0 gets no result.
    pub fn scan(
        &self,
        mine: Option<Data>,
        result: Data,
        op: Op,
        is_inclusive: bool,
    ) -> Result<Call<'_, Scan>> {
        self.require_one_group()?;
        let reduction = self.reduction(mine, result, op)?;
        if is_inclusive || self.rank() > 0 {
            require_count(&reduction.result, reduction.mine.count())?;
        }
        Ok(self.call(Scan { reduction, is_inclusive }))
    }

    #[inline(always)]
    fn reduction(&self, mine: Option<Data>, result: Data, op: Op) -> Result<Reduction> {
        let mine = match mine {
            Some(mine) => mine,
            None => self.allow_in_place().map(|()| result.clone())?,
        };
        Ok(Reduction { reducer: Reducer::new(op, mine.datatype())?, mine, result })
    }
}

#[inline(always)]
fn require_count(data: &Data, wanted: usize) -> Result<()> {
    #[cold]
    fn unequal(given: usize, wanted: usize) -> Error {
        error!(
            Count,
            "a buffer of the reduction has {given} elements where {wanted} are due: pass as many"
        )
    }
    if data.count() == wanted { Ok(()) } else { Err(unequal(data.count(), wanted)) }
}
