//! One rank's descriptor of a file.

use std::fs::{File, Metadata, OpenOptions};
use std::io;
use std::ops::Range;
use std::os::fd::AsRawFd;
use std::os::unix::fs::FileExt;
use std::path::{Path, PathBuf};
use std::sync::atomic::AtomicBool;
use std::sync::atomic::Ordering::Relaxed;

use parking_lot::{Mutex, MutexGuard};
use weft_core::Result;

use super::fault::fault;
use super::{Direction, Mode};

/// Its calls move all that they are asked to, and its errors name the path.
pub struct Storage {
    file: File,
    path: PathBuf,
    /// Whether it was changed since the last sync.
    is_dirty: AtomicBool,
    /// A lock belongs to the descriptor, and so does not keep this rank's threads apart.
    turn_to_lock: Mutex<()>,
}

/// Some bytes that no one else locks to write, until it is dropped.
pub struct Lock<'a> {
    storage: &'a Storage,
    bytes: Range<u64>,
    _turn: MutexGuard<'a, ()>,
}

impl Storage {
    pub fn open(path: &Path, mode: Mode) -> Result<Self> {
        let mut options = OpenOptions::new();
        options.read(mode.reads).write(mode.writes).truncate(mode.truncates);
        options.create(mode.creates).create_new(mode.creates && mode.is_exclusive);
        Self::open_with(path, &options)
    }

    pub fn open_with(path: &Path, options: &OpenOptions) -> Result<Self> {
        let file = options.open(path).and_then(|file| match file.metadata()?.is_dir() {
            true => Err(io::Error::from_raw_os_error(libc::EISDIR)),
            false => Ok(file),
        });
        Ok(Self {
            file: file.map_err(|cause| fault(path, "cannot be opened", &cause))?,
            path: path.into(),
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
            match retry(|| self.file.read_at(&mut to[done..], at)) {
                Ok(0) => break,
                Ok(more) => done += more,
                Err(cause) => {
                    return Err(fault(&self.path, format!("cannot be read at byte {at}"), &cause));
                }
            }
        }
        Ok(done)
    }

    pub fn write(&self, offset: u64, from: &[u8]) -> Result<()> {
        let written = self.file.write_all_at(from, offset);
        self.is_dirty.store(true, Relaxed);
        written.map_err(|cause| {
            let failed = format!("did not take all of {} bytes at byte {offset}", from.len());
            fault(&self.path, failed, &cause)
        })
    }

    pub fn sync(&self) -> Result<()> {
        if !self.is_dirty.swap(false, Relaxed) {
            return Ok(());
        }
        match self.file.sync_data() {
            // A device such as /dev/null has nothing to put on a disk.
            Err(cause) if cause.raw_os_error() != Some(libc::EINVAL) => {
                Err(fault(&self.path, "cannot be put on the disk", &cause))
            }
            _ => Ok(()),
        }
    }

    pub fn size(&self) -> Result<u64> {
        self.metadata().map(|it| it.len())
    }

    /// Where reads end. A device does not say.
    pub fn end(&self) -> Result<Option<u64>> {
        self.metadata().map(|it| it.is_file().then_some(it.len()))
    }

    pub fn set_size(&self, bytes: u64) -> Result<()> {
        self.is_dirty.store(true, Relaxed);
        (self.file.set_len(bytes))
            .map_err(|cause| fault(&self.path, format!("cannot be given {bytes} bytes"), &cause))
    }

    pub fn preallocate(&self, bytes: u64) -> Result<()> {
        if bytes == 0 {
            return Ok(());
        }
        self.is_dirty.store(true, Relaxed);
        // SAFETY: the descriptor is open, and no memory is passed. Unlike the bare system call, this
        // one also serves on the file systems that cannot reserve room without writing it.
        let reserve = || unsafe { libc::posix_fallocate(self.file.as_raw_fd(), 0, bytes as i64) };
        retry(|| match reserve() {
            0 => Ok(()),
            code => Err(io::Error::from_raw_os_error(code)),
        })
        .map_err(|cause| fault(&self.path, format!("cannot reserve {bytes} bytes"), &cause))
    }

    /// Waits for `bytes`, which are not none. The holder must not wait for any other rank.
    pub fn lock(&self, bytes: Range<u64>, direction: Direction) -> Result<Lock<'_>> {
        let turn = self.turn_to_lock.lock();
        let kind = if direction == Direction::Read { libc::F_RDLCK } else { libc::F_WRLCK };
        self.set_lock(&bytes, kind).map_err(|it| fault(&self.path, "cannot be locked", &it))?;
        Ok(Lock { storage: self, bytes, _turn: turn })
    }

    /// The lock is that of the open file description, since a classic one belongs to the process,
    /// which may hold several ranks.
    fn set_lock(&self, bytes: &Range<u64>, kind: libc::c_int) -> io::Result<()> {
        let lock = libc::flock {
            l_type: kind as libc::c_short,
            l_whence: libc::SEEK_SET as libc::c_short,
            l_start: bytes.start.cast_signed(),
            l_len: (bytes.end - bytes.start).cast_signed(),
            l_pid: 0,
        };
        // SAFETY: the descriptor is open, and this command reads one `flock`.
        let set = || unsafe { libc::fcntl(self.file.as_raw_fd(), libc::F_OFD_SETLKW, &lock) };
        retry(|| if set() == 0 { Ok(()) } else { Err(io::Error::last_os_error()) })
    }

    fn metadata(&self) -> Result<Metadata> {
        self.file.metadata().map_err(|cause| fault(&self.path, "cannot be measured", &cause))
    }
}

impl Drop for Lock<'_> {
    fn drop(&mut self) {
        if let Err(cause) = self.storage.set_lock(&self.bytes, libc::F_UNLCK) {
            tracing::warn!("{}", fault(&self.storage.path, "cannot be unlocked", &cause));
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
