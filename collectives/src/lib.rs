//! Collective algorithms. Each is written once, as an `async fn` over [`Coll`].
//!
//! An operation's module holds its arguments, a file for each algorithm, and its form between two
//! groups. Which algorithm runs is for [`select`] to say.
//!
//! In the costs that the algorithms state, p is the number of ranks and n the bytes of data.

pub mod allgather;
pub mod allreduce;
pub mod alltoall;
pub mod barrier;
pub mod bcast;
mod blocks;
mod coll;
pub mod gather;
mod mismatch;
pub mod neighbor;
pub mod op;
pub mod reduce;
pub mod reduce_scatter;
pub mod scan;
pub mod scatter;
mod scratch;
pub mod select;
mod subgroup;
mod team;
mod tree;

use std::pin::Pin;

pub use blocks::{BlockBounds, Blocks};
pub use coll::Coll;
pub use scratch::Scratch;
pub use team::{CollConfig, Team};
use weft_core::{Result, TypeHash, error};

/// A collective operation with its arguments, which have been checked. It may be run again once it
/// has ended.
pub trait Collective: Send + Sync + 'static {
    /// Which it is.
    const KIND: Kind;

    /// The element type of its data, which all its messages carry.
    #[inline(always)]
    fn element(&self) -> TypeHash {
        TypeHash::UNTYPED
    }

    /// Does this rank's part, within one group.
    fn intra(&self, coll: &Coll<'_>) -> impl Future<Output = Result<()>> + Send;

    /// Does this rank's part, between two groups.
    fn inter(&self, _: &Coll<'_>) -> impl Future<Output = Result<()>> + Send {
        async { Err(error!(Comm, "the operation is not defined between two groups")) }
    }
}

/// The collective operations. Four bits hold them.
#[derive(Clone, Copy)]
#[expect(missing_docs, reason = "they are MPI's names")]
pub enum Kind {
    Barrier,
    Bcast,
    Gather,
    Scatter,
    Allgather,
    Alltoall,
    Reduce,
    Allreduce,
    ReduceScatter,
    Scan,
    Neighbor,
}

impl Kind {
    /// What each is called, in their order.
    pub const NAMES: [&str; 11] = [
        "barrier",
        "broadcast",
        "gather",
        "scatter",
        "allgather",
        "all-to-all",
        "reduce",
        "allreduce",
        "reduce-scatter",
        "scan",
        "exchange among neighbours",
    ];
}

/// What the ranks of an operation know of the sizes of its blocks.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum Sizes {
    /// All are equal, so a rank can pass on another's.
    Equal,
    /// The two ends of each know its size.
    Varying,
    /// Its receiver may have room to spare. The standard forbids that, but C programs rely on it.
    AtMost,
}

/// Who the root of an operation is.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum Root {
    /// This rank of the one group, or of the remote one.
    Rank(usize),
    /// Between two groups: this process. It is `MPI_ROOT`.
    Here,
    /// Between two groups: another process of this group. It is `MPI_PROC_NULL`.
    Beside,
}

impl Root {
    #[inline]
    fn rank(self) -> usize {
        match self {
            Self::Rank(rank) => rank,
            Self::Here | Self::Beside => unreachable!("within one group a root is a rank"),
        }
    }
}

/// An algorithm that is made of whole collectives, and so may come round to itself. Its state is on
/// the heap, which also keeps that of the short algorithms small.
type Composed<'a> = Pin<Box<dyn Future<Output = Result<()>> + Send + 'a>>;
