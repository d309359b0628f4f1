//! Reduce-scatter by recursive halving.

use weft_core::{Data, Result};

use crate::blocks::ring_ranges;
use crate::op::{Merge, Reducer, Side};
use crate::{Blocks, Coll};

/// A rank is responsible for a range of blocks that starts with its own, and at first holds all blocks. In
/// each round it sends the farther half of that range to the rank at which that half begins. The operation
/// must commute.
///
/// Cost: ceil(log2 p) rounds, in which under n bytes leave each rank, with n bytes of scratch.
pub async fn run(coll: &Coll<'_>, parts: &Blocks, result: &Data, reducer: &Reducer) -> Result<()> {
    let (me, p) = (coll.rank(), coll.size());
    let (scratch, totals) = parts.scratch_like()?;
    scratch.copy_from(&parts.span(0..p));
    let mut held = p;
    while held > 1 {
        let (kept, handed) = (held.div_ceil(2), held / 2);
        let (to, from) = (coll.after(kept), coll.before(kept));
        let sends = ring_ranges(to, handed, p).map(|blocks| (to, totals.span(blocks).buffer()));
        let [near, wrapped] = ring_ranges(me, handed, p).map(|blocks| totals.span(blocks));
        let merge = |ours| Merge::new(reducer, Side::Left, ours, ours);
        let merges = [merge(&near)?, merge(&wrapped)?];
        coll.exchange(sends, merges.each_ref().map(|merge| (from, merge.buffer()))).await?;
        merges.iter().try_for_each(Merge::finish)?;
        held = kept;
    }
    result.copy_from(&totals.get(me));
    Ok(())
}
