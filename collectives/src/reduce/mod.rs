//! The root gets the reduction of all ranks' data.

mod binomial;
mod hierarchical;
mod reduce_scatter_gather;

use weft_core::{Data, Result, TypeHash};

use crate::op::Reducer;
use crate::select::table::Reduce as Algorithm;
use crate::{Coll, Collective, Kind, Root, Scratch};

/// A reduction to one rank.
pub struct Reduce {
    /// The data and the operation. Only the root has a result.
    pub reduction: Reduction,
    /// Who gets it.
    pub root: Root,
}

/// What every kind of reduction has.
#[derive(Clone)]
pub struct Reduction {
    /// This rank's part. It may be `result` itself.
    pub mine: Data,
    /// Where the reduction goes.
    pub result: Data,
    /// The operation.
    pub reducer: Reducer,
}

impl Reduction {
    /// The same operation on other data.
    pub(crate) fn of(&self, mine: &Data, result: &Data) -> Self {
        Self { mine: mine.clone(), result: result.clone(), reducer: self.reducer.clone() }
    }
}

impl Collective for Reduce {
    const KIND: Kind = Kind::Reduce;

    #[inline(always)]
    fn element(&self) -> TypeHash {
        self.reduction.mine.element()
    }

    async fn intra(&self, coll: &Coll<'_>) -> Result<()> {
        run(coll, &self.reduction, self.root.rank()).await
    }

    async fn inter(&self, coll: &Coll<'_>) -> Result<()> {
        let remote_view = coll.remote_view();
        match self.root {
            Root::Beside => Ok(()),
            Root::Here => remote_view.exchange([], [(0, self.reduction.result.buffer())]).await,
            Root::Rank(root) => {
                let total = to_rank_zero(coll, &self.reduction).await?;
                remote_view.exchange(total.as_ref().map(|total| (root, total.buffer())), []).await
            }
        }
    }
}

pub(crate) async fn run(coll: &Coll<'_>, reduction: &Reduction, root: usize) -> Result<()> {
    match coll.choose_to_reduce(reduction.mine.canonical_bytes(), &reduction.reducer) {
        _ if coll.skips(reduction.mine.bytes()) => Ok(()),
        Algorithm::Binomial => binomial::run(coll, reduction, root).await,
        Algorithm::ScatterGather => reduce_scatter_gather::run(coll, reduction, root).await,
        Algorithm::Hierarchical => hierarchical::run(coll, reduction, root).await,
    }
}

/// Reduces into scratch at rank 0, which alone gets any.
pub(crate) async fn to_rank_zero(
    coll: &Coll<'_>,
    reduction: &Reduction,
) -> Result<Option<Scratch>> {
    let total = (coll.rank() == 0).then(|| Scratch::like(&reduction.mine)).transpose()?;
    let reduction = reduction.of(&reduction.mine, total.as_deref().unwrap_or(&reduction.mine));
    run(coll, &reduction, 0).await.map(|()| total)
}

/// Between two groups, gives the first rank of each the reduction of the other, in `result`.
pub(crate) async fn swap(coll: &Coll<'_>, reduction: &Reduction, result: &Data) -> Result<()> {
    match to_rank_zero(coll, reduction).await? {
        Some(total) => {
            coll.remote_view().exchange([(0, total.buffer())], [(0, result.buffer())]).await
        }
        None => Ok(()),
    }
}
