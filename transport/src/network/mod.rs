//! What the transports over UCX and libfabric have in common.

pub mod devices;
pub mod locked;
pub mod signals;
pub mod wire;

/// Over TCP each packet costs a system call and each handshake a trip through two kernels, so to copy this
/// much is cheaper than either. It is half of what a sender may have outstanding.
pub const TCP_PACKET_BYTES: usize = 128 << 10;
