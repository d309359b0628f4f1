//! Collective algorithms. Each is written once, as an `async fn` over [`Coll`].
//!
//! In the costs that the algorithms state, p is the number of ranks and n the bytes of data.

pub mod allreduce;
pub mod barrier;
pub mod bcast;
mod coll;
pub mod reduce;
mod scratch;

pub use coll::{Coll, Team};
pub use scratch::Scratch;
use weft_core::Result;

/// A collective operation with its arguments, which have been checked.
pub trait Collective: Send + Sync + 'static {
    /// Does this rank's part. It may be run again once it has ended.
    fn run(&self, coll: &Coll<'_>) -> impl Future<Output = Result<()>> + Send;
}
