//! The info keys of a spawn.

use std::ffi::OsStr;
use std::os::unix::ffi::OsStrExt;

use weft_comm::Info;
use weft_core::{Result, error};

use crate::{Hosts, Program};

/// `program` with what `info` says of it, under the keys `host`, `hostfile`, `wdir` and `path`. Other keys are
/// ignored. Fails if the hosts cannot be read.
pub fn with_info(program: Program, info: &Info) -> Result<Program> {
    let hint = |key| info.get(key).map(OsStr::from_bytes);
    let hosts = match (hint("host"), hint("hostfile")) {
        (Some(list), _) => Some(list.to_string_lossy().parse()),
        (None, file) => file.map(|file| Hosts::read(file.as_ref())),
    };
    Ok(Program {
        hosts: hosts.transpose().map_err(|why| error!(Spawn, "{why}"))?.or(program.hosts),
        directory: hint("wdir").map(Into::into).or(program.directory),
        search_path: hint("path").map(Into::into).or(program.search_path),
        ..program
    })
}
