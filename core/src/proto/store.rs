//! Storing a matched message in its receive's buffer, and the status that the receive then has.
//!
//! The message may be too long for the buffer, may come from a host that stores numbers differently, or may be
//! bound for a device. Every protocol leaves those cases to this file.

use std::borrow::Cow;

use crate::datatype::Representation;
use crate::matching::MessageHead;
use crate::memory::{Converter, Destination, Finished, Staging};
use crate::worker::request::{RequestId, Requests};
use crate::{Buffer, Completion, Engine, Envelope, Error, Length, Payload, Status, error};

/// The parts of the engine that storing a message changes.
pub struct Store<'a> {
    pub staging: &'a mut Staging,
    pub requests: &'a mut Requests,
    /// How this rank stores numbers.
    pub ours: Representation,
}

impl Engine {
    /// From now on, a message that is too long for its receive arrives whole, and is kept until the request is
    /// collected: see [`take_truncated`](Self::take_truncated).
    pub fn keep_truncated_messages(&mut self) {
        self.requests.keeps_truncated = true;
    }

    pub(super) fn store(&mut self) -> Store<'_> {
        Store {
            staging: &mut self.staging,
            requests: &mut self.requests,
            ours: self.representation,
        }
    }
}

impl Store<'_> {
    /// Stores a message whose `bytes` have all arrived.
    #[cold]
    #[inline(never)]
    pub fn whole(
        self,
        head: MessageHead,
        bytes: Cow<'_, [u8]>,
        request: RequestId,
        to: Buffer,
    ) -> Completion {
        let mut destination = self.as_much_as_fits(&head, bytes.len(), to);
        let len = destination.len();
        destination.write(0, &bytes[..len], request, self.staging);
        if len < bytes.len() && self.requests.keeps_truncated {
            let payload = Payload { bytes: bytes.into_owned(), foreign: head.foreign };
            self.requests.keep_truncated(request, payload);
        }
        self.finish(&head, request, destination)
    }

    /// Where the bytes of a rendezvous of `len` bytes go, for a receive into `to`.
    pub fn destination(&self, head: &MessageHead, len: usize, to: Buffer) -> Destination {
        let destination = self.as_much_as_fits(head, len, to.clone());
        let is_kept = destination.len() < len && self.requests.keeps_truncated;
        is_kept.then(|| Destination::bouncing(to, len)).flatten().unwrap_or(destination)
    }

    fn as_much_as_fits(&self, head: &MessageHead, len: usize, to: Buffer) -> Destination {
        match head.foreign {
            None => Destination::direct(to, len),
            Some(theirs) => Destination::converting(Converter::filling(to, theirs, self.ours), len),
        }
    }

    /// How a receive ends whose `destination` has got all its bytes.
    pub fn finish(
        self,
        head: &MessageHead,
        request: RequestId,
        destination: Destination,
    ) -> Completion {
        let (message_bytes, capacity) = (destination.message_bytes(), destination.len());
        let (written, result) = match destination.finish() {
            Finished::Stored(written, result) => (written, result),
            Finished::Bounced(bytes, to) => return self.whole(*head, bytes.into(), request, to),
        };
        let truncation =
            (message_bytes > capacity).then(|| too_long(head.envelope, message_bytes, capacity));
        let status = Status::of(head.envelope, Length::new(written));
        Completion { status, error: truncation.or(result.err()) }
    }
}

#[cold]
fn too_long(Envelope { source, tag, .. }: Envelope, bytes: usize, capacity: usize) -> Error {
    error!(
        Truncate,
        "the message from rank {source} with tag {tag} has {bytes} bytes, but the buffer holds \
         {capacity}: receive into a larger one, or probe for the size first"
    )
}
