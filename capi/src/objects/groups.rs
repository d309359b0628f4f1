//! The groups that a program holds.

use weft_comm::{Group, Result};

use crate::abi::abi;
use crate::handles::{HandleKind, LockedTable, Object};

pub static GROUPS: LockedTable<Group> = LockedTable::new();

impl Object for Group {
    const KIND: HandleKind = HandleKind::Group;
}

/// Gives `group` a handle.
pub fn insert(group: Group) -> Result<usize> {
    if group.size() == 0 { Ok(abi().GROUP_EMPTY) } else { GROUPS.insert(group) }
}

pub fn find(handle: usize) -> Option<Group> {
    if handle == abi().GROUP_EMPTY { Some(Group::empty()) } else { GROUPS.get(handle) }
}
