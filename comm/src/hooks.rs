//! The only ways in which this crate calls the crates above it.
//!
//! Whoever makes a [`Runtime`](crate::Runtime) supplies the [`Hooks`]. None is called by a send, a
//! receive or a collective unless a setting asks for checks or for a record.

use std::any::Any;
use std::pin::Pin;
use std::sync::Arc;

use weft_collectives::Kind;
use weft_core::{Rank, Result, Tag};

pub use crate::collective::{CollectiveArguments, Form, PeerData};
use crate::{Comm, Leaders};

/// What the upper crates install in a runtime.
pub struct Hooks {
    /// Prepares the check of a communicator's step that has the given serial number. It is called only
    /// with `WEFT_CHECK`, on every rank and in the order of the steps.
    pub check_collective: fn(&Comm, u64, CollectiveStep<'_>) -> CollectiveCheck,
    /// Present with `WEFT_PROFILE` or `WEFT_TRACE`.
    pub recorder: Option<Arc<dyn CallRecorder>>,
    /// Makes the intercommunicators that span jobs.
    pub connector: Box<dyn Connector>,
}

/// A step of a collective call, which takes one of the communicator's serial numbers.
#[derive(Clone, Copy)]
pub enum CollectiveStep<'a> {
    /// A collective operation, such as a nonblocking broadcast.
    Operation(Form, Kind, &'a CollectiveArguments<'a>),
    /// An exchange of [metadata](crate::metadata) that some other call needs.
    Exchange,
    /// The making of a communicator.
    Construction,
}

/// Completes once all ranks are known to agree on a step, and fails if they do not.
pub type CollectiveCheck = Pin<Box<dyn Future<Output = Result<()>> + Send>>;

/// Is told of each call of the program, on the thread that makes the call. Calls may nest.
pub trait CallRecorder: Send + Sync {
    /// The call `name` begins.
    fn begin(&self, name: &'static str);

    /// The current call moves `bytes` more.
    fn count_bytes(&self, bytes: usize);

    /// The current call ends.
    fn end(&self);
}

/// Knows what the messages of a window's own communicator are for. The monitor's thread calls it.
pub trait Explainer: Send + Sync {
    /// The rank for whose lock this process waits.
    fn awaited_lock(&self) -> Option<Rank>;

    /// The ranks whose locks this process holds.
    fn held_locks(&self) -> Vec<Rank>;

    /// What the sender of a message with `tag` has yet to do, as in "to call MPI_Win_post".
    fn duty(&self, tag: Tag) -> &'static str;
}

/// Connects the processes of different jobs. The crate that installs one finds its own state
/// again by a downcast of [`Runtime::connector`](crate::Runtime::connector).
pub trait Connector: Any + Send + Sync {
    /// Finishes a [`Comm::join`] whose processes are not all of one job. All ranks of `local` call it,
    /// and only `leader` has the link to the other group's leader.
    fn connect_groups<'a>(
        &self,
        local: &'a Comm,
        leader: Rank,
        leaders: Option<Leaders<'a>>,
    ) -> Pin<Box<dyn Future<Output = Result<Comm>> + 'a>>;
}
