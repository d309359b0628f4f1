//! Info objects.

use std::ffi::{CStr, c_int};
use std::sync::OnceLock;

use weft_comm::{Class, Info, Result, error};

use crate::abi::abi;
use crate::arguments::{Arg, Flag, HandleInOut, HandleOut, Out, StringBuffer};
use crate::objects::info::{self, INFOS, InfoObject};
use crate::process;
use crate::process::environment::command_line;

/// Implements `MPI_Info_create`.
pub fn info_create(new: HandleOut) -> Result<()> {
    new.set_info(&Info::default())
}

/// Implements `MPI_Info_create_env`.
pub fn info_create_env(words: Option<Vec<Vec<u8>>>, new: HandleOut) -> Result<()> {
    let words = words.unwrap_or_else(command_line);
    // Every call must give the same, and before the process has joined its job only some launchers tell the size.
    static SIZE: OnceLock<Option<u32>> = OnceLock::new();
    let told = || std::env::var("PMI_SIZE").ok()?.parse().ok();
    let size = *SIZE.get_or_init(|| process::joined().map(|it| it.world.size()).or_else(told));
    new.set_info(&Info::of_environment(&words, size))
}

/// Implements `MPI_Info_dup`.
pub fn info_dup(info: InfoObject, new: HandleOut) -> Result<()> {
    let hints = info.lock().clone();
    info::insert(hints).map(|handle| new.set(handle))
}

/// Implements `MPI_Info_free`.
pub fn info_free(info: HandleInOut) -> Result<()> {
    INFOS
        .remove(info.handle.get())
        .ok_or_else(|| info.refuse_predefined(Class::Info, "MPI_Info"))?;
    info.variable.set(abi().INFO_NULL);
    Ok(())
}

/// Implements `MPI_Info_set`.
pub fn info_set(info: InfoObject, key: &CStr, value: &CStr) -> Result<()> {
    let (bytes, most) = (value.count_bytes(), abi().MAX_INFO_VAL as usize);
    if bytes > most {
        return Err(error!(InfoValue, "value is {bytes} bytes long: use at most {most}"));
    }
    info.lock().set(key.to_bytes(), value.to_bytes());
    Ok(())
}

/// Implements `MPI_Info_delete`.
pub fn info_delete(info: InfoObject, key: &CStr) -> Result<()> {
    let was_there = info.lock().remove(key.to_bytes());
    was_there
        .then_some(())
        .ok_or_else(|| error!(InfoNokey, "there is no key {key:?}: set it first"))
}

/// Implements `MPI_Info_get_string`.
pub fn info_get_string(
    info: InfoObject,
    key: &CStr,
    (capacity, needed): (Arg<c_int>, Out<c_int>),
    value: StringBuffer,
    flag: Flag,
) -> Result<()> {
    let capacity = capacity.non_negative(Class::Arg)?;
    look_up(&info, key, &flag, |text| {
        value.set(text, capacity).map(|()| needed.set(text.len() as c_int + 1))
    })
}

/// Implements `MPI_Info_get`.
pub fn info_get(
    info: InfoObject,
    key: &CStr,
    length: Arg<c_int>,
    value: StringBuffer,
    flag: Flag,
) -> Result<()> {
    let capacity = length.non_negative(Class::Arg)? + 1;
    look_up(&info, key, &flag, |text| value.set(text, capacity))
}

/// Implements `MPI_Info_get_valuelen`.
pub fn info_get_valuelen(
    info: InfoObject,
    key: &CStr,
    length: Out<c_int>,
    flag: Flag,
) -> Result<()> {
    look_up(&info, key, &flag, |text| {
        length.set(text.len() as c_int);
        Ok(())
    })
}

fn look_up(
    info: &InfoObject,
    key: &CStr,
    flag: &Flag,
    give: impl FnOnce(&[u8]) -> Result<()>,
) -> Result<()> {
    let given = info.lock().get(key.to_bytes()).map(give).transpose()?;
    flag.set(given.is_some());
    Ok(())
}

/// Implements `MPI_Info_get_nkeys`.
pub fn info_get_nkeys(info: InfoObject, count: Out<c_int>) -> Result<()> {
    count.set(info.lock().iter().len() as c_int);
    Ok(())
}

/// Implements `MPI_Info_get_nthkey`.
pub fn info_get_nthkey(info: InfoObject, index: Arg<c_int>, key: StringBuffer) -> Result<()> {
    let hints = info.lock();
    let too_large = || index.refuse(Class::Arg, &format!("use less than {}", hints.iter().len()));
    let found = hints.nth_key(index.non_negative(Class::Arg)?).ok_or_else(too_large)?;
    key.set(found, abi().family.longest_info_key + 1)
}
