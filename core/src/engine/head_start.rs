//! Fragments that follow their offer unasked, and so save a handshake.
//!
//! They are wasted unless the receive is queued. A sender risks that if its CPU has nothing else to do, or if
//! the receiver has found fragments to be the fastest way, and has invited it.

use weft_settings::Rendezvous;

use super::Engine;
use super::rendezvous::stream;
use crate::protocol::MessageId;
use crate::protocol::peer::{Path, Queued};
use crate::protocol::wire::{Header, Kind, Reading};
use crate::{Buffer, Caller};

impl Engine {
    /// Decides whether the message that is about to be offered gets one.
    pub(super) fn grant_head_start(&mut self, queued: &Queued, Path { can, .. }: Path) -> bool {
        let len = queued.send.data.len();
        let is_idle = queued.caller == Caller::Waits
            && matches!(self.rendezvous, Rendezvous::Auto | Rendezvous::Fragments)
            && !self.protocol.is_receiving()
            && !self.platform.cpus.is_oversubscribed;
        let head_starts = &mut self.protocol.peer(queued.send.peer).head_starts;
        len > can.eager_bytes
            && (is_idle && len <= can.prefix_bytes || head_starts.is_invited(len))
            && head_starts.grant()
    }

    /// Sends what there is room for, up to the link's limit, and returns how much that was. The rest waits
    /// for the answer.
    pub(super) fn send_head_start(&mut self, id: MessageId, path: Path, data: &Buffer) -> usize {
        let header = Header::fragment(Kind::EARLY_FRAGMENT, id.number);
        let mut unsent = 0..data.len().min(path.can.prefix_bytes);
        let peer = self.protocol.peer(id.peer);
        stream(&mut self.fabric, peer, path, header, data, Reading::Cached, &mut unsent)
            .map_or(0, |()| unsent.start)
    }
}
