//! Benchmarks on a GPU's memory: messages between two ranks, and the driver's own copies beside them.

use std::time::{Duration, Instant};

use weft::gpu::{DeviceBox, Gpu};
use weft::{Comm, Result};
use weft_comm::error;
use weft_comm::gpu::{Lane, Pinned, Rows, allocation_at};
use weft_pmi::Manager;
use weft_transport::{Capabilities, Direction};

use super::channel::{Buffers, Channel, Mpi};
use super::measure::Measurement;
use super::report::sweep::Memory;

/// The ranks of a host take the GPUs that they see in turn.
pub fn gpu_of(manager: &Manager) -> Result<Gpu> {
    let (hosts, rank) = (manager.hosts(), manager.rank());
    let local_rank = hosts.ranks_on(hosts.host_of(rank)).take_while(|&it| it != rank).count();
    Gpu::new(local_rank % Gpu::count()?.max(1))
}

/// MPI, with the messages on a GPU. Only checked data is copied from and to the buffers on the host.
pub struct MpiOnDevice<'a> {
    on_host: Mpi<'a>,
    gpu: Gpu,
    outgoing: DeviceBox<u8>,
    incoming: DeviceBox<u8>,
}

impl<'a> MpiOnDevice<'a> {
    pub fn new(world: &'a Comm, peer: usize, gpu: Gpu) -> Result<Self> {
        let (outgoing, incoming) = (gpu.zeroed(0)?, gpu.zeroed(0)?);
        Ok(Self { on_host: Mpi::new(world, peer), gpu, outgoing, incoming })
    }
}

impl Channel for MpiOnDevice<'_> {
    fn load(&mut self, buffers: Buffers) -> Result<()> {
        self.outgoing = self.gpu.upload(&buffers.outgoing)?;
        self.incoming = self.gpu.upload(&buffers.incoming)?;
        self.on_host.load(buffers)
    }

    fn buffers(&mut self) -> &mut Buffers {
        self.on_host.buffers()
    }

    fn exchange(&mut self, sends: usize, receives: usize) -> Result<()> {
        let Self { on_host: Mpi { world, peer, buffers }, outgoing, incoming, .. } = self;
        if buffers.is_checked && sends > 0 {
            outgoing.copy_from_host(&buffers.outgoing)?;
        }
        world.scope(|scope| {
            let mut room = &mut incoming[..];
            for _ in 0..receives {
                let slot;
                (slot, room) = room.split_at_mut(buffers.bytes);
                scope.irecv_into(*peer, slot).map(drop)?;
            }
            let mut slots = (0..sends).map(|slot| &outgoing[buffers.outgoing_slot(slot)]);
            slots.try_for_each(|slot| scope.isend(*peer, slot).map(drop))
        })?;
        if buffers.is_checked && receives > 0 {
            buffers.incoming = incoming.to_vec()?;
        }
        Ok(())
    }

    fn transfer(&mut self, direction: Direction, slots: usize) -> Result<()> {
        self.on_host.transfer(direction, slots)
    }

    fn send_rounds(&mut self, rounds: u64) -> Result<()> {
        self.on_host.send_rounds(rounds)
    }

    fn await_rounds(&mut self) -> Result<u64> {
        self.on_host.await_rounds()
    }

    fn send_ack(&mut self) -> Result<()> {
        self.on_host.send_ack()
    }

    fn await_ack(&mut self) -> Result<()> {
        self.on_host.await_ack()
    }

    fn protocol(bytes: usize, can: &Capabilities) -> &'static str {
        if bytes <= can.eager_bytes { "eager" } else { "rendezvous" }
    }
}

/// Times the driver's copy of `bytes` from a GPU's memory to `memory`: that GPU's own, or pinned host memory.
pub fn measure_copy(gpu: Gpu, memory: Memory, bytes: usize, time: Duration) -> Result<Measurement> {
    let (from, to) = (gpu.zeroed::<u8>(bytes)?, gpu.zeroed::<u8>(bytes)?);
    let found = allocation_at(from.address())?;
    let device = found.ok_or_else(|| error!(Intern, "the driver has lost an allocation"))?.device;
    let pinned = Pinned::new(&device, bytes)?;
    let (lane, to) = match memory {
        Memory::Pinned => (Lane::ToHost, pinned.start().expose_provenance()),
        _ => (Lane::ToDevice, to.address()),
    };
    let rows = [Rows::one(from.address(), to, bytes)];
    Measurement::take(bytes, 1, time, |rounds, stopwatch| {
        let began = Instant::now();
        stopwatch.batch(rounds, |stopwatch| {
            stopwatch.lap();
            // SAFETY: both ends have the bytes, and the copy ends here.
            unsafe { device.context.start(lane, &rows) }?.wait()
        })?;
        Ok(began.elapsed())
    })
}
