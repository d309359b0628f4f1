//! Messages of any length between the recovery services of two processes, in as many packets as they need.

use std::collections::{BTreeMap, VecDeque};

use weft_core::{Context, Engine, Label, PeerId};

const IS_LAST: Label = [1, 0];

#[derive(Default)]
pub struct Mail {
    /// What is left to send of each message.
    outgoing: BTreeMap<PeerId, VecDeque<Vec<u8>>>,
    incoming: BTreeMap<PeerId, Vec<u8>>,
}

impl Mail {
    pub fn push(&mut self, to: PeerId, message: Vec<u8>) {
        self.outgoing.entry(to).or_default().push_back(message);
    }

    pub fn is_all_sent(&self) -> bool {
        self.outgoing.is_empty()
    }

    /// Sends what there is room for, and drops what is for a lost peer. Returns whether anything has left.
    pub fn flush(&mut self, engine: &mut Engine, service: Context) -> bool {
        let mut has_moved = false;
        self.outgoing.retain(|&peer, messages| {
            let reach = engine.peer_loss(peer).is_none().then(|| engine.reach(peer, None).ok());
            let Some(reach) = reach.flatten() else { return false };
            while let Some(message) = messages.front_mut() {
                let len = message.len().min(reach.packet_bytes);
                let label = if len == message.len() { IS_LAST } else { Label::default() };
                if engine.send_active((peer, service), label, &message[..len]).is_err() {
                    return true;
                }
                has_moved = true;
                message.drain(..len);
                messages.pop_front_if(|it| it.is_empty());
            }
            false
        });
        has_moved
    }

    /// Returns the message that a packet completes.
    pub fn accept(&mut self, from: PeerId, label: Label, bytes: &[u8]) -> Option<Vec<u8>> {
        self.incoming.entry(from).or_default().extend_from_slice(bytes);
        (label == IS_LAST).then(|| self.incoming.remove(&from))?
    }
}
