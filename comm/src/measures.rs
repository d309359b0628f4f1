//! The numbers that a tool can read from a rank while it runs.

use std::time::Duration;

use weft_core::{Counters, Queues, ReceivedBytes};

use crate::Runtime;

/// A rank's numbers at one moment, summed over its workers.
#[derive(Clone, Copy, Debug, Default)]
pub struct Measures {
    /// The messages that it has received, by protocol.
    pub messages: Counters,
    /// The bytes that it has received through shared memory.
    pub from_shm: ReceivedBytes,
    /// The bytes that it has received through UCX or libfabric.
    pub from_network: ReceivedBytes,
    /// What waits in its queues.
    pub queues: Queues,
    /// The time that its threads have waited, beyond the spinning with which each wait begins.
    pub waited: Duration,
}

impl Runtime {
    /// Reads the numbers. It takes time in proportion to the peers and the posted receives.
    pub fn measures(&self) -> Measures {
        let hosts = self.manager().map(|manager| manager.hosts());
        let is_on_host = |peer| hosts.is_none_or(|it| it.host_of(peer) == it.host_of(self.rank()));
        self.workers().iter().fold(Measures::default(), |sum, worker| {
            worker.visit(|engine| {
                let [from_network, from_shm] = engine.received_bytes(is_on_host);
                Measures {
                    messages: sum.messages + engine.counters(),
                    from_shm: sum.from_shm + from_shm,
                    from_network: sum.from_network + from_network,
                    queues: sum.queues + engine.queues(),
                    waited: sum.waited + worker.time_waited(),
                }
            })
        })
    }
}
