//! Graph topologies, whole and distributed.

use std::collections::BTreeMap;

use weft_core::{PROC_NULL, Rank, Result, error};

use super::reorder::members_at;
use super::{Neighbors, Order, Shape, parts};
use crate::Comm;
use crate::metadata::Metadata;

/// The neighbours of each rank.
#[derive(Debug)]
pub struct Graph(Vec<Vec<Rank>>);

/// The weights of one rank's edges, in the order of its [`Neighbors`].
#[derive(Debug, Default)]
pub struct Weights {
    /// The weights of the edges from the rank's sources.
    pub incoming: Vec<u32>,
    /// The weights of the edges to the rank's destinations.
    pub outgoing: Vec<u32>,
}

/// An edge of a distributed graph.
#[derive(Clone, Copy, Debug)]
pub struct Edge {
    /// The rank that sends along the edge.
    pub source: Rank,
    /// The rank that receives.
    pub destination: Rank,
    /// The edge's weight, if the graph has weights.
    pub weight: u32,
}

impl Graph {
    /// Fails if an edge leaves the graph.
    pub fn new(neighbors: Vec<Vec<Rank>>) -> Result<Self> {
        require_ranks(neighbors.iter().flatten().copied(), neighbors.len())
            .map(|()| Self(neighbors))
    }

    /// The neighbours of every rank.
    pub fn nodes(&self) -> &[Vec<Rank>] {
        &self.0
    }

    /// The neighbours of `rank`.
    pub fn neighbors_of(&self, rank: Rank) -> Result<&[Rank]> {
        require_ranks([rank], self.0.len()).map(|()| &self.0[rank as usize][..])
    }
}

impl Comm {
    /// A communicator of the first ranks, joined as in `graph`. It takes no message.
    pub fn create_graph(&self, graph: Graph, order: Order) -> Result<Option<Self>> {
        let members = self.members_for((graph.0.len(), order), || self.order_for_graph(&graph))?;
        Ok(self.arranged(members, |rank| {
            let sources = graph.0[rank as usize].clone();
            (
                Shape::Graph(graph),
                Neighbors { destinations: sources.clone(), sources, are_paired: false },
            )
        }))
    }

    /// The rank that this process has in `graph` under [`Order::ByHost`], if it has one.
    pub fn place_in_graph(&self, graph: &Graph) -> Result<Option<Rank>> {
        let members =
            self.members_for((graph.0.len(), Order::ByHost), || self.order_for_graph(graph))?;
        Ok(members.rank_of(self.runtime().rank()))
    }

    /// A distributed graph in which each rank gives all its own edges, which may end at
    /// [`PROC_NULL`]. It takes no message.
    pub fn create_adjacent(
        &self,
        sources: Vec<Rank>,
        destinations: Vec<Rank>,
        weights: Option<Weights>,
    ) -> Result<Self> {
        self.require_one_group()?;
        let ends = sources.iter().chain(&destinations).copied().filter(|&rank| rank != PROC_NULL);
        require_ranks(ends, self.size() as usize)?;
        let neighbors = Neighbors { sources, destinations, are_paired: false };
        let members = self.team().members().clone();
        Ok(self.child(parts(members, self.rank(), (Shape::Distributed(weights), neighbors))))
    }

    /// A distributed graph in which any rank may give any edges.
    pub async fn create_distributed(
        &self,
        edges: &[Edge],
        is_weighted: bool,
        order: Order,
    ) -> Result<Self> {
        self.require_one_group()?;
        let ends = edges.iter().flat_map(|edge| [edge.source, edge.destination]);
        require_ranks(ends, self.size() as usize)?;
        let holders = match order {
            Order::Kept => None,
            Order::ByHost => self.order_for_edges(edges, is_weighted).await?,
        };
        let holder = |node: Rank| holders.as_ref().map_or(node, |it| it[node as usize]) as usize;
        // Each end of an edge is told of it in one word: whether the edge leaves that end, its
        // weight, and its other end.
        let word = |leaves: bool, weight: u32, other: Rank| {
            u64::from(leaves) << 63 | u64::from(weight) << 31 | u64::from(other)
        };
        let mut parcels = BTreeMap::<_, Vec<_>>::new();
        for &Edge { source, destination, weight } in edges {
            parcels.entry(holder(source)).or_default().push(word(true, weight, destination));
            parcels.entry(holder(destination)).or_default().push(word(false, weight, source));
        }
        let (mut own, mut weights) = (Neighbors::default(), Weights::default());
        for word in Metadata::alltoall(&self.next_coll(), parcels).await?.iter() {
            let (ranks, weights) = match word >> 63 {
                0 => (&mut own.sources, &mut weights.incoming),
                _ => (&mut own.destinations, &mut weights.outgoing),
            };
            ranks.push((word % (1 << 31)) as Rank);
            weights.push((word >> 31) as u32);
        }
        let members = self.team().members();
        let members = holders.map_or_else(|| members.clone(), |ranks| members_at(members, ranks));
        let shape = Shape::Distributed(is_weighted.then_some(weights));
        Ok(self.arranged(members, |_| (shape, own)).expect("every process has a node"))
    }
}

fn require_ranks(ranks: impl IntoIterator<Item = Rank>, size: usize) -> Result<()> {
    match ranks.into_iter().find(|&rank| rank as usize >= size).map(Rank::cast_signed) {
        Some(rank) => {
            Err(error!(Rank, "the graph has no rank {rank}: use one below its size, {size}"))
        }
        None => Ok(()),
    }
}
