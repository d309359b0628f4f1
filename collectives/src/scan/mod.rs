//! Scan: every rank gets the reduction of the data of the ranks up to itself.

mod doubling;
mod pipeline;

use weft_core::{Result, TypeHash};

use crate::reduce::Reduction;
use crate::select::table::Scan as Algorithm;
use crate::{Coll, Collective, Kind};

/// The arguments of a scan or an exscan.
pub struct Scan {
    /// The data and the operation.
    pub reduction: Reduction,
    /// Whether a rank's own data is included. If not, the result buffer of rank 0 is left unchanged.
    pub is_inclusive: bool,
}

impl Collective for Scan {
    const KIND: Kind = Kind::Scan;

    #[inline(always)]
    fn element(&self) -> TypeHash {
        self.reduction.mine.element()
    }

    async fn intra(&self, coll: &Coll<'_>) -> Result<()> {
        let Reduction { mine, reducer, .. } = &self.reduction;
        match coll.choose_to_reduce(mine.canonical_bytes(), reducer) {
            _ if coll.skips(mine.bytes()) => Ok(()),
            Algorithm::Doubling => doubling::run(coll, self).await,
            Algorithm::Pipeline => pipeline::run(coll, self).await,
        }
    }
}
