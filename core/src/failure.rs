//! Lost processes, and the operations that can then no longer end.
//!
//! A loss has one way in, [`Engine::on_loss`], whether the job's monitor or this worker saw it. A loss that this
//! worker saw is passed up to the monitor, which tells every survivor. The layer above then *revokes* the
//! contexts of the communicators that had the process.
//!
//! Leaving a job, and disconnecting from another, fail operations in the same way, but are not losses.

use hashbrown::HashMap;

use crate::engine::Work;
use crate::worker::request::{Location, RequestId};
use crate::{
    ANY_SOURCE, ANY_TAG, Completion, Context, Engine, Envelope, Error, PeerId, Request, Selector,
    TypeHash, remote,
};

/// Who has seen a loss.
#[derive(Clone, Copy, PartialEq, Eq)]
pub(crate) enum Witness {
    Monitor,
    /// A transport has failed, or a packet was malformed. No other process knows yet.
    ThisWorker,
}

#[derive(Default)]
pub(crate) struct Failures {
    /// Whether any peer is lost or any context revoked. The fast paths look at nothing else.
    has_any: bool,
    /// The [bits](bit_of) of the peers that are lost and of the contexts that are revoked, and maybe more. They spare a
    /// lookup to most receives of a job that has recovered.
    filter: u64,
    /// The contexts whose receives from any source wait for the acknowledgement of a failure.
    interrupted: HashMap<Context, Error>,
    /// Whether a peer was lost or out of reach, here or in another process.
    misses_a_peer: bool,
    /// The losses that only this worker has seen, until the monitor takes them.
    unreported: Vec<(PeerId, Error)>,
    /// Tells the monitor of an unreported loss.
    notify: Option<Box<dyn Fn() + Send>>,
    /// Set once every peer counts as lost.
    isolation: Option<Error>,
    revoked: HashMap<Context, Revocation>,
    /// Each [`Engine::fail_wildcards`] so far, in order.
    wildcard_failures: Vec<(Context, Error)>,
}

/// Why the receives on a context fail.
struct Revocation {
    error: Error,
    /// Whether receives that name their source may still succeed.
    is_of_wildcards_only: bool,
}

/// Peers take the low half, and contexts the high half.
#[inline(always)]
fn bit_of(peer: Option<PeerId>, context: Option<Context>) -> u64 {
    let mixed = context.map(|it| it.wrapping_mul(0x9e37_79b9_7f4a_7c15) >> 59);
    peer.map_or(0, |it| 1 << (it % 32)) | mixed.map_or(0, |it| 1 << (32 + it))
}

impl Failures {
    /// False if no failure concerns a receive with `selector`. It may be true even so.
    #[inline(always)]
    pub fn may_cover(&self, selector: &Selector) -> bool {
        self.has_any && self.filter & bit_of(selector.peer, Some(selector.envelope.context)) != 0
    }

    #[inline(always)]
    pub fn has_interruptions(&self) -> bool {
        !self.interrupted.is_empty()
    }

    /// Why a receive with `selector` may wait in vain, until the program acknowledges it.
    pub fn interruption_of(&self, peer: Option<PeerId>, context: Context) -> Option<Error> {
        peer.is_none().then(|| self.interrupted.get(&context).cloned())?
    }

    #[inline(always)]
    pub fn has_any(&self) -> bool {
        self.has_any
    }

    /// Whether every receive on `context` fails.
    pub fn is_revoked(&self, context: Context) -> bool {
        self.revoked.get(&context).is_some_and(|it| !it.is_of_wildcards_only)
    }

    pub fn forget_contexts(&mut self, contexts: std::ops::Range<Context>) {
        self.interrupted.retain(|context, _| !contexts.contains(context));
        if !self.revoked.is_empty() {
            contexts.for_each(|context| _ = self.revoked.remove(&context));
        }
    }

    fn revoke(&mut self, context: Context, error: &Error, is_of_wildcards_only: bool) {
        self.has_any = true;
        self.filter |= bit_of(None, Some(context));
        let revocation = || Revocation { error: error.clone(), is_of_wildcards_only };
        self.revoked.entry(context).or_insert_with(revocation).is_of_wildcards_only &=
            is_of_wildcards_only;
    }
}

impl Engine {
    /// Fails all that waits for `peer`, now and later. Messages that have arrived whole can still be received.
    #[cold]
    pub(crate) fn on_loss(&mut self, peer: PeerId, error: Error, witness: Witness) {
        self.failures.misses_a_peer = true;
        if witness == Witness::ThisWorker
            && self.loss_of(Some(peer)).is_none()
            && let Some(notify) = &self.failures.notify
        {
            self.failures.unreported.push((peer, error.clone()));
            notify();
        }
        self.fail_operations_with(peer, error);
    }

    /// Takes in what `peer` has sent, and then fails all that waits for it. It is for the monitor.
    pub fn lose(&mut self, peer: PeerId, error: &Error) {
        // Living peers may never fall silent, and a dead peer's queue is short.
        const MOST_POLLS: usize = 4096;
        _ = (0..MOST_POLLS).all(|_| self.progress());
        self.on_loss(peer, error.clone(), Witness::Monitor);
        self.transports.fabric().abandon(peer);
        self.run_work_and_wake();
    }

    #[cold]
    pub(crate) fn fail_operations_with(&mut self, id: PeerId, error: Error) {
        self.failures.has_any = true;
        self.failures.filter |= bit_of(Some(id), None);
        if self.peers.remote.is_removed(id) {
            return;
        }
        let peer = self.peers.get_or_add(id);
        let error = peer.lost.get_or_insert(error).clone();
        peer.endpoint = None;
        peer.controls.clear();
        peer.out_of_order.clear();
        peer.receive_credits.close(&mut self.credit_budget);
        while let Some((_, queued)) = self.peers.get_or_add(id).send_queue.pop() {
            self.end_queued_send(queued, error.clone().into());
        }
        while let Some((_, (request, _))) = self.peers.get_or_add(id).unacknowledged.pop() {
            self.complete(request, error.clone().into());
        }
        self.fail_posted(&error, |_, source| source == Some(id));
        // A rendezvous may have transfers in flight, so its protocol decides when it ends.
        let (sends, receives) = self.rendezvous.messages_with(id);
        sends.into_iter().for_each(|message| self.work.push(Work::Send(message)));
        receives.into_iter().for_each(|message| self.work.push(Work::Receive(message)));
        self.schedule_services();
    }

    /// Fails every operation, now and later, with `error`.
    ///
    /// A buffer is released even if a peer was told to copy from or to it, so all peers must have
    /// ended or been halted.
    pub fn isolate(&mut self, error: &Error) {
        self.transports.resume();
        (self.failures.has_any, self.failures.isolation) = (true, Some(error.clone()));
        self.failures.filter = u64::MAX;
        for peer in self.peers.ids() {
            self.fail_operations_with(peer, error.clone());
        }
        self.schedule_services();
        self.fail_posted(error, |_, _| true);
        self.run_work_and_wake();
    }

    /// Fails every receive on `context`, now and later, unless its message has arrived whole. Sends that wait
    /// for a match on it end as cancelled.
    pub fn revoke(&mut self, context: Context, error: &Error) {
        self.failures.revoke(context, error, false);
        self.fail_posted(error, |envelope, _| envelope.context == context);
        self.release_senders_if_revoked(context);
        self.run_work_and_wake();
    }

    /// Fails the receives from any source on `context`, now and later.
    pub fn revoke_wildcards(&mut self, context: Context, error: &Error) {
        self.failures.revoke(context, error, true);
        self.fail_wildcards(context, error);
    }

    /// Fails the receives from any source that now wait on `context`.
    pub fn fail_wildcards(&mut self, context: Context, error: &Error) {
        self.failures.wildcard_failures.push((context, error.clone()));
        self.fail_posted(error, |envelope, source| envelope.context == context && source.is_none());
        self.run_work_and_wake();
    }

    /// With a `cause`, a probe of any source on `context` fails if it finds nothing, and so does such a receive if it is
    /// [taken](Self::take) before it has a message. Until then the receive stays posted. `None` ends that.
    pub fn interrupt_wildcards(&mut self, context: Context, cause: Option<Error>) {
        let Some(cause) = cause else { return drop(self.failures.interrupted.remove(&context)) };
        self.failures.has_any = true;
        self.failures.interrupted.insert(context, cause);
        for id in self.requests.ids() {
            if self.interruption_of_id(id).is_some() {
                self.requests.wake_early(id);
            }
        }
        self.sleepers.wake();
    }

    /// Why `request` is [interrupted](Self::interrupt_wildcards), if it is.
    #[inline(always)]
    pub fn interruption_of(&self, request: &Request) -> Option<Error> {
        self.failures.has_interruptions().then(|| self.interruption_of_id(request.id()))?
    }

    #[cold]
    #[inline(never)]
    fn interruption_of_id(&self, request: RequestId) -> Option<Error> {
        let Location::Posted(ticket) = self.requests.location(request)? else { return None };
        let (peer, envelope) = self.matcher.describe_posted(ticket);
        self.failures.interruption_of(peer, envelope.context)
    }

    #[cold]
    #[inline(never)]
    pub(crate) fn take_if_interrupted(&mut self, request: &mut Request) -> Option<Completion> {
        let cause = self.interruption_of(request)?;
        self.cancel(request);
        self.requests.take(request).map(|_| cause.into())
    }

    /// The peers that this worker counts as lost, each with the cause.
    pub fn lost_peers(&self) -> Vec<(PeerId, Error)> {
        let mut lost =
            Vec::from_iter(self.peers.iter().filter_map(|it| Some((it.id, it.lost.clone()?))));
        lost.sort_by_key(|&(peer, _)| peer);
        lost
    }

    /// Each [`fail_wildcards`](Self::fail_wildcards) so far, for the probes that were waiting.
    #[inline]
    pub fn wildcard_failures(&self) -> &[(Context, Error)] {
        &self.failures.wildcard_failures
    }

    /// Why nothing more will come from `peer`, or with `None`, from any peer.
    #[inline]
    pub(crate) fn loss_of(&self, peer: Option<PeerId>) -> Option<Error> {
        if !self.failures.has_any {
            return None;
        }
        if peer.is_some_and(|peer| self.peers.remote.is_removed(peer)) {
            return Some(remote::disconnected());
        }
        let own_loss = || self.peers.get(peer?)?.lost.as_ref();
        self.failures.isolation.as_ref().or_else(own_loss).cloned()
    }

    /// Why no message will come for `selector`, if that is known.
    #[inline]
    pub(crate) fn failure_of(&self, Selector { peer, envelope, .. }: Selector) -> Option<Error> {
        if let Some(error) = self.aborts.error_of(envelope) {
            return Some(error.clone());
        }
        if !self.failures.has_any {
            return None;
        }
        let revocation = self.failures.revoked.get(&envelope.context);
        let revocation = revocation.filter(|it| !it.is_of_wildcards_only || peer.is_none());
        self.loss_of(peer).or_else(|| Some(revocation?.error.clone()))
    }

    /// Why no receive from any source can succeed on `context`, if none can.
    pub fn revocation_of(&self, context: Context) -> Option<Error> {
        let envelope = Envelope { context, source: ANY_SOURCE, tag: ANY_TAG };
        self.failure_of(Selector { peer: None, envelope, element: TypeHash::UNTYPED })
    }

    /// Why every operation fails, since [`isolate`](Self::isolate).
    pub fn isolation(&self) -> Option<Error> {
        self.failures.isolation.clone()
    }

    /// Whether every operation fails, since [`isolate`](Self::isolate).
    pub fn is_isolated(&self) -> bool {
        self.failures.isolation.is_some()
    }

    /// Whether a peer has been lost, or could not be reached.
    pub fn misses_a_peer(&self) -> bool {
        self.failures.misses_a_peer
    }

    /// Notes that another process has found a peer unreachable: see [`misses_a_peer`](Self::misses_a_peer).
    pub fn note_loss_elsewhere(&mut self) {
        self.failures.misses_a_peer = true;
    }

    /// Has `notify`, which must not enter the engine, called when this worker finds a peer unreachable.
    pub fn on_unreachable(&mut self, notify: Box<dyn Fn() + Send>) {
        self.failures.notify = Some(notify);
    }

    /// The peers that this worker has found unreachable since the last call, each with the cause.
    pub fn take_unreachable(&mut self) -> Vec<(PeerId, Error)> {
        std::mem::take(&mut self.failures.unreported)
    }
}
