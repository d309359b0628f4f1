//! Reduce-scatter by pairwise exchange.

use weft_core::{Data, Result};

use crate::op::{Merge, Reducer, Side};
use crate::{Blocks, Coll, Scratch};

/// Each block goes straight to its rank. A rank receives from the ranks before it, going backwards round the
/// ring. If the operation does not commute, the blocks from higher ranks are reduced separately, and combined
/// last.
///
/// Cost: p - 1 rounds of one block, in which each byte travels once.
pub async fn run(coll: &Coll<'_>, parts: &Blocks, result: &Data, reducer: &Reducer) -> Result<()> {
    let (me, own) = (coll.rank(), parts.get(coll.rank()));
    let mut lower = &own;
    let mut higher: Option<Scratch> = None;
    for distance in 1..coll.size() {
        let (outgoing, from) = ([parts.with_rank(coll.after(distance))], coll.before(distance));
        let merge = if from < me || reducer.commutes() {
            Merge::new(reducer, Side::Left, std::mem::replace(&mut lower, result), result)?
        } else if let Some(higher) = &higher {
            Merge::new(reducer, Side::Left, higher, higher)?
        } else {
            let last = higher.insert(Scratch::like(result)?);
            coll.exchange(outgoing, [(from, last.buffer())]).await?;
            continue;
        };
        coll.exchange(outgoing, [(from, merge.buffer())]).await?;
        merge.finish()?;
    }
    match &higher {
        Some(higher) => reducer.combine(lower, higher, result)?,
        None => result.copy_from(lower),
    }
    Ok(())
}
