//! Manages the jobs that a rank spawns.
//!
//! For children on the rank's own host, a thread of the rank is the process manager, so no `weft` command is
//! needed. For other hosts that thread runs the launcher. Either way the children write to the rank's own
//! outputs and die with the rank, and the rank waits for them when it exits.

use std::ffi::{CStr, OsStr, c_int, c_void};
use std::os::unix::ffi::OsStrExt;
use std::path::{Path, PathBuf};
use std::process::{Child, Command, Stdio};
use std::sync::Once;
use std::sync::atomic::{AtomicBool, AtomicU8, Ordering::SeqCst};
use std::time::Duration;
use std::{env, io, mem};

use parking_lot::{Condvar, Mutex};
use weft_monitor::{Fault, frame};
use weft_process::{add_exit_handler, detach, make_room_for_peers, move_above_select, signals};
use weft_topology::CpuSet;
use weft_topology::Level;

use crate::failure::Failure;
use crate::job::{Placement, is_this_host};
use crate::pmi_server::PmiServer;
use crate::proxy::pmi_sockets::PmiSockets;
use crate::proxy::poller::{Poller, Source};
use crate::proxy::start::RankStarter;
use crate::proxy_protocol::HostPlan;
use crate::tree::HostShare;
use crate::{JobSpec, SPAWN_SUBCOMMAND};

/// How often to poll for the children's exits: seldom at first, and often once a child has closed its PMI
/// socket. SIGCHLD cannot be used, since it belongs to the program.
const POLL_INTERVALS: [Duration; 2] = [Duration::from_millis(200), Duration::from_millis(2)];

/// How many spawned jobs are running, and the exit code of the first that failed.
static RUNNING: (Mutex<usize>, Condvar) = (Mutex::new(0), Condvar::new());
static FAILURE: AtomicU8 = AtomicU8::new(0);
static ARE_RELEASED: AtomicBool = AtomicBool::new(false);

/// Why a spawned job did not succeed.
#[derive(Debug)]
pub struct SpawnError {
    /// The job's exit code.
    pub status: u8,
    /// The cause, as a message for the user.
    pub cause: String,
}

impl JobSpec {
    /// Starts the job as this rank's children, which may run on `cpus` of this host.
    ///
    /// `on_end` is called on another thread once they have all gone. It returns whether a failure is
    /// still to become this process's exit code.
    pub fn spawn(
        mut self,
        cpus: Option<CpuSet>,
        on_end: impl FnOnce(Result<(), SpawnError>) -> bool + Send + 'static,
    ) -> io::Result<()> {
        await_children_at_exit();
        // The children are not bound, since they share their hosts with parents that are bound already.
        self.binding.to = Some(Level::Host);
        *RUNNING.0.lock() += 1;
        let leave = || {
            *RUNNING.0.lock() -= 1;
            RUNNING.1.notify_all();
        };
        let manage = move || {
            signals::block_all();
            cpus.iter().for_each(|cpus| _ = cpus.bind_this_thread());
            let outcome = self.manage();
            let status = outcome.as_ref().err().map_or(0, |it| it.status);
            if on_end(outcome) {
                _ = FAILURE.compare_exchange(0, status, SeqCst, SeqCst);
            }
            leave();
        };
        detach("weft-spawned", manage).inspect_err(|_| leave())
    }

    fn manage(&self) -> Result<(), SpawnError> {
        let placement = Placement::new(self, None).map_err(Failure::of_host)?;
        make_room_for_peers(placement.ranks.len());
        if matches!(&placement.hosts[..], [host] if is_this_host(host)) {
            let common = HostPlan::common(self, &placement)?;
            return Ok(run_here(HostShare::of_each_host(self, &placement)[0].plan(common))?);
        }
        let missing =
            |cause| format!("other hosts need `weft` beside the library or on PATH: {cause}");
        let mut launcher = Command::new(weft_command());
        launcher.arg(SPAWN_SUBCOMMAND).stdin(Stdio::piped());
        let mut launcher =
            unblocked(&mut launcher).spawn().map_err(|it| Failure::of_host(missing(it)))?;
        let mut parent_pipe = launcher.stdin.take().expect("it was piped");
        // If the launcher has already exited, its status says more than this error.
        _ = frame::send(&mut parent_pipe, self);
        match launcher.wait().map(|status| status.code().unwrap_or(1)) {
            // An error means that the program has reaped the launcher, or has asked the kernel to.
            Ok(0) | Err(_) => Ok(()),
            Ok(status) => {
                Err(SpawnError { status: status as u8, cause: "its launcher has said why".into() })
            }
        }
    }
}

impl From<Failure> for SpawnError {
    fn from(failure: Failure) -> Self {
        let cause =
            if failure.needs_telling() { failure.to_string() } else { "it has said why".into() };
        Self { status: failure.status(), cause }
    }
}

/// The children that are still running, each with its rank. Dropping this kills them.
struct Children(Vec<(u32, Child)>);

impl Drop for Children {
    fn drop(&mut self) {
        self.0.iter_mut().for_each(|(_, child)| _ = child.kill());
        self.0.iter_mut().for_each(|(_, child)| _ = child.wait());
    }
}

fn run_here(plan: HostPlan) -> Result<(), Failure> {
    let mut pmi_sockets = PmiSockets::new(PmiServer::new(&plan));
    let (starter, mut poller, mut children) =
        (RankStarter::new(plan)?, Poller::new()?, Children(Vec::new()));
    for (index, &(rank, _)) in starter.plan.ranks.iter().enumerate() {
        let (child, socket) = starter.start(index, |it| unblocked(it.stdin(Stdio::null())))?;
        children.0.push((rank, child));
        pmi_sockets.add(rank, move_above_select(socket.into()).into(), &mut poller)?;
    }
    while !children.0.is_empty() {
        let interval = POLL_INTERVALS[usize::from(pmi_sockets.links() < children.0.len())];
        for source in poller.wait(Some(interval))? {
            if let Source::Pmi(rank) = source {
                pmi_sockets.serve(rank);
            }
        }
        children.0.retain_mut(|(rank, child)| match child.try_wait().transpose() {
            Some(status) => {
                pmi_sockets.handle_exit(*rank, status.ok().and_then(Fault::of_exit));
                false
            }
            None => true,
        });
        // This server is the job's only one.
        pmi_sockets.take_updates().into_iter().for_each(|it| pmi_sockets.handle_update(it));
        if let Some((rank, fault)) = pmi_sockets.take_faults().into_iter().next() {
            return Err(Failure::of_rank(rank, fault, pmi_sockets.has_finalized(rank)));
        }
    }
    Ok(())
}

/// Unblocks all signals in the child, since the thread that starts it blocks them all.
fn unblocked(command: &mut Command) -> &mut Command {
    let unblock = || {
        signals::block_only(&[]);
        Ok(())
    };
    // SAFETY: that is allowed between `fork` and `exec`.
    unsafe { std::os::unix::process::CommandExt::pre_exec(command, unblock) }
}

/// The path of the `weft` command. It is sought near the file that holds this code, as installed or as
/// built, and is otherwise left to `PATH`.
pub(crate) fn weft_command() -> PathBuf {
    // SAFETY: zeros are a `Dl_info`, and its name lives as long as the file is loaded.
    let library = unsafe {
        let mut info: libc::Dl_info = mem::zeroed();
        let is_found = libc::dladdr(weft_command as *const c_void, &mut info) != 0
            && !info.dli_fname.is_null();
        is_found
            .then(|| PathBuf::from(OsStr::from_bytes(CStr::from_ptr(info.dli_fname).to_bytes())))
    };
    let files = library.into_iter().filter(|it| it.is_absolute()).chain(env::current_exe());
    let nearby = |file: PathBuf| {
        let folder = file.parent().unwrap_or(Path::new("/")).to_owned();
        ["weft", "../bin/weft", "../../bin/weft"].map(|it| folder.join(it))
    };
    files.flat_map(nearby).find(|it| it.is_file()).unwrap_or("weft".into())
}

/// Has this process wait for its spawned jobs when it exits. The exit handler added last runs first, so call
/// this before adding a handler that the children wait for.
pub fn await_children_at_exit() {
    static ONCE: Once = Once::new();
    ONCE.call_once(|| _ = add_exit_handler(await_all));
}

/// Says that no child needs this process any more, so that the process may wait for its children at exit.
pub fn release_children() {
    ARE_RELEASED.store(true, SeqCst);
}

/// Waits for every spawned job, and exits with the code of the first that failed. A process that fails, or
/// never finalizes, does not wait, and its children die with it.
fn await_all(status: c_int) {
    if status != 0 || !ARE_RELEASED.load(SeqCst) {
        return;
    }
    RUNNING.1.wait_while(&mut RUNNING.0.lock(), |running| *running > 0);
    if let status @ 1.. = FAILURE.load(SeqCst) {
        weft_pmi::flush_c_stdout();
        // SAFETY: `_exit` has no preconditions.
        unsafe { libc::_exit(status.into()) }
    }
}
