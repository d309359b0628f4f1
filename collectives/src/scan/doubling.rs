//! Scan by recursive doubling.

use weft_core::Result;

use super::Scan;
use crate::reduce::Reduction;
use crate::{Coll, Scratch};

/// After round k, each rank has the reduction of the 2^k ranks up to and including itself.
///
/// Cost: ceil(log2 p) rounds of n bytes.
pub async fn run(coll: &Coll<'_>, Scan { reduction, is_inclusive }: &Scan) -> Result<()> {
    let (Reduction { mine, result, reducer }, me, p) = (reduction, coll.rank(), coll.size());
    let (theirs, apart) = (Scratch::like(mine)?, (!is_inclusive).then(|| Scratch::like(mine)));
    let apart = apart.transpose()?;
    let total = apart.as_deref().unwrap_or(result);
    total.copy_from(mine);
    for distance in (0..p.next_power_of_two().ilog2()).map(|round| 1 << round) {
        let send = (me + distance < p).then(|| (me + distance, total.buffer()));
        let receive = (me >= distance).then(|| (me - distance, theirs.buffer()));
        coll.exchange(send, receive).await?;
        if me < distance {
            continue;
        }
        reducer.combine(&theirs, total, total)?;
        match (is_inclusive, distance) {
            (true, _) => {}
            (false, 1) => result.copy_from(&theirs),
            (false, _) => reducer.combine(&theirs, result, result)?,
        }
    }
    Ok(())
}
