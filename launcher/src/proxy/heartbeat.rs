//! Tells a proxy or a relay that a host above it has vanished, which closes no connection.

use std::fs::File;
use std::time::{Duration, Instant};

use rustix::event::{PollFd, PollFlags, Timespec, poll};
use weft_monitor::frame;

use crate::failure::Failure;
use crate::proxy_protocol::ProxyCommand;

pub(crate) const HEARTBEAT_INTERVAL: Duration = Duration::from_secs(5);
/// Missed heartbeats are counted as the proxy wakes, so any time for which the proxy itself was suspended
/// counts as one.
const MAX_MISSED_HEARTBEATS: u32 = 12;

#[derive(Default)]
pub(crate) struct Heartbeat {
    /// `None` before the first heartbeat, and while the launcher is suspended.
    next_due: Option<Instant>,
    missed: u32,
}

impl Heartbeat {
    pub fn note(&mut self, command: &ProxyCommand) {
        match command {
            ProxyCommand::Heartbeat => {
                *self = Self { next_due: Some(Instant::now() + HEARTBEAT_INTERVAL), missed: 0 }
            }
            ProxyCommand::Signal(libc::SIGSTOP) => *self = Self::default(),
            _ => {}
        }
    }

    pub fn deadline(&self) -> Option<Instant> {
        self.next_due
    }

    /// Returns true, once, when too many heartbeats have been missed.
    pub fn has_expired(&mut self) -> bool {
        let now = Instant::now();
        if self.next_due.is_some_and(|due| due <= now) {
            (self.next_due, self.missed) = (Some(now + HEARTBEAT_INTERVAL), self.missed + 1);
        }
        self.next_due.take_if(|_| self.missed >= MAX_MISSED_HEARTBEATS).is_some()
    }

    /// The failure to report, if too many heartbeats have been missed.
    pub fn failure(&self) -> Option<Failure> {
        (self.missed >= MAX_MISSED_HEARTBEATS)
            .then(|| Failure::of_host("it has heard nothing from the launcher for a minute"))
    }

    /// Waits for the next command on `link`. There is none once the link has closed, or too many heartbeats have
    /// been missed.
    pub fn await_command(&mut self, link: &File) -> Option<ProxyCommand> {
        while self.missed < MAX_MISSED_HEARTBEATS {
            let left = self.next_due.map(|due| due.saturating_duration_since(Instant::now()));
            let left = left.and_then(|left| Timespec::try_from(left).ok());
            if poll(&mut [PollFd::new(link, PollFlags::IN)], left.as_ref()) == Ok(1) {
                return frame::receive(link).ok().inspect(|command| self.note(command));
            }
            self.has_expired();
        }
        None
    }
}

#[cfg(test)]
mod tests {
    use std::os::fd::OwnedFd;

    use super::*;

    #[test]
    fn wait_for_a_command_ends_when_the_last_heartbeat_is_missed() {
        let (link, parent) = std::io::pipe().unwrap();
        let link = File::from(OwnedFd::from(link));
        let mut heartbeat =
            Heartbeat { next_due: Some(Instant::now()), missed: MAX_MISSED_HEARTBEATS - 1 };
        frame::send(&parent, &ProxyCommand::Kill).unwrap();
        assert_eq!(heartbeat.await_command(&link), Some(ProxyCommand::Kill));
        assert!(heartbeat.failure().is_none());
        assert_eq!(heartbeat.await_command(&link), None);
        assert!(heartbeat.failure().is_some());
    }
}
