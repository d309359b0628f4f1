//! The calls that are timed, and what they must give.

use std::hint::black_box;

use weft::Shares::Even;
use weft::{Comm, Result, Sum};
use weft_comm::error;

/// How many elements fill a cache line.
const LINE: usize = 64 / size_of::<f64>();

/// A collective that can be measured.
#[derive(Clone, Copy, PartialEq, Eq)]
pub enum Call {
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

impl Call {
    /// The call that chooses by the rules of `operation`.
    pub fn of(operation: &str) -> Option<Self> {
        Some(match operation {
            "barrier" => Self::Barrier,
            "bcast" => Self::Bcast,
            "gather" => Self::Gather,
            "scatter" => Self::Scatter,
            "allgather" => Self::Allgather,
            "alltoall" => Self::Alltoall,
            "reduce" => Self::Reduce,
            "allreduce" => Self::Allreduce,
            "reduce_scatter" => Self::ReduceScatter,
            "scan" => Self::Scan,
            _ => return None,
        })
    }

    /// How many blocks a rank sends and receives, at most.
    pub fn blocks(self, ranks: usize) -> [usize; 2] {
        match self {
            Self::Barrier => [0, 0],
            Self::Bcast | Self::Reduce | Self::Allreduce | Self::Scan => [1, 1],
            Self::Gather | Self::Allgather => [1, ranks],
            Self::Scatter | Self::ReduceScatter => [ranks, 1],
            Self::Alltoall => [ranks, ranks],
        }
    }
}

/// One rank's buffers for a call at one size.
pub struct Workload<'a> {
    world: &'a Comm,
    call: Call,
    /// The elements of a block.
    count: usize,
    sent: Vec<f64>,
    received: Vec<f64>,
    root: usize,
}

impl<'a> Workload<'a> {
    pub fn new(world: &'a Comm, call: Call, count: usize) -> Result<Self> {
        let [sent, received] = call.blocks(world.size()).map(|blocks| {
            let mut buffer = Vec::new();
            let no_room = |_| error!(NoMem, "there is no room for the buffers: lower --memory");
            buffer.try_reserve_exact(blocks * count).map_err(no_room)?;
            buffer.extend((0..blocks * count).map(|at| element(world.rank(), at)));
            Result::<_>::Ok(buffer)
        });
        Ok(Self { world, call, count, sent: sent?, received: received?, root: 0 })
    }

    /// Makes `calls` calls. Each line of the data is written before a call and read after it, as a program
    /// would. The ranks take turns as the root, so that none runs ahead.
    pub fn repeat(&mut self, calls: usize) -> Result<()> {
        self.root = 0;
        for _ in 0..calls {
            self.root = (self.root + 1) % self.world.size();
            let input = self.input();
            input.iter_mut().step_by(LINE).for_each(|it| *it = black_box(*it));
            self.call()?;
            black_box(self.output().iter().step_by(LINE).fold(0, |all, it| all ^ it.to_bits()));
        }
        Ok(())
    }

    /// Overwrites the result, so that a call which leaves it alone is found out.
    pub fn clear(&mut self) {
        self.received.fill(-1.0);
    }

    /// Whether the last call has given this rank what the standard says.
    pub fn is_right(&self) -> bool {
        let (rank, ranks, count) = (self.world.rank(), self.world.size(), self.count);
        let expected = |at: usize| match self.call {
            Call::Barrier | Call::Bcast => element(self.root, at),
            Call::Gather | Call::Allgather => element(at / count, at % count),
            Call::Scatter => element(self.root, rank * count + at),
            Call::Alltoall => element(at / count, rank * count + at % count),
            Call::Reduce | Call::Allreduce => sum_below(ranks, at),
            Call::ReduceScatter => sum_below(ranks, rank * count + at),
            Call::Scan => sum_below(rank + 1, at),
        };
        self.output().iter().enumerate().all(|(at, &it)| it == expected(at))
    }

    fn is_root(&self) -> bool {
        self.world.rank() == self.root
    }

    fn input(&mut self) -> &mut [f64] {
        let is_idle = matches!(self.call, Call::Bcast | Call::Scatter) && !self.is_root();
        if is_idle { &mut [] } else { &mut self.sent }
    }

    fn output(&self) -> &[f64] {
        match (self.call, self.is_root()) {
            (Call::Gather | Call::Reduce, false) | (Call::Bcast, true) => &[],
            _ => &self.received,
        }
    }

    fn call(&mut self) -> Result<()> {
        let (is_root, root) = (self.is_root(), self.root);
        let Self { world, sent, received, .. } = self;
        match self.call {
            Call::Barrier => world.barrier(),
            Call::Bcast => world.broadcast(root, if is_root { sent } else { received }),
            Call::Gather => world.gather_into(root, sent, (received, Even)),
            Call::Scatter => world.scatter_into(root, (sent, Even), received),
            Call::Allgather => world.all_gather_into(sent, (received, Even)),
            Call::Alltoall => world.all_to_all_into((sent, Even), (received, Even)),
            Call::Reduce => world.reduce_into(root, sent, received, Sum),
            Call::Allreduce => world.all_reduce_into(sent, received, Sum),
            Call::ReduceScatter => world.reduce_scatter_into((sent, Even), received, Sum),
            Call::Scan => world.scan_into(sent, received, Sum),
        }
    }
}

/// What `rank` sends at index `at`. The numbers are whole and small, so their sums are exact in any order.
fn element(rank: usize, at: usize) -> f64 {
    (rank * 1021 + at % 1021 + 1) as f64
}

/// The sum of that element over the first `ranks` ranks.
fn sum_below(ranks: usize, at: usize) -> f64 {
    ranks as f64 * (element(0, at) + element(ranks - 1, at)) / 2.0
}

#[cfg(test)]
mod tests {
    use weft_comm::select::Operation;

    use super::*;

    #[test]
    fn every_operation_has_a_call_whose_check_finds_a_wrong_element() {
        let check = |world: &Comm, operation: &Operation| {
            let mut workload = Workload::new(world, Call::of(operation.name).unwrap(), 5)?;
            workload.clear();
            workload.repeat(2)?;
            assert!(workload.is_right(), "{}", operation.name);
            workload.received.iter_mut().skip(4).take(1).for_each(|it| *it += 1.0);
            assert_eq!(workload.is_right(), workload.output().is_empty(), "{}", operation.name);
            Ok(())
        };
        weft::with_ranks(3, |world| Operation::ALL.iter().try_for_each(|it| check(&world, it)))
            .unwrap();
    }
}
