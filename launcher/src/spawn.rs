//! Jobs that a rank starts.
//!
//! On its own host a thread of the rank is their manager, so no `weft` command is needed. For other
//! hosts that thread runs the launcher. Either way the children write to the rank's own outputs, die
//! with it, and are waited for when it exits.

use std::ffi::{CStr, OsStr, c_int, c_void};
use std::os::unix::ffi::OsStrExt;
use std::path::{Path, PathBuf};
use std::process::{Child, Command, Stdio};
use std::sync::Once;
use std::sync::atomic::{AtomicBool, AtomicU8, Ordering::SeqCst};
use std::time::Duration;
use std::{env, io, mem};

use parking_lot::{Condvar, Mutex};
use rustix::thread::{CpuSet, sched_setaffinity};
use weft_monitor::{Fault, frame};
use weft_process::{add_exit_handler, detach, make_room_for_peers, move_above_select, signals};
use weft_topology::Level;

use crate::failure::Failure;
use crate::job::{Placement, is_this_host};
use crate::link::Plan;
use crate::pmi_server::{Hub, Server};
use crate::proxy::poller::{Poller, Source};
use crate::proxy::service::Service;
use crate::proxy::start::Starter;
use crate::{Job, SPAWN_SUBCOMMAND};

/// A rank has no use of SIGCHLD, which is its program's. So it looks for its children's exits: often
/// once one has closed its link, and otherwise seldom.
const LOOK_INTERVALS: [Duration; 2] = [Duration::from_millis(200), Duration::from_millis(2)];

/// How many spawned jobs are running, and the exit code of the first that failed.
static RUNNING: (Mutex<usize>, Condvar) = (Mutex::new(0), Condvar::new());
static FAILURE: AtomicU8 = AtomicU8::new(0);
static ARE_FREE: AtomicBool = AtomicBool::new(false);

/// Why a spawned job did not succeed.
#[derive(Debug)]
pub struct SpawnError {
    /// The job's exit code.
    pub status: u8,
    /// In words for the user.
    pub cause: String,
}

impl Job {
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
        // They share their hosts with their parents, which are bound already.
        self.binding.to = Some(Level::Host);
        *RUNNING.0.lock() += 1;
        let leave = || {
            *RUNNING.0.lock() -= 1;
            RUNNING.1.notify_all();
        };
        let manage = move || {
            signals::block_all();
            cpus.iter().for_each(|cpus| _ = sched_setaffinity(None, cpus));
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
        if placement.hosts.iter().all(|host| is_this_host(host)) {
            return Ok(run_here(Plan::for_each_host(self, &placement)?.remove(0))?);
        }
        let missing =
            |cause| format!("other hosts need `weft` beside the library or on PATH: {cause}");
        let mut launcher = Command::new(weft_command());
        launcher.arg(SPAWN_SUBCOMMAND).stdin(Stdio::piped());
        let mut launcher =
            unblocked(&mut launcher).spawn().map_err(|it| Failure::of_host(missing(it)))?;
        let mut lifeline = launcher.stdin.take().expect("it was piped");
        // If it has gone, its status says more.
        _ = frame::send(&mut lifeline, self);
        match launcher.wait().map(|status| status.code().unwrap_or(1)) {
            // The program has reaped it, or has asked the kernel to.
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

/// Those that are still running. Dropping it kills them.
struct Children(Vec<(u32, Child)>);

impl Drop for Children {
    fn drop(&mut self) {
        self.0.iter_mut().for_each(|(_, child)| _ = child.kill());
        self.0.iter_mut().for_each(|(_, child)| _ = child.wait());
    }
}

fn run_here(plan: Plan) -> Result<(), Failure> {
    let (mut service, mut hub) = (Service::new(Server::new(&plan)), Hub::new(1));
    let (starter, mut poller, mut children) =
        (Starter::new(plan)?, Poller::new()?, Children(Vec::new()));
    for (index, &(rank, _)) in starter.plan.ranks.iter().enumerate() {
        let (child, socket) = starter.start(index, |it| unblocked(it.stdin(Stdio::null())))?;
        children.0.push((rank, child));
        service.add(rank, move_above_select(socket.into()).into(), &mut poller)?;
    }
    while !children.0.is_empty() {
        let interval = LOOK_INTERVALS[usize::from(service.links() < children.0.len())];
        for source in poller.wait(Some(interval))? {
            if let Source::Pmi(rank) = source {
                service.serve(rank);
            }
        }
        children.0.retain_mut(|(rank, child)| match child.try_wait().transpose() {
            Some(status) => {
                service.handle_exit(*rank, status.ok().and_then(Fault::of_exit));
                false
            }
            None => true,
        });
        service
            .take_news()
            .into_iter()
            .filter_map(|it| hub.relay(it))
            .for_each(|it| service.hear(it));
        if let Some((rank, fault)) = service.take_faults().into_iter().next() {
            return Err(Failure::of_rank(rank, fault));
        }
    }
    Ok(())
}

/// The thread that starts it blocks every signal.
fn unblocked(command: &mut Command) -> &mut Command {
    let unblock = || {
        signals::block_only(&[]);
        Ok(())
    };
    // SAFETY: that is allowed between `fork` and `exec`.
    unsafe { std::os::unix::process::CommandExt::pre_exec(command, unblock) }
}

/// Beside the file that holds this code, as installed or as built, or else left to `PATH`.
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

/// Exit handlers run from the last, so call this before adding one that the children wait for.
pub fn await_children_at_exit() {
    static ONCE: Once = Once::new();
    ONCE.call_once(|| _ = add_exit_handler(await_all));
}

/// Says that no child is waiting for this process any more, so that it may wait for them.
pub fn release_children() {
    ARE_FREE.store(true, SeqCst);
}

/// Waits for every spawned job, and exits with the code of one that failed.
/// A process that fails, or never finalizes, takes its children along.
fn await_all(status: c_int) {
    if status != 0 || !ARE_FREE.load(SeqCst) {
        return;
    }
    RUNNING.1.wait_while(&mut RUNNING.0.lock(), |running| *running > 0);
    if let status @ 1.. = FAILURE.load(SeqCst) {
        weft_pmi::flush_c_stdout();
        // SAFETY: `_exit` has no preconditions.
        unsafe { libc::_exit(status.into()) }
    }
}
