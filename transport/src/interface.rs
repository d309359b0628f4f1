//! The one interface that every transport implements.

use std::os::fd::RawFd;

use smallvec::SmallVec;

use crate::{Atomics, Error, Result};

/// The number by which this process knows another: within one job, its rank.
pub type PeerId = u32;

/// The size of a [`Header`]. With 32 bytes of payload and a stamp it fills one cache line.
pub const HEADER_BYTES: usize = 28;

/// The fixed part of a packet. It means nothing to a transport, which may only count on bytes 0 to 1 and 8 to 23
/// being often the same as in earlier packets.
pub type Header = [u8; HEADER_BYTES];

/// What a peer needs to reach a [`Region`], the region's address included.
pub type Key = SmallVec<[u8; 16]>;

/// The bytes that a packet is to carry.
pub trait Payload {
    /// Their number.
    fn size(&self) -> usize;

    /// The bytes themselves, if they lie in one piece.
    fn contiguous(&self) -> Option<&[u8]>;

    /// Copies them to `to`, which has their size.
    fn copy_to(&self, to: &mut [u8]);
}

impl Payload for &[u8] {
    fn size(&self) -> usize {
        self.len()
    }

    fn contiguous(&self) -> Option<&[u8]> {
        Some(self)
    }

    fn copy_to(&self, to: &mut [u8]) {
        to.copy_from_slice(self);
    }
}

/// A transport's own index for a connection that it has made.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub struct Link(pub(crate) u32);

/// What a link can do. The layers above ask for these, never for a transport's name.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub struct Capabilities {
    /// The longest payload that travels in one piece with its header.
    pub inline_bytes: usize,
    /// The longest payload for which a packet is better than a rendezvous.
    pub eager_bytes: usize,
    /// The longest message that is worth beginning in packets right behind its RTS, as an *eager prefix*.
    pub prefix_bytes: usize,
    /// The longest message that is worth sending right behind its RTS by [`Transport::send_tagged`]; 0 if the link
    /// cannot.
    pub tagged_bytes: usize,
    /// Long packets are slow until they have carried this much, because each faults in a new buffer.
    pub warm_up_bytes: usize,
    /// The longest payload of one packet.
    pub packet_bytes: usize,
    /// The longest single get or put; 0 if the link has neither.
    pub transfer_bytes: usize,
    /// What does the work of a get or a put.
    pub mover: Mover,
    /// How many independent ways, such as NICs, lead to the peer: see [`Transport::rail`]. At least 1.
    pub rails: u8,
    /// Whether a get may be from or to the memory of a GPU.
    pub reaches_devices: bool,
}

/// What does the work of a get or a put.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum Mover {
    /// A network card, or the kernel with no extra copy.
    Device,
    /// The caller's CPU, so that two processes that share the work may finish sooner than one.
    Caller,
    /// The peer, in packets of the library's own. They are no faster than ours, and a loss in the middle may
    /// abort the process or never end the transfer, so use them only if the user insists.
    Peer,
}

/// A queue has no room. Nothing was started: poll, then try again.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub struct Full;

/// Which way data moves, as seen by the process that starts the transfer.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum Direction {
    /// From the peer's region into local memory.
    Get,
    /// From local memory into the peer's region.
    Put,
}

/// Memory that peers may reach until it is given to [`Transport::deregister`].
#[derive(Debug)]
pub struct Region {
    /// The transport's own handle.
    pub(crate) id: u64,
    /// What to send to the peer.
    pub key: Key,
}

/// One get or put.
#[derive(Clone, Copy, Debug)]
pub struct Transfer<'a> {
    /// Get or put.
    pub direction: Direction,
    /// The local memory, at most [`Capabilities::transfer_bytes`] long. It need not be registered.
    pub local: *mut [u8],
    /// The ordinal of the GPU that has the local memory, on a link that [reaches one](Capabilities::reaches_devices).
    pub gpu: Option<u32>,
    /// The key of the peer's region. It came from outside, so it may be malformed.
    pub key: &'a [u8],
    /// Where in that region the transfer begins.
    pub offset: usize,
    /// Comes back in [`Sink::transferred`].
    pub cookie: u64,
}

/// The local end of a tagged message, which the library moves from the sender's memory to the receiver's.
#[derive(Clone, Copy, Debug)]
pub struct Tagged {
    /// The whole message, at most [`Capabilities::tagged_bytes`] long. It need not be registered.
    pub memory: *mut [u8],
    /// Comes back in [`Sink::transferred`].
    pub cookie: u64,
}

/// Receives what [`Transport::poll`] finds. It must not block or run a user's code.
pub trait Sink {
    /// A packet has arrived. Its bytes are lent for the call only.
    fn packet(&mut self, from: PeerId, header: &Header, payload: &[u8]);

    /// A transfer has ended and no longer touches local memory. After `Ok` its data is in place,
    /// at the peer too if it was a put.
    fn transferred(&mut self, cookie: u64, result: Result<()>);

    /// Packets to `peer` may not have arrived, and no more will.
    fn lost(&mut self, peer: PeerId, cause: Error);

    /// Whether it would rather have a peer's further packets in a later poll. A transport may ignore that.
    #[inline(always)]
    fn is_sated(&self) -> bool {
        false
    }
}

/// Moves packets and blocks of memory between processes.
///
/// A packet that was accepted arrives exactly once, in no promised order, or its peer is reported
/// lost. A process may connect to itself, and receives from peers that it never connected to.
pub trait Transport: Send {
    /// What another process passes to [`connect`](Self::connect). It holds a secret: packets from
    /// a process that never saw it are not delivered.
    fn address(&self) -> Vec<u8>;

    /// Connects to `peer`, which will see our packets as coming from `known_as`.
    /// It does not wait for the peer. There is one link to a peer at a time.
    fn connect(
        &mut self,
        peer: PeerId,
        known_as: PeerId,
        address: &[u8],
    ) -> Result<(Link, Capabilities)>;

    /// The link to the same peer over one of the [rails](Capabilities::rails) of `link`, which is itself rail 0.
    /// All rails have the same capabilities, accept the same keys, and are released with `link`.
    fn rail(&self, link: Link, _index: u8) -> Link {
        link
    }

    /// What really carries `link`, in words, with the device.
    fn carrier(&self, link: Link) -> String;

    /// Sends a packet whose `len` bytes of payload `fill` writes. `fill` may have run though
    /// there is no room. `len` is at most [`Capabilities::packet_bytes`]. Packets to a lost peer are dropped.
    fn send(
        &mut self,
        link: Link,
        header: &Header,
        len: usize,
        fill: impl FnOnce(&mut [u8]),
    ) -> Result<(), Full>;

    /// As [`send`](Self::send), for a payload that lies in one piece, which a library may be able to copy itself.
    #[inline(always)]
    fn send_bytes(&mut self, link: Link, header: &Header, payload: &[u8]) -> Result<(), Full> {
        self.send(link, header, payload.len(), |to| to.copy_from_slice(payload))
    }

    /// Opens `memory`, which is not empty, to peers' gets, and if they may put, to their puts too.
    ///
    /// # Safety
    /// `memory` stays mapped until the region is deregistered, and is writable if peers may put.
    unsafe fn register(&mut self, memory: *mut [u8], peers_may: Direction) -> Result<Region>;

    /// As [`register`](Self::register), for gets from the memory of the GPU with the given ordinal.
    ///
    /// # Safety
    /// As there.
    unsafe fn register_on_device(&mut self, _memory: (*mut [u8], u32)) -> Result<Region> {
        unreachable!("its links reach no device")
    }

    /// Closes a region of this transport to peers.
    fn deregister(&mut self, region: Region);

    /// Starts a get or a put. A later poll reports its end or its failure, exactly once.
    ///
    /// # Safety
    /// The local memory stays valid, and is not otherwise written, until that report. The range
    /// lies within a region that the peer keeps registered for as long.
    unsafe fn transfer(&mut self, link: Link, transfer: Transfer<'_>) -> Result<(), Full>;

    /// Opens the NIC's atomics, if a device performs them. Those that a library emulates in the target's CPU are
    /// no faster than packets, so they do not count.
    fn open_atomics(&self) -> Option<Box<dyn Atomics>> {
        None
    }

    /// Sends a packet, and right behind it a tagged message with `number`, or else neither. A later poll reports
    /// the message's end, exactly once. It fails only if the peer is reported lost.
    ///
    /// # Safety
    /// The message's memory stays valid, and is not written, until that report.
    unsafe fn send_tagged(
        &mut self,
        _link: Link,
        _packet: (&Header, &[u8]),
        _number: u32,
        _message: Tagged,
    ) -> Result<(), Full> {
        unreachable!("its links have no tagged messages")
    }

    /// Receives the peer's tagged message with `number`, which is reported as for a send. With no memory to receive
    /// it `into`, it is discarded. Every message needs one or the other soon after its packet has come.
    ///
    /// # Safety
    /// The memory stays valid, and is not otherwise used, until the report.
    unsafe fn receive_tagged(
        &mut self,
        _link: Link,
        _number: u32,
        _into: Option<Tagged>,
    ) -> Result<(), Full> {
        unreachable!("its links have no tagged messages")
    }

    /// Advances all work and reports to `sink`. Returns whether anything happened.
    fn poll(&mut self, sink: &mut impl Sink) -> bool;

    /// Whether every packet and transfer started so far needs nothing more from this process.
    /// Call it again after polling until it does.
    fn flush(&mut self) -> bool;

    /// Whether a packet may need more polls to leave even though [`flush`](Self::flush) is true, because the library
    /// queues packets without saying so.
    fn may_hide_unsent(&self) -> bool {
        false
    }

    /// Prepares to sleep. Returns a descriptor that becomes readable when there is something to
    /// poll, or `None` if there already is.
    ///
    /// A sleeper must also wake by itself from time to time: no wake-up is promised for room in a
    /// full queue, or for a packet sent at the very moment of this call.
    fn arm(&mut self) -> Option<RawFd>;

    /// Frees a link whose peer needs nothing more from it. No transfer is in flight, and nothing is sent
    /// on it afterwards.
    fn release(&mut self, link: Link);

    /// Frees what is kept for `peer`, the owner of `address`, which may have sent to us and has no link.
    fn release_sender(&mut self, _peer: PeerId, _address: &[u8]) {}

    /// Gives up `peer`, which is known to be lost. Its transfers end without waiting for the
    /// transport to notice.
    fn abandon(&mut self, peer: PeerId);

    /// Begins to close every link; nothing is sent afterwards. Poll until [`flush`](Self::flush)
    /// is true, and keep polling until every peer has got as far, before dropping the transport.
    fn disconnect(&mut self);
}
