//! Spreads a rank's traffic over several RDMA ports, with one libfabric endpoint on each.
//!
//! A *rail* to a peer joins one of this rank's endpoints to one of the peer's. The first rail carries the short
//! messages, and starts at the rank's own port if the peer can be reached from there. Memory is registered with
//! every endpoint, and a region's key is their keys in a row.

use std::net::IpAddr;
use std::os::fd::{AsRawFd, BorrowedFd, OwnedFd, RawFd};

use rustix::event::epoll;
use slab::Slab;
use smallvec::SmallVec;
use weft_settings::Settings;

use super::info::Medium;
use super::{Ofi, choose, library, tuning};
use crate::network::locked::{self, LockedBudget};
use crate::nic::{NicChoice, RdmaPort};
use crate::{
    Capabilities, Direction, Error, Full, Header, JobLayout, Key, Link, PeerId, Region, Result,
    Sink, Tagged, Transfer, Transport,
};

/// Each endpoint has buffers of its own and lengthens every poll, so a rank opens no more than this.
const MOST_ENDPOINTS: usize = 4;

/// The transport over libfabric, on one port or several.
pub struct MultiRail {
    endpoints: Vec<Ofi>,
    /// The port of each endpoint. It is empty if there is one endpoint, and that is on none of the chosen ports.
    ports: Vec<RdmaPort>,
    /// Indexed by [`Link`].
    rails: Slab<Rail>,
    /// Each endpoint's part of a region, indexed by [`Region::id`].
    regions: Slab<SmallVec<[Region; 1]>>,
    /// With several endpoints, an epoll instance that has the descriptors of all.
    epoll: Option<OwnedFd>,
}

#[derive(Clone, Copy)]
struct Rail {
    endpoint: usize,
    /// That endpoint's own link to the peer.
    link: Link,
    /// The peer's endpoint at the other end, and how many endpoints the peer has.
    peer_endpoint: (usize, usize),
    /// The next rail to the same peer.
    next: Option<Link>,
}

/// A rank's ports, and the addresses of its endpoints.
type Packed<'a> = (Vec<RdmaPort>, Vec<&'a [u8]>);

impl MultiRail {
    /// Opens the best device that works, and the same provider on the other ports that the layout lists.
    pub fn start(settings: &Settings, layout: &JobLayout) -> Result<Self> {
        let first = Ofi::start(settings, layout)?;
        let is_rdma = first.endpoint.info.medium() == Medium::Rdma;
        let choice = layout.between_hosts.as_ref().filter(|_| is_rdma);
        let is_first = |port: &&RdmaPort| choose::is_on(&first.endpoint.info, &port.name);
        let Some((choice, port)) = choice.and_then(|it| Some((it, it.rdma.iter().find(is_first)?)))
        else {
            return Self::new(vec![first], Vec::new());
        };
        let mut opened = vec![(port.clone(), first)];
        let count = endpoints_within(locked::limit(), tuning::own_locked_bytes());
        // `opx` picks an endpoint's device by itself, whichever one it is asked for.
        let can_choose = opened[0].1.endpoint.info.provider() != "opx";
        if settings.device.is_none() && choice.rdma.len() > 1 && count > 1 && can_choose {
            library::keeping_signals(|| open_others(choice, count, &mut opened));
        }
        if let shares @ 2.. = opened.len() {
            for (_, ofi) in &mut opened {
                ofi.locked_budget = LockedBudget::share("ofi", tuning::own_locked_bytes(), shares)?;
            }
        }
        opened.sort_by_key(|(port, _)| choice.rdma.iter().position(|it| it == port));
        let (ports, endpoints) = opened.into_iter().unzip();
        Self::new(endpoints, ports)
    }

    /// Joins `endpoints` of one provider, which are on `ports`.
    pub fn new(endpoints: Vec<Ofi>, ports: Vec<RdmaPort>) -> Result<Self> {
        let watch_all = || {
            let instance = epoll::create(epoll::CreateFlags::CLOEXEC)?;
            for endpoint in &endpoints {
                // SAFETY: the endpoint owns the descriptor, and outlives this use.
                let descriptor = unsafe { BorrowedFd::borrow_raw(endpoint.descriptor()) };
                let (data, events) = (epoll::EventData::new_u64(0), epoll::EventFlags::IN);
                epoll::add(&instance, descriptor, data, events)?;
            }
            Ok(instance)
        };
        let failed = |error: rustix::io::Errno| {
            library::unavailable(
                crate::limits::explain(&error.into()),
                "set WEFT_DEVICE to one port",
            )
        };
        let epoll = (endpoints.len() > 1).then(watch_all).transpose().map_err(failed)?;
        Ok(Self { endpoints, ports, rails: Slab::new(), regions: Slab::new(), epoll })
    }

    /// # Safety
    /// As for [`Transport::register`].
    unsafe fn register_on(
        &mut self,
        memory: (*mut [u8], Option<u32>),
        peers_may: Direction,
    ) -> Result<Region> {
        let (mut parts, mut key) = (SmallVec::new(), Key::new());
        let registered = self.endpoints.iter_mut().try_for_each(|endpoint| {
            // SAFETY: the caller makes the same promise.
            let part = unsafe { endpoint.register_on(memory, peers_may) }?;
            key.extend_from_slice(&part.key);
            parts.push(part);
            Ok(())
        });
        let region = Region { id: self.regions.insert(parts) as u64, key };
        if let Err(error) = registered {
            self.deregister(region);
            return Err(error);
        }
        Ok(region)
    }

    /// The first endpoint. All have the same provider.
    pub fn first(&self) -> &Ofi {
        &self.endpoints[0]
    }

    /// The rails to the owner of `ports`, as indices of this rank's endpoints and of the peer's.
    fn pairs(&self, ports: &[RdmaPort]) -> Vec<(usize, usize)> {
        Some(RdmaPort::pairs(&self.ports, ports))
            .filter(|it| !it.is_empty())
            .unwrap_or(vec![(0, 0)])
    }

    /// The rails to a peer, from `first` on.
    fn rails_from(&self, first: Link) -> impl Iterator<Item = Link> {
        std::iter::successors(Some(first), |link| self.rails[link.0 as usize].next)
    }

    /// A loss on one rail frees the buffers that the peer was to read, so its other rails are closed too.
    #[inline(never)]
    fn poll_all(&mut self, sink: &mut impl Sink) -> bool {
        let mut relay = Relay { sink, lost: Vec::new() };
        let busy = self.endpoints.iter_mut().fold(false, |busy, it| busy | it.poll(&mut relay));
        relay.lost.into_iter().for_each(|peer| self.abandon(peer));
        busy
    }
}

/// How many endpoints to open under a `limit` on locked memory, if each needs `own_bytes`. Half of the limit is
/// left for the program's buffers.
fn endpoints_within(limit: Option<usize>, own_bytes: usize) -> usize {
    limit.map_or(MOST_ENDPOINTS, |it| (it / (2 * own_bytes)).clamp(1, MOST_ENDPOINTS))
}

/// Adds endpoints to `opened`, which has one, until it has `count`. A port that does not open is left out.
fn open_others(choice: &NicChoice, count: usize, opened: &mut Vec<(RdmaPort, Ofi)>) {
    let library = opened[0].1.endpoint.info.library;
    let mut infos = choose::ranked(library, Some(choice)).unwrap_or_default();
    infos.retain(|info| info.wire_protocol() == opened[0].1.wire_protocol());
    infos
        .retain(|it| !matches!(it.source_ip(), Some(IpAddr::V6(ip)) if ip.is_unicast_link_local()));
    for port in &choice.rdma {
        let is_open = opened.iter().any(|(_, it)| choose::is_on(&it.endpoint.info, &port.name));
        if is_open || opened.len() == count {
            continue;
        }
        let Some(at) = infos.iter().position(|info| choose::is_on(info, &port.name)) else {
            weft_log::info!("libfabric offers nothing on {}", port.name);
            continue;
        };
        match Ofi::open_preferring(opened[0].1.capabilities.reaches_devices, infos.remove(at), true)
        {
            Ok(ofi) => opened.push((port.clone(), ofi)),
            Err(cause) => weft_log::info!("libfabric cannot open {}: {cause}", port.name),
        }
    }
}

fn unpack(address: &[u8]) -> Option<Packed<'_>> {
    let (ports, addresses): Packed<'_> = postcard::from_bytes(address).ok()?;
    (addresses.len() == ports.len().max(1)).then_some((ports, addresses))
}

impl Transport for MultiRail {
    fn address(&self) -> Vec<u8> {
        let addresses = Vec::from_iter(self.endpoints.iter().map(|it| &it.address[..]));
        postcard::to_stdvec(&(&self.ports, addresses)).expect("an address is plain bytes")
    }

    fn connect(
        &mut self,
        peer: PeerId,
        known_as: PeerId,
        address: &[u8],
    ) -> Result<(Link, Capabilities)> {
        let (ports, addresses) = unpack(address).ok_or_else(|| {
            Error::Unreachable("libfabric cannot connect: the peer's address is malformed".into())
        })?;
        let (mut rails, mut common) = (Vec::new(), None::<Capabilities>);
        for (endpoint, theirs) in self.pairs(&ports) {
            let ofi = &mut self.endpoints[endpoint];
            let (link, can) = match ofi.connect(peer, known_as, addresses[theirs]) {
                Ok(connected) => connected,
                Err(error) if rails.is_empty() => return Err(error),
                Err(error) => {
                    weft_log::info!("a rail is left out, since {error}");
                    continue;
                }
            };
            ofi.connections[link.0 as usize].is_optional = !rails.is_empty();
            rails.push(Rail {
                endpoint,
                link,
                peer_endpoint: (theirs, addresses.len()),
                next: None,
            });
            let common = common.get_or_insert(can);
            common.transfer_bytes = common.transfer_bytes.min(can.transfer_bytes);
            common.rails = rails.len() as u8;
        }
        let chain = |next, rail| Some(Link(self.rails.insert(Rail { next, ..rail }) as u32));
        Ok(rails.into_iter().rfold(None, chain).zip(common).expect("there is a first rail"))
    }

    fn rail(&self, link: Link, index: u8) -> Link {
        self.rails_from(link).nth(index.into()).expect("the link has that many rails")
    }

    fn carrier(&self, link: Link) -> String {
        let endpoint_of = |link: Link| &self.endpoints[self.rails[link.0 as usize].endpoint];
        let devices = self.rails_from(link).map(|it| endpoint_of(it).endpoint.info.device());
        self.first().carrier_on(&Vec::from_iter(devices).join(" and "))
    }

    #[inline]
    fn send(
        &mut self,
        link: Link,
        header: &Header,
        len: usize,
        fill: impl FnOnce(&mut [u8]),
    ) -> Result<(), Full> {
        let Rail { endpoint, link, .. } = self.rails[link.0 as usize];
        self.endpoints[endpoint].send(link, header, len, fill)
    }

    unsafe fn register(&mut self, memory: *mut [u8], peers_may: Direction) -> Result<Region> {
        // SAFETY: the caller makes the same promise.
        unsafe { self.register_on((memory, None), peers_may) }
    }

    unsafe fn register_on_device(&mut self, (memory, gpu): (*mut [u8], u32)) -> Result<Region> {
        // SAFETY: the caller makes the same promise.
        unsafe { self.register_on((memory, Some(gpu)), Direction::Get) }
    }

    fn deregister(&mut self, region: Region) {
        let parts = self.regions.remove(region.id as usize);
        self.endpoints.iter_mut().zip(parts).for_each(|(endpoint, part)| endpoint.deregister(part));
    }

    unsafe fn transfer(&mut self, link: Link, transfer: Transfer<'_>) -> Result<(), Full> {
        let Rail { endpoint, link, peer_endpoint: (index, count), .. } =
            self.rails[link.0 as usize];
        let part_bytes = transfer.key.len() / count;
        let key = &transfer.key[index * part_bytes..][..part_bytes];
        // SAFETY: the caller makes the same promises.
        unsafe { self.endpoints[endpoint].transfer(link, Transfer { key, ..transfer }) }
    }

    fn open_atomics(&self) -> Option<Box<dyn crate::Atomics>> {
        self.first().open_atomics()
    }

    unsafe fn send_tagged(
        &mut self,
        link: Link,
        packet: (&Header, &[u8]),
        number: u32,
        message: Tagged,
    ) -> Result<(), Full> {
        let Rail { endpoint, link, .. } = self.rails[link.0 as usize];
        // SAFETY: the caller makes the same promise.
        unsafe { self.endpoints[endpoint].send_tagged(link, packet, number, message) }
    }

    unsafe fn receive_tagged(
        &mut self,
        link: Link,
        number: u32,
        into: Option<Tagged>,
    ) -> Result<(), Full> {
        let Rail { endpoint, link, .. } = self.rails[link.0 as usize];
        // SAFETY: the caller makes the same promise.
        unsafe { self.endpoints[endpoint].receive_tagged(link, number, into) }
    }

    #[inline]
    fn poll(&mut self, sink: &mut impl Sink) -> bool {
        match &mut self.endpoints[..] {
            [only] => only.poll(sink),
            _ => self.poll_all(sink),
        }
    }

    fn flush(&mut self) -> bool {
        self.endpoints.iter_mut().all(Ofi::flush)
    }

    fn may_hide_unsent(&self) -> bool {
        self.first().may_hide_unsent()
    }

    fn arm(&mut self) -> Option<RawFd> {
        self.endpoints.iter_mut().try_for_each(|it| it.arm().map(drop))?;
        Some(self.epoll.as_ref().map_or_else(|| self.first().descriptor(), AsRawFd::as_raw_fd))
    }

    fn release(&mut self, link: Link) {
        for link in Vec::from_iter(self.rails_from(link)) {
            let Rail { endpoint, link, .. } = self.rails.remove(link.0 as usize);
            self.endpoints[endpoint].release(link);
        }
    }

    fn release_sender(&mut self, peer: PeerId, address: &[u8]) {
        let Some((ports, addresses)) = unpack(address) else { return };
        for (ours, theirs) in self.pairs(&ports) {
            self.endpoints[ours].release_sender(peer, addresses[theirs]);
        }
    }

    fn abandon(&mut self, peer: PeerId) {
        self.endpoints.iter_mut().for_each(|it| it.abandon(peer));
    }

    fn disconnect(&mut self) {
        self.endpoints.iter_mut().for_each(Ofi::disconnect);
    }
}

/// Passes everything on to `sink`, and notes the peers that are lost.
struct Relay<'a, S> {
    sink: &'a mut S,
    lost: Vec<PeerId>,
}

impl<S: Sink> Sink for Relay<'_, S> {
    #[inline]
    fn packet(&mut self, from: PeerId, header: &Header, payload: &[u8]) {
        self.sink.packet(from, header, payload);
    }

    fn transferred(&mut self, cookie: u64, result: Result<()>) {
        self.sink.transferred(cookie, result);
    }

    fn lost(&mut self, peer: PeerId, cause: Error) {
        self.lost.push(peer);
        self.sink.lost(peer, cause);
    }
}

#[cfg(test)]
mod tests {
    use weft_libfabric_sys as sys;

    use super::super::library::Errno;
    use super::*;

    struct Losses(Vec<PeerId>);

    impl Sink for Losses {
        fn packet(&mut self, _: PeerId, _: &Header, _: &[u8]) {}
        fn transferred(&mut self, _: u64, _: Result<()>) {}
        fn lost(&mut self, peer: PeerId, _: Error) {
            self.0.push(peer);
        }
    }

    #[test]
    fn endpoints_leave_half_of_the_locked_memory() {
        let limits = [Some(40), Some(159), Some(160), Some(100_000), None];
        assert_eq!(limits.map(|it| endpoints_within(it, 40)), [1, 1, 2, 4, 4]);
    }

    #[test]
    fn a_loss_on_one_rail_closes_the_others() {
        let settings = Settings { device: Some("lo".into()), ..Settings::default() };
        let port =
            |name: &str| RdmaPort { name: name.into(), subnet: name.into(), is_nearest: true };
        let endpoints = [(); 2].map(|()| Ofi::start(&settings, &Default::default()).unwrap());
        let mut ofi = MultiRail::new(endpoints.into(), ["a", "b"].map(port).into()).unwrap();
        let (link, _) = ofi.connect(7, 0, &ofi.address()).unwrap();
        let [first, second] = [0, 1].map(|it| ofi.rails[ofi.rail(link, it).0 as usize]);
        ofi.endpoints[second.endpoint].lose(second.link, Errno(sys::FI_ETIMEDOUT));
        let mut losses = Losses(Vec::new());
        ofi.poll(&mut losses);
        assert_eq!(losses.0, [7]);
        assert!(ofi.endpoints[first.endpoint].connections[first.link.0 as usize].loss.is_some());
    }
}
