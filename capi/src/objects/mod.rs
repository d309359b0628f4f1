//! The process's state, and the objects behind handles.

mod communicator;
pub mod messages;
pub mod predefined;
pub mod process;
pub mod requests;
mod table;

pub use communicator::Communicator;
pub use table::Kind;
