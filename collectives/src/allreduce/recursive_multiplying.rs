//! Allreduce by recursive multiplying, which is recursive doubling with a radix k above two.

use std::iter::successors;

use smallvec::SmallVec;
use weft_core::Result;

use crate::reduce::Reduction;
use crate::tree::{RADIX, divide, part_of};
use crate::{Coll, Scratch};

/// The ranks are divided into k parts repeatedly. Once each part has its own total, every rank gets the total of
/// each other part from one rank there. All reduce the totals in rank order, and so get the same bits.
///
/// Cost: ceil(log_k p) rounds for any p, of about k - 1 messages of n bytes, with k n bytes of scratch.
pub async fn run(coll: &Coll<'_>, Reduction { mine, result, reducer }: &Reduction) -> Result<()> {
    // One array would not do, since a resized type's elements may overlap beyond the program's count.
    let totals = (0..RADIX.min(coll.size())).map(|_| Scratch::like(mine));
    let (me, totals) = (coll.rank(), totals.collect::<Result<SmallVec<[_; RADIX]>>>()?);
    let ranges: SmallVec<[_; 8]> = successors(Some(0..coll.size()), |ranks| {
        (ranks.len() > 1).then(|| part_of::<RADIX>(ranks.clone(), me))
    })
    .collect();
    result.copy_from(mine);
    for pair in ranges.windows(2).rev() {
        let (parts, ours) = (divide::<RADIX>(pair[0].clone()).enumerate(), &pair[1]);
        let (offset, last) = (me - ours.start, parts.len() - 1);
        let own = &totals[parts.clone().take_while(|(_, part)| part != ours).count()];
        own.copy_from(result);
        let others = parts.filter(|(_, part)| part != ours);
        let sends = others.clone().flat_map(|(_, part)| part.skip(offset).step_by(ours.len()));
        let receives =
            others.map(|(at, part)| (part.start + offset % part.len(), totals[at].buffer()));
        coll.exchange(sends.map(|to| (to, own.buffer())), receives).await?;
        result.copy_from(&totals[last]);
        (0..last).rev().try_for_each(|at| reducer.combine(&totals[at], result, result))?;
    }
    Ok(())
}
