//! The receiving side.

use std::future::poll_fn;
use std::sync::{Arc, OnceLock};

use parking_lot::Mutex;
use weft_core::{
    ANY_SOURCE, ANY_TAG, Completion, Data, Envelope, Error, Length, Rank, Request, Result,
    Selector, Status, Tag, error,
};

use super::pairing::{Direction, Pairing};
use super::piece;
use crate::Comm;
use crate::context::Contexts;

pub struct Receiver {
    comm: Comm,
    data: Data,
    pub partitions: usize,
    /// What an ordinary receive of the whole would want. One from no process has none.
    whole: Option<(Selector, Pairing)>,
    /// The sender's contexts and how many partitions it has, once it has said.
    announced: OnceLock<Result<(Contexts, usize)>>,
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
        let whole = whole.and_then(|whole| {
            Some((whole, Pairing::new(comm, Direction::In, (whole.peer?, from), tag, 0)))
        });
        let (announced, round) = (OnceLock::new(), Mutex::new(Round::Over));
        Ok(Self { comm: comm.clone(), data, partitions, whole, announced, round })
    }

    pub fn start(self: &Arc<Self>) -> Request {
        let receiver = Arc::clone(self);
        self.comm.worker().spawn(async move {
            let Some((whole, pairing)) = &receiver.whole else { return Status::FROM_NOBODY.into() };
            let Envelope { source, tag, .. } = whole.envelope;
            let error = receiver.receive(*whole, pairing).await.err();
            *receiver.round.lock() = Round::Over;
            let length = Length::new(receiver.data.bytes());
            Completion { status: Status { source, tag, length }, error }
        })
    }

    async fn receive(&self, whole: Selector, pairing: &Pairing) -> Result<()> {
        let worker = self.comm.worker();
        let (contexts, pieces) = match self.announced.get() {
            Some(announced) => announced.clone()?,
            None => {
                *self.round.lock() = Round::Unannounced;
                pairing.begin();
                let announced = pairing.announced().await;
                self.announced.get_or_init(|| announced).clone()?
            }
        };
        let receive = |index| {
            let (context, tag) = (contexts.point_to_point(), index as Tag);
            let envelope = Envelope { context, tag, ..whole.envelope };
            worker.receive(Selector { envelope, ..whole }, piece(&self.data, index, pieces))
        };
        *self.round.lock() = Round::Posted((0..pieces).map(receive).collect());

        let (mut failure, mut bytes) = (None::<Error>, 0);
        for index in 0..pieces {
            let collect = poll_fn(|context| match &mut *self.round.lock() {
                Round::Posted(receives) => worker.poll_completion(&mut receives[index], context),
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
        let worker = self.comm.worker();
        // Only for its progress. The round's lock is never taken inside the engine's guard.
        worker.test(|_| None::<()>);
        match &*self.round.lock() {
            Round::Unannounced => false,
            Round::Over => true,
            Round::Posted(receives) => {
                let first = index * receives.len() / self.partitions;
                let end = ((index + 1) * receives.len()).div_ceil(self.partitions);
                worker
                    .with(|engine| receives[first..end].iter().all(|it| engine.peek(it).is_some()))
            }
        }
    }
}
