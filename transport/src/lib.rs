//! Moves bytes between processes. Knows nothing of tags, communicators or datatypes.

mod error;
mod interface;

pub use error::{Error, Result};
pub use interface::*;
