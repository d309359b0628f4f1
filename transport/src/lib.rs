//! Moves bytes between processes. Knows nothing of tags, communicators or datatypes.

mod error;
mod fabric;
mod interface;
#[cfg(feature = "ucx")]
pub mod ucx;
mod peer_map;
pub mod shm;
pub mod sim;

pub use error::{Error, Result};
pub use fabric::{Fabric, Route};
pub use interface::*;
pub use peer_map::PeerMap;
