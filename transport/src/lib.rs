//! Moves bytes between processes. Knows nothing of tags, communicators or datatypes.

mod atomics;
pub mod cache;
mod error;
mod fabric;
mod interface;
mod layout;
mod library_choice;
pub mod limits;
#[cfg(any(feature = "ucx", feature = "ofi"))]
mod network;
pub mod nic;
#[cfg(feature = "ofi")]
pub mod ofi;
mod peer_map;
pub mod prefetch;
mod ptrace;
pub mod shm;
pub mod sim;
#[cfg(feature = "ucx")]
pub mod ucx;

pub use atomics::{Atomic, AtomicCapabilities, AtomicOp, Atomics};
pub use error::{Error, Result};
pub use fabric::{EndpointInfo, Fabric, Keys, Registration, Route, Unsent};
pub use interface::*;
pub use layout::JobLayout;
pub use peer_map::PeerMap;
