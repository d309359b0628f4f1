//! The transports of one process, behind one set of calls.

use std::cell::Cell;
use std::os::fd::RawFd;
use std::task::Waker;
use std::{env, fmt};

use serde::{Deserialize, Serialize};
use smallvec::SmallVec;
use weft_settings::{NetworkChoice, Settings, TransportChoice};

use crate::library_choice::{self, NicUse, Preference};
use crate::nic::{self, HostNics, NativeFabric};
#[cfg(feature = "ofi")]
use crate::ofi::MultiRail;
use crate::ptrace::PtraceException;
use crate::shm::{self, Broker, LocalPeers, Shm};
use crate::sim::Sim;
#[cfg(feature = "ucx")]
use crate::ucx::Ucx;
use crate::{
    Atomics, Capabilities, Direction, Error, Full, Header, JobLayout, Key, Link, Payload, PeerId,
    Region, Result, Sink, Tagged, Transfer, Transport,
};

/// The way to one peer.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub struct Route {
    over_network: bool,
    link: Link,
}

/// Memory that peers may get and put by any route, until it is given to [`Fabric::deregister_memory`].
/// A transport that refused it has no region.
pub struct Registration {
    shm: Option<Region>,
    network: Option<Region>,
}

/// What a peer needs to reach a [`Registration`].
#[derive(Clone, Debug, Default, Serialize, Deserialize)]
pub struct Keys {
    shm: Option<Key>,
    network: Option<Key>,
}

impl Registration {
    /// What to send to the peers.
    pub fn keys(&self) -> Keys {
        let [shm, network] = [&self.shm, &self.network].map(|it| Some(it.as_ref()?.key.clone()));
        Keys { shm, network }
    }
}

impl Keys {
    /// The one for transfers along `route`.
    pub fn for_route(&self, route: Route) -> Option<&Key> {
        if route.over_network { self.network.as_ref() } else { self.shm.as_ref() }
    }
}

/// What a user may want to know of a route.
#[derive(Clone, Debug, PartialEq, Eq)]
pub struct EndpointInfo {
    /// The library, its own transport or provider, and the device.
    pub carrier: String,
    /// The limits.
    pub can: Capabilities,
}

impl fmt::Display for EndpointInfo {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        let Capabilities { inline_bytes, eager_bytes, packet_bytes, transfer_bytes, .. } = self.can;
        let inline_bytes = inline_bytes.min(eager_bytes);
        write!(f, "{}: inline to {inline_bytes} bytes, eager to {eager_bytes}, ", self.carrier)?;
        write!(f, "then rendezvous, by ")?;
        if transfer_bytes > 0 {
            write!(f, "gets of up to {transfer_bytes} or ")?;
        }
        write!(f, "fragments of up to {packet_bytes}")
    }
}

/// What the network has accepted, and has yet to send.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum Unsent {
    /// Nothing.
    None,
    /// The library cannot tell, so it needs a poll now and then.
    Unknown,
    /// A packet or a transfer is in flight.
    Some,
}

/// Shared memory for the peers on this host, and at most one network for the rest.
///
/// Calls that share a name with one of [`Transport`] mean the same.
#[derive(Default)]
pub struct Fabric {
    shm: Option<Shm>,
    network: Option<Network>,
    /// The network's atomics, once they have been asked for.
    atomics: Option<Option<Box<dyn Atomics>>>,
    /// Shared windows need it under any transport.
    broker: Broker,
    _server: Option<shm::BrokerThread>,
    tracers: PtraceException,
    on_network_send: Option<Waker>,
    layout: JobLayout,
    /// The warning about a fast NIC that the network leaves unused.
    unused_nic: Option<String>,
    /// UCX has an RDMA device, and has not yet fallen back to TCP for any peer.
    expects_rdma: bool,
}

#[allow(clippy::large_enum_variant, reason = "there is one, and a box would slow each send")]
enum Network {
    Sim(Sim),
    #[cfg(feature = "ucx")]
    Ucx(Ucx),
    #[cfg(feature = "ofi")]
    Ofi(MultiRail),
}

/// What a process publishes so that others can reach it.
#[derive(Serialize, Deserialize)]
struct Addresses {
    shm: Option<Vec<u8>>,
    /// Its dialect, and its address.
    network: Option<(String, Vec<u8>)>,
}

/// Evaluates `$body` with `$transport` bound to whichever transport a [`Network`] holds.
macro_rules! on_network {
    ($network:expr, $transport:ident => $body:expr) => {
        match $network {
            Network::Sim($transport) => $body,
            #[cfg(feature = "ucx")]
            Network::Ucx($transport) => $body,
            #[cfg(feature = "ofi")]
            Network::Ofi($transport) => $body,
        }
    };
}

/// Evaluates `$body` with `$transport` bound to the transport that made `$route`.
macro_rules! on_route {
    ($fabric:ident, $route:ident, $transport:ident => $body:expr) => {
        match ($route.over_network, &mut $fabric.shm, &mut $fabric.network) {
            (false, Some($transport), _) => $body,
            (true, _, Some(network)) => on_network!(network, $transport => $body),
            _ => unreachable!("a route is used on the fabric that made it"),
        }
    };
}

/// Evaluates `$body` for each running transport.
macro_rules! on_each {
    ($fabric:ident, $transport:ident => $body:expr) => {
        if let Some($transport) = &mut $fabric.shm {
            $body
        }
        if let Some(network) = &mut $fabric.network {
            on_network!(network, $transport => $body)
        }
    };
}

impl Fabric {
    /// Starts the transports that `settings` ask for. A job on one host by default starts no network.
    pub fn start(settings: &Settings, layout: &JobLayout) -> Result<Self> {
        Self::start_among(settings, layout, &LocalPeers::default())
    }

    /// As [`start`](Self::start), for a rank whose peers on this host are other processes.
    pub fn start_among(
        settings: &Settings,
        layout: &JobLayout,
        local_peers: &LocalPeers,
    ) -> Result<Self> {
        let server = local_peers.broker.serve().map_err(|error| shm::unavailable(&error))?;
        Ok(Self { _server: server, ..Self::start_beside(settings, layout, local_peers)? })
    }

    /// As [`start_among`](Self::start_among), in a process whose first fabric runs until this one is shut down.
    pub fn start_beside(
        settings: &Settings,
        layout: &JobLayout,
        local_peers: &LocalPeers,
    ) -> Result<Self> {
        let spans_hosts = layout.between_hosts.is_some();
        let (needs_shm, needs_network) = match settings.transport {
            TransportChoice::Auto => (true, spans_hosts),
            TransportChoice::Ucx | TransportChoice::Ofi => (false, true),
            TransportChoice::Shm if !spans_hosts => (true, false),
            TransportChoice::Shm => {
                return Err(Error::Unavailable {
                    transport: "shm",
                    cause: "the job spans several hosts".into(),
                    remedy: "unset WEFT_TRANSPORT".into(),
                });
            }
        };
        let needs_tracers = settings.cross_memory && local_peers.count > 1;
        let mut fabric = Self {
            shm: needs_shm.then(|| Shm::start_among(settings, local_peers)).transpose()?,
            network: None,
            atomics: None,
            broker: local_peers.broker.clone(),
            _server: None,
            tracers: PtraceException::admit(local_peers.ancestor.filter(|_| needs_tracers)),
            on_network_send: None,
            layout: layout.clone(),
            unused_nic: None,
            expects_rdma: false,
        };
        if needs_network {
            fabric.start_network(settings)?;
        }
        Ok(fabric)
    }

    fn start_network(&mut self, settings: &Settings) -> Result<()> {
        let network = Network::start(settings, &self.layout);
        self.tracers.restore();
        let (network, unused_nic) = network?;
        let has_ports = self.layout.between_hosts.as_ref().is_some_and(|it| !it.rdma.is_empty());
        self.expects_rdma = has_ports && network.name() == "ucx" && network.unused_rdma().is_none();
        (self.network, self.unused_nic) = (Some(network), unused_nic);
        Ok(())
    }

    /// Starts the network, if it is not running, for peers of another job that are on other hosts.
    pub fn reach_other_hosts(&mut self, settings: &Settings) -> Result<()> {
        let refusal = |transport| Error::Unavailable {
            transport,
            cause: "it was chosen for one host, and the other job is on another".into(),
            remedy: "unset WEFT_TRANSPORT; WEFT_NETWORK chooses between ucx and ofi".into(),
        };
        match (&self.network, settings.transport) {
            (None, TransportChoice::Auto) => {
                let survey = HostNics::without_listener();
                let nics = survey.choose(std::slice::from_ref(&survey), 0, |_| 0);
                self.layout.between_hosts = Some(nics);
                self.start_network(settings)?;
            }
            (None, _) => return Err(refusal("shm")),
            #[cfg(feature = "ofi")]
            (Some(Network::Ofi(ofi)), _) if ofi.first().is_confined_to_its_host() => {
                return Err(refusal("ofi"));
            }
            (Some(_), _) => {}
        }
        Ok(())
    }

    /// A fabric that sends everything through the simulator.
    pub fn simulated(sim: Sim) -> Self {
        Self { network: Some(Network::Sim(sim)), ..Self::default() }
    }

    /// A warning for the user, if the network leaves a fast NIC of this host unused.
    pub fn unused_rdma(&self) -> Option<String> {
        self.unused_nic.clone()
    }

    /// The running transports in words, which are the same for any two fabrics that can talk.
    pub fn summary(&self) -> String {
        let shm = self.shm.as_ref().map(|_| "shm".to_owned());
        let network = self.network.as_ref().map(Network::dialect);
        Vec::from_iter(shm.into_iter().chain(network)).join(" and ")
    }

    /// Describes `route`, whose limits are `can`.
    pub fn describe(&mut self, route: Route, can: Capabilities) -> EndpointInfo {
        EndpointInfo { carrier: on_route!(self, route, it => it.carrier(route.link)), can }
    }

    /// What a peer passes to [`connect`](Self::connect).
    pub fn address(&self) -> Vec<u8> {
        let address = Addresses {
            shm: self.shm.as_ref().map(Shm::address),
            network: self
                .network
                .as_ref()
                .map(|network| (network.dialect(), on_network!(network, it => it.address()))),
        };
        postcard::to_stdvec(&address).expect("an address is plain bytes")
    }

    /// Makes the route to `peer`: shared memory if it is said to be on this host and really
    /// attaches, else the network.
    pub fn connect(
        &mut self,
        peer: PeerId,
        known_as: PeerId,
        address: &[u8],
        same_host: bool,
    ) -> Result<(Route, Capabilities)> {
        let address = self.usable_part(address, same_host)?;
        let mut failure = None;
        if let (Some(shm), Some(address)) = (&mut self.shm, &address.shm) {
            match shm.connect(peer, known_as, address) {
                Ok((link, can)) => return Ok((Route { over_network: false, link }, can)),
                Err(error) => failure = Some(error),
            }
        }
        let (Some(network), Some((_, address))) = (&mut self.network, &address.network) else {
            return Err(failure.expect("one of its transports is usable"));
        };
        let (link, can) = on_network!(network, it => it.connect(peer, known_as, address))?;
        // UCX chooses a transport for each peer by itself, and names the one for packets first.
        if self.expects_rdma && on_network!(network, it => it.carrier(link)).contains("(tcp on ") {
            self.expects_rdma = false;
            weft_log::warn!(
                "rank {known_as} on {} has an RDMA device, but uses TCP to reach rank {peer}: UCX finds \
                 no RDMA path between them; compare `weft info` and the UCX_* variables on their hosts",
                nic::this_host()
            );
        }
        Ok((Route { over_network: true, link }, can))
    }

    /// See [`Transport::rail`].
    pub fn rail(&mut self, route: Route, index: u8) -> Route {
        Route { link: on_route!(self, route, it => it.rail(route.link, index)), ..route }
    }

    /// Fails if the owner of `address` runs no transport that could lead to it from here.
    pub fn check(&self, address: &[u8], same_host: bool) -> Result<()> {
        self.usable_part(address, same_host).map(drop)
    }

    fn usable_part(&self, address: &[u8], same_host: bool) -> Result<Addresses> {
        let Addresses { shm, network } = postcard::from_bytes(address)
            .map_err(|_| Error::Unreachable("its address is malformed".into()))?;
        let theirs = network.as_ref().map_or("shm", |(dialect, _)| dialect).to_owned();
        let ours = self.network.as_ref().map(Network::dialect);
        let shm = shm.filter(|_| same_host && self.shm.is_some());
        let network = network.filter(|(theirs, _)| Some(theirs) == ours.as_ref());
        if shm.is_none() && network.is_none() {
            let (ours, remedy) =
                (self.summary(), "give both the same WEFT_TRANSPORT and WEFT_NETWORK");
            return Err(Error::Unreachable(format!(
                "it uses {theirs}, and this rank {ours}; {remedy}"
            )));
        }
        Ok(Addresses { shm, network })
    }

    /// See [`Transport::send`].
    #[inline(always)]
    pub fn send(
        &mut self,
        route: Route,
        header: Header,
        payload: impl Payload,
    ) -> Result<(), Full> {
        let (link, len) = (route.link, payload.size());
        // Each transport gets a copy, so that a network's call does not keep the header out of registers.
        if !route.over_network {
            let shm = self.shm.as_mut().expect("a route is used on the fabric that made it");
            return shm.send(
                link,
                &{ header },
                len,
                #[inline(always)]
                move |to| payload.copy_to(to),
            );
        }
        let network = self.network.as_mut().expect("a route is used on the fabric that made it");
        let sent = match payload.contiguous() {
            Some(bytes) => on_network!(network, it => it.send_bytes(link, &{ header }, bytes)),
            None => {
                on_network!(network, it => it.send(link, &{ header }, len, #[inline(always)] move |to| payload.copy_to(to)))
            }
        };
        if self.on_network_send.is_some() {
            self.note_network_send();
        }
        sent
    }

    /// Has `waker` woken, once, at the next send over the network. A library may keep a packet until a later poll.
    pub fn wake_on_network_send(&mut self, waker: Waker) {
        self.on_network_send = Some(waker);
    }

    /// See [`Shm::note_oversubscription`].
    pub fn note_oversubscription(&self) {
        self.shm.iter().for_each(Shm::note_oversubscription);
    }

    #[cold]
    #[inline(never)]
    fn note_network_send(&mut self) {
        self.on_network_send.take().into_iter().for_each(Waker::wake);
    }

    /// Whether the network needs more polls for what it has accepted.
    pub fn unsent(&mut self) -> Unsent {
        let Some(network) = &mut self.network else { return Unsent::None };
        match on_network!(network, it => (it.flush(), it.may_hide_unsent())) {
            (false, _) => Unsent::Some,
            (true, true) => Unsent::Unknown,
            (true, false) => Unsent::None,
        }
    }

    /// Whether a network is running.
    pub fn has_network(&self) -> bool {
        self.network.is_some()
    }

    /// See [`Transport::register`].
    ///
    /// # Safety
    /// As there.
    pub unsafe fn register(
        &mut self,
        route: Route,
        memory: *mut [u8],
        peers_may: Direction,
    ) -> Result<Region> {
        // SAFETY: the caller's promise is the one that the transport asks for.
        on_route!(self, route, it => unsafe { it.register(memory, peers_may) })
    }

    /// See [`Transport::register_on_device`].
    ///
    /// # Safety
    /// As there.
    pub unsafe fn register_on_device(
        &mut self,
        route: Route,
        memory: (*mut [u8], u32),
    ) -> Result<Region> {
        // SAFETY: the caller's promise is the one that the transport asks for.
        on_route!(self, route, it => unsafe { it.register_on_device(memory) })
    }

    /// See [`Transport::deregister`].
    pub fn deregister(&mut self, route: Route, region: Region) {
        on_route!(self, route, it => it.deregister(region))
    }

    /// Registers `memory` with every transport, for gets and puts.
    ///
    /// # Safety
    /// As for [`Transport::register`].
    pub unsafe fn register_memory(&mut self, memory: *mut [u8]) -> Registration {
        // SAFETY: the caller's promise is the one that the transports ask for.
        unsafe {
            Registration {
                shm: self.shm.as_mut().and_then(|it| it.register(memory, Direction::Put).ok()),
                network: self.network.as_mut().and_then(|network| {
                    on_network!(network, it => it.register(memory, Direction::Put)).ok()
                }),
            }
        }
    }

    /// Ends a registration. Those of transports that have been shut down went with them.
    pub fn deregister_memory(&mut self, Registration { shm, network }: Registration) {
        if let Some((shm, region)) = self.shm.as_mut().zip(shm) {
            shm.deregister(region);
        }
        if let Some((network, region)) = self.network.as_mut().zip(network) {
            on_network!(network, it => it.deregister(region));
        }
    }

    /// The network's atomics, which the first call opens. See [`Transport::open_atomics`].
    pub fn atomics(&mut self) -> Option<&mut dyn Atomics> {
        let network = self.network.as_ref()?;
        let open = || on_network!(network, it => it.open_atomics());
        let atomics = self.atomics.get_or_insert_with(open).as_mut()?;
        Some(&mut **atomics)
    }

    /// What trades files with the other processes of this host.
    pub fn broker(&self) -> &Broker {
        &self.broker
    }

    /// Whether it serves the peers on this host through shared memory.
    pub fn shares_memory(&self) -> bool {
        self.shm.is_some()
    }

    /// See [`Transport::transfer`].
    ///
    /// # Safety
    /// As there.
    pub unsafe fn transfer(&mut self, route: Route, transfer: Transfer<'_>) -> Result<(), Full> {
        // SAFETY: the caller's promise is the one that the transport asks for.
        on_route!(self, route, it => unsafe { it.transfer(route.link, transfer) })
    }

    /// See [`Shm::cross_memory`].
    pub fn cross_memory(
        &self,
        route: Route,
        keys: &Keys,
    ) -> Option<(crate::shm::CrossMemory, usize)> {
        let shm = self.shm.as_ref().filter(|_| !route.over_network)?;
        shm.cross_memory(route.link, keys.for_route(route)?)
    }

    /// See [`Transport::send_tagged`].
    ///
    /// # Safety
    /// As there.
    pub unsafe fn send_tagged(
        &mut self,
        route: Route,
        packet: (&Header, &[u8]),
        number: u32,
        message: Tagged,
    ) -> Result<(), Full> {
        // SAFETY: the caller makes the same promise.
        on_route!(self, route, it => unsafe { it.send_tagged(route.link, packet, number, message) })
    }

    /// See [`Transport::receive_tagged`].
    ///
    /// # Safety
    /// As there.
    pub unsafe fn receive_tagged(
        &mut self,
        route: Route,
        number: u32,
        into: Option<Tagged>,
    ) -> Result<(), Full> {
        // SAFETY: the caller makes the same promise.
        on_route!(self, route, it => unsafe { it.receive_tagged(route.link, number, into) })
    }

    /// See [`Transport::release`].
    pub fn release(&mut self, route: Route) {
        on_route!(self, route, it => it.release(route.link))
    }

    /// See [`Transport::release_sender`].
    pub fn release_sender(&mut self, peer: PeerId, address: &[u8]) {
        if let Ok(Addresses { network: Some((_, address)), .. }) = self.usable_part(address, false)
            && let Some(network) = &mut self.network
        {
            on_network!(network, it => it.release_sender(peer, &address))
        }
    }

    /// See [`Transport::abandon`].
    pub fn abandon(&mut self, peer: PeerId) {
        on_each!(self, it => it.abandon(peer));
    }

    /// See [`Transport::poll`].
    #[inline(always)]
    pub fn poll(&mut self, sink: &mut impl Sink) -> bool {
        let mut busy = false;
        on_each!(self, it => busy |= it.poll(sink));
        busy
    }

    /// See [`Transport::flush`].
    pub fn flush(&mut self) -> bool {
        let mut flushed = true;
        on_each!(self, it => flushed &= it.flush());
        flushed
    }

    /// See [`Transport::arm`]. There is a descriptor for each transport.
    pub fn arm(&mut self) -> Option<SmallVec<[RawFd; 2]>> {
        let mut descriptors = SmallVec::new();
        on_each!(self, it => descriptors.push(it.arm()?));
        Some(descriptors)
    }

    /// Whether an RDMA device may register only so much of this process's memory.
    pub fn has_locked_memory_limit(&self) -> bool {
        std::cfg_select! {
            any(feature = "ucx", feature = "ofi") => { crate::network::locked::limit().is_some() }
            _ => { false }
        }
    }

    /// Closes every transport. `meet` returns once all peers have called it as often, and calls
    /// its argument while it waits.
    pub fn shut_down<E>(
        self,
        meet: impl FnMut(&mut dyn FnMut()) -> Result<(), E>,
    ) -> Result<(), E> {
        Self::shut_down_all(vec![self], meet)
    }

    /// As [`shut_down`](Self::shut_down), for the fabrics of one process.
    pub fn shut_down_all<E>(
        mut all: Vec<Self>,
        mut meet: impl FnMut(&mut dyn FnMut()) -> Result<(), E>,
    ) -> Result<(), E> {
        let poll =
            |all: &mut [Self]| all.iter_mut().fold(false, |busy, it| it.poll(&mut Discard) | busy);
        // No link closes while a peer still needs it, and no process leaves while one is closing.
        meet(&mut || while poll(&mut all) {})?;
        for fabric in &mut all {
            on_each!(fabric, it => it.disconnect());
        }
        while !all.iter_mut().all(Self::flush) {
            if !poll(&mut all) {
                std::thread::yield_now();
            }
        }
        meet(&mut || while poll(&mut all) {})
    }
}

impl Network {
    /// Also returns the warning about a fast NIC that the network leaves unused.
    fn start(settings: &Settings, layout: &JobLayout) -> Result<(Self, Option<String>)> {
        let nics = layout.between_hosts.as_ref();
        let native = nics.and_then(|it| it.native);
        let why_not_native =
            Cell::new("WEFT_NETWORK, WEFT_TRANSPORT or a UCX_* variable asks for UCX".into());
        let ucx = || {
            let mut layout = layout.clone();
            // UCX has no driver for these NICs, and would warn of their names.
            let slingshot =
                layout.between_hosts.iter_mut().filter(|_| native == Some(NativeFabric::Slingshot));
            slingshot.for_each(|nics| nics.rdma.clear());
            Self::ucx(settings, &layout)
        };
        let ofi = || {
            let ofi = Self::ofi(settings, layout);
            why_not_native.set(ofi.as_ref().map_or_else(Error::to_string, Self::why_not_native));
            ofi
        };
        let network = match (settings.transport, settings.network) {
            (TransportChoice::Ucx, _) | (TransportChoice::Auto, NetworkChoice::Ucx) => ucx(),
            (TransportChoice::Ofi, _) | (TransportChoice::Auto, NetworkChoice::Ofi) => ofi(),
            _ => {
                let is_set = |name| env::var_os(name).is_some();
                let preference = match native {
                    _ if is_set("UCX_TLS") || is_set("UCX_NET_DEVICES") => {
                        Preference::UcxAsConfigured
                    }
                    Some(_) => Preference::Libfabric,
                    None => Preference::Ucx,
                };
                library_choice::best(preference, &ucx, &ofi, |it| it.nic_use(native))
            }
        }?;
        weft_log::info!("started the {} transport", network.name());
        let warning = match (network.nic_use(native), native) {
            (NicUse::Full, _) => nics.and_then(|it| it.unused_port.clone()),
            (_, Some(fabric)) => Some(fabric.warning(&why_not_native.take())),
            (_, None) => network.unused_rdma(),
        };
        Ok((network, warning))
    }

    fn nic_use(&self, native: Option<NativeFabric>) -> NicUse {
        let is_provider = |name: &&str| self.dialect().split(' ').any(|word| word == *name);
        match native {
            _ if self.unused_rdma().is_some() => NicUse::Unused,
            Some(fabric) if !fabric.providers().iter().any(is_provider) => NicUse::Generic,
            _ => NicUse::Full,
        }
    }

    /// Why libfabric has passed over the fabric's own provider, supposing that it has.
    fn why_not_native(&self) -> String {
        match self {
            #[cfg(feature = "ofi")]
            Self::Ofi(ofi) if let Some(why) = ofi.first().why_no_rdma() => why.into(),
            _ => "libfabric offers no such provider; check FI_PROVIDER, and that LD_LIBRARY_PATH leads to \
                  the vendor's libfabric"
                .into(),
        }
    }

    fn unused_rdma(&self) -> Option<String> {
        match self {
            Self::Sim(_) => None,
            #[cfg(feature = "ucx")]
            Self::Ucx(ucx) => ucx.unused_rdma(),
            #[cfg(feature = "ofi")]
            Self::Ofi(ofi) => ofi.first().unused_rdma(),
        }
    }

    fn ucx(_settings: &Settings, _layout: &JobLayout) -> Result<Self> {
        std::cfg_select! {
            feature = "ucx" => Ucx::start(_settings, _layout).map(Self::Ucx),
            _ => Err(left_out("ucx")),
        }
    }

    fn ofi(_settings: &Settings, _layout: &JobLayout) -> Result<Self> {
        std::cfg_select! {
            feature = "ofi" => MultiRail::start(_settings, _layout).map(Self::Ofi),
            _ => Err(left_out("ofi")),
        }
    }

    /// It is the same for any two that can talk.
    fn dialect(&self) -> String {
        match self {
            #[cfg(feature = "ofi")]
            Self::Ofi(ofi) => match (ofi.first().wire_protocol(), env::var("SLINGSHOT_VNIS")) {
                // Slingshot drops the packets between two VNIs. The provider uses the first of the list.
                (protocol, Ok(vnis)) if protocol == "cxi" => {
                    format!("ofi with cxi on VNI {}", vnis.split(',').next().unwrap_or_default())
                }
                (protocol, _) => format!("ofi with {protocol}"),
            },
            other => other.name().into(),
        }
    }

    fn name(&self) -> &'static str {
        match self {
            Self::Sim(_) => "sim",
            #[cfg(feature = "ucx")]
            Self::Ucx(_) => "ucx",
            #[cfg(feature = "ofi")]
            Self::Ofi(_) => "ofi",
        }
    }
}

#[cfg(not(all(feature = "ucx", feature = "ofi")))]
fn left_out(transport: &'static str) -> Error {
    let remedy = format!("build weft with the Cargo feature `{transport}`");
    Error::Unavailable { transport, cause: "this build of weft leaves it out".into(), remedy }
}

struct Discard;

impl Sink for Discard {
    fn packet(&mut self, _: PeerId, _: &Header, _: &[u8]) {}
    fn transferred(&mut self, _: u64, _: Result<()>) {}
    fn lost(&mut self, _: PeerId, _: Error) {}
}
