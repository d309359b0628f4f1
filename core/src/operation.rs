//! What the layers above ask for, and what they are told.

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

/// A digest of a message's element type.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub struct TypeHash(pub u32);

impl TypeHash {
    /// Agrees with every type.
    pub const UNTYPED: Self = Self(0);

    #[inline]
    pub(crate) fn agrees_with(self, other: Self) -> bool {
        self == other || self == Self::UNTYPED || other == Self::UNTYPED
    }
}

/// A message to send.
#[derive(Clone, Debug)]
pub struct Dispatch {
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

/// What is known of a message. It is two words with no padding, and so moves in registers.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub struct Status {
    /// Who sent it.
    pub source: Rank,
    /// Its tag.
    pub tag: Tag,
    /// How many bytes were received, or for a probe, sent.
    pub bytes: usize,
}

impl Status {
    /// The status of an operation that received nothing.
    pub const EMPTY: Self = Self { source: ANY_SOURCE, tag: ANY_TAG, bytes: 0 };

    /// The status of a receive from [`PROC_NULL`].
    pub const FROM_NOBODY: Self = Self { source: PROC_NULL, ..Self::EMPTY };

    const CANCELLED: Self = Self { tag: ANY_TAG - 1, ..Self::EMPTY };

    /// Whether the operation was cancelled, and moved nothing.
    #[inline]
    pub fn is_cancelled(&self) -> bool {
        self.tag == Self::CANCELLED.tag
    }

    #[inline]
    pub(crate) fn of(envelope: Envelope, bytes: usize) -> Self {
        Self { source: envelope.source, tag: envelope.tag, bytes }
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
