//! The layout that a datatype has in a file whose representation stores values in other sizes.
//!
//! That layout is the type that the same constructors would make on a host that has those sizes and aligns nothing.
//! So a stride that counts extents is scaled, and a stride that counts bytes is not.

use std::collections::HashMap;
use std::ptr;

use weft_comm::datatype::{Axis, Order};
use weft_comm::{Datatype, Predefined, Result};

use crate::abi::abi;
use crate::arguments::Arg;
use crate::functions::type_constructors::{Unit, distribution};
use crate::objects::datatypes::{Contents, TypeDefinition, TypeOrigin};

/// The layout of `whole` in the file. The result is made of bytes, and says only where those lie.
pub fn stored_type(
    whole: &TypeDefinition,
    mut size_of: impl FnMut(Predefined) -> Result<usize>,
) -> Result<Datatype> {
    // This is a loop with a cache, because a chain of types can be longer than the stack is deep, and one type can
    // be a part many times.
    let (mut stored, mut pending) = (HashMap::<_, Datatype>::new(), vec![whole]);
    while let Some(definition) = pending.pop() {
        let made = match &definition.origin {
            _ if stored.contains_key(&ptr::from_ref(definition)) => continue,
            TypeOrigin::Made(contents) => {
                let parts = || contents.datatypes.iter().map(|part| &**part);
                let found = parts().map(|part| stored.get(&ptr::from_ref(part)));
                let Some(found) = found.collect::<Option<Vec<_>>>() else {
                    pending.extend([definition].into_iter().chain(parts()));
                    continue;
                };
                remake(contents, &found)?
            }
            // `MPI_LB` or `MPI_UB`.
            _ if definition.size() == 0 => Datatype::clone(definition),
            TypeOrigin::Predefined { .. } | TypeOrigin::Unnamed { .. } => {
                let members = definition.as_pair().into_iter().flat_map(|pair| pair.members());
                let sizes = members.chain(definition.predefined()).map(&mut size_of);
                let sizes = sizes.collect::<Result<Vec<_>>>()?;
                Datatype::BYTE.contiguous(sizes.iter().sum())?
            }
        };
        stored.insert(ptr::from_ref(definition), made);
    }
    Ok(stored[&ptr::from_ref(whole)].clone())
}

/// Repeats the constructor call that `contents` records, on other `parts`. Its arguments have passed their checks.
fn remake(contents: &Contents, parts: &[&Datatype]) -> Result<Datatype> {
    let Contents { combiner, integers, addresses, large_counts, .. } = contents;
    let narrow = integers.iter().map(|&it| it as isize).chain(addresses.iter().copied());
    // Except in the constructors of arrays, this is the order of the parameters.
    let all: Vec<_> = narrow.chain(large_counts.iter().map(|&it| it as isize)).collect();
    let count = |at: usize| all[at].cast_unsigned();
    let in_extents = [abi().COMBINER_VECTOR, abi().COMBINER_INDEXED, abi().COMBINER_INDEXED_BLOCK];
    let unit = if in_extents.contains(combiner) { Unit::Extents } else { Unit::Bytes };
    let distance = |at: usize| unit.bytes(all[at], parts[0]);
    let indexed = |length_at: fn(usize) -> usize| {
        let block = |at| Ok((count(length_at(at)), distance(all.len() - count(0) + at)?));
        parts[0].indexed((0..count(0)).map(block).collect::<Result<Vec<_>>>()?)
    };
    match *combiner {
        it if it == abi().COMBINER_DUP => Ok(parts[0].clone()),
        it if it == abi().COMBINER_CONTIGUOUS => parts[0].contiguous(count(0)),
        it if it == abi().COMBINER_RESIZED => parts[0].resized(all[0], all[1]),
        it if it == abi().COMBINER_VECTOR || it == abi().COMBINER_HVECTOR => {
            parts[0].strided(count(0), count(1), distance(2)?)
        }
        it if it == abi().COMBINER_INDEXED || it == abi().COMBINER_HINDEXED => indexed(|at| 1 + at),
        it if it == abi().COMBINER_INDEXED_BLOCK || it == abi().COMBINER_HINDEXED_BLOCK => {
            indexed(|_| 1)
        }
        it if it == abi().COMBINER_STRUCT => structure(&all[1..], parts),
        it if it == abi().COMBINER_SUBARRAY => subarray(contents, parts[0]),
        it if it == abi().COMBINER_DARRAY => darray(contents, parts[0]),
        other => unreachable!("no constructor has the combiner {other}"),
    }
}

/// `numbers` are the lengths of the fields, and then their displacements.
fn structure(numbers: &[isize], parts: &[&Datatype]) -> Result<Datatype> {
    let (lengths, offsets) = numbers.split_at(parts.len());
    Datatype::structure((0..parts.len()).map(|at| (lengths[at] as usize, offsets[at], parts[at])))
}

fn subarray(contents: &Contents, element: &Datatype) -> Result<Datatype> {
    let dimensions = contents.integers[0] as usize;
    let numbers = sizes(contents, 1, 3 * dimensions);
    let dimension = |at: usize| {
        let [size, length, start] = [0, 1, 2].map(|list| numbers[list * dimensions + at]);
        (size, start..start + length)
    };
    element.subarray(&(0..dimensions).map(dimension).collect::<Vec<_>>(), order(contents))
}

fn darray(contents: &Contents, element: &Datatype) -> Result<Datatype> {
    let integers = &contents.integers;
    let [size, rank, dimensions] = [0, 1, 2].map(|at| integers[at] as usize);
    let lists = &integers[integers.len() - 1 - 3 * dimensions..];
    let axis = |(at, size)| {
        let [kind, length, processes] = [0, 1, 2].map(|list| lists[list * dimensions + at]);
        let distribution = distribution(Arg::new("distrib", kind), Arg::new("darg", length))?;
        Ok(Axis { size, processes: processes as usize, distribution })
    };
    let axes = (0..).zip(sizes(contents, 3, dimensions)).map(axis).collect::<Result<Vec<_>>>()?;
    element.darray(size, rank, &axes, order(contents))
}

/// The `count` sizes of an array constructor: the large counts of a `_c` call, or else the integers from index
/// `first` on.
fn sizes(contents: &Contents, first: usize, count: usize) -> Vec<usize> {
    match &contents.large_counts[..] {
        [] => contents.integers[first..first + count].iter().map(|&it| it as usize).collect(),
        large => large.iter().map(|&it| it as usize).collect(),
    }
}

fn order(contents: &Contents) -> Order {
    if contents.integers.last() == Some(&abi().ORDER_C) { Order::C } else { Order::Fortran }
}
