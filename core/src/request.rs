//! The table of operations that have started and are not yet collected.

use std::task::Waker;

use slab::Slab;

use crate::matcher::Ticket;
use crate::protocol::MessageId;
use crate::{Completion, PeerId};

/// An operation that has started. It belongs to the engine that made it.
///
/// Once its completion is taken it becomes [`Request::DONE`], so it never names another's slot.
#[derive(Debug, PartialEq, Eq)]
#[must_use = "wait for a request, or detach it"]
pub struct Request(RequestId);

impl Request {
    /// An operation that succeeded, with an empty status. It takes no room in the table.
    pub const DONE: Self = Self(RequestId(u32::MAX));

    /// Whether this is [`Request::DONE`].
    #[inline]
    pub fn is_done(&self) -> bool {
        *self == Self::DONE
    }

    #[inline]
    pub(crate) fn id(&self) -> RequestId {
        self.0
    }
}

/// How the engine refers to a request until it completes.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub(crate) struct RequestId(pub u32);

/// Where a pending operation is kept.
#[derive(Clone, Copy, Debug)]
pub(crate) enum Place {
    Posted(Ticket),
    Backlog(PeerId),
    Outgoing(MessageId),
    Incoming(MessageId),
    /// Outside the protocol: in a task, or with whoever will complete it.
    Outside,
}

enum Slot {
    Pending { place: Place, waker: Option<Waker>, detached: bool },
    Complete(Completion),
}

#[derive(Default)]
pub(crate) struct Requests {
    slots: Slab<Slot>,
    /// How many have ever completed.
    pub completions: u64,
}

impl Requests {
    /// The id that the next request will get.
    #[inline]
    pub fn next_id(&self) -> RequestId {
        RequestId(self.slots.vacant_key() as u32)
    }

    #[inline]
    pub fn open(&mut self, place: Place) -> Request {
        self.insert(Slot::Pending { place, waker: None, detached: false })
    }

    #[inline]
    pub fn open_complete(&mut self, completion: Completion) -> Request {
        self.insert(Slot::Complete(completion))
    }

    #[inline(always)]
    fn insert(&mut self, slot: Slot) -> Request {
        Request(RequestId(self.slots.insert(slot) as u32))
    }

    #[inline(always)]
    pub fn complete(&mut self, id: RequestId, completion: Completion) {
        self.completions += 1;
        let slot = &mut self.slots[id.0 as usize];
        match slot {
            Slot::Pending { waker: None, detached: false, .. } => {
                *slot = Slot::Complete(completion)
            }
            _ => self.complete_and_tell(id, completion),
        }
    }

    fn complete_and_tell(&mut self, id: RequestId, completion: Completion) {
        match std::mem::replace(&mut self.slots[id.0 as usize], Slot::Complete(completion)) {
            Slot::Pending { detached: true, .. } => _ = self.slots.remove(id.0 as usize),
            Slot::Pending { waker, .. } => waker.into_iter().for_each(Waker::wake),
            Slot::Complete(_) => unreachable!("a request completes once"),
        }
    }

    /// `None` once it is complete.
    pub fn place(&self, id: RequestId) -> Option<Place> {
        match self.slots.get(id.0 as usize)? {
            Slot::Pending { place, .. } => Some(*place),
            Slot::Complete(_) => None,
        }
    }

    pub fn relocate(&mut self, id: RequestId, to: Place) {
        if let Slot::Pending { place, .. } = &mut self.slots[id.0 as usize] {
            *place = to;
        }
    }

    #[inline]
    pub fn peek(&self, request: &Request) -> Option<&Completion> {
        if request.is_done() {
            return Some(&Completion::EMPTY);
        }
        match &self.slots[request.0.0 as usize] {
            Slot::Pending { .. } => None,
            Slot::Complete(completion) => Some(completion),
        }
    }

    #[inline(always)]
    pub fn take(&mut self, request: &mut Request) -> Option<Completion> {
        if request.is_done() {
            return Some(Completion::EMPTY);
        }
        self.peek(request)?;
        match self.slots.remove(std::mem::replace(request, Request::DONE).0.0 as usize) {
            Slot::Complete(completion) => Some(completion),
            Slot::Pending { .. } => unreachable!("it was just seen to be complete"),
        }
    }

    pub fn wake_on_completion(&mut self, request: &Request, new: &Waker) {
        if let Slot::Pending { waker, .. } = &mut self.slots[request.0.0 as usize] {
            *waker = Some(new.clone());
        }
    }

    pub fn detach(&mut self, mut request: Request) {
        if self.take(&mut request).is_none()
            && let Slot::Pending { detached, .. } = &mut self.slots[request.0.0 as usize]
        {
            *detached = true;
        }
    }

    pub fn len(&self) -> usize {
        self.slots.len()
    }
}
