//! The shared queue, the lanes, sleep and wake-up, in every order that C's memory model allows.
//!
//! These are the transport's own files, with loom's atomics and a doorbell that only counts.

#![expect(dead_code, reason = "the files have more than is checked here")]

mod atomic;
#[path = "../../src/shm/bulk.rs"]
mod bulk;
#[path = "../../src/shm/lane.rs"]
mod lane;
#[path = "../../src/shm/lease.rs"]
mod lease;
#[path = "../../src/shm/liveness.rs"]
mod liveness;
#[path = "../../src/shm/queue.rs"]
mod queue;
#[path = "../../src/shm/receiver.rs"]
mod receiver;
#[path = "../../src/shm/segment.rs"]
mod segment;
#[path = "../../src/shm/sender.rs"]
mod sender;

use std::cell::Cell;
use std::collections::HashMap;
use std::fs::File;
use std::rc::Rc;
use std::sync::Arc;
use std::sync::atomic::Ordering::Relaxed;

use loom::cell::UnsafeCell;
use loom::thread;
use weft_transport::{
    Error, Full, HEADER_BYTES, Header, PeerId, Result, Sink, cache, limits, prefetch,
};

use self::lease::Lease;
use self::segment::Segment;
use self::sender::{LaneSender, QueueSender};

const SHORT: usize = 8;
const LONG: usize = bulk::MAX_PAYLOAD_BYTES;

thread_local! {
    static RINGS: Cell<u32> = const { Cell::new(0) };
    /// What happens while the next sender that rings is suspended, just before its ring.
    static BEFORE_RING: Cell<Option<Box<dyn FnOnce()>>> = const { Cell::new(None) };
}

mod doorbell {
    #[derive(Clone)]
    pub struct RemoteDoorbell;

    impl RemoteDoorbell {
        pub fn ring(&self) -> std::io::Result<()> {
            if let Some(meanwhile) = super::BEFORE_RING.take() {
                meanwhile();
            }
            super::RINGS.set(super::RINGS.get() + 1);
            Ok(())
        }
    }
}

/// Stands for the bytes of each record, cell or block, so that loom sees a race on them.
struct Slots(Vec<UnsafeCell<()>>);

/// How senders start.
#[derive(Clone, Copy, PartialEq)]
enum Start {
    InLane,
    InQueue,
}

struct Sender {
    queue: QueueSender,
    lane: Option<Box<LaneSender>>,
    slots: Rc<Slots>,
    sent: u8,
}

struct Receiver {
    end: receiver::Receiver,
    file: Arc<File>,
    checker: Checker,
}

struct Checker {
    slots: Rc<Slots>,
    /// How many packets have come from each sender.
    received: HashMap<PeerId, usize>,
    /// After this many packets a poll may end early.
    sated_at: usize,
}

impl Sender {
    /// The packet is known to go in `slot`.
    fn send(&mut self, slot: usize, len: usize) -> Result<(), Full> {
        self.send_with(slot, len, || {})
    }

    /// `pause` runs in the middle of the send.
    fn send_with(&mut self, slot: usize, len: usize, pause: impl FnOnce()) -> Result<(), Full> {
        let header = [slot as u8; HEADER_BYTES];
        let fill = |bytes: &mut [u8]| {
            pause();
            self.slots.0[slot].with_mut(|_| bytes[len - 1] = self.sent);
        };
        if let Some(lane) = &mut self.lane {
            match len <= lane::SMALL_BYTES || lane.can_spare(len) {
                true => lane.send_inline(&header, len, fill)?,
                false => lane.send_in_bulk(&header, len, fill)?,
            }
        } else {
            let (cell, payload) = self.queue.claim(len)?;
            // SAFETY: the cell is claimed.
            fill(unsafe { &mut *payload });
            self.queue.push(cell, &header, len);
        }
        self.sent = self.sent.wrapping_add(1);
        Ok(())
    }
}

impl Receiver {
    fn new(start: Start) -> Self {
        atomic::reset();
        RINGS.set(0);
        let slots = Rc::new(Slots((0..256).map(|_| UnsafeCell::new(())).collect()));
        let (segment, file) = Segment::create().unwrap();
        segment.control().has_lanes_for_all.store((start == Start::InLane).into(), Relaxed);
        let file = Arc::new(file);
        let end = receiver::Receiver::new(segment, Arc::clone(&file));
        Self {
            end,
            file,
            checker: Checker { slots, received: HashMap::new(), sated_at: usize::MAX },
        }
    }

    fn sender(&self, id: PeerId) -> Sender {
        let (queue, lane) =
            QueueSender::attach(&self.file, 0, doorbell::RemoteDoorbell, id, true).unwrap();
        Sender { queue, lane, slots: Rc::clone(&self.checker.slots), sent: 0 }
    }

    /// Returns how many packets have come so far.
    fn poll(&mut self) -> usize {
        self.end.poll(&mut self.checker);
        self.checker.received.values().sum()
    }

    /// Returns whether it would sleep.
    fn runs_out_of_work(&mut self) -> bool {
        let before = self.checker.received.clone();
        self.poll();
        self.checker.received == before && self.end.prepare_to_sleep()
    }
}

impl Sink for Checker {
    fn packet(&mut self, peer: PeerId, header: &Header, payload: &[u8]) {
        let count = self.received.entry(peer).or_default();
        let expected = *count as u8;
        self.slots.0[usize::from(header[0])].with(|_| assert_eq!(payload.last(), Some(&expected)));
        *count += 1;
    }

    fn transferred(&mut self, _: u64, _: Result<()>) {}

    fn lost(&mut self, _: PeerId, _: Error) {}

    fn is_sated(&self) -> bool {
        self.received.values().sum::<usize>() >= self.sated_at
    }
}

fn in_every_order(run: impl Fn() + Send + Sync + 'static) {
    let mut model = loom::model::Builder::new();
    (model.max_branches, model.preemption_bound) = (100_000, Some(2));
    model.check(run);
}

#[test]
fn packets_of_two_senders_arrive_whole_and_in_order() {
    use Start::{InLane, InQueue};
    for (start, len) in [(InLane, SHORT), (InLane, 1000), (InLane, 5000), (InQueue, SHORT)] {
        in_every_order(move || {
            let mut receiver = Receiver::new(start);
            let senders = [0, 1].map(|id| (id, receiver.sender(id))).map(|(id, mut sender)| {
                thread::spawn(move || {
                    (0..=id).for_each(|it| sender.send((id + it) as usize, len).unwrap());
                    sender
                })
            });
            receiver.poll();
            let _senders = senders.map(|it| it.join().unwrap());
            assert_eq!(receiver.poll(), 3);
        });
    }
}

/// The lane is filled with short packets, or the bulk ring with long ones.
#[test]
fn no_slot_is_written_again_before_it_has_been_read() {
    for (len, slots) in [(SHORT, 256), (LONG, bulk::RING_BYTES / LONG)] {
        in_every_order(move || {
            let mut receiver = Receiver::new(Start::InLane);
            let mut sender = receiver.sender(0);
            let filled = (0..).take_while(|it| sender.send(it % slots, len).is_ok()).count();
            let sending = thread::spawn(move || {
                _ = (filled..=slots).all(|it| sender.send(it % slots, len).is_ok());
                sender
            });
            // Three packets free the first slot. Each further one would double the orders.
            receiver.checker.sated_at = 3;
            assert_eq!(receiver.poll(), 3);
            sending.join().unwrap();
        });
    }
}

#[test]
fn no_cell_is_written_again_before_it_has_been_read() {
    in_every_order(|| {
        let mut receiver = Receiver::new(Start::InQueue);
        let mut sender = receiver.sender(0);
        // All long cells but one are claimed and never pushed.
        let (cell, payload) = sender.queue.claim(LONG).unwrap();
        assert!((1..).take_while(|&id| receiver.sender(id).queue.claim(LONG).is_ok()).count() > 0);
        // SAFETY: the cell is claimed.
        unsafe { payload.cast::<u8>().add(LONG - 1).write(0) };
        sender.queue.push(cell, &[0; HEADER_BYTES], LONG);
        sender.sent = 1;
        let sending = thread::spawn(move || sender.send(0, LONG).is_ok());
        receiver.poll();
        let was_accepted = sending.join().unwrap();
        assert_eq!(receiver.poll(), 1 + usize::from(was_accepted));
    });
}

/// The slow sender may be at any step of its send when the other's packet is due.
#[test]
fn packet_arrives_however_far_another_sender_has_come() {
    for (start, len) in [(Start::InLane, LONG), (Start::InQueue, LONG)] {
        in_every_order(move || {
            let mut receiver = Receiver::new(start);
            let [mut slow, mut other] = [0, 1].map(|id| receiver.sender(id));
            let sending = thread::spawn(move || slow.send(0, len).unwrap());
            other.send(1, len).unwrap();
            receiver.poll();
            assert_eq!(receiver.checker.received.get(&1), Some(&1));
            sending.join().unwrap();
            assert_eq!(receiver.poll(), 2);
        });
    }
}

#[test]
fn ring_goes_round_past_a_sender_that_has_stopped() {
    in_every_order(|| {
        let mut receiver = Receiver::new(Start::InLane);
        let [mut stopped, mut other] = [0, 1].map(|id| receiver.sender(id));
        let go_on = || {
            for packet in 1..100 {
                other.send(packet, LONG).unwrap();
                assert_eq!(receiver.poll(), packet);
            }
        };
        stopped.send_with(0, LONG, go_on).unwrap();
        assert_eq!(receiver.poll(), 100);
    });
}

#[test]
fn packets_keep_their_order_as_their_sender_gains_a_lane() {
    in_every_order(|| {
        let mut receiver = Receiver::new(Start::InQueue);
        let mut sender = receiver.sender(0);
        receiver.end.segment().control().leases.set(0, Lease::Offered(0));
        let sending = thread::spawn(move || {
            sender.send(0, SHORT).unwrap();
            sender.lane = Some(sender.queue.accept_lane(|| true).unwrap());
            sender.send(1, SHORT).unwrap();
        });
        receiver.poll();
        receiver.poll();
        sending.join().unwrap();
        assert_eq!(receiver.poll(), 2);
    });
}

#[test]
fn packets_keep_their_order_as_their_sender_returns_its_lane() {
    in_every_order(|| {
        let mut receiver = Receiver::new(Start::InLane);
        let mut sender = receiver.sender(0);
        receiver.poll();
        let sending = thread::spawn(move || {
            sender.send(0, SHORT).unwrap();
            sender.lane = None;
            sender.send(1, SHORT).unwrap();
        });
        receiver.poll();
        sending.join().unwrap();
        assert_eq!(receiver.poll(), 2);
    });
}

#[test]
fn idle_poll_reads_as_much_after_127_senders_as_after_one() {
    for senders in [1, 127] {
        in_every_order(move || {
            let mut receiver = Receiver::new(Start::InQueue);
            for id in 0..senders {
                let mut sender = receiver.sender(id);
                // Enough senders earn a lane to take them all.
                for _ in 0..if id < 20 { receiver::PACKETS_FOR_A_LANE + 2 } else { 1 } {
                    sender.send(0, SHORT).unwrap();
                    sender.lane = sender.lane.take().or_else(|| sender.queue.accept_lane(|| true));
                    receiver.poll();
                }
                assert_eq!(sender.lane.is_some(), (id as usize) < lease::LANES);
                std::mem::forget(sender);
            }
            (0..3).for_each(|_| receiver.end.review());
            atomic::ACCESSES.set(0);
            receiver.poll();
            assert_eq!(atomic::ACCESSES.get(), 2, "the queue's head, and one lane's stamp");
        });
    }
}

#[test]
fn receiver_is_rung_for_a_packet_in_the_shared_queue_unless_it_has_seen_it() {
    in_every_order(|| {
        let mut receiver = Receiver::new(Start::InQueue);
        let mut sender = receiver.sender(0);
        let sending = thread::spawn(move || sender.send(0, SHORT).unwrap());
        let sleeps = receiver.runs_out_of_work();
        sending.join().unwrap();
        assert!(!sleeps || RINGS.get() > 0);
    });
}

#[test]
fn receiver_is_rung_for_a_first_packet_in_a_lane_unless_it_has_seen_it() {
    in_every_order(|| {
        let mut receiver = Receiver::new(Start::InLane);
        let mut sender = receiver.sender(0);
        let sending = thread::spawn(move || {
            sender.send(0, SHORT).unwrap();
            sender
        });
        let sleeps = receiver.runs_out_of_work();
        sending.join().unwrap();
        assert!(!sleeps || RINGS.get() > 0);
    });
}

#[test]
fn receiver_that_has_slept_before_is_rung_unless_it_has_seen_the_packet() {
    in_every_order(|| {
        let mut receiver = Receiver::new(Start::InLane);
        let mut sender = receiver.sender(0);
        sender.send(0, SHORT).unwrap();
        assert!(receiver.poll() == 1 && receiver.runs_out_of_work());
        let sending = thread::spawn(move || {
            sender.send(1, SHORT).unwrap();
            sender
        });
        let sleeps = receiver.runs_out_of_work();
        sending.join().unwrap();
        assert!(!sleeps || RINGS.get() > 0);
    });
}

#[test]
fn sender_that_stops_before_its_ring_keeps_no_other_from_ringing() {
    in_every_order(|| {
        let mut receiver = Receiver::new(Start::InQueue);
        let [mut stopped, mut other, mut last] = [0, 1, 2].map(|id| receiver.sender(id));
        assert!(receiver.runs_out_of_work());
        BEFORE_RING.set(Some(Box::new(move || {
            other.send(1, SHORT).unwrap();
            other.send(2, SHORT).unwrap();
            assert_eq!(RINGS.get(), 1);
            assert!(receiver.poll() == 3 && receiver.runs_out_of_work());
        })));
        stopped.send(0, SHORT).unwrap();
        // The stopped sender has not marked the second sleep as rung.
        last.send(3, SHORT).unwrap();
        assert_eq!(RINGS.get(), 3);
    });
}

/// A send in a lane has no fence, so here the ring can be missed. That is why the first nap is short.
#[test]
fn packet_that_is_sent_as_the_receiver_first_sleeps_is_found_after_the_nap() {
    in_every_order(|| {
        let mut receiver = Receiver::new(Start::InLane);
        let mut sender = receiver.sender(0);
        sender.send(0, SHORT).unwrap();
        assert_eq!(receiver.poll(), 1);
        let sending = thread::spawn(move || {
            sender.send(1, SHORT).unwrap();
            sender
        });
        receiver.runs_out_of_work();
        sending.join().unwrap();
        assert_eq!(receiver.poll(), 2);
    });
}
