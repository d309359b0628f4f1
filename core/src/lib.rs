//! Requests, matching, the eager and rendezvous protocols, and progress.
//!
//! A rank is an [`Worker`]: an [`Engine`] behind a [`Guard`], with ways to wait. The engine joins
//! the transports to a state machine, `protocol`, that does no I/O.

mod arena;
mod buffer;
pub mod datatype;
mod engine;
mod error;
mod guard;
pub mod matcher;
mod members;
mod operation;
mod platform;
mod protocol;
mod request;
pub mod sim;
mod worker;

pub use buffer::Buffer;
pub use buffer::fold::Kernel;
pub use datatype::{Data, Datatype};
pub use engine::{AddressBook, Engine, PeerAddress};
pub use error::{Class, Error, Result};
pub use guard::{Guard, current_thread};
pub use members::Members;
pub use operation::*;
pub use platform::{CpuSharing, Platform};
pub use protocol::MatchedMessage;
pub use protocol::abort::{Aborted, Descendant, SERIAL_BITS};
pub use protocol::freed::DropReport;
pub use protocol::insight::{Pending, Traffic, UnexpectedMessage, Ways};
pub use request::{Promise, Request};
pub use weft_transport::{Direction, Keys, PeerId, Registration};
pub use worker::{ProgressThread, SlowWait, Waiting, Worker};
