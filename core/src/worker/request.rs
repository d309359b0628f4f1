//! The table of operations that have started and are not yet collected.

use std::cell::Cell;
use std::task::Waker;

use hashbrown::HashMap;

use crate::matching::Ticket;
use crate::proto::MessageId;
use crate::{Completion, Engine, Error, Payload, PeerId, Status, WorkerId};

/// An operation that has started. Only the worker that made it can complete it.
///
/// Once its completion is taken it becomes [`Request::DONE`], so it never names another operation's slot.
#[derive(Debug)]
#[must_use = "wait for a request, or detach it"]
pub struct Request(u64);

impl Request {
    /// An operation that succeeded, with an empty status. It takes no slot, and any worker accepts it.
    pub const DONE: Self = Self::new(WorkerId::DEFAULT, RequestId::NONE);

    /// The two are packed in one word, which stays in a register.
    #[inline(always)]
    const fn new(worker: WorkerId, id: RequestId) -> Self {
        Self((worker.0 as u64) << 32 | id.0 as u64)
    }

    /// Whether this is [`Request::DONE`].
    #[inline]
    pub fn is_done(&self) -> bool {
        self.id() == RequestId::NONE
    }

    /// A second name for the operation, only to look at it or cancel it. It means nothing once this one is collected.
    pub fn alias(&self) -> Self {
        Self(self.0)
    }

    /// The worker that made it.
    #[inline]
    pub fn worker(&self) -> WorkerId {
        WorkerId((self.0 >> 32) as u32)
    }

    #[inline]
    pub(crate) fn id(&self) -> RequestId {
        RequestId(self.0 as u32)
    }
}

/// The duty to complete a request that no message will complete.
#[must_use = "its request is pending until it is kept"]
pub struct Promise(pub(crate) RequestId);

/// How the engine refers to a request until it completes.
#[derive(Clone, Copy, Debug, PartialEq, Eq, PartialOrd, Ord, Hash)]
pub(crate) struct RequestId(pub u32);

impl RequestId {
    /// No slot has this id.
    pub const NONE: Self = Self(u32::MAX);
}

/// Where the state of a pending operation is kept.
#[derive(Clone, Copy, Debug)]
pub(crate) enum Location {
    Posted(Ticket),
    /// In this peer's send queue, with this serial number.
    Queued(PeerId, u64),
    /// Among the eager sends that wait for their ACK.
    Unacknowledged(MessageId),
    RendezvousSend(MessageId),
    RendezvousReceive(MessageId),
    Rma(PeerId),
    /// In the work queue, until a device has finished with its buffer.
    Copying,
    /// A receive that is complete, of a message that had been put back at this position in the unexpected queue.
    Returned {
        position: u64,
    },
    /// Outside the engine: in a task, or with the holder of a [`Promise`].
    Outside,
}

#[derive(Clone, Copy, PartialEq, Eq)]
enum Stage {
    Pending,
    /// Pending, with a waker to wake.
    Awaited,
    /// Pending, and no one will collect it.
    Detached,
    Complete,
}

/// A slot has plain fields, each written only when it changes. Moving an enum of this size in and out of a slab would
/// slow every short receive.
struct Slot {
    stage: Stage,
    location: Location,
    waker: Option<Waker>,
    completion: Completion,
    next_vacant: u32,
}

pub(crate) struct Requests {
    pub worker: WorkerId,
    slots: Vec<Slot>,
    /// The number of slots, if none is vacant.
    first_vacant: u32,
    /// How many requests have ever completed.
    pub completions: u64,
    /// The latest request that was looked at in vain, which is what a slow wait is for.
    pub missed: Cell<Option<RequestId>>,
    /// Whether the whole message of a truncated receive is kept until the request is collected.
    pub keeps_truncated: bool,
    truncated: HashMap<RequestId, Payload>,
}

impl Requests {
    pub fn new(worker: WorkerId) -> Self {
        Self {
            worker,
            slots: Vec::new(),
            first_vacant: 0,
            completions: 0,
            missed: Cell::new(None),
            keeps_truncated: false,
            truncated: HashMap::new(),
        }
    }

    /// The layer above gives each request to the worker that it names. Only a debug build checks that.
    #[inline(always)]
    fn index_of(&self, request: &Request) -> usize {
        debug_assert!(
            request.is_done() || request.worker() == self.worker,
            "a request is another worker's"
        );
        request.id().0 as usize
    }

    /// The id that the next request will get.
    #[inline]
    pub fn next_id(&self) -> RequestId {
        RequestId(self.first_vacant)
    }

    #[inline(always)]
    pub fn open(&mut self, location: Location) -> Request {
        let id = self.next_id();
        if id.0 as usize >= self.slots.len() {
            self.grow();
        }
        let slot = &mut self.slots[id.0 as usize];
        (slot.stage, slot.location) = (Stage::Pending, location);
        self.first_vacant = slot.next_vacant;
        Request::new(self.worker, id)
    }

    #[cold]
    fn grow(&mut self) {
        self.slots.push(Slot {
            stage: Stage::Complete,
            location: Location::Outside,
            waker: None,
            completion: Completion::EMPTY,
            next_vacant: self.first_vacant + 1,
        });
    }

    pub fn open_complete(&mut self, completion: Completion) -> Request {
        let request = self.open(Location::Outside);
        self.complete(request.id(), completion);
        request
    }

    #[inline(always)]
    pub fn complete(&mut self, id: RequestId, Completion { status, error }: Completion) {
        if let Some(error) = error {
            self.set_error(id, error);
        }
        self.succeed(id, status);
    }

    /// Completes a request, with success unless it has been [given an error](Self::set_error).
    #[inline(always)]
    pub fn succeed(&mut self, id: RequestId, status: Status) {
        self.completions += 1;
        let slot = &mut self.slots[id.0 as usize];
        slot.completion.status = status;
        let stage = std::mem::replace(&mut slot.stage, Stage::Complete);
        if stage != Stage::Pending {
            self.tell_of_completion(id, stage);
        }
    }

    #[inline(never)]
    fn tell_of_completion(&mut self, id: RequestId, stage: Stage) {
        assert!(stage != Stage::Complete, "a request completes once");
        match self.slots[id.0 as usize].waker.take() {
            Some(waker) if stage == Stage::Awaited => waker.wake(),
            _ => _ = self.take(&mut Request::new(self.worker, id)),
        }
    }

    /// Makes a pending request end in `error`, unless it comes to have one of its own.
    #[cold]
    pub fn set_error(&mut self, id: RequestId, error: Error) {
        self.slots[id.0 as usize].completion.error = Some(error);
    }

    /// `None` once the request is complete.
    pub fn location(&self, id: RequestId) -> Option<Location> {
        let slot = self.slots.get(id.0 as usize)?;
        (slot.stage != Stage::Complete).then_some(slot.location)
    }

    pub fn keep_truncated(&mut self, id: RequestId, message: Payload) {
        self.truncated.insert(id, message);
    }

    #[cold]
    #[inline(never)]
    fn drop_truncated(&mut self, id: RequestId) {
        self.truncated.remove(&id);
    }

    pub fn relocate(&mut self, id: RequestId, to: Location) {
        self.slots[id.0 as usize].location = to;
    }

    #[inline]
    pub fn peek(&self, request: &Request) -> Option<&Completion> {
        match self.slots.get(self.index_of(request)) {
            Some(slot) if slot.stage == Stage::Complete => Some(&slot.completion),
            Some(_) => {
                self.missed.set(Some(request.id()));
                None
            }
            None => Some(&Completion::EMPTY),
        }
    }

    #[inline(always)]
    pub fn take(&mut self, request: &mut Request) -> Option<Completion> {
        let index = self.index_of(request);
        let Some(slot) = self.slots.get_mut(index) else {
            return Some(Completion::EMPTY);
        };
        if slot.stage != Stage::Complete {
            self.missed.set(Some(request.id()));
            return None;
        }
        slot.next_vacant = std::mem::replace(&mut self.first_vacant, request.id().0);
        let completion =
            Completion { status: slot.completion.status, error: slot.completion.error.take() };
        if completion.error.is_some() {
            self.drop_truncated(request.id());
        }
        *request = Request::DONE;
        Some(completion)
    }

    /// As [`take`](Self::take), only for a request that has succeeded.
    #[inline(always)]
    pub fn take_success(&mut self, request: &mut Request) -> Option<Status> {
        let slot = self.slots.get(self.index_of(request))?;
        let has_succeeded = slot.stage == Stage::Complete && slot.completion.error.is_none();
        has_succeeded.then(|| self.take(request)).flatten().map(|it| it.status)
    }

    /// `request` is pending.
    pub fn wake_on_completion(&mut self, request: &Request, waker: &Waker) {
        let index = self.index_of(request);
        let slot = &mut self.slots[index];
        (slot.stage, slot.waker) = (Stage::Awaited, Some(waker.clone()));
    }

    /// Has whoever waits for a pending request look at it again.
    pub fn wake_early(&mut self, id: RequestId) {
        self.completions += 1;
        self.slots[id.0 as usize].waker.iter().for_each(Waker::wake_by_ref);
    }

    pub fn detach(&mut self, mut request: Request) {
        if self.take(&mut request).is_none() {
            self.slots[request.id().0 as usize].stage = Stage::Detached;
        }
    }

    /// The ids of all slots, in use or not.
    pub fn ids(&self) -> impl Iterator<Item = RequestId> + use<> {
        (0..self.slots.len() as u32).map(RequestId)
    }

    /// How many slots are in use. This walks the list of vacant slots.
    pub fn count_open(&self) -> usize {
        let slot = |index: u32| self.slots.get(index as usize);
        let vacant = std::iter::successors(slot(self.first_vacant), |it| slot(it.next_vacant));
        self.slots.len() - vacant.count()
    }
}

impl Engine {
    /// Takes the whole message of a `receive` that has completed as truncated: see
    /// [`keep_truncated_messages`](Self::keep_truncated_messages).
    pub fn take_truncated(&mut self, receive: &Request) -> Option<Payload> {
        self.requests.truncated.remove(&receive.id())
    }

    /// If `receive` has got a message that had been put back, that message's position in the unexpected queue.
    pub fn position_of_returned(&self, receive: &Request) -> Option<u64> {
        match self.requests.slots.get(receive.id().0 as usize)?.location {
            Location::Returned { position } => Some(position),
            _ => None,
        }
    }
}

#[cfg(all(test, debug_assertions))]
mod tests {
    use super::*;

    #[test]
    #[should_panic = "another worker's"]
    fn request_is_refused_by_a_worker_that_it_does_not_name() {
        let [mut first, mut second] = [0, 1].map(|id| Requests::new(WorkerId(id)));
        let [_, request] = [&mut first, &mut second].map(|it| it.open_complete(Completion::EMPTY));
        assert_eq!(request.worker(), WorkerId(1));
        first.peek(&request);
    }
}
