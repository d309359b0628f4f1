//! What besides a message may still wake a rank that waits. While any could, no deadlock is proved.

use std::collections::HashSet;
use std::fs;
use std::path::PathBuf;
use std::sync::atomic::Ordering::Relaxed;
use std::sync::atomic::{AtomicBool, AtomicUsize};

use crate::Runtime;

const OWN_THREADS: [&str; 5] =
    ["weft-shm", "weft-watch", "weft-fate", "weft-progress", "weft-spawned"];

#[derive(Default)]
pub struct Helpers {
    /// Whether a thread that is outside MPI may call it while another waits.
    threads_may_call: AtomicBool,
    /// Once the rank finalizes, none may.
    pub(super) is_leaving: AtomicBool,
    /// How many requests the program has yet to complete by itself.
    pub(crate) promises: AtomicUsize,
}

impl Runtime {
    /// Says that several threads may make calls at once.
    pub fn expect_threads(&self) {
        self.helpers.threads_may_call.store(true, Relaxed);
    }

    /// Whether anything but a packet from this job could end the waits of so many `waiting` threads.
    /// `of_libraries` are threads that never call.
    pub(super) fn may_be_helped(&self, waiting: usize, of_libraries: &Threads) -> bool {
        let may_call = self.helpers.threads_may_call.load(Relaxed) || self.guard().is_shared();
        let may_have_more = may_call && !self.helpers.is_leaving.load(Relaxed);
        self.helpers.promises.load(Relaxed) > 0
            || self.has_guests()
            || may_have_more && count_program_threads(of_libraries) != waiting
            || is_being_debugged()
    }
}

/// Some threads of this process.
#[derive(Default)]
pub struct Threads(HashSet<PathBuf>);

impl Threads {
    pub fn now() -> Self {
        let entries = fs::read_dir("/proc/self/task").into_iter().flatten().flatten();
        Self(entries.map(|entry| entry.path()).collect())
    }

    /// Those that the one thread of `self` has started since. If there were more, it cannot be told whose
    /// the new ones are.
    pub fn started_since(&self) -> Self {
        let started =
            Self::now().0.into_iter().filter(|it| self.0.len() == 1 && !self.0.contains(it));
        Self(started.collect())
    }
}

/// A main thread that has ended is still among them.
pub fn count_program_threads(of_libraries: &Threads) -> usize {
    let is_ours = |thread: &&PathBuf| {
        fs::read_to_string(thread.join("comm")).is_ok_and(|it| OWN_THREADS.contains(&it.trim_end()))
            || weft_process::is_marked_thread(thread)
    };
    Threads::now().0.difference(&of_libraries.0).filter(|it| !is_ours(it)).count()
}

/// Whether it has called `pthread_exit`.
pub fn has_main_thread_ended() -> bool {
    let stat = fs::read("/proc/self/stat").unwrap_or_default();
    String::from_utf8_lossy(&stat).rsplit_once(") ").is_some_and(|(_, rest)| rest.starts_with('Z'))
}

fn is_being_debugged() -> bool {
    let status = fs::read("/proc/self/status").unwrap_or_default();
    String::from_utf8_lossy(&status)
        .lines()
        .any(|it| it.strip_prefix("TracerPid:").is_some_and(|pid| pid.trim() != "0"))
}
