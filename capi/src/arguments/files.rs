//! Files, and what only their functions take.

use std::ffi::{OsStr, c_char, c_int, c_void};
use std::mem::transmute;
use std::os::unix::ffi::OsStrExt;
use std::path::Path;
use std::ptr::NonNull;
use std::sync::Arc;

use weft_comm::{Class, Data, Result};
use weft_io::{IoDirection, Whence};

use super::{Arg, Check, Out};
use crate::abi::{Handle, Language, Number, abi};
use crate::error::handlers::Errhandler;
use crate::handles::HandleKind;
use crate::objects::File;
use crate::objects::datareps::{ConversionFn, Converter, DatarepCallbacks, ExtentFn};
use crate::process;

/// The names by which ROMIO's users choose a driver, as in `ufs:/tmp/data`.
const PREFIXES: [&str; 15] = [
    "daos", "gpfs", "hfs", "ime", "lustre", "nfs", "panfs", "pfs", "piofs", "pvfs", "pvfs2",
    "quobyte", "sfs", "ufs", "xfs",
];

/// Drops a driver's prefix, since weft detects the file system itself. Any other colon is part of the path.
fn without_prefix(path: &[u8]) -> &[u8] {
    let is_prefix =
        |name: &[u8]| PREFIXES.iter().any(|it| name.eq_ignore_ascii_case(it.as_bytes()));
    match path.iter().position(|&byte| byte == b':') {
        Some(colon) if is_prefix(&path[..colon]) => &path[colon + 1..],
        _ => path,
    }
}

/// What is read from a file or written to one.
pub struct FileData {
    pub direction: IoDirection,
    /// If the data is wrong, a collective access still goes ahead, to tell the other ranks.
    pub data: Result<Data>,
    /// The handle of the data's type, which a program's conversion function is given.
    pub datatype: usize,
}

#[expect(clippy::undocumented_unsafe_blocks, reason = "each rests on the module's comment")]
impl Check {
    pub fn file(file: Arg<usize>) -> Result<Arc<File>> {
        process::get()?;
        File::find(file.value)
            .ok_or_else(|| file.refuse_handle(Class::File, "MPI_File", "pass an open file"))
    }

    pub fn file_or_null(file: Arg<usize>) -> Result<Option<Arc<File>>> {
        (file.value != abi().FILE_NULL).then(|| Self::file(file)).transpose()
    }

    pub unsafe fn file_inout(file: Arg<*mut usize>) -> Result<(Arc<File>, Out<usize>)> {
        let (handle, variable) = unsafe { Self::inout(file) }?;
        Ok((Self::file(handle)?, variable))
    }

    pub fn file_handler(handler: Arg<Handle>) -> Result<Errhandler> {
        Self::handler_for(handler, HandleKind::File, "MPI_File_create_errhandler")
    }

    pub unsafe fn path<'a>(path: Arg<*const c_char>) -> Result<&'a Path> {
        Ok(OsStr::from_bytes(without_prefix(unsafe { Self::text(path) }?.to_bytes())).as_ref())
    }

    pub fn whence(whence: Arg<c_int>) -> Result<Whence> {
        match whence.value {
            value if value == abi().SEEK_SET => Ok(Whence::Start),
            value if value == abi().SEEK_CUR => Ok(Whence::Current),
            value if value == abi().SEEK_END => Ok(Whence::End),
            _ => Err(whence.refuse(Class::Arg, "use MPI_SEEK_SET, _CUR or _END")),
        }
    }

    pub unsafe fn from_file(
        buf: Arg<*mut c_void>,
        count: Arg<impl Number>,
        datatype: Arg<Handle>,
    ) -> Result<FileData> {
        let data = unsafe { Self::incoming(buf, count, datatype) };
        Ok(FileData { direction: IoDirection::Read, data, datatype: datatype.value.word() })
    }

    pub unsafe fn to_file(
        buf: Arg<*const c_void>,
        count: Arg<impl Number>,
        datatype: Arg<Handle>,
    ) -> Result<FileData> {
        let data = unsafe { Self::outgoing(buf, count, datatype) };
        Ok(FileData { direction: IoDirection::Write, data, datatype: datatype.value.word() })
    }

    pub unsafe fn datarep_fns(
        read: Arg<*mut c_void>,
        write: Arg<*mut c_void>,
        extent: Arg<*mut c_void>,
        extra_state: Arg<*mut c_void>,
    ) -> Result<DatarepCallbacks> {
        unsafe { Self::converters([read, write], Converter::Narrow, extent, extra_state) }
    }

    pub unsafe fn datarep_fns_c(
        read: Arg<*mut c_void>,
        write: Arg<*mut c_void>,
        extent: Arg<*mut c_void>,
        extra_state: Arg<*mut c_void>,
    ) -> Result<DatarepCallbacks> {
        unsafe { Self::converters([read, write], Converter::Wide, extent, extra_state) }
    }

    unsafe fn converters<N>(
        functions: [Arg<*mut c_void>; 2],
        wrap: fn(ConversionFn<N>) -> Converter,
        extent: Arg<*mut c_void>,
        extra_state: Arg<*mut c_void>,
    ) -> Result<DatarepCallbacks> {
        let [read, write] = functions.map(|function| {
            unsafe { transmute::<*mut c_void, Option<ConversionFn<N>>>(function.value) }.map(wrap)
        });
        let extent = unsafe { transmute::<NonNull<c_void>, ExtentFn>(extent.non_null()?) };
        Ok(DatarepCallbacks {
            read,
            write,
            extent,
            extra_state: extra_state.value,
            language: Language::C,
        })
    }
}
