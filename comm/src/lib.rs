//! MPI's objects: groups, communicators, topologies, sessions and requests, which the Rust and C
//! faces present.
//!
//! Calls here check their arguments, and the face adds the call's name to an error with
//! [`Error::at`]. A [`Request`] is waited for, tested and cancelled through its [`Runtime`], which
//! also runs the `async` calls.
//!
//! Windows, files, connections between jobs and the tools are crates above this one, which it calls
//! only through its [`hooks`].

mod activity;
mod attributes;
mod awaiter;
mod buffer_check;
mod buffered;
pub mod calls;
mod collective;
mod comm;
mod connections;
mod construct;
mod context;
mod departures;
mod findings;
mod group;
pub mod hooks;
mod identity;
mod info;
mod inter;
mod locality;
mod losses;
mod measures;
pub mod metadata;
mod partitioned;
mod persistent;
mod point_to_point;
mod recovery;
mod registry;
mod request_list;
mod requests;
mod runtime;
mod session;
mod signatures;
mod split;
pub mod summary;
pub mod topology;
mod unreceive;
mod workers;

pub use activity::is_point_to_point;
pub use attributes::Attributes;
pub use awaiter::Awaiter;
pub use buffer_check::BufferCheck;
pub use buffered::{Capacity, SendBuffer};
pub use collective::{Call, CallKind, Collective, Role, reduce_locally};
pub use comm::Comm;
pub use connections::Connection;
pub use context::{Contexts, hash};
pub use findings::Findings;
pub use group::{Group, Similarity};
pub use identity::{JobIdentity, host_identity, random};
pub use info::{Info, ObjectHints};
pub use inter::{Bridge, Leaders, overlapping_groups};
pub use measures::Measures;
pub use partitioned::Partitions;
pub use persistent::Persistent;
pub use point_to_point::{MAX_TAG, Mode, ProbedMessage};
pub use recovery::Agreed;
pub use request_list::{RequestList, RequestState, WaitMode};
pub use requests::Requests;
pub use runtime::Runtime;
pub use session::{ProcessSet, Session, SessionUse};
pub use split::Sharing;
pub use weft_collectives::neighbor::Outgoing;
pub use weft_collectives::op::{Builtin, Op, Reducer};
pub use weft_collectives::{BlockBounds, Blocks, Root, Scratch, Sizes, select};
pub use weft_core::datatype::{self, Datatype, Predefined};
pub use weft_core::{
    ANY_SOURCE, ANY_TAG, AddressBook, Buffer, Class, Completion, Error, Guard, Length, PROC_NULL,
    Promise, Rank, Request, Result, Status, Tag, TypeHash, WorkerId, error, sim,
};
pub use weft_core::{Data, HostCopy, MemoryKind, events, gpu};
pub use weft_topology::{Level, host_name};
pub use workers::WorkerSet;
