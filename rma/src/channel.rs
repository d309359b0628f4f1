//! Sending and receiving a window's own messages, on the window's duplicate of the communicator.

use weft_core::{
    ANY_SOURCE, Advance, Buffer, Caller, Completion, Context, Engine, Envelope, Error, PeerId,
    Rank, Request, Selector, SendDescriptor, Tag, TypeHash, Worker,
};

use weft_comm::Comm;

use crate::stream::Streams;

/// The tag of a window's message, which says what the message is for.
#[derive(Clone, Copy, PartialEq, Eq)]
pub enum WindowTag {
    /// From an origin to a server: an `RmaPacket`.
    Packet,
    /// From a server: one byte, which says that the origin has the lock or never will.
    Granted,
    /// From a target: its exposure epoch has begun.
    Posted,
    /// From an origin: its access epoch has ended.
    Completed,
    /// From a rank to itself: a task that waits for this lets the rank's other work advance.
    Yield,
    /// A server's reply: the packet was carried out. The message holds what was fetched.
    Done,
    /// A server's reply: the packet addresses memory that is not attached.
    OutOfRange,
    /// A server's reply: a rank was lost inside an atomic access to the server's memory.
    Abandoned,
    /// A server's reply: its device could not be copied from or to.
    DeviceFailed,
    /// From a rank that has given up a scoped epoch: the error that made it do so.
    Failed,
}

/// Sends and receives by rank, without the argument checks of the program's calls.
pub struct WindowChannel {
    pub comm: Comm,
}

impl WindowChannel {
    #[inline]
    pub fn worker(&self) -> &Worker {
        self.comm.worker()
    }

    pub fn peer(&self, rank: Rank) -> PeerId {
        self.comm.peers().get(rank).expect("the rank was checked")
    }

    pub fn send(&self, to: Rank, kind: WindowTag, data: Buffer) -> Request {
        let envelope =
            Envelope { context: self.context(kind), source: self.comm.rank(), tag: kind as Tag };
        let (peer, element) = (self.peer(to), TypeHash::UNTYPED);
        self.worker().send(
            SendDescriptor { peer, envelope, element, synchronous: false, data },
            Caller::GoesOn,
        )
    }

    /// Starts a receive. One for [`WindowTag::Done`] matches a server's other replies too.
    pub fn receive(&self, from: Rank, kind: WindowTag, data: Buffer) -> Request {
        let tag = if kind == WindowTag::Done { weft_core::ANY_TAG } else { kind as Tag };
        let envelope = Envelope { context: self.context(kind), source: from, tag };
        let peer = (from != ANY_SOURCE).then(|| self.peer(from));
        self.worker().receive(Selector { peer, envelope, element: TypeHash::UNTYPED }, data)
    }

    pub fn stream_context(&self) -> Context {
        self.comm.contexts().point_to_point()
    }

    /// Runs `work` inside the engine, unless the window has no streams.
    #[inline]
    pub fn with_streams<R>(
        &self,
        work: impl FnOnce(&mut Streams, &mut Engine) -> (R, Advance),
    ) -> Option<R> {
        self.worker().with(|engine| engine.with_service(self.stream_context(), work))
    }

    /// Whether a message has arrived.
    pub fn has(&self, from: Rank, kind: WindowTag) -> bool {
        let envelope = Envelope { context: self.context(kind), source: from, tag: kind as Tag };
        let selector =
            Selector { peer: Some(self.peer(from)), envelope, element: TypeHash::UNTYPED };
        matches!(self.worker().with(|engine| engine.probe(selector)), Ok(Some(_)))
    }

    /// Sends an empty message, and does not wait.
    pub fn signal(&self, to: Rank, kind: WindowTag) {
        self.comm.runtime().detach(self.send(to, kind, Buffer::EMPTY));
    }

    /// Waits for an empty message.
    pub async fn await_signal(&self, from: Rank, kind: WindowTag) -> Completion {
        self.worker().completion(self.receive(from, kind, Buffer::EMPTY)).await
    }

    /// Sends `bytes`, and waits until they have left.
    pub async fn send_bytes(&self, to: Rank, kind: WindowTag, bytes: Vec<u8>) -> Completion {
        // SAFETY: no future is dropped with a transfer in flight.
        let data = unsafe { Buffer::from_raw(bytes.as_ptr(), bytes.len()) };
        self.worker().completion(self.send(to, kind, data)).await
    }

    /// Why `rank` is lost, if it is. This does not enter the engine.
    pub fn loss_of(&self, rank: Rank) -> Option<Error> {
        self.comm.loss_of(rank)
    }

    /// The ranks that are lost. This does not enter the engine.
    pub fn lost_ranks(&self) -> Vec<Rank> {
        self.comm.lost_ranks()
    }

    /// Whether any origin that could send a packet is still alive.
    pub fn has_origins_left(&self) -> bool {
        self.worker().with(|engine| engine.revocation_of(self.context(WindowTag::Packet)).is_none())
    }

    /// A server's replies have a context to themselves, so that they can be received with any tag
    /// and the tag can give the outcome.
    fn context(&self, kind: WindowTag) -> Context {
        match kind {
            WindowTag::Done
            | WindowTag::OutOfRange
            | WindowTag::Abandoned
            | WindowTag::DeviceFailed => self.comm.contexts().subgroups(),
            _ => self.comm.contexts().point_to_point(),
        }
    }
}
