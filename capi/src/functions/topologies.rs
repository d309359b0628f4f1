//! Grids and graphs.

#![expect(clippy::too_many_arguments, reason = "a body has its C function's parameters")]

use std::ffi::c_int;

use weft_comm::topology::{Dimension, Edge, Graph, Grid, Order, Shape, Weights, balance};
use weft_comm::{Class, Info, Rank, Result, error};

use super::communicators::store_comm;
use super::groups::c_rank;
use crate::abi::abi;
use crate::arguments::{Arg, Array, ArrayOut, Check, CountOut, Flag, HandleOut, Out};
use crate::objects::Communicator;

type Int = Arg<c_int>;
type Ints = Array<c_int>;
type IntsOut = ArrayOut<c_int>;

/// Implements `MPI_Topo_test`.
pub fn topo_test(comm: &Communicator, kind: Out<c_int>) -> Result<()> {
    kind.set(comm.topology().map_or(abi().UNDEFINED, |topology| match topology.shape {
        Shape::Grid(_) => abi().CART,
        Shape::Graph(_) => abi().GRAPH,
        Shape::Distributed(_) => abi().DIST_GRAPH,
    }));
    Ok(())
}

/// Implements `MPI_Dims_create`.
pub fn dims_create(ranks: Int, dimensions: Int, lengths: IntsOut) -> Result<()> {
    let count = dimensions.non_negative(Class::Dims)?;
    let mut chosen = lengths.before().each(count, |length| length.non_negative(Class::Dims))?;
    balance(ranks.non_negative(Class::Dims)? as u32, &mut chosen)?;
    lengths.fill(count, chosen.into_iter().map(|length| length as c_int))
}

fn grid(dimensions: Int, lengths: Ints, periods: Ints) -> Result<Grid> {
    let count = dimensions.non_negative(Class::Dims)?;
    let lengths = lengths.each(count, |length| length.non_negative(Class::Dims))?;
    let dimension = |(length, &period)| Dimension { length, is_periodic: period != 0 };
    Grid::new(lengths.into_iter().zip(periods.values(count)?).map(dimension).collect())
}

fn order(reorder: bool) -> Order {
    if reorder { Order::ByHost } else { Order::Kept }
}

/// Implements `MPI_Cart_create`.
pub fn cart_create(
    comm: &Communicator,
    dimensions: Int,
    lengths: Ints,
    periods: Ints,
    reorder: bool,
    new: HandleOut,
) -> Result<()> {
    let made = comm.create_grid(grid(dimensions, lengths, periods)?, order(reorder));
    store_comm(comm, made.inspect_err(|_| new.set(abi().COMM_NULL))?, &new)
}

/// Implements `MPI_Cart_map`.
pub fn cart_map(
    comm: &Communicator,
    dimensions: Int,
    lengths: Ints,
    periods: Ints,
    rank: CountOut,
) -> Result<()> {
    let new_rank = comm.place_in_grid(&grid(dimensions, lengths, periods)?)?;
    rank.set(new_rank.map(|new_rank| new_rank as usize));
    Ok(())
}

/// Implements `MPI_Cart_sub`.
pub fn cart_sub(comm: &Communicator, keep: Ints, new: HandleOut) -> Result<()> {
    let keep = keep.each(comm.grid()?.dimensions().len(), |flag| Ok(flag.get() != 0))?;
    store_comm(comm, Some(comm.sub_grid(&keep)?), &new)
}

/// Implements `MPI_Cartdim_get`.
pub fn cartdim_get(comm: &Communicator, dimensions: Out<c_int>) -> Result<()> {
    comm.grid().map(|grid| dimensions.set(grid.dimensions().len() as c_int))
}

/// Implements `MPI_Cart_get`.
pub fn cart_get(
    comm: &Communicator,
    capacity: Int,
    lengths: IntsOut,
    periods: IntsOut,
    coordinates: IntsOut,
) -> Result<()> {
    let dimensions = comm.grid()?.dimensions();
    [&lengths, &periods].iter().try_for_each(|array| array.require(dimensions.len(), capacity))?;
    cart_coords(comm, comm.rank(), capacity, coordinates)?;
    lengths.fill(dimensions.len(), dimensions.iter().map(|it| it.length as c_int))?;
    periods.fill(dimensions.len(), dimensions.iter().map(|it| it.is_periodic.into()))
}

/// Implements `MPI_Cart_rank`.
pub fn cart_rank(comm: &Communicator, coordinates: Ints, rank: Out<c_int>) -> Result<()> {
    let grid = comm.grid()?;
    let coordinates = coordinates.each(grid.dimensions().len(), |it| Ok(it.get().into()))?;
    grid.rank_at(&coordinates).map(|found| rank.set(found.cast_signed()))
}

/// Implements `MPI_Cart_coords`.
pub fn cart_coords(
    comm: &Communicator,
    rank: Rank,
    capacity: Int,
    coordinates: IntsOut,
) -> Result<()> {
    let found = comm.grid()?.coordinates(rank)?;
    coordinates.require(found.len(), capacity)?;
    coordinates.fill(found.len(), found.iter().map(|&coordinate| coordinate as c_int))
}

/// Implements `MPI_Cart_shift`.
pub fn cart_shift(
    comm: &Communicator,
    dimension: Int,
    by: c_int,
    source: Out<c_int>,
    destination: Out<c_int>,
) -> Result<()> {
    let [from, to] =
        comm.grid()?.shift(comm.rank(), dimension.non_negative(Class::Arg)?, by.into())?;
    source.set(c_rank(from));
    destination.set(c_rank(to));
    Ok(())
}

fn graph(nodes: Int, ends: Ints, edges: Ints) -> Result<Graph> {
    let ends = ends.each(nodes.non_negative(Class::Arg)?, |end| end.non_negative(Class::Arg))?;
    if let Some(at) = ends.windows(2).position(|pair| pair[1] < pair[0]) {
        return Err(error!(Arg, "indx falls after index {at}: give the running total of edges"));
    }
    let edges = edges.ranks(ends.last().copied().unwrap_or(0))?;
    let starts = [&0].into_iter().chain(&ends);
    Graph::new(starts.zip(&ends).map(|(&start, &end)| edges[start..end].into()).collect())
}

/// Implements `MPI_Graph_create`.
pub fn graph_create(
    comm: &Communicator,
    nodes: Int,
    ends: Ints,
    edges: Ints,
    reorder: bool,
    new: HandleOut,
) -> Result<()> {
    let made = comm.create_graph(graph(nodes, ends, edges)?, order(reorder));
    store_comm(comm, made.inspect_err(|_| new.set(abi().COMM_NULL))?, &new)
}

/// Implements `MPI_Graph_map`.
pub fn graph_map(
    comm: &Communicator,
    nodes: Int,
    ends: Ints,
    edges: Ints,
    rank: CountOut,
) -> Result<()> {
    let new_rank = comm.place_in_graph(&graph(nodes, ends, edges)?)?;
    rank.set(new_rank.map(|new_rank| new_rank as usize));
    Ok(())
}

/// Implements `MPI_Graphdims_get`.
pub fn graphdims_get(comm: &Communicator, nodes: Out<c_int>, edges: Out<c_int>) -> Result<()> {
    let graph = comm.graph()?.nodes();
    nodes.set(graph.len() as c_int);
    edges.set(graph.iter().map(Vec::len).sum::<usize>() as c_int);
    Ok(())
}

/// Implements `MPI_Graph_get`.
pub fn graph_get(
    comm: &Communicator,
    max_ends: Int,
    max_edges: Int,
    ends: IntsOut,
    edges: IntsOut,
) -> Result<()> {
    let graph = comm.graph()?.nodes();
    let totals = graph.iter().scan(0, |total, neighbors| {
        *total += neighbors.len() as c_int;
        Some(*total)
    });
    ends.fill(max_ends.non_negative(Class::Arg)?, totals)?;
    fill(&edges, max_edges, graph.iter().flatten())
}

/// Implements `MPI_Graph_neighbors_count`.
pub fn graph_neighbors_count(comm: &Communicator, rank: Rank, count: Out<c_int>) -> Result<()> {
    comm.graph()?.neighbors_of(rank).map(|neighbors| count.set(neighbors.len() as c_int))
}

/// Implements `MPI_Graph_neighbors`.
pub fn graph_neighbors(
    comm: &Communicator,
    rank: Rank,
    capacity: Int,
    neighbors: IntsOut,
) -> Result<()> {
    fill(&neighbors, capacity, comm.graph()?.neighbors_of(rank)?)
}

/// Implements `MPI_Dist_graph_create_adjacent`. It never reorders, since each process describes its own edges.
pub fn dist_graph_create_adjacent(
    comm: &Communicator,
    in_degree: Int,
    sources: Ints,
    incoming: Option<Ints>,
    out_degree: Int,
    destinations: Ints,
    outgoing: Option<Ints>,
    _: Info,
    _reorder: bool,
    new: HandleOut,
) -> Result<()> {
    let side = |degree: Int, ranks: Ints, given: Option<Ints>| {
        let degree = degree.non_negative(Class::Arg)?;
        Ok((ranks.each(degree, Check::dest)?, weights(given, degree)?))
    };
    let (sources, incoming) = side(in_degree, sources, incoming)?;
    let (destinations, outgoing) = side(out_degree, destinations, outgoing)?;
    let weights = match (incoming, outgoing) {
        (Some(incoming), Some(outgoing)) => Some(Weights { incoming, outgoing }),
        (Some(incoming), None) if destinations.is_empty() => {
            Some(Weights { incoming, outgoing: vec![] })
        }
        (None, Some(outgoing)) if sources.is_empty() => {
            Some(Weights { incoming: vec![], outgoing })
        }
        _ => None,
    };
    store_comm(comm, Some(comm.create_adjacent(sources, destinations, weights)?), &new)
}

/// Implements `MPI_Dist_graph_create`.
pub fn dist_graph_create(
    comm: &Communicator,
    count: Int,
    sources: Ints,
    degrees: Ints,
    destinations: Ints,
    given_weights: Option<Ints>,
    _: Info,
    reorder: bool,
    new: HandleOut,
) -> Result<()> {
    let count = count.non_negative(Class::Arg)?;
    let degrees = degrees.each(count, |degree| degree.non_negative(Class::Arg))?;
    let total = degrees.iter().sum();
    let (destinations, weights) = (destinations.ranks(total)?, weights(given_weights, total)?);
    let sources = sources.ranks(count)?.into_iter().zip(degrees);
    let edge = |(at, source)| {
        let weight = weights.as_ref().map_or(0, |weights: &Vec<u32>| weights[at]);
        Edge { source, destination: destinations[at], weight }
    };
    let each_source = sources.flat_map(|(source, degree)| std::iter::repeat_n(source, degree));
    let edges: Vec<_> = each_source.enumerate().map(edge).collect();
    let made = comm.create_distributed(&edges, weights.is_some(), order(reorder));
    store_comm(comm, Some(comm.runtime().block_on(made)?), &new)
}

fn weights(weights: Option<Ints>, count: usize) -> Result<Option<Vec<u32>>> {
    weights
        .map(|it| it.each(count, |weight| Ok(weight.non_negative(Class::Arg)? as u32)))
        .transpose()
}

/// Implements `MPI_Dist_graph_neighbors_count`.
pub fn dist_graph_neighbors_count(
    comm: &Communicator,
    in_degree: Out<c_int>,
    out_degree: Out<c_int>,
    is_weighted: Flag,
) -> Result<()> {
    is_weighted.set(comm.weights()?.is_some());
    in_degree.set(comm.neighbors()?.sources.len() as c_int);
    out_degree.set(comm.neighbors()?.destinations.len() as c_int);
    Ok(())
}

/// Implements `MPI_Dist_graph_neighbors`.
pub fn dist_graph_neighbors(
    comm: &Communicator,
    max_in: Int,
    sources: IntsOut,
    incoming: Option<IntsOut>,
    max_out: Int,
    destinations: IntsOut,
    outgoing: Option<IntsOut>,
) -> Result<()> {
    if let Some(weights) = comm.weights()? {
        incoming.iter().try_for_each(|array| fill(array, max_in, &weights.incoming))?;
        outgoing.iter().try_for_each(|array| fill(array, max_out, &weights.outgoing))?;
    }
    let give = |array: &IntsOut, capacity: Int, ranks: &[Rank]| {
        array.fill(capacity.non_negative(Class::Arg)?, ranks.iter().copied().map(c_rank))
    };
    give(&sources, max_in, &comm.neighbors()?.sources)?;
    give(&destinations, max_out, &comm.neighbors()?.destinations)
}

fn fill<'a>(
    array: &IntsOut,
    capacity: Int,
    values: impl IntoIterator<Item = &'a u32>,
) -> Result<()> {
    array.fill(
        capacity.non_negative(Class::Arg)?,
        values.into_iter().map(|value| value.cast_signed()),
    )
}
