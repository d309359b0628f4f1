//! One rank moves its own bytes, with a system call for each run that has no gap.

use std::ops::{ControlFlow, Range};

use weft_core::{Buffer, Result};

use crate::IoDirection;
use crate::storage::Storage;
use crate::view::Region;

/// Memory that has gaps passes through a copy of this size.
const BATCH_BYTES: usize = 4 << 20;

/// Moves `bytes` from or to `region`, which is as long. Returns how many it moved, which is fewer
/// only if a read meets the end of the file.
pub fn transfer(
    storage: &Storage,
    direction: IoDirection,
    region: &Region,
    bytes: &Buffer,
) -> Result<usize> {
    let mut copy = Vec::new();
    for start in (0..bytes.len()).step_by(BATCH_BYTES) {
        let batch = start..bytes.len().min(start + BATCH_BYTES);
        let (region, bytes) = (region.part(batch.clone()), bytes.slice(batch));
        match direction {
            IoDirection::Write => write(storage, &region, &bytes, &mut copy)?,
            IoDirection::Read => match read(storage, &region, &bytes, &mut copy)? {
                len if len < bytes.len() => return Ok(start + len),
                _ => {}
            },
        }
    }
    Ok(bytes.len())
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
