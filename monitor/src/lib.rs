//! Detects the deaths and deadlocks of a job and reports its status, under any launcher.
//!
//! Each rank has a *monitor thread*, which sleeps until something happens. The threads form a tree of bounded
//! width, whose edges are channels (sockets) and whose *root* is rank 0 while that lives. A channel that closes
//! shows a death, and the tree passes every [`Loss`] to all survivors. Queries travel through the same tree:
//! those of `weft status`, and those by which the root proves a deadlock.
//!
//! A rank that does not answer is never taken for dead, since it may be suspended.

mod broken_connections;
mod channel;
mod connected_jobs;
mod deadlock;
mod detours;
mod exit_timer;
mod fault;
mod finalizing;
pub mod frame;
mod loss;
mod lost_ranks;
mod monitor_thread;
mod monitored_rank;
mod pauses;
mod peer_process;
mod query;
mod rank_group;
mod rank_list;
mod report;
mod restart;
mod running_job;
mod slurm_tasks;
mod standstill;
mod startup;
mod status;
mod suspicion;
mod time_limit;
mod tree;
mod wait_graph;

use std::io;
use std::net::IpAddr;
use std::os::fd::OwnedFd;
use std::os::linux::net::SocketAddrExt;
use std::os::unix::net::{SocketAddr, UnixListener};
use std::sync::Arc;
use std::thread::{self, JoinHandle};
use std::time::{Duration, Instant};

use parking_lot::Mutex;
use rustix::event::{EventfdFlags, epoll, eventfd};
use weft_pmi::{Manager, abort_status};
use weft_process::{say, signals};
use weft_settings::Settings;
use weft_topology::host_name;

pub use self::connected_jobs::{ConnectedProcess, MonitorAddress};
use self::exit_timer::ExitTimer;
pub use self::fault::Fault;
pub use self::loss::{BrokenConnection, Loss, ProcessName};
pub use self::monitor_thread::END_DELAY;
use self::monitor_thread::MonitorThread;
pub use self::monitored_rank::MonitoredRank;
pub use self::report::StatusReport;
pub use self::restart::RestartError;
pub use self::running_job::RunningJob;
pub use self::slurm_tasks::StepTasks;
pub use self::status::{Activity, Clause, Quiescence, Wait};

/// How long a starting rank waits for its children in the tree to connect.
const STARTUP_TIMEOUT: Duration = Duration::from_secs(10);
const SEARCH_INTERVAL: Duration = Duration::from_millis(500);
/// How long an abort waits for the monitor thread, which may be busy connecting to another host.
const LOCK_TIMEOUT: Duration = Duration::from_millis(500);
/// Starts the name of every monitor's Unix socket. The name holds no user id, which a user namespace would
/// change.
const PREFIX: &str = "weft/";
/// With the rank, a socket's name must fit in 107 bytes.
const MAX_JOB_NAME_CHARS: usize = 60;

/// A random value that only the ranks of one job know. It authenticates their channels.
pub type Secret = [u8; 16];

/// The listening sockets of a rank's monitor. All ranks open theirs before any starts its monitor.
pub struct MonitorSockets {
    local: OwnedFd,
    remote: Option<OwnedFd>,
}

impl MonitorSockets {
    /// Opens the Unix socket. In a job that spans hosts, `remote` is a nonblocking TCP socket that listens.
    pub fn open(manager: &Manager, remote: Option<OwnedFd>) -> io::Result<Self> {
        let local = UnixListener::bind_addr(&address_of(&manager.round_name(), manager.rank())?)?;
        local.set_nonblocking(true)?;
        startup::publish_network(manager)?;
        Ok(Self { local: local.into(), remote })
    }

    /// Refuses connections from now on, even if a forked child has copies of the sockets.
    fn close(self) {
        for socket in [self.local].into_iter().chain(self.remote) {
            _ = rustix::net::shutdown(socket, rustix::net::Shutdown::Read);
        }
    }
}

/// A rank's handle on its monitor thread.
pub struct Monitor {
    state: Arc<Mutex<MonitorThread>>,
    manager: Arc<Manager>,
    /// It is outside the state's lock, which the monitor thread holds while it connects.
    exit_timer: ExitTimer,
    /// Wakes the monitor thread after another thread has changed its state.
    wake_up: OwnedFd,
    thread: Mutex<Option<JoinHandle<()>>>,
}

impl Monitor {
    /// Joins the tree and starts the monitor thread. Returns once this rank's death would be noticed.
    pub fn start(
        sockets: MonitorSockets,
        manager: Arc<Manager>,
        secret: Secret,
        settings: &Settings,
        monitored: impl MonitoredRank,
    ) -> io::Result<Self> {
        let state = MonitorThread::new(
            sockets,
            Arc::clone(&manager),
            secret,
            settings,
            Box::new(monitored),
        )?;
        let alarm = Arc::clone(&state.broken_connections.alarm);
        state.monitored.on_broken_connection(Box::new(move || {
            _ = rustix::io::write(&alarm, &1_u64.to_ne_bytes())
        }));
        let (poller, exit_timer) = (state.poller(), state.exit_timer.clone());
        let state = Arc::new(Mutex::new(state));
        let wake_up = eventfd(0, EventfdFlags::CLOEXEC)?;
        poller.add_source(&wake_up, monitor_thread::WAKE_UP, epoll::EventFlags::IN)?;
        let shared = Arc::clone(&state);
        let turn = move |limit: Option<Instant>| {
            let deadline = {
                let state = shared.lock();
                [state.deadline(), state.pauses.deadline(), limit].into_iter().flatten().min()
            };
            let ready = poller.wait(deadline);
            shared.lock().serve(&ready)
        };
        let (began, mut searches) = (Instant::now(), 1);
        while !state.lock().has_all_children() && turn(Some(began + searches * SEARCH_INTERVAL)) {
            if began.elapsed() >= STARTUP_TIMEOUT {
                state.lock().warn_of_missing_children();
                break;
            } else if began.elapsed() >= searches * SEARCH_INTERVAL {
                if !state.lock().probe_missing_children() {
                    break;
                }
                searches += 1;
            }
        }
        state.lock().check_for_partition();
        weft_log::deliver();
        let thread = thread::Builder::new().name("weft-monitor".into()).spawn(move || {
            signals::block_all();
            while turn(None) {}
        })?;
        Ok(Self { state, manager, exit_timer, wake_up, thread: Mutex::new(Some(thread)) })
    }

    /// Says whether this rank is *paused*, which means that it has no session open. The exit of a paused
    /// rank is not a death, and its process exits when the program's last thread ends.
    pub fn set_paused(&self, is_paused: bool) {
        self.state.lock().set_paused(is_paused);
        self.wake_the_thread();
    }

    /// Whether the tree is connected, so that every rank would hear of this rank's departure.
    pub fn reaches_all(&self) -> bool {
        !self.state.lock().pauses.is_partitioned
    }

    fn wake_the_thread(&self) {
        _ = rustix::io::write(&self.wake_up, &1_u64.to_ne_bytes());
    }

    /// Ends the whole job with `code`.
    pub fn abort(&self, code: i32) -> ! {
        let status = abort_status(code);
        self.announce_end(status);
        if self.manager.is_slurm() {
            say(Fault::Aborted(code).describe(self.manager.rank(), &host_name()));
            self.manager.exit_with(status, "");
        }
        self.manager.abort(code)
    }

    /// Prints `message`, and ends the whole job with exit code 1.
    pub fn abort_with(&self, message: impl std::fmt::Display) -> ! {
        say(message);
        self.announce_end(1);
        self.manager.exit_with(1, "")
    }

    /// Waits for this process's exit, if the job's end has a known cause and is due within `limit`.
    pub fn exit_within(&self, limit: Duration) {
        self.exit_timer.exit_within(limit);
    }

    fn announce_end(&self, status: u8) {
        if let Some(mut state) = self.state.try_lock_for(LOCK_TIMEOUT) {
            state.spread_end(status, None);
        }
    }

    /// What another job needs to [`follow`](Self::follow) this rank. If that job has processes on other
    /// hosts, `remote` gives a function that opens a TCP socket as [`MonitorSockets::open`] takes it, and
    /// this host's addresses.
    pub fn address(
        &self,
        remote: Option<(impl FnOnce() -> io::Result<OwnedFd>, Vec<IpAddr>)>,
    ) -> io::Result<MonitorAddress> {
        let mut state = self.state.lock();
        let remote = match remote {
            Some((open, addresses)) => Some((state.remote_port(open)?, addresses)),
            None => None,
        };
        let (job_name, secret) = (self.manager.round_name(), state.subscribers_secret);
        Ok(MonitorAddress { job_name, secret, remote })
    }

    /// Monitors the `members` of a connected job. Each becomes a [`Loss`] when it ends, or when its host
    /// stops answering.
    pub fn follow(&self, members: Vec<ConnectedProcess>) {
        self.state.lock().follow(members);
    }

    /// Stops monitoring `peers`, which are members of connected jobs.
    pub fn unfollow(&self, peers: &[u32]) {
        self.state.lock().unfollow(peers);
    }

    /// Makes any later loss end this rank at once. A rank calls this before it waits for all others in the
    /// manager's fence, which no loss can interrupt. Returns false, and changes nothing, if the job has a
    /// loss already.
    pub fn waive_grace(&self) -> bool {
        let mut state = self.state.lock();
        !state.broken_connections.divide_the_job() && state.lost_ranks.waive_grace()
    }

    /// Says that this rank is finalizing, in a job whose broken connections rule out a barrier. Once all
    /// living ranks have called this, each is [released](MonitoredRank::release).
    pub fn announce_finalize(&self) {
        let mut state = self.state.lock();
        let rank = self.manager.rank();
        state.note_finalizing(std::iter::once(rank..rank + 1).collect());
        state.advance_finalizing();
    }

    /// Shuts down the monitors of the whole job, and waits for this rank's monitor thread. All ranks must
    /// have come to finalize.
    pub fn shut_down(&self) {
        self.state.lock().shut_down(None);
        self.wake_the_thread();
        self.thread.lock().take().into_iter().for_each(|thread| _ = thread.join());
    }

    /// Waits until all ranks start MPI again, or fails if one never will, so that the next fence cannot
    /// hang. Call it after [`shut_down`](Self::shut_down).
    pub fn await_restart(&self) -> Result<(), RestartError> {
        self.state.lock().kept_channels.await_restart()
    }

    /// Closes the channels that [`shut_down`](Self::shut_down) has kept, in a rank that will never start MPI
    /// again.
    pub fn forgo_restart(&self) {
        self.state.lock().kept_channels = Default::default();
    }
}

/// The address of a rank's Unix socket. Its name is abstract, so no file is left however the rank ends.
fn address_of(job: &str, rank: u32) -> io::Result<SocketAddr> {
    let plain = |it: char| if it.is_ascii_graphic() { it } else { '_' };
    let excess = job.chars().count().saturating_sub(MAX_JOB_NAME_CHARS);
    let job: String = job.chars().skip(excess).map(plain).collect();
    SocketAddr::from_abstract_name(format!("{PREFIX}{job}/{rank}"))
}
