//! Notices a peer that has gone.
//!
//! A provider tells of a broken connection only by failing an operation. So a rank that is waiting
//! reads a few bytes from each peer from time to time. Unlike a send, a read uses up none of the
//! peer's buffers, and so is not refused because the peer has been computing for hours.

use std::time::{Duration, Instant};

use weft_libfabric_sys as sys;

use super::completion::Operation;
use super::library::Errno;
use super::{BEACON_BYTES, OPERATIONS, Ofi};
use crate::{Direction, Link};

const PERIOD: Duration = Duration::from_secs(3);
/// The clock is read once in this many polls.
const POLLS: u32 = 1024;
/// A provider that has seen a connection close tries for ever to make it again, and says "try
/// again" meanwhile. This many rounds of that, on a link that once worked, are a loss.
const REFUSALS: u8 = 4;
/// Soft-RoCE never gives up on a packet. Its kernel answers reads, so this many rounds in which
/// nothing ends are a loss there.
const SILENCES: u8 = 10;

pub struct Keepalive {
    due: Instant,
    polls: u32,
    /// Where the last round stopped for want of slots.
    next_link: usize,
    is_soft_roce: bool,
}

/// How a link has fared in the last rounds. The end of any operation clears the counts.
#[derive(Clone, Copy, Default)]
pub struct Health {
    pub is_probed: bool,
    pub refusals: u8,
    pub silences: u8,
}

impl Keepalive {
    pub fn new(is_soft_roce: bool) -> Self {
        Self { due: Instant::now() + PERIOD, polls: 0, next_link: 0, is_soft_roce }
    }

    /// Counts a poll that found nothing, and returns whether it is time to read the clock.
    #[inline]
    pub fn counts_out(&mut self) -> bool {
        self.polls = self.polls.wrapping_add(1);
        self.polls.is_multiple_of(POLLS)
    }
}

impl Ofi {
    #[cold]
    pub(super) fn keep_alive(&mut self) {
        let now = Instant::now();
        let Some(mut keepalive) = self.keepalive.take_if(|it| it.due <= now) else { return };
        keepalive.due = now + PERIOD;
        let (first, links) = (keepalive.next_link, self.connections.len());
        for index in (first..links).chain(0..first) {
            // Probes of peers that compute may last long, so most slots are left for messages.
            if self.operations.len() >= OPERATIONS / 2 {
                keepalive.next_link = index;
                break;
            }
            self.probe(Link(index as u32), keepalive.is_soft_roce);
        }
        self.keepalive = Some(keepalive);
    }

    fn probe(&mut self, link: Link, is_soft_roce: bool) {
        let (slot, connection) = (self.vacant_slot(), &mut self.connections[link.0 as usize]);
        let health = &mut connection.health;
        if !connection.has_sent || connection.loss.is_some() {
            return;
        }
        if is_soft_roce && connection.in_flight > 0 {
            health.silences += 1;
            if health.silences == SILENCES {
                return self.abandon(link, Errno(sys::FI_ETIMEDOUT));
            }
        }
        if health.is_probed {
            return;
        }
        let room = (self.slots.packet(slot, BEACON_BYTES), self.slots_descriptor);
        let context = self.slots.context(slot);
        // SAFETY: the slot is taken until its completion, and a beacon lasts as long as its peer.
        match unsafe { self.endpoint.transfer(Direction::Get, room, connection.beacon, context) } {
            Ok(()) => {
                health.is_probed = true;
                self.track(link, Operation::Probe);
            }
            // A link whose queue is full refuses too.
            Err(Errno(sys::FI_EAGAIN)) if connection.in_flight > 0 => {}
            Err(Errno(sys::FI_EAGAIN)) if health.refusals + 1 < REFUSALS => health.refusals += 1,
            Err(Errno(sys::FI_EAGAIN)) => self.lose(link, Errno(sys::FI_ENOTCONN)),
            Err(cause) => self.lose(link, cause),
        }
    }
}
