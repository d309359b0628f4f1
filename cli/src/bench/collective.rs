//! Times a collective over all the ranks of a job.

use std::time::{Duration, Instant};

use weft::Shares::Even;
use weft::gpu::{DeviceBox, Gpu};
use weft::{Comm, Max, Result, Sum};

use super::measure::{Measurement, filled};

#[derive(Clone, Copy, PartialEq, Eq)]
pub enum Operation {
    Barrier,
    Bcast,
    Gather,
    Scatter,
    Allgather,
    Alltoall,
    Reduce,
    Allreduce,
    ReduceScatter,
    Scan,
}

/// One rank's part in a benchmark at one size.
pub struct Trial<'a> {
    world: &'a Comm,
    operation: Operation,
    bytes: usize,
    /// Reductions add floats, and the others move bytes. Each pair is what is sent and received.
    floats: [Vec<f32>; 2],
    moved: [Vec<u8>; 2],
    /// Copies of both pairs on a GPU, which are then used instead.
    on_device: Option<OnDevice>,
    root: usize,
}

type OnDevice = ([DeviceBox<f32>; 2], [DeviceBox<u8>; 2]);

impl<'a> Trial<'a> {
    /// Each block has `bytes`, rounded up to whole floats in a reduction.
    pub fn new(
        world: &'a Comm,
        operation: Operation,
        bytes: usize,
        gpu: Option<Gpu>,
    ) -> Result<Self> {
        use Operation::*;
        let (size, floats) = (world.size(), bytes.div_ceil(size_of::<f32>()));
        let (floats, moved, bytes) = match operation {
            Barrier => ([0; 2], [0; 2], 0),
            Bcast => ([0; 2], [bytes, 0], bytes),
            Gather | Allgather => ([0; 2], [bytes, size * bytes], bytes),
            Scatter => ([0; 2], [size * bytes, bytes], bytes),
            Alltoall => ([0; 2], [size * bytes; 2], bytes),
            Reduce | Allreduce | Scan => ([floats; 2], [0; 2], floats * size_of::<f32>()),
            ReduceScatter => ([size * floats, floats], [0; 2], floats * size_of::<f32>()),
        };
        let floats = [filled(floats[0], 1.0)?, filled(floats[1], 1.0)?];
        let moved = [filled(moved[0], 0xa5)?, filled(moved[1], 0xa5)?];
        let upload = |gpu: Gpu| -> Result<OnDevice> {
            let floats = [gpu.upload(&floats[0])?, gpu.upload(&floats[1])?];
            Ok((floats, [gpu.upload(&moved[0])?, gpu.upload(&moved[1])?]))
        };
        let on_device = gpu.map(upload).transpose()?;
        Ok(Self { world, operation, bytes, floats, moved, on_device, root: 0 })
    }

    /// Every rank calls it, and all get the same figures.
    pub fn measure(mut self, time: Duration) -> Result<Measurement> {
        let measurement = Measurement::take(self.bytes, 1, time, |rounds, stopwatch| {
            self.world.barrier()?;
            let began = Instant::now();
            (0..rounds).try_for_each(|_| self.round())?;
            let slowest = self.world.all_reduce(began.elapsed().as_secs_f64(), Max)?;
            stopwatch.record(Duration::from_secs_f64(slowest / rounds as f64));
            Ok(Duration::from_secs_f64(slowest))
        })?;
        // Calls overlap between ranks, so only a batch's mean says anything.
        Ok(Measurement { tail: None, ..measurement })
    }

    /// Makes one call. The ranks take turns as the root, so that none runs ahead and turns the figure into
    /// that of a stream.
    fn round(&mut self) -> Result<()> {
        self.root = (self.root + 1) % self.world.size();
        let Self { world, operation, root, floats, moved, on_device, .. } = self;
        // The methods for the two kinds of memory have the same names.
        macro_rules! call {
            ($comm:expr, $floats:expr, $moved:expr) => {{
                let ([terms, sums], [sent, received]) = ($floats, $moved);
                match operation {
                    Operation::Barrier => world.barrier(),
                    Operation::Bcast => $comm.broadcast(*root, sent),
                    Operation::Gather => $comm.gather_into(*root, sent, (received, Even)),
                    Operation::Scatter => $comm.scatter_into(*root, (sent, Even), received),
                    Operation::Allgather => $comm.all_gather_into(sent, (received, Even)),
                    Operation::Alltoall => $comm.all_to_all_into((sent, Even), (received, Even)),
                    Operation::Reduce => $comm.reduce_into(*root, terms, sums, Sum),
                    Operation::Allreduce => $comm.all_reduce_into(terms, sums, Sum),
                    Operation::ReduceScatter => $comm.reduce_scatter_into((terms, Even), sums, Sum),
                    Operation::Scan => $comm.scan_into(terms, sums, Sum),
                }
            }};
        }
        match on_device {
            Some((floats, moved)) => call!(world.on_device(), floats, moved),
            None => call!(world, floats, moved),
        }
    }
}
