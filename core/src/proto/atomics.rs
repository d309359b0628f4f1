//! A NIC's atomic operations for windows, and the links that carry them.
//!
//! An origin connects to a target at its first operation there. The window carries the two addresses:
//!
//! ```text
//! origin                                  target
//! open_atomic_link      -- address -->    accept_atomic_link
//! connect_atomic_link   <-- address --
//! ```
//!
//! The link is used only once a load has succeeded on it, since two NICs may not reach each other though their
//! hosts do.

use std::collections::VecDeque;

use hashbrown::HashMap;
use weft_settings::Settings;
use weft_transport::{Atomic, AtomicCapabilities, Atomics, Full, Link, Region, Sink};

use crate::engine::Work;
use crate::worker::request::{Location, RequestId};
use crate::{Buffer, Completion, Engine, PeerId, Request, error};

pub struct AtomicTable {
    is_allowed: bool,
    links: HashMap<PeerId, (Link, LinkState)>,
    /// The operations that have not ended, by cookie.
    operations: HashMap<u64, Operation>,
    unstarted: VecDeque<(u64, Link, Atomic)>,
    next_cookie: u64,
}

#[derive(Clone, Copy, PartialEq, Eq)]
enum LinkState {
    /// No operation has succeeded on the link.
    Unproven,
    Working,
}

struct Operation {
    peer: PeerId,
    request: RequestId,
    /// Gets the word's old value, as a `u64`.
    old: Buffer,
}

impl AtomicTable {
    pub fn new(settings: &Settings) -> Self {
        let (links, operations, unstarted) = Default::default();
        Self { is_allowed: settings.nic_atomics, links, operations, unstarted, next_cookie: 0 }
    }
}

impl Engine {
    fn nic(&mut self) -> Option<&mut dyn Atomics> {
        if self.atomics.is_allowed { self.transports.fabric().atomics() } else { None }
    }

    /// What this rank's NIC can do. The first call opens its atomics.
    pub fn atomic_capabilities(&mut self) -> Option<AtomicCapabilities> {
        self.nic().map(|nic| nic.capabilities())
    }

    /// Opens `memory`, which is not empty, to the NIC's atomics. `None` if the NIC refuses.
    ///
    /// # Safety
    /// The memory stays mapped until it is deregistered, and peers may read and write it meanwhile.
    pub unsafe fn register_for_atomics(&mut self, memory: *mut [u8]) -> Option<Region> {
        // SAFETY: the caller makes the same promise.
        logged(unsafe { self.nic()?.register(memory) })
    }

    /// Closes memory to the NIC's atomics.
    pub fn deregister_for_atomics(&mut self, region: Region) {
        if let Some(nic) = self.nic() {
            nic.deregister(region);
        }
    }

    /// Whether an operation has succeeded on the link to `peer`.
    pub fn has_atomic_link(&self, peer: PeerId) -> bool {
        matches!(self.atomics.links.get(&peer), Some((_, LinkState::Working)))
    }

    /// Begins the link to `peer`, and returns the address to send it. `None` if that was tried before.
    pub fn open_atomic_link(&mut self, peer: PeerId) -> Option<Vec<u8>> {
        if self.atomics.links.contains_key(&peer) {
            return None;
        }
        let (link, address) = logged(self.nic()?.open())?;
        self.atomics.links.insert(peer, (link, LinkState::Unproven));
        Some(address)
    }

    /// Makes the target's end of a link, and returns the address to send back.
    pub fn accept_atomic_link(&mut self, address: &[u8]) -> Option<Vec<u8>> {
        let nic = self.nic()?;
        let (link, own) = logged(nic.open())?;
        logged(nic.connect(link, address)).map(|()| own)
    }

    /// Connects the link to `peer`, whose first operation must then be a load.
    pub fn connect_atomic_link(&mut self, peer: PeerId, address: &[u8]) -> Option<()> {
        let (link, _) = self.atomics.links[&peer];
        logged(self.nic()?.connect(link, address))
    }

    /// Starts an operation on the link to `peer`. When the request completes, the 8 bytes of `old` hold what the
    /// word did before, as a `u64`. A failure on a link that has worked is the loss of the peer.
    ///
    /// # Safety
    /// The word lies in memory that the peer keeps registered until then.
    pub unsafe fn start_atomic(&mut self, peer: PeerId, atomic: Atomic, old: Buffer) -> Request {
        if let Some(error) = self.loss_of(Some(peer)) {
            return self.completed(error.into());
        }
        let (request, table) = (self.requests.open(Location::Rma(peer)), &mut self.atomics);
        if table.operations.is_empty() {
            self.work.push(Work::Atomics);
        }
        table.next_cookie += 1;
        table.operations.insert(table.next_cookie, Operation { peer, request: request.id(), old });
        table.unstarted.push_back((table.next_cookie, table.links[&peer].0, atomic));
        self.run_work_and_wake();
        request
    }

    /// Does a [`Work::Atomics`], which stays queued while any operation has not ended. So nothing polls the NIC
    /// at other times.
    pub(crate) fn advance_atomics(&mut self) -> Result<(), Full> {
        let before = self.atomics.operations.len();
        for (cookie, result) in self.poll_nic() {
            self.end_atomic(cookie, result);
        }
        if self.failures.has_any() {
            self.fail_atomics_with_lost_peers();
        }
        match self.atomics.operations.len() {
            0 => {}
            left if left == before => return Err(Full),
            _ => self.work.push(Work::Atomics),
        }
        Ok(())
    }

    /// Starts the operations that there is room for, and returns those that have ended.
    fn poll_nic(&mut self) -> Vec<(u64, weft_transport::Result<u64>)> {
        let (table, mut ended) = (&mut self.atomics, Vec::new());
        if let Some(nic) = self.transports.fabric().atomics() {
            nic.poll(&mut |cookie, result| ended.push((cookie, result)));
            table.unstarted.retain(|(cookie, link, atomic)| {
                // SAFETY: the caller of `start_atomic` has made the same promise.
                table.operations.contains_key(cookie)
                    && unsafe { nic.start(*link, atomic, *cookie) }.is_err()
            });
        }
        ended
    }

    fn end_atomic(&mut self, cookie: u64, result: weft_transport::Result<u64>) {
        let Some(Operation { peer, request, old }) = self.atomics.operations.remove(&cookie) else {
            return;
        };
        let (_, state) = self.atomics.links.get_mut(&peer).expect("an operation has a link");
        let completion = match (result, *state) {
            (Ok(value), before) => {
                *state = LinkState::Working;
                if before == LinkState::Unproven {
                    let carrier = self.nic().map(|nic| nic.carrier()).unwrap_or_default();
                    weft_log::info!("atomics reach {} by {carrier}", self.peers.name(peer));
                }
                let value = value.to_ne_bytes();
                // SAFETY: `value` outlives the copy, which only reads it.
                old.copy_from(&unsafe { Buffer::from_raw(value.as_ptr(), value.len()) });
                Completion::EMPTY
            }
            (Err(cause), before) => {
                let name = self.peers.name(peer);
                let error = error!(ProcAborted, "atomics do not reach {name}: {cause}");
                match before {
                    LinkState::Unproven => weft_log::info!("{error}"),
                    LinkState::Working => self.lost(peer, cause),
                }
                self.loss_of(Some(peer)).unwrap_or(error).into()
            }
        };
        self.complete(request, completion);
    }

    /// The NIC writes an operation's result to memory of its own, so these need not wait for it to give up.
    #[cold]
    fn fail_atomics_with_lost_peers(&mut self) {
        let loss = |(&cookie, it): (&u64, &Operation)| Some((cookie, self.loss_of(Some(it.peer))?));
        let mut failed = Vec::from_iter(self.atomics.operations.iter().filter_map(loss));
        failed.sort_by_key(|(cookie, _)| *cookie);
        for (cookie, error) in failed {
            let operation = self.atomics.operations.remove(&cookie).expect("it was just found");
            self.complete(operation.request, error.into());
        }
    }
}

fn logged<T>(result: weft_transport::Result<T>) -> Option<T> {
    result.inspect_err(|cause| weft_log::info!("the NIC's atomics are not used: {cause}")).ok()
}
