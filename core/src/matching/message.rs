//! A message between its arrival and its receive.

use super::Removed;
use super::type_check::check_hashes;
use crate::datatype::Representation;
use crate::memory::Bytes;
use crate::proto::eager::Variant;
use crate::proto::{Header, MessageId, Rts};
use crate::{Envelope, Length, Payload, PeerId, Result, Status, TypeHash, UnexpectedMessage};

/// What the first packet of any message says about it.
#[derive(Clone, Copy)]
pub(crate) struct MessageHead {
    pub id: MessageId,
    pub envelope: Envelope,
    pub element: TypeHash,
    /// How the sender stores numbers, if not as this rank does.
    pub foreign: Option<Representation>,
}

impl MessageHead {
    #[inline(always)]
    pub fn of(id: MessageId, header: &Header, ours: Representation) -> Self {
        Self {
            id,
            envelope: header.envelope(),
            element: header.element(),
            foreign: header.foreign(ours),
        }
    }
}

/// What a protocol keeps of an unexpected message.
pub(crate) enum Body {
    Eager { variant: Variant, bytes: Bytes },
    Rts(Rts),
}

/// An entry of the unexpected queue, which itself has the envelope.
pub(super) struct StoredMessage {
    pub id: MessageId,
    pub element: TypeHash,
    pub foreign: Option<Representation>,
    pub body: Body,
}

impl StoredMessage {
    #[inline(always)]
    pub fn head(&self, envelope: Envelope) -> MessageHead {
        MessageHead { id: self.id, envelope, element: self.element, foreign: self.foreign }
    }

    /// Its length in bytes, as its sender stores it.
    #[inline]
    pub fn len(&self) -> usize {
        match &self.body {
            Body::Eager { bytes, .. } => bytes.len(),
            Body::Rts(rts) => rts.len,
        }
    }

    pub fn length(&self) -> Length {
        Length::stored_as(self.len(), self.foreign)
    }

    /// Whether its send cannot complete until it is matched.
    #[inline]
    pub fn holds_its_sender(&self) -> bool {
        match &self.body {
            Body::Eager { variant, .. } => variant.needs_ack(),
            Body::Rts(_) => true,
        }
    }

    pub fn describe(&self, envelope: Envelope) -> UnexpectedMessage {
        UnexpectedMessage { peer: self.id.peer, envelope, bytes: self.len() }
    }
}

/// A message that a matched probe has taken out of matching. Only its holder can receive it.
#[must_use = "the message is lost unless it is received"]
pub struct MatchedMessage(pub(super) Removed<StoredMessage>);

impl MatchedMessage {
    /// A message from `peer` that was received, to be put back at `position` in the unexpected queue.
    pub fn returned(
        peer: PeerId,
        envelope: Envelope,
        element: TypeHash,
        Payload { bytes, foreign }: Payload,
        position: u64,
    ) -> Self {
        let body = Body::Eager { variant: Variant::Returned, bytes: bytes.into() };
        let message = StoredMessage { id: MessageId { peer, number: 0 }, element, foreign, body };
        Self(Removed::new(envelope, message, position))
    }

    #[inline(always)]
    pub(super) fn head(&self) -> MessageHead {
        self.0.message.head(self.0.envelope)
    }

    /// Its sender, tag and length.
    pub fn status(&self) -> Status {
        Status::of(self.0.envelope, self.0.message.length())
    }

    /// A way to make the message again from its bytes, should they be of no use once received.
    pub fn undo(&self) -> impl FnOnce(Vec<u8>) -> Self + use<> {
        let (MessageHead { id, envelope, element, .. }, position) =
            (self.head(), self.0.position());
        move |bytes| Self::returned(id.peer, envelope, element, bytes.into(), position)
    }

    /// Fails if its elements are not of the given type.
    pub fn check_element(&self, element: TypeHash) -> Result<()> {
        check_hashes(self.0.envelope, self.0.message.element, element)
    }
}
