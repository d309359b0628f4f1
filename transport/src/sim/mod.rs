//! A network inside one thread that delays, reorders, refuses and kills as its seed decides.

mod atomic;
mod cpus;
mod hardware;
pub mod hollow;
pub mod meter;
mod model;
mod network;
mod nics;
mod timed;

use std::borrow::Cow;
use std::os::fd::RawFd;
use std::sync::Arc;

use parking_lot::Mutex;
use weft_settings::Settings;

use self::atomic::SimAtomics;
pub use self::cpus::Work;
pub use self::hardware::{Distance, Hardware, LinkCosts};
pub use self::model::Model;
use self::network::{Copy, Memory, Packet, Report, State};
pub use self::network::{Network, Traffic};
use crate::{
    Atomics, Capabilities, Direction, Error, Full, Header, Key, Link, PeerId, Region, Result, Sink,
    Tagged, Transfer, Transport,
};

/// A simulated device's address is a host address with this bit set, which no mapping has.
pub const DEVICE_BIT: usize = 1 << 55;

fn behind_device(memory: *mut [u8]) -> *mut [u8] {
    let start = std::ptr::with_exposed_provenance_mut(memory.addr() & !DEVICE_BIT);
    std::ptr::slice_from_raw_parts_mut(start, memory.len())
}

/// The seeds for a test: the one in `WEFT_SEED`, or else `count` of them, times the factor in
/// `SIM_SEED_FACTOR` for a longer search.
pub fn seeds(count: u64) -> std::ops::Range<u64> {
    let (settings, _) = Settings::from_env().expect("the settings are good");
    let factor = std::env::var("SIM_SEED_FACTOR").map_or(1, |text| text.parse().expect("a number"));
    settings.seed.map_or(0..count * factor, |seed| seed..seed + 1)
}

/// One rank's transport on a [`Network`].
pub struct Sim {
    network: Arc<Mutex<State>>,
    rank: PeerId,
    links: Vec<Destination>,
}

#[derive(Clone, Copy)]
struct Destination {
    rank: PeerId,
    known_as: PeerId,
    rail: u8,
}

impl Sim {
    fn new(network: Arc<Mutex<State>>, rank: PeerId) -> Self {
        Self { network, rank, links: Vec::new() }
    }

    fn send_packet(
        &mut self,
        link: Link,
        header: &Header,
        payload: impl FnOnce() -> Cow<'static, [u8]>,
    ) -> Result<(), Full> {
        let mut network = self.network.lock();
        network.admit(self.rank)?;
        let (Destination { rank, known_as, rail }, payload) =
            (self.links[link.0 as usize], payload());
        let limit = network.model.capabilities_between(self.rank, rank).packet_bytes;
        assert!(payload.len() <= limit, "a packet keeps to the limit");
        network.send((self.rank, rail), rank, Packet { known_as, header: *header, payload });
        Ok(())
    }
}

fn deliver(report: Report, sink: &mut impl Sink) {
    match report {
        Report::Packet(_, it) => sink.packet(it.known_as, &it.header, &it.payload),
        Report::Transferred(cookie, result) => sink.transferred(cookie, result),
        Report::Lost(peer) => sink.lost(peer, killed()),
    }
}

fn killed() -> Error {
    Error::Unreachable("the simulator killed it".into())
}

impl Transport for Sim {
    fn address(&self) -> Vec<u8> {
        self.rank.to_le_bytes().into()
    }

    fn connect(
        &mut self,
        _: PeerId,
        known_as: PeerId,
        address: &[u8],
    ) -> Result<(Link, Capabilities)> {
        let network = self.network.lock();
        let rank = address.try_into().ok().map(PeerId::from_le_bytes);
        let rank = rank.filter(|&rank| (rank as usize) < network.ranks.len());
        let rank = rank.ok_or_else(|| Error::Unreachable("its address is malformed".into()))?;
        let first = Link(self.links.len() as u32);
        let can = network.model.capabilities_between(self.rank, rank);
        self.links.extend((0..can.rails).map(|rail| Destination { rank, known_as, rail }));
        Ok((first, can))
    }

    fn rail(&self, link: Link, index: u8) -> Link {
        Link(link.0 + u32::from(index))
    }

    fn carrier(&self, _: Link) -> String {
        "the simulator".into()
    }

    #[inline(never)]
    fn send(
        &mut self,
        link: Link,
        header: &Header,
        len: usize,
        fill: impl FnOnce(&mut [u8]),
    ) -> Result<(), Full> {
        self.send_packet(link, header, || {
            let mut payload = vec![0; len];
            fill(&mut payload);
            payload.into()
        })
    }

    #[inline(never)]
    fn send_bytes(&mut self, link: Link, header: &Header, payload: &[u8]) -> Result<(), Full> {
        self.send_packet(link, header, || match hollow::holds(payload.as_ptr()) {
            true => hollow::payload(payload.len()).into(),
            false => payload.to_vec().into(),
        })
    }

    unsafe fn register(&mut self, memory: *mut [u8], peers_may: Direction) -> Result<Region> {
        let id = self.network.lock().register(Memory(memory), peers_may)?;
        Ok(Region { id, key: Key::from_slice(&id.to_le_bytes()) })
    }

    unsafe fn register_on_device(&mut self, (memory, _): (*mut [u8], u32)) -> Result<Region> {
        // SAFETY: the caller makes the same promise.
        unsafe { self.register(behind_device(memory), Direction::Get) }
    }

    fn deregister(&mut self, region: Region) {
        self.network.lock().deregister(region.id);
    }

    unsafe fn transfer(&mut self, link: Link, transfer: Transfer<'_>) -> Result<(), Full> {
        let mut network = self.network.lock();
        let Transfer { direction, local, gpu, key, offset, cookie } = transfer;
        let local = if gpu.is_some() { behind_device(local) } else { local };
        let Destination { rank: owner, rail, .. } = self.links[link.0 as usize];
        let limit = network.model.capabilities_between(self.rank, owner).transfer_bytes;
        assert!(local.len() <= limit, "a transfer keeps to the limit");
        network.admit(self.rank)?;
        let copy = Copy { direction, local: Memory(local), key: key.into(), offset, cookie };
        network.start_copy((self.rank, rail), owner, copy);
        Ok(())
    }

    fn open_atomics(&self) -> Option<Box<dyn Atomics>> {
        let (network, can) = (Arc::clone(&self.network), self.network.lock().model.atomics?);
        Some(Box::new(SimAtomics { network, rank: self.rank, can, links: Vec::new() }))
    }

    unsafe fn send_tagged(
        &mut self,
        link: Link,
        packet: (&Header, &[u8]),
        number: u32,
        message: Tagged,
    ) -> Result<(), Full> {
        let (header, payload) = packet;
        self.send(link, header, payload.len(), |to| to.copy_from_slice(payload))?;
        let mut network = self.network.lock();
        assert!(
            message.memory.len() <= network.model.capabilities.tagged_bytes,
            "a message keeps to the limit"
        );
        let to = self.links[link.0 as usize].rank;
        network.send_tagged(self.rank, to, number, (Memory(message.memory), message.cookie));
        Ok(())
    }

    unsafe fn receive_tagged(
        &mut self,
        link: Link,
        number: u32,
        into: Option<Tagged>,
    ) -> Result<(), Full> {
        let (from, into) =
            (self.links[link.0 as usize].rank, into.map(|it| (Memory(it.memory), it.cookie)));
        self.network.lock().receive_tagged(from, self.rank, number, into);
        Ok(())
    }

    #[inline(never)]
    fn poll(&mut self, sink: &mut impl Sink) -> bool {
        let reports = std::iter::from_fn(|| self.network.lock().next_report(self.rank));
        reports.map(|report| deliver(report, sink)).count() > 0
    }

    fn flush(&mut self) -> bool {
        self.network.lock().ranks[self.rank as usize].in_flight == 0
    }

    /// A simulated rank never sleeps: it waits for [`Network::next_turn`] to name it.
    fn arm(&mut self) -> Option<RawFd> {
        None
    }

    fn release(&mut self, _: Link) {}

    fn abandon(&mut self, _: PeerId) {}

    fn disconnect(&mut self) {}
}
