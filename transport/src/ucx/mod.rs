//! The transport over UCX: active messages for packets, and UCX's gets and puts.

mod atomic;
mod callbacks;
mod context;
mod describe;
mod library;
mod log;
mod operation;
mod packet;
mod short_header;
mod tuning;
mod worker;

use std::mem::{self, ManuallyDrop};
use std::os::fd::RawFd;
use std::rc::Rc;

use slab::Slab;
use weft_settings::Settings;
use weft_ucx_sys::{self as sys, ucs_status_t};

use self::context::{REMEDY, UcpContext};
pub use self::describe::{Description, describe};
use self::library::Outcome;
use self::operation::UcxOperation;
use self::packet::Outgoing;
use self::short_header::Encoder;
use self::worker::{RemoteKey, UcpEndpoint, UcpWorker};
use crate::network::locked::{self, LockedBudget};
use crate::network::poll_timer::PollTimer;
use crate::network::wire::{Address, Token};
use crate::network::{TCP_EAGER_BYTES, TCP_PACKET_BYTES, devices};
use crate::{
    Capabilities, Direction, Error, Full, Header, JobLayout, Link, Mover, PeerId, Region, Result,
    Sink, Transfer, Transport,
};

/// UCX reports none of these limits for an endpoint, so they are derived from its default sizes.
const OVER_RDMA: Capabilities = Capabilities {
    // With weft's short header and UCX's own, this fits the 79 inline bytes of a verbs device.
    inline_bytes: 48,
    // One of UCX's segments.
    eager_bytes: 8 << 10,
    packet_bytes: 8 << 10,
    transfer_bytes: 1 << 30,
    prefix_bytes: 0,
    tagged_bytes: 0,
    warm_up_bytes: 0,
    mover: Mover::Device,
    rails: 1,
    reaches_devices: false,
};
const OVER_SHARED_MEMORY: Capabilities = Capabilities {
    eager_bytes: 16 << 10,
    packet_bytes: 16 << 10,
    prefix_bytes: 64 << 10,
    // UCX takes the 256 segments of its queue in turn. A short packet skips one, so it takes several laps to touch all.
    warm_up_bytes: 4 * 256 * (16 << 10),
    mover: Mover::Caller,
    ..OVER_RDMA
};
const OVER_TCP: Capabilities = Capabilities {
    eager_bytes: TCP_EAGER_BYTES,
    packet_bytes: TCP_PACKET_BYTES,
    mover: Mover::Peer,
    ..OVER_RDMA
};

/// No RDMA transport of UCX has a longer short send.
const RDMA_SHORT_BYTES: usize = 2 << 10;
const SHM_SHORT_BYTES: usize = 200;

/// One UCX worker. A process may have several.
pub struct Ucx {
    address: Vec<u8>,
    descriptor: RawFd,
    /// What a rank sleeps on if `descriptor` would not tell of every packet.
    timer: Option<PollTimer>,
    errors: sys::ucp_err_handling_mode_t,
    can: Capabilities,
    why_no_rdma: Option<String>,
    connections: Slab<UcxConnection>,
    /// A shorter payload is first tried as a short send. If all are, no other kind of send is used.
    short_bytes: usize,
    /// The next packet. It is replaced only if UCX cannot send it at once.
    outgoing: Rc<Outgoing>,
    spare_packets: Vec<Rc<Outgoing>>,
    operations: Slab<(Link, UcxOperation)>,
    worker: ManuallyDrop<UcpWorker>,
}

// SAFETY: the worker is in serialized mode, which lets threads take turns, and its callbacks run
// only inside our calls. No `Rc` leaves it.
unsafe impl Send for Ucx {}

struct UcxConnection {
    endpoint: UcpEndpoint,
    peer: PeerId,
    token: Token,
    encoder: Encoder,
    /// The key that was last unpacked. It is dropped before the endpoint is closed.
    latest_key: Option<(Vec<u8>, Rc<RemoteKey>)>,
    in_flight: usize,
    /// The payloads of the packets that UCX has queued.
    queued_bytes: usize,
    state: LinkState,
}

#[derive(Clone, Copy, PartialEq, Eq)]
enum LinkState {
    /// The link refuses packets as if it were full. UCX would queue a packet until a later poll, and a rank
    /// whose send has returned may not poll for hours.
    Connecting,
    Open,
    /// The peer has received all that was sent to it, and may exit.
    Closed,
    Lost(ucs_status_t),
    /// The peer has gone, and its endpoint must not be used.
    Abandoned,
    /// The endpoint is closed, and the link is removed when its last operation ends.
    Released,
}

impl LinkState {
    #[inline]
    fn has_ended(self) -> bool {
        matches!(self, Self::Closed | Self::Lost(_) | Self::Abandoned | Self::Released)
    }
}

impl Ucx {
    /// Loads UCX if need be and opens its devices.
    ///
    /// If the job spans hosts, or `WEFT_GRACE` is unlimited, UCX is asked to report peers
    /// that die. In that mode it does not use its own shared memory, whose queues a death can jam. Processes
    /// that connect must use the same mode.
    pub fn start(settings: &Settings, layout: &JobLayout) -> Result<Self> {
        let between_hosts = layout.between_hosts.as_ref();
        let failed = |cause| library::unavailable(cause, REMEDY);
        let library = library::get()?;
        let devices = tuning::devices(settings, between_hosts);
        let rails = between_hosts.map_or(1, |it| tuning::rails(it, locked::limit()).len());
        let mut tunings = tuning::wanted(settings, library::version(library), rails);
        tunings.extend(devices.as_deref().map(|devices| ("NET_DEVICES", devices)));
        tunings.extend(tuning::reachability(between_hosts));
        tunings.extend(tuning::address_family(between_hosts, library::version(library)));
        let detects_deaths = between_hosts.is_some() || settings.grace.0.is_none();
        if !detects_deaths {
            tunings.extend(tuning::SHM_SEGMENTS);
        }
        let token = getrandom::u64().map_err(|error| failed(error.to_string()))?.to_le_bytes();
        let mut context = UcpContext::open(library, layout, &tunings)?;
        let resources = describe::resources(&context);
        if let Some(device) = devices.as_ref().filter(|_| settings.device.is_some()) {
            resources.require_device(device)?;
        }
        let can = match (resources.on_rdma() > 0, resources.has_shm() && !detects_deaths) {
            (true, _) => OVER_RDMA,
            (false, true) => OVER_SHARED_MEMORY,
            (false, false) => OVER_TCP,
        };
        // These settings depend on what UCX has found, so it must start again to take them.
        let avoids_wireup = can == OVER_TCP && tuning::must_avoid_wireup(library::version(library));
        let (own_locked_bytes, later_tunings) = match locked::limit().filter(|_| can == OVER_RDMA) {
            Some(limit) => tuning::for_locked_memory(resources.on_rdma(), limit),
            None if avoids_wireup => (0, &tuning::WITHOUT_WIREUP[..]),
            None => (0, &[][..]),
        };
        let for_job_size = tuning::for_job_size(layout.ranks, &resources);
        if !later_tunings.is_empty() || for_job_size.is_some() {
            drop(context);
            tunings.extend(later_tunings.iter().copied().chain(for_job_size));
            context = UcpContext::open(library, layout, &tunings)?;
        }
        if can == OVER_RDMA {
            context.locked_budget = LockedBudget::new("ucx", own_locked_bytes)?;
        }
        let reaches_devices =
            can == OVER_RDMA && devices::allows_gpu_direct(settings) && context.has_cuda();
        let timer = (!resources.have_events()).then(PollTimer::new).transpose();
        let worker = UcpWorker::new(context, token)?;
        Ok(Self {
            address: Address { token, packed: &worker.address().map_err(failed)? }.encode(),
            descriptor: worker.descriptor().map_err(failed)?,
            timer: timer.map_err(|error| failed(error.to_string()))?,
            errors: if detects_deaths {
                sys::UCP_ERR_HANDLING_MODE_PEER
            } else {
                sys::UCP_ERR_HANDLING_MODE_NONE
            },
            can: Capabilities { reaches_devices, ..can },
            why_no_rdma: between_hosts.and_then(|nic_choice| nic_choice.why_no_rdma.clone()),
            connections: Slab::new(),
            short_bytes: match can.mover {
                _ if avoids_wireup => usize::MAX,
                // A short send on TCP is the slower system call.
                Mover::Peer => 0,
                Mover::Caller => SHM_SHORT_BYTES,
                Mover::Device => RDMA_SHORT_BYTES,
            },
            outgoing: Rc::default(),
            spare_packets: Vec::new(),
            operations: Slab::new(),
            worker: ManuallyDrop::new(worker),
        })
    }

    /// A warning, if UCX is left with TCP though this host has an RDMA device.
    pub fn unused_rdma(&self) -> Option<String> {
        let why = "UCX passes it over; check that its port is active and its driver installed";
        let why = self.why_no_rdma.as_deref().unwrap_or(why);
        let warning = devices::unused_rdma(&["UCX_TLS", "UCX_NET_DEVICES"], why)?;
        (self.can.mover == Mover::Peer).then_some(warning)
    }

    #[inline]
    fn connection(&self, link: Link) -> &UcxConnection {
        &self.connections[link.0 as usize]
    }
}

impl Drop for Ucx {
    fn drop(&mut self) {
        self.connections.clear();
        if self.operations.is_empty() {
            // SAFETY: this is the worker's last use.
            unsafe { ManuallyDrop::drop(&mut self.worker) };
        } else {
            // UCX aborts the process if a worker is destroyed in mid-transfer, and waiting for the transfer
            // could hang. So leak the worker, and all that it may still read.
            mem::forget(mem::take(&mut self.operations));
        }
    }
}

impl Transport for Ucx {
    fn address(&self) -> Vec<u8> {
        self.address.clone()
    }

    fn connect(
        &mut self,
        peer: PeerId,
        known_as: PeerId,
        address: &[u8],
    ) -> Result<(Link, Capabilities)> {
        let failed = |cause: &str| Error::Unreachable(format!("UCX cannot connect: {cause}"));
        let Address { token, packed } =
            Address::decode(address).ok_or_else(|| failed("the peer's address is malformed"))?;
        // SAFETY: the checksum shows that a worker made the address.
        let endpoint = unsafe { self.worker.connect(packed, self.errors) };
        let endpoint = endpoint.map_err(|cause| failed(&cause))?;
        let link = Link(self.connections.vacant_key() as u32);
        let state = LinkState::Connecting;
        self.connections.insert(UcxConnection {
            endpoint,
            peer,
            token,
            encoder: Encoder::new(token, known_as),
            latest_key: None,
            in_flight: 0,
            queued_bytes: 0,
            state,
        });
        self.flush_link(link, UcxOperation::Connect);
        Ok((link, self.can))
    }

    fn carrier(&self, link: Link) -> String {
        describe::carrier(&self.worker, self.connection(link).endpoint)
    }

    #[inline]
    fn send(
        &mut self,
        link: Link,
        header: &Header,
        len: usize,
        fill: impl FnOnce(&mut [u8]),
    ) -> Result<(), Full> {
        self.send_gathered(link, header, len, fill)
    }

    #[inline(always)]
    fn send_bytes(&mut self, link: Link, header: &Header, payload: &[u8]) -> Result<(), Full> {
        if self.send_joined(link, header, payload) {
            Ok(())
        } else {
            self.send_lent(link, &{ *header }, payload)
        }
    }

    unsafe fn register(&mut self, memory: *mut [u8], _peers_may: Direction) -> Result<Region> {
        let token = self.worker.callbacks.token;
        // SAFETY: the caller keeps the memory mapped.
        unsafe { self.worker.context.register(memory, sys::UCS_MEMORY_TYPE_HOST, token) }
    }

    unsafe fn register_on_device(&mut self, (memory, _): (*mut [u8], u32)) -> Result<Region> {
        let token = self.worker.callbacks.token;
        // SAFETY: the caller keeps the memory mapped.
        unsafe { self.worker.context.register(memory, sys::UCS_MEMORY_TYPE_CUDA, token) }
    }

    fn deregister(&mut self, region: Region) {
        self.worker.context.deregister(region);
    }

    unsafe fn transfer(&mut self, link: Link, transfer: Transfer<'_>) -> Result<(), Full> {
        if !self.has_room(self.connection(link)) {
            return Err(Full);
        }
        // SAFETY: the caller's promises are the same.
        if let Err(error) = unsafe { self.begin_transfer(link, transfer) } {
            let failure = UcxOperation::Fail { cookie: transfer.cookie, error };
            self.track(link, failure, Outcome::Ended(sys::UCS_OK));
        }
        Ok(())
    }

    fn open_atomics(&self) -> Option<Box<dyn crate::Atomics>> {
        atomic::open(&self.worker.context)
    }

    #[inline]
    fn poll(&mut self, sink: &mut impl Sink) -> bool {
        let mut busy = self.worker.callbacks.delivering_to(sink, || self.worker.progress());
        while let Some(event) = self.worker.callbacks.pop() {
            self.handle(event, sink);
            busy = true;
        }
        busy
    }

    /// Does not wait for a released link to close, since its peer may have exited and never answer.
    fn flush(&mut self) -> bool {
        self.operations.iter().all(|(_, (_, operation))| matches!(operation, UcxOperation::Release))
    }

    /// Over TCP, UCX keeps the rest of a packet that the socket has taken only in part.
    fn may_hide_unsent(&self) -> bool {
        self.can.mover == Mover::Peer
    }

    fn arm(&mut self) -> Option<RawFd> {
        let is_idle = self.worker.arm() && self.worker.callbacks.is_empty();
        is_idle.then(|| self.timer.as_ref().map_or(Some(self.descriptor), PollTimer::arm))?
    }

    fn release(&mut self, link: Link) {
        let connection = &mut self.connections[link.0 as usize];
        self.worker.callbacks.decoder.borrow_mut().forget(connection.peer);
        connection.latest_key = None;
        let outcome = match mem::replace(&mut connection.state, LinkState::Released) {
            LinkState::Abandoned => Outcome::Ended(sys::UCS_OK),
            state => {
                let is_broken = matches!(state, LinkState::Lost(_))
                    && self.errors == sys::UCP_ERR_HANDLING_MODE_PEER;
                // SAFETY: nothing uses the endpoint of a link in that state.
                unsafe { self.worker.close(connection.endpoint, is_broken) }
            }
        };
        self.track(link, UcxOperation::Release, outcome);
    }

    fn release_sender(&mut self, peer: PeerId, _address: &[u8]) {
        self.worker.callbacks.decoder.borrow_mut().forget(peer);
    }

    fn abandon(&mut self, peer: PeerId) {
        let is_held = |it: &UcxConnection| {
            it.peer == peer && !matches!(it.state, LinkState::Abandoned | LinkState::Released)
        };
        let Some((index, connection)) = self.connections.iter_mut().find(|(_, it)| is_held(it))
        else {
            return;
        };
        (connection.state, connection.latest_key) = (LinkState::Abandoned, None);
        if self.errors == sys::UCP_ERR_HANDLING_MODE_PEER {
            // SAFETY: nothing uses the endpoint of a link in that state.
            let outcome = unsafe { self.worker.close(connection.endpoint, true) };
            self.track(Link(index as u32), UcxOperation::Release, outcome);
        } else {
            self.fail_transfers(Link(index as u32));
        }
    }

    /// Only waits for each peer to receive what was sent. Closing an endpoint would break the peer's end
    /// while it may still be in use, so the endpoints are destroyed with the worker, when all peers are done.
    fn disconnect(&mut self) {
        for link in Vec::from_iter(self.connections.iter().map(|(index, _)| Link(index as u32))) {
            if !self.connection(link).state.has_ended() {
                self.flush_link(link, UcxOperation::Close);
            }
        }
    }
}
