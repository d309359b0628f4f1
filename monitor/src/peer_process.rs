//! Finds out when and how another process of this host has ended, though it is not our child.

use std::fs;
use std::os::fd::{AsFd, AsRawFd, BorrowedFd, OwnedFd};
use std::os::unix::process::ExitStatusExt;
use std::process::ExitStatus;
use std::time::Duration;

use rustix::event::{PollFd, PollFlags, Timespec};
use rustix::process::{Pid, PidfdFlags, pidfd_open};
use weft_process::move_above_select;

use crate::Fault;

/// How long to wait for a process's exit status. Its sockets close a moment before it has ended.
const EXIT_TIMEOUT: Duration = Duration::from_millis(50);
/// The index of the exit code in `/proc/PID/stat`, counted from the field after the name.
const EXIT_CODE_FIELD: usize = 49;

/// Another process of this host. Its descriptor turns readable when it ends, even if a child that it has
/// forked keeps its sockets open.
pub struct PeerProcess {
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

impl PeerProcess {
    pub fn open(pid: Pid) -> Option<Self> {
        Some(Self { pid, pidfd: move_above_select(pidfd_open(pid, PidfdFlags::empty()).ok()?) })
    }

    pub fn has_ended(&self) -> bool {
        self.ends_within(Duration::ZERO)
    }

    /// How the process has ended. Call it after the process's channel has closed.
    pub fn fault(&self) -> Fault {
        // The parent may reap the process at any moment, and older kernels then forget its status.
        let early = self.status_before_reaping().filter(|&status| status != 0);
        let late = || self.status_before_reaping().or_else(|| self.status_after_reaping());
        match early.or_else(|| self.ends_within(EXIT_TIMEOUT).then(late)?) {
            Some(status) => {
                Fault::of_exit(ExitStatus::from_raw(status)).unwrap_or(Fault::Unfinalized)
            }
            None => Fault::Gone,
        }
    }

    fn ends_within(&self, timeout: Duration) -> bool {
        let (mut end, timeout) =
            ([PollFd::new(&self.pidfd, PollFlags::IN)], Timespec::try_from(timeout));
        rustix::event::poll(&mut end, timeout.ok().as_ref()) == Ok(1)
    }

    fn status_before_reaping(&self) -> Option<i32> {
        let stat = fs::read(format!("/proc/{}/stat", self.pid.as_raw_nonzero())).ok()?;
        let stat = String::from_utf8_lossy(&stat);
        stat.rsplit_once(')')?.1.split_whitespace().nth(EXIT_CODE_FIELD)?.parse().ok()
    }

    /// Only Linux 6.15 and later keep the status of a process that has been reaped.
    fn status_after_reaping(&self) -> Option<i32> {
        let mut info = Info { mask: INFO_EXIT, ..Info::default() };
        // SAFETY: the request holds the size of `info`, which is all that the kernel writes.
        let is_told = unsafe { libc::ioctl(self.pidfd.as_raw_fd(), GET_INFO, &raw mut info) } == 0;
        (is_told && info.mask & INFO_EXIT != 0).then_some(info.exit_code)
    }
}

impl AsFd for PeerProcess {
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
            let process = PeerProcess::open(Pid::from_child(&child)).unwrap();
            assert!(process.ends_within(Duration::from_secs(60)));
            assert_eq!(process.fault(), fault);
            child.wait().unwrap();
        }
    }
}
