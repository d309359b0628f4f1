//! The ranks' processes and all their descendants.

use std::collections::HashMap;
use std::io;

use rustix::io::Errno;
use rustix::process::{self, Pid, Signal, WaitId, WaitIdOptions, WaitOptions, WaitStatus};

/// All descendants of this process. Dropping this kills the process's children.
pub(super) struct ProcessTree {
    /// The ranks that are not yet reaped. Until then no other process or group can have their ids.
    ranks: HashMap<Pid, u32>,
}

impl ProcessTree {
    /// Makes this process the parent of every orphan below it, so that none can slip away.
    pub fn new() -> io::Result<Self> {
        match process::set_child_subreaper(Some(process::getpid())) {
            // QEMU's emulation of a process refuses this. Only the ranks' process groups are then killed.
            Ok(()) | Err(Errno::INVAL) => Ok(Self { ranks: HashMap::new() }),
            Err(cause) => Err(cause.into()),
        }
    }

    pub fn add(&mut self, pid: Pid, rank: u32) {
        self.ranks.insert(pid, rank);
    }

    pub fn has_ranks(&self) -> bool {
        !self.ranks.is_empty()
    }

    pub fn is_empty(&self) -> bool {
        !has_child(WaitId::All)
    }

    /// The next rank that has ended. Orphans are reaped along the way.
    pub fn reap(&mut self) -> Option<(u32, WaitStatus)> {
        loop {
            let (pid, status) = process::wait(WaitOptions::NOHANG).ok()??;
            if let Some(rank) = self.ranks.remove(&pid) {
                return Some((rank, status));
            }
        }
    }

    /// Signals each rank's whole group, as a terminal would, to reach a program behind a wrapper.
    pub fn signal_ranks(&self, signal: Signal) {
        for &pid in self.ranks.keys() {
            _ = process::kill_process_group(pid, signal);
        }
    }

    /// Kills this process's children. Their own children then become this process's, and the next call kills
    /// those.
    pub fn kill(&self) {
        self.signal_ranks(Signal::KILL);
        if self.is_empty() {
            return;
        }
        let entries = std::fs::read_dir("/proc").into_iter().flatten().flatten();
        let pids =
            entries.filter_map(|entry| Pid::from_raw(entry.file_name().to_str()?.parse().ok()?));
        for child in pids.filter(|&pid| has_child(WaitId::Pid(pid))) {
            _ = process::kill_process(child, Signal::KILL);
        }
    }
}

impl Drop for ProcessTree {
    fn drop(&mut self) {
        self.kill();
    }
}

/// Whether this process has such a child. Only a parent may wait for a process, so a wait that reaps nothing
/// tells.
fn has_child(which: WaitId<'_>) -> bool {
    let just_ask = WaitIdOptions::EXITED | WaitIdOptions::NOHANG | WaitIdOptions::NOWAIT;
    !matches!(process::waitid(which, just_ask), Err(Errno::CHILD))
}
