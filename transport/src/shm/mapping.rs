//! Zeroed memory that other processes of this host may map too, for the layers above to lay out.

use std::io;
use std::os::unix::fs::FileExt;
use std::sync::Arc;
use std::time::Duration;

use memmap2::{Advice, MmapOptions, MmapRaw};
use serde::{Deserialize, Serialize};

use super::broker::{Broker, Export, FileHandle, FileRequest, failure};
use super::segment::memory_file;
use crate::{Error, Result};

/// How often a process that waits for a peer's memory asks whether that peer still lives.
const LIVENESS_INTERVAL: Duration = Duration::from_millis(100);

/// Page-aligned memory, which lasts until the last process that maps it has dropped it.
pub struct Mapping(MmapRaw);

/// How another process maps a [`Mapping`].
#[derive(Clone, Copy, Serialize, Deserialize)]
pub struct MappingHandle {
    handle: FileHandle,
    len: usize,
    /// Follows the memory in the file, and proves that the right file was opened.
    secret: [u8; 8],
}

impl Mapping {
    /// Memory for this process alone.
    pub fn private(len: usize) -> io::Result<Self> {
        Ok(Self(MmapOptions::new().len(len).map_anon()?.into()))
    }

    /// Memory that others can [`attach`](Self::attach) for as long as the export is kept.
    pub fn shared(broker: &Broker, len: usize) -> io::Result<(Self, MappingHandle, Export)> {
        // The kernel accepts a memory file of any size, so a private mapping tests whether `len` is possible.
        drop(Self::private(len)?);
        let secret = getrandom::u64()?.to_ne_bytes();
        let export = broker.export(Arc::new(memory_file("weft-shared", len + secret.len())?))?;
        export.file().write_all_at(&secret, len as u64)?;
        let handle = MappingHandle { handle: export.handle(), len, secret };
        Ok((Self(MmapOptions::new().len(len).map_raw(export.file())?), handle, export))
    }

    /// Maps another process's memory. The call waits for a suspended owner, unless `is_lost` says that it has died.
    pub fn attach(
        broker: &Broker,
        MappingHandle { handle, len, secret }: MappingHandle,
        is_lost: impl Fn() -> bool,
    ) -> Result<Self> {
        let mut request = FileRequest::new(broker, handle);
        let file = loop {
            match request.wait(LIVENESS_INTERVAL)? {
                Some(file) => break file,
                None if is_lost() => return Err(Error::Ended),
                None => {}
            }
        };
        let mut found = [0; 8];
        file.read_exact_at(&mut found, len as u64).map_err(failure)?;
        if found != secret {
            return Err(failure(io::Error::other("it belongs to another process")));
        }
        MmapOptions::new().len(len).map_raw(&file).map(Self).map_err(failure)
    }

    /// Keeps the memory out of core dumps, which would otherwise allocate every page of it.
    pub fn leave_out_of_dumps(&self) {
        _ = self.0.advise(Advice::DontDump);
    }

    /// How long the memory is.
    pub fn bytes(&self) -> usize {
        self.0.len()
    }

    /// The memory's first byte.
    #[inline]
    pub fn start(&self) -> *mut u8 {
        self.0.as_mut_ptr()
    }
}
