//! Reduce-scatter by an allreduce with recursive doubling.

use weft_core::{Data, Result};

use crate::allreduce::recursive_doubling;
use crate::op::Reducer;
use crate::reduce::Reduction;
use crate::{Blocks, Coll};

/// Every rank reduces all the data, and keeps its own block. Unlike recursive halving, this also works for an
/// operation that does not commute.
///
/// Cost: that of recursive doubling, with n bytes of scratch.
pub async fn run(coll: &Coll<'_>, parts: &Blocks, result: &Data, reducer: &Reducer) -> Result<()> {
    let (scratch, totals) = parts.scratch_like()?;
    let mine = parts.span(0..coll.size());
    let reduction = Reduction { mine, result: scratch.clone(), reducer: reducer.clone() };
    recursive_doubling::run(coll, &reduction).await?;
    result.copy_from(&totals.get(coll.rank()));
    Ok(())
}
