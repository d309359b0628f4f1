//! The process's state, and the objects behind handles.

pub mod attributes;
mod communicator;
pub mod datatypes;
pub mod generalized;
pub mod groups;
pub mod info;
pub mod life;
pub mod messages;
pub mod operations;
pub mod predefined;
pub mod process;
mod registry;
pub mod requests;
mod session;
mod table;

pub use communicator::{Communicator, Held};
pub use session::Session;
pub use table::Kind;
