//! Hierarchical allreduce.

use crate::reduce::{self, Reduction};
use crate::{Coll, Composed, bcast};

/// Each group reduces to its leader, the leaders run an allreduce, and each leader broadcasts to its group.
///
/// Cost: a reduce and a broadcast within a group, and an allreduce among the leaders.
pub fn run<'a>(coll: &'a Coll<'_>, reduction: &'a Reduction) -> Composed<'a> {
    Box::pin(async move {
        let ((_, inner, leaders), result) = (coll.hierarchy(), &reduction.result);
        reduce::run(&inner, reduction, 0).await?;
        if let Some(leaders) = leaders {
            super::run(&leaders, &reduction.of(result, result)).await?;
        }
        bcast::run(&inner, result, 0).await
    })
}
