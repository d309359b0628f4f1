//! Dissemination barrier with a radix above two.

use weft_core::{Buffer, Result, TypeHash};

use crate::Coll;
use crate::tree::RADIX;

/// After round r, each rank has heard, directly or through others, from the k^r ranks before it.
///
/// Cost: ceil(log_k p) rounds of k - 1 empty messages.
pub async fn run(coll: &Coll<'_>) -> Result<()> {
    let (coll, mut heard) = (coll.typed(TypeHash::UNTYPED, true), 1);
    while heard < coll.size() {
        let distances = (heard..coll.size().min(RADIX * heard)).step_by(heard);
        let sends = distances.clone().map(|it| (coll.after(it), Buffer::EMPTY));
        coll.exchange(sends, distances.map(|it| (coll.before(it), Buffer::EMPTY))).await?;
        heard *= RADIX;
    }
    Ok(())
}
