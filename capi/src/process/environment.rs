//! `MPI_INFO_ENV`, which describes how this process was started.

use std::ffi::OsString;
use std::os::unix::ffi::OsStringExt;
use std::sync::LazyLock;

use weft_comm::Info;

use super::state;
use crate::objects::info::{self, InfoObject};

pub static INFO_ENV: LazyLock<InfoObject> = LazyLock::new(|| {
    let size = state::joined().map(|it| it.world.size());
    InfoObject::new(info::within_limits(&Info::of_environment(&command_line(), size)).into())
});

/// The words that this process was started with.
pub fn command_line() -> Vec<Vec<u8>> {
    std::env::args_os().map(OsString::into_vec).collect()
}
