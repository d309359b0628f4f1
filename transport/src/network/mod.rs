//! What the transports over UCX and libfabric have in common.

pub mod devices;
pub mod locked;
pub mod signals;
pub mod wire;

/// Over TCP a handshake costs a trip through two kernels, so to copy a message is cheaper. A send returns
/// once it is eager, so this is no more than a new socket takes at once.
pub const TCP_EAGER_BYTES: usize = 64 << 10;
/// Each packet costs a system call.
#[cfg(feature = "ucx")]
pub const TCP_PACKET_BYTES: usize = 128 << 10;
