//! Failing the operations that can no longer end.

use super::rendezvous::Due;
use super::{Protocol, guests};
use crate::{Context, Error, PeerId, Selector};

/// Why the receives on a context fail.
pub struct Doom {
    error: Error,
    /// Whether those that name their source may still succeed.
    spares_named: bool,
}

/// The peers that this rank alone has found unreachable, until others are told.
#[derive(Default)]
pub struct Unreachable {
    pub peers: Vec<(PeerId, Error)>,
    /// Called for each. It must not enter the engine.
    pub notify: Option<Box<dyn Fn() + Send>>,
}

impl Protocol {
    /// As [`lose`](Self::lose), for a loss that a transport or a packet has shown.
    #[cold]
    pub fn find_unreachable(&mut self, peer: PeerId, error: Error) {
        self.misses_a_peer = true;
        if self.loss_of(Some(peer)).is_none()
            && let Some(notify) = &self.unreachable.notify
        {
            self.unreachable.peers.push((peer, error.clone()));
            notify();
        }
        self.lose(peer, error);
    }

    /// Why nothing more will come from `peer`, or with `None`, from anyone.
    #[inline]
    pub fn loss_of(&self, peer: Option<PeerId>) -> Option<Error> {
        if !self.has_losses {
            return None;
        }
        if peer.is_some_and(|peer| self.is_forgotten(peer)) {
            return Some(guests::gone());
        }
        self.isolation.as_ref().or_else(|| self.peers.get(peer?)?.lost.as_ref()).cloned()
    }

    /// Fails all that waits for `peer`. Messages that arrived whole can still be received.
    #[cold]
    pub fn lose(&mut self, peer: PeerId, error: Error) {
        self.has_losses = true;
        let state = self.peer(peer);
        let error = state.lost.get_or_insert(error).clone();
        state.path = None;
        state.controls.clear();
        while let Some((_, waiting)) = self.peer(peer).backlog.pop() {
            self.orphans.extend(waiting.region);
            self.fail(waiting.request, error.clone());
        }
        while let Some((_, (request, _))) = self.peer(peer).inlined.pop() {
            self.fail(request, error.clone());
        }
        for receive in self.posted.remove_all(|_, receive| receive.peer == Some(peer)) {
            self.fail(receive.request, error.clone());
        }
        // These may have transfers in flight, so the engine ends them.
        let outgoing =
            self.outgoing.keys().filter(|id| id.peer == peer).map(|&id| Due::Outgoing(id));
        let incoming =
            self.incoming.keys().filter(|id| id.peer == peer).map(|&id| Due::Incoming(id));
        let mut due: Vec<_> = outgoing.chain(incoming).collect();
        due.sort_unstable();
        self.due.extend(due);
    }

    /// Loses every peer, met or not.
    pub fn isolate(&mut self, error: &Error) {
        self.has_losses = true;
        self.isolation = Some(error.clone());
        for peer in self.peers.peers().collect::<Vec<_>>() {
            self.lose(peer, error.clone());
        }
        for receive in self.posted.remove_all(|_, _| true) {
            self.fail(receive.request, error.clone());
        }
    }

    /// Why no message will come for `selector`, if that is known.
    #[inline]
    pub fn hopelessness_of(&self, Selector { peer, envelope, .. }: Selector) -> Option<Error> {
        if let Some(error) = self.aborts.error_of(envelope) {
            return Some(error.clone());
        }
        if !self.has_losses {
            return None;
        }
        let revoke =
            self.doomed.get(&envelope.context).filter(|it| !it.spares_named || peer.is_none());
        self.loss_of(peer).or_else(|| Some(revoke?.error.clone()))
    }

    /// Fails every receive on `context`, now and later, unless its message is there whole.
    pub fn revoke(&mut self, context: Context, error: &Error) {
        self.has_losses = true;
        self.doomed
            .entry(context)
            .or_insert_with(|| Doom { error: error.clone(), spares_named: false });
        for receive in self.posted.remove_all(|envelope, _| envelope.context == context) {
            self.fail(receive.request, error.clone());
        }
        self.turn_away_senders_on(context);
    }

    /// Likewise, but only those from any source.
    pub fn revoke_wildcards(&mut self, context: Context, error: &Error) {
        self.has_losses = true;
        self.doomed
            .entry(context)
            .or_insert_with(|| Doom { error: error.clone(), spares_named: true });
        self.fail_wildcards(context, error);
    }

    /// Fails the receives from any source that now wait on `context`.
    pub fn fail_wildcards(&mut self, context: Context, error: &Error) {
        self.wildcard_failures.push((context, error.clone()));
        for receive in self.posted.remove_all(|at, it| at.context == context && it.peer.is_none()) {
            self.fail(receive.request, error.clone());
        }
    }

    /// If `context` is doomed, its receives may never be made.
    #[cold]
    pub(super) fn turn_away_senders_on(&mut self, context: Context) {
        if self.doomed.get(&context).is_some_and(|it| !it.spares_named) {
            let here = self.unexpected.iter().filter(|(envelope, _)| envelope.context == context);
            let held =
                Vec::from_iter(here.filter_map(|(_, it)| it.holds_its_sender().then_some(it.id)));
            held.into_iter().for_each(|id| self.on_cancel(id));
        }
    }
}
