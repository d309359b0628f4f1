//! The counters of a worker. They are declared here once, for the profile and for the tests that count.

use std::ops::Add;

use serde::{Deserialize, Serialize};

use crate::{Engine, PeerId};

macro_rules! counters {
    ($(#[$about:meta])* $type:ident: $($(#[$doc:meta])* $name:ident,)*) => {
        $(#[$about])*
        #[derive(Clone, Copy, Debug, Default, Serialize, Deserialize)]
        pub struct $type {
            $($(#[$doc])* pub $name: u64,)*
        }

        impl Add for $type {
            type Output = Self;

            fn add(self, other: Self) -> Self {
                Self { $($name: self.$name + other.$name,)* }
            }
        }
    };
}

counters! {
    /// The bytes of the messages that have met their receives.
    ReceivedBytes:
    /// Of eager messages.
    eager,
    /// Of the others.
    rendezvous,
}

counters! {
    /// What waits in a worker.
    Queues:
    /// Receives that have no message yet.
    posted,
    /// Messages that have no receive yet.
    unexpected,
    /// Requests that have started and not been collected.
    requests,
}

counters! {
    /// What a worker has done so far.
    Counters:
    /// Messages that arrived eagerly.
    eager,
    /// Messages received by a get.
    get,
    /// Messages that their sender has put, whole or in part.
    split,
    /// Messages received in fragments, or as a tagged prefix.
    fragments,
    /// Messages copied from device to device on one host.
    device_to_device,
    /// Messages received through pinned blocks, from or to a device.
    staged,
    /// Messages whose eager prefix found its receive posted, and was kept.
    prefixes_kept,
    /// Packets that overtook an earlier one, and whose payload had to be copied aside.
    out_of_order,
}

/// To spare the fast path, eager messages are not counted as they arrive. They are all the packets that the
/// peers' sequence numbers have counted, less the other packets.
#[derive(Default)]
pub(crate) struct Stats {
    /// Its `eager` holds only the packets from peers that have been removed.
    pub counters: Counters,
    pub other_packets: u64,
    /// Whether the peers on this host are reached through shared memory.
    pub shares_memory: bool,
    /// The bytes from peers that have been removed: those on other hosts, and those on this one.
    pub removed_bytes: [ReceivedBytes; 2],
}

impl Engine {
    /// The counters so far.
    pub fn counters(&self) -> Counters {
        let Stats { counters, other_packets, .. } = self.stats;
        let packets: u64 = self.peers.iter().map(|peer| peer.accepted).sum();
        Counters { eager: counters.eager + packets - other_packets, ..counters }
    }

    /// The bytes that have come over a network, and through shared memory. `is_on_host` is asked of the job's ranks.
    pub fn received_bytes(&self, is_on_host: impl Fn(PeerId) -> bool) -> [ReceivedBytes; 2] {
        let [mut far, mut near] = self.stats.removed_bytes;
        for peer in self.peers.iter() {
            let is_near = match self.peers.remote.includes(peer.id) {
                true => peer.is_on_host || self.peers.remote.is_said_to_be_on_host(peer.id),
                false => is_on_host(peer.id),
            };
            let sum = if is_near { &mut near } else { &mut far };
            *sum = *sum + peer.received;
        }
        match self.stats.shares_memory {
            true => [far, near],
            false => [far + near, ReceivedBytes::default()],
        }
    }

    /// The depths of the queues.
    pub fn queues(&self) -> Queues {
        let (posted, unexpected) = self.matcher.depths();
        let [posted, unexpected, requests] =
            [posted, unexpected, self.open_requests()].map(|it| it as u64);
        Queues { posted, unexpected, requests }
    }
}
