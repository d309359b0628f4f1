//! Allreduce through shared memory.

use weft_core::Result;

use crate::Coll;
use crate::reduce::Reduction;
use crate::shared::{self, Recipients};

/// The ranks of each group reduce a slice each, level by level, and every rank copies the slices of the highest.
///
/// Cost: each rank combines about n bytes and copies n. Short data takes another copy, and a cache line's trip for
/// each level and one more.
#[inline(always)]
pub fn run<'a>(
    coll: &'a Coll<'_>,
    Reduction { mine, result, reducer }: &'a Reduction,
) -> impl Future<Output = Result<()>> {
    shared::reduce::<super::Algorithm>(coll, (mine, result, reducer), Recipients::All)
}
