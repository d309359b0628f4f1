//! Storing a matched message in its receive's buffer, and the status that the receive then has.
//!
//! The message may be too long for the buffer, may come from a host that stores numbers differently, or may be
//! bound for a device. Every protocol leaves those cases to this file.

use std::borrow::Cow;

use crate::matching::MessageHead;
use crate::memory::{Converter, Destination, Finished};
use crate::worker::request::RequestId;
use crate::{Buffer, Completion, Engine, Envelope, Error, Length, Payload, Status, error};

impl Engine {
    /// From now on, a message that is too long for its receive arrives whole, and is kept until the request is
    /// collected: see [`take_truncated`](Self::take_truncated).
    pub fn keep_truncated_messages(&mut self) {
        self.requests.keeps_truncated = true;
    }

    /// Stores a message whose `bytes` have all arrived.
    #[inline(always)]
    pub(super) fn store_whole(
        &mut self,
        head: &MessageHead,
        bytes: &[u8],
        request: RequestId,
        to: &Buffer,
    ) -> Completion {
        if head.foreign.is_none() && to.takes_at_once(bytes.len()) {
            to.write(0, bytes);
            return Status::of(head.envelope, Length::new(bytes.len())).into();
        }
        self.store_slowly(*head, Cow::Borrowed(bytes), request, to.clone())
    }

    #[cold]
    #[inline(never)]
    fn store_slowly(
        &mut self,
        head: MessageHead,
        bytes: Cow<'_, [u8]>,
        request: RequestId,
        to: Buffer,
    ) -> Completion {
        let mut destination = self.plain_destination(&head, bytes.len(), to);
        let len = destination.len();
        destination.write(0, &bytes[..len], request, &mut self.staging);
        if len < bytes.len() && self.requests.keeps_truncated {
            let payload = Payload { bytes: bytes.into_owned(), foreign: head.foreign };
            self.requests.keep_truncated(request, payload);
        }
        self.finish_destination(&head, request, destination)
    }

    fn plain_destination(
        &self,
        head: &MessageHead,
        message_bytes: usize,
        to: Buffer,
    ) -> Destination {
        match head.foreign {
            None => Destination::direct(to, message_bytes),
            Some(theirs) => Destination::converting(
                Converter::filling(to, theirs, self.representation),
                message_bytes,
            ),
        }
    }

    /// Where the bytes of a rendezvous of `message_bytes` go, for a receive into `to`.
    pub(super) fn destination_for(
        &self,
        head: &MessageHead,
        message_bytes: usize,
        to: Buffer,
    ) -> Destination {
        let destination = self.plain_destination(head, message_bytes, to.clone());
        let is_kept = destination.len() < message_bytes && self.requests.keeps_truncated;
        is_kept.then(|| Destination::bouncing(to, message_bytes)).flatten().unwrap_or(destination)
    }

    /// How a receive ends whose `destination` has got all its bytes.
    pub(super) fn finish_destination(
        &mut self,
        head: &MessageHead,
        request: RequestId,
        destination: Destination,
    ) -> Completion {
        let (message_bytes, capacity) = (destination.message_bytes(), destination.len());
        let (written, result) = match destination.finish() {
            Finished::Stored(written, result) => (written, result),
            Finished::Bounced(bytes, to) => {
                return self.store_slowly(*head, bytes.into(), request, to);
            }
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
