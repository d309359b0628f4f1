//! The info objects that a program holds.

use std::sync::Arc;

use parking_lot::Mutex;
use weft_comm::{Info, Result};

use crate::abi::abi;
use crate::handles::{HandleKind, LockedTable, Object};

pub static INFOS: LockedTable<InfoObject> = LockedTable::new();

pub type InfoObject = Arc<Mutex<Info>>;

impl Object for InfoObject {
    const KIND: HandleKind = HandleKind::Info;
}

/// Gives `info` a handle.
pub fn insert(info: Info) -> Result<usize> {
    INFOS.insert(InfoObject::new(info.into()))
}

/// The entries of an `info` of the library's that fit the ABI's limits. Programs read keys and values into buffers
/// of those sizes.
pub fn within_limits(info: &Info) -> Info {
    let fits = |(key, value): &(&[u8], &[u8])| {
        key.len() <= abi().family.longest_info_key && value.len() < abi().MAX_INFO_VAL as usize
    };
    info.iter().filter(fits).collect()
}
