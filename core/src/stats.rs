//! The counters of a worker. They are declared here once, for the profile and for the tests that count.

use std::ops::Add;

use serde::{Deserialize, Serialize};

use crate::Engine;

macro_rules! counters {
    ($($(#[$doc:meta])* $name:ident,)*) => {
        /// What a worker has done so far.
        #[derive(Clone, Copy, Debug, Default, Serialize, Deserialize)]
        pub struct Counters {
            $($(#[$doc])* pub $name: u64,)*
        }

        impl Add for Counters {
            type Output = Self;

            fn add(self, other: Self) -> Self {
                Self { $($name: self.$name + other.$name,)* }
            }
        }
    };
}

counters! {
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
}

impl Engine {
    /// The counters so far.
    pub fn counters(&self) -> Counters {
        let Stats { counters, other_packets } = self.stats;
        let packets: u64 = self.peers.iter().map(|peer| peer.accepted).sum();
        Counters { eager: counters.eager + packets - other_packets, ..counters }
    }
}
