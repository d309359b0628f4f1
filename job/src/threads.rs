//! The threads of this process, and what besides a message could wake a rank that waits. While
//! anything could, the monitor proves no deadlock.

use std::collections::HashSet;
use std::fs;
use std::path::PathBuf;

use weft_comm::Runtime;

const OWN_THREADS: [&str; 5] =
    ["weft-shm", "weft-monitor", "weft-exit", "weft-progress", "weft-spawned"];

/// Whether anything but a packet from this job could end the waits of so many `waiting` threads.
/// The threads `of_libraries` never call MPI.
pub fn may_be_woken(runtime: &Runtime, waiting: usize, of_libraries: &Threads) -> bool {
    runtime.has_open_promises()
        || runtime.remote_process_count() > 0
        || runtime.may_threads_call() && count_program_threads(of_libraries) != waiting
        || is_being_debugged()
}

/// Some threads of this process.
#[derive(Default)]
pub struct Threads(HashSet<PathBuf>);

impl Threads {
    pub fn now() -> Self {
        let entries = fs::read_dir("/proc/self/task").into_iter().flatten().flatten();
        Self(entries.map(|entry| entry.path()).collect())
    }

    pub fn is_one(&self) -> bool {
        self.0.len() == 1
    }

    /// The threads that have started since `self` was taken. It is empty unless `self` has just one
    /// thread, since otherwise the new threads could be the program's.
    pub fn started_since(&self) -> Self {
        let started = Self::now().0.into_iter().filter(|it| self.is_one() && !self.0.contains(it));
        Self(started.collect())
    }
}

/// Counts the threads that are neither weft's nor a library's. A main thread that has ended still
/// counts.
pub fn count_program_threads(of_libraries: &Threads) -> usize {
    let is_ours = |thread: &&PathBuf| {
        fs::read_to_string(thread.join("comm")).is_ok_and(|it| OWN_THREADS.contains(&it.trim_end()))
            || weft_process::is_marked_thread(thread)
    };
    Threads::now().0.difference(&of_libraries.0).filter(|it| !is_ours(it)).count()
}

/// Whether the main thread has called `pthread_exit`.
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
