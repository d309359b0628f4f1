//! What the layers above ask for, and what they are told.

use crate::datatype::{Converter, Representation};
use crate::{Buffer, Error, PeerId, Result};

/// A process's place in a communicator.
pub type Rank = u32;

/// A message's label. Those of messages are never negative.
pub type Tag = i32;

/// Keeps the messages of one communicator from all others.
pub type Context = u64;

/// In a receive, matches every sender.
pub const ANY_SOURCE: Rank = Rank::MAX;

/// The rank of no process. The engine never sees it in an operation.
pub const PROC_NULL: Rank = Rank::MAX - 1;

/// In a receive, matches every tag.
pub const ANY_TAG: Tag = -1;

/// What matching looks at. That of a receive may hold wildcards.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub struct Envelope {
    /// The communicator's context.
    pub context: Context,
    /// The sender's rank in the communicator.
    pub source: Rank,
    /// The tag.
    pub tag: Tag,
}

impl Envelope {
    #[inline(always)]
    pub(crate) fn has_wildcard(self) -> bool {
        self.source == ANY_SOURCE || self.tag == ANY_TAG
    }
}

/// A digest of a message's element type. Those with the top bit set are the checker's.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub struct TypeHash(pub u32);

impl TypeHash {
    /// Agrees with every type.
    pub const UNTYPED: Self = Self(0);

    /// Another that also depends on `length`, unless this is [`UNTYPED`](Self::UNTYPED).
    #[inline(always)]
    #[must_use]
    pub fn with_length(self, length: impl FnOnce() -> usize) -> Self {
        const ODD: u32 = 0x9e37_79b9;
        match self {
            Self::UNTYPED => self,
            Self(hash) => {
                Self((hash.wrapping_add((length() as u32).wrapping_mul(ODD)) % (1 << 31)).max(1))
            }
        }
    }

    #[inline]
    pub(crate) fn agrees_with(self, other: Self) -> bool {
        self == other || self == Self::UNTYPED || other == Self::UNTYPED
    }
}

/// A message to send.
#[derive(Clone, Debug)]
pub struct SendDescriptor {
    /// The process that is to receive it.
    pub peer: PeerId,
    /// What it is matched by.
    pub envelope: Envelope,
    /// Its element type.
    pub element: TypeHash,
    /// Whether the send may complete only once it is matched.
    pub synchronous: bool,
    /// Its bytes.
    pub data: Buffer,
}

/// What the caller of a send does next. It is only a hint.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum Caller {
    /// Nothing but wait until the send completes.
    Waits,
    /// Anything else.
    GoesOn,
}

/// Which messages a receive or a probe wants.
#[derive(Clone, Copy, Debug)]
pub struct Selector {
    /// The process whose loss makes the wait hopeless; `None` with [`ANY_SOURCE`].
    pub peer: Option<PeerId>,
    /// What the message must match.
    pub envelope: Envelope,
    /// A match of another element type is an error, and stays for a later receive.
    pub element: TypeHash,
}

/// A number of bytes. Those of a message that still waits are as its sender stores them, which only
/// a datatype can turn into a count, so the top bits say how that is if it differs from our way. It takes 63
/// bits, as a C status has.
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

    pub(crate) fn stored_as(bytes: usize, foreign: Option<Representation>) -> Self {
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

    pub(crate) fn representation(self) -> Option<Representation> {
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

/// What is known of a message. It is two words with no padding, and so moves in registers.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub struct Status {
    /// Who sent it.
    pub source: Rank,
    /// Its tag.
    pub tag: Tag,
    /// How much was received, or for a probe, sent.
    pub length: Length,
}

impl Status {
    /// The status of an operation that received nothing.
    pub const EMPTY: Self = Self { source: ANY_SOURCE, tag: ANY_TAG, length: Length::new(0) };

    /// The status of a receive from [`PROC_NULL`].
    pub const FROM_NOBODY: Self = Self { source: PROC_NULL, ..Self::EMPTY };

    const CANCELLED: Self = Self { tag: ANY_TAG - 1, ..Self::EMPTY };

    /// Whether the operation was cancelled, and moved nothing.
    #[inline]
    pub fn is_cancelled(&self) -> bool {
        self.tag == Self::CANCELLED.tag
    }

    #[inline]
    pub(crate) fn of(envelope: Envelope, length: Length) -> Self {
        Self { source: envelope.source, tag: envelope.tag, length }
    }
}

/// How an operation ended. A truncated receive has both a status and an error.
#[derive(Clone, Debug, PartialEq, Eq)]
#[must_use]
pub struct Completion {
    /// What was received.
    pub status: Status,
    /// What went wrong.
    pub error: Option<Error>,
}

impl Completion {
    /// Success, with nothing received.
    pub const EMPTY: Self = Self { status: Status::EMPTY, error: None };

    pub(crate) const CANCELLED: Self = Self { status: Status::CANCELLED, error: None };

    /// The end of a receive whose bytes all went through `converter`.
    pub(crate) fn converted_by(self, converter: Converter) -> Self {
        let (written, result) = converter.finish();
        let status = Status { length: Length::new(written), ..self.status };
        Self { status, error: self.error.or(result.err()) }
    }

    /// The error if there is one, else the status.
    #[inline]
    pub fn result(self) -> Result<Status> {
        self.error.map_or(Ok(self.status), Err)
    }
}

impl From<Status> for Completion {
    #[inline]
    fn from(status: Status) -> Self {
        Self { status, error: None }
    }
}

impl From<Error> for Completion {
    fn from(error: Error) -> Self {
        Self { status: Status::EMPTY, error: Some(error) }
    }
}

impl From<Result<()>> for Completion {
    #[inline]
    fn from(result: Result<()>) -> Self {
        Self { status: Status::EMPTY, error: result.err() }
    }
}
