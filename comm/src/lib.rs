//! MPI's objects, for the Rust and C faces to present.
//!
//! Calls here check their arguments, and leave it to the face to name itself with [`Error::at`].
//! A [`Request`] is waited for, tested and cancelled through its [`Runtime`].

mod buffered;
mod collective;
mod comm;
mod job;
mod locality;
mod point_to_point;
mod requests;
mod runtime;

pub use buffered::Capacity;
pub use collective::Call;
pub use comm::Comm;
pub use job::Job;
pub use point_to_point::{MAX_TAG, Message, Mode};
pub use requests::{Persistent, Requests};
pub use runtime::Runtime;
pub use weft_collectives::Collective;
pub use weft_collectives::reduce::{Builtin, Op};
pub use weft_core::datatype::{self, Data, Datatype, Predefined};
pub use weft_core::{
    ANY_SOURCE, ANY_TAG, Class, Completion, Error, Guard, PROC_NULL, Rank, Request, Result, Status,
    Tag, TypeHash, error, sim,
};
pub use weft_launch::{Level, host_name};
