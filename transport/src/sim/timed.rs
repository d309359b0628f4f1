//! What packets and transfers cost in a job that is timed on [`Hardware`].

use super::cpus::{Cpus, Work};
use super::network::{Copy, Event, Packet, Report, State};
use super::nics::{Connection, Message, Nics};
use super::{Hardware, Model, Network, meter};
use crate::{Direction, HEADER_BYTES, PeerId};

/// A rank whose clock is further ahead of the network's finds its queues full and empty, and so ends its turn. Ranks
/// therefore ask for what they share in nearly the right order.
const MAX_LEAD_NS: u64 = 2000;

pub(super) struct Timed {
    pub cpus: Cpus,
    pub nics: Nics,
}

impl Timed {
    pub fn new(hardware: &Hardware, model: &Model, ranks: u32) -> Self {
        let cpus = Cpus::new(hardware.clone(), model, ranks);
        Self { nics: Nics::new(cpus.hosts() * hardware.nics as usize), cpus }
    }

    /// Charges `rank` for a packet with a payload of `len` bytes.
    fn receive(&mut self, from: PeerId, rank: PeerId, len: usize) {
        let (link, distance) = (self.cpus.link(from, rank), self.cpus.distance(from, rank));
        let is_inline = len <= link.capabilities.inline_bytes;
        // Within a host, the receiver waits for the header's line, and then for the payload's first.
        let trip_ns = distance.map_or(0, |it| self.cpus.hardware.line_trip_ns[it as usize]);
        let packet_ns = link.receive_ns + if is_inline { trip_ns } else { 2 * trip_ns };
        self.cpus.spend(rank, link.packets(len) * packet_ns);
        match distance {
            _ if is_inline => {}
            Some(_) => _ = self.cpus.work(rank, Work::Copy, len, from),
            None => self.cpus.copy_from_nic(rank, len),
        }
    }
}

/// For code that reads and writes shared memory directly. With no [`Hardware`], work takes no time.
impl Network {
    /// The time of a cache line's trip between two ranks of a host.
    pub fn line_trip_ns(&self, a: PeerId, b: PeerId) -> u64 {
        let state = self.0.lock();
        let Some(Timed { cpus, .. }) = &state.timed else { return state.model.local_latency_ns };
        cpus.hardware.line_trip_ns[cpus.distance_on_host(a, b) as usize]
    }

    /// Charges `rank` for `work` on shared `bytes` that `other` last wrote, or last read if `rank` writes them.
    /// Returns the rank's clock. Call it just before the work: the rank's next copy between buffers or reduction is
    /// not charged again if it has this length.
    pub fn charge(&self, rank: PeerId, work: Work, bytes: usize, other: PeerId) -> u64 {
        let state = &mut *self.0.lock();
        let Some(timed) = &mut state.timed else { return state.now_ns };
        let clock_ns = timed.cpus.work(rank, work, bytes, other);
        meter::prepay(bytes);
        clock_ns
    }

    /// Keeps the CPU of `rank` busy for `duration_ns` more, and returns the rank's clock.
    pub fn spend(&self, rank: PeerId, duration_ns: u64) -> u64 {
        let state = &mut *self.0.lock();
        state.timed.as_mut().map_or(state.now_ns, |timed| timed.cpus.spend(rank, duration_ns))
    }

    /// The rank's own clock: when it has done all that it has been charged for. It is never behind
    /// [`now_ns`](Self::now_ns).
    pub fn clock_ns(&self, rank: PeerId) -> u64 {
        self.spend(rank, 0)
    }

    /// Gives `rank` a turn at `at_ns`, or as soon after that as it is free.
    pub fn wake_at(&self, rank: PeerId, at_ns: u64) {
        let mut state = self.0.lock();
        let at_ns = at_ns.max(state.now_ns);
        state.schedule(at_ns, rank, Event::Turn);
    }

    /// Says how many bytes of buffers each rank works on from now on, which decides how much of them is cached.
    pub fn set_working_set(&self, bytes: usize) {
        if let Some(timed) = &mut self.0.lock().timed {
            timed.cpus.working_set_bytes = bytes;
        }
    }

    /// The core that `rank` runs on, if the job is timed.
    pub fn core_of(&self, rank: PeerId) -> Option<u32> {
        self.0.lock().timed.as_ref().map(|timed| timed.cpus.place(rank).1)
    }

    /// The most that any NIC has sent, or has received.
    pub fn busiest_nic_bytes(&self) -> u64 {
        self.0.lock().timed.as_ref().map_or(0, |timed| timed.nics.most_bytes())
    }
}

impl State {
    fn cpus(&mut self) -> &mut Cpus {
        &mut self.timed.as_mut().expect("the job is timed").cpus
    }

    /// Whether `rank` may have a turn now. If not, it gets one when it is free.
    pub(super) fn begin_turn(&mut self, rank: PeerId) -> bool {
        let now_ns = self.now_ns;
        let is_free = self.timed.as_mut().is_none_or(|it| it.cpus.begin_turn(rank, now_ns));
        if !is_free {
            self.resume_when_free(rank);
        }
        is_free
    }

    /// Whether `rank` must let the others catch up. If so, it gets a turn when they have.
    pub(super) fn is_ahead(&mut self, rank: PeerId) -> bool {
        let limit_ns = self.now_ns + MAX_LEAD_NS;
        let is_ahead = self.timed.as_mut().is_some_and(|it| it.cpus.clock_ns(rank) > limit_ns);
        if is_ahead {
            self.resume_when_free(rank);
        }
        is_ahead
    }

    fn resume_when_free(&mut self, rank: PeerId) {
        if let Some(at_ns) = self.cpus().ask_for_turn(rank) {
            self.schedule(at_ns, rank, Event::Turn);
        }
    }

    pub(super) fn send_timed(&mut self, connection: Connection, packet: Packet) {
        let (Connection { from, to, .. }, cpus) = (connection, self.cpus());
        let (link, len) = (cpus.link(from, to), packet.payload.len());
        let packets = link.packets(len);
        let (start_ns, is_local) = (cpus.clock_ns(from), cpus.distance(from, to).is_some());
        let mut end_ns = cpus.spend(from, packets * link.send_ns);
        if len > link.capabilities.inline_bytes {
            end_ns = cpus.work(from, Work::Write, len, if is_local { to } else { from });
        }
        let event = Event::Arrival { from, packet };
        if is_local {
            // A train arrives with its first packet.
            return self.schedule(start_ns + (end_ns - start_ns) / packets, to, event);
        }
        let (bytes, delay_ns) = (HEADER_BYTES + len, cpus.hardware.wire_ns);
        self.post(end_ns, connection, Message { bytes, rank: to, delay_ns, event });
    }

    pub(super) fn start_timed_copy(&mut self, connection: Connection, copy: Copy) {
        let (Connection { from: rank, to: owner, rail }, cpus) = (connection, self.cpus());
        let (bytes, direction) = (copy.local.0.len(), copy.direction);
        let event = Event::Copy { owner, copy };
        if cpus.distance(rank, owner).is_some() {
            let end_ns = cpus.attach(rank, bytes, owner);
            return self.schedule(end_ns, rank, event);
        }
        let (link, wire_ns) = (cpus.hardware.remote, cpus.hardware.wire_ns);
        let start_ns = cpus.spend(rank, link.send_ns + link.receive_ns);
        // A get's request crosses the network before its bytes, and a put's acknowledgement after them.
        let (at_ns, connection, delay_ns) = match direction {
            Direction::Get => {
                (start_ns + wire_ns, Connection { from: owner, to: rank, rail }, wire_ns)
            }
            Direction::Put => (start_ns, connection, 2 * wire_ns),
        };
        self.post(at_ns, connection, Message { bytes, rank, delay_ns, event });
    }

    /// Takes the next report for `rank`, and charges for it.
    pub(super) fn next_report(&mut self, rank: PeerId) -> Option<Report> {
        if self.ranks[rank as usize].inbox.is_empty() || self.is_ahead(rank) {
            return None;
        }
        let report = self.ranks[rank as usize].inbox.pop_front()?;
        if let (Report::Packet(from, packet), Some(timed)) = (&report, &mut self.timed) {
            timed.receive(*from, rank, packet.payload.len());
        }
        Some(report)
    }
}
