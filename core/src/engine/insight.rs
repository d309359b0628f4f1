//! What those who watch or check a rank may ask of its engine.

use weft_transport::EndpointInfo;

use super::Engine;
use crate::{
    ANY_SOURCE, ANY_TAG, Context, Datatype, Envelope, Error, PeerId, Pending, Request, Selector,
    Traffic, TypeHash, UnexpectedMessage, Ways,
};

impl Engine {
    /// What the latest look at a request, or the latest probe, found not to have ended.
    pub fn missed(&self) -> Option<Pending> {
        match self.protocol.requests.missed.get() {
            Some(request) => self.protocol.describe(request),
            None => self.probed.map(|it| Pending::Probe(it.peer, it.envelope)),
        }
    }

    /// If `receive` has got a message that had been put back, the position which that had.
    pub fn position_of_returned(&self, receive: &Request) -> Option<u64> {
        self.protocol.requests.position_of_returned(receive.id())
    }

    /// Every operation that has not ended.
    pub fn pending(&self) -> impl Iterator<Item = Pending> {
        self.protocol.requests.ids().filter_map(|request| self.protocol.describe(request))
    }

    /// Every message that waits for its receive.
    pub fn unexpected_messages(&self) -> impl Iterator<Item = UnexpectedMessage> {
        self.protocol.unexpected_messages()
    }

    /// This rank's traffic, if only a packet from another could give it more to do.
    pub fn traffic_at_rest(&self) -> Option<Traffic> {
        self.protocol.traffic_at_rest().filter(|_| !self.is_halted)
    }

    /// How the messages so far have come.
    pub fn ways(&self) -> Ways {
        self.protocol.ways()
    }

    /// Each peer that has been sent a packet, and how.
    pub fn endpoints(&mut self) -> impl Iterator<Item = (PeerId, EndpointInfo)> {
        let (peers, fabric) = (&self.protocol.peers, &mut self.fabric);
        peers.peers().filter_map(|id| {
            let path = peers.get(id)?.path?;
            Some((id, fabric.describe(path.route, path.can)))
        })
    }

    /// What a checked receive of `datatype` carries, to be held against a [`TypeHash::mark`].
    pub fn expect(&mut self, datatype: &Datatype) -> TypeHash {
        self.protocol.expectations.expect(datatype)
    }

    /// Fails all that waits for `peer`, now and later, once what it has sent is taken in.
    pub fn lose(&mut self, peer: PeerId, error: &Error) {
        // Living peers may never fall silent, and a dead one's queue is short.
        const MOST_POLLS: usize = 4096;
        _ = (0..MOST_POLLS).all(|_| self.progress());
        self.protocol.misses_a_peer = true;
        self.protocol.lose(peer, error.clone());
        self.fabric.abandon(peer);
        self.settle();
    }

    /// Has `notify`, which must not enter the engine, called when this rank finds a peer unreachable.
    pub fn on_unreachable(&mut self, notify: Box<dyn Fn() + Send>) {
        self.protocol.unreachable.notify = Some(notify);
    }

    /// The peers that were found unreachable since the last call, each with the cause.
    pub fn take_unreachable(&mut self) -> Vec<(PeerId, Error)> {
        std::mem::take(&mut self.protocol.unreachable.peers)
    }

    /// Notes that another process has found a peer unreachable: see [`misses_a_peer`](Self::misses_a_peer).
    pub fn note_loss_elsewhere(&mut self) {
        self.protocol.misses_a_peer = true;
    }

    /// Fails the receives on `context`, now and later, and lets go those who send on it.
    pub fn revoke(&mut self, context: Context, error: &Error) {
        self.protocol.revoke(context, error);
        self.settle();
    }

    /// Likewise, but only those from any source.
    pub fn revoke_wildcards(&mut self, context: Context, error: &Error) {
        self.protocol.revoke_wildcards(context, error);
        self.settle();
    }

    /// Why every operation fails, since [`isolate`](Self::isolate).
    pub fn isolation(&self) -> Option<Error> {
        self.protocol.loss_of(None)
    }

    /// Why no receive from any source can succeed on `context`, if none can.
    pub fn revocation_of(&self, context: Context) -> Option<Error> {
        let envelope = Envelope { context, source: ANY_SOURCE, tag: ANY_TAG };
        self.protocol.hopelessness_of(Selector { peer: None, envelope, element: TypeHash::UNTYPED })
    }

    /// Each [`fail_wildcards`](Self::fail_wildcards) so far.
    #[inline]
    pub fn wildcard_failures(&self) -> &[(Context, Error)] {
        &self.protocol.wildcard_failures
    }

    /// Fails the receives from any source that now wait on `context`.
    pub fn fail_wildcards(&mut self, context: Context, error: &Error) {
        self.protocol.fail_wildcards(context, error);
        self.settle();
    }
}
