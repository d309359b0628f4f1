//! An operation that is only sends and receives of the program's own blocks. Those may be on a device, and then move
//! as any message does.

use weft_core::{Buffer, Data, Result};

use crate::{Coll, Sizes};

/// One rank's sends and receives, each with the peer's rank.
pub struct Messages {
    pub(crate) sends: Vec<(usize, Data)>,
    pub(crate) receives: Vec<(usize, Data)>,
    pub(crate) sizes: Sizes,
}

impl Messages {
    /// Runs them all at once.
    pub async fn run(&self, coll: &Coll<'_>) -> Result<()> {
        let located = |all: &[(usize, Data)]| -> Result<Vec<(usize, Buffer)>> {
            all.iter().map(|(rank, data)| Ok((*rank, data.located()?))).collect()
        };
        let (sends, receives) = (located(&self.sends)?, located(&self.receives)?);
        coll.expecting(self.sizes).exchange(sends, receives).await
    }
}
