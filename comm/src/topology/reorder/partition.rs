//! Divides a graph's nodes among hosts by recursive bisection.
//!
//! Each bisection starts from several guesses, improves each by the moves of Fiduccia and Mattheyses, and keeps
//! the best. Only integers are used, so every rank gets the same result. The time is about that of sorting the
//! edges, for each halving of the hosts.

use std::cmp::Reverse;
use std::collections::BinaryHeap;
use std::ops::Range;

use weft_collectives::Groups;
use weft_core::Rank;

use crate::topology::Edge;

/// A pass of refinement ends after this many moves that have found nothing better.
const PATIENCE: usize = 200;
const MOST_PASSES: usize = 8;

/// An undirected graph: each node's neighbours, with the weights of the edges to them.
pub struct WeightedGraph(Vec<Vec<(usize, i64)>>);

/// A graph's nodes on two sides.
struct Bisection<'a> {
    graph: &'a WeightedGraph,
    is_left: Vec<bool>,
    /// By how much the cut would fall if each node changed sides.
    gains: Vec<i64>,
    /// The weight of the edges between the sides.
    cut: i64,
}

/// Nodes by their gains. An entry is stale if its node's gain has changed since.
type Queue = BinaryHeap<(i64, Reverse<usize>)>;

impl WeightedGraph {
    pub fn new(nodes: usize, edges: impl Iterator<Item = Edge>) -> Self {
        let mut graph = vec![Vec::new(); nodes];
        for Edge { source, destination, weight } in edges.filter(|it| it.source != it.destination) {
            graph[source as usize].push((destination as usize, weight.into()));
            graph[destination as usize].push((source as usize, weight.into()));
        }
        Self(graph)
    }

    /// The rank for each node, if less weight then crosses between `hosts` than with each rank at the node of
    /// its own number. `axes` may give each node's coordinate along some directions that are good to cut across.
    pub fn ranks_by_node(&self, hosts: &Groups, axes: &[Vec<u32>]) -> Option<Vec<Rank>> {
        let nodes = Vec::from_iter(0..self.0.len());
        let mut ranks = vec![0; nodes.len()];
        self.place(&nodes, (hosts, 0..hosts.count()), axes, &mut ranks);
        let host_of = |rank| hosts.locate(rank).0;
        let before = self.cut(&Vec::from_iter((0..nodes.len() as Rank).map(host_of)));
        (self.cut(&Vec::from_iter(ranks.iter().copied().map(host_of))) < before).then_some(ranks)
    }

    /// Gives this graph's nodes the ranks of `some` hosts. `names` are the nodes' numbers in the whole graph.
    fn place(
        &self,
        names: &[usize],
        (hosts, some): (&Groups, Range<u32>),
        axes: &[Vec<u32>],
        ranks: &mut [Rank],
    ) {
        if some.len() == 1 {
            (0..).zip(names).for_each(|(at, &name)| ranks[name] = hosts.rank_at(some.start, at));
            return;
        }
        let middle = some.start.midpoint(some.end);
        let left = (hosts.start(middle) - hosts.start(some.start)) as usize;
        let sorted = |axis: &Vec<u32>| {
            let mut order = Vec::from_iter(0..names.len());
            order.sort_by_key(|&node| axis[names[node]]);
            order
        };
        let guesses = axes.iter().map(sorted).chain([Vec::from_iter(0..names.len())]);
        let guesses = guesses.map(|order| Bisection::new(self, &order[..left]));
        let guesses = guesses.chain([Bisection::grown(self, left)]).map(Bisection::refined);
        let best = guesses.min_by_key(|it| it.cut).expect("there is a guess");
        for (side, some) in [(true, some.start..middle), (false, middle..some.end)] {
            let nodes = Vec::from_iter((0..names.len()).filter(|&it| best.is_left[it] == side));
            let names = Vec::from_iter(nodes.iter().map(|&node| names[node]));
            self.subgraph(&nodes).place(&names, (hosts, some), axes, ranks);
        }
    }

    /// The graph of these `nodes`, which are sorted, numbered from 0.
    fn subgraph(&self, nodes: &[usize]) -> Self {
        let kept =
            |&(other, weight): &(usize, i64)| Some((nodes.binary_search(&other).ok()?, weight));
        Self(nodes.iter().map(|&node| self.0[node].iter().filter_map(kept).collect()).collect())
    }

    /// The weight of the edges whose ends are in different parts.
    fn cut(&self, part_of: &[impl PartialEq]) -> i64 {
        let leaving = |(edges, own): (&Vec<(usize, i64)>, _)| -> i64 {
            edges.iter().filter(|it| &part_of[it.0] != own).map(|it| it.1).sum()
        };
        self.0.iter().zip(part_of).map(leaving).sum::<i64>() / 2
    }

    /// A node that is as many edges from `start` as any.
    fn farthest_from(&self, start: usize) -> usize {
        let (mut reached, mut is_reached, mut next) = (vec![start], vec![false; self.0.len()], 0);
        is_reached[start] = true;
        while let Some(&node) = reached.get(next) {
            let others = self.0[node].iter().map(|it| it.0);
            reached.extend(others.filter(|&it| !std::mem::replace(&mut is_reached[it], true)));
            next += 1;
        }
        reached[next - 1]
    }
}

impl<'a> Bisection<'a> {
    fn new(graph: &'a WeightedGraph, left: &[usize]) -> Self {
        let gains = graph.0.iter().map(|edges| -edges.iter().map(|it| it.1).sum::<i64>());
        let is_left = vec![false; graph.0.len()];
        let mut bisection = Self { graph, is_left, gains: gains.collect(), cut: 0 };
        left.iter().for_each(|&node| bisection.flip(node));
        bisection
    }

    /// Grows the left side to `size` from the graph's rim, always by the neighbour that adds least to the cut.
    fn grown(graph: &'a WeightedGraph, size: usize) -> Self {
        let (mut grown, mut frontier) = (Self::new(graph, &[]), Queue::new());
        let mut seeds = [graph.farthest_from(0)].into_iter().chain(0..graph.0.len());
        for _ in 0..size {
            let next = grown.best_of(&mut frontier, &grown.is_left);
            let node =
                next.or_else(|| seeds.find(|&it| !grown.is_left[it])).expect("nodes are left");
            grown.flip(node);
            frontier.extend(graph.0[node].iter().map(|it| grown.entry(it.0)));
        }
        grown
    }

    fn refined(mut self) -> Self {
        for _ in 0..MOST_PASSES {
            let before = self.cut;
            self.pass();
            if self.cut == before {
                break;
            }
        }
        self
    }

    /// Moves the best node of each side in turn, even at a loss, and then undoes the moves after the best cut.
    fn pass(&mut self) {
        let (mut queues, mut has_moved) =
            ([Queue::new(), Queue::new()], vec![false; self.gains.len()]);
        (0..self.gains.len())
            .for_each(|it| queues[usize::from(self.is_left[it])].push(self.entry(it)));
        let (mut moves, mut best) = (Vec::new(), (self.cut, 0));
        while moves.len() < best.1 + PATIENCE
            && let Some(node) = self.best_of(&mut queues[moves.len() % 2], &has_moved)
        {
            self.flip(node);
            has_moved[node] = true;
            moves.push(node);
            for &(other, _) in &self.graph.0[node] {
                queues[usize::from(self.is_left[other])].push(self.entry(other));
            }
            // The sides have their sizes again after every second move.
            if moves.len().is_multiple_of(2) && self.cut < best.0 {
                best = (self.cut, moves.len());
            }
        }
        moves[best.1..].iter().for_each(|&node| self.flip(node));
    }

    fn entry(&self, node: usize) -> (i64, Reverse<usize>) {
        (self.gains[node], Reverse(node))
    }

    /// Takes the node with the highest gain that is not excluded.
    fn best_of(&self, queue: &mut Queue, is_excluded: &[bool]) -> Option<usize> {
        let is_good = |&(gain, Reverse(node)): &(i64, Reverse<usize>)| {
            !is_excluded[node] && gain == self.gains[node]
        };
        std::iter::from_fn(|| queue.pop()).find(is_good).map(|(_, Reverse(node))| node)
    }

    fn flip(&mut self, node: usize) {
        self.cut -= self.gains[node];
        (self.is_left[node], self.gains[node]) = (!self.is_left[node], -self.gains[node]);
        for &(other, weight) in &self.graph.0[node] {
            let is_cut = self.is_left[other] != self.is_left[node];
            self.gains[other] += if is_cut { 2 * weight } else { -2 * weight };
        }
    }
}
