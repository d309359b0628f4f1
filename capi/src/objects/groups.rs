//! The groups that a program holds.

use weft_comm::{Group, Result};

use super::registry::Registry;
use super::table::{Kind, Object};
use crate::abi::Abi;

pub static GROUPS: Registry<Group> = Registry::new();

impl Object for Group {
    const KIND: Kind = Kind::Group;
}

/// Returns its handle.
pub fn insert<A: Abi>(group: Group) -> Result<usize> {
    if group.size() == 0 { Ok(A::GROUP_EMPTY) } else { GROUPS.insert::<A>(group) }
}

pub fn find<A: Abi>(handle: usize) -> Option<Group> {
    if handle == A::GROUP_EMPTY { Some(Group::empty()) } else { GROUPS.get::<A>(handle) }
}
