//! A descriptor to sleep on, for a library that has none that tells of packets.

use std::os::fd::{AsRawFd, OwnedFd, RawFd};

use rustix::time::{self, Itimerspec, TimerfdClockId, TimerfdFlags, TimerfdTimerFlags, Timespec};

/// How often a sleeping rank polls such a library.
const INTERVAL: Timespec = Timespec { tv_sec: 0, tv_nsec: 500_000 };

pub struct PollTimer(OwnedFd);

impl PollTimer {
    pub fn new() -> rustix::io::Result<Self> {
        Ok(Self(time::timerfd_create(TimerfdClockId::Monotonic, TimerfdFlags::CLOEXEC)?))
    }

    /// The descriptor, which becomes readable when it is time to poll.
    pub fn arm(&self) -> Option<RawFd> {
        let once = Itimerspec { it_interval: Timespec::default(), it_value: INTERVAL };
        time::timerfd_settime(&self.0, TimerfdTimerFlags::empty(), &once).ok()?;
        Some(self.as_raw_fd())
    }
}

impl AsRawFd for PollTimer {
    fn as_raw_fd(&self) -> RawFd {
        self.0.as_raw_fd()
    }
}
