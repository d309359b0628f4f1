//! One rank's descriptor of a file.

use std::fs::{File, OpenOptions};
use std::io;
use std::ops::Range;
use std::os::fd::AsRawFd;
use std::os::unix::fs::{MetadataExt, OpenOptionsExt};
use std::path::{Path, PathBuf};
use std::sync::Arc;
use std::sync::atomic::AtomicBool;
use std::sync::atomic::Ordering::Relaxed;

use parking_lot::{Mutex, MutexGuard};
use rustix::fs::{FallocateFlags, fallocate};
use weft_core::Result;

use crate::cache::Cache;
use crate::errors::file_error;
use crate::file_system::{
    current_size, is_incoherent, is_on_lustre, revalidate_path, suits_mapping,
};
use crate::mapped::Window;
use crate::striping::DELAY_LAYOUT;
use crate::{AccessMode, IoDirection, Striping};

/// Where space can be reserved only by writing it, the writes have this size.
const FILL_BYTES: u64 = 4 << 20;

/// An open descriptor. Its reads and writes are never partial, and its errors name the path.
pub struct Storage {
    file: Arc<File>,
    path: PathBuf,
    cache: Cache,
    /// Present if short pieces may be written through a mapping.
    window: Option<Mutex<Window>>,
    is_regular: bool,
    is_local: bool,
    is_readable: bool,
    /// Whether this rank has changed the file since the last sync.
    is_dirty: AtomicBool,
    /// Keeps this rank's threads apart, which the kernel's lock does not, since it belongs to the
    /// descriptor.
    turn_to_lock: Mutex<()>,
}

/// The kernel's lock of a byte range, which is released on drop.
pub struct KernelLock<'a> {
    storage: &'a Storage,
    bytes: Range<u64>,
    _turn: MutexGuard<'a, ()>,
}

impl Storage {
    pub fn open(
        path: &Path,
        (mode, striping): (AccessMode, Striping),
        open: impl FnOnce(&OpenOptions) -> io::Result<Arc<File>>,
    ) -> Result<Self> {
        let mut options = OpenOptions::new();
        options.read(mode.reads).write(mode.writes).truncate(mode.truncates);
        options.create(mode.creates).create_new(mode.creates && mode.is_exclusive);
        let sets_stripes = mode.creates && striping != Striping::default();
        if sets_stripes {
            options.custom_flags(DELAY_LAYOUT);
        }
        revalidate_path(path);
        let opened = open(&options).and_then(|file| {
            if sets_stripes
                && is_on_lustre(&file)
                && let Err(cause) = striping.request(&file)
            {
                weft_log::info!("{} has not got the stripes of its hints: {cause}", path.display());
            }
            Self::new(file, path, mode)
        });
        opened.map_err(|cause| file_error(path, "cannot be opened", &cause))
    }

    fn new(file: Arc<File>, path: &Path, mode: AccessMode) -> io::Result<Self> {
        let kind = file.metadata()?.file_type();
        if kind.is_dir() {
            return Err(io::Error::from_raw_os_error(libc::EISDIR));
        }
        let cache = match kind.is_file() && !mode.is_unique && is_incoherent(&file) {
            true => Cache::distrusted(&file, mode.writes)?,
            false => Cache::trusted(),
        };
        let is_local = kind.is_file() && suits_mapping(&file);
        Ok(Self {
            window: (is_local && mode.writes).then(Mutex::default),
            is_local,
            file,
            path: path.into(),
            cache,
            is_regular: kind.is_file(),
            is_readable: mode.reads,
            is_dirty: AtomicBool::new(false),
            turn_to_lock: Mutex::new(()),
        })
    }

    pub fn path(&self) -> &Path {
        &self.path
    }

    /// Returns how many bytes it read, which are fewer only at the end of the file.
    pub fn read(&self, offset: u64, to: &mut [u8]) -> Result<usize> {
        let mut done = 0;
        while done < to.len() {
            let at = offset + done as u64;
            match retry(|| self.cache.read(&self.file, at, &mut to[done..])) {
                Ok(0) => break,
                Ok(more) => done += more,
                Err(cause) => {
                    return Err(file_error(
                        &self.path,
                        format!("cannot be read at byte {at}"),
                        &cause,
                    ));
                }
            }
        }
        Ok(done)
    }

    pub fn write(&self, offset: u64, from: &[u8]) -> Result<()> {
        let written = self.cache.write(&self.file, offset, from);
        self.is_dirty.store(true, Relaxed);
        written.map_err(|cause| {
            let failed = format!("did not take all of {} bytes at byte {offset}", from.len());
            file_error(&self.path, failed, &cause)
        })
    }

    pub fn striping(&self) -> Option<Striping> {
        is_on_lustre(&self.file).then(|| Striping::of(&self.file))?
    }

    /// Whether the file is known to lie on this host, whose ranks then share its cached pages.
    pub fn is_local(&self) -> bool {
        self.is_local
    }

    pub fn may_map(&self) -> bool {
        self.window.is_some()
    }

    /// Lends `store` the address of the bytes `span`, which lie before the file's end. Returns whether it could.
    pub fn write_mapped(&self, span: Range<u64>, store: impl FnOnce(*mut u8)) -> bool {
        self.is_dirty.store(true, Relaxed);
        self.window
            .as_ref()
            .and_then(|window| window.lock().map(&self.file, span).map(store))
            .is_some()
    }

    pub fn sync(&self) -> Result<()> {
        self.cache.sync(&self.file);
        if !self.is_dirty.swap(false, Relaxed) {
            return Ok(());
        }
        match self.file.sync_data() {
            // A device such as /dev/null has nothing to put on a disk.
            Err(cause) if cause.raw_os_error() != Some(libc::EINVAL) => {
                Err(file_error(&self.path, "cannot be put on the disk", &cause))
            }
            _ => Ok(()),
        }
    }

    pub fn size(&self) -> Result<u64> {
        current_size(&self.file)
            .map_err(|cause| file_error(&self.path, "cannot be measured", &cause))
    }

    /// The file's size, or `None` for a device, which has none.
    pub fn end(&self) -> Result<Option<u64>> {
        self.is_regular.then(|| self.size()).transpose()
    }

    /// Whether it has a size, which is the same for all ranks.
    pub fn has_common_size(&self) -> bool {
        self.is_regular && self.cache.is_trusted()
    }

    /// Called when another rank changes the size.
    pub fn forget_size(&self) {
        self.cache.forget_size();
    }

    pub fn set_size(&self, bytes: u64) -> Result<()> {
        self.is_dirty.store(true, Relaxed);
        (self.file.set_len(bytes)).map_err(|cause| {
            file_error(&self.path, format!("cannot be given {bytes} bytes"), &cause)
        })
    }

    pub fn preallocate(&self, bytes: u64) -> Result<()> {
        if bytes == 0 {
            return Ok(());
        }
        self.is_dirty.store(true, Relaxed);
        match retry(|| Ok(fallocate(&self.file, FallocateFlags::empty(), 0, bytes)?)) {
            Err(cause) if cause.raw_os_error() == Some(libc::EOPNOTSUPP) => self.fill(bytes),
            reserved => reserved.map_err(|cause| {
                file_error(&self.path, format!("cannot reserve {bytes} bytes"), &cause)
            }),
        }
    }

    /// Reserves space by writing it. `posix_fallocate` would write one byte for each block, and
    /// would trust a cached size, past which it would overwrite the data of other hosts.
    fn fill(&self, bytes: u64) -> Result<()> {
        let (size, mut piece) = (self.size()?, Vec::new());
        let has_holes = self.file.metadata().is_ok_and(|it| it.blocks() * 512 < size);
        let first = if has_holes && self.is_readable { 0 } else { size };
        for start in (first..bytes).step_by(FILL_BYTES as usize) {
            piece.clear();
            piece.resize(FILL_BYTES.min(bytes - start) as usize, 0);
            if start < size {
                self.read(start, &mut piece)?;
            }
            self.write(start, &piece)?;
        }
        Ok(())
    }

    /// The device number of the file's mount, or `None` if the mount has no locks.
    pub fn device_with_locks(&self) -> Option<u64> {
        self.lock_command(libc::F_OFD_GETLK, &(0..1), libc::F_RDLCK).ok()?;
        self.file.metadata().ok().map(|it| it.dev())
    }

    /// Waits for a lock of `bytes`, which is not empty. The holder must not wait for any other
    /// rank.
    pub fn lock(&self, bytes: Range<u64>, direction: IoDirection) -> Result<KernelLock<'_>> {
        let turn = self.turn_to_lock.lock();
        let kind = if direction == IoDirection::Read { libc::F_RDLCK } else { libc::F_WRLCK };
        self.lock_command(libc::F_OFD_SETLKW, &bytes, kind)
            .map_err(|it| file_error(&self.path, "cannot be locked", &it))?;
        Ok(KernelLock { storage: self, bytes, _turn: turn })
    }

    /// Uses open file description locks. A classic POSIX lock belongs to the process, which may
    /// hold several ranks.
    fn lock_command(
        &self,
        command: libc::c_int,
        bytes: &Range<u64>,
        kind: libc::c_int,
    ) -> io::Result<()> {
        let mut lock = libc::flock {
            l_type: kind as libc::c_short,
            l_whence: libc::SEEK_SET as libc::c_short,
            l_start: bytes.start.cast_signed(),
            l_len: (bytes.end - bytes.start).cast_signed(),
            l_pid: 0,
        };
        // SAFETY: the descriptor is open, and these commands take one `flock`.
        let mut set = || unsafe { libc::fcntl(self.file.as_raw_fd(), command, &raw mut lock) };
        retry(|| if set() == 0 { Ok(()) } else { Err(io::Error::last_os_error()) })
    }
}

impl Drop for KernelLock<'_> {
    fn drop(&mut self) {
        if let Err(cause) =
            self.storage.lock_command(libc::F_OFD_SETLKW, &self.bytes, libc::F_UNLCK)
        {
            weft_log::warn!("{}", file_error(&self.storage.path, "cannot be unlocked", &cause));
        }
    }
}

/// Makes `call` again for as long as signals interrupt it.
fn retry<T>(mut call: impl FnMut() -> io::Result<T>) -> io::Result<T> {
    loop {
        match call() {
            Err(cause) if cause.kind() == io::ErrorKind::Interrupted => {}
            outcome => return outcome,
        }
    }
}
