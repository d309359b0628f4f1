//! An operation that is only sends and receives of the program's own blocks. Those may be on a device, and then move
//! as any message does.

use weft_core::{Buffer, Data, MemoryKind, Result};

use crate::{Coll, Sizes};

/// One rank's sends and receives, each with the peer's rank.
pub struct Messages {
    pub(crate) sends: Vec<(usize, Data)>,
    pub(crate) receives: Vec<(usize, Data)>,
    pub(crate) sizes: Sizes,
    /// So many sends and so many receives are started at once, in the algorithm's own order.
    pub(crate) window: usize,
}

impl Messages {
    /// Runs them if any of their blocks is on a device, and returns whether one is.
    pub async fn run_if_on_device(&self, coll: &Coll<'_>) -> Result<bool> {
        let located = |all: &[(usize, Data)]| -> Result<Vec<(usize, Buffer)>> {
            all.iter().map(|(rank, data)| Ok((*rank, data.located()?))).collect()
        };
        let (sends, receives) = (located(&self.sends)?, located(&self.receives)?);
        if sends.iter().chain(&receives).all(|(_, it)| it.kind() == MemoryKind::Host) {
            return Ok(false);
        }
        let coll = coll.expecting(self.sizes);
        for first in (0..sends.len().max(receives.len())).step_by(self.window) {
            let [sends, receives] =
                [&sends, &receives].map(|all| all.iter().skip(first).take(self.window).cloned());
            coll.exchange(sends, receives).await?;
        }
        Ok(true)
    }
}
