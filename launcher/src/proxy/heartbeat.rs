//! Tells a proxy that the launcher's host has vanished, which closes no connection.

use std::time::{Duration, Instant};

use crate::proxy_protocol::ProxyCommand;

pub(crate) const HEARTBEAT_INTERVAL: Duration = Duration::from_secs(5);
/// Missed heartbeats are counted as the proxy wakes, so any time for which the proxy itself was suspended
/// counts as one.
const MAX_MISSED_HEARTBEATS: u32 = 12;

#[derive(Default)]
pub(super) struct Heartbeat {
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
}
