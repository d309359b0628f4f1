//! The target's end of a stream.

use std::collections::VecDeque;
use std::sync::atomic::Ordering::{AcqRel, Relaxed};

use weft_core::{Advance, Engine, Label, PeerId};
use weft_transport::Payload;

use super::record::Record;
use super::{ABANDONED, IN_BACKGROUND, Locked, REPLY, Scratch, Surroundings};
use crate::apply;
use crate::update::Change;

/// Gets of more than this wait for the engine's advance, which copies them from the window straight into their reply.
const MOST_GATHERED_BYTES: usize = 1 << 10;

/// What a target owes one origin.
#[derive(Default)]
pub struct Inflow {
    pub is_listed: bool,
    /// The packets that are claimed and not yet applied.
    backlog: VecDeque<(u32, Contents, Vec<u8>)>,
    /// The bytes that the applied packets have fetched, and how many of them have been sent.
    reply: Vec<u8>,
    replied: usize,
    /// The serial numbers of the last packet that was applied, and of the last that was answered in full.
    applied: u32,
    answered: u32,
    has_met_abandoned_lock: bool,
    /// The most that a reply holds, or 0 before the first.
    packet_bytes: usize,
}

/// What the records of a packet add up to.
#[derive(Clone, Copy)]
struct Contents {
    fetched_bytes: usize,
    is_atomic: bool,
    only_gets: bool,
}

impl Contents {
    /// `None` unless `packet` is whole records.
    #[inline]
    fn of(mut packet: &[u8]) -> Option<Self> {
        let mut contents = Self { fetched_bytes: 0, is_atomic: false, only_gets: true };
        while !packet.is_empty() {
            let Record { update, bytes, .. } = Record::take(&mut packet)?;
            contents.fetched_bytes += if update.fetches { bytes } else { 0 };
            contents.is_atomic |= update.element.is_some();
            contents.only_gets &= update.element.is_none() && update.change == Change::Keep;
        }
        Some(contents)
    }
}

/// Applies the records of `packet`, and fills `fetched` with what they fetch.
fn apply_all(
    window: &Surroundings,
    mut packet: &[u8],
    mut fetched: &mut [u8],
    scratch: &mut Vec<u8>,
) {
    while let Some(record) = Record::take(&mut packet) {
        let own = fetched.split_off_mut(..if record.update.fetches { record.bytes } else { 0 });
        let (own, elements) =
            (own.expect("it was counted"), (window.own.start, record.stripes(), record.bytes));
        // SAFETY: the origin has seen the stripes to lie in the window, and has an epoch open.
        unsafe {
            apply::to_stripes((record.update, record.races), elements, record.operand, own, scratch)
        };
    }
}

/// The reply to a packet of gets, which is read from the window as the transport asks for it.
struct Gets<'a> {
    window: &'a Surroundings,
    packet: &'a [u8],
    bytes: usize,
}

impl Payload for Gets<'_> {
    fn size(&self) -> usize {
        self.bytes
    }

    fn contiguous(&self) -> Option<&[u8]> {
        None
    }

    fn copy_to(&self, to: &mut [u8]) {
        apply_all(self.window, self.packet, to, &mut Vec::new());
    }
}

impl Inflow {
    /// `None` if the request is malformed.
    pub fn on_request(
        &mut self,
        (window, scratch): (&Surroundings, &mut Scratch),
        engine: &Engine,
        [serial, claim]: Label,
        packet: &[u8],
    ) -> Option<()> {
        let contents = Contents::of(packet)?;
        if let Some(index) = claim.checked_sub(1) {
            // SAFETY: the window's mapping outlives its streams.
            let claim = unsafe { &*window.claims }.get(index as usize)?;
            if claim.compare_exchange(serial.wrapping_sub(1), serial, AcqRel, Relaxed).is_err() {
                // The origin has withdrawn it.
                return Some(());
            }
        }
        let waits = !self.backlog.is_empty()
            || contents.only_gets && contents.fetched_bytes > MOST_GATHERED_BYTES;
        if waits || !self.try_apply((window, scratch), engine, (serial, contents, packet)) {
            self.backlog.push_back((serial, contents, packet.into()));
        }
        Some(())
    }

    /// Returns false if the packet must wait for the atomics' lock.
    fn try_apply(
        &mut self,
        (window, scratch): (&Surroundings, &mut Scratch),
        engine: &Engine,
        (serial, contents, packet): (u32, Contents, &[u8]),
    ) -> bool {
        let earlier = self.reply.len();
        self.reply.resize(earlier + contents.fetched_bytes, 0);
        let mut apply =
            || apply_all(window, packet, &mut self.reply[earlier..], &mut scratch.elements);
        if !contents.is_atomic {
            apply();
        } else if let Err(locked) = window.atomically(engine, window.own.control(), apply) {
            if matches!(locked, Locked::Busy) {
                self.reply.truncate(earlier);
                return false;
            }
            self.has_met_abandoned_lock = true;
        }
        self.applied = serial;
        true
    }

    /// Applies and sends what it can, and returns whether that was all.
    pub fn advance(
        &mut self,
        (window, scratch): (&Surroundings, &mut Scratch),
        engine: &mut Engine,
        peer: PeerId,
        advance: &mut Advance,
    ) -> bool {
        if self.packet_bytes == 0 {
            self.packet_bytes = engine.reach(peer, None).map_or(0, |it| it.packet_bytes);
        }
        if engine.peer_loss(peer).is_some() {
            *self = Self::default();
            return true;
        }
        let (to, flags) = (
            (peer, window.context),
            REPLY | if engine.is_in_background() { IN_BACKGROUND } else { 0 },
        );
        loop {
            while self.answered != self.applied {
                let end = self.reply.len().min(self.replied + self.packet_bytes);
                let serial = if end == self.reply.len() { self.applied } else { self.answered };
                let flags = flags | if self.has_met_abandoned_lock { ABANDONED } else { 0 };
                if engine.send_active(to, [serial, flags], &self.reply[self.replied..end]).is_err()
                {
                    return false;
                }
                (self.replied, self.answered, advance.has_moved) = (end, serial, true);
            }
            self.reply.clear();
            (self.replied, self.has_met_abandoned_lock) = (0, false);

            let Some((serial, contents, packet)) = self.backlog.pop_front() else { return true };
            let has_moved = if contents.only_gets && contents.fetched_bytes <= self.packet_bytes {
                let gets = Gets { window, packet: &packet, bytes: contents.fetched_bytes };
                let sent = engine.send_active(to, [serial, flags], gets);
                sent.inspect(|()| (self.applied, self.answered) = (serial, serial)).is_ok()
            } else {
                self.try_apply((window, scratch), engine, (serial, contents, &packet))
            };
            if !has_moved {
                self.backlog.push_front((serial, contents, packet));
                return false;
            }
            advance.has_moved = true;
        }
    }
}
