//! The root gives every rank a block.

mod binomial;
pub(crate) mod linear;

use weft_core::{Data, Result};

use crate::select::table::Scatter as Algorithm;
use crate::{Blocks, Coll, Collective, Root};

/// A scatter.
pub struct Scatter {
    /// The root's blocks.
    pub all: Blocks,
    /// Where this rank's goes. At the root it may be its own among `all`.
    pub mine: Data,
    /// Who has them.
    pub root: Root,
    /// Whether all know the blocks to be equal. Otherwise none can pass on another's.
    pub is_equal: bool,
}

impl Collective for Scatter {
    async fn within(&self, coll: &Coll<'_>) -> Result<()> {
        let (Self { mine, all, .. }, root) = (self, self.root.rank());
        match coll.choose(mine.canonical_bytes() * coll.size()) {
            Algorithm::Binomial if self.is_equal => binomial::run(coll, all, mine, root).await,
            Algorithm::Binomial | Algorithm::Linear => linear::run(coll, all, mine, root).await,
        }
    }

    async fn between(&self, coll: &Coll<'_>) -> Result<()> {
        let (across, all) = (coll.across(), &self.all);
        match self.root {
            Root::Beside => Ok(()),
            Root::Here => across.exchange((0..all.count()).map(|it| all.numbered(it)), []).await,
            Root::Rank(root) => across.exchange([], [(root, self.mine.buffer())]).await,
        }
    }
}
