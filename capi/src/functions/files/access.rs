//! Reading and writing: blocking, nonblocking and split.

use std::collections::HashMap;
use std::sync::Arc;

use weft_comm::{Data, Result, error};
use weft_io::{Coordination, FileAccess, Position, UserBuffer};

use super::stored::stored_type;
use crate::arguments::{FileData, RequestOut, StatusOut};
use crate::objects::File;
use crate::objects::datareps::{Converting, Datarep, DatarepCallbacks};
use crate::objects::datatypes::{DatatypeRef, TypeDefinition};

pub fn run(
    file: &File,
    data: FileData,
    status: StatusOut,
    position: Position,
    coordination: Coordination,
) -> Result<()> {
    status.finish(file.run(access(file, data, position, coordination)))
}

pub fn run_at(
    file: &File,
    offset: i64,
    data: FileData,
    status: StatusOut,
    coordination: Coordination,
) -> Result<()> {
    run(file, data, status, Position::At(offset), coordination)
}

pub fn start(
    file: &File,
    data: FileData,
    request: RequestOut,
    position: Position,
    coordination: Coordination,
) -> Result<()> {
    request.set(file.start(access(file, data, position, coordination))?, file.error_target())
}

pub fn start_at(
    file: &File,
    offset: i64,
    data: FileData,
    request: RequestOut,
    coordination: Coordination,
) -> Result<()> {
    start(file, data, request, Position::At(offset), coordination)
}

pub fn begin(file: &File, data: FileData, position: Position, call: &'static str) -> Result<()> {
    file.begin_split(access(file, data, position, Coordination::Collective), call)
}

pub fn begin_at(file: &File, offset: i64, data: FileData, call: &'static str) -> Result<()> {
    begin(file, data, Position::At(offset), call)
}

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
        file.settle_shared_pointer();
    }
    FileAccess { direction: data.direction, coordination, position, memory: memory(file, data) }
}

fn memory(file: &File, FileData { direction, data, datatype }: FileData) -> Result<UserBuffer> {
    match file.datarep()? {
        Datarep::Standard(format) => Ok(UserBuffer::new(data?, format)),
        Datarep::Registered(callbacks) => match callbacks.converter(direction) {
            Some(_) => converted(data?, DatatypeRef::new(datatype), callbacks),
            None => Ok(UserBuffer::Plain(data?.buffer())),
        },
    }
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
    Ok(UserBuffer::Converted(Box::new(Converting {
        callbacks,
        data,
        datatype,
        sizes,
        stored_bytes,
    })))
}
