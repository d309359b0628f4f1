//! Processes that spawn, connect and find each other.
//!
//! Spawn is "start a job, then connect to it". So all these calls come down to two leaders with a
//! socket between them, over which their groups [meet](meet).

mod bond;
mod line;
mod meet;
mod names;
mod port;
mod spawn;

use std::collections::HashMap;
use std::os::fd::{AsFd, BorrowedFd};
use std::time::Duration;

use parking_lot::Mutex;
use serde::{Deserialize, Serialize};
use weft_core::{Class, Rank, Result, error};

pub(crate) use self::bond::Bond;
use self::bond::Guests;
pub(crate) use self::meet::host_identity;
pub(crate) use self::meet::refusal;
use self::names::Publication;
use self::port::{Address, Listener};
pub(crate) use self::spawn::Heritage;
use crate::{Comm, Runtime};

/// What a process knows of its own job, among others.
#[derive(Clone, Copy, Debug, Default, Serialize, Deserialize)]
pub(crate) struct Identity {
    /// It is random.
    pub job: u64,
    /// The job that the user started, from which this one was spawned, or else this one.
    pub family: u64,
    /// Whether its collectives send data of no length, which finds a rank that passes none by mistake. Rust
    /// programs want that, and C programs expect such calls to be free, so the language of rank 0 decides.
    pub sends_empty_data: bool,
}

impl Identity {
    /// That of a new job, in a family of its own.
    pub fn new() -> Result<Self> {
        let job = u64::from_ne_bytes(random()?);
        Ok(Self { job, family: job, sends_empty_data: true })
    }
}

/// A process's dealings with other jobs.
#[derive(Default)]
pub(crate) struct Relations {
    guests: Mutex<Guests>,
    /// By name.
    ports: Mutex<HashMap<String, Listener>>,
    publications: Mutex<Vec<Publication>>,
}

impl Runtime {
    /// Opens a port at which other jobs can connect, and returns its name. Whoever has that may.
    pub fn open_port(&self) -> Result<String> {
        let listener = Listener::open(true)?;
        let name = listener.address.to_string();
        self.relations.ports.lock().insert(name.clone(), listener);
        Ok(name)
    }

    /// Closes a port of this process. Those that are waiting at it get an error.
    pub fn close_port(&self, name: &str) -> Result<()> {
        self.relations.ports.lock().remove(name.trim()).map(drop).ok_or_else(|| not_ours(name))
    }

    /// Takes leave of every job that is still connected, and closes all that was open to others.
    pub(crate) fn end_relations(self: &std::sync::Arc<Self>) {
        self.relations.publications.lock().clear();
        self.relations.ports.lock().clear();
        self.dissolve_all();
    }
}

/// Only the root evaluates the closure that each of these takes. If that fails, every rank does.
impl Comm {
    /// Waits for a group to [`connect`](Self::connect) to a port of `root`, and joins it.
    pub fn accept(&self, root: Rank, port: impl FnOnce() -> Result<String>) -> Result<Self> {
        let runtime = self.runtime();
        self.meet_over(root, Class::Port, || {
            let name = port()?;
            loop {
                let mut ports = runtime.relations.ports.lock();
                let listener = ports.get_mut(name.trim()).ok_or_else(|| not_ours(&name))?;
                if let Some(caller) = listener.admit(runtime.socket_patience())? {
                    return Ok(caller);
                }
                parking_lot::MutexGuard::unlock_fair(ports);
            }
        })
    }

    /// Joins the group that accepts at a port. It waits for that without limit, unless one is given.
    pub fn connect(
        &self,
        root: Rank,
        port: impl FnOnce() -> Result<(String, Option<Duration>)>,
    ) -> Result<Self> {
        self.meet_over(root, Class::Port, || {
            let (name, limit) = port()?;
            name.parse::<Address>()?.call(self.runtime(), limit)
        })
    }

    /// Joins this communicator of one process to the one that does the same at the far end of
    /// `socket`. Nothing is left unread on it.
    pub fn join_by_socket(&self, socket: BorrowedFd<'_>) -> Result<Self> {
        self.meet_over(0, Class::Other, || Ok(socket))
    }

    fn meet_over<S: AsFd>(
        &self,
        root: Rank,
        class: Class,
        open: impl FnOnce() -> Result<S>,
    ) -> Result<Self> {
        self.require_one_group()?;
        if root >= self.size() {
            let (root, last) = (root.cast_signed(), self.size() - 1);
            return Err(error!(Root, "the root is {root}: use a rank from 0 to {last}"));
        }
        let runtime = self.runtime();
        let socket = (self.rank() == root).then(|| {
            let _waiting = runtime.worker.note_wait();
            open()
        });
        runtime.block_on(self.meet(root, async |ours| {
            let socket =
                socket.as_ref().expect("only the root swaps").as_ref().map_err(Clone::clone)?;
            line::swap(runtime, socket.as_fd(), &ours).map_err(|cause| {
                weft_core::Error::new(
                    class,
                    format_args!("the other group was lost on the way: {cause}"),
                )
            })
        }))
    }
}

fn not_ours(port: &str) -> weft_core::Error {
    error!(Port, "{} is not a port that this process has open: open one first", port::shown(port))
}

pub(crate) fn random<const N: usize>() -> Result<[u8; N]> {
    let mut bytes = [0; N];
    getrandom::fill(&mut bytes)
        .map_err(|cause| error!(Other, "there are no random numbers: {cause}"))?;
    Ok(bytes)
}
