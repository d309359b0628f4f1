//! Ranks that watch each other, so that a job never hangs in silence under any launcher.
//!
//! Each rank has a sleeping thread, its *sentinel*, with a line to the first living rank of its host.
//! That one has a line to the first living rank of the job, the *root*. A line that closes is a death,
//! and news of one floods the tree. Questions travel the same way: the root's, to prove a deadlock, and
//! those of `weft status`. A rank that does not answer is never taken for dead, since it may be suspended.

mod cause;
mod fate;
mod inquiry;
mod line;
mod losses;
mod muster;
mod proof;
mod report;
mod sentinel;
mod standing;
mod survey;
mod time_limit;

use std::io::{self, Write};
use std::os::fd::OwnedFd;
use std::os::linux::net::SocketAddrExt;
use std::os::unix::net::{SocketAddr, UnixListener};
use std::sync::Arc;
use std::time::{Duration, Instant};

use parking_lot::Mutex;
use weft_settings::Settings;

pub use self::inquiry::RunningJob;
use self::line::Message;
pub(crate) use self::line::SILENCE_LIMIT;
pub use self::proof::Prover;
pub use self::report::Report;
pub(crate) use self::sentinel::END_DELAY;
use self::sentinel::Sentinel;
pub use self::standing::{Activity, Clause, Standing, Stillness, Wait};
use crate::failure::{Failure, Fault};
use crate::launcher::detach;
use crate::{Manager, abort_status, signals};

/// How long a rank that starts waits for those that are to watch it.
const MUSTER_PATIENCE: Duration = Duration::from_secs(10);
const SEARCH_INTERVAL: Duration = Duration::from_millis(500);
/// A sentinel may be busy reaching another host.
const LOCK_PATIENCE: Duration = Duration::from_millis(500);
/// With the user and the rank, a socket's name must fit in 107 bytes.
const MAX_JOB_NAME_CHARS: usize = 60;

/// What the ranks of a job know, and no one else.
pub type Secret = [u8; 16];

/// The rank that a sentinel looks after. It is called on the sentinel's thread.
pub trait Ward: Send + 'static {
    /// What it is doing.
    fn activity(&self) -> Activity;

    /// Its state, if nothing but a packet can make it go on.
    fn stillness(&self) -> Option<Stillness>;

    /// Fails all that needs `peer`, for the reason in `words`.
    fn lose(&self, peer: u32, words: &str);

    /// Fails whatever still waits: every rank has come to finalize, and some may have gone.
    fn release(&self);

    /// Connects to the remote socket that `rank` gave its [`Post`].
    fn dial(&self, rank: u32) -> io::Result<OwnedFd>;

    /// The name of the host of `rank`, which is not this one.
    fn host_of(&self, rank: u32) -> String;
}

/// Where a rank's sentinel will listen. All ranks have one before any starts its watch.
pub struct Post {
    local: OwnedFd,
    remote: Option<OwnedFd>,
}

impl Post {
    /// In a job that spans hosts, `remote` is a TCP socket that listens and does not block.
    pub fn open(manager: &Manager, remote: Option<OwnedFd>) -> io::Result<Self> {
        let local = UnixListener::bind_addr(&address_of(manager.job_name(), manager.rank())?)?;
        local.set_nonblocking(true)?;
        muster::publish_network(manager)?;
        Ok(Self { local: local.into(), remote })
    }
}

/// A rank's part in the watch.
pub struct Watch {
    sentinel: Arc<Mutex<Sentinel>>,
    manager: Arc<Manager>,
}

impl Watch {
    /// Returns once this rank's death would be noticed.
    pub fn start(
        post: Post,
        manager: Arc<Manager>,
        secret: Secret,
        settings: &Settings,
        ward: impl Ward,
    ) -> io::Result<Self> {
        let sentinel = Sentinel::new(post, Arc::clone(&manager), secret, settings, Box::new(ward))?;
        let (poller, sentinel) = (sentinel.poller(), Arc::new(Mutex::new(sentinel)));
        let shared = Arc::clone(&sentinel);
        let turn = move |limit: Option<Instant>| {
            let deadline = shared.lock().deadline().into_iter().chain(limit).min();
            let ready = poller.wait(deadline);
            shared.lock().serve(&ready)
        };
        let (began, mut searches) = (Instant::now(), 1);
        while !sentinel.lock().is_mustered() && turn(Some(began + searches * SEARCH_INTERVAL)) {
            if began.elapsed() >= MUSTER_PATIENCE {
                sentinel.lock().give_up_on_the_absent();
                break;
            } else if began.elapsed() >= searches * SEARCH_INTERVAL {
                sentinel.lock().seek_the_absent();
                searches += 1;
            }
        }
        detach("weft-watch", move || {
            signals::block_all();
            while turn(None) {}
        })?;
        Ok(Self { sentinel, manager })
    }

    /// Ends the whole job with `code`.
    pub fn abort(&self, code: i32) -> ! {
        let status = abort_status(code);
        self.spread_the_end(status);
        if self.manager.is_slurm() {
            say(Failure::of_rank(self.manager.rank(), Fault::Aborted(code)));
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

    /// Has the ward [lose](Ward::lose) `peer`, which is of another job, when the process `pid` ends.
    pub fn follow(&self, pid: i32, peer: u32) {
        self.sentinel.lock().follow(pid, peer);
    }

    /// For a rank that is about to wait for all others where no loss can reach it. Unless one is lost
    /// already, for which it returns false, any loss ends this rank at once.
    pub fn waive_grace(&self) -> bool {
        self.sentinel.lock().losses.waive_grace()
    }

    /// Ends the watch for the whole job, all of whose ranks have come to finalize.
    pub fn stand_down(&self) {
        self.sentinel.lock().stand_down(None);
    }
}

/// The start of the name of every socket of this user's.
fn prefix() -> String {
    format!("weft/{}/", rustix::process::geteuid().as_raw())
}

/// The name is abstract, so nothing is left of it after any end.
fn address_of(job: &str, rank: u32) -> io::Result<SocketAddr> {
    let plain = |it: char| if it.is_ascii_graphic() { it } else { '_' };
    let excess = job.chars().count().saturating_sub(MAX_JOB_NAME_CHARS);
    let job: String = job.chars().skip(excess).map(plain).collect();
    SocketAddr::from_abstract_name(format!("{}{job}/{rank}", prefix()))
}

/// Tells the user in one write, which mixes with nothing, and past the lock of `stderr`, which may be held
/// for good.
pub fn say(words: impl std::fmt::Display) {
    struct Unlocked;
    impl Write for Unlocked {
        fn write(&mut self, bytes: &[u8]) -> io::Result<usize> {
            Ok(rustix::io::write(rustix::stdio::stderr(), bytes)?)
        }

        fn flush(&mut self) -> io::Result<()> {
            Ok(())
        }
    }
    _ = Unlocked.write_all(format!("weft: {words}\n").as_bytes());
}
