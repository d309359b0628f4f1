//! Reduce through shared memory.

use weft_core::Result;

use super::Reduction;
use crate::Coll;
use crate::shared::{self, Recipients};

/// The ranks of each group reduce a slice each, level by level, and the root copies the slices of the highest.
///
/// Cost: each rank combines about n bytes, and the root copies n. Short data is first copied by each rank.
#[inline(always)]
pub fn run<'a>(
    coll: &'a Coll<'_>,
    Reduction { mine, result, reducer }: &'a Reduction,
    root: usize,
) -> impl Future<Output = Result<()>> {
    shared::reduce::<super::Algorithm>(coll, (mine, result, reducer), Recipients::Root(root))
}
