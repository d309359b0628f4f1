//! Fragments that follow their offer unasked, and so save a handshake.
//!
//! They are wasted unless the receive is waiting. Only a sender whose CPU has nothing else to do risks that.

use weft_settings::Rendezvous;

use super::Engine;
use super::rendezvous::stream;
use crate::Buffer;
use crate::protocol::MessageId;
use crate::protocol::peer::{Path, Waiting};
use crate::protocol::wire::{Header, Kind};

/// After so many are wasted in a row, only one message in `RETRY_EVERY` has a head start.
const WASTE_TOLERATED: u32 = 2;
const RETRY_EVERY: u32 = 16;

impl Engine {
    /// Decides whether the message that is about to be offered gets one.
    pub(super) fn grant_head_start(&mut self, waiting: &Waiting, Path { can, .. }: Path) -> bool {
        let Waiting { dispatch, is_blocking, .. } = waiting;
        let could = *is_blocking
            && (can.eager_bytes + 1..=can.head_start_bytes).contains(&dispatch.data.len())
            && matches!(self.rendezvous, Rendezvous::Auto | Rendezvous::Fragments)
            && !self.protocol.is_receiving()
            && !self.directory.is_crowded();
        let since = &mut self.protocol.peer(dispatch.peer).since_head_start;
        *since = since.wrapping_add(could.into());
        could && (*since <= WASTE_TOLERATED || since.is_multiple_of(RETRY_EVERY))
    }

    /// Sends as much as there is room for, and returns how much that was. The rest waits for the answer.
    pub(super) fn send_head_start(&mut self, id: MessageId, path: Path, data: &Buffer) -> usize {
        let (header, mut unsent) =
            (Header::fragment(Kind::EARLY_FRAGMENT, id.number), 0..data.len());
        let peer = self.protocol.peer(id.peer);
        stream(&mut self.fabric, peer, path, header, data, &mut unsent).map_or(0, |()| unsent.start)
    }
}
