//! Keepalive for libfabric: detects a peer that has died or become unreachable.
//!
//! A provider reports a broken connection only by failing an operation. So a waiting rank regularly reads a
//! few bytes from each peer. A read uses up none of the peer's receive buffers, and none of the slots for sends.
//! So every peer is read in every round, however many there are and however many are silent.
//!
//! A provider that cannot connect returns `FI_EAGAIN` for ever, and it does the same while the peer is only
//! computing. To tell the two apart, each endpoint listens on a TCP port, which closes when its process dies.
//! The endpoint accepts and closes connections on that port only while it polls. So a closed connection tells
//! the caller that the peer is reading its packets.

use std::collections::HashMap;
use std::io;
use std::net::SocketAddr;
use std::os::fd::OwnedFd;
use std::time::{Duration, Instant};

use rustix::net::{self, RecvFlags, SocketFlags};
use weft_libfabric_sys as sys;

use super::endpoint::OperationContext;
use super::library::Errno;
use super::{KEEPALIVE_BYTES, KEEPALIVE_SLOT, Ofi};
use crate::Link;
use crate::nic::probe;

const PERIOD: Duration = Duration::from_secs(3);
/// The clock is read once in this many polls.
const POLLS: u32 = 1024;
/// A round visits this many links at a time, with polls in between, so that the provider's queue has room.
const LINKS_AT_ONCE: usize = 128;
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
    /// The links that this round has yet to visit.
    unvisited: Vec<Link>,
    /// The reads in flight, by the addresses of their contexts.
    probes: HashMap<usize, (Link, Box<sys::fi_context2>)>,
    is_soft_roce: bool,
    listener: OwnedFd,
    pub port: SocketAddr,
}

/// The keepalive state of one link.
#[derive(Default)]
pub struct Liveness {
    is_probed: bool,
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
    fn note_silence(&mut self, port: Option<SocketAddr>) -> bool {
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
                self.tcp_probe = port.and_then(|it| probe::connect(it).ok());
            }
        }
        self.silent_rounds == SILENT_ROUNDS_BEFORE_LOSS
    }

    /// Counts a round of `FI_EAGAIN`. Fails once the peer's `port` is known to be closed or unreachable.
    fn note_eagain(&mut self, port: SocketAddr) -> io::Result<()> {
        self.tcp_probe.take().map_or(Ok(()), |it| net::sockopt::socket_error(it)?)?;
        self.eagain_rounds = (self.eagain_rounds + 1) % EAGAIN_ROUNDS_BEFORE_TCP_PROBE;
        if self.eagain_rounds == 0 {
            self.tcp_probe = Some(probe::connect(port)?);
        }
        Ok(())
    }
}

impl Keepalive {
    /// `name` is the endpoint's libfabric address. Returns `None` unless that is an IP address.
    pub fn new(name: &[u8], is_soft_roce: bool) -> Option<Self> {
        let (listener, port) = probe::listen(super::info::ip_in(name)?).ok()?;
        let (due, unvisited, probes) = (Instant::now() + PERIOD, Vec::new(), HashMap::new());
        Some(Self { due, polls: 0, unvisited, probes, is_soft_roce, listener, port })
    }

    /// Whether a round has begun, and has links left to visit.
    pub fn is_in_a_round(&self) -> bool {
        !self.unvisited.is_empty()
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
        let Some(keepalive) = self.keepalive.as_mut().filter(|_| !self.is_leaving) else { return };
        let now = Instant::now();
        if keepalive.due <= now && keepalive.unvisited.is_empty() {
            keepalive.due = now + PERIOD;
            while net::accept_with(&keepalive.listener, SocketFlags::CLOEXEC).is_ok() {}
            keepalive
                .unvisited
                .extend(self.connections.iter().map(|(index, _)| Link(index as u32)));
        }
        let is_soft_roce = keepalive.is_soft_roce;
        let rest = keepalive.unvisited.len().saturating_sub(LINKS_AT_ONCE);
        for link in keepalive.unvisited.split_off(rest) {
            let connection = self.connections.get_mut(link.0 as usize);
            let Some(connection) =
                connection.filter(|it| it.loss.is_none() && (it.has_connected || !it.is_optional))
            else {
                continue;
            };
            let is_silent = is_soft_roce && connection.in_flight > 0;
            if is_silent && connection.liveness.note_silence(connection.port) {
                self.lose(link, Errno(sys::FI_ETIMEDOUT));
            } else if !connection.liveness.is_probed
                && connection.liveness.silent_rounds < SILENT_ROUNDS_BEFORE_TCP_PROBE
            {
                self.probe(link);
            }
        }
    }

    /// Ends the read that has `context`. Returns false if there is none.
    #[cold]
    pub(super) fn end_probe(
        &mut self,
        context: OperationContext,
        result: Result<(), Errno>,
    ) -> bool {
        let probe = self.keepalive.as_mut().and_then(|it| it.probes.remove(&context.addr()));
        let Some((link, _)) = probe else { return false };
        self.connections[link.0 as usize].liveness.is_probed = false;
        self.note_end(link);
        if let Err(cause) = result {
            self.lose(link, cause);
        }
        true
    }

    fn probe(&mut self, link: Link) {
        let Some(keepalive) = &mut self.keepalive else { return };
        let connection = &mut self.connections[link.0 as usize];
        let room = (self.slots.packet(KEEPALIVE_SLOT, KEEPALIVE_BYTES), self.slots_descriptor);
        let mut owned = Box::<sys::fi_context2>::default();
        let context = &raw mut *owned;
        // SAFETY: the context is kept until the completion, nothing looks at the bytes that are read, and their
        // source lasts as long as the peer.
        match unsafe { self.endpoint.get(room, connection.keepalive_target, context) } {
            Ok(()) => {
                connection.liveness = Liveness { is_probed: true, ..Liveness::default() };
                (connection.in_flight, connection.has_connected) = (connection.in_flight + 1, true);
                keepalive.probes.insert(context.addr(), (link, owned));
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

#[cfg(test)]
mod tests {
    use weft_settings::Settings;

    use super::*;
    use crate::nic::NicChoice;
    use crate::{Error, HEADER_BYTES, Header, JobLayout, PeerId, Sink, Transport};

    struct Arrivals(usize);

    impl Sink for Arrivals {
        fn packet(&mut self, _: PeerId, _: &Header, _: &[u8]) {
            self.0 += 1;
        }
        fn transferred(&mut self, _: u64, _: crate::Result<()>) {}
        fn lost(&mut self, peer: PeerId, cause: Error) {
            panic!("peer {peer} was lost: {cause}");
        }
    }

    #[test]
    fn one_round_reads_from_every_peer_though_none_answers() {
        const PEERS: usize = 200;
        let settings = Settings { device: Some("lo".into()), ..Settings::default() };
        let layout =
            JobLayout { between_hosts: Some(NicChoice::default()), ..JobLayout::default() };
        let [mut ofi, mut silent] = [(); 2].map(|()| Ofi::start(&settings, &layout).unwrap());
        let (link, _) = ofi.connect(0, 0, &silent.address()).unwrap();
        let (mut arrivals, mut is_sent) = (Arrivals(0), false);
        while arrivals.0 == 0 {
            is_sent = is_sent || ofi.send(link, &[0; HEADER_BYTES], 0, |_| ()).is_ok();
            [&mut ofi, &mut silent].into_iter().for_each(|it| _ = it.poll(&mut arrivals));
        }
        (1..PEERS).for_each(|peer| _ = ofi.connect(peer as PeerId, 0, &silent.address()).unwrap());
        ofi.keepalive.as_mut().unwrap().due = Instant::now();
        (0..PEERS.div_ceil(LINKS_AT_ONCE)).for_each(|_| ofi.keep_alive());
        assert_eq!(ofi.connections.iter().filter(|(_, it)| it.liveness.is_probed).count(), PEERS);
        assert!(ofi.free_slot(link).is_ok(), "the reads leave room for sends");
    }
}
