//! The algorithms of each operation, and when each is used.
//!
//! A limit in bytes applies to the whole operation on one rank. Where there is a block for each rank, that is
//! the sum of all the blocks.

use super::rule::Placement::{HostParts, Hosts, OnePerHost, Oversubscribed};
use super::rule::{ANY, Needs, When};
use super::{Algorithm, Operation};

const KIB: usize = 1 << 10;

macro_rules! table {
    ($($Operation:ident $name:literal {
        $($Algorithm:ident $word:literal $(needs $($need:ident),+)?;)*
    } where {
        $($when:expr => $Choice:ident,)*
    })*) => {
        enum OperationIndex { $($Operation,)* }

        pub const OPERATIONS: &[Operation] = &[$(Operation {
            name: $name,
            algorithms: &[$($word),*],
            rules: || {
                let describe = |&(when, it): &(When, $Operation)| (it as usize, when.describe(it.needs()));
                $Operation::RULES.iter().map(describe).collect()
            },
        },)*];

        $(
            #[derive(Clone, Copy)]
            pub enum $Operation { $($Algorithm,)* }

            #[allow(clippy::needless_update, reason = "some algorithms need everything")]
            impl Algorithm for $Operation {
                const OPERATION: usize = OperationIndex::$Operation as usize;
                const ALL: &[(Self, Needs)] =
                    &[$((Self::$Algorithm, Needs { $($($need: true,)+)? ..Needs::NOTHING }),)*];
                const RULES: &[(When, Self)] = &[$(($when, Self::$Choice),)*];

                #[inline(always)]
                fn needs(self) -> Needs {
                    Self::ALL[self as usize].1
                }

                fn index(self) -> usize {
                    self as usize
                }
            }
        )*
    };
}

table! {
    Barrier "barrier" {
        Dissemination "dissemination";
        RadixDissemination "radix_dissemination";
        Linear "linear";
        Hierarchical "hierarchical" needs hierarchy;
        SharedMemory "shared_memory" needs shared_memory;
    } where {
        ANY => SharedMemory,
        ANY.on(Hosts) => Hierarchical,
        ANY.on(OnePerHost) => RadixDissemination,
        ANY.on(HostParts).least_ranks(16) => Hierarchical,
        ANY.on(Oversubscribed) => Linear,
        ANY => Dissemination,
    }

    Bcast "bcast" {
        Binomial "binomial";
        Knomial "knomial";
        ScatterAllgather "scatter_allgather";
        Hierarchical "hierarchical" needs hierarchy;
        SplitRail "split_rail" needs hierarchy;
        SharedMemory "shared_memory" needs shared_memory;
    } where {
        ANY => SharedMemory,
        ANY.on(Hosts).most_bytes(64 * KIB) => Hierarchical,
        ANY.on(Hosts) => SplitRail,
        ANY.on(OnePerHost).most_bytes(2 * KIB) => Knomial,
        ANY.on(OnePerHost).most_bytes(64 * KIB) => Binomial,
        ANY.on(OnePerHost) => SplitRail,
        ANY.on(HostParts) => Hierarchical,
        ANY.on(Oversubscribed) => Binomial,
        ANY.most_ranks(4) => Binomial,
        ANY.most_bytes_per_rank(16 * KIB) => Binomial,
        ANY => ScatterAllgather,
    }

    Gather "gather" {
        Binomial "binomial";
        Knomial "knomial";
        Linear "linear";
    } where {
        ANY.on(Hosts).least_ranks(64).most_bytes_per_rank(KIB) => Knomial,
        ANY.on(OnePerHost).least_ranks(64).most_bytes_per_rank(KIB) => Knomial,
        ANY.on(Oversubscribed) => Linear,
        ANY.least_ranks(8).most_bytes_per_rank(KIB) => Binomial,
        ANY => Linear,
    }

    Scatter "scatter" {
        Binomial "binomial";
        Knomial "knomial";
        Linear "linear";
    } where {
        ANY.on(Hosts).least_ranks(64).most_bytes_per_rank(KIB) => Knomial,
        ANY.on(OnePerHost).least_ranks(64).most_bytes_per_rank(KIB) => Knomial,
        ANY.on(Oversubscribed) => Linear,
        ANY.least_ranks(8).most_bytes_per_rank(KIB) => Binomial,
        ANY => Linear,
    }

    Allgather "allgather" {
        Bruck "bruck";
        RadixBruck "radix_bruck";
        Ring "ring";
        Hierarchical "hierarchical" needs hierarchy;
        SplitRail "split_rail" needs hierarchy;
        SharedMemory "shared_memory" needs shared_memory;
    } where {
        ANY => SharedMemory,
        ANY.on(Hosts).most_bytes_per_rank(8 * KIB) => Hierarchical,
        ANY.on(Hosts) => SplitRail,
        ANY.on(OnePerHost).most_bytes_per_rank(8 * KIB) => RadixBruck,
        ANY.least_ranks(4).most_bytes_per_rank(8 * KIB) => Bruck,
        ANY => Ring,
    }

    Alltoall "alltoall" {
        Bruck "bruck";
        Direct "direct";
        Hierarchical "hierarchical" needs hierarchy;
        SharedMemory "shared_memory" needs shared_memory;
    } where {
        ANY => SharedMemory,
        ANY.on(Hosts).least_ranks(64).most_bytes_per_rank(256) => Hierarchical,
        ANY.on(OnePerHost).least_ranks(64).most_bytes_per_rank(256) => Hierarchical,
        ANY.on(Oversubscribed) => Direct,
        ANY.least_ranks(16).most_bytes_per_rank(128) => Bruck,
        ANY => Direct,
    }

    Reduce "reduce" {
        Binomial "binomial";
        Knomial "knomial";
        ScatterGather "reduce_scatter_gather";
        Hierarchical "hierarchical" needs hierarchy, commuting;
        SplitRail "split_rail" needs hierarchy, commuting;
        SharedMemory "shared_memory" needs shared_memory;
    } where {
        ANY => SharedMemory,
        ANY.on(Hosts).most_bytes(64 * KIB) => Hierarchical,
        ANY.on(Hosts) => SplitRail,
        ANY.on(OnePerHost).most_bytes(2 * KIB) => Knomial,
        ANY.on(HostParts).most_bytes(64 * KIB) => Hierarchical,
        ANY.most_ranks(2) => Binomial,
        ANY.most_bytes(64 * KIB) => Binomial,
        ANY => ScatterGather,
    }

    Allreduce "allreduce" {
        RecursiveDoubling "recursive_doubling";
        RecursiveMultiplying "recursive_multiplying";
        ReduceScatterAllgather "reduce_scatter_allgather";
        Linear "linear";
        Hierarchical "hierarchical" needs hierarchy, commuting;
        SplitRail "split_rail" needs hierarchy, commuting;
        SharedMemory "shared_memory" needs shared_memory;
    } where {
        ANY => SharedMemory,
        ANY.on(Hosts).most_bytes(64 * KIB) => Hierarchical,
        ANY.on(Hosts) => SplitRail,
        ANY.on(OnePerHost).most_bytes(2 * KIB) => RecursiveMultiplying,
        ANY.on(HostParts).least_ranks(16).most_bytes(8 * KIB) => Hierarchical,
        ANY.on(Oversubscribed).most_bytes(8 * KIB) => Linear,
        ANY.most_bytes(8 * KIB) => RecursiveDoubling,
        ANY.most_ranks(2).most_bytes(256 * KIB) => RecursiveDoubling,
        ANY => ReduceScatterAllgather,
    }

    ReduceScatter "reduce_scatter" {
        Halving "halving" needs commuting;
        Doubling "doubling";
        Pairwise "pairwise";
        SplitRail "split_rail" needs hierarchy, commuting;
        SharedMemory "shared_memory" needs shared_memory;
    } where {
        ANY => SharedMemory,
        ANY.least_ranks(5).most_bytes_per_rank(4 * KIB) => Halving,
        ANY.on(Hosts).least_ranks(5) => SplitRail,
        ANY.least_ranks(5).most_bytes(8 * KIB) => Doubling,
        ANY => Pairwise,
    }

    Scan "scan" {
        Doubling "doubling";
        Pipeline "pipeline";
    } where {
        ANY.most_ranks(2) => Pipeline,
        ANY.on(Oversubscribed) => Pipeline,
        ANY.most_bytes_per_rank(32 * KIB) => Doubling,
        ANY => Pipeline,
    }
}
