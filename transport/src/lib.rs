//! Moves bytes between processes. Knows nothing of tags, communicators or datatypes.

mod error;
mod interface;
#[cfg(feature = "ucx")]
pub mod ucx;

pub use error::{Error, Result};
pub use interface::*;
