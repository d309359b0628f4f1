//! The start and end of the tool interface, and its categories.

use std::ffi::{CStr, c_int};

use crate::abi::abi;
use crate::arguments::{ArrayOut, Optional, Out, SizedText};
use crate::tools::{self, Refusal, Result, entry, events, index_of, performance};

/// What a category may contain.
#[derive(Clone, Copy, PartialEq, Eq)]
pub enum Member {
    ControlVariable,
    PerformanceVariable,
    Event,
    Category,
}

/// Each category has all of one kind of member.
const CATEGORIES: [(&str, &str, Member, usize); 3] = [
    ("settings", "The WEFT_ settings.", Member::ControlVariable, weft_settings::TABLE.len()),
    (
        "messages",
        "Queues, messages, bytes and waiting.",
        Member::PerformanceVariable,
        performance::VARIABLES.len(),
    ),
    ("matching", "How messages meet their receives.", Member::Event, events::TYPES.len()),
];

fn count(category: c_int, member: Member) -> Result<c_int> {
    let &(.., own, count) = entry(&CATEGORIES, category)?;
    Ok(if own == member { count as c_int } else { 0 })
}

/// Implements `MPI_T_init_thread`.
pub fn t_init_thread(required: c_int, provided: Out<c_int>) -> Result<()> {
    tools::begin();
    provided.set(required);
    Ok(())
}

/// Implements `MPI_T_finalize`.
pub fn t_finalize() -> Result<()> {
    tools::end()
}

/// Implements `MPI_T_category_get_num`.
pub fn t_category_get_num(number: Out<c_int>) -> Result<()> {
    number.set(CATEGORIES.len() as c_int);
    Ok(())
}

/// Implements `MPI_T_category_get_index`.
pub fn t_category_get_index(name: &CStr, index: Out<c_int>) -> Result<()> {
    index_of(&CATEGORIES, |it| it.0.as_bytes() == name.to_bytes()).map(|it| index.set(it))
}

/// Implements `MPI_T_category_get_info`.
pub fn t_category_get_info(
    index: c_int,
    name: SizedText,
    description: SizedText,
    controls: Optional<c_int>,
    performances: Optional<c_int>,
    categories: Optional<c_int>,
) -> Result<()> {
    let category = entry(&CATEGORIES, index)?;
    name.set(category.0)?;
    description.set(category.1)?;
    controls.set(count(index, Member::ControlVariable)?);
    performances.set(count(index, Member::PerformanceVariable)?);
    count(index, Member::Category).map(|it| categories.set(it))
}

/// Implements `MPI_T_category_get_num_events`.
pub fn t_category_get_num_events(index: c_int, number: Out<c_int>) -> Result<()> {
    count(index, Member::Event).map(|it| number.set(it))
}

/// Implements `MPI_T_category_get_cvars`, `MPI_T_category_get_pvars`, `MPI_T_category_get_events` and
/// `MPI_T_category_get_categories`.
pub fn members(index: c_int, room: c_int, indices: ArrayOut<c_int>, member: Member) -> Result<()> {
    let all = 0..count(index, member)?;
    Ok(indices.fill(room.try_into().map_err(|_| Refusal(abi().T_ERR_INVALID))?, all)?)
}

/// Implements `MPI_T_category_changed`.
///
/// The categories never change.
pub fn t_category_changed(update: Out<c_int>) -> Result<()> {
    update.set(0);
    Ok(())
}
