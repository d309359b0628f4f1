use weft_core::{Buffer, Result};

use crate::Coll;

/// After round k, each rank has heard, at first or second hand, from the 2^k before it.
///
/// Cost: ceil(log2 p) rounds of one empty message.
pub async fn run(coll: &Coll<'_>) -> Result<()> {
    let (me, p) = (coll.rank(), coll.size());
    let mut distance = 1;
    while distance < p {
        let (to, from) = ((me + distance) % p, (me + p - distance) % p);
        coll.send_recv(to, Buffer::EMPTY, from, Buffer::EMPTY).await?;
        distance *= 2;
    }
    Ok(())
}
