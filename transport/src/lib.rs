//! Moves bytes between processes. Knows nothing of tags, communicators or datatypes.

mod error;
mod fabric;
mod interface;
mod peer_map;
pub mod shm;
pub mod sim;
#[cfg(feature = "ucx")]
pub mod ucx;

pub use error::{Error, Result};
pub use fabric::{Fabric, Route};
pub use interface::*;
pub use peer_map::PeerMap;
