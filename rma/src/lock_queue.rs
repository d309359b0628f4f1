//! A server's queue of the origins that wait for its lock and have not mapped its memory.

use std::collections::{HashMap, VecDeque};
use std::sync::atomic::Ordering::SeqCst;

use weft_core::{Buffer, Rank};

use crate::Shared;
use crate::channel::WindowTag;
use crate::control::{LockKind, Ticket};

/// The one byte of a [`WindowTag::Granted`].
pub const GRANTED: u8 = 0;
/// The lock is granted ahead of an exclusive request.
pub const GRANTED_AHEAD: u8 = 1;
/// The lock will never be granted.
pub const REFUSED: u8 = 2;

pub struct LockQueue<'a> {
    window: &'a Shared,
    /// In order, except that overtaking locks are at the front.
    waiters: VecDeque<(Rank, Ticket)>,
    /// How many tickets each origin holds or waits with.
    tickets: HashMap<Rank, u32>,
}

impl<'a> LockQueue<'a> {
    pub(crate) fn new(window: &'a Shared) -> Self {
        Self { window, waiters: VecDeque::new(), tickets: HashMap::new() }
    }

    pub fn request(&mut self, origin: Rank, lock: LockKind) {
        *self.tickets.entry(origin).or_default() += 1;
        let waiter = (origin, self.window.own.control().queue_for(lock));
        match lock {
            LockKind::Overtaking => self.waiters.push_front(waiter),
            _ => self.waiters.push_back(waiter),
        }
        self.answer_waiters();
    }

    pub fn release(&mut self, origin: Rank, lock: LockKind) {
        self.tickets.entry(origin).and_modify(|count| *count -= 1);
        self.window.own.control().release(lock);
        self.answer_waiters();
    }

    /// Grants the lock to each waiting origin whose turn has come.
    pub fn answer_waiters(&mut self) {
        let control = self.window.own.control();
        // Set first, so that an origin which releases through its mapping after the test below
        // sends a recheck.
        control.has_waiters.store(true, SeqCst);
        while let Some((origin, ticket)) =
            self.waiters.pop_front_if(|(_, it)| control.try_take(*it))
        {
            let is_ahead = ticket.lock == LockKind::Overtaking && control.has_exclusive_request();
            self.answer(origin, if is_ahead { &GRANTED_AHEAD } else { &GRANTED });
        }
        control.has_waiters.store(!self.waiters.is_empty(), SeqCst);
    }

    /// Refuses the lock to all waiting origins, if a lost rank may be ahead of them.
    pub fn handle_losses(&mut self) {
        let (channel, control) = (&self.window.channel, self.window.own.control());
        let lost = channel.lost_ranks();
        if lost.iter().any(|it| self.tickets.get(it).is_some_and(|&count| count > 0))
            || !self.waiters.is_empty() && lost.iter().any(|&it| self.window.may_hold_locks(it))
        {
            control.is_abandoned.store(true, SeqCst);
        }
        if !self.waiters.is_empty() && control.is_abandoned.load(SeqCst) {
            for (origin, _) in std::mem::take(&mut self.waiters) {
                self.answer(origin, &REFUSED);
            }
        }
    }

    fn answer(&self, origin: Rank, answer: &'static u8) {
        // SAFETY: a send only reads, and the byte is static.
        let (channel, answer) = (&self.window.channel, unsafe { Buffer::from_raw(answer, 1) });
        channel.comm.runtime().detach(channel.send(origin, WindowTag::Granted, answer));
    }
}

impl Shared {
    /// Whether `rank` shares this rank's mapping, and holds or waits for the lock of some target in
    /// it.
    pub(crate) fn may_hold_locks(&self, rank: Rank) -> bool {
        self.targets
            .on_host(rank)
            .and_then(|it| it.control)
            .is_some_and(|it| it.block().mapped_locks.load(SeqCst) > 0)
    }
}
