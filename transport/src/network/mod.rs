//! What the transports over UCX and libfabric have in common.

pub mod devices;
pub mod locked;
pub mod signals;
pub mod wire;
