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
//! No sequence of safe calls, `mem::forget` included, frees a buffer that is in flight: a
//! nonblocking call either owns its buffer or borrows it within a [`Scope`].

mod address;
mod collective;
mod comm;
mod element;
mod op;
mod persistent;
mod point_to_point;
mod probe;
mod request;
mod scope;
mod start;
mod status;

pub use address::{Any, Buffered, Destination, Source, Synchronous, Tag};
pub use comm::Comm;
pub use element::{Element, Elements, Receivable};
pub use op::*;
pub use persistent::Persistent;
pub use probe::Message;
pub use request::{Cancellation, Request, wait_all, wait_any, wait_some};
pub use scope::Scope;
pub use start::{init, with_ranks};
pub use status::{Received, Status};
pub use weft_comm::{Class, Error, Result, host_name};
