//! Keepalive for libfabric: detects a peer that has died or become unreachable.
//!
//! A provider reports a broken connection only by failing an operation. So a waiting rank regularly reads a
//! few bytes from each peer. A read uses up none of the peer's receive buffers.
//!
//! A provider that cannot connect returns `FI_EAGAIN` for ever, and it does the same while the peer is only
//! computing. To tell the two apart, each endpoint listens on a TCP port, which closes when its process dies.
//! The endpoint accepts and closes connections on that port only while it polls. So a closed connection tells
//! the caller that the peer is reading its packets.

use std::io;
use std::net::{Ipv4Addr, SocketAddrV4};
use std::os::fd::OwnedFd;
use std::time::{Duration, Instant};

use rustix::net::{self, RecvFlags, SocketFlags};
use weft_libfabric_sys as sys;

use super::completion::OfiOperation;
use super::library::Errno;
use super::{KEEPALIVE_BYTES, Ofi};
use crate::nic::probe;
use crate::{Direction, Link};

const PERIOD: Duration = Duration::from_secs(3);
/// The clock is read once in this many polls.
const POLLS: u32 = 1024;
/// After this many rounds of `FI_EAGAIN`, the peer's TCP port is probed.
const EAGAIN_ROUNDS_BEFORE_TCP_PROBE: u8 = 3;
/// Soft-RoCE retransmits for ever, so on it a peer counts as lost after this many rounds with no completion.
const SILENT_ROUNDS_BEFORE_LOSS: u8 = 10;
/// After this many silent rounds, the peer's TCP port is probed, and counting pauses while the probe shows
/// that the peer is computing. The silence may only mean that its receive queue is full.
const SILENT_ROUNDS_BEFORE_TCP_PROBE: u8 = 2;

pub struct Keepalive {
    due: Instant,
    polls: u32,
    rounds: usize,
    is_soft_roce: bool,
    listener: OwnedFd,
    pub port: SocketAddrV4,
}

/// The keepalive state of one link.
#[derive(Default)]
pub struct Liveness {
    pub is_probed: bool,
    eagain_rounds: u8,
    silent_rounds: u8,
    /// The TCP connection to the peer's port that an earlier round started.
    tcp_probe: Option<OwnedFd>,
}

impl Liveness {
    /// Restarts the counts, because an operation has ended.
    #[inline]
    pub fn reset(&mut self) {
        (self.eagain_rounds, self.silent_rounds) = (0, 0);
    }

    /// Counts a round in which no operation has ended. Returns whether the peer now counts as lost.
    fn note_silence(&mut self, port: Option<SocketAddrV4>) -> bool {
        let is_unanswered = |tcp_probe: &OwnedFd| {
            matches!(net::getpeername(tcp_probe), Ok(Some(_)))
                && net::recv(tcp_probe, &mut [0], RecvFlags::DONTWAIT)
                    == Err(rustix::io::Errno::AGAIN)
        };
        if self.silent_rounds != SILENT_ROUNDS_BEFORE_TCP_PROBE
            || !self.tcp_probe.as_ref().is_some_and(is_unanswered)
        {
            self.silent_rounds += 1;
            if self.silent_rounds == SILENT_ROUNDS_BEFORE_TCP_PROBE {
                let tcp_probe = port.and_then(|it| probe::connect(Ipv4Addr::UNSPECIFIED, it).ok());
                self.tcp_probe = tcp_probe.map(|(_, socket)| socket);
            }
        }
        self.silent_rounds == SILENT_ROUNDS_BEFORE_LOSS
    }

    /// Counts a round of `FI_EAGAIN`. Fails once the peer's `port` is known to be closed or unreachable.
    fn note_eagain(&mut self, port: SocketAddrV4) -> io::Result<()> {
        self.tcp_probe.take().map_or(Ok(()), |it| net::sockopt::socket_error(it)?)?;
        self.eagain_rounds = (self.eagain_rounds + 1) % EAGAIN_ROUNDS_BEFORE_TCP_PROBE;
        if self.eagain_rounds == 0 {
            self.tcp_probe = Some(probe::connect(Ipv4Addr::UNSPECIFIED, port)?.1);
        }
        Ok(())
    }
}

impl Keepalive {
    /// `name` is the endpoint's libfabric address. Returns `None` unless that is an IPv4 address.
    pub fn new(name: &[u8], is_soft_roce: bool) -> Option<Self> {
        let &[family0, family1, _, _, a, b, c, d] = name.first_chunk()?;
        (i32::from(u16::from_ne_bytes([family0, family1])) == libc::AF_INET).then_some(())?;
        let (listener, port) = probe::listen([a, b, c, d].into()).ok()?;
        let (due, polls, rounds) = (Instant::now() + PERIOD, 0, 0);
        Some(Self { due, polls, rounds, is_soft_roce, listener, port })
    }

    /// Counts a poll that found nothing, and returns whether it is time to read the clock.
    #[inline]
    pub fn is_time_to_check(&mut self) -> bool {
        self.polls = self.polls.wrapping_add(1);
        self.polls.is_multiple_of(POLLS)
    }
}

impl Ofi {
    #[cold]
    pub(super) fn keep_alive(&mut self) {
        let now = Instant::now();
        let keepalive = self.keepalive.as_mut().filter(|it| it.due <= now && !self.is_leaving);
        let Some(keepalive) = keepalive else { return };
        (keepalive.due, keepalive.rounds) = (now + PERIOD, keepalive.rounds + 1);
        while net::accept_with(&keepalive.listener, SocketFlags::CLOEXEC).is_ok() {}
        let (is_soft_roce, rounds) = (keepalive.is_soft_roce, keepalive.rounds);
        let live = self.connections.iter().filter(|(_, it)| it.loss.is_none());
        let mut links: Vec<_> = live.map(|(index, _)| Link(index as u32)).collect();
        // There may be free slots for only some links, so each round starts at a different link.
        let first = (rounds * super::OPERATIONS / 2).checked_rem(links.len()).unwrap_or(0);
        links.rotate_left(first);
        for link in links {
            let connection = &mut self.connections[link.0 as usize];
            let is_silent = is_soft_roce && connection.in_flight > 0;
            if is_silent && connection.liveness.note_silence(connection.port) {
                self.lose(link, Errno(sys::FI_ETIMEDOUT));
            } else if !connection.liveness.is_probed
                && connection.liveness.silent_rounds < SILENT_ROUNDS_BEFORE_TCP_PROBE
                && self.operations.len() < super::SHARED_OPERATIONS
            {
                self.probe(link);
            }
        }
    }

    fn probe(&mut self, link: Link) {
        let (slot, connection) = (self.vacant_slot(), &mut self.connections[link.0 as usize]);
        let room = (self.slots.packet(slot, KEEPALIVE_BYTES), self.slots_descriptor);
        let context = self.slots.context(slot);
        // SAFETY: the slot is taken until its completion, and the memory that is read lasts as long as the
        // peer.
        match unsafe {
            self.endpoint.transfer(Direction::Get, room, connection.keepalive_target, context)
        } {
            Ok(()) => {
                connection.liveness = Liveness { is_probed: true, ..Liveness::default() };
                self.track(link, OfiOperation::Probe);
            }
            Err(Errno(sys::FI_EAGAIN)) => {
                let verdict = connection.port.map(|port| connection.liveness.note_eagain(port));
                match verdict.and_then(Result::err).and_then(|error| error.raw_os_error()) {
                    Some(libc::ECONNREFUSED) => self.lose(link, Errno(sys::FI_ECONNREFUSED)),
                    Some(libc::EHOSTUNREACH | libc::ENETUNREACH) => {
                        self.lose(link, Errno(sys::FI_EHOSTUNREACH))
                    }
                    _ => {}
                }
            }
            Err(cause) => self.fail_to_start(link, cause),
        }
    }
}
