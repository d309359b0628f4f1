//! Reading and writing: blocking, nonblocking and split.

use std::collections::HashMap;
use std::sync::Arc;

use weft_comm::{Data, Result, error};
use weft_io::{Coordination, FileAccess, Position, UserBuffer};

use super::stored::stored_type;
use crate::arguments::{FileData, RequestOut, StatusOut};
use crate::objects::File;
use crate::objects::datareps::{Datarep, DatarepCallbacks, UserConversion};
use crate::objects::datatypes::{DatatypeRef, TypeDefinition};

/// Implements `MPI_File_read`, `MPI_File_read_c`, `MPI_File_read_shared`, `MPI_File_read_shared_c`,
/// `MPI_File_read_all`, `MPI_File_read_all_c`, `MPI_File_read_ordered`, `MPI_File_read_ordered_c`,
/// `MPI_File_write`, `MPI_File_write_c`, `MPI_File_write_shared`, `MPI_File_write_shared_c`, `MPI_File_write_all`,
/// `MPI_File_write_all_c`, `MPI_File_write_ordered` and `MPI_File_write_ordered_c`.
pub fn run(
    file: &File,
    data: FileData,
    status: StatusOut,
    position: Position,
    coordination: Coordination,
) -> Result<()> {
    status.finish(file.run(access(file, data, position, coordination)))
}

/// Implements `MPI_File_read_at`, `MPI_File_read_at_c`, `MPI_File_read_at_all`, `MPI_File_read_at_all_c`,
/// `MPI_File_write_at`, `MPI_File_write_at_c`, `MPI_File_write_at_all` and `MPI_File_write_at_all_c`.
pub fn run_at(
    file: &File,
    offset: i64,
    data: FileData,
    status: StatusOut,
    coordination: Coordination,
) -> Result<()> {
    run(file, data, status, Position::At(offset), coordination)
}

/// Implements `MPI_File_iread`, `MPI_File_iread_c`, `MPI_File_iread_shared`, `MPI_File_iread_shared_c`,
/// `MPI_File_iread_all`, `MPI_File_iread_all_c`, `MPI_File_iwrite`, `MPI_File_iwrite_c`, `MPI_File_iwrite_shared`,
/// `MPI_File_iwrite_shared_c`, `MPI_File_iwrite_all` and `MPI_File_iwrite_all_c`.
pub fn start(
    file: &File,
    data: FileData,
    request: RequestOut,
    position: Position,
    coordination: Coordination,
) -> Result<()> {
    request.set(file.start(access(file, data, position, coordination))?, file.error_target())
}

/// Implements `MPI_File_iread_at`, `MPI_File_iread_at_c`, `MPI_File_iread_at_all`, `MPI_File_iread_at_all_c`,
/// `MPI_File_iwrite_at`, `MPI_File_iwrite_at_c`, `MPI_File_iwrite_at_all` and `MPI_File_iwrite_at_all_c`.
pub fn start_at(
    file: &File,
    offset: i64,
    data: FileData,
    request: RequestOut,
    coordination: Coordination,
) -> Result<()> {
    start(file, data, request, Position::At(offset), coordination)
}

/// Implements `MPI_File_read_all_begin`, `MPI_File_read_all_begin_c`, `MPI_File_read_ordered_begin`,
/// `MPI_File_read_ordered_begin_c`, `MPI_File_write_all_begin`, `MPI_File_write_all_begin_c`,
/// `MPI_File_write_ordered_begin` and `MPI_File_write_ordered_begin_c`.
pub fn begin(file: &File, data: FileData, position: Position, call: &'static str) -> Result<()> {
    file.begin_split(access(file, data, position, Coordination::Collective), call)
}

/// Implements `MPI_File_read_at_all_begin`, `MPI_File_read_at_all_begin_c`, `MPI_File_write_at_all_begin` and
/// `MPI_File_write_at_all_begin_c`.
pub fn begin_at(file: &File, offset: i64, data: FileData, call: &'static str) -> Result<()> {
    begin(file, data, Position::At(offset), call)
}

/// Implements `MPI_File_read_all_end`, `MPI_File_read_at_all_end`, `MPI_File_read_ordered_end`,
/// `MPI_File_write_all_end`, `MPI_File_write_at_all_end` and `MPI_File_write_ordered_end`.
pub fn end<Address>(file: &File, _: Address, status: StatusOut, call: &'static str) -> Result<()> {
    status.finish(file.end_split(call)?)
}

fn access(
    file: &File,
    data: FileData,
    position: Position,
    coordination: Coordination,
) -> FileAccess {
    if matches!(position, Position::Shared) {
        file.wait_for_shared_pointer();
    }
    FileAccess { direction: data.direction, coordination, position, memory: memory(file, data) }
}

fn memory(file: &File, FileData { direction, data, datatype }: FileData) -> Result<UserBuffer> {
    if let (Ok(data), true) = (&data, file.comm().is_checked()) {
        check_type(file, data)?;
    }
    match file.datarep()? {
        Datarep::Standard(format) => UserBuffer::new(data?, format),
        Datarep::Registered(callbacks) => match callbacks.converter(direction) {
            Some(_) => converted(data?, DatatypeRef::new(datatype), callbacks),
            None => UserBuffer::new(data?, weft_comm::datatype::Representation::NATIVE),
        },
    }
}

/// The check that `WEFT_CHECK` makes of a buffer: it consists of the view's etype.
#[cold]
fn check_type(file: &File, data: &Data) -> Result<()> {
    let etype = Arc::clone(&file.view_arguments.lock().etype);
    let Some([ours, theirs]) = data.datatype().clash_with(data.count(), &etype, usize::MAX) else {
        return Ok(());
    };
    let remedy = "pass a datatype that is made of the view's etype";
    let finding = error!(Type, "the buffer has {ours}, but the view has {theirs}: {remedy}");
    let (runtime, findings) = (file.comm().runtime(), file.comm().runtime().findings());
    // A file's errors are returned by default, and a program that ignored this one would lose its data.
    findings.judge(finding).map_err(|error| {
        let error = error.at(runtime.rank(), weft_comm::calls::current());
        runtime.stop_for(error!(Type, "{error}{}", findings.origin_of(findings.site())))
    })
}

fn converted(
    data: Data,
    datatype: DatatypeRef,
    callbacks: Arc<DatarepCallbacks>,
) -> Result<UserBuffer> {
    let definition = TypeDefinition::find(datatype.handle()).expect("it is pinned");
    if definition.contents().is_some_and(|it| it.is_section) {
        return Err(error!(
            Buffer,
            "buf is an array section with gaps, which the datarep's conversion function would not expect: pass a \
             contiguous array"
        ));
    }
    let mut sizes = HashMap::new();
    let stored = stored_type(&definition, |basic| {
        callbacks.size_of(basic).inspect(|&size| _ = sizes.insert(basic, size))
    })?;
    let stored_bytes = stored.size().saturating_mul(data.count());
    Ok(UserBuffer::Converted(Box::new(UserConversion {
        callbacks,
        data,
        datatype,
        sizes,
        stored_bytes,
    })))
}
