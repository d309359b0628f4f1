//! The threads of this process, and whose they are.

use std::collections::HashSet;
use std::fs;
use std::path::PathBuf;

const OWN_THREADS: [&str; 5] =
    ["weft-shm", "weft-monitor", "weft-exit", "weft-progress", "weft-spawned"];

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

/// The folders in `/proc` of the threads that are neither weft's nor a library's. A main thread that has ended is still
/// among them.
pub fn program_threads(of_libraries: &Threads) -> Vec<PathBuf> {
    let is_ours = |thread: &&PathBuf| {
        fs::read_to_string(thread.join("comm")).is_ok_and(|it| OWN_THREADS.contains(&it.trim_end()))
            || weft_process::is_marked_thread(thread)
    };
    Threads::now().0.difference(&of_libraries.0).filter(|it| !is_ours(it)).cloned().collect()
}

/// Whether the main thread has called `pthread_exit`.
pub fn has_main_thread_ended() -> bool {
    let stat = fs::read("/proc/self/stat").unwrap_or_default();
    String::from_utf8_lossy(&stat).rsplit_once(") ").is_some_and(|(_, rest)| rest.starts_with('Z'))
}
