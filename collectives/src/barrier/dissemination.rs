//! Dissemination barrier.

use weft_core::{Buffer, Result};

use crate::Coll;

/// After round k, each rank has heard, directly or through others, from the 2^k ranks before it.
///
/// Cost: ceil(log2 p) rounds of one empty message.
pub async fn run(coll: &Coll<'_>) -> Result<()> {
    let mut distance = 1;
    while distance < coll.size() {
        let (to, from) = (coll.after(distance), coll.before(distance));
        coll.send_recv(to, Buffer::EMPTY, from, Buffer::EMPTY).await?;
        distance *= 2;
    }
    Ok(())
}
