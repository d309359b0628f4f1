//! MPI-IO: files that the ranks of a communicator open together, over POSIX reads and writes.
//!
//! The `async` calls are collective, unless a [`FileAccess`] says otherwise. If one fails on any
//! rank, it fails on all. Each takes its place in the order of calls in its first poll, so later
//! calls may start before it has ended.

mod access;
mod agreement;
mod atomic;
mod cache;
mod closing;
mod collective;
mod errors;
mod file_system;
mod hints;
mod independent;
mod info;
mod mapped;
mod memory;
mod mode;
mod pending;
mod pointers;
mod range_locks;
mod server;
mod shared_pointer;
mod storage;
mod striping;
mod two_phase;
mod view;

use std::fs::OpenOptions;
use std::path::{Path, PathBuf};
use std::sync::Arc;
use std::sync::atomic::AtomicBool;

use parking_lot::Mutex;
use weft_collectives::Coll;
use weft_core::{Result, error};

pub use self::access::{Coordination, FileAccess, IoDirection, Position};
use self::agreement::{FileCall, agree_on, begin_call, no_values, require_same, summarize_or_fail};
use self::atomic::LockProvider;
use self::hints::Aggregators;
pub use self::hints::Hints;
pub use self::memory::{Conversion, UserBuffer};
pub use self::mode::AccessMode;
use self::pending::PendingAccesses;
pub use self::pointers::Whence;
use self::server::FileServer;
use self::shared_pointer::{MappedCounter, SharedPointer};
use self::storage::Storage;
pub use self::striping::Striping;
pub use self::view::View;
use weft_comm::Comm;
use weft_comm::summary::Common;

/// An open file. A clone is another handle of the same file.
#[derive(Clone)]
pub struct File(Arc<Shared>);

struct Shared {
    /// A duplicate of the program's communicator, which carries only this file's messages.
    comm: Comm,
    storage: Storage,
    /// Still names the file after the program has changed its directory.
    absolute_path: PathBuf,
    mode: AccessMode,
    aggregators: Aggregators,
    hints: Mutex<Hints>,
    /// Whether all ranks are on one host, and reach each other by shared memory.
    is_on_one_host: bool,
    /// Present in atomic mode.
    lock_provider: Mutex<Option<LockProvider>>,
    server: FileServer,
    is_closed: AtomicBool,
    cursor: Mutex<Cursor>,
    shared_pointer: SharedPointer,
    pending: PendingAccesses,
}

/// This rank's view, and its individual file pointer into that view.
struct Cursor {
    view: View,
    position: i64,
}

impl File {
    /// Opens the file at `path` on all ranks of `comm`, which pass the same `mode`. A new file gets the `striping`
    /// of rank 0, if its file system has stripes.
    pub async fn open(
        comm: &Comm,
        path: &Path,
        mode: AccessMode,
        striping: Striping,
    ) -> Result<Self> {
        Self::open_by(comm, path, (mode, striping), |options| options.open(path).map(Arc::new))
            .await
    }

    /// As [`open`](Self::open), with the descriptor that `open` gives. Simulated ranks can thus share one,
    /// where they outnumber the descriptors that their process may have.
    pub async fn open_by(
        comm: &Comm,
        path: &Path,
        (mode, striping): (AccessMode, Striping),
        open: impl Fn(&OpenOptions) -> std::io::Result<Arc<std::fs::File>>,
    ) -> Result<Self> {
        comm.require_one_group()?;
        let comm = comm.dup();
        let coll = comm.next_coll();
        let checked = mode.check().map(|()| Common::new(comm.rank(), mode.to_word()));
        let modes = begin_call(&coll, FileCall::Open, checked, Common::merge).await?;
        require_same(modes, "the mode of opening")?;

        // Rank 0 opens the file first, so that the file is created and emptied just once.
        let mode = AccessMode { is_unique: mode.is_unique && comm.size() == 1, ..mode };
        let first =
            (comm.rank() == 0).then(|| Storage::open(path, (mode, striping), &open)).transpose();
        let first = agree_on(&coll, first).await?;
        let storage = first
            .map_or_else(|| Storage::open(path, (mode.for_other_ranks(), striping), &open), Ok);

        let shares_memory = comm.worker().with(|engine| engine.shares_memory());
        let host = Common::new(comm.rank(), shares_memory.then(|| comm.host_id()));
        let size = storage
            .as_ref()
            .map_err(Clone::clone)
            .and_then(|it| if mode.starts_at_end && comm.rank() == 0 { it.size() } else { Ok(0) });
        let found = storage.as_ref().ok().filter(|_| comm.rank() == 0).and_then(Storage::striping);
        let striping = found.unwrap_or(striping);
        let mine = size
            .map(|size| ((size.cast_signed(), striping), host, Aggregators::of_rank(comm.team())));
        let ((position, striping), host, aggregators) =
            summarize_or_fail(&coll, mine, |a, b| (a.0, a.1.merge(b.1), a.2.merge(b.2))).await?;

        let is_alone = comm.size() == 1;
        let is_on_one_host = is_alone || host.value().flatten().is_some();
        let counter =
            if is_on_one_host && !is_alone { MappedCounter::new(&comm).await } else { None };
        let server = FileServer::new(&comm);
        if counter.is_none() {
            agree_on(&coll, server.start()).await?;
        }
        Ok(Self(Arc::new(Shared {
            storage: storage?,
            absolute_path: std::path::absolute(path).unwrap_or_else(|_| path.into()),
            mode,
            hints: Mutex::new(
                Hints { striping, ..Hints::new(&aggregators) }.feasible(&aggregators),
            ),
            aggregators,
            is_on_one_host,
            lock_provider: Mutex::new(None),
            server,
            is_closed: AtomicBool::new(false),
            cursor: Mutex::new(Cursor { view: View::BYTES, position }),
            shared_pointer: SharedPointer::new(counter, position),
            pending: PendingAccesses::default(),
            comm,
        })))
    }

    /// `MPI_File_sync`: puts this rank's writes on the disk, and lets it read what others have put
    /// there. No rank returns before all have done so.
    pub async fn sync(&self) -> Result<()> {
        let coll = self.after_accesses().await;
        begin_call(&coll, FileCall::Sync, self.0.storage.sync(), no_values).await
    }

    /// The file's length in bytes.
    pub fn size(&self) -> Result<u64> {
        self.0.storage.size()
    }

    /// Cuts the file to `bytes`, or extends it with zeros.
    pub async fn set_size(&self, bytes: i64) -> Result<()> {
        self.resize(FileCall::SetSize, bytes, Storage::set_size).await
    }

    /// Reserves disk space for the first `bytes` of the file, and extends the file if it is
    /// shorter.
    pub async fn preallocate(&self, bytes: i64) -> Result<()> {
        self.resize(FileCall::Preallocate, bytes, Storage::preallocate).await
    }

    async fn resize(
        &self,
        call: FileCall,
        bytes: i64,
        change: fn(&Storage, u64) -> Result<()>,
    ) -> Result<()> {
        let coll = self.after_accesses().await;
        let checked = self.allow(IoDirection::Write).and_then(|()| self.allow_seeking());
        let checked = checked.and_then(|()| {
            u64::try_from(bytes).map_err(|_| error!(Arg, "the size is {bytes}: use 0 or more"))
        });
        let checked = checked.map(|it| Common::new(self.0.comm.rank(), it));
        let bytes =
            require_same(begin_call(&coll, call, checked, Common::merge).await?, "the size")?;
        self.0.storage.forget_size();
        agree_on(&coll, if coll.rank() == 0 { change(&self.0.storage, bytes) } else { Ok(()) })
            .await
    }

    /// The hints in force.
    pub fn hints(&self) -> Hints {
        *self.0.hints.lock()
    }

    /// Sets the hints, clamped to what can be followed. In a collective access, those of rank 0
    /// hold.
    pub fn set_hints(&self, hints: Hints) {
        *self.0.hints.lock() = hints.feasible(&self.0.aggregators);
    }

    /// The file's own duplicate of the communicator that opened it.
    pub fn comm(&self) -> &Comm {
        &self.0.comm
    }

    /// The path that the file was opened by.
    pub fn path(&self) -> &Path {
        self.0.storage.path()
    }

    /// Begins a collective call that must follow all the accesses that have started.
    async fn after_accesses(&self) -> Coll<'_> {
        let coll = self.0.comm.next_coll();
        self.0.pending.until_none().await;
        coll
    }

    fn allow(&self, direction: IoDirection) -> Result<()> {
        let (mode, path) = (self.0.mode, self.path().display());
        match direction {
            IoDirection::Read if !mode.reads => {
                Err(error!(Access, "{path} is open only for writing: open it for reading too"))
            }
            IoDirection::Write if !mode.writes => {
                Err(error!(ReadOnly, "{path} is open only for reading: open it for writing too"))
            }
            _ => Ok(()),
        }
    }

    fn allow_seeking(&self) -> Result<()> {
        if self.0.mode.is_sequential {
            return Err(error!(
                UnsupportedOperation,
                "{} is open with MPI_MODE_SEQUENTIAL: use only shared and ordered access",
                self.path().display()
            ));
        }
        Ok(())
    }
}
