//! The length of a message.

use crate::Representation;

/// A number of bytes, in the 63 bits that a C status has.
///
/// A probe counts a message's bytes as its sender stores them. If that differs from this rank's way, the length is
/// *foreign*: its top bits name the sender's representation, so that a datatype can turn it into a count.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub struct Length(u64);

impl Length {
    /// The longest message.
    pub const MAX_BYTES: usize = (1 << 56) - 1;
    /// The most that a status can count. A program may set that to more than any message has.
    pub(crate) const MAX_COUNTED_BYTES: usize = Self::FOREIGN as usize - 1;

    /// The lengths from here up are foreign, with a representation above their bytes.
    const FOREIGN: u64 = 0x7f << 56;
    const FOREIGN_BYTE_BITS: u32 = 56 - Representation::BITS;

    /// That many bytes, as this process stores data.
    #[inline(always)]
    pub const fn new(bytes: usize) -> Self {
        Self(bytes as u64)
    }

    /// That many bytes, stored as `foreign` says, or with `None` as this process stores them.
    #[inline]
    pub fn stored_as(bytes: usize, foreign: Option<Representation>) -> Self {
        let Some(representation) = foreign else { return Self::new(bytes) };
        let representation = u64::from(representation.to_bits()) << Self::FOREIGN_BYTE_BITS;
        Self(
            Self::FOREIGN | representation | (bytes as u64).min((1 << Self::FOREIGN_BYTE_BITS) - 1),
        )
    }

    /// How many bytes it is.
    #[inline(always)]
    pub fn bytes(self) -> usize {
        (if self.0 < Self::FOREIGN { self.0 } else { self.0 % (1 << Self::FOREIGN_BYTE_BITS) })
            as usize
    }

    /// How the bytes are stored, if the length is foreign.
    pub fn representation(self) -> Option<Representation> {
        let bits = (self.0 >> Self::FOREIGN_BYTE_BITS) as u8;
        (self.0 >= Self::FOREIGN).then(|| Representation::from_bits(bits))
    }

    /// The whole of it in 63 bits, which for a length of our own are the number of bytes.
    #[inline(always)]
    pub fn to_bits(self) -> u64 {
        self.0
    }

    /// The reverse of [`to_bits`](Self::to_bits).
    pub fn from_bits(bits: u64) -> Self {
        Self(bits)
    }
}
