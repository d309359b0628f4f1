//! An MPI library for cluster jobs.
//!
//! ```
//! fn main() -> weft::Result<()> {
//!     let world = weft::init()?;
//!     let sending = world.isend(world.next_rank(), vec![0.5; world.rank() + 1])?;
//!     let got: Vec<f64> = world.recv(world.prev_rank())?;
//!     sending.wait()?;
//!     let longest = world.all_reduce(got.len(), weft::Max)?;
//!     assert_eq!(longest, world.size());
//!     Ok(())
//! }
//! ```
//!
//! Start such a program with `weft run -n 4 PROGRAM`; started alone, it is a job of one. To test a
//! function on several ranks under plain `cargo test`, see [`with_ranks`].
//!
//! A [`Communicator`] has the sends, the receives and the collectives. A [`Comm`] is one of a single
//! group, and makes others: an [`Intercomm`], a [`Grid`], a [`Graph`]. Messages hold [`Element`]s,
//! wherever a [`Layout`] says that they lie, or [any serde value](Communicator::send_value).
//!
//! A [`Window`] is memory that other ranks read and write by themselves.
//!
//! A job can [spawn](Comm::spawn) another, or [connect](Comm::connect) to one at a [`Port`].
//!
//! Ranks write and read a [`File`] together, each through its own view. Files, windows and spawned programs
//! take hints as an [`Info`].
//!
//! With the Cargo feature `gpu`, the module `gpu` has memory on a GPU. The features `num-complex` and `half` make those
//! crates' numbers elements, and with `ndarray` an array or a view of any strides is sent, filled and reduced.
//!
//! After a rank is lost, the others can [revoke](Communicator::revoke), [agree](Communicator::agree) and
//! [shrink](Comm::shrink).
//!
//! A library can use MPI apart from the rest of its program, in a [`Session`].
//!
//! A call that fails returns an [`Error`], which names the rank, the call and a remedy:
//!
//! ```
//! let error = weft::init()?.send(977, &1.0).unwrap_err();
//! assert_eq!(error.class(), weft::Class::Rank);
//! # Ok::<(), weft::Error>(())
//! ```
//!
//! No sequence of safe calls, `mem::forget` included, frees a buffer that is in flight: a
//! nonblocking call either owns its buffer or borrows it within a [`Scope`].

mod address;
mod collective;
mod comm;
mod communicator;
mod crates;
#[doc(hidden)]
pub mod derived;
mod element;
pub mod external32;
mod file;
mod future;
#[cfg(feature = "gpu")]
pub mod gpu;
mod group;
mod info;
mod intercomm;
mod layout;
mod more_elements;
mod op;
mod partitioned;
mod persistent;
mod point_to_point;
mod probe;
mod process;
mod promise;
mod recovery;
mod reducible;
mod request;
mod scope;
mod session;
mod start;
mod status;
mod topology;
mod value;
mod window;

pub use address::{Any, Buffered, Destination, Source, Synchronous, Tag};
pub use collective::{Plan, Planner, Root, Shares};
pub use comm::Comm;
pub use communicator::Communicator;
pub use element::{Element, Elements, Fillable, Holds, Receivable, Sendable};
pub use file::{File, FileView};
pub use future::RequestFuture;
pub use group::Group;
pub use info::Info;
pub use intercomm::Intercomm;
pub use layout::{Layout, View};
pub use more_elements::{Flag, WithRank};
pub use op::{All, BitAnd, BitOr, BitXor, Commutative, InOrder, Max, Min, Operation, Product, Sum};
pub use partitioned::{Arrivals, Partition, PartitionedRecv, PartitionedSend};
pub use persistent::Persistent;
pub use probe::Message;
pub use process::{Port, Program};
pub use promise::Promise;
pub use reducible::Reducible;
pub use request::{Cancellation, Request, wait_all, wait_any, wait_some};
pub use scope::Scope;
pub use session::Session;
pub use start::{init, parents, with_ranks, world_of};
pub use status::{Received, Status};
pub use topology::{Dimension, Graph, Grid};
pub use weft_comm::{Class, Error, Level, ProcessSet, Result, Similarity, host_name};
pub use weft_derive::Element;
pub use window::{Epoch, Lock, Locks, Place, Window};

/// The Rust in this page runs with the other examples.
#[cfg(doctest)]
#[doc = include_str!("../docs/coming-from.md")]
struct ComingFrom;

#[cfg(doctest)]
#[doc = include_str!("../docs/numerics.md")]
struct NumericsPage;

#[cfg(all(doctest, feature = "gpu"))]
#[doc = include_str!("../docs/gpu.md")]
struct GpuPage;
