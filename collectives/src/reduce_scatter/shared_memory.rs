//! Reduce-scatter through shared memory.

use weft_core::{Data, Result};

use crate::op::Reducer;
use crate::shared::{self, Recipients};
use crate::{Blocks, Coll};

/// The ranks of each group reduce a slice each, level by level, and each rank copies its block from the slices of
/// the highest.
///
/// Cost: each rank combines about n bytes, and copies its block. Short data is first copied whole.
#[inline(always)]
pub fn run<'a>(
    coll: &'a Coll<'_>,
    parts: &'a Blocks,
    result: &'a Data,
    reducer: &'a Reducer,
) -> impl Future<Output = Result<()>> {
    let Blocks::Adjacent(mine, bounds) = parts else { unreachable!("reductions have one buffer") };
    shared::reduce::<super::Algorithm>(coll, (mine, result, reducer), Recipients::Each(bounds))
}
