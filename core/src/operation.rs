//! What the layers above ask for, and what they are told.

use crate::{Buffer, Error, Length, PeerId, Result};

/// A process's place in a communicator.
pub type Rank = u32;

/// A message's label. Only [`ANY_TAG`] is negative.
pub type Tag = i32;

/// Keeps the messages of one communicator from all others.
pub type Context = u64;

/// In a receive, matches every sender.
pub const ANY_SOURCE: Rank = Rank::MAX;

/// The rank of no process. The engine never sees it in an operation.
pub const PROC_NULL: Rank = Rank::MAX - 1;

/// In a receive, matches every tag.
pub const ANY_TAG: Tag = -1;

/// What matching looks at. A receive's envelope may hold wildcards.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub struct Envelope {
    /// The communicator's context.
    pub context: Context,
    /// The sender's rank in the communicator.
    pub source: Rank,
    /// The tag.
    pub tag: Tag,
}

/// A digest of a message's element type. Digests with the top bit set belong to the checker.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub struct TypeHash(pub u32);

impl TypeHash {
    /// Agrees with every type.
    pub const UNTYPED: Self = Self(0);

    /// A digest that also depends on `length`, unless this is [`UNTYPED`](Self::UNTYPED).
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

    /// Whether data of this type may be received as `other`.
    #[inline]
    pub fn agrees_with(self, other: Self) -> bool {
        self == other || {
            std::hint::cold_path();
            self == Self::UNTYPED || other == Self::UNTYPED
        }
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

/// What the caller of a send or a receive does next. It is only a hint, for the choice of a protocol.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum Caller {
    /// Nothing but wait until the operation completes.
    Waits,
    /// It returns to the program, which may compute.
    Returns,
    /// Anything else.
    GoesOn,
}

/// Which messages a receive or a probe wants.
#[derive(Clone, Copy, Debug)]
pub struct Selector {
    /// The sender, whose loss fails the receive; `None` with [`ANY_SOURCE`].
    pub peer: Option<PeerId>,
    /// What the message must match.
    pub envelope: Envelope,
    /// A match of another element type is an error, and stays for a later receive.
    pub element: TypeHash,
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
