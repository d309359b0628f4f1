use weft_core::{Buffer, Result};

use crate::Coll;

/// The ranks that have the data double in each round.
///
/// Cost: ceil(log2 p) rounds of n bytes.
pub async fn run(coll: &Coll<'_>, data: &Buffer, root: usize) -> Result<()> {
    let p = coll.size();
    let me = (coll.rank() + p - root) % p;
    // A rank serves those that differ from it only below its lowest set bit.
    let mut span = if me == 0 { p.next_power_of_two() } else { 1 << me.trailing_zeros() };
    if me != 0 {
        coll.recv((me - span + root) % p, data.clone()).await?;
    }
    while span > 1 {
        span /= 2;
        if me + span < p {
            coll.send((me + span + root) % p, data.clone()).await?;
        }
    }
    Ok(())
}
