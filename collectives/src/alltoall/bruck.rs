//! Bruck's all-to-all.

use weft_core::Result;

use crate::{Blocks, Coll};

/// A block whose destination is d ranks away moves 2^k ranks in round k, if bit k of d is set. All blocks
/// must have the same size.
///
/// Cost: ceil(log2 p) rounds, each of which sends half of the blocks. Scratch is twice the size of all
/// blocks.
pub async fn run(coll: &Coll<'_>, outgoing: &Blocks, incoming: &Blocks) -> Result<()> {
    let p = coll.size();
    let (_held, held) = incoming.stage(0..p)?;
    let (_leaving, leaving) = incoming.stage(0..p / 2)?;
    let (_arriving, arriving) = incoming.stage(0..p / 2)?;
    (0..p).for_each(|distance| held.get(distance).copy_from(&outgoing.get(coll.after(distance))));
    for hop in (0..p.next_power_of_two().ilog2()).map(|round| 1 << round) {
        let hopping = || (0..p).filter(move |distance| distance & hop != 0);
        hopping().enumerate().for_each(|(at, it)| leaving.get(at).copy_from(&held.get(it)));
        let used = |blocks: &Blocks| blocks.span(0..hopping().count()).buffer();
        let (to, from) = (coll.after(hop), coll.before(hop));
        coll.exchange([(to, used(&leaving))], [(from, used(&arriving))]).await?;
        held.unstage(hopping(), &arriving);
    }
    incoming.unstage((0..p).map(|distance| coll.before(distance)), &held);
    Ok(())
}
