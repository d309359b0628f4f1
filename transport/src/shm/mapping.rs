//! Zeroed memory that other processes of this host may map too, for the layers above to lay out.

use std::fs::File;
use std::io;
use std::os::fd::{AsRawFd, RawFd};
use std::os::unix::fs::FileExt;

use memmap2::{MmapOptions, MmapRaw};
use rustix::fs::{MemfdFlags, Mode, memfd_create};
use serde::{Deserialize, Serialize};

use super::doorbell::open_descriptor_of;

/// Page-aligned memory, which lasts until the last process that maps it has dropped it.
pub struct Mapping(MmapRaw);

/// How another process maps a [`Mapping`].
#[derive(Clone, Copy, Serialize, Deserialize)]
pub struct Invitation {
    pid: u32,
    descriptor: RawFd,
    len: usize,
    /// It follows the memory in the file, and proves that the right one was opened.
    secret: [u8; 8],
}

impl Mapping {
    /// Memory for this process alone.
    pub fn private(len: usize) -> io::Result<Self> {
        Ok(Self(MmapOptions::new().len(len).map_anon()?.into()))
    }

    /// Memory that others can [`attach`](Self::attach) for as long as the file is kept open.
    pub fn shared(len: usize) -> io::Result<(Self, Invitation, File)> {
        // The kernel refuses no size of memory file, but it does one of private memory.
        drop(Self::private(len)?);
        let file = File::from(memfd_create("weft-window", MemfdFlags::CLOEXEC)?);
        rustix::fs::fchmod(&file, Mode::RUSR | Mode::WUSR)?;
        let secret = getrandom::u64()?.to_ne_bytes();
        file.write_all_at(&secret, len as u64)?;
        let invitation =
            Invitation { pid: std::process::id(), descriptor: file.as_raw_fd(), len, secret };
        Ok((Self(MmapOptions::new().len(len).map_raw(&file)?), invitation, file))
    }

    /// Maps another process's memory.
    pub fn attach(Invitation { pid, descriptor, len, secret }: Invitation) -> io::Result<Self> {
        let (file, mut found) = (open_descriptor_of(pid, descriptor)?, [0; 8]);
        file.read_exact_at(&mut found, len as u64)?;
        if found != secret {
            return Err(io::Error::other("it belongs to another process"));
        }
        MmapOptions::new().len(len).map_raw(&file).map(Self)
    }

    /// Its first byte.
    pub fn start(&self) -> *mut u8 {
        self.0.as_mut_ptr()
    }
}
