//! The checker: ranks compare their collective calls, and no message may be left at the end.
//!
//! The signatures of sends and receives are compared where messages are matched, in the core.

mod collective;
mod compare;
mod description;
mod unreceived;

pub use self::collective::check_collective;
pub use self::unreceived::check_for_unreceived_messages;
