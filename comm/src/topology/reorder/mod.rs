//! `reorder`: which process takes each place of a topology, so that few edges cross between hosts.
//!
//! Every rank works out the same order, and takes it only if fewer edges cross than without it. The processes
//! are always the communicator's first ones.

mod partition;
mod tile;

use weft_collectives::Groups;
use weft_core::{Axis, Members, PROC_NULL, Rank, Result};

use self::partition::WeightedGraph;
use super::{Edge, Graph, Grid};
use crate::Comm;
use crate::metadata::{Metadata, decode, encode};

/// Bisection takes time and memory in proportion to the ranks. Unless a call's arguments are as large anyway,
/// it is done only for this many.
const MOST_BISECTED_RANKS: u32 = 4096;
/// Rank 0 holds a distributed graph's edges to partition them, if there are no more than this.
const MOST_GATHERED_EDGES: usize = 1 << 20;

impl Comm {
    /// The hosts of the first `nodes` ranks, if the order can change which edges cross between them.
    fn hosts_to_fill(&self, nodes: usize) -> Option<Groups> {
        if nodes < 2 || !self.runtime().settings().reorder || self.spans_jobs() {
            return None;
        }
        let hosts = self.runtime().coll_config.locality.hosts();
        let groups = Groups::by_host(&self.first_members(nodes), hosts);
        (2..nodes as u32).contains(&groups.count()).then_some(groups)
    }

    /// The process at each place of `grid`, if there is a better order than that of the ranks.
    pub(super) fn order_for_grid(&self, grid: &Grid) -> Option<Members> {
        let hosts = self.hosts_to_fill(grid.size())?;
        let members = self.first_members(grid.size());
        let (least, most) = hosts.size_bounds();
        if least < most && members.len() <= MOST_BISECTED_RANKS {
            let graph = WeightedGraph::new(grid.size(), edges_of(grid));
            let along = |at| (0..members.len()).map(|it| grid.coordinate(it, at) as u32).collect();
            let axes = Vec::from_iter((0..grid.dimensions().len()).map(along));
            return Some(members_at(&members, graph.ranks_by_node(&hosts, &axes)?));
        }
        let last = hosts.count() - 1;
        let only_last_is_short =
            hosts.are_consecutive() && last.checked_mul(most) == Some(hosts.start(last));
        if least < most && !only_last_is_short {
            return None;
        }
        let axes = tile::better_tiling(grid, &hosts)?;
        let by_formula = || {
            let ranks = hosts.as_lattice()?.select_lattice(0, &axes)?;
            members.select_lattice(0, &ranks.axes()?)
        };
        // One rank may hold as a table the members that another holds as a lattice, so both give the same order.
        by_formula().or_else(|| {
            let positions = Members::lattice(0, &axes);
            let ranks = positions.iter().map(|position| hosts.rank_at_position(position));
            Some(members_at(&members, ranks))
        })
    }

    /// The process at each node of `graph`, if there is a better order than that of the ranks.
    pub(super) fn order_for_graph(&self, graph: &Graph) -> Option<Members> {
        let nodes = graph.nodes();
        let hosts = self.hosts_to_fill(nodes.len())?;
        let edges = (0..).zip(nodes).flat_map(|(source, ends)| {
            ends.iter().map(move |&destination| Edge { source, destination, weight: 1 })
        });
        let ranks = WeightedGraph::new(nodes.len(), edges).ranks_by_node(&hosts, &[])?;
        Some(members_at(self.team().members(), ranks))
    }

    /// The rank that takes each node of the graph of all ranks' `edges`, if there is a better order than that
    /// of the ranks. Rank 0 gathers the edges and broadcasts the order.
    pub(super) async fn order_for_edges(
        &self,
        edges: &[Edge],
        is_weighted: bool,
    ) -> Result<Option<Vec<Rank>>> {
        let nodes = self.size() as usize;
        let hosts = (self.size() <= MOST_BISECTED_RANKS).then(|| self.hosts_to_fill(nodes));
        let Some(hosts) = hosts.flatten() else { return Ok(None) };
        let triple =
            |it: &Edge| (it.source, it.destination, if is_weighted { it.weight } else { 1 });
        let ours = Vec::from_iter(edges.iter().take(MOST_GATHERED_EDGES + 1).map(triple));
        let (coll, mut all) = (self.next_coll(), Vec::<(Rank, Rank, u32)>::new());
        Metadata::gather_bytes(&coll, &encode(&ours), |_, bytes| {
            if all.len() <= MOST_GATHERED_EDGES {
                all.append(&mut decode(bytes)?);
            }
            Ok(())
        })
        .await?;
        let edge = |&(source, destination, weight): &_| Edge { source, destination, weight };
        let graph = (1..=MOST_GATHERED_EDGES)
            .contains(&all.len())
            .then(|| WeightedGraph::new(nodes, all.iter().map(edge)));
        let ranks = graph.and_then(|graph| graph.ranks_by_node(&hosts, &[]));
        decode(&Metadata::of_bytes(&encode(&ranks)).bcast(&coll, 0).await?.into_bytes())
    }

    /// The processes of the first `count` ranks.
    pub(super) fn first_members(&self, count: usize) -> Members {
        match count {
            0 => Members::range(0..0),
            _ => self.team().members().select(0, &[Axis::new(count as u32, 1)]),
        }
    }
}

pub(super) fn members_at(members: &Members, ranks: impl IntoIterator<Item = Rank>) -> Members {
    ranks.into_iter().filter_map(|rank| members.get(rank)).collect()
}

/// The edges from each place of `grid` to the next one along each dimension.
fn edges_of(grid: &Grid) -> impl Iterator<Item = Edge> {
    let edges = (0..grid.size() as Rank).flat_map(move |source| {
        let edge = move |at| Edge { source, destination: grid.moved(source, at, 1), weight: 1 };
        (0..grid.dimensions().len()).map(edge)
    });
    edges.filter(|edge| edge.destination != PROC_NULL)
}
