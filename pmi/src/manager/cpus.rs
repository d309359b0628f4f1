//! Finds out whether this host's ranks outnumber their CPUs, or leave some free.
//!
//! A rank that may run on only one CPU may have been bound there, or may share that CPU with all the other
//! ranks. The CPUs that its manager had to hand out tell which, with no message between the ranks.

use std::os::fd::BorrowedFd;

use rustix::process::getppid;
use weft_process::{CpuSet, credentials_of, usable_cpus};

use super::environment::number;

/// Whether the `ranks_here` on this host, of a job of `size`, outnumber their CPUs.
pub(super) fn fewer_than(ranks_here: usize, link: Option<BorrowedFd<'_>>, size: u32) -> bool {
    let enough = |cpus: usize| cpus >= ranks_here;
    if enough(usable_cpus()) {
        return false;
    }
    // SLURM's daemon may run anywhere on the node, but hands out only the step's CPUs.
    !(of_slurm_step("SLURM_CPUS_ON_NODE", size).is_none_or(enough)
        && usable_cpus_of(link).is_some_and(enough))
}

/// Where a second thread of this rank may run, if the job has two CPUs for each of the `ranks_here`. A rank that is
/// bound to one CPU gets all of the job's.
pub(super) fn spare(ranks_here: usize, link: Option<BorrowedFd<'_>>, size: u32) -> Option<CpuSet> {
    let enough = |cpus: usize| cpus >= 2 * ranks_here;
    let (own, all) = (CpuSet::of_this_thread().ok()?, of_manager(link)?);
    // A parent that is no manager, and SLURM's daemon, may also run on CPUs that are not the job's.
    let of_step = of_slurm_step("SLURM_CPUS_ON_NODE", size);
    let may_use_all = link.is_some() && of_step.is_none_or(|cpus| cpus >= all.count());
    let has_spare = enough(all.count()) && of_step.is_none_or(enough);
    let cpus = if own.count() > 1 { own } else { may_use_all.then_some(all)? };
    (has_spare && usable_cpus_of(link).is_some_and(enough)).then_some(cpus)
}

/// Whether this rank is unbound, on CPUs that are fewer than the `ranks_here`.
pub(super) fn are_shared_by(ranks_here: usize, link: Option<BorrowedFd<'_>>) -> bool {
    let own = CpuSet::of_this_thread().ok();
    own == of_manager(link) && own.is_some_and(|cpus| cpus.count() < ranks_here)
}

/// How many CPUs this thread could use with the manager's affinity. The thread takes that affinity for a
/// moment, so that the kernel applies this process's cpuset, and `usable_cpus` its quota.
fn usable_cpus_of(link: Option<BorrowedFd<'_>>) -> Option<usize> {
    let own = CpuSet::of_this_thread().ok()?;
    of_manager(link)?.bind_this_thread().ok()?;
    let cpus = usable_cpus();
    own.bind_this_thread().ok()?;
    Some(cpus)
}

/// The CPUs that the manager at the far end of `link`, or else the parent, may run on.
pub(super) fn of_manager(link: Option<BorrowedFd<'_>>) -> Option<CpuSet> {
    // The process that made the socket is the manager, whereas the parent may be a wrapper script.
    let maker = link.and_then(|link| credentials_of(link).ok()?.0);
    CpuSet::of_process(maker.or_else(getppid)).ok()
}

/// The number in one of SLURM's variables, if its step is this job of `size` ranks.
pub(super) fn of_slurm_step(variable: &'static str, size: u32) -> Option<usize> {
    // With another number of tasks, the step is the one in which this job's launcher runs.
    number("SLURM_STEP_NUM_TASKS").ok().filter(|&tasks| tasks == size)?;
    Some(number(variable).ok()? as usize)
}
