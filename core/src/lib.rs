//! Requests, matching, the eager and rendezvous protocols, and progress.
//!
//! A rank sends and receives through a [`Worker`]. A worker is an [`Engine`], which holds all messaging
//! state and never blocks, behind a [`Guard`], with ways to wait. `docs/messages.md` follows two messages
//! through these modules:
//!
//! | Module | Job |
//! | --- | --- |
//! | `worker` | Progress, waiting, the guard and requests |
//! | `engine` | The state that the modules below share, and the queue of work |
//! | [`matching`] | Pairs messages with receives |
//! | `proto` | The protocols, and the choice among them |
//! | `memory` | Buffers, and every copy from or to one |
//! | `host_memory` | Memory that the ranks of a host use directly |
//! | `peer`, `remote` | What is kept for each other process, and how it is reached |
//! | `failure`, `abort` | Lost processes, and collective calls that have failed |
//! | `stats`, `events`, `inspect` | Counters, a log of matching for tools, and views of the state for reports |

mod abort;
mod engine;
pub mod events;
mod failure;
mod host_memory;
mod inspect;
pub mod matching;
mod members;
mod memory;
mod operation;
mod peer;
mod platform;
mod proto;
mod remote;
pub mod sim;
mod stats;
mod worker;

pub use abort::{Aborted, Descendant, SERIAL_BITS};
pub use engine::Engine;
pub use host_memory::HostMemory;
pub use inspect::{Pending, Traffic, UnexpectedMessage};
pub use matching::{DropReport, MatchedMessage};
pub use members::{Axis, Members};
pub use memory::{Buffer, Data, HostCopy, Kernel, MemoryKind, Payload, copy_stripe};
pub use operation::*;
pub use peer::{AddressBook, PeerAddress};
pub use platform::{CpuSharing, Platform};
pub use proto::{Advance, Label, Reach, Service};
pub use stats::{Counters, Queues, ReceivedBytes};
pub use weft_datatype::{self as datatype, Datatype, Length};
pub use weft_error::{Class, Error, Result, error};
pub use weft_gpu as gpu;
pub use weft_transport::{Direction, Keys, PeerId, Registration};
pub use worker::guard::{Guard, current_thread, register_for_barriers};
pub use worker::request::{Promise, Request};
pub use worker::{ProgressThread, Runs, SlowWait, Waiting, Worker, WorkerId};
