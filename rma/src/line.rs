//! The messages of one window, on contexts of its own.

use weft_core::{
    ANY_SOURCE, Buffer, Caller, Completion, Context, Envelope, Error, PeerId, Rank, Request,
    Selector, SendDescriptor, Tag, TypeHash, Worker,
};

use weft_comm::Comm;

/// What a message is for.
#[derive(Clone, Copy, PartialEq, Eq)]
pub enum Topic {
    /// To a server.
    Order,
    /// From a server: the lock is yours, or if the message is not empty, it never will be.
    Granted,
    /// From a target: my exposure epoch has begun.
    Posted,
    /// From an origin: my access epoch has ended.
    Completed,
    /// To oneself, so as to be polled again.
    Pause,
    /// From a server, with what was fetched.
    Done,
    /// From a server: the order reaches outside my memory.
    Refused,
    /// From a server: a rank was lost inside an atomic access to my memory.
    Abandoned,
    /// Why a rank has given up its epoch.
    Failed,
}

pub struct Line {
    pub comm: Comm,
}

impl Line {
    #[inline]
    pub fn worker(&self) -> &Worker {
        self.comm.worker()
    }

    pub fn peer(&self, rank: Rank) -> PeerId {
        self.comm.peers().get(rank).expect("the rank was checked")
    }

    pub fn send(&self, to: Rank, topic: Topic, data: Buffer) -> Request {
        let envelope =
            Envelope { context: self.context(topic), source: self.comm.rank(), tag: topic as Tag };
        let (peer, element) = (self.peer(to), TypeHash::UNTYPED);
        self.worker().send(
            SendDescriptor { peer, envelope, element, synchronous: false, data },
            Caller::GoesOn,
        )
    }

    /// A receive for [`Topic::Done`] takes the other replies too.
    pub fn receive(&self, from: Rank, topic: Topic, data: Buffer) -> Request {
        let tag = if topic == Topic::Done { weft_core::ANY_TAG } else { topic as Tag };
        let envelope = Envelope { context: self.context(topic), source: from, tag };
        let peer = (from != ANY_SOURCE).then(|| self.peer(from));
        self.worker().receive(Selector { peer, envelope, element: TypeHash::UNTYPED }, data)
    }

    /// Whether a message has arrived.
    pub fn has(&self, from: Rank, topic: Topic) -> bool {
        let envelope = Envelope { context: self.context(topic), source: from, tag: topic as Tag };
        let selector =
            Selector { peer: Some(self.peer(from)), envelope, element: TypeHash::UNTYPED };
        matches!(self.worker().with(|engine| engine.probe(selector)), Ok(Some(_)))
    }

    /// Sends an empty message, and does not wait.
    pub fn signal(&self, to: Rank, topic: Topic) {
        self.comm.runtime().detach(self.send(to, topic, Buffer::EMPTY));
    }

    /// Waits for an empty message.
    pub async fn hear(&self, from: Rank, topic: Topic) -> Completion {
        self.worker().completion(self.receive(from, topic, Buffer::EMPTY)).await
    }

    /// Sends `bytes`, and waits until they have left.
    pub async fn tell(&self, to: Rank, topic: Topic, bytes: Vec<u8>) -> Completion {
        // SAFETY: no future is dropped with a transfer in flight.
        let data = unsafe { Buffer::from_raw(bytes.as_ptr(), bytes.len()) };
        self.worker().completion(self.send(to, topic, data)).await
    }

    /// Why `rank` is lost, if it is. It does not enter the engine.
    pub fn loss_of(&self, rank: Rank) -> Option<Error> {
        self.comm.loss_of(rank)
    }

    /// The ranks that are lost. It does not enter the engine.
    pub fn lost_ranks(&self) -> Vec<Rank> {
        self.comm.lost_ranks()
    }

    /// Whether any origin is left.
    pub fn may_get_orders(&self) -> bool {
        self.worker().with(|engine| engine.revocation_of(self.context(Topic::Order)).is_none())
    }

    /// Replies have a context to themselves, so that their tag can say how it went.
    fn context(&self, topic: Topic) -> Context {
        match topic {
            Topic::Done | Topic::Refused | Topic::Abandoned => self.comm.contexts().subgroups(),
            _ => self.comm.contexts().point_to_point(),
        }
    }
}
