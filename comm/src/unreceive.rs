//! Undoing a receive that nobody will wait for.

use weft_core::{Buffer, Completion, Data, Envelope, MatchedMessage, Request};

use crate::Comm;

impl Comm {
    /// Lets [`unreceive`](Self::unreceive) give back a message that was too long, on all of this rank's
    /// communicators. Such a message then takes memory of its own length until its receive is collected.
    pub fn keep_truncated_messages(&self) {
        self.runtime().with_engines(|engine| engine.keep_truncated_messages());
    }

    /// Ends a receive into `data` so that a later one gets its message. If that has begun to arrive, this
    /// waits for the rest, since later messages would otherwise overtake it.
    ///
    /// The message goes ahead of those that no receive has matched. `serial` grows with each receive that is
    /// started, and orders it among those that have been given back.
    pub fn unreceive(&self, mut receive: Request, data: &Data, serial: u64) {
        self.runtime().cancel(&receive);
        let (earlier, truncated, Completion { status, error }) =
            self.message_worker().wait_until(|engine| {
                engine.peek(&receive)?;
                let earlier = engine.position_of_returned(&receive);
                Some((earlier, engine.take_truncated(&receive), engine.take(&mut receive)?))
            });
        // A receive that had no message has no source.
        let Some(peer) = self.peers().get(status.source) else { return };
        let context = self.contexts().point_to_point();
        let envelope = Envelope { context, source: status.source, tag: status.tag };
        let (element, position) = (data.element(), earlier.unwrap_or(serial));
        let payload = match (truncated, error) {
            (Some(payload), _) => payload,
            (None, Some(error)) => {
                return weft_log::warn!("a receive that was dropped had failed: {error}");
            }
            (None, None) => {
                let mut bytes = vec![0; status.length.bytes()];
                // SAFETY: the vector is not otherwise used during the copy.
                let room = unsafe { Buffer::from_raw(bytes.as_mut_ptr(), bytes.len()) };
                let copied =
                    data.located().and_then(|it| room.copy_across(&it.slice(0..room.len())));
                if let Err(error) = copied {
                    return weft_log::warn!(
                        "the message of a receive that was dropped is lost: {error}"
                    );
                }
                bytes.into()
            }
        };
        let message = MatchedMessage::returned(peer, envelope, element, payload, position);
        self.message_worker().with(|engine| engine.put_back(message));
    }
}
