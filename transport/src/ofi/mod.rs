//! The transport over libfabric. Packets go by `fi_inject` or `fi_send`, and gets and puts by its RMA
//! operations.

mod atomic;
mod choose;
mod completion;
mod endpoint;
mod info;
mod inject;
mod keepalive;
mod keys;
mod library;
mod object;
mod port;
mod rails;
mod rules;
mod slots;
mod tagged;
mod tuning;

use std::mem::MaybeUninit;
use std::net::SocketAddr;
use std::os::fd::{AsRawFd, RawFd};
use std::ptr;

use memmap2::MmapRaw;
use slab::Slab;
use weft_libfabric_sys as sys;
use weft_settings::{GpuDirect, Settings};

pub use self::choose::{Description, describe};
use self::completion::{OfiOperation, PendingReport};
use self::endpoint::{MemoryDescriptor, MemoryRegion, OfiEndpoint, RemoteMemory};
use self::info::{Info, Medium};
use self::inject::FailedInjects;
use self::keepalive::{Keepalive, Liveness};
use self::keys::KeyMaker;
use self::library::Errno;
pub use self::rails::MultiRail;
use self::slots::Slots;
use crate::network::devices;
use crate::network::locked::{self, LockedBudget};
use crate::network::poll_timer::PollTimer;
use crate::network::wire::{Address, PacketHeader, RegionKey, Token};
use crate::{
    Capabilities, Direction, Error, Full, Header, JobLayout, Link, PeerId, Region, Result, Sink,
    Tagged, Transfer, Transport,
};

/// The number of slots, from the first, that are posted as receives. The provider buffers packets while none
/// is posted.
const RECEIVES: usize = 32;
/// The number of slots for sends and transfers. One link may use only `LINK_OPERATIONS` of them, so that a
/// slow peer does not hold up the rest.
const OPERATIONS: usize = 96;
/// Once this many slots are taken, only a link with nothing in flight may take another.
const SHARED_OPERATIONS: usize = 64;
const LINK_OPERATIONS: usize = 32;
/// A provider may queue injects without bound, and reports no completions for them. So after this many
/// injects comes one ordinary send, which counts against its link's limit until it has left.
const INJECTS_IN_A_ROW: u8 = 31;
/// The last slot has the memory that keepalives read, and read into.
const KEEPALIVE_SLOT: usize = RECEIVES + OPERATIONS;
/// A registration's number for the [`KeyMaker`] is that of its slot, or one from here on.
const FIRST_REGION_NUMBER: usize = KEEPALIVE_SLOT + 1;
/// The size of the registered memory that peers read as their keepalive.
const KEEPALIVE_BYTES: usize = 8;
/// A connection with its own receive queue takes 128 buffers, so rxm registers one more pool after this many
/// links.
const LINKS_IN_A_POOL: usize = 8;
const COMPLETIONS_AT_ONCE: usize = 8;

/// One libfabric endpoint. A process may have several.
///
/// The fields are in the order in which they must be dropped.
pub struct Ofi {
    /// The registered regions and their lengths, indexed by [`Region::id`].
    regions: Slab<(MemoryRegion, usize)>,
    locked_budget: LockedBudget,
    pools: usize,
    /// The operations in flight. An operation's slot is its index plus `RECEIVES`.
    operations: Slab<(Link, OfiOperation)>,
    endpoint: OfiEndpoint,
    slots: Slots,
    slots_descriptor: MemoryDescriptor,
    /// The room for tagged messages that are discarded, once there has been one.
    discarded: Option<MmapRaw>,
    unposted: Vec<usize>,
    keys: KeyMaker,
    capabilities: Capabilities,
    connections: Slab<OfiConnection>,
    reports: Vec<PendingReport>,
    failed_injects: FailedInjects,
    token: Token,
    address: Vec<u8>,
    /// The longest packet that is injected, including its header.
    inject_bytes: usize,
    timer: Option<PollTimer>,
    /// Present only in a job that spans hosts, and with a provider that has connections.
    keepalive: Option<Keepalive>,
    is_leaving: bool,
    /// Why a better device is not in use.
    why_no_rdma: Option<String>,
}

// SAFETY: the domain's threading mode lets threads take turns, and its objects are ours alone.
unsafe impl Send for Ofi {}

/// The libfabric part of an address: the wire protocol, the endpoint's name, the address and key of the
/// memory for keepalive reads, and the keepalive's TCP port.
type Packed<'a> = (&'a str, &'a [u8], [u64; 2], Option<SocketAddr>);

struct OfiConnection {
    address: sys::fi_addr_t,
    peer: PeerId,
    known_as: PeerId,
    token: Token,
    in_flight: usize,
    /// How many more packets may be injected before an ordinary send is needed.
    injects_left: u8,
    keepalive_target: RemoteMemory,
    /// The TCP port that the peer keeps open while it lives.
    port: Option<SocketAddr>,
    liveness: Liveness,
    loss: Option<Errno>,
    /// The link is a further rail to its peer. It gets no keepalive until it has connected.
    is_optional: bool,
    /// The link has been released, and is removed when its last operation ends.
    is_released: bool,
    /// The provider has accepted an operation on this link, and has not failed to start one since.
    has_connected: bool,
    /// `address` has been removed from the address vector, so the provider may have given it to another peer.
    is_removed: bool,
}

impl Ofi {
    /// Loads libfabric if need be, and opens the best device that works.
    pub fn start(settings: &Settings, layout: &JobLayout) -> Result<Self> {
        let between_hosts = layout.between_hosts.as_ref();
        let library = library::get()?;
        // With `FI_HMEM`, rxm pins its buffers through the GPU's runtime, which makes a context on the first GPU.
        let wants_devices = between_hosts.is_some()
            && devices::allows_gpu_direct(settings)
            && (settings.gpu_direct == GpuDirect::On || weft_gpu::has_default_context());
        let open = |info| Self::open_preferring(wants_devices, info, between_hosts.is_some());
        let choose =
            || choose::first_that_opens(library, settings.device.as_deref(), between_hosts, open);
        let (ofi, why_no_rdma) = library::keeping_signals(choose)?;
        let locked_budget = match ofi.endpoint.info.medium() < Medium::Tcp {
            true => LockedBudget::new("ofi", tuning::own_locked_bytes())?,
            false => LockedBudget::default(),
        };
        Ok(Self { why_no_rdma, locked_budget, ..ofi })
    }

    /// Whether the device is loopback or shared memory, and so cannot reach other hosts.
    pub fn is_confined_to_its_host(&self) -> bool {
        ["lo", "shm"].contains(&&*self.endpoint.info.device())
    }

    /// The provider and address family, which two endpoints must share in order to talk.
    pub fn wire_protocol(&self) -> String {
        self.endpoint.info.wire_protocol()
    }

    /// Why a better provider or device is not in use, if libfabric offers one.
    pub(crate) fn why_no_rdma(&self) -> Option<&str> {
        self.why_no_rdma.as_deref()
    }

    /// A warning, if this host has an RDMA device but the provider in use is not an RDMA provider.
    pub fn unused_rdma(&self) -> Option<String> {
        let why = "libfabric offers nothing on it; check that its port is active, and that its \
                   interface has an IP address";
        devices::unused_rdma(&["FI_PROVIDER"], self.why_no_rdma.as_deref().unwrap_or(why))
            .filter(|_| self.endpoint.info.medium() >= Medium::Tcp && self.wire_protocol() != "shm")
    }

    /// Opens `info` so that it reaches device memory, if that is wanted and the provider can.
    fn open_preferring(wants_devices: bool, info: Info, spans_hosts: bool) -> Result<Self, Errno> {
        let with_devices = wants_devices.then(|| info.with_device_memory()).flatten();
        let opened = with_devices.and_then(|info| Self::open(info, spans_hosts).ok());
        opened.map_or_else(|| Self::open(info, spans_hosts), Ok)
    }

    fn open(info: Info, spans_hosts: bool) -> Result<Self, Errno> {
        let capabilities = Capabilities {
            reaches_devices: info.has_device_memory(),
            ..rules::capabilities(&info.provider(), info.limits(), spans_hosts)
        };
        let slots = Slots::new(KEEPALIVE_SLOT + 1, capabilities.packet_bytes)
            .map_err(|_| Errno(sys::FI_ENOMEM))?;
        let mut keys = KeyMaker::new(info.own_key_bytes());
        let mut endpoint = OfiEndpoint::open(info)?;
        let token = keys.random()?.to_le_bytes();
        let mut slots_descriptor = ptr::null_mut();
        let keepalive_target = slots.packet(KEEPALIVE_SLOT, KEEPALIVE_BYTES);
        let key = keys.key_for(KEEPALIVE_SLOT)?;
        // SAFETY: the slots are dropped after the endpoint, which keeps the registration.
        let registration =
            unsafe { endpoint.register(keepalive_target, sys::FI_REMOTE_READ, key) }?;
        let keepalive_target = [endpoint.remote_address(keepalive_target), registration.key()];
        endpoint.keep(registration);
        let (name, info) = (endpoint.name()?, &endpoint.info);
        let start_keepalive = || Keepalive::new(&name, devices::is_soft_roce(&info.device()));
        let keepalive = (spans_hosts && info.has_connections()).then(start_keepalive).flatten();
        let packed: Packed<'_> =
            (&info.wire_protocol(), &name, keepalive_target, keepalive.as_ref().map(|it| it.port));
        let packed = postcard::to_stdvec(&packed).expect("an address is plain bytes");
        let timer = endpoint.descriptor.is_none().then(PollTimer::new).transpose();
        let timer = timer.map_err(|error| Errno(error.raw_os_error().cast_unsigned()))?;
        if endpoint.info.needs(sys::FI_MR_LOCAL) {
            let (access, key) = (sys::FI_SEND | sys::FI_RECV | sys::FI_READ, keys.key_for(0)?);
            // SAFETY: the slots are dropped after the endpoint, which keeps the registration.
            let registration = unsafe { endpoint.register(slots.memory(), access, key) };
            slots_descriptor = endpoint.keep(registration?);
        }
        let mut ofi = Self {
            regions: Slab::new(),
            locked_budget: LockedBudget::default(),
            pools: 1,
            operations: Slab::with_capacity(OPERATIONS),
            inject_bytes: endpoint.info.limits().0,
            endpoint,
            slots,
            slots_descriptor,
            discarded: None,
            unposted: (0..RECEIVES).collect(),
            keys,
            capabilities,
            connections: Slab::new(),
            reports: Vec::new(),
            failed_injects: FailedInjects::default(),
            address: Address { token, packed: &packed }.encode(),
            token,
            timer,
            keepalive,
            is_leaving: false,
            why_no_rdma: None,
        };
        ofi.post_receives().map(|()| ofi)
    }

    /// The descriptor that [`arm`](Transport::arm) returns.
    fn descriptor(&self) -> RawFd {
        let timer = self.timer.as_ref().map(AsRawFd::as_raw_fd);
        self.endpoint.descriptor.or(timer).expect("there is a timer unless the provider has one")
    }

    fn carrier_on(&self, devices: &str) -> String {
        let version = library::get().map(library::version).unwrap_or_default();
        format!("libfabric {version} ({} on {devices})", self.endpoint.info.provider())
    }

    #[inline]
    fn post_receives(&mut self) -> Result<(), Errno> {
        while let Some(&slot) = self.unposted.last() {
            let (room, context) = (self.slots.packet(slot, usize::MAX), self.slots.context(slot));
            // SAFETY: a slot is left alone until its completion.
            match unsafe { self.endpoint.receive(room, self.slots_descriptor, context) } {
                Ok(()) => _ = self.unposted.pop(),
                Err(Errno(sys::FI_EAGAIN)) => break,
                Err(cause) => return Err(cause),
            }
        }
        Ok(())
    }

    /// The slot that the next operation gets, if `link` may start one.
    #[inline]
    fn free_slot(&self, link: Link) -> Result<usize, Full> {
        let has_room = match self.connections[link.0 as usize].in_flight {
            0 => self.operations.len() < OPERATIONS,
            own => own < LINK_OPERATIONS && self.operations.len() < SHARED_OPERATIONS,
        };
        has_room.then(|| self.vacant_slot()).ok_or(Full)
    }

    #[inline]
    fn vacant_slot(&self) -> usize {
        RECEIVES + self.operations.vacant_key()
    }

    fn track(&mut self, link: Link, operation: OfiOperation) {
        let connection = &mut self.connections[link.0 as usize];
        (connection.in_flight, connection.has_connected) = (connection.in_flight + 1, true);
        self.operations.insert((link, operation));
    }

    /// Sends the first `len` bytes of a free slot, which is taken until the completion.
    fn send_slot(&mut self, link: Link, slot: usize, len: usize) -> Result<(), Errno> {
        let connection = &mut self.connections[link.0 as usize];
        let (packet, context) = (self.slots.packet(slot, len), self.slots.context(slot));
        // SAFETY: nothing else uses the slot while it is taken.
        unsafe { self.endpoint.send(packet, self.slots_descriptor, connection.address, context) }?;
        connection.injects_left = INJECTS_IN_A_ROW;
        self.track(link, OfiOperation::Send);
        Ok(())
    }

    /// # Safety
    /// As for [`Transport::register`].
    unsafe fn register_on(
        &mut self,
        (memory, gpu): (*mut [u8], Option<u32>),
        peers_may: Direction,
    ) -> Result<Region> {
        let write = if peers_may == Direction::Put { sys::FI_REMOTE_WRITE } else { 0 };
        let access = sys::FI_REMOTE_READ | write;
        let (endpoint, len) = (&self.endpoint, memory.len());
        let locked_bytes = if gpu.is_none() { len } else { 0 };
        let refused =
            |cause| locked::refusal(format!("libfabric cannot register {len} bytes: {cause}"));
        let key = self.keys.key_for(FIRST_REGION_NUMBER + self.regions.vacant_key());
        // SAFETY: the caller keeps the memory mapped.
        let with_key = |key| unsafe { endpoint.register_on((memory, gpu), access, key) };
        let register = || key.and_then(with_key).map_err(refused);
        let (registration, address) =
            (self.locked_budget.spend(locked_bytes, register)?, endpoint.remote_address(memory));
        let packed = &registration.key().to_le_bytes();
        let key = RegionKey { address, len: len as u64, packed }.encode(self.token);
        Ok(Region { id: self.regions.insert((registration, locked_bytes)) as u64, key })
    }

    /// # Safety
    /// As for [`Transport::transfer`].
    unsafe fn begin_transfer(
        &mut self,
        link: Link,
        slot: usize,
        transfer: Transfer<'_>,
    ) -> Result<(), Errno> {
        let Transfer { direction, local, gpu, key, offset, cookie } = transfer;
        let &OfiConnection { address: peer, token, loss, .. } = &self.connections[link.0 as usize];
        loss.map_or(Ok(()), Err)?;
        let locate = |region: RegionKey<'_>| {
            let key = u64::from_le_bytes(region.packed.try_into().ok()?);
            Some(RemoteMemory { peer, address: region.locate(offset, local.len())?, key })
        };
        let remote = RegionKey::decode(key, token).and_then(locate).ok_or(Errno(sys::FI_EINVAL))?;
        let access = if direction == Direction::Get { sys::FI_READ } else { sys::FI_WRITE };
        // SAFETY: the caller keeps both sides valid, and the registration is kept to the end.
        unsafe {
            let needs_one = self.endpoint.info.needs(sys::FI_MR_LOCAL) || gpu.is_some();
            let register =
                || self.endpoint.register_on((local, gpu), access, self.keys.key_for(slot)?);
            let _registration = needs_one.then(register).transpose()?;
            let descriptor =
                _registration.as_ref().map_or(ptr::null_mut(), MemoryRegion::descriptor);
            let (local, context) = ((local, descriptor), self.slots.context(slot));
            let started = match direction {
                Direction::Get => self.endpoint.get(local, remote, context),
                Direction::Put => {
                    self.endpoint.put(local, remote, context, self.slots.packet(slot, usize::MAX))
                }
            };
            self.connections[link.0 as usize].has_connected &=
                matches!(started, Ok(()) | Err(Errno(sys::FI_EAGAIN)));
            started?;
            self.track(link, OfiOperation::Transfer { cookie, _registration });
        }
        Ok(())
    }

    #[cold]
    fn report(&mut self, sink: &mut impl Sink) {
        for report in self.reports.drain(..) {
            match report {
                PendingReport::Transfer(cookie, error) => sink.transferred(cookie, Err(error)),
                PendingReport::Loss(peer, error) => sink.lost(peer, error),
            }
        }
    }
}

impl Transport for Ofi {
    fn address(&self) -> Vec<u8> {
        self.address.clone()
    }

    fn connect(
        &mut self,
        peer: PeerId,
        known_as: PeerId,
        address: &[u8],
    ) -> Result<(Link, Capabilities)> {
        let failed =
            |cause: String| Error::Unreachable(format!("libfabric cannot connect: {cause}"));
        let (token, (theirs, name, keepalive_target, port)) =
            unpack(address).ok_or_else(|| failed("the peer's address is malformed".into()))?;
        let ours = self.wire_protocol();
        if theirs != ours {
            let remedy = "give all ranks the same FI_PROVIDER, or a WEFT_DEVICE of one kind";
            return Err(failed(format!("the peer uses {theirs}, and this rank {ours}; {remedy}")));
        }
        if self.endpoint.has_private_queues
            && self.connections.len() == self.pools * LINKS_IN_A_POOL
        {
            self.locked_budget.reserve(tuning::POOL_BYTES).map_err(failed)?;
            self.pools += 1;
        }
        let address = self.endpoint.insert(name).map_err(|cause| failed(cause.to_string()))?;
        let index = self.connections.insert(OfiConnection {
            address,
            peer,
            known_as,
            token,
            in_flight: 0,
            injects_left: 0,
            keepalive_target: RemoteMemory {
                peer: address,
                address: keepalive_target[0],
                key: keepalive_target[1],
            },
            port,
            liveness: Liveness::default(),
            loss: None,
            is_optional: false,
            is_released: false,
            has_connected: false,
            is_removed: false,
        });
        Ok((Link(index as u32), self.capabilities))
    }

    fn carrier(&self, _: Link) -> String {
        self.carrier_on(&self.endpoint.info.device())
    }

    #[inline]
    fn send(
        &mut self,
        link: Link,
        header: &Header,
        len: usize,
        fill: impl FnOnce(&mut [u8]),
    ) -> Result<(), Full> {
        let &OfiConnection { address, known_as, token, loss: None, .. } =
            &self.connections[link.0 as usize]
        else {
            return Ok(());
        };
        let slot = self.free_slot(link)?;
        // SAFETY: the slot is free, so nothing else uses it.
        let packet = unsafe { &mut *self.slots.packet(slot, size_of::<PacketHeader>() + len) };
        let (packet_header, payload) = packet.split_at_mut(size_of::<PacketHeader>());
        *bytemuck::from_bytes_mut(packet_header) =
            PacketHeader { token, from: known_as.to_le_bytes(), header: *header };
        fill(payload);
        let (len, connection) = (packet.len(), &mut self.connections[link.0 as usize]);
        let sent = if len <= self.inject_bytes && connection.injects_left > 0 {
            self.endpoint.inject(packet, address).map(|()| connection.injects_left -= 1)
        } else {
            self.send_slot(link, slot, len)
        };
        match sent {
            Ok(()) => {}
            // A provider also returns `FI_EAGAIN` while it connects.
            Err(Errno(sys::FI_EAGAIN)) => return Err(Full),
            Err(cause) => self.fail_to_start(link, cause),
        }
        Ok(())
    }

    unsafe fn register(&mut self, memory: *mut [u8], peers_may: Direction) -> Result<Region> {
        // SAFETY: the caller makes the same promise.
        unsafe { self.register_on((memory, None), peers_may) }
    }

    fn deregister(&mut self, region: Region) {
        let (_, len) = self.regions.remove(region.id as usize);
        self.locked_budget.refund(len);
    }

    unsafe fn transfer(&mut self, link: Link, transfer: Transfer<'_>) -> Result<(), Full> {
        // SAFETY: the caller's promises are the same.
        match unsafe { self.begin_transfer(link, self.free_slot(link)?, transfer) } {
            Ok(()) => {}
            Err(Errno(sys::FI_EAGAIN)) => return Err(Full),
            Err(cause) => self.fail_transfer(link, transfer.cookie, cause),
        }
        Ok(())
    }

    fn open_atomics(&self) -> Option<Box<dyn crate::Atomics>> {
        self.device_atomics()
    }

    unsafe fn send_tagged(
        &mut self,
        link: Link,
        packet: (&Header, &[u8]),
        number: u32,
        message: Tagged,
    ) -> Result<(), Full> {
        // SAFETY: the caller makes the same promise.
        unsafe { self.start_tagged_send(link, packet, number, message) }
    }

    unsafe fn receive_tagged(
        &mut self,
        link: Link,
        number: u32,
        into: Option<Tagged>,
    ) -> Result<(), Full> {
        // SAFETY: the caller makes the same promise.
        unsafe { self.start_tagged_receive(link, number, into) }
    }

    #[inline]
    fn poll(&mut self, sink: &mut impl Sink) -> bool {
        // The receives that the last poll completed are posted again only now, so that this does not delay a
        // reply.
        if let Err(cause) = self.post_receives() {
            self.lose_all(cause);
        }
        let mut room = [MaybeUninit::uninit(); COMPLETIONS_AT_ONCE];
        let busy = match self.endpoint.completions(&mut room) {
            Ok(entries) => {
                entries.iter().for_each(|entry| self.complete(entry, sink));
                !entries.is_empty()
            }
            Err(failure) => {
                self.fail(failure);
                true
            }
        };
        if !busy && self.keepalive.as_mut().is_some_and(Keepalive::is_time_to_check) {
            self.keep_alive();
        }
        if let Some(cause) = self.failed_injects.overdue(std::time::Instant::now) {
            self.lose_all(cause);
        }
        let has_reports = !self.reports.is_empty();
        if has_reports {
            self.report(sink);
        }
        busy | has_reports
    }

    fn flush(&mut self) -> bool {
        self.operations.iter().all(|(_, (_, it))| {
            matches!(it, OfiOperation::Abandoned | OfiOperation::Tagged { cookie: None })
        }) && self.reports.is_empty()
    }

    /// An inject has no completion. Only the `shm` provider is known never to queue one.
    fn may_hide_unsent(&self) -> bool {
        self.endpoint.info.provider() != "shm"
    }

    fn arm(&mut self) -> Option<RawFd> {
        self.keep_alive();
        let is_in_a_round = self.keepalive.as_ref().is_some_and(Keepalive::is_in_a_round);
        if !self.reports.is_empty() || is_in_a_round && !self.is_leaving {
            return None;
        }
        match &self.timer {
            Some(timer) => timer.arm(),
            None => self.endpoint.descriptor.filter(|_| self.endpoint.arm()),
        }
    }

    fn release(&mut self, link: Link) {
        let connection = &mut self.connections[link.0 as usize];
        (connection.is_released, connection.loss) = (true, Some(Errno(sys::FI_ESHUTDOWN)));
        self.remove_if_done(link);
    }

    /// Closes the connection that a departing peer has made to this endpoint. If this end stayed open, the
    /// peer's first packets after it connects again could be lost in it.
    fn release_sender(&mut self, _: PeerId, address: &[u8]) {
        if let Some((_, (_, name, ..))) = unpack(address).filter(|_| self.endpoint.info.is_rxm()) {
            _ = self.endpoint.insert(name).and_then(|peer| self.endpoint.remove(peer));
        }
    }

    fn abandon(&mut self, peer: PeerId) {
        let busy = self.connections.iter().filter(|(_, it)| it.peer == peer && !it.is_released);
        for link in Vec::from_iter(busy.map(|(index, _)| Link(index as u32))) {
            self.lose(link, Errno(sys::FI_EHOSTUNREACH));
        }
    }

    /// Closes no connection. They close with the endpoint, when all peers are done.
    fn disconnect(&mut self) {
        self.is_leaving = true;
        // Reading an rxm credit may send one back. Sent now, it can still arrive during the job's last
        // synchronization.
        self.endpoint.drain_device();
    }
}

fn unpack(address: &[u8]) -> Option<(Token, Packed<'_>)> {
    let Address { token, packed } = Address::decode(address)?;
    Some((token, postcard::from_bytes(packed).ok()?))
}
