//! Ranks that watch each other, so that a job never hangs in silence under any launcher.
//!
//! Each rank has a sleeping thread, its *sentinel*, with a line to the first living rank of its host.
//! That one has a line to the first living rank of the job, the *root*. A line that closes is a death,
//! and news of one floods the tree. Questions travel the same way: the root's, to prove a deadlock, and
//! those of `weft status`. A rank that does not answer is never taken for dead, since it may be suspended.

mod cause;
mod connected;
mod cuts;
mod fate;
mod fault;
pub mod frame;
mod inquiry;
mod line;
mod losses;
mod muster;
mod pauses;
mod proof;
mod report;
mod restart;
mod sentinel;
mod standing;
mod survey;
mod tasks;
mod time_limit;

use std::io;
use std::net::Ipv4Addr;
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

pub use self::connected::{Guest, MonitorAddress};
pub use self::cuts::{Cut, ProcessName};
pub use self::fault::Fault;
pub use self::inquiry::RunningJob;
use self::line::Message;
pub use self::proof::Prover;
pub use self::report::Report;
pub use self::restart::RestartError;
pub use self::sentinel::END_DELAY;
use self::sentinel::Sentinel;
pub use self::standing::{Activity, Clause, Quiescence, Standing, Wait};
pub use self::tasks::StepTasks;

/// How long a rank that starts waits for those that are to watch it.
const MUSTER_PATIENCE: Duration = Duration::from_secs(10);
const SEARCH_INTERVAL: Duration = Duration::from_millis(500);
/// A sentinel may be busy reaching another host.
const LOCK_PATIENCE: Duration = Duration::from_millis(500);
/// Starts the name of every sentinel's socket. It holds no user id, which a user namespace would change.
const PREFIX: &str = "weft/";
/// With the rank, a socket's name must fit in 107 bytes.
const MAX_JOB_NAME_CHARS: usize = 60;

/// What the ranks of a job know, and no one else.
pub type Secret = [u8; 16];

/// The rank that a sentinel looks after. It is called on the sentinel's thread.
pub trait MonitoredRank: Send + 'static {
    /// What it is doing.
    fn activity(&self) -> Activity;

    /// Its state, if nothing but a packet can make it go on.
    fn stillness(&self) -> Option<Quiescence>;

    /// Fails all that needs `peer`, for the reason in `words`.
    fn lose(&self, peer: u32, words: &str);

    /// Fails what is addressed to `peer`, which has ended while [paused](Monitor::set_paused). What it has
    /// sent still counts, in collectives too.
    fn note_departure(&self, peer: u32, words: &str);

    /// Says that ranks of the job pause, and need their peers to answer when they do.
    fn expect_pauses(&self);

    /// Whether every thread of the program has ended.
    fn has_no_threads_left(&self) -> bool;

    /// Has `notify` called whenever it finds a [`Cut`].
    fn on_cut(&self, notify: Box<dyn Fn() + Send>);

    /// The cuts that it has found since it was last asked, but for those to processes known to be lost.
    fn take_cuts(&self) -> Vec<Cut>;

    /// Fails all that needs both ends of `cut`.
    fn cut(&self, cut: &Cut);

    /// Fails whatever still waits: every rank has come to finalize, and some may have gone.
    fn release(&self);

    /// Connects to the remote socket that `rank` gave its [`MonitorSockets`].
    fn dial(&self, rank: u32) -> io::Result<OwnedFd>;

    /// Connects to `port` of the host that has `addresses`.
    fn dial_host(&self, port: u16, addresses: Vec<Ipv4Addr>) -> io::Result<OwnedFd>;

    /// The name of the host of `rank`, which is not this one.
    fn host_of(&self, rank: u32) -> String;
}

/// Where a rank's sentinel will listen. All ranks have one before any starts its watch.
pub struct MonitorSockets {
    local: OwnedFd,
    remote: Option<OwnedFd>,
}

impl MonitorSockets {
    /// In a job that spans hosts, `remote` is a TCP socket that listens and does not block.
    pub fn open(manager: &Manager, remote: Option<OwnedFd>) -> io::Result<Self> {
        let local = UnixListener::bind_addr(&address_of(&manager.round_name(), manager.rank())?)?;
        local.set_nonblocking(true)?;
        muster::publish_network(manager)?;
        Ok(Self { local: local.into(), remote })
    }

    /// Refuses callers from now on, even if a forked child has copies of the sockets.
    fn close(self) {
        for socket in [self.local].into_iter().chain(self.remote) {
            _ = rustix::net::shutdown(socket, rustix::net::Shutdown::Read);
        }
    }
}

/// A rank's part in the watch.
pub struct Monitor {
    sentinel: Arc<Mutex<Sentinel>>,
    manager: Arc<Manager>,
    /// Wakes the thread, for a change that another has made.
    wake_up: OwnedFd,
    thread: Mutex<Option<JoinHandle<()>>>,
}

impl Monitor {
    /// Returns once this rank's death would be noticed.
    pub fn start(
        post: MonitorSockets,
        manager: Arc<Manager>,
        secret: Secret,
        settings: &Settings,
        ward: impl MonitoredRank,
    ) -> io::Result<Self> {
        let sentinel = Sentinel::new(post, Arc::clone(&manager), secret, settings, Box::new(ward))?;
        let alarm = Arc::clone(&sentinel.cuts.alarm);
        sentinel.ward.on_cut(Box::new(move || _ = rustix::io::write(&alarm, &1_u64.to_ne_bytes())));
        let (poller, sentinel) = (sentinel.poller(), Arc::new(Mutex::new(sentinel)));
        let wake_up = eventfd(0, EventfdFlags::CLOEXEC)?;
        poller.watch(&wake_up, sentinel::WAKE_UP, epoll::EventFlags::IN)?;
        let shared = Arc::clone(&sentinel);
        let turn = move |limit: Option<Instant>| {
            let deadline = {
                let sentinel = shared.lock();
                [sentinel.deadline(), sentinel.pauses.deadline(), limit].into_iter().flatten().min()
            };
            let ready = poller.wait(deadline);
            shared.lock().serve(&ready)
        };
        let (began, mut searches) = (Instant::now(), 1);
        while !sentinel.lock().is_mustered() && turn(Some(began + searches * SEARCH_INTERVAL)) {
            if began.elapsed() >= MUSTER_PATIENCE {
                sentinel.lock().give_up_on_the_absent();
                break;
            } else if began.elapsed() >= searches * SEARCH_INTERVAL {
                if !sentinel.lock().seek_the_absent() {
                    break;
                }
                searches += 1;
            }
        }
        sentinel.lock().check_for_partition();
        weft_log::deliver();
        let thread = thread::Builder::new().name("weft-watch".into()).spawn(move || {
            signals::block_all();
            while turn(None) {}
        })?;
        Ok(Self { sentinel, manager, wake_up, thread: Mutex::new(Some(thread)) })
    }

    /// Says whether this rank has nothing open. While it is so, its end is no death, and its process exits
    /// when the program's last thread does.
    pub fn set_paused(&self, is_paused: bool) {
        self.sentinel.lock().set_paused(is_paused);
        self.wake_the_thread();
    }

    /// Whether every rank would hear of this one's departure.
    pub fn reaches_all(&self) -> bool {
        !self.sentinel.lock().pauses.is_partitioned
    }

    fn wake_the_thread(&self) {
        _ = rustix::io::write(&self.wake_up, &1_u64.to_ne_bytes());
    }

    /// Ends the whole job with `code`.
    pub fn abort(&self, code: i32) -> ! {
        let status = abort_status(code);
        self.spread_the_end(status);
        if self.manager.is_slurm() {
            say(Fault::Aborted(code).describe(self.manager.rank(), &host_name()));
            self.manager.leave_for(status, "");
        }
        self.manager.abort(code)
    }

    /// Says `words`, and ends the whole job in failure.
    pub fn stop_for(&self, words: impl std::fmt::Display) -> ! {
        say(words);
        self.spread_the_end(1);
        self.manager.leave_for(1, "")
    }

    fn spread_the_end(&self, status: u8) {
        if let Some(mut sentinel) = self.sentinel.try_lock_for(LOCK_PATIENCE) {
            sentinel.is_ending = true;
            sentinel.flood(&Message::End(status), None);
        }
    }

    /// What another job needs to [`follow`](Self::follow) this rank. If that job has processes on other
    /// hosts, `remote` has a way to open a TCP socket as [`MonitorSockets::open`] takes it, and this host's addresses.
    pub fn address(
        &self,
        remote: Option<(impl FnOnce() -> io::Result<OwnedFd>, Vec<Ipv4Addr>)>,
    ) -> io::Result<MonitorAddress> {
        let mut sentinel = self.sentinel.lock();
        let remote = match remote {
            Some((open, addresses)) => Some((sentinel.remote_port(open)?, addresses)),
            None => None,
        };
        let (job_name, secret) = (self.manager.round_name(), sentinel.subscribers_secret);
        Ok(MonitorAddress { job_name, secret, remote })
    }

    /// Has the ward [lose](MonitoredRank::lose) each of `guests` when it ends, or its host falls silent.
    pub fn follow(&self, guests: Vec<Guest>) {
        self.sentinel.lock().follow(guests);
    }

    /// Ends that for the guests that the ward calls `peers`.
    pub fn unfollow(&self, peers: &[u32]) {
        self.sentinel.lock().unfollow(peers);
    }

    /// For a rank that is about to wait for all others where no loss can reach it. Unless one is lost
    /// or cut off already, for which it returns false, any loss ends this rank at once.
    pub fn waive_grace(&self) -> bool {
        let mut sentinel = self.sentinel.lock();
        !sentinel.cuts.divide_the_job() && sentinel.losses.waive_grace()
    }

    /// For a rank that a cut keeps from finalizing with the others. Each is [released](MonitoredRank::release) once
    /// all the living have called this.
    pub fn announce_finalize(&self) {
        let mut sentinel = self.sentinel.lock();
        sentinel.note_finalizing(self.manager.rank(), None);
        sentinel.release_if_all_finalize();
    }

    /// Ends the watch for the whole job, all of whose ranks have come to finalize, and waits for its thread.
    pub fn stand_down(&self) {
        self.sentinel.lock().stand_down(None);
        self.wake_the_thread();
        self.thread.lock().take().into_iter().for_each(|thread| _ = thread.join());
    }

    /// Follows [`stand_down`](Self::stand_down). Returns once the job's next fence will not wait for ever.
    pub fn await_restart(&self) -> Result<(), RestartError> {
        self.sentinel.lock().kept_lines.meet()
    }

    /// Follows [`stand_down`](Self::stand_down), in a rank that will never start again.
    pub fn forgo_restart(&self) {
        self.sentinel.lock().kept_lines = Default::default();
    }
}

/// The name is abstract, so nothing is left of it after any end.
fn address_of(job: &str, rank: u32) -> io::Result<SocketAddr> {
    let plain = |it: char| if it.is_ascii_graphic() { it } else { '_' };
    let excess = job.chars().count().saturating_sub(MAX_JOB_NAME_CHARS);
    let job: String = job.chars().skip(excess).map(plain).collect();
    SocketAddr::from_abstract_name(format!("{PREFIX}{job}/{rank}"))
}
