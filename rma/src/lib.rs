//! One-sided communication. A window is memory that the other ranks of a communicator read and
//! write by themselves.
//!
//! An access takes the first of four paths that can serve it:
//!
//! | Path | When |
//! | --- | --- |
//! | Loads and stores (`access.rs`, `fast_path.rs`) | The target's memory is *mapped* in this process |
//! | The network's get or put (`remote.rs`) | Neither buffer has gaps, and nothing is combined |
//! | A stream of packets that the target's engine applies (`stream/`) | The window is not dynamic or on a GPU, and no NIC makes its atomics |
//! | A message to the target's *server*, a task of that rank (`server.rs`) | Otherwise |
//!
//! Every atomic access is made by a CPU of the target's host, under one lock in the target's
//! control block. So all are atomic against each other, whichever path each has taken. The exception
//! is a window whose ranks have agreed to use their NICs' atomics (`nic_atomics.rs`).

mod access;
mod apply;
mod channel;
mod control;
mod create;
mod dynamic;
mod epoch;
mod explain;
mod fast_path;
mod lock_queue;
mod locks;
mod nic_atomics;
mod on_device;
mod outstanding;
mod racing;
mod remote;
mod scoped_epoch;
mod server;
mod stream;
mod targets;
mod update;

use std::sync::Arc;
use std::sync::atomic::{AtomicBool, AtomicU32};

use parking_lot::Mutex;
use weft_core::{Error, PROC_NULL, ProgressThread, Rank, Registration, Result, error};
use weft_transport::Region;
use weft_transport::shm::Mapping;

pub use self::access::{Races, RmaOperation, TargetBuffer};
use self::channel::WindowChannel;
use self::control::ControlBlock;
pub use self::create::WindowMemory;
use self::dynamic::Attachments;
use self::epoch::Epochs;
use self::locks::AllLocks;
pub use self::locks::Lock;
use self::nic_atomics::NicAtomics;
pub use self::nic_atomics::PEER_HINTS;
use self::outstanding::Outstanding;
pub use self::scoped_epoch::EpochKind;
use self::server::Inbox;
pub use self::stream::Completed;
use self::stream::Streams;
use self::targets::{PartSize, Target, Targets};
use weft_comm::Comm;

/// How a window got its memory.
#[derive(Clone, Copy, Debug, PartialEq, Eq, serde::Serialize, serde::Deserialize)]
pub enum Flavor {
    /// The program gave the memory.
    Created,
    /// The library allocated each rank's part.
    Allocated,
    /// The library allocated all parts in one piece, which all ranks map.
    Shared,
    /// The program attaches and detaches memory while the window exists.
    Dynamic,
}

/// One rank's handle of a window. Dropping it sends no message, so call [`free`](Self::free) first,
/// after which no other rank accesses this one.
pub struct Window {
    shared: Arc<Shared>,
    epochs: Epochs,
    /// The communicator's, where an access finds it in one load.
    is_instrumented: bool,
    registration: Option<Registration>,
    atomic_region: Option<Region>,
    _progress_thread: Option<Arc<ProgressThread>>,
}

/// The state that a window shares with its server and its outstanding operations.
struct Shared {
    channel: WindowChannel,
    flavor: Flavor,
    targets: Targets,
    all_locks: Mutex<AllLocks>,
    awaited_locks: Mutex<Vec<Rank>>,
    own: MappedPart,
    /// Whether some rank is not mapped by all. The engine then holds the window's [`Streams`].
    is_served: bool,
    /// Whether any rank has made the window on device memory.
    is_on_devices: bool,
    /// Whether this rank has, or has ever attached some.
    has_device_memory: AtomicBool,
    /// This rank's index among those that share its mapping.
    index_in_mapping: u32,
    nic_atomics: Option<NicAtomics>,
    attachments: Attachments,
    outstanding: Outstanding,
    inbox: Mutex<Inbox>,
    /// Holds every [`MappedPart`], except memory that the program gave.
    _mapping: Mapping,
}

/// Where a rank's part and its control block lie in this process.
#[derive(Clone, Copy)]
struct MappedPart {
    control: *const ControlBlock,
    start: *mut u8,
}

// SAFETY: the control block consists of atomics, and MPI's rules for epochs order the uses of the
// memory.
unsafe impl Send for MappedPart {}
// SAFETY: as above.
unsafe impl Sync for MappedPart {}

impl MappedPart {
    #[inline(always)]
    fn control(&self) -> &ControlBlock {
        // SAFETY: the block lies in the mapping of the window that holds `self`, and zeros are a
        // valid block.
        unsafe { &*self.control }
    }
}

/// Where a rank's control block and the claims of its streams lie in this process.
#[derive(Clone, Copy)]
struct MappedControl {
    block: *const ControlBlock,
    claims: *const [AtomicU32],
}

// SAFETY: both consist of atomics.
unsafe impl Send for MappedControl {}
// SAFETY: as above.
unsafe impl Sync for MappedControl {}

impl MappedControl {
    fn block(&self) -> &ControlBlock {
        // SAFETY: as for `MappedPart::control`.
        unsafe { &*self.block }
    }
}

/// A rank's part of a window.
#[derive(Clone, Copy, Debug)]
pub struct WindowPart {
    /// The part's first byte, or null if this process has not mapped the part.
    pub start: *mut u8,
    /// The part's length.
    pub bytes: usize,
    /// The unit of displacements into the part.
    pub unit_bytes: usize,
}

impl Window {
    /// The window's own duplicate of the communicator that it was made on.
    #[inline]
    pub fn comm(&self) -> &Comm {
        &self.shared.channel.comm
    }

    /// How the window got its memory.
    pub fn flavor(&self) -> Flavor {
        self.shared.flavor
    }

    /// The first byte of this rank's part, which may be on a device.
    pub fn own_start(&self) -> *mut u8 {
        self.shared.origin_of_offsets()
    }

    /// The part of `rank`, or for [`PROC_NULL`], of this host's first rank that has any memory. The part of a
    /// rank on another host may be given as empty, with the unit of this rank's.
    pub fn part(&self, rank: Rank) -> Result<WindowPart> {
        let targets = &self.shared.targets;
        let target = match rank {
            PROC_NULL => {
                let all = targets.all_on_host().map(|(_, target)| target);
                all.min_by_key(|it| it.size.bytes == 0).expect("this rank is on its host")
            }
            _ => self.target(rank)?,
        };
        let unknown = PartSize { bytes: 0, ..targets.get(self.comm().rank()).size };
        let PartSize { bytes, unit_bytes } = target.known_size().unwrap_or(unknown);
        let start = target.mapped.map_or(std::ptr::null_mut(), |mapped| mapped.start);
        Ok(WindowPart { start, bytes, unit_bytes })
    }

    /// Returns once all ranks have called it, and the window may then be dropped. Fails if an epoch
    /// is open.
    pub async fn free(&self) -> Result<()> {
        self.fence(false).await
    }

    #[inline(always)]
    fn target(&self, rank: Rank) -> Result<&Target> {
        match self.shared.targets.by_index(rank) {
            Some(target) => Ok(target),
            None if rank < self.comm().size() => Ok(self.shared.targets.get(rank)),
            None => Err(self.no_rank(rank)),
        }
    }

    #[cold]
    fn no_rank(&self, rank: Rank) -> Error {
        let (rank, last) = (rank.cast_signed(), self.comm().size() - 1);
        error!(Rank, "the window has no rank {rank}: use one from 0 to {last}")
    }
}

impl Drop for Window {
    fn drop(&mut self) {
        self.shared.close_inbox();
        let channel = &self.shared.channel;
        channel.with_streams(|streams: &mut Streams, engine| {
            (streams.close(engine), Default::default())
        });
        drop(channel.worker().with(|engine| engine.remove_service(channel.stream_context())));
        let registrations =
            self.shared.attachments.take_all().into_iter().chain(self.registration.take());
        registrations.for_each(|it| {
            self.shared.channel.worker().with(|engine| engine.deregister_memory(it))
        });
        if let Some(region) = self.atomic_region.take() {
            self.shared.channel.worker().with(|engine| engine.deregister_for_atomics(region));
        }
    }
}
