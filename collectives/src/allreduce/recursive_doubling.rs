use weft_core::Result;

use super::Allreduce;
use crate::{Coll, Scratch};

/// Pairs of ranks swap what they have and both reduce it, in rank order, so all get the same bits.
/// If p is not a power of two, the first few pairs first become one rank each.
///
/// Cost: floor(log2 p) rounds of n bytes, and two more if p is not a power of two.
pub async fn run(coll: &Coll<'_>, Allreduce { mine, result, reducer }: &Allreduce) -> Result<()> {
    let (me, p) = (coll.rank(), coll.size());
    let players = 1 << p.ilog2();
    let pairs = p - players;
    if me < 2 * pairs && me % 2 == 1 {
        coll.send(me - 1, mine.buffer()).await?;
        return coll.recv(me - 1, result.buffer()).await;
    }
    if p == 1 && mine.start() != result.start() {
        result.buffer().copy_from(&mine.buffer());
    }
    let theirs = Scratch::like(mine)?;
    let mut partial = mine;
    if me < 2 * pairs {
        coll.recv(me + 1, theirs.buffer()).await?;
        reducer.combine(partial, &theirs, result);
        partial = result;
    }
    let player = if me < 2 * pairs { me / 2 } else { me - pairs };
    for round in 0..p.ilog2() {
        let other = player ^ (1 << round);
        let partner = if other < pairs { 2 * other } else { other + pairs };
        coll.send_recv(partner, partial.buffer(), partner, theirs.buffer()).await?;
        let (left, right) = if me < partner { (partial, &*theirs) } else { (&*theirs, partial) };
        reducer.combine(left, right, result);
        partial = result;
    }
    if me < 2 * pairs {
        coll.send(me + 1, result.buffer()).await?;
    }
    Ok(())
}
