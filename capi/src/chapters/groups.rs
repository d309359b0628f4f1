//! Groups.

use std::ffi::c_int;

use weft_comm::{Class, Group, PROC_NULL, Rank, Result, Similarity};

use crate::abi::Abi;
use crate::check::{Arg, Array, ArrayOut, Check, CountOut, HandleOut, Holder, Out};
use crate::objects::groups::{self, GROUPS};

type Selection = fn(&Group, &[Rank]) -> Result<Group>;

pub fn group_size(group: Group, size: Out<c_int>) -> Result<()> {
    size.set(group.size().cast_signed());
    Ok(())
}

pub fn group_rank<A: Abi>(group: Group, rank: CountOut<A>) -> Result<()> {
    rank.set(group.rank().map(|rank| rank as usize));
    Ok(())
}

pub fn group_translate_ranks<A: Abi>(
    from: Group,
    count: Arg<c_int>,
    ranks: Array<c_int>,
    to: Group,
    translated: ArrayOut<c_int>,
) -> Result<()> {
    let count = count.natural(Class::Arg)?;
    let ranks = from.translate(&ranks.each(count, Check::<A>::dest)?, &to)?;
    translated.fill(count, ranks.into_iter().map(|rank| rank.map_or(A::UNDEFINED, c_rank::<A>)))
}

pub fn c_rank<A: Abi>(rank: Rank) -> c_int {
    if rank == PROC_NULL { A::PROC_NULL } else { rank.cast_signed() }
}

pub fn group_compare<A: Abi>(ours: Group, theirs: Group, result: Out<c_int>) -> Result<()> {
    result.set(c_similarity::<A>(ours.compare(&theirs)));
    Ok(())
}

pub fn c_similarity<A: Abi>(similarity: Similarity) -> c_int {
    match similarity {
        Similarity::Identical => A::IDENT,
        Similarity::Congruent => A::CONGRUENT,
        Similarity::Similar => A::SIMILAR,
        Similarity::Unequal => A::UNEQUAL,
    }
}

pub fn combine<A: Abi>(
    first: Group,
    second: Group,
    new: HandleOut<A>,
    operation: fn(&Group, &Group) -> Group,
) -> Result<()> {
    give(operation(&first, &second), &new)
}

pub fn select<A: Abi>(
    group: Group,
    count: Arg<c_int>,
    ranks: Array<c_int>,
    new: HandleOut<A>,
    selection: Selection,
) -> Result<()> {
    give(selection(&group, &ranks.ranks(count.natural(Class::Arg)?)?)?, &new)
}

pub fn select_ranges<A: Abi>(
    group: Group,
    count: Arg<c_int>,
    ranges: Array<[c_int; 3]>,
    new: HandleOut<A>,
    selection: Selection,
) -> Result<()> {
    let ranks = group.ranks_in(ranges.values(count.natural(Class::Arg)?)?)?;
    give(selection(&group, &ranks)?, &new)
}

pub fn give<A: Abi>(group: Group, new: &HandleOut<A>) -> Result<()> {
    groups::insert::<A>(group).map(|handle| new.set(handle))
}

/// `MPI_GROUP_EMPTY` may be freed, since the constructors return it.
pub fn group_free<A: Abi>(group: Holder<A>) -> Result<()> {
    GROUPS.remove::<A>(group.handle.get());
    group.variable.set(A::GROUP_NULL);
    Ok(())
}
