//! The receiving side: reads the shared queue and the lanes, and lends lanes to the busiest senders.
//!
//! Only lanes with recent traffic are polled, so silent peers cost nothing. The holder of any other
//! lane notifies. It learns that it must from `Lane::is_polled`, which it reads with no fence after
//! writing its record, so it can miss a change made at that very moment. A lane is therefore still
//! polled for a while after the change, and each review looks at all lanes to back that up.

use std::collections::HashMap;
use std::fs::File;
use std::sync::Arc;
use std::sync::atomic::Ordering::SeqCst;

use super::lane::{self, Payload};
use super::lease::{LANES, Lease};
use super::queue::{self, Cell};
use super::segment::{LanePointer, Segment};
use super::{bulk, liveness};
use crate::{PeerId, Sink};

/// Keeps one busy sender from holding up the other lanes and our own sends.
const RECORDS_PER_VISIT: usize = 64;

/// Senders are compared over *windows* of this many packets in the shared queue.
pub const WINDOW_PACKETS: u32 = 256;
/// A sender with this many packets in one window deserves a lane. All 26 neighbours in a stencil
/// do, though only 16 can have one. Nobody does in an all-to-all among many ranks.
pub const PACKETS_FOR_A_LANE: u32 = 8;
/// A lane is recalled once it has carried less than half as much as a sender that waits for one,
/// in this many windows in a row. Its new holder must map it, which costs about one window's time.
pub const WINDOWS_BEFORE_RECALL: u32 = 8;
/// A holder that computes does not answer a recall. Another lane is recalled after this many windows.
pub const WINDOWS_FOR_AN_ANSWER: u32 = 32;

pub struct Receiver {
    segment: Segment,
    file: Arc<File>,
    polled: Vec<LaneReceiver>,
    /// The lanes that have a holder, which notifies when it sends.
    unpolled: Vec<LaneReceiver>,
    /// Empty between polls, and kept for its allocation.
    cells: Vec<Cell>,
    /// How many packets each sender has put in the shared queue in this window, and all together.
    window: HashMap<PeerId, u32>,
    window_packets: u32,
    /// The lane that was recalled last, and how many windows ago.
    last_recall: Option<(usize, u32)>,
    /// Counts sleeps, so that a late sender cannot mark a newer sleep as rung.
    sleeps: u32,
    /// Senders that have been given up, and may still be running.
    abandoned: Vec<PeerId>,
}

/// The receiver's end of a lane that has a holder.
struct LaneReceiver {
    lane: LanePointer,
    reader: lane::Reader,
    sender: PeerId,
    index: usize,
    bulk: bulk::Reader,
    /// Where the reader stood at the last review, and at the end of the last window.
    position_at_review: u32,
    position_at_window: u32,
    /// For how many windows in a row a sender with no lane has been over twice as busy.
    outdone_windows: u32,
}

impl LaneReceiver {
    /// Passes the next packet to `sink`. Returns whether there was one.
    #[inline(always)]
    fn pop(&mut self, segment: &Segment, sink: &mut impl Sink) -> bool {
        self.reader.pop(
            &self.lane,
            #[inline(always)]
            |header, payload| match payload {
                Payload::Inline(payload) => sink.packet(self.sender, header, payload),
                Payload::InBulk { offset, len } => {
                    let payload = self.bulk.advance(segment, offset, len);
                    // SAFETY: the sender wrote the payload before the record, and its block is not released yet.
                    deliver_out_of_line(sink, self.sender, header, unsafe { &*payload });
                }
            },
        )
    }

    fn has_record(&self) -> bool {
        self.reader.has_record(&self.lane)
    }

    fn is_returned(&self, segment: &Segment) -> bool {
        matches!(segment.control().leases.get(self.index), Lease::Returned(_))
    }
}

/// Keeps a second copy of the sink's code out of the polling loop.
#[inline(never)]
fn deliver_out_of_line(sink: &mut impl Sink, from: PeerId, header: &crate::Header, payload: &[u8]) {
    sink.packet(from, header, payload);
}

impl Receiver {
    pub fn new(segment: Segment, file: Arc<File>) -> Self {
        let (polled, unpolled, cells, window, abandoned) = Default::default();
        Self {
            segment,
            file,
            polled,
            unpolled,
            cells,
            window,
            window_packets: 0,
            last_recall: None,
            sleeps: 0,
            abandoned,
        }
    }

    pub fn segment(&self) -> &Segment {
        &self.segment
    }

    /// Passes packets to `sink`, and returns whether there were any.
    #[inline(always)]
    pub fn poll(&mut self, sink: &mut impl Sink) -> bool {
        let mut busy = self.segment.control().queue.is_pending() && self.read_queue(sink);
        for lane in &mut self.polled {
            for _ in 0..RECORDS_PER_VISIT {
                let found = lane.pop(&self.segment, sink);
                busy |= found;
                if !found || sink.is_sated() {
                    break;
                }
            }
        }
        busy
    }

    /// Takes the cells, reads the returned lanes, delivers the cells, and only then polls new lanes.
    /// That keeps a sender's packets in order as it loses or gains a lane.
    #[cold]
    #[inline(never)]
    fn read_queue(&mut self, sink: &mut impl Sink) -> bool {
        let notified = queue::take(&self.segment, &mut self.cells);
        let mut busy = !self.cells.is_empty();
        let mut has_returned_lanes = false;
        for lane in self.polled.iter_mut().chain(&mut self.unpolled) {
            if lane.is_returned(&self.segment) {
                has_returned_lanes = true;
                while lane.pop(&self.segment, sink) {
                    busy = true;
                }
            }
        }
        while let Some(cell) = self.cells.pop() {
            let sender = cell.consume(&self.segment, |sender, header, payload| {
                deliver_out_of_line(sink, liveness::peer_of(sender), header, payload)
            });
            self.count_queued_packet(sender);
        }
        notified.for_each(|index| self.start_polling(index));
        if has_returned_lanes {
            self.free_returned_lanes();
        }
        busy
    }

    fn start_polling(&mut self, index: usize) {
        if let Some(at) = self.unpolled.iter().position(|lane| lane.index == index) {
            self.polled.push(self.unpolled.swap_remove(at));
        } else if self.polled.iter().all(|lane| lane.index != index)
            && let Some(sender) = self.segment.control().leases.get(index).sender()
        {
            self.polled.push(LaneReceiver {
                // SAFETY: the pointer and the mapping are dropped together.
                lane: unsafe { self.segment.lane(index) },
                reader: lane::Reader::default(),
                sender: liveness::peer_of(sender),
                index,
                bulk: bulk::Reader::default(),
                position_at_review: 0,
                position_at_window: 0,
                outdone_windows: 0,
            });
        }
    }

    fn count_queued_packet(&mut self, sender: PeerId) {
        let leases = &self.segment.control().leases;
        let packets = self.window.entry(sender).or_default();
        *packets += 1;
        if *packets == PACKETS_FOR_A_LANE
            && !leases.has_lane(sender)
            && let Some(index) = leases.find(Lease::Free)
        {
            leases.change(index, Lease::Free, Lease::Offered(sender));
        }
        self.window_packets += 1;
        if self.window_packets == WINDOW_PACKETS {
            self.end_window();
        }
    }

    /// Finds a lane for the busiest sender that has none: one that nobody has accepted, or else one
    /// that is little used, which is recalled. A lane's use is counted in cache lines.
    fn end_window(&mut self) {
        let leases = &self.segment.control().leases;
        self.window_packets = 0;
        let busiest = (self.window.drain())
            .filter(|&(sender, packets)| packets >= PACKETS_FOR_A_LANE && !leases.has_lane(sender))
            .max_by_key(|&(sender, packets)| (packets, sender));
        for lane in self.polled.iter_mut().chain(&mut self.unpolled) {
            let position = lane.reader.position();
            let lines =
                position.wrapping_sub(std::mem::replace(&mut lane.position_at_window, position));
            let is_outdone = busiest.is_some_and(|(_, packets)| lines < packets / 2);
            lane.outdone_windows =
                if is_outdone { lane.outdone_windows.saturating_add(1) } else { 0 };
        }
        self.last_recall =
            self.last_recall.map(|(index, age)| (index, age + 1)).filter(|&(index, age)| {
                age < WINDOWS_FOR_AN_ANSWER && matches!(leases.get(index), Lease::Recalled(_))
            });
        let Some((sender, _)) = busiest else { return };
        let offer = |index| match leases.get(index) {
            unused @ (Lease::Free | Lease::Offered(_)) => {
                leases.change(index, unused, Lease::Offered(sender))
            }
            _ => false,
        };
        if (0..LANES).any(offer) || self.last_recall.is_some() {
            return;
        }
        let recall = |&index: &usize| match leases.get(index) {
            held @ Lease::Held(holder) => leases.change(index, held, Lease::Recalled(holder)),
            _ => false,
        };
        let lanes = self.unpolled.iter().chain(&self.polled);
        let outdone = lanes.filter(|lane| lane.outdone_windows >= WINDOWS_BEFORE_RECALL);
        self.last_recall = outdone.map(|lane| lane.index).find(recall).map(|index| (index, 0));
    }

    /// To be called every few thousand polls. A lane that was quiet since the last review is told to
    /// notify, and is no longer polled after a second review. One lane is always left.
    #[cold]
    pub fn review(&mut self) {
        self.reclaim();
        let mut left = self.polled.len();
        let has_gone_quiet = |lane: &mut LaneReceiver| {
            let position = lane.reader.position();
            let is_quiet = std::mem::replace(&mut lane.position_at_review, position) == position;
            let stops = is_quiet
                && left > 1
                && lane.lane.is_polled.swap(0, SeqCst) == 0
                && !lane.has_record();
            left -= usize::from(stops);
            stops
        };
        self.unpolled.extend(self.polled.extract_if(.., has_gone_quiet));
        self.polled.extend(self.unpolled.extract_if(.., |lane| lane.has_record()));
    }

    /// Asks every sender to notify and ring. Returns false if there is something to poll already.
    pub fn prepare_to_sleep(&mut self) -> bool {
        self.reclaim();
        let control = self.segment.control();
        self.sleeps = self.sleeps.checked_add(1).unwrap_or(1);
        control.sleeping.store(self.sleeps, SeqCst);
        for lane in &self.polled {
            lane.lane.is_polled.store(0, SeqCst);
        }
        let is_pending = control.queue.is_pending_before_sleep();
        self.polled.extend(self.unpolled.extract_if(.., |lane| lane.has_record()));
        !is_pending && !self.polled.iter().any(LaneReceiver::has_record)
    }

    /// Frees what `sender` holds, as soon as it has ended.
    pub fn abandon(&mut self, sender: PeerId) {
        if !self.abandoned.contains(&sender) {
            self.abandoned.push(sender);
        }
        self.reclaim();
    }

    /// Frees the cells and the lanes of senders that have ended, and the lanes that were returned.
    pub fn reclaim(&mut self) {
        let control = self.segment.control();
        let free_all_of = |sender| {
            queue::free_unpushed_cells(&self.segment, sender);
            for index in (0..LANES).filter(|&it| control.leases.get(it).sender() == Some(sender)) {
                control.leases.set(index, Lease::Returned(sender));
                // The sender may have ended before its first notification.
                control.queue.notify(index);
            }
        };
        self.abandoned.retain(|&it| !liveness::if_ended(&self.file, it, || free_all_of(it)));
        self.free_returned_lanes();
    }

    fn free_returned_lanes(&mut self) {
        let control = self.segment.control();
        let is_finished =
            |lane: &mut LaneReceiver| lane.is_returned(&self.segment) && !lane.has_record();
        let finished = self.polled.extract_if(.., is_finished);
        for LaneReceiver { lane, index, .. } in
            finished.chain(self.unpolled.extract_if(.., is_finished))
        {
            lane.clear();
            control.blocks.release_all_of(index);
            control.queue.cancel_notification(index);
            control.leases.set(index, Lease::Free);
        }
    }
}
