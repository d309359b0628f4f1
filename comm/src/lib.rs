//! MPI's objects, for the Rust and C faces to present.
//!
//! Calls here check their arguments, and leave it to the face to name itself with [`Error::at`].
//! A [`Request`] is waited for, tested and cancelled through its [`Runtime`], which also runs the
//! calls that are `async`.

mod buffered;
pub mod calls;
mod check;
mod collective;
mod comm;
mod construct;
mod context;
mod dynamic;
mod group;
mod inter;
mod job;
mod locality;
mod losses;
pub mod metadata;
mod partitioned;
mod point_to_point;
mod register;
mod requests;
mod runtime;
mod session;
pub mod topology;
mod unreceive;

pub use buffered::{Capacity, SendBuffer};
pub use check::Collective;
pub use collective::{Call, CallKind, Role};
pub use comm::Comm;
pub use construct::Sharing;
pub use context::Contexts;
pub use group::{Group, Similarity};
pub use inter::Bridge;
pub use job::{Job, Member};
pub use partitioned::Partitions;
pub use point_to_point::{MAX_TAG, Message, Mode};
pub use requests::{Persistent, Requests};
pub use runtime::Runtime;
pub use session::{ProcessSet, Session};
pub use weft_collectives::neighbor::Outgoing;
pub use weft_collectives::op::{Builtin, Op, Reducer};
pub use weft_collectives::{BlockBounds, Blocks, Root, Sizes, select};
pub use weft_core::datatype::{self, Data, Datatype, Predefined};
pub use weft_core::{
    ANY_SOURCE, ANY_TAG, AddressBook, Buffer, Class, Completion, Error, Guard, Length, PROC_NULL,
    Promise, Rank, Request, Result, Status, Tag, TypeHash, error, sim,
};
pub use weft_launcher::{Hosts, Program};
pub use weft_pmi::wait_until_output_is_read;
pub use weft_topology::{Level, host_name};
