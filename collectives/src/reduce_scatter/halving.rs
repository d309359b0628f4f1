use weft_core::{Data, Result};

use crate::blocks::round_ring;
use crate::op::{Merge, Reducer, Side};
use crate::{Blocks, Coll};

/// A rank answers for some blocks from its own on, at first all. In each round it hands the farther
/// half of them to the rank at which that half begins. The operation must commute.
///
/// Cost: ceil(log2 p) rounds, in which under n bytes leave each rank, with n bytes of scratch.
pub async fn run(coll: &Coll<'_>, parts: &Blocks, result: &Data, reducer: &Reducer) -> Result<()> {
    let (me, p) = (coll.rank(), coll.size());
    let (scratch, totals) = parts.twin()?;
    scratch.copy_from(&parts.stretch(0..p));
    let mut held = p;
    while held > 1 {
        let (kept, handed) = (held.div_ceil(2), held / 2);
        let (to, from) = (coll.after(kept), coll.before(kept));
        let sends = round_ring(to, handed, p).map(|blocks| (to, totals.stretch(blocks).buffer()));
        let [near, wrapped] = round_ring(me, handed, p).map(|blocks| totals.stretch(blocks));
        let merge = |ours| Merge::new(reducer, Side::Left, ours, ours);
        let merges = [merge(&near)?, merge(&wrapped)?];
        coll.exchange(sends, merges.each_ref().map(|merge| (from, merge.buffer()))).await?;
        merges.iter().try_for_each(Merge::finish)?;
        held = kept;
    }
    result.copy_from(&totals.get(me));
    Ok(())
}
