//! Allreduce by recursive doubling.

use weft_core::Result;

use crate::Coll;
use crate::op::{Merge, Side};
use crate::reduce::Reduction;

/// Less is combined sooner from scratch memory than on arrival.
const LEAST_FOLDED_BYTES: usize = 1 << 10;

/// Pairs of ranks exchange their partial results and both reduce them in rank order, so all get the same
/// bits. If p is not a power of two, the first few odd ranks hand their data to the rank before them and sit
/// out.
///
/// Cost: floor(log2 p) rounds of n bytes, and two more if p is not a power of two.
pub async fn run(coll: &Coll<'_>, Reduction { mine, result, reducer }: &Reduction) -> Result<()> {
    let (me, p) = (coll.rank(), coll.size());
    let pairs = p - (1 << p.ilog2());
    if me < 2 * pairs && me % 2 == 1 {
        coll.send(me - 1, mine.buffer()).await?;
        return coll.recv(me - 1, result.buffer()).await;
    }
    let mut partial = mine;
    if me < 2 * pairs {
        let merge = Merge::new(reducer, Side::Right, partial, result)?;
        coll.recv(me + 1, merge.buffer()).await?;
        merge.finish()?;
        partial = result;
    }
    let new_rank = if me < 2 * pairs { me / 2 } else { me - pairs };
    for round in 0..p.ilog2() {
        let other = new_rank ^ (1 << round);
        let partner = if other < pairs { 2 * other } else { other + pairs };
        let side = if partner < me { Side::Left } else { Side::Right };
        // What is being sent must not change.
        let merge = match partial.start() == result.start() || partial.bytes() < LEAST_FOLDED_BYTES
        {
            true => Merge::staged(reducer, side, partial, result),
            false => Merge::in_order(reducer, side, partial, result),
        }?;
        coll.send_recv(partner, partial.buffer(), partner, merge.buffer()).await?;
        merge.finish()?;
        partial = result;
    }
    if me < 2 * pairs {
        coll.send(me + 1, result.buffer()).await?;
    } else if p == 1 {
        result.copy_from(mine);
    }
    Ok(())
}
