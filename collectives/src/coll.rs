//! The primitives that algorithms are written with.
//!
//! None returns before all that it started has ended, so an algorithm may leave by `?` at any
//! point with no transfer in flight. A receive that succeeds has filled its whole buffer.

use smallvec::SmallVec;
use weft_core::{
    Buffer, Context, Dispatch, Endpoint, Envelope, Members, PeerId, Rank, Request, Result,
    Selector, Tag, TypeHash, error,
};

/// The ranks that run collectives together.
pub struct Team {
    /// A context that carries nothing but their collectives.
    pub context: Context,
    /// Who they are.
    pub members: Members,
    /// Which of them this process is.
    pub rank: Rank,
}

/// A send or a receive that has started.
struct Started {
    request: Request,
    /// How many bytes it must receive.
    due_bytes: usize,
}

/// One rank's view of one collective operation.
pub struct Coll<'a> {
    endpoint: &'a Endpoint,
    team: &'a Team,
    tag: Tag,
}

impl<'a> Coll<'a> {
    /// `tag` is the same on all ranks, and no other running collective of the team has it.
    pub fn new(endpoint: &'a Endpoint, team: &'a Team, tag: Tag) -> Self {
        Self { endpoint, team, tag }
    }

    /// This process's rank.
    #[inline]
    pub fn rank(&self) -> usize {
        self.team.rank as usize
    }

    /// How many ranks take part.
    #[inline]
    pub fn size(&self) -> usize {
        self.team.members.len() as usize
    }

    /// Sends `data` to rank `to`.
    pub async fn send(&self, to: usize, data: Buffer) -> Result<()> {
        self.finish(self.start_send(to, data)).await
    }

    /// Receives `data` from rank `from`.
    pub async fn recv(&self, from: usize, data: Buffer) -> Result<()> {
        self.finish(self.start_recv(from, data)).await
    }

    /// Sends and receives at the same time.
    pub async fn send_recv(
        &self,
        to: usize,
        outgoing: Buffer,
        from: usize,
        incoming: Buffer,
    ) -> Result<()> {
        let (sending, receiving) = (self.start_send(to, outgoing), self.start_recv(from, incoming));
        self.finish(receiving).await.and(self.finish(sending).await)
    }

    /// Runs many receives and sends at the same time. Each is a rank and a buffer.
    pub async fn exchange(
        &self,
        receives: impl IntoIterator<Item = (usize, Buffer)>,
        sends: impl IntoIterator<Item = (usize, Buffer)>,
    ) -> Result<()> {
        let mut requests = SmallVec::<[Started; 16]>::new();
        requests.extend(receives.into_iter().map(|(from, data)| self.start_recv(from, data)));
        requests.extend(sends.into_iter().map(|(to, data)| self.start_send(to, data)));
        let mut result = Ok(());
        for request in requests {
            result = result.and(self.finish(request).await);
        }
        result
    }

    fn start_send(&self, to: usize, data: Buffer) -> Started {
        let (peer, envelope) = (self.peer(to), self.envelope(self.rank()));
        let element = TypeHash::UNTYPED;
        let dispatch = Dispatch { peer, envelope, element, synchronous: false, data };
        Started { request: self.endpoint.with(|it| it.send(dispatch)), due_bytes: 0 }
    }

    fn start_recv(&self, from: usize, data: Buffer) -> Started {
        let (peer, envelope) = (Some(self.peer(from)), self.envelope(from));
        let selector = Selector { peer, envelope, element: TypeHash::UNTYPED };
        let due_bytes = data.len();
        Started { request: self.endpoint.with(|it| it.receive(selector, data)), due_bytes }
    }

    async fn finish(&self, Started { request, due_bytes }: Started) -> Result<()> {
        let status = self.endpoint.completion(request).await.result()?;
        if status.bytes < due_bytes {
            let (source, bytes) = (status.source, status.bytes);
            return Err(error!(
                Count,
                "rank {source} sent {bytes} bytes where {due_bytes} were due: pass matching counts \
                 and types on all ranks"
            ));
        }
        Ok(())
    }

    fn peer(&self, rank: usize) -> PeerId {
        self.team.members.get(rank as Rank).expect("an algorithm stays within its team")
    }

    fn envelope(&self, source: usize) -> Envelope {
        Envelope { context: self.team.context, source: source as Rank, tag: self.tag }
    }
}
