//! The pipeline of the long broadcast, reduce and allreduce between hosts.
//!
//! The data is cut into segments, and each segment into a piece for each [rail](crate::rails). A piece crosses
//! between the hosts along a k-ary tree of its own, one edge in each step, so that many segments are under way at
//! once. Only 1 / k of the hosts of a tree have children, and each tree gives that work to the next hosts in
//! turn. So on its way up or down, the data enters and leaves each host about once.
//!
//! Both ends of an edge list their messages of a step in the same order, which is all that matches them.

use std::iter::successors;
use std::ops::Range;

use weft_core::{Buffer, Data, Result};

use crate::op::Reducer;
use crate::rails::Rails;
use crate::subgroup::Hierarchy;
use crate::{BlockBounds, Blocks, Scratch};

/// The k of the trees. Each level adds a segment's time to the filling of the pipeline, so they are wide. It is
/// prime, so that a host's turns do not all fall on ranks that share a NIC.
const ARITY: usize = 11;
/// Data of n bytes has sqrt(n / this) segments. More of them shorten the time in which the pipeline fills, but
/// each costs a step.
const SEGMENT_SCALE_BYTES: usize = 64 << 10;
/// Each segment may give a rank new peers.
const MOST_SEGMENTS: usize = 64;
/// More rails spread the work of a step more evenly over the hosts. So hosts with few ranks get up to this many,
/// if the pieces are still worth a message each.
const EVEN_RAILS: usize = 64;
const LEAST_PIECE_BYTES: usize = 32 << 10;

/// The trees of one operation, as this process sees them.
pub struct Forest<'a> {
    pub rails: Rails<'a>,
    pub segments: usize,
    /// How many steps a piece takes on its way up, or down.
    pub depth: usize,
    /// The group of the operation's root. It is above the top of every tree, so that it has one edge in each.
    root_group: Option<usize>,
    /// How many other groups there are, and how many of those have children in one tree.
    nodes: usize,
    parents: usize,
    arity: usize,
}

/// Which of the pieces a message holds.
#[derive(Clone, Copy)]
pub struct Piece {
    pub segment: usize,
    pub rail: usize,
}

/// This process's messages in one step and one direction. Each is a rank and a piece.
#[derive(Default)]
pub struct Edges {
    pub to_parents: Vec<(usize, Piece)>,
    pub to_children: Vec<(usize, Piece)>,
}

impl<'a> Forest<'a> {
    /// `bytes` must be the same on all ranks.
    pub fn new(hierarchy: &'a Hierarchy, bytes: usize, root_group: Option<usize>) -> Self {
        let segments = (bytes / SEGMENT_SCALE_BYTES).isqrt().clamp(1, MOST_SEGMENTS);
        let wanted_rails = (bytes / segments / LEAST_PIECE_BYTES).min(EVEN_RAILS);
        let count = hierarchy.greatest_size * (wanted_rails / hierarchy.greatest_size).max(1);
        let nodes = hierarchy.group_count() - usize::from(root_group.is_some());
        // In a step, a host with children in one of few trees must not have more children than there are trees.
        let widest = if count < 2 * ARITY { count.max(2) } else { ARITY };
        let parents = (nodes - 1).div_ceil(widest).max(1);
        let arity = (nodes - 1).div_ceil(parents).max(1);
        let rails = Rails { hierarchy, count };
        let forest = Self { rails, segments, depth: 0, root_group, nodes, parents, arity };
        Self { depth: forest.depth_of(nodes - 1), ..forest }
    }

    /// The pieces of one segment of `data`.
    pub fn pieces(&self, data: &Data, segment: usize) -> Blocks {
        let data =
            data.slice(BlockBounds::even(data.count(), self.segments).of(segment..segment + 1));
        let bounds = BlockBounds::even(data.count(), self.rails.count);
        Blocks::Adjacent(data, bounds)
    }

    /// One segment of `data`, as a block for each rank of this group.
    pub fn shares(&self, data: &Data, segment: usize) -> Blocks {
        self.rails.shares(&self.pieces(data, segment))
    }

    pub fn piece(&self, data: &Data, Piece { segment, rail }: Piece) -> Data {
        self.pieces(data, segment).get(rail)
    }

    /// The segment that reaches some stage in `step`, if segment 0 reaches it in `first_step`.
    pub fn segment_in(&self, step: usize, first_step: usize) -> Option<usize> {
        step.checked_sub(first_step).filter(|&segment| segment < self.segments)
    }

    /// The edges that pieces go up in `step`, if segment 0 leaves the deepest nodes in `first_step`.
    pub fn up(&self, step: usize, first_step: usize) -> Edges {
        self.edges(|depth| self.segment_in(step, first_step + self.depth - depth))
    }

    /// The edges that pieces go down in `step`, if segment 0 leaves the top in `first_step`.
    pub fn down(&self, step: usize, first_step: usize) -> Edges {
        self.edges(|depth| self.segment_in(step, first_step + depth - 1))
    }

    /// `segment_above` gives the segment that is on the edges above the nodes of a depth.
    fn edges(&self, segment_above: impl Fn(usize) -> Option<usize>) -> Edges {
        let (mut edges, ours) = (Edges::default(), self.rails.hierarchy.group);
        for depth in 1..=self.depth {
            let Some(segment) = segment_above(depth) else { continue };
            for rail in self.rails.ours() {
                let top = (segment + rail) * self.parents % self.nodes;
                let edge = |group| (self.rails.carrier(group, rail), Piece { segment, rail });
                let group_of = |node| self.group_at((top + node) % self.nodes);
                let Some(place) = self.place_of(ours) else {
                    edges.to_children.extend((depth == 1).then(|| edge(group_of(0))));
                    continue;
                };
                let node = (place + self.nodes - top) % self.nodes;
                if self.depth_of(node) == depth {
                    edges
                        .to_parents
                        .extend(self.parent(node).map(group_of).or(self.root_group).map(edge));
                } else if self.depth_of(node) + 1 == depth {
                    edges.to_children.extend(self.children(node).map(group_of).map(edge));
                }
            }
        }
        edges
    }

    /// The place of `group` among those that are not the root's.
    fn place_of(&self, group: usize) -> Option<usize> {
        match self.root_group {
            Some(root) if group >= root => (group > root).then(|| group - 1),
            _ => Some(group),
        }
    }

    fn group_at(&self, place: usize) -> usize {
        place + usize::from(self.root_group.is_some_and(|root| place >= root))
    }

    // The nodes of a tree are numbered from its top, level by level.

    fn parent(&self, node: usize) -> Option<usize> {
        Some(node.checked_sub(1)? / self.arity)
    }

    fn children(&self, node: usize) -> Range<usize> {
        node * self.arity + 1..self.nodes.min((node + 1) * self.arity + 1)
    }

    fn depth_of(&self, node: usize) -> usize {
        let ancestors = successors(self.parent(node), |&node| self.parent(node));
        ancestors.count() + usize::from(self.root_group.is_some())
    }
}

/// The totals that come up from the children in one step. They wait in scratch, and are then reduced in a fixed
/// order, so that the bits do not depend on which came first.
pub struct Subtotals(Vec<(usize, Scratch, Data)>);

impl Subtotals {
    /// `total_of` gives this process's total of a piece.
    pub fn new(edges: &Edges, total_of: impl Fn(Piece) -> Data) -> Result<Self> {
        let room = |&(child, piece): &(usize, Piece)| {
            let total = total_of(piece);
            Ok((child, Scratch::like(&total)?, total))
        };
        edges.to_children.iter().map(room).collect::<Result<_>>().map(Self)
    }

    pub fn receives(&self) -> impl Iterator<Item = (usize, Buffer)> {
        self.0.iter().map(|(child, theirs, _)| (*child, theirs.buffer()))
    }

    pub fn reduce(self, reducer: &Reducer) -> Result<()> {
        self.0.iter().try_for_each(|(_, theirs, total)| reducer.combine(theirs, total, total))
    }
}

/// The messages along `edges`, where `data_of` gives the place of a piece.
pub fn messages(edges: &[(usize, Piece)], data_of: impl Fn(Piece) -> Data) -> Vec<(usize, Buffer)> {
    edges.iter().map(|&(rank, piece)| (rank, data_of(piece).buffer())).collect()
}
