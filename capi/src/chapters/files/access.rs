//! Reading and writing: blocking, nonblocking and split.

use std::collections::HashMap;
use std::sync::Arc;

use weft_comm::file::{Access, Memory, Party, Position};
use weft_comm::{Data, Result};

use super::stored::stored_type;
use crate::abi::Abi;
use crate::check::{FileData, RequestOut, StatusOut};
use crate::objects::File;
use crate::objects::datareps::{Callbacks, Converting, Datarep};
use crate::objects::datatypes::{Definition, Pin};

pub fn run<A: Abi>(
    file: &File,
    data: FileData,
    status: StatusOut<A>,
    position: Position,
    party: Party,
) -> Result<()> {
    status.finish(file.run(access::<A>(file, data, position, party)))
}

pub fn run_at<A: Abi>(
    file: &File,
    offset: i64,
    data: FileData,
    status: StatusOut<A>,
    party: Party,
) -> Result<()> {
    run(file, data, status, Position::At(offset), party)
}

pub fn start<A: Abi>(
    file: &File,
    data: FileData,
    request: RequestOut<A>,
    position: Position,
    party: Party,
) -> Result<()> {
    request.set(file.start(access::<A>(file, data, position, party))?, file.subject())
}

pub fn start_at<A: Abi>(
    file: &File,
    offset: i64,
    data: FileData,
    request: RequestOut<A>,
    party: Party,
) -> Result<()> {
    start(file, data, request, Position::At(offset), party)
}

pub fn begin<A: Abi>(
    file: &File,
    data: FileData,
    position: Position,
    call: &'static str,
) -> Result<()> {
    file.begin_split(access::<A>(file, data, position, Party::All), call)
}

pub fn begin_at<A: Abi>(
    file: &File,
    offset: i64,
    data: FileData,
    call: &'static str,
) -> Result<()> {
    begin::<A>(file, data, Position::At(offset), call)
}

pub fn end<A: Abi, Address>(
    file: &File,
    _: Address,
    status: StatusOut<A>,
    call: &'static str,
) -> Result<()> {
    status.finish(file.end_split(call)?)
}

fn access<A: Abi>(file: &File, data: FileData, position: Position, party: Party) -> Access {
    if matches!(position, Position::Shared) {
        file.settle_shared_pointer();
    }
    Access { direction: data.direction, party, position, memory: memory::<A>(file, data) }
}

fn memory<A: Abi>(file: &File, FileData { direction, data, datatype }: FileData) -> Result<Memory> {
    match file.datarep::<A>()? {
        Datarep::Standard(format) => Ok(Memory::new(data?, format)),
        Datarep::Registered(callbacks) => match callbacks.converter(direction) {
            Some(_) => converted(data?, Pin::new(datatype), callbacks),
            None => Ok(Memory::Plain(data?.buffer())),
        },
    }
}

fn converted<A: Abi>(data: Data, datatype: Pin<A>, callbacks: Arc<Callbacks<A>>) -> Result<Memory> {
    let definition = Definition::find::<A>(datatype.handle()).expect("it is pinned");
    let mut sizes = HashMap::new();
    let stored = stored_type::<A>(&definition, |basic| {
        callbacks.size_of(basic).inspect(|&size| _ = sizes.insert(basic, size))
    })?;
    let stored_bytes = stored.size().saturating_mul(data.count());
    Ok(Memory::Converted(Box::new(Converting { callbacks, data, datatype, sizes, stored_bytes })))
}
