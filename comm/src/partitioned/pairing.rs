//! Which send pairs with which receive: the nth with a peer and a tag, in the order in which they were set up.
//!
//! Ordinary matching keeps that order: a send announces itself in a message with its tag, and a receive posts a
//! receive for an announcement. An operation does so at its first start, and then also on behalf of the earlier
//! operations that have not started. So nothing is kept for a pair that has ended. An operation that was freed
//! without a start still takes its turn, and only the number of those is kept, by range of tags.

use std::collections::BTreeMap;
use std::sync::Arc;

use parking_lot::Mutex;
use rangemap::RangeMap;
use weft_core::{
    Buffer, Caller, Envelope, PeerId, Rank, Request, Result, Selector, SendDescriptor, Tag,
    TypeHash, error,
};

use crate::Comm;
use crate::context::Contexts;

/// A communicator's partitioned operations that have not paired yet.
#[derive(Default)]
pub(crate) struct Pairings(Mutex<Option<Box<State>>>);

#[derive(Default)]
struct State {
    next_serial: u64,
    unstarted: BTreeMap<(Channel, u64), Unstarted>,
    /// For each channel, how many operations were freed without a start after its last one in `unstarted`.
    freed: RangeMap<Channel, u64>,
}

/// A direction, a peer and a tag as one number, in which the tag is lowest.
type Channel = u64;

struct Unstarted {
    /// How many operations were freed without a start just before this one.
    freed_before: u64,
    announcement: Arc<Mutex<Announcement>>,
}

/// The send's serial and its number of partitions, and the request that sends or receives them.
struct Announcement {
    words: Option<Box<[u64; 2]>>,
    request: Request,
}

#[derive(Clone, Copy, PartialEq, Eq)]
pub enum PairingSide {
    Out,
    In,
}

/// One operation's position in the order of pairing.
pub struct Pairing {
    comm: Comm,
    direction: PairingSide,
    peer: PeerId,
    envelope: Envelope,
    key: (Channel, u64),
    announcement: Arc<Mutex<Announcement>>,
}

impl State {
    fn take_freed(&mut self, channel: Channel) -> u64 {
        let count = self.freed.get(&channel).copied();
        count.inspect(|_| self.freed.remove(channel..channel + 1)).unwrap_or(0)
    }
}

impl Pairing {
    /// Takes the next position with the process `peer`, which has `rank`. Only a send announces its `partitions`.
    pub fn new(
        comm: &Comm,
        direction: PairingSide,
        (peer, rank): (PeerId, Rank),
        tag: Tag,
        partitions: usize,
    ) -> Self {
        let mut state = comm.pairings().0.lock();
        let state = state.get_or_insert_default();
        let channel = (u64::from(rank) << 1 | direction as u64) << (Tag::BITS - 1) | tag as u64;
        let key = (channel, state.next_serial);
        state.next_serial += 1;
        let words = Some(Box::new([key.1, partitions as u64].map(u64::to_le)));
        let announcement = Arc::new(Mutex::new(Announcement { words, request: Request::DONE }));
        let freed_before = state.take_freed(channel);
        state.unstarted.insert(key, Unstarted { freed_before, announcement: announcement.clone() });
        let source = if direction == PairingSide::Out { comm.rank() } else { rank };
        let envelope = Envelope { context: comm.contexts().pairings(), source, tag };
        Self { comm: comm.clone(), direction, peer, envelope, key, announcement }
    }

    /// Sends the operation's announcement, or posts the receive for one, unless that has been done.
    pub fn begin(&self) {
        let mut state = self.comm.pairings().0.lock();
        let unstarted = &mut state.get_or_insert_default().unstarted;
        for (_, earlier) in unstarted.extract_if((self.key.0, 0)..=self.key, |_, _| true) {
            for _ in 0..earlier.freed_before {
                self.comm.runtime().detach(self.post(Buffer::EMPTY));
            }
            let announcement = &mut *earlier.announcement.lock();
            let words = announcement.words.as_deref_mut().expect("its pairing is not dropped");
            // SAFETY: the words are read only once the request has completed, and freed no sooner.
            let data = unsafe { Buffer::from_raw(words.as_mut_ptr().cast(), size_of_val(words)) };
            announcement.request = self.post(data);
        }
    }

    /// The contexts of a send's partitions. Another sender may use the same ones, since matching also goes by rank.
    pub fn own_contexts(&self) -> Contexts {
        self.comm.contexts().partitioned().child(self.key.1)
    }

    /// Waits for a receive's announcement, and returns the send's contexts and its number of partitions.
    pub async fn announced(&self) -> Result<(Contexts, usize)> {
        let request = std::mem::replace(&mut self.announcement.lock().request, Request::DONE);
        let status = self.comm.worker().completion(request).await.result()?;
        if status.length.bytes() == 0 {
            let remedy = "start both requests of a pair, or neither";
            return Err(error!(Request, "the matching send was freed without a start: {remedy}"));
        }
        let words = self.announcement.lock().words.as_deref().copied().expect("it is not dropped");
        let [serial, partitions] = words.map(u64::from_le);
        Ok((self.comm.contexts().partitioned().child(serial), partitions as usize))
    }

    fn post(&self, data: Buffer) -> Request {
        let (peer, envelope, element) = (self.peer, self.envelope, TypeHash::UNTYPED);
        let worker = self.comm.worker();
        match self.direction {
            PairingSide::In => {
                worker.receive(Selector { peer: Some(peer), envelope, element }, data)
            }
            PairingSide::Out => {
                let send = SendDescriptor { peer, envelope, element, synchronous: false, data };
                worker.send(send, Caller::Returns)
            }
        }
    }
}

impl Drop for Pairing {
    fn drop(&mut self) {
        let mut pairings = self.comm.pairings().0.lock();
        let (state, channel) = (pairings.get_or_insert_default(), self.key.0);
        if let Some(own) = state.unstarted.remove(&self.key) {
            match state.unstarted.range_mut(self.key..(channel + 1, 0)).next() {
                Some((_, next)) => next.freed_before += own.freed_before + 1,
                None => {
                    let count = own.freed_before + 1 + state.take_freed(channel);
                    state.freed.insert(channel..channel + 1, count);
                }
            }
        }
        drop(pairings);
        let Announcement { words, request } = &mut *self.announcement.lock();
        if !request.is_done() {
            self.comm
                .runtime()
                .detach_with(std::mem::replace(request, Request::DONE), words.take());
        }
    }
}
