//! Every rank's block reaches the root.

mod binomial;
pub(crate) mod linear;

use weft_core::{Data, Result, TypeHash};

use crate::select::table::Gather as Algorithm;
use crate::{Blocks, Coll, Collective, Kind, Root, Sizes};

/// A gather.
pub struct Gather {
    /// This rank's block. At the root it may be its own among `all`.
    pub mine: Data,
    /// Where the root puts them.
    pub all: Blocks,
    /// Who gets them.
    pub root: Root,
    /// What is known of the blocks.
    pub sizes: Sizes,
}

impl Collective for Gather {
    const KIND: Kind = Kind::Gather;

    #[inline(always)]
    fn element(&self) -> TypeHash {
        self.mine.element()
    }

    async fn intra(&self, coll: &Coll<'_>) -> Result<()> {
        let coll = &coll.expecting(self.sizes);
        let (Self { mine, all, .. }, root) = (self, self.root.rank());
        if coll.rank() == root {
            all.get(root).copy_from(mine);
        }
        match coll.choose(mine.canonical_bytes() * coll.size()) {
            Algorithm::Binomial if self.sizes == Sizes::Equal => {
                binomial::run(coll, mine, all, root).await
            }
            Algorithm::Binomial | Algorithm::Linear => linear::run(coll, mine, all, root).await,
        }
    }

    async fn inter(&self, coll: &Coll<'_>) -> Result<()> {
        let (remote_view, all) = (coll.expecting(self.sizes).remote_view(), &self.all);
        match self.root {
            Root::Beside => Ok(()),
            Root::Here => {
                remote_view.exchange([], (0..all.count()).map(|it| all.with_rank(it))).await
            }
            Root::Rank(root) => remote_view.exchange([(root, self.mine.buffer())], []).await,
        }
    }
}
