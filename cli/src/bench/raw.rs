//! A transport with no MPI above it: no matching, no flow control, and memory that is registered
//! once. A long message is an empty packet that says "ready", and a get.

use std::mem::ManuallyDrop;
use std::ops::Range;

use weft::Result;
use weft_comm::{AddressBook, error};
use weft_transport::{
    Capabilities, Direction, EndpointInfo, Error, Fabric, Full, HEADER_BYTES, Header, Key, PeerId,
    Region, Route, Sink, Transfer,
};

use super::channel::{Buffers, Channel};

/// The first byte of a header. A number follows it.
mod kind {
    /// The number is where the payload belongs in the incoming buffer.
    pub const DATA: u8 = 0;
    /// The number is a slot that can now be fetched.
    pub const READY: u8 = 1;
    pub const ROUNDS: u8 = 2;
    pub const ACK: u8 = 3;
    /// The number is 0 for the key of the outgoing buffer, and 1 for the incoming one.
    pub const KEY: u8 = 4;
}

pub struct Raw<'a> {
    fabric: &'a mut Fabric,
    route: Route,
    can: Capabilities,
    /// Whether even short messages' buffers are to be registered.
    for_transfers: bool,
    is_oversubscribed: bool,
    regions: Vec<Region>,
    /// The keys of the peer's outgoing and incoming buffers.
    keys: [Key; 2],
    inbox: Inbox,
}

#[derive(Default)]
struct Inbox {
    /// After a failure the buffers are leaked, since a transfer may still be writing them.
    buffers: ManuallyDrop<Buffers>,
    packets: usize,
    ready: Vec<usize>,
    rounds: Option<u64>,
    acks: usize,
    keys: [Option<Key>; 2],
    in_flight: usize,
    failure: Option<Error>,
}

impl Sink for Inbox {
    #[inline]
    fn packet(&mut self, _: PeerId, header: &Header, payload: &[u8]) {
        let number = u64::from_le_bytes(*header.last_chunk().expect("a header has room"));
        match header[0] {
            kind::DATA => {
                self.buffers.incoming[number as usize..][..payload.len()].copy_from_slice(payload);
                self.packets += 1;
            }
            kind::READY => self.ready.push(number as usize),
            kind::ROUNDS => self.rounds = Some(number),
            kind::ACK => self.acks += 1,
            _ => self.keys[number as usize] = Some(payload.into()),
        }
    }

    fn transferred(&mut self, _: u64, result: weft_transport::Result<()>) {
        self.in_flight -= 1;
        self.failure = self.failure.take().or(result.err());
    }

    fn lost(&mut self, _: PeerId, cause: Error) {
        self.failure = Some(cause);
    }
}

impl<'a> Raw<'a> {
    pub fn connect(
        fabric: &'a mut Fabric,
        addresses: &mut impl AddressBook,
        is_oversubscribed: bool,
        peer: PeerId,
        for_transfers: bool,
    ) -> Result<Self> {
        let met = addresses.lookup(peer)?;
        let (route, can) =
            fabric.connect(peer, met.known_as, &met.address, met.same_host).map_err(failed)?;
        if for_transfers && can.transfer_bytes == 0 {
            return Err(error!(Other, "this route has no gets or puts; `weft info` says why"));
        }
        let (regions, keys) = (Vec::new(), Default::default());
        Ok(Self {
            fabric,
            route,
            can,
            for_transfers,
            is_oversubscribed,
            regions,
            keys,
            inbox: Inbox::default(),
        })
    }

    pub fn info(&mut self) -> EndpointInfo {
        self.fabric.describe(self.route, self.can)
    }

    /// Opens `memory` to the peer's gets, and closes it again.
    pub fn register_briefly(&mut self, memory: &mut [u8]) -> Result<()> {
        // SAFETY: the region ends within this call.
        let region = unsafe { self.fabric.register(self.route, memory, Direction::Get) };
        self.fabric.deregister(self.route, region.map_err(failed)?);
        Ok(())
    }

    /// Frees the buffers, once the peer has finished with them too. Both ends call it.
    pub fn unload(&mut self) -> Result<()> {
        self.send_ack().and_then(|()| self.await_ack())?;
        self.regions.drain(..).for_each(|region| self.fabric.deregister(self.route, region));
        *self.inbox.buffers = Buffers::default();
        Ok(())
    }

    fn goes_by_get(bytes: usize, can: &Capabilities) -> bool {
        bytes > can.eager_bytes && can.transfer_bytes > 0
    }

    #[inline]
    fn poll(&mut self) -> Result<()> {
        if !self.fabric.poll(&mut self.inbox) && self.is_oversubscribed {
            std::thread::yield_now();
        }
        self.inbox.failure.take().map_or(Ok(()), |cause| Err(failed(cause)))
    }

    #[inline]
    fn wait_for<T>(&mut self, mut find: impl FnMut(&mut Inbox) -> Option<T>) -> Result<T> {
        loop {
            match find(&mut self.inbox) {
                Some(found) => return Ok(found),
                None => self.poll()?,
            }
        }
    }

    fn send(&mut self, kind: u8, number: u64, payload: &[u8]) -> Result<()> {
        while try_send(self.fabric, self.route, (kind, number), payload).is_err() {
            self.poll()?;
        }
        Ok(())
    }

    /// Sends those bytes of the outgoing buffer, to lie at `to` in the peer's incoming one.
    #[inline]
    fn send_data(&mut self, from: Range<usize>, to: usize) -> Result<()> {
        loop {
            let payload = &self.inbox.buffers.outgoing[from.clone()];
            match try_send(self.fabric, self.route, (kind::DATA, to as u64), payload) {
                Ok(()) => return Ok(()),
                Err(Full) => self.poll()?,
            }
        }
    }

    fn start_transfer(&mut self, direction: Direction, slot: usize) -> Result<()> {
        let (from, to) =
            (self.inbox.buffers.outgoing_slot(slot), self.inbox.buffers.incoming_slot(slot));
        for done in (0..from.len()).step_by(self.can.transfer_bytes) {
            let len = self.can.transfer_bytes.min(from.len() - done);
            loop {
                let Buffers { outgoing, incoming, .. } = &mut *self.inbox.buffers;
                let (local, key, remote) = match direction {
                    Direction::Get => (incoming.as_mut_ptr().wrapping_add(to.start), 0, &from),
                    Direction::Put => (outgoing.as_mut_ptr().wrapping_add(from.start), 1, &to),
                };
                let local = std::ptr::slice_from_raw_parts_mut(local.wrapping_add(done), len);
                let (key, offset) = (&self.keys[key][..], remote.start + done);
                let transfer = Transfer { direction, gpu: None, local, key, offset, cookie: 0 };
                // SAFETY: both ends keep their buffers until they have met in `unload`, and no
                // round ends with a transfer in flight.
                match unsafe { self.fabric.transfer(self.route, transfer) } {
                    Ok(()) => break self.inbox.in_flight += 1,
                    Err(Full) => self.poll()?,
                }
            }
        }
        Ok(())
    }

    fn await_transfers(&mut self) -> Result<()> {
        self.wait_for(|inbox| (inbox.in_flight == 0).then_some(()))
    }
}

impl Channel for Raw<'_> {
    fn load(&mut self, buffers: Buffers) -> Result<()> {
        self.unload()?;
        *self.inbox.buffers = buffers;
        if self.for_transfers || Self::goes_by_get(self.inbox.buffers.bytes, &self.can) {
            let Buffers { outgoing, incoming, .. } = &mut *self.inbox.buffers;
            let both =
                [(&raw mut outgoing[..], Direction::Get), (&raw mut incoming[..], Direction::Put)];
            for (number, (memory, peers_may)) in (0..).zip(both) {
                // SAFETY: `unload` ends the region before it frees the memory.
                let region = unsafe { self.fabric.register(self.route, memory, peers_may) };
                let region = region.map_err(failed)?;
                self.send(kind::KEY, number, &region.key)?;
                self.regions.push(region);
            }
            self.keys =
                [self.wait_for(|it| it.keys[0].take())?, self.wait_for(|it| it.keys[1].take())?];
        }
        Ok(())
    }

    fn buffers(&mut self) -> &mut Buffers {
        &mut self.inbox.buffers
    }

    #[inline]
    fn exchange(&mut self, sends: usize, receives: usize) -> Result<()> {
        let bytes = self.inbox.buffers.bytes;
        if Self::goes_by_get(bytes, &self.can) {
            (0..sends).try_for_each(|slot| self.send(kind::READY, slot as u64, &[]))?;
            for _ in 0..receives {
                let slot = self.wait_for(|inbox| inbox.ready.pop())?;
                self.start_transfer(Direction::Get, slot)?;
            }
            return self.await_transfers();
        }
        let most = self.can.packet_bytes;
        let packets = bytes.div_ceil(most).max(1);
        for (slot, done) in
            (0..sends).flat_map(|slot| (0..packets).map(move |it| (slot, it * most)))
        {
            let from = self.inbox.buffers.outgoing_slot(slot).start + done;
            let to = self.inbox.buffers.incoming_slot(slot).start + done;
            self.send_data(from..from + most.min(bytes - done), to)?;
        }
        self.wait_for(|it| it.packets.checked_sub(receives * packets).map(|left| it.packets = left))
    }

    fn transfer(&mut self, direction: Direction, slots: usize) -> Result<()> {
        (0..slots).try_for_each(|slot| self.start_transfer(direction, slot))?;
        self.await_transfers()
    }

    fn send_rounds(&mut self, rounds: u64) -> Result<()> {
        self.send(kind::ROUNDS, rounds, &[])
    }

    fn await_rounds(&mut self) -> Result<u64> {
        self.wait_for(|inbox| inbox.rounds.take())
    }

    fn send_ack(&mut self) -> Result<()> {
        self.send(kind::ACK, 0, &[])
    }

    fn await_ack(&mut self) -> Result<()> {
        self.wait_for(|inbox| inbox.acks.checked_sub(1).map(|left| inbox.acks = left))
    }

    fn protocol(bytes: usize, can: &Capabilities) -> &'static str {
        match bytes {
            _ if Self::goes_by_get(bytes, can) => "get",
            _ if bytes <= can.inline_bytes => "inline",
            _ if bytes <= can.packet_bytes => "packet",
            _ => "packets",
        }
    }
}

/// Advances `fabric` after its channel is done, for a peer that still waits for the last packets.
pub fn drain(fabric: &mut Fabric) {
    fabric.poll(&mut Inbox::default());
}

#[inline]
fn try_send(
    fabric: &mut Fabric,
    route: Route,
    (kind, number): (u8, u64),
    payload: &[u8],
) -> Result<(), Full> {
    let mut header = [0; HEADER_BYTES];
    (header[0], *header.last_chunk_mut().expect("it has room")) = (kind, number.to_le_bytes());
    fabric.send(route, header, payload)
}

fn failed(cause: Error) -> weft::Error {
    error!(Other, "{cause}")
}
