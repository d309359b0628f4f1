//! What is known of a message.

use weft_comm::PROC_NULL;

use crate::element::message_bytes;
use crate::{Element, Tag};

/// A message's sender, tag and length.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub struct Status(pub(crate) weft_comm::Status);

impl Status {
    /// The rank that sent the message; `None` after a receive from `None`.
    pub fn source(&self) -> Option<usize> {
        (self.0.source < PROC_NULL).then_some(self.0.source as usize)
    }

    /// The message's tag; 0 after a receive from `None`.
    pub fn tag(&self) -> Tag {
        self.0.tag.max(0) as Tag
    }

    /// How many whole elements of type `T` the message holds.
    pub fn count<T: Element>(&self) -> usize {
        self.0.length.bytes().checked_div(message_bytes::<T>()).unwrap_or(0)
    }
}

/// What a nonblocking receive gives back.
#[derive(Clone, Debug, PartialEq, Eq)]
#[non_exhaustive]
pub struct Received<B> {
    /// The buffer, cut to the elements that arrived.
    pub data: B,
    /// The message's sender, tag and length.
    pub status: Status,
}

impl<B> Received<B> {
    pub(crate) fn awaited(data: B) -> Self {
        Self { data, status: Status(weft_comm::Status::EMPTY) }
    }
}
