//! Linear barrier, for oversubscribed hosts.

use weft_core::{Buffer, Result};

use crate::Coll;

/// All ranks report to rank 0, which then releases them. The other ranks need to be scheduled on a CPU only
/// once, and not once for each round.
///
/// Cost: 2 (p - 1) empty messages through rank 0.
pub async fn run(coll: &Coll<'_>) -> Result<()> {
    if coll.rank() > 0 {
        return coll.send_recv(0, Buffer::EMPTY, 0, Buffer::EMPTY).await;
    }
    for rank in 1..coll.size() {
        coll.recv(rank, Buffer::EMPTY).await?;
    }
    for rank in 1..coll.size() {
        coll.send(rank, Buffer::EMPTY).await?;
    }
    Ok(())
}
