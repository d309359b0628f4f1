//! Groups.

use std::ffi::c_int;

use weft_comm::{Class, Group, PROC_NULL, Rank, Result, Similarity};

use crate::abi::abi;
use crate::arguments::{Arg, Array, ArrayOut, Check, CountOut, HandleInOut, HandleOut, Out};
use crate::objects::groups::{self, GROUPS};

type Selection = fn(&Group, &[Rank]) -> Result<Group>;

pub fn group_size(group: Group, size: Out<c_int>) -> Result<()> {
    size.set(group.size().cast_signed());
    Ok(())
}

pub fn group_rank(group: Group, rank: CountOut) -> Result<()> {
    rank.set(group.rank().map(|rank| rank as usize));
    Ok(())
}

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

pub fn combine(
    first: Group,
    second: Group,
    new: HandleOut,
    operation: fn(&Group, &Group) -> Group,
) -> Result<()> {
    give(operation(&first, &second), &new)
}

pub fn select(
    group: Group,
    count: Arg<c_int>,
    ranks: Array<c_int>,
    new: HandleOut,
    selection: Selection,
) -> Result<()> {
    give(selection(&group, &ranks.ranks(count.non_negative(Class::Arg)?)?)?, &new)
}

pub fn select_ranges(
    group: Group,
    count: Arg<c_int>,
    ranges: Array<[c_int; 3]>,
    new: HandleOut,
    selection: Selection,
) -> Result<()> {
    let ranks = group.ranks_in(ranges.values(count.non_negative(Class::Arg)?)?)?;
    give(selection(&group, &ranks)?, &new)
}

pub fn give(group: Group, new: &HandleOut) -> Result<()> {
    groups::insert(group).map(|handle| new.set(handle))
}

/// `MPI_GROUP_EMPTY` may be freed, since the constructors return it.
pub fn group_free(group: HandleInOut) -> Result<()> {
    GROUPS.remove(group.handle.get());
    group.variable.set(abi().GROUP_NULL);
    Ok(())
}
