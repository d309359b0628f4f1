//! What the monitor needs from the rank that it runs in.

use std::io;
use std::net::IpAddr;
use std::os::fd::OwnedFd;
use std::time::Duration;

use crate::{Activity, BrokenConnection, Loss, Quiescence};

/// The rank that a [`Monitor`](crate::Monitor) runs in. The monitor thread calls these methods.
pub trait MonitoredRank: Send + 'static {
    /// The rank's job, and its place there.
    fn name(&self) -> crate::ProcessName;

    /// What the rank is doing.
    fn activity(&self) -> Activity;

    /// The rank's state, if only the arrival of a packet can make the rank go on.
    fn quiescence(&self) -> Option<Quiescence>;

    /// For how long the rank has waited or polled with no message moving, as the calls of this method have found it.
    fn stall(&self) -> Option<Duration>;

    /// Fails the operations that cannot complete after `loss`. Every loss reaches every surviving rank
    /// through this method, whether the monitor or a transport detected it.
    fn lose(&self, loss: &Loss);

    /// Has `notify` called whenever a transport of this rank finds a connection broken.
    fn on_broken_connection(&self, notify: Box<dyn Fn() + Send>);

    /// The connections found broken since the last call, except those to processes known to be lost.
    /// The monitor spreads them, and gives each back to [`lose`](Self::lose).
    fn take_broken_connections(&self) -> Vec<BrokenConnection>;

    /// Tells the rank that ranks of its job [pause](crate::Monitor::set_paused). A rank that pauses
    /// waits for its peers to answer, so this rank must answer even while its program computes.
    fn expect_pauses(&self);

    /// Whether every thread of the program has ended.
    fn has_no_threads_left(&self) -> bool;

    /// Fails whatever still waits: every rank has come to finalize, and some may have exited.
    fn release(&self);

    /// Whether the manager gives the address of `rank` within `timeout`. It may have to ask that rank's host,
    /// which may be suspended, and [`connect_to_rank`](Self::connect_to_rank) would wait for that.
    fn finds_address_within(&self, rank: u32, timeout: Duration) -> bool;

    /// Connects to the TCP socket among the [`MonitorSockets`](crate::MonitorSockets) of `rank`.
    fn connect_to_rank(&self, rank: u32, timeout: Duration) -> io::Result<OwnedFd>;

    /// Connects to `port` of the host that has `addresses`.
    fn connect_to_host(
        &self,
        port: u16,
        addresses: Vec<IpAddr>,
        timeout: Duration,
    ) -> io::Result<OwnedFd>;

    /// The name of the host of `rank`, which is on another host.
    fn host_of(&self, rank: u32) -> String;
}
