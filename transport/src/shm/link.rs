//! Making the link to a peer.

use std::fs::File;
use std::time::Duration;

use serde::{Deserialize, Serialize};

use super::broker::{Broker, FileHandle, FileRequest, failure};
use super::cross_memory::Process;
use super::doorbell::RemoteDoorbell;
use super::sender::{LaneSender, QueueSender};
use crate::{PeerId, Result};

/// What a process publishes, so that its peers on the host can connect to it.
#[derive(Clone, Copy, Serialize, Deserialize)]
pub struct ShmAddress {
    pub segment: FileHandle,
    pub secret: u64,
    pub doorbell: FileHandle,
    /// Present if peers may read and write the owner's memory.
    pub process: Option<Process>,
}

pub enum LinkState {
    /// `pid` is the peer's, if gets and puts reach it.
    Attached { queue: QueueSender, pid: Option<u32> },
    /// The peer has yet to send its segment. Until it does, the link is full.
    Pending(Box<PendingLink>),
    /// The segment never came. Packets are dropped.
    Lost,
}

pub struct PendingLink {
    pub peer: PeerId,
    known_as: PeerId,
    address: ShmAddress,
    broker: Broker,
    request: FileRequest,
}

impl PendingLink {
    pub fn new(broker: &Broker, peer: PeerId, known_as: PeerId, address: ShmAddress) -> Self {
        let request = FileRequest::new(broker, address.segment);
        Self { peer, known_as, address, broker: broker.clone(), request }
    }

    /// Returns `None` if the segment has not come within `timeout`.
    pub fn attach(
        &mut self,
        timeout: Duration,
        may_map_lane: bool,
    ) -> Result<Option<(QueueSender, Option<Box<LaneSender>>)>> {
        let ShmAddress { secret, doorbell: pipe, .. } = self.address;
        let attach = |segment: File| {
            let doorbell = RemoteDoorbell { broker: self.broker.clone(), pipe };
            QueueSender::attach(&segment, secret, doorbell, self.known_as, may_map_lane)
                .map_err(failure)
        };
        self.request.wait(timeout)?.map(attach).transpose()
    }
}
