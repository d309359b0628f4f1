//! Cancelling a request. A receive that is only posted, or a send that is only queued, ends at once. A send that
//! waits for its match needs the receiver's word.
//!
//! ```text
//!   sender               receiver
//!   CANCEL ----------->  drops the message, unless it is matched: then the send ends in its usual way
//!   <------- CANCELLED   also sent unasked, for a message that will never have a receive. With a payload,
//!                        the cause is that the communicator is revoked
//! ```

use super::{Control, Kind, Malformed, MessageId};
use crate::worker::request::Location;
use crate::{Completion, Engine, Request, error};

impl Engine {
    /// Tries to end `request` without effect. Its completion says whether that succeeded.
    pub fn cancel(&mut self, request: &Request) {
        let id = request.id();
        while self.is_on_its_way_to_self(request) && self.progress() {}
        match self.requests.location(id) {
            Some(Location::Posted(ticket)) => {
                self.matcher.remove_posted(ticket);
                self.complete(id, Completion::CANCELLED);
            }
            Some(Location::Queued(peer, serial)) => {
                let queued = self.peers.get_or_add(peer).send_queue.remove(serial);
                self.end_queued_send(queued.expect("it is queued"), Completion::CANCELLED);
            }
            Some(Location::Unacknowledged(message) | Location::RendezvousSend(message)) => {
                // Programs expect a message that they sent to themselves to be gone at once.
                if self.peers.own_id == Some(message.peer) && self.withdraw_unexpected(message) {
                    _ = self.on_cancelled(message, &[]);
                } else {
                    self.queue_control(message.peer, Control::about(Kind::CANCEL, message));
                }
            }
            _ => {}
        }
        self.run_work_and_wake();
    }

    /// Whether `request` is a send to this very process, whose first packet has left and not arrived.
    fn is_on_its_way_to_self(&self, request: &Request) -> bool {
        let Some(Location::Unacknowledged(id) | Location::RendezvousSend(id)) =
            self.requests.location(request.id())
        else {
            return false;
        };
        self.peers.own_id == Some(id.peer)
            && self.peers.get(id.peer).is_some_and(|peer| peer.accepted <= id.number)
    }

    pub(crate) fn on_cancel(&mut self, id: MessageId) -> Result<(), Malformed> {
        if self.withdraw_unexpected(id) {
            self.report_cancelled(id);
        }
        Ok(())
    }

    /// Tells the sender of `id`, which waits for its match, that the message has been dropped.
    pub(crate) fn report_cancelled(&mut self, id: MessageId) {
        if self.loss_of(Some(id.peer)).is_none() {
            self.queue_control(id.peer, Control::about(Kind::CANCELLED, id));
        }
    }

    /// As [`report_cancelled`](Self::report_cancelled), but the send is to fail.
    pub(crate) fn report_revoked(&mut self, id: MessageId) {
        if self.loss_of(Some(id.peer)).is_none() {
            self.queue_control(id.peer, Control::about(Kind::CANCELLED, id).carrying(&true));
        }
    }

    pub(super) fn on_cancelled(&mut self, id: MessageId, payload: &[u8]) -> Result<(), Malformed> {
        let completion = || match payload {
            [] => Completion::CANCELLED,
            _ => error!(Revoked, "the communicator is revoked: shrink it, or free it").into(),
        };
        self.end_unacknowledged(id, completion())
            .or_else(|Malformed| self.end_waiting_send(id, completion()))
    }
}
