//! One rank moves its own bytes. A run that has no gap takes a system call, unless the runs are short and close together.
//! A read then *sieves* them from one long read, and a write to a local file stores them in a mapping.

use std::ops::{ControlFlow, Range};

use weft_core::{Buffer, Result};

use crate::IoDirection;
use crate::storage::Storage;
use crate::view::Region;

/// Memory that has gaps passes through a copy of this size.
const BATCH_BYTES: usize = 4 << 20;
/// Reading across a gap of this size costs about as much as one more system call.
pub const LONGEST_GAP_TO_READ: usize = 8 << 10;
/// Every page of a mapped span is written to the disk, so the mean gap must be well under a page.
const LONGEST_GAP_TO_MAP: u64 = 2 << 10;
/// Close runs are taken in spans of up to this size, which stay in a core's own cache.
const SPAN_BYTES: u64 = 256 << 10;

/// Moves `bytes` from or to `region`, which is as long. Returns how many it moved, which is fewer
/// only if a read meets the end of the file.
pub fn transfer(
    storage: &Storage,
    direction: IoDirection,
    region: &Region,
    bytes: &Buffer,
) -> Result<usize> {
    let (mut copy, mut start, ascends) = (Vec::new(), 0, region.ascends());
    let longest_gap = match direction {
        IoDirection::Read => ascends.then_some(LONGEST_GAP_TO_READ as u64),
        IoDirection::Write => storage.may_map().then_some(LONGEST_GAP_TO_MAP),
    };
    while start < bytes.len() {
        let batch = region.part(start..bytes.len().min(start + BATCH_BYTES));
        let close = longest_gap.filter(|_| batch.has_gaps()).and_then(|longest_gap| {
            let close = batch.part(0..batch.bytes_before(batch.offset_of(0) + SPAN_BYTES));
            close.is_dense(longest_gap).then_some(close)
        });
        let (is_close, region) = (close.is_some(), close.unwrap_or(batch));
        let bytes = bytes.slice(start..start + region.len());
        let moved = match (direction, is_close) {
            (IoDirection::Read, true) => sieve(storage, &region, &bytes, &mut copy)?,
            (IoDirection::Read, false) => read(storage, &region, &bytes, &mut copy)?,
            (IoDirection::Write, true) if store(storage, &region, &bytes)? => bytes.len(),
            (IoDirection::Write, _) => {
                write(storage, &region, &bytes, &mut copy).map(|()| bytes.len())?
            }
        };
        start += moved;
        if moved < bytes.len() {
            break;
        }
    }
    Ok(start)
}

fn sieve(storage: &Storage, region: &Region, bytes: &Buffer, copy: &mut Vec<u8>) -> Result<usize> {
    let span = region.span();
    copy.resize(copy.len().max((span.end - span.start) as usize), 0);
    let end = span.start
        + storage.read(span.start, &mut copy[..(span.end - span.start) as usize])? as u64;
    // SAFETY: the copy is as long as the span, and outlives the buffer.
    let found = unsafe { region.within(copy.as_mut_ptr()) }.slice(0..region.bytes_before(end));
    bytes.copy_from(&found);
    Ok(found.len())
}

/// Returns false if the file cannot be mapped.
fn store(storage: &Storage, region: &Region, bytes: &Buffer) -> Result<bool> {
    // A store does not make the file longer, or change its time.
    let (span, mut last) = (region.span(), [0]);
    bytes.read(bytes.len() - 1, &mut last);
    storage.write(span.end - 1, &last)?;
    // SAFETY: the span is mapped during the call, and MPI lets nobody else use the region's bytes meanwhile.
    Ok(storage.write_mapped(span, |start| unsafe { region.within(start) }.copy_from(bytes)))
}

fn write(storage: &Storage, region: &Region, bytes: &Buffer, copy: &mut Vec<u8>) -> Result<()> {
    let from = match bytes.memory() {
        // SAFETY: whoever made the buffer vouched for its memory.
        Some(memory) => unsafe { &*memory },
        None => {
            copy.resize(bytes.len(), 0);
            bytes.read(0, copy);
            copy
        }
    };
    let write_run = |offset, run: Range<usize>| {
        storage.write(offset, &from[run]).map_or_else(ControlFlow::Break, ControlFlow::Continue)
    };
    region.try_for_each_run(write_run).break_value().map_or(Ok(()), Err)
}

fn read(storage: &Storage, region: &Region, bytes: &Buffer, copy: &mut Vec<u8>) -> Result<usize> {
    match bytes.memory() {
        // SAFETY: whoever made the buffer vouched for its memory, and for a read it is writable.
        Some(memory) => read_runs(storage, region, unsafe { &mut *memory }),
        None => {
            copy.resize(bytes.len(), 0);
            read_runs(storage, region, copy).inspect(|&len| bytes.write(0, &copy[..len]))
        }
    }
}

fn read_runs(storage: &Storage, region: &Region, to: &mut [u8]) -> Result<usize> {
    let read_run = |offset, run: Range<usize>| match storage.read(offset, &mut to[run.clone()]) {
        Ok(len) if len == run.len() => ControlFlow::Continue(()),
        last => ControlFlow::Break(last.map(|len| run.start + len)),
    };
    region.try_for_each_run(read_run).break_value().unwrap_or(Ok(region.len()))
}
