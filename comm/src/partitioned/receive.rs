//! The receiving side.

use std::future::poll_fn;
use std::sync::{Arc, OnceLock};

use parking_lot::Mutex;
use weft_core::{
    ANY_SOURCE, ANY_TAG, Buffer, Completion, Context, Data, Envelope, Error, Length, Rank, Request,
    Result, Selector, Status, Tag, error,
};

use super::{Direction, piece};
use crate::Comm;
use crate::context::Contexts;

pub struct Receiver {
    comm: Comm,
    data: Data,
    pub partitions: usize,
    /// What an ordinary receive of the whole would want. One from no process has none.
    whole: Option<Selector>,
    contexts: Contexts,
    /// How many partitions the sender has, once it has said.
    pieces: OnceLock<usize>,
    round: Mutex<Round>,
}

enum Round {
    /// The sender has yet to say how it cuts the data.
    Unannounced,
    /// A receive for each piece. Those that have been collected are done.
    Posted(Vec<Request>),
    Over,
}

impl Receiver {
    pub fn new(comm: &Comm, data: Data, partitions: usize, from: Rank, tag: Tag) -> Result<Self> {
        if from == ANY_SOURCE {
            return Err(error!(
                Rank,
                "the source is MPI_ANY_SOURCE: a partitioned receive names a rank"
            ));
        } else if tag == ANY_TAG {
            return Err(error!(Tag, "the tag is MPI_ANY_TAG: a partitioned receive names a tag"));
        }
        let whole = comm.selector(from, tag, data.element())?;
        let contexts = comm.pair_contexts(Direction::In, from, tag);
        let (pieces, round) = (OnceLock::new(), Mutex::new(Round::Over));
        Ok(Self { comm: comm.clone(), data, partitions, whole, contexts, pieces, round })
    }

    pub fn start(self: &Arc<Self>) -> Request {
        let receiver = Arc::clone(self);
        self.comm.endpoint().spawn(async move {
            let Some(whole) = receiver.whole else { return Status::FROM_NOBODY.into() };
            let Envelope { source, tag, .. } = whole.envelope;
            let error = receiver.receive(whole).await.err();
            *receiver.round.lock() = Round::Over;
            let length = Length::new(receiver.data.bytes());
            Completion { status: Status { source, tag, length }, error }
        })
    }

    async fn receive(&self, whole: Selector) -> Result<()> {
        let endpoint = self.comm.endpoint();
        let post = |context: Context, tag: Tag, data: Buffer| {
            let envelope = Envelope { context, tag, ..whole.envelope };
            endpoint.receive(Selector { envelope, ..whole }, data)
        };
        let pieces = match self.pieces.get() {
            Some(&pieces) => pieces,
            None => {
                *self.round.lock() = Round::Unannounced;
                let announcement = post(self.contexts.collectives(), ANY_TAG, Data::EMPTY.buffer());
                let pieces = endpoint.completion(announcement).await.result()?.tag as usize;
                *self.pieces.get_or_init(|| pieces)
            }
        };
        let piece = |index| piece(&self.data, index, pieces);
        let receive = |index| post(self.contexts.point_to_point(), index as Tag, piece(index));
        *self.round.lock() = Round::Posted((0..pieces).map(receive).collect());

        let (mut failure, mut bytes) = (None::<Error>, 0);
        for index in 0..pieces {
            let collect = poll_fn(|context| match &mut *self.round.lock() {
                Round::Posted(receives) => endpoint.poll_completion(&mut receives[index], context),
                _ => unreachable!("only this task ends the round"),
            });
            let Completion { status, error } = collect.await;
            (failure, bytes) = (failure.or(error), bytes + status.length.bytes());
        }
        match (failure, self.data.bytes()) {
            (Some(error), _) => Err(error),
            (None, room) if room == bytes => Ok(()),
            (None, room) => Err(error!(
                Count,
                "the send has {bytes} bytes in all, and the receive {room}: make them equal"
            )),
        }
    }

    pub fn has_arrived(&self, index: usize) -> bool {
        let endpoint = self.comm.endpoint();
        // Only for its progress. The round's lock is never taken inside the engine's guard.
        endpoint.test(|_| None::<()>);
        match &*self.round.lock() {
            Round::Unannounced => false,
            Round::Over => true,
            Round::Posted(receives) => {
                let first = index * receives.len() / self.partitions;
                let end = ((index + 1) * receives.len()).div_ceil(self.partitions);
                endpoint
                    .with(|engine| receives[first..end].iter().all(|it| engine.peek(it).is_some()))
            }
        }
    }
}
