//! A queue of sends to one peer, from which any send can also be removed. A peer has two: for the sends that wait for
//! room or credit, and for the eager sends that wait for an ACK.

use std::collections::VecDeque;

/// A queue that has been longer than this gives its memory back when it empties.
const MOST_SPARE_ENTRIES: usize = 1 << 12;

/// Sends by rising serial number. One that ends out of turn leaves a hole, so that no other has to move.
pub struct SendQueue<T> {
    /// The first is never a hole.
    entries: VecDeque<(u64, Option<T>)>,
    holes: usize,
    next_serial: u64,
}

impl<T> Default for SendQueue<T> {
    fn default() -> Self {
        Self { entries: VecDeque::new(), holes: 0, next_serial: 0 }
    }
}

impl<T> SendQueue<T> {
    #[inline(always)]
    pub fn is_empty(&self) -> bool {
        self.entries.is_empty()
    }

    /// The serial of the next send that is pushed.
    pub fn next_serial(&self) -> u64 {
        self.next_serial
    }

    pub fn push(&mut self, queued: T) {
        self.push_as(self.next_serial, queued);
    }

    /// `serial` is higher than all before it.
    pub fn push_as(&mut self, serial: u64, queued: T) {
        self.entries.push_back((serial, Some(queued)));
        self.next_serial = serial + 1;
    }

    /// The first send, with its serial.
    pub fn front(&self) -> Option<(u64, &T)> {
        let (serial, queued) = self.entries.front()?;
        Some((*serial, queued.as_ref()?))
    }

    /// Takes the first send, with its serial.
    pub fn pop(&mut self) -> Option<(u64, T)> {
        let (serial, queued) = self.entries.pop_front()?;
        self.trim();
        Some((serial, queued?))
    }

    /// Undoes the latest [`pop`](Self::pop).
    pub fn push_front(&mut self, serial: u64, queued: T) {
        self.entries.push_front((serial, Some(queued)));
    }

    pub fn get(&self, serial: u64) -> Option<&T> {
        self.entries[self.position_of(serial)?].1.as_ref()
    }

    pub fn remove(&mut self, serial: u64) -> Option<T> {
        if self.entries.front()?.0 == serial {
            return self.pop().map(|(_, queued)| queued);
        }
        let position = self.position_of(serial)?;
        let queued = self.entries[position].1.take()?;
        self.holes += 1;
        if 2 * self.holes > self.entries.len() {
            self.entries.retain(|(_, queued)| queued.is_some());
            self.holes = 0;
        }
        self.trim();
        Some(queued)
    }

    fn position_of(&self, serial: u64) -> Option<usize> {
        // Serials mostly follow each other with no gap.
        let guess = usize::try_from(serial.checked_sub(self.entries.front()?.0)?).ok();
        let guess = guess.filter(|&at| self.entries.get(at).is_some_and(|it| it.0 == serial));
        guess.or_else(|| self.entries.binary_search_by_key(&serial, |(serial, _)| *serial).ok())
    }

    fn trim(&mut self) {
        while self.entries.pop_front_if(|(_, queued)| queued.is_none()).is_some() {
            self.holes -= 1;
        }
        if self.is_empty() && self.entries.capacity() > MOST_SPARE_ENTRIES {
            self.entries = VecDeque::new();
        }
    }
}
