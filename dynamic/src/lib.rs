//! Processes that spawn, connect and find each other.
//!
//! Spawn is "start a job, then connect to it". So spawn, accept, connect and join all come down to two
//! leaders with a socket between them, over which their groups make the *handshake*.
//!
//! A function that takes a `root` and a closure is collective, and only the root evaluates the closure.
//! If the closure fails, the call fails on every rank.

mod disconnect;
mod handshake;
mod info;
mod names;
mod port;
mod socket;
mod spawn;

use std::any::Any;
use std::collections::HashMap;
use std::os::fd::{AsFd, BorrowedFd};
use std::pin::Pin;
use std::sync::Arc;
use std::time::Duration;

use parking_lot::Mutex;
use weft_comm::hooks::Connector;
use weft_comm::{Comm, Leaders, Runtime};
use weft_core::{Class, Rank, Result, error};
pub use weft_launcher::{Hosts, Program};

pub use self::disconnect::disconnect;
use self::handshake::handshake;
pub use self::info::with_info;
use self::names::Publication;
pub use self::names::{lookup, publish, unpublish};
use self::port::{Listener, PortAddress};
use self::socket::progress_before_poll;
pub use self::spawn::{ParentInfo, spawn};

/// The ports that a process has open and the names that it has published. Every runtime that this crate
/// is used on has one as its [`Connector`].
#[derive(Default)]
pub struct JobConnector {
    /// By the port's name.
    ports: Mutex<HashMap<String, Listener>>,
    publications: Mutex<Vec<Publication>>,
}

impl JobConnector {
    fn of(runtime: &Runtime) -> &Self {
        (runtime.connector() as &dyn Any).downcast_ref().expect("the runtime was made with one")
    }
}

impl Connector for JobConnector {
    fn connect_groups<'a>(
        &self,
        local: &'a Comm,
        leader: Rank,
        leaders: Option<Leaders<'a>>,
    ) -> Pin<Box<dyn Future<Output = Result<Comm>> + 'a>> {
        Box::pin(handshake::over_communicator(local, leader, leaders))
    }
}

/// Opens a port, and returns its name. Any job that has the name can connect there.
pub fn open_port(runtime: &Runtime) -> Result<String> {
    let listener = Listener::open(true)?;
    let name = listener.address.to_string();
    JobConnector::of(runtime).ports.lock().insert(name.clone(), listener);
    Ok(name)
}

/// Closes a port of this process. Groups that are waiting to connect there get an error.
pub fn close_port(runtime: &Runtime, name: &str) -> Result<()> {
    JobConnector::of(runtime)
        .ports
        .lock()
        .remove(name.trim())
        .map(drop)
        .ok_or_else(|| not_ours(name))
}

/// Closes this process's ports, withdraws its names, and disconnects from every other job.
pub fn disconnect_all(runtime: &Arc<Runtime>) {
    JobConnector::of(runtime).publications.lock().clear();
    JobConnector::of(runtime).ports.lock().clear();
    disconnect::close(runtime, &runtime.connections());
}

/// Waits for a group to [`connect`] to a port of `root`, and returns their intercommunicator.
pub fn accept(comm: &Comm, root: Rank, port: impl FnOnce() -> Result<String>) -> Result<Comm> {
    let runtime = comm.runtime();
    connect_over_socket(comm, root, Class::Port, || {
        let name = port()?;
        loop {
            let mut ports = JobConnector::of(runtime).ports.lock();
            let listener = ports.get_mut(name.trim()).ok_or_else(|| not_ours(&name))?;
            if let Some(caller) = listener.accept_verified(progress_before_poll(runtime))? {
                return Ok(caller);
            }
            parking_lot::MutexGuard::unlock_fair(ports);
        }
    })
}

/// Connects to the group that accepts at a port, and returns their intercommunicator. `port` gives
/// the port's name, and how long to wait for the accept. With `None` there is no limit.
pub fn connect(
    comm: &Comm,
    root: Rank,
    port: impl FnOnce() -> Result<(String, Option<Duration>)>,
) -> Result<Comm> {
    connect_over_socket(comm, root, Class::Port, || {
        let (name, limit) = port()?;
        name.parse::<PortAddress>()?.connect(comm.runtime(), limit)
    })
}

/// `MPI_Comm_join`: connects `comm`, which has one process, to the process that does the same at
/// the far end of `socket`. Nothing is left unread on the socket.
pub fn join_by_socket(comm: &Comm, socket: BorrowedFd<'_>) -> Result<Comm> {
    connect_over_socket(comm, 0, Class::Other, || Ok(socket))
}

fn connect_over_socket<S: AsFd>(
    comm: &Comm,
    root: Rank,
    class: Class,
    open: impl FnOnce() -> Result<S>,
) -> Result<Comm> {
    comm.require_one_group()?;
    if root >= comm.size() {
        let (root, last) = (root.cast_signed(), comm.size() - 1);
        return Err(error!(Root, "the root is {root}: use a rank from 0 to {last}"));
    }
    let runtime = comm.runtime();
    let socket = (comm.rank() == root).then(|| {
        let _waiting = runtime.worker().note_wait();
        open()
    });
    runtime.block_on(handshake(comm, root, async |ours| {
        let socket =
            socket.as_ref().expect("only the root swaps").as_ref().map_err(Clone::clone)?;
        socket::swap(runtime, socket.as_fd(), &ours).map_err(|cause| {
            weft_core::Error::new(
                class,
                format_args!("the other group was lost on the way: {cause}"),
            )
        })
    }))
}

fn not_ours(port: &str) -> weft_core::Error {
    error!(Port, "{} is not a port that this process has open: open one first", port::shown(port))
}
