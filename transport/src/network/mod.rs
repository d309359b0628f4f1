//! What the transports over UCX and libfabric have in common.

pub mod devices;
pub mod locked;
pub mod poll_timer;
pub mod signals;
pub mod wire;

/// The eager limit over TCP. A rendezvous handshake there costs a trip through two kernels, so copying is
/// cheaper. But an eager send returns at once, so the limit is no more than a new socket can buffer.
pub const TCP_EAGER_BYTES: usize = 64 << 10;
/// The packet size over TCP. It is large because each packet costs a system call.
#[cfg(feature = "ucx")]
pub const TCP_PACKET_BYTES: usize = 128 << 10;
