//! Buffers, and every copy from or to one. No other module touches a buffer's bytes.
//!
//! A [`Buffer`] knows its [`MemoryKind`]. The CPU copies host memory at once. Device memory is copied by its device,
//! and such a copy ends later. A message passes through [`Staging`], and other operations work on a [`HostCopy`].

mod buffer;
mod convert;
mod copy;
mod data;
mod destination;
mod device;
mod fold;
mod host_copy;
mod pack;
mod pool;
mod records;
mod sharing;
mod staging;
mod uncached;

pub use self::buffer::{Buffer, MemoryKind};
pub(crate) use self::convert::Converter;
pub use self::copy::copy_stripe;
pub use self::data::Data;
pub use self::destination::Payload;
pub(crate) use self::destination::{Destination, Finished};
pub(crate) use self::fold::GRAIN_BYTES;
pub use self::fold::Kernel;
pub use self::host_copy::HostCopy;
pub(crate) use self::pool::{Bytes, INLINE_BYTES, Pool};
pub(crate) use self::sharing::{
    BlockHandle, PinnedMapping, SHARED_BLOCK_BYTES, SharedBlock, Sharing,
};
pub(crate) use self::staging::Staging;
