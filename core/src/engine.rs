//! All of a worker's messaging state, and the loop that advances it.
//!
//! Progress has two halves. First the transports are polled. Each packet changes some state, and whatever
//! must then be sent or copied is put in the [`WorkQueue`]. Then that queue is run, as far as the transports
//! have room.

use std::collections::VecDeque;
use std::mem;
use std::sync::{Arc, Weak};
use std::task::Waker;

use hashbrown::HashMap;
use weft_settings::Settings;
use weft_transport::{Fabric, Full, Region, Route};

use crate::abort::Aborts;
use crate::datatype::Representation;
use crate::failure::Failures;
use crate::matching::Matcher;
use crate::memory::Staging;
use crate::peer::Peers;
use crate::proto::{self, MessageId};
use crate::stats::Stats;
use crate::worker::request::{Location, RequestId, Requests};
use crate::worker::{Forecast, Sleepers};
use crate::{
    AddressBook, Completion, Context, PeerId, Platform, Request, Status, Worker, WorkerId,
};

/// With more work than this waiting for room, a poll retries only one item for each peer.
const MOST_RETRIES_PER_POLL: usize = 128;

/// A worker's messaging state. No call blocks, and none runs a user's code.
///
/// Starting an operation cannot fail: an error comes with the operation's completion.
pub struct Engine {
    pub(crate) transports: Transports,
    pub(crate) work: WorkQueue,
    pub(crate) requests: Requests,
    pub(crate) peers: Peers,
    pub(crate) matcher: Matcher,
    pub(crate) selection: proto::ProtocolSelection,
    pub(crate) credit_budget: proto::Budget,
    pub(crate) rendezvous: proto::RendezvousTable,
    pub(crate) rma: proto::RmaTable,
    pub(crate) atomics: Box<proto::AtomicTable>,
    pub(crate) services: proto::Services,
    pub(crate) staging: Staging,
    pub(crate) failures: Failures,
    pub(crate) aborts: Aborts,
    pub(crate) stats: Stats,
    pub(crate) sleepers: Sleepers,
    pub(crate) worker: Weak<Worker>,
    /// Whether the job outlives its losses.
    pub(crate) is_recovering: bool,
    /// How this rank stores numbers. It sends them that way, and converts those that arrive in another.
    pub(crate) representation: Representation,
}

/// The worker's transports, which may be out of reach for sending.
pub(crate) struct Transports {
    /// `None` during a poll, so that a packet's handler cannot send, and while the engine is halted.
    pub running: Option<Box<Fabric>>,
    halted: Option<Box<Fabric>>,
}

impl Transports {
    /// The transports, even if the engine is halted.
    pub fn fabric(&mut self) -> &mut Fabric {
        (self.running.as_mut().or(self.halted.as_mut())).expect("no poll is under way")
    }

    fn fabric_ref(&self) -> &Fabric {
        (self.running.as_ref().or(self.halted.as_ref())).expect("no poll is under way")
    }

    /// Takes the transports out of the engine, so that the engine can be their sink. `None` if it is halted.
    #[inline(always)]
    pub fn take_for_poll(&mut self) -> Option<Box<Fabric>> {
        self.running.take()
    }

    #[inline(always)]
    pub fn restore(&mut self, fabric: Box<Fabric>) {
        // `running` has been `None` since the poll began, so a test for something to drop would be wasted.
        mem::forget(self.running.replace(fabric));
    }

    pub fn is_halted(&self) -> bool {
        self.halted.is_some()
    }

    pub fn resume(&mut self) {
        self.running = self.running.take().or(self.halted.take());
    }
}

/// Something that needs the transports or a device, and so cannot be done in a packet's handler.
pub(crate) enum Work {
    /// Send the control packets and the messages that are queued for this peer.
    Transmit(PeerId),
    /// Advance a rendezvous send.
    Send(MessageId),
    /// Advance a rendezvous receive.
    Receive(MessageId),
    /// Discard the tagged prefix of this message, unless a receive claims it in time.
    DiscardTagged(MessageId),
    /// Advance a window's get or put.
    Rma(PeerId, RequestId),
    /// Advance the NIC's atomic operations.
    Atomics,
    /// Advance the service of this context.
    Service(Context),
    /// Deregister the buffer of a send that has ended in its queue.
    Deregister(Box<(Route, Region)>),
    /// Complete a request once a device has finished with its buffer.
    Complete(RequestId, Box<Completion>),
    /// Free what is kept for a remote process, once no transfer with it is in flight.
    RemoveRemote(PeerId),
    /// Retry the work that was set aside for this peer.
    Stalled(PeerId),
}

#[derive(Default)]
pub(crate) struct WorkQueue {
    ready: VecDeque<Work>,
    /// For each [`Work::Stalled`], the work that it stands for.
    stalled: HashMap<PeerId, VecDeque<Work>>,
    progress_thread: Option<Waker>,
    /// Whether a peer or a probe waits for what this poll has brought, so that the poll had better end.
    pub is_awaited: bool,
}

impl WorkQueue {
    #[inline(always)]
    pub fn is_empty(&self) -> bool {
        self.ready.is_empty()
    }

    pub fn push(&mut self, work: Work) {
        self.ready.push_back(work);
    }

    /// Has the progress thread watch over work that no call of the program's may come back for.
    pub fn need_progress_thread(&self) {
        self.progress_thread.iter().for_each(Waker::wake_by_ref);
    }

    /// Queues `work` again, since it has found no room.
    fn retry_later(&mut self, work: Work) {
        let peer = match work {
            Work::Send(id) | Work::Receive(id) => Some(id.peer),
            Work::Rma(peer, _) => Some(peer),
            _ => None,
        };
        let Some(peer) = peer.filter(|_| self.ready.len() >= MOST_RETRIES_PER_POLL) else {
            return self.push(work);
        };
        let stalled = self.stalled.entry(peer).or_default();
        if stalled.is_empty() {
            self.ready.push_back(Work::Stalled(peer));
        }
        stalled.push_back(work);
    }
}

impl Engine {
    pub(crate) fn new(
        id: WorkerId,
        fabric: Fabric,
        addresses: Box<dyn AddressBook>,
        platform: Platform,
        forecast: &Arc<Forecast>,
        settings: &Settings,
    ) -> Self {
        let stats = Stats { shares_memory: fabric.shares_memory(), ..Stats::default() };
        Self {
            transports: Transports { running: Some(Box::new(fabric)), halted: None },
            work: WorkQueue::default(),
            requests: Requests::new(id),
            peers: Peers::new(addresses),
            matcher: Matcher::default(),
            credit_budget: proto::Budget::new(settings.unexpected_limit.as_u64()),
            rendezvous: proto::RendezvousTable::default(),
            rma: proto::RmaTable::default(),
            atomics: Box::new(proto::AtomicTable::new(settings)),
            services: proto::Services::default(),
            staging: Staging::default(),
            failures: Failures::default(),
            aborts: Aborts::default(),
            stats,
            sleepers: Sleepers::default(),
            worker: Weak::new(),
            is_recovering: settings.recovery,
            representation: platform.representation,
            selection: proto::ProtocolSelection::new(platform, Arc::clone(forecast), settings),
        }
    }

    /// Has `progress_thread` woken when a packet may have to wait for a later poll though its request has completed.
    pub(crate) fn report_held_packets_to(&mut self, progress_thread: Waker) {
        self.transports.fabric().wake_on_network_send(progress_thread.clone());
        self.work.progress_thread = Some(progress_thread);
    }

    /// Runs `start`. If `defers`, the work that follows from it stays queued.
    pub(crate) fn deferring_work_if<R>(
        &mut self,
        defers: bool,
        start: impl FnOnce(&mut Self) -> R,
    ) -> R {
        let halts = defers && !self.transports.is_halted();
        if halts {
            self.halt();
        }
        let started = start(self);
        if halts {
            self.transports.resume();
        }
        started
    }

    /// Polls the transports, and does the work that follows. Returns whether anything happened.
    #[inline(always)]
    pub(crate) fn progress(&mut self) -> bool {
        let Some(mut fabric) = self.transports.take_for_poll() else { return false };
        self.work.is_awaited = false;
        let has_polled = fabric.poll(self);
        self.transports.restore(fabric);
        let busy = has_polled | self.run_work_if_any();
        if busy {
            self.sleepers.wake();
        }
        busy
    }

    #[inline(always)]
    pub(crate) fn run_work_if_any(&mut self) -> bool {
        !self.work.is_empty() && self.run_work()
    }

    /// Takes each queued item one step on. Returns whether any moved.
    #[inline(never)]
    pub(crate) fn run_work(&mut self) -> bool {
        if self.transports.is_halted() {
            return false;
        }
        let mut busy = false;
        for _ in 0..self.work.ready.len() {
            let Some(work) = self.work.ready.pop_front() else { break };
            match self.advance(work) {
                Ok(has_moved) => busy |= has_moved,
                Err(work) => self.work.retry_later(work),
            }
        }
        busy
    }

    /// Follows a change that the program has made, rather than a packet.
    pub(crate) fn run_work_and_wake(&mut self) {
        self.run_work();
        self.sleepers.wake();
    }

    /// Returns whether anything moved, or gives `work` back if it has found no room.
    fn advance(&mut self, work: Work) -> Result<bool, Work> {
        let outcome = match work {
            Work::Transmit(peer) => return Ok(self.transmit_scheduled(peer)),
            Work::Service(context) => return Ok(self.advance_service(context)),
            Work::Send(id) => self.advance_send(id),
            Work::Receive(id) => self.advance_receive(id),
            Work::DiscardTagged(id) => self.discard_tagged(id),
            Work::Rma(peer, request) => self.advance_rma(peer, request),
            Work::Atomics => self.advance_atomics(),
            Work::RemoveRemote(peer) => self.free_remote(peer),
            Work::Stalled(peer) => self.advance_stalled(peer),
            Work::Deregister(registered) => {
                let (route, region) = *registered;
                self.transports.fabric().deregister(route, region);
                return Ok(true);
            }
            Work::Complete(request, completion)
                if self.staging.release(request, &mut self.requests) =>
            {
                self.requests.complete(request, *completion);
                return Ok(true);
            }
            Work::Complete(..) => Err(Full),
        };
        outcome.map(|()| true).map_err(|Full| work)
    }

    /// Runs the work that was set aside for `peer` until there is no room again. Fails if none of it moved.
    #[cold]
    fn advance_stalled(&mut self, peer: PeerId) -> Result<(), Full> {
        let mut stalled = self.work.stalled.remove(&peer).unwrap_or_default();
        let mut outcome = Err(Full);
        while let Some(work) = stalled.pop_front() {
            if let Err(work) = self.advance(work) {
                // The next item may need another kind of room.
                stalled.push_back(work);
                self.work.stalled.insert(peer, stalled);
                return outcome.inspect(|()| self.work.push(Work::Stalled(peer)));
            }
            outcome = Ok(());
        }
        Ok(())
    }

    /// Completes a send or a receive, as soon as no device is copying from or to its buffer.
    #[inline(always)]
    pub(crate) fn complete(&mut self, request: RequestId, completion: Completion) {
        if self.staging.release(request, &mut self.requests) {
            self.requests.complete(request, completion);
        } else {
            // A returned message keeps its position, in case its receive is undone again.
            if !matches!(self.requests.location(request), Some(Location::Returned { .. })) {
                self.requests.relocate(request, Location::Copying);
            }
            self.work.push(Work::Complete(request, Box::new(completion)));
        }
    }

    /// A request that has already ended as `completion` says.
    pub fn completed(&mut self, completion: Completion) -> Request {
        self.requests.open_complete(completion)
    }

    /// How `request` ended, if it has.
    #[inline]
    pub fn peek(&self, request: &Request) -> Option<&Completion> {
        self.requests.peek(request)
    }

    /// Collects `request` if it has ended, and leaves [`Request::DONE`] in its place.
    #[inline(always)]
    pub fn take(&mut self, request: &mut Request) -> Option<Completion> {
        match self.requests.take(request) {
            None if self.failures.has_interruptions() => self.take_if_interrupted(request),
            taken => taken,
        }
    }

    /// Whether any receive may be [interrupted](Self::interruption_of).
    #[inline(always)]
    pub fn has_interruptions(&self) -> bool {
        self.failures.has_interruptions()
    }

    /// As [`take`](Self::take), only for a request that has succeeded. It gives `None` for [`Request::DONE`].
    #[inline(always)]
    pub fn take_success(&mut self, request: &mut Request) -> Option<Status> {
        self.requests.take_success(request)
    }

    /// Whether [`take`](Self::take) would collect `request`. If not, `waker` is woken once it may, inside the engine.
    pub fn has_ended_or_wakes(&mut self, request: &Request, waker: &Waker) -> bool {
        let has_ended = self.peek(request).is_some() || self.interruption_of(request).is_some();
        if !has_ended {
            self.requests.wake_on_completion(request, waker);
        }
        has_ended
    }

    /// Lets `request` end unobserved.
    pub fn detach(&mut self, request: Request) {
        self.requests.detach(request);
    }

    /// The worker that it belongs to.
    #[inline(always)]
    pub fn worker_id(&self) -> WorkerId {
        self.requests.worker
    }

    /// How this rank stores numbers.
    pub fn representation(&self) -> Representation {
        self.representation
    }

    /// Whether the peers on this host are reached through shared memory.
    pub fn shares_memory(&self) -> bool {
        self.transports.fabric_ref().shares_memory()
    }

    /// What passes descriptors between the processes of this host.
    pub fn broker(&self) -> weft_transport::shm::Broker {
        self.transports.fabric_ref().broker().clone()
    }

    /// Stops touching any buffer, this rank's or a peer's, until [`isolate`](Self::isolate).
    pub fn halt(&mut self) {
        let Transports { running, halted } = &mut self.transports;
        *halted = halted.take().or(running.take());
    }

    /// Stops for good, and hands over the transports to be closed. Nothing completes afterwards.
    pub fn close(&mut self) -> Fabric {
        self.halt();
        self.peers.drop_endpoints();
        mem::take(self.transports.fabric())
    }
}
