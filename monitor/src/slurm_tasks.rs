//! Notices a SLURM task that has ended before the monitors started. `srun` would let the other tasks wait
//! for it for ever.
//!
//! The tasks of a step on one host are the children of one `slurmstepd`, which forks them all before any
//! runs.

use std::time::{Duration, Instant};
use std::{env, fs};

use weft_pmi::Manager;
use weft_process::say;
use weft_topology::host_name;

use crate::Fault;

const INTERVAL: Duration = Duration::from_secs(2);
const DAEMON: &str = "slurmstepd";

/// Counts this host's tasks while a rank waits for the others to start MPI.
pub struct StepTasks<'a> {
    manager: &'a Manager,
    due: Instant,
    /// What the last count found missing. Two counts must agree, since during one the wait may have just
    /// ended, or a task may have been in `exec`.
    last: Option<String>,
}

impl<'a> StepTasks<'a> {
    /// The first count comes only after the wait has lasted a while.
    pub fn new(manager: &'a Manager) -> Self {
        Self { manager, due: Instant::now() + INTERVAL, last: None }
    }

    /// Ends the job if one of this host's tasks has gone. It does nothing under other launchers.
    pub fn check(&mut self) {
        if Instant::now() < self.due {
            return;
        }
        self.due = Instant::now() + INTERVAL;
        let shortfall = self.manager.is_slurm().then(shortfall).flatten();
        if std::mem::replace(&mut self.last, shortfall) == self.last
            && let Some(shortfall) = &self.last
        {
            say(format_args!("{shortfall}; MPI had yet to start, and srun's messages may say why"));
            self.manager.abort(1);
        }
    }
}

/// A message that says which of this host's tasks has gone, if any has. The monitor may notice the same
/// death, so the message is the same as the monitor's.
fn shortfall() -> Option<String> {
    let started = env::var("SLURM_GTIDS").ok()?;
    let started: Vec<u32> = started.split(',').map(|it| it.parse().ok()).collect::<Option<_>>()?;
    let running = running_tasks().filter(|it| it.len() < started.len())?;
    if running.iter().any(|&pid| name_and_parent(pid).is_none_or(|(name, _)| name == DAEMON)) {
        return None; // A task has yet to call `exec`, so the next count will tell more.
    }
    let ranks: Option<Vec<_>> = running.iter().map(|&pid| rank_of(pid)).collect();
    Some(match ranks.and_then(|ranks| started.iter().find(|it| !ranks.contains(it))) {
        Some(&rank) => Fault::Gone.describe(rank, &host_name()),
        None => {
            let (ended, all) = (started.len() - running.len(), started.len());
            format!("{ended} of the {all} tasks on {} ended", host_name())
        }
    })
}

/// The rank of a task, from its environment. That is hidden if the program is set-user-id, or was started
/// with none.
fn rank_of(pid: u32) -> Option<u32> {
    let variables = fs::read(format!("/proc/{pid}/environ")).ok()?;
    let value = variables.split(|&it| it == 0).find_map(|it| it.strip_prefix(b"SLURM_PROCID="))?;
    str::from_utf8(value).ok()?.parse().ok()
}

/// The process ids of the step's tasks on this host. A container may hide them.
fn running_tasks() -> Option<Vec<u32>> {
    let mut daemon = std::process::id();
    while let (name, parent) = name_and_parent(daemon)?
        && name != DAEMON
    {
        daemon = parent;
    }
    let names = fs::read_dir("/proc").ok()?.map(|entry| Some(entry.ok()?.file_name()));
    let pids =
        names.collect::<Option<Vec<_>>>()?.into_iter().filter_map(|it| it.to_str()?.parse().ok());
    Some(pids.filter(|&pid| name_and_parent(pid).is_some_and(|it| it.1 == daemon)).collect())
}

fn name_and_parent(pid: u32) -> Option<(String, u32)> {
    let stat = fs::read(format!("/proc/{pid}/stat")).ok()?;
    let stat = String::from_utf8_lossy(&stat);
    let (name, rest) = stat.split_once('(')?.1.rsplit_once(')')?;
    Some((name.into(), rest.split_whitespace().nth(1)?.parse().ok()?))
}
