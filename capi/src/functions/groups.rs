//! Groups.

use std::ffi::c_int;

use weft_comm::{Class, Group, PROC_NULL, Rank, Result, Similarity};

use crate::abi::abi;
use crate::arguments::{Arg, Array, ArrayOut, Check, CountOut, HandleInOut, HandleOut, Out};
use crate::objects::groups::{self, GROUPS};

type Selection = fn(&Group, &[Rank]) -> Result<Group>;

/// Implements `MPI_Group_size`.
pub fn group_size(group: Group, size: Out<c_int>) -> Result<()> {
    size.set(group.size().cast_signed());
    Ok(())
}

/// Implements `MPI_Group_rank`.
pub fn group_rank(group: Group, rank: CountOut) -> Result<()> {
    rank.set(group.rank().map(|rank| rank as usize));
    Ok(())
}

/// Implements `MPI_Group_translate_ranks`.
pub fn group_translate_ranks(
    from: Group,
    count: Arg<c_int>,
    ranks: Array<c_int>,
    to: Group,
    translated: ArrayOut<c_int>,
) -> Result<()> {
    let count = count.non_negative(Class::Arg)?;
    let ranks = from.translate(&ranks.each(count, Check::dest)?, &to)?;
    translated.fill(count, ranks.into_iter().map(|rank| rank.map_or(abi().UNDEFINED, c_rank)))
}

pub fn c_rank(rank: Rank) -> c_int {
    if rank == PROC_NULL { abi().PROC_NULL } else { rank.cast_signed() }
}

/// Implements `MPI_Group_compare`.
pub fn group_compare(ours: Group, theirs: Group, result: Out<c_int>) -> Result<()> {
    result.set(c_similarity(ours.compare(&theirs)));
    Ok(())
}

pub fn c_similarity(similarity: Similarity) -> c_int {
    match similarity {
        Similarity::Identical => abi().IDENT,
        Similarity::Congruent => abi().CONGRUENT,
        Similarity::Similar => abi().SIMILAR,
        Similarity::Unequal => abi().UNEQUAL,
    }
}

/// Implements `MPI_Group_union`, `MPI_Group_intersection` and `MPI_Group_difference`.
pub fn combine(
    first: Group,
    second: Group,
    new: HandleOut,
    operation: fn(&Group, &Group) -> Group,
) -> Result<()> {
    store_group(operation(&first, &second), &new)
}

/// Implements `MPI_Group_incl` and `MPI_Group_excl`.
pub fn select(
    group: Group,
    count: Arg<c_int>,
    ranks: Array<c_int>,
    new: HandleOut,
    selection: Selection,
) -> Result<()> {
    store_group(selection(&group, &ranks.ranks(count.non_negative(Class::Arg)?)?)?, &new)
}

/// Implements `MPI_Group_range_incl` and `MPI_Group_range_excl`.
pub fn select_ranges(
    group: Group,
    count: Arg<c_int>,
    ranges: Array<[c_int; 3]>,
    new: HandleOut,
    selection: Selection,
) -> Result<()> {
    let ranks = group.ranks_in(ranges.values(count.non_negative(Class::Arg)?)?)?;
    store_group(selection(&group, &ranks)?, &new)
}

pub fn store_group(group: Group, new: &HandleOut) -> Result<()> {
    groups::insert(group).map(|handle| new.set(handle))
}

/// Implements `MPI_Group_free`.
///
/// `MPI_GROUP_EMPTY` may be freed, since the constructors return it.
pub fn group_free(group: HandleInOut) -> Result<()> {
    GROUPS.remove(group.handle.get());
    group.variable.set(abi().GROUP_NULL);
    Ok(())
}
