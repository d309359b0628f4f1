//! How a process that is not our child has ended.

use std::fs;
use std::os::fd::{AsFd, AsRawFd, BorrowedFd, OwnedFd};
use std::os::unix::process::ExitStatusExt;
use std::process::ExitStatus;
use std::time::Duration;

use rustix::event::{PollFd, PollFlags, Timespec};
use rustix::process::{Pid, PidfdFlags, pidfd_open};
use weft_process::move_above_select;

use crate::Fault;

/// A process's sockets close a moment before it has ended.
const EXIT_PATIENCE: Duration = Duration::from_millis(50);
/// In `/proc/PID/stat`, counted from the one after the name.
const EXIT_CODE_FIELD: usize = 49;

/// Another process of this host. Its descriptor turns readable when it ends, even if a child that it has
/// forked keeps its sockets open.
pub struct Process {
    pid: Pid,
    pidfd: OwnedFd,
}

/// The start of Linux's `pidfd_info`.
#[derive(Default)]
#[repr(C)]
struct Info {
    mask: u64,
    identities: [u32; 13],
    exit_code: i32,
}

const INFO_EXIT: u64 = 1 << 3;
const GET_INFO: libc::Ioctl = libc::_IOWR::<Info>(0xff, 11);

impl Process {
    pub fn open(pid: Pid) -> Option<Self> {
        Some(Self { pid, pidfd: move_above_select(pidfd_open(pid, PidfdFlags::empty()).ok()?) })
    }

    pub fn has_ended(&self) -> bool {
        self.ends_within(Duration::ZERO)
    }

    /// What it has done, given that its line has closed.
    pub fn fault(&self) -> Fault {
        // Its parent may reap it at any moment, and older kernels then forget.
        let early = self.status_before_reaping().filter(|&status| status != 0);
        let late = || self.status_before_reaping().or_else(|| self.status_after_reaping());
        match early.or_else(|| self.ends_within(EXIT_PATIENCE).then(late)?) {
            Some(status) => {
                Fault::of_exit(ExitStatus::from_raw(status)).unwrap_or(Fault::Unfinalized)
            }
            None => Fault::Gone,
        }
    }

    fn ends_within(&self, patience: Duration) -> bool {
        let (mut end, patience) =
            ([PollFd::new(&self.pidfd, PollFlags::IN)], Timespec::try_from(patience));
        rustix::event::poll(&mut end, patience.ok().as_ref()) == Ok(1)
    }

    fn status_before_reaping(&self) -> Option<i32> {
        let stat = fs::read(format!("/proc/{}/stat", self.pid.as_raw_nonzero())).ok()?;
        let stat = String::from_utf8_lossy(&stat);
        stat.rsplit_once(')')?.1.split_whitespace().nth(EXIT_CODE_FIELD)?.parse().ok()
    }

    /// From Linux 6.15 on.
    fn status_after_reaping(&self) -> Option<i32> {
        let mut info = Info { mask: INFO_EXIT, ..Info::default() };
        // SAFETY: the request holds the size of `info`, which is all that the kernel writes.
        let is_told = unsafe { libc::ioctl(self.pidfd.as_raw_fd(), GET_INFO, &raw mut info) } == 0;
        (is_told && info.mask & INFO_EXIT != 0).then_some(info.exit_code)
    }
}

impl AsFd for Process {
    fn as_fd(&self) -> BorrowedFd<'_> {
        self.pidfd.as_fd()
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn end_of_a_process_that_is_not_yet_reaped_is_told() {
        let ends = [
            ("exit 3", Fault::Exited(3)),
            ("kill -9 $$", Fault::Killed(9)),
            ("", Fault::Unfinalized),
        ];
        for (script, fault) in ends {
            let mut child = std::process::Command::new("sh").args(["-c", script]).spawn().unwrap();
            let process = Process::open(Pid::from_child(&child)).unwrap();
            assert!(process.ends_within(Duration::from_secs(60)));
            assert_eq!(process.fault(), fault);
            child.wait().unwrap();
        }
    }
}
