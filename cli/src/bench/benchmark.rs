//! The benchmarks by name, and what each measures.

use clap::ValueEnum;
use weft_transport::Direction;

use super::collective::Operation;
use super::pair::Pattern;
use super::report::Unit;
use super::sizes::Sizes;
use super::window::Access;

#[derive(Clone, Copy, PartialEq, Eq, ValueEnum)]
pub enum Benchmark {
    /// The time of one message: half a ping-pong
    Latency,
    /// Bytes a second, in a one-way stream
    Bandwidth,
    /// Bytes a second, in streams both ways at once
    #[value(alias = "bibandwidth")]
    Bidirectional,
    /// Messages a second, in a one-way stream
    Rate,
    /// Bytes a second, in a stream of RDMA reads
    Get,
    /// Bytes a second, in a stream of RDMA writes
    Put,
    /// The time of one RDMA read
    GetLatency,
    /// The time of one RDMA write, until its data is in place
    PutLatency,
    /// The time of one put into an MPI window, with its flush
    WindowPut,
    /// The time of one get from an MPI window, until its data is here
    WindowGet,
    /// The time of one atomic addition in an MPI window, until the old value is here
    FetchAndOp,
    /// The time to register memory and release it
    Register,
    /// Latency and bandwidth between every two hosts, pointing out those that are slow
    #[value(alias = "all-pairs")]
    Links,
    /// The time of one barrier
    Barrier,
    /// The time of one broadcast
    Bcast,
    /// The time of one gather
    Gather,
    /// The time of one scatter
    Scatter,
    /// The time of one gather to all
    Allgather,
    /// The time of one exchange of all with all
    Alltoall,
    /// The time of one sum of floats to a root
    Reduce,
    /// The time of one sum of floats to all
    Allreduce,
    /// The time of one sum of floats that is scattered
    #[value(alias = "reduce_scatter")]
    ReduceScatter,
    /// The time of one prefix sum of floats
    Scan,
}

/// What a benchmark times.
#[derive(Clone, Copy, PartialEq, Eq)]
pub enum Subject {
    Pair(Pattern),
    Window(Access),
    Register,
    Links,
    Collective(Operation),
}

impl Subject {
    pub fn is_raw_only(self) -> bool {
        matches!(self, Self::Register | Self::Pair(Pattern::Transfers(_) | Pattern::Transfer(_)))
    }
}

impl Benchmark {
    pub fn name(self) -> String {
        self.to_possible_value().expect("none is hidden").get_name().into()
    }

    pub fn subject(self) -> Subject {
        use Subject::{Collective, Pair};
        match self {
            Self::Latency => Pair(Pattern::PingPong),
            Self::Bandwidth | Self::Rate => Pair(Pattern::Stream),
            Self::Bidirectional => Pair(Pattern::BothWays),
            Self::Get => Pair(Pattern::Transfers(Direction::Get)),
            Self::Put => Pair(Pattern::Transfers(Direction::Put)),
            Self::GetLatency => Pair(Pattern::Transfer(Direction::Get)),
            Self::PutLatency => Pair(Pattern::Transfer(Direction::Put)),
            Self::WindowPut => Subject::Window(Access::Put),
            Self::WindowGet => Subject::Window(Access::Get),
            Self::FetchAndOp => Subject::Window(Access::FetchAndOp),
            Self::Register => Subject::Register,
            Self::Links => Subject::Links,
            Self::Barrier => Collective(Operation::Barrier),
            Self::Bcast => Collective(Operation::Bcast),
            Self::Gather => Collective(Operation::Gather),
            Self::Scatter => Collective(Operation::Scatter),
            Self::Allgather => Collective(Operation::Allgather),
            Self::Alltoall => Collective(Operation::Alltoall),
            Self::Reduce => Collective(Operation::Reduce),
            Self::Allreduce => Collective(Operation::Allreduce),
            Self::ReduceScatter => Collective(Operation::ReduceScatter),
            Self::Scan => Collective(Operation::Scan),
        }
    }

    pub fn title(self) -> String {
        match self {
            Self::Latency => "Latency".into(),
            Self::Bandwidth => "Bandwidth".into(),
            Self::Bidirectional => "Bandwidth both ways".into(),
            Self::Rate => "Message rate".into(),
            Self::Get | Self::Put => format!("Bandwidth of {}s", self.name()),
            Self::Register => "One registration".into(),
            _ => format!("One {}", self.name().trim_end_matches("-latency")),
        }
    }

    pub fn unit(self) -> Unit {
        match self {
            Self::Bandwidth | Self::Bidirectional | Self::Get | Self::Put => Unit::Megabytes,
            Self::Rate => Unit::Messages,
            _ => Unit::Microseconds,
        }
    }

    pub fn default_sizes(self) -> Sizes {
        match (self, self.subject()) {
            (Self::Barrier, _) => Sizes::doubling(0, 0),
            (Self::Rate, _) => Sizes::doubling(1, 8 << 10),
            (Self::FetchAndOp, _) => Sizes::doubling(8, 8),
            (_, Subject::Pair(_) | Subject::Window(_)) => Sizes::doubling(1, 4 << 20),
            (_, Subject::Register) => Sizes::doubling(4 << 10, 4 << 20),
            (_, Subject::Links) => Sizes::doubling(1 << 20, 1 << 20),
            (_, Subject::Collective(_)) => Sizes::doubling(4, 1 << 20),
        }
    }
}
