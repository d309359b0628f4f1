//! Every rank's block reaches the root.

mod binomial;
pub(crate) mod linear;

use weft_core::{Data, Result};

use crate::select::table::Gather as Algorithm;
use crate::{Blocks, Coll, Collective, Root};

/// A gather.
pub struct Gather {
    /// This rank's block. At the root it may be its own among `all`.
    pub mine: Data,
    /// Where the root puts them.
    pub all: Blocks,
    /// Who gets them.
    pub root: Root,
    /// Whether all know the blocks to be equal. Otherwise none can pass on another's.
    pub is_equal: bool,
}

impl Collective for Gather {
    async fn within(&self, coll: &Coll<'_>) -> Result<()> {
        let (Self { mine, all, .. }, root) = (self, self.root.rank());
        if coll.rank() == root {
            all.get(root).copy_from(mine);
        }
        match coll.choose(mine.canonical_bytes() * coll.size()) {
            Algorithm::Binomial if self.is_equal => binomial::run(coll, mine, all, root).await,
            Algorithm::Binomial | Algorithm::Linear => linear::run(coll, mine, all, root).await,
        }
    }

    async fn between(&self, coll: &Coll<'_>) -> Result<()> {
        let (across, all) = (coll.across(), &self.all);
        match self.root {
            Root::Beside => Ok(()),
            Root::Here => across.exchange([], (0..all.count()).map(|it| all.numbered(it))).await,
            Root::Rank(root) => across.exchange([(root, self.mine.buffer())], []).await,
        }
    }
}
