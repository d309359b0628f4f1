//! MPI's portable format, which any host and any MPI can read: big-endian, with no padding.
//!
//! ```
//! assert_eq!(weft::external32::pack(&[1_u16, 2])?, [0, 1, 0, 2]);
//! assert_eq!(weft::external32::unpack::<u16>(&[0, 1, 0, 2])?, [1, 2]);
//! # Ok::<(), weft::Error>(())
//! ```

use weft_comm::datatype::Representation;
use weft_comm::error;

use crate::element::{lend, lend_mut, message_bytes, zeroed_vec};
use crate::{Element, Result, Sendable};

/// The bytes of `data`.
pub fn pack(data: &(impl Sendable + ?Sized)) -> Result<Vec<u8>> {
    // SAFETY: packing ends before the borrow does.
    let data = unsafe { data.lend() };
    // Rust's numbers have the same sizes in this format.
    let mut bytes = zeroed_vec(data.bytes())?;
    // SAFETY: packing ends before the vector moves.
    let room = unsafe { lend_mut::<u8>(&mut bytes) }.buffer();
    data.pack(Representation::EXTERNAL32, &room).map(|_| bytes)
}

/// The elements that `bytes` hold. Fails unless they are whole.
pub fn unpack<T: Element>(bytes: &[u8]) -> Result<Vec<T>> {
    let (len, each) = (bytes.len(), message_bytes::<T>());
    if !len.is_multiple_of(each) {
        let remedy = "unpack all the bytes, with the type that was packed";
        return Err(error!(Truncate, "{len} bytes are not whole elements of {each}: {remedy}"));
    }
    let mut elements = zeroed_vec(len.checked_div(each).unwrap_or(0))?;
    // SAFETY: unpacking ends before the borrows do.
    let (data, bytes) = unsafe { (lend_mut(&mut elements), lend(bytes).buffer()) };
    data.unpack(Representation::EXTERNAL32, &bytes).map(|_| elements)
}
