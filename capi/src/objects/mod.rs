//! The objects behind handles. Most wrap an object of the layers below, and add what only C has.

pub mod attributes;
pub mod communicator;
pub mod datareps;
pub mod datatypes;
mod file;
pub mod generalized;
pub mod groups;
pub mod info;
pub mod messages;
pub mod operations;
pub mod requests;
pub mod sections;
mod session;
pub mod window;

pub use communicator::Communicator;
pub use file::{File, ViewArguments};
pub use session::Session;
pub use window::Window;
