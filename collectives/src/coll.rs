//! The primitives that algorithms are written with.
//!
//! None returns before all that it started has ended, so an algorithm may leave by `?` at any
//! point with no transfer in flight. A receive that succeeds has filled its whole buffer,
//! unless the sizes are [`Sizes::AtMost`].

use smallvec::SmallVec;
use weft_core::{
    Buffer, Class, Completion, Context, Dispatch, Endpoint, Envelope, Error, Members, PeerId, Rank,
    Request, Result, Selector, Tag, TypeHash, error,
};

use crate::circle::{Circle, Tiers};
use crate::op::Reducer;
use crate::select::{Algorithm, Case};
use crate::{Sizes, Team};

/// One rank's view of one collective operation.
///
/// The steps of a composed operation share a context and a tag. They cannot be confused, because
/// any two ranks take the steps that they have in common in the same order.
#[derive(Clone, Copy)]
pub struct Coll<'a> {
    endpoint: &'a Endpoint,
    team: &'a Team,
    circle: &'a Circle,
    /// Whom the ranks of sends and receives refer to: the team's own group, or its remote one.
    peers: &'a Members,
    context: Context,
    tag: Tag,
    is_blocking: bool,
    accepts_less: bool,
}

/// A send or a receive that has started.
struct Started {
    request: Request,
    /// How many bytes it must receive.
    due_bytes: usize,
}

impl<'a> Coll<'a> {
    /// `tag` is the same on all ranks, and no other running collective of the team has it.
    #[inline(always)]
    pub fn new(endpoint: &'a Endpoint, team: &'a Team, tag: Tag) -> Self {
        let (circle, peers) = (team.circle(), team.members());
        Self {
            endpoint,
            team,
            circle,
            peers,
            context: team.context,
            tag,
            is_blocking: false,
            accepts_less: false,
        }
    }

    /// Makes each step wait where it stands, so that the algorithm ends in its first poll.
    #[inline(always)]
    #[must_use]
    pub fn blocking(self) -> Self {
        Self { is_blocking: true, ..self }
    }

    #[inline(always)]
    pub(crate) fn expecting(&self, sizes: Sizes) -> Self {
        Self { accepts_less: sizes == Sizes::AtMost, ..*self }
    }

    /// The view in which the ranks of sends and receives are those of the remote group.
    #[must_use]
    pub fn across(&self) -> Self {
        let peers = self.team.remote().expect("the team has two groups");
        Self { peers, context: self.team.context + 1, ..*self }
    }

    /// This process's rank.
    #[inline]
    pub fn rank(&self) -> usize {
        self.circle.rank
    }

    /// How many ranks take part on this side.
    #[inline]
    pub fn size(&self) -> usize {
        self.circle.size
    }

    /// The rank that is `distance` after this one, round a ring. `distance` is at most the size.
    #[inline]
    pub(crate) fn after(&self, distance: usize) -> usize {
        let rank = self.rank() + distance;
        if rank < self.size() { rank } else { rank - self.size() }
    }

    /// The rank that is `distance` before this one.
    #[inline]
    pub(crate) fn before(&self, distance: usize) -> usize {
        self.after(self.size() - distance)
    }

    /// As [`before`](Self::before), round a ring that leaves each group only once.
    #[inline]
    pub(crate) fn before_by_place(&self, distance: usize) -> usize {
        match &self.circle.tiers {
            Some(tiers) => {
                tiers.order[(tiers.place + self.size() - distance) % self.size()] as usize
            }
            None => self.before(distance),
        }
    }

    /// The division, the view of this process's group, and that of the leaders if it is one.
    pub(crate) fn tiers(&self) -> (&'a Tiers, Self, Option<Self>) {
        let tiers = self.circle.tiers.as_deref().expect("the algorithm was chosen for its tiers");
        let view = |circle| Self { circle, ..*self };
        (tiers, view(&tiers.inner), tiers.leaders.as_ref().map(view))
    }

    /// The algorithm for moving `bytes`, which are canonical.
    #[inline(always)]
    pub(crate) fn choose<A: Algorithm>(&self, bytes: usize) -> A {
        self.team.surroundings.choices.choose(self.case(bytes))
    }

    /// The algorithm for reducing `bytes`, which are canonical.
    #[inline(always)]
    pub(crate) fn choose_to_reduce<A: Algorithm>(&self, bytes: usize, reducer: &Reducer) -> A {
        let case = Case { commutes: reducer.commutes(), ..self.case(bytes) };
        self.team.surroundings.choices.choose_to_reduce(case)
    }

    #[inline(always)]
    fn case(&self, bytes: usize) -> Case {
        let Circle { size: ranks, placement, ref tiers, .. } = *self.circle;
        Case { ranks, bytes, placement, has_tiers: tiers.is_some(), commutes: true }
    }

    /// Sends `data` to rank `to`.
    #[inline(always)]
    pub fn send(&self, to: usize, data: Buffer) -> impl Future<Output = Result<()>> + Send {
        self.finish(self.start_send(to, data))
    }

    /// Receives `data` from rank `from`.
    #[inline(always)]
    pub async fn recv(&self, from: usize, data: Buffer) -> Result<()> {
        let (selector, due_bytes) = (self.selector(from), data.len());
        let completion = match self.is_blocking {
            true => receive_now(self.endpoint, selector, data),
            false => self.endpoint.completion(receive(self.endpoint, selector, data)).await,
        };
        self.judge(completion, due_bytes)
    }

    /// Sends and receives at the same time.
    #[inline(always)]
    pub async fn send_recv(
        &self,
        to: usize,
        outgoing: Buffer,
        from: usize,
        incoming: Buffer,
    ) -> Result<()> {
        let sending = self.start_send(to, outgoing);
        let received = self.recv(from, incoming).await;
        if sending.request.is_done() { received } else { received.and(self.finish(sending).await) }
    }

    /// Runs many sends and receives at the same time. Each is a rank and a buffer. Empty ones are
    /// left out, as they are at their other ends.
    pub fn exchange<S, R>(
        &self,
        sends: S,
        receives: R,
    ) -> impl Future<Output = Result<()>> + Send + use<'_, 'a, S, R>
    where
        S: IntoIterator<Item = (usize, Buffer)>,
        R: IntoIterator<Item = (usize, Buffer)>,
    {
        let has_bytes = |(_, data): &(usize, Buffer)| !data.is_empty();
        let sends = sends.into_iter().filter(has_bytes).map(|(to, data)| self.start_send(to, data));
        let mut started: SmallVec<[_; 8]> = sends.filter(|it| !it.request.is_done()).collect();
        let receives = receives.into_iter().filter(has_bytes);
        started.extend(receives.map(|(from, data)| self.start_recv(from, data)));
        async move {
            let mut result = Ok(());
            for one in started {
                result = result.and(self.finish(one).await);
            }
            result
        }
    }

    #[inline(always)]
    fn start_send(&self, to: usize, data: Buffer) -> Started {
        let ((peer, _), envelope) = (self.peer(to), self.envelope(self.team.rank()));
        let element = TypeHash::UNTYPED;
        let dispatch = Dispatch { peer, envelope, element, synchronous: false, data };
        Started { request: send(self.endpoint, dispatch), due_bytes: 0 }
    }

    #[inline(always)]
    fn start_recv(&self, from: usize, data: Buffer) -> Started {
        Started {
            due_bytes: data.len(),
            request: receive(self.endpoint, self.selector(from), data),
        }
    }

    #[inline(always)]
    fn selector(&self, from: usize) -> Selector {
        let (peer, source) = self.peer(from);
        Selector { peer: Some(peer), envelope: self.envelope(source), element: TypeHash::UNTYPED }
    }

    #[inline(always)]
    async fn finish(&self, Started { request, due_bytes }: Started) -> Result<()> {
        let completion = match self.is_blocking {
            true => wait(self.endpoint, request),
            false => self.endpoint.completion(request).await,
        };
        self.judge(completion, due_bytes)
    }

    #[inline(always)]
    fn judge(&self, completion: Completion, due_bytes: usize) -> Result<()> {
        let is_short = completion.status.length.bytes() < due_bytes && !self.accepts_less;
        if completion.error.is_some() || is_short {
            return Err(failure(completion, due_bytes));
        }
        Ok(())
    }

    /// The process that `rank` names, and its rank on the wire.
    #[inline(always)]
    fn peer(&self, rank: usize) -> (PeerId, Rank) {
        let rank = self.circle.team_rank(rank);
        (self.peers.get(rank).expect("an algorithm stays within its team"), rank)
    }

    #[inline(always)]
    fn envelope(&self, source: Rank) -> Envelope {
        Envelope { context: self.context, source, tag: self.tag }
    }
}

// The engine's fast paths are long, so the algorithms share one copy of each.

#[inline(never)]
fn send(endpoint: &Endpoint, dispatch: Dispatch) -> Request {
    endpoint.send(dispatch)
}

#[inline(never)]
fn receive(endpoint: &Endpoint, selector: Selector, data: Buffer) -> Request {
    endpoint.receive(selector, data)
}

#[inline(never)]
fn receive_now(endpoint: &Endpoint, selector: Selector, data: Buffer) -> Completion {
    endpoint.receive_now(selector, data)
}

#[inline(never)]
fn wait(endpoint: &Endpoint, request: Request) -> Completion {
    endpoint.wait(request)
}

#[cold]
fn failure(Completion { status, error }: Completion, due_bytes: usize) -> Error {
    let (source, bytes) = (status.source, status.length.bytes());
    let remedy = "pass matching counts and types on all ranks";
    match error {
        None => {
            error!(Count, "rank {source} sent {bytes} bytes where {due_bytes} were due: {remedy}")
        }
        Some(error) if error.class() == Class::Truncate => {
            error!(
                Truncate,
                "rank {source} sent more than the {due_bytes} bytes that were due: {remedy}"
            )
        }
        Some(error) => error,
    }
}
