//! Grids and graphs of ranks.

mod balance;
mod graph;
mod grid;
mod reorder;

use std::sync::Arc;

pub use balance::balance;
pub use graph::{Edge, Graph, Weights};
pub use grid::{Dimension, Grid};
pub use weft_collectives::neighbor::Neighbors;
use weft_core::{Error, Members, Rank, Result, error};

use crate::Comm;
use crate::comm::Parts;

/// How a communicator's ranks are arranged.
#[derive(Debug)]
pub struct Topology {
    /// The kind of topology, with what this rank knows of the whole.
    pub shape: Shape,
    neighbors: Arc<Neighbors>,
}

/// MPI's `reorder`: which process takes each place of a topology.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum Order {
    /// Each keeps its rank.
    Kept,
    /// The ranks change if fewer edges then cross between hosts.
    ByHost,
}

/// The kinds of topology.
#[derive(Debug)]
pub enum Shape {
    /// A Cartesian grid.
    Grid(Grid),
    /// A graph that every rank knows whole.
    Graph(Graph),
    /// A graph of which each rank knows its own edges, and their weights if they have any.
    Distributed(Option<Weights>),
}

impl Comm {
    /// This rank's neighbours. Fails if there is no topology.
    pub fn neighbors(&self) -> Result<&Arc<Neighbors>> {
        self.topology().map(|topology| &topology.neighbors).ok_or_else(|| lacks("topology"))
    }

    /// The communicator's grid. Fails if it has none.
    pub fn grid(&self) -> Result<&Grid> {
        match self.topology().map(|topology| &topology.shape) {
            Some(Shape::Grid(grid)) => Ok(grid),
            _ => Err(lacks("Cartesian topology")),
        }
    }

    /// The communicator's graph. Fails if it has none, or a distributed one.
    pub fn graph(&self) -> Result<&Graph> {
        match self.topology().map(|topology| &topology.shape) {
            Some(Shape::Graph(graph)) => Ok(graph),
            _ => Err(lacks("graph topology")),
        }
    }

    /// The weights of this rank's edges, if they have any. Fails unless the topology is a
    /// distributed graph.
    pub fn weights(&self) -> Result<Option<&Weights>> {
        match self.topology().map(|topology| &topology.shape) {
            Some(Shape::Distributed(weights)) => Ok(weights.as_ref()),
            _ => Err(lacks("distributed graph topology")),
        }
    }

    /// The processes of a topology of `nodes` ranks: those that `reorder` gives, or else the first ones. Fails if
    /// the communicator is too small.
    fn members_for(
        &self,
        (nodes, order): (usize, Order),
        reorder: impl FnOnce() -> Option<Members>,
    ) -> Result<Members> {
        self.require_one_group()?;
        if nodes > self.size() as usize {
            let size = self.size();
            return Err(error!(
                Arg,
                "the topology has {nodes} places, but there are {size} ranks: make it smaller"
            ));
        }
        let reordered = (order == Order::ByHost).then(reorder).flatten();
        Ok(reordered.unwrap_or_else(|| self.first_members(nodes)))
    }

    /// A communicator of `members`, if this process is one. `arrange` gives the topology as one rank sees it.
    fn arranged(
        &self,
        members: Members,
        arrange: impl FnOnce(Rank) -> (Shape, Neighbors),
    ) -> Option<Self> {
        let contexts = self.next_contexts();
        members.rank_of(self.runtime().rank()).map(|rank| {
            Self::new(self.runtime(), contexts, self.inherit(parts(members, rank, arrange(rank))))
                .descending_from(&[self.contexts()])
        })
    }
}

fn parts(members: Members, rank: Rank, (shape, neighbors): (Shape, Neighbors)) -> Parts {
    let topology = Some(Arc::new(Topology { shape, neighbors: Arc::new(neighbors) }));
    Parts { topology, ..Parts::of_one_group(members, rank) }
}

fn lacks(what: &str) -> Error {
    error!(Topology, "the communicator has no {what}: pass one that was made with one")
}
