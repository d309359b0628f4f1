//! What a benchmark between two ranks needs of the layer that it measures, and MPI as such a layer.

use std::ops::Range;

use weft::{Comm, Result};
use weft_comm::error;
use weft_transport::{Capabilities, Direction, Mover};

use super::measure::filled;

/// The buffers, with a slot for each message in flight. Unless the data is checked, all outgoing messages
/// share one slot.
#[derive(Default)]
pub struct Buffers {
    pub bytes: usize,
    pub outgoing: Vec<u8>,
    pub incoming: Vec<u8>,
    pub is_checked: bool,
}

impl Buffers {
    pub fn new(bytes: usize, slots: usize, is_checked: bool) -> Result<Self> {
        let outgoing = filled(if is_checked { slots * bytes } else { bytes }, 0xa5)?;
        Ok(Self { bytes, outgoing, incoming: filled(slots * bytes, 0xa5)?, is_checked })
    }

    pub fn incoming_slot(&self, slot: usize) -> Range<usize> {
        slot * self.bytes..(slot + 1) * self.bytes
    }

    pub fn outgoing_slot(&self, slot: usize) -> Range<usize> {
        self.incoming_slot(if self.is_checked { slot } else { 0 })
    }
}

/// One end of a connection between two ranks.
pub trait Channel {
    /// Takes the buffers for the next size. Both ends call it.
    fn load(&mut self, buffers: Buffers) -> Result<()>;

    fn buffers(&mut self) -> &mut Buffers;

    /// Sends from that many slots while it receives into that many.
    fn exchange(&mut self, sends: usize, receives: usize) -> Result<()>;

    /// Gets that many of the peer's outgoing slots, or puts into that many of its incoming ones.
    fn transfer(&mut self, direction: Direction, slots: usize) -> Result<()>;

    /// Tells the peer how many rounds come next.
    fn send_rounds(&mut self, rounds: u64) -> Result<()>;

    fn await_rounds(&mut self) -> Result<u64>;

    /// Sends an empty message.
    fn send_ack(&mut self) -> Result<()>;

    fn await_ack(&mut self) -> Result<()>;

    /// How a message of `bytes` travels on a route that `can` do so much.
    fn protocol(bytes: usize, can: &Capabilities) -> &'static str;
}

/// The safe Rust API.
pub struct Mpi<'a> {
    pub world: &'a Comm,
    pub peer: usize,
    pub buffers: Buffers,
}

impl<'a> Mpi<'a> {
    pub fn new(world: &'a Comm, peer: usize) -> Self {
        Self { world, peer, buffers: Buffers::default() }
    }
}

impl Channel for Mpi<'_> {
    fn load(&mut self, buffers: Buffers) -> Result<()> {
        self.buffers = buffers;
        Ok(())
    }

    fn buffers(&mut self) -> &mut Buffers {
        &mut self.buffers
    }

    #[inline]
    fn exchange(&mut self, sends: usize, receives: usize) -> Result<()> {
        let Self { world, peer, buffers } = self;
        let Buffers { bytes, outgoing, incoming, is_checked } = buffers;
        let (peer, bytes, step) = (*peer, *bytes, if *is_checked { *bytes } else { 0 });
        match (sends, receives) {
            (1, 0) => world.send(peer, &outgoing[..bytes]),
            (0, 1) => world.recv_into(peer, &mut incoming[..bytes]).map(drop),
            _ => world.scope(|scope| {
                let mut room = &mut incoming[..];
                for _ in 0..receives {
                    let slot = room.split_off_mut(..bytes).expect("each message has a slot");
                    scope.irecv(peer, slot).map(drop)?;
                }
                let mut slots = (0..sends).map(|slot| &outgoing[slot * step..][..bytes]);
                slots.try_for_each(|slot| scope.isend(peer, slot).map(drop))
            }),
        }
    }

    fn transfer(&mut self, _: Direction, _: usize) -> Result<()> {
        Err(error!(Other, "gets and puts are measured on the raw transport"))
    }

    fn send_rounds(&mut self, rounds: u64) -> Result<()> {
        self.world.send(self.peer, &rounds)
    }

    fn await_rounds(&mut self) -> Result<u64> {
        self.world.recv(self.peer)
    }

    fn send_ack(&mut self) -> Result<()> {
        self.world.send(self.peer, &[0_u8; 0][..])
    }

    fn await_ack(&mut self) -> Result<()> {
        self.world.recv_into(self.peer, &mut [0_u8; 0][..]).map(drop)
    }

    fn protocol(bytes: usize, can: &Capabilities) -> &'static str {
        if bytes <= can.eager_bytes {
            if bytes <= can.inline_bytes { "inline" } else { "eager" }
        } else if can.transfer_bytes == 0 || can.mover == Mover::Peer {
            "rendezvous by fragments"
        } else if can.mover == Mover::Caller {
            "rendezvous"
        } else {
            "rendezvous by get"
        }
    }
}
