//! The receiving side of a partitioned operation.

use std::future::poll_fn;
use std::sync::{Arc, OnceLock};

use parking_lot::Mutex;
use weft_core::{
    ANY_SOURCE, ANY_TAG, Completion, Data, Envelope, Error, Length, Rank, Request, Result, Runs,
    Selector, Status, Tag, error,
};

use super::pairing::{Pairing, PairingSide};
use super::piece;
use crate::Comm;
use crate::context::Contexts;

pub struct Receiver {
    comm: Comm,
    data: Data,
    pub partitions: usize,
    /// The selector of an ordinary receive of the whole buffer. `None` for a receive from `PROC_NULL`.
    whole: Option<(Selector, Pairing)>,
    /// The sender's contexts and its number of partitions, once its announcement has come.
    announced: OnceLock<Result<(Contexts, usize)>>,
    activation: Mutex<Activation>,
    /// The first error that the latest start has collected.
    failure: Mutex<Option<Error>>,
}

/// The state of the latest start.
enum Activation {
    /// The receive has been started, but its task has not run, or the sender's announcement has not come.
    NotPosted,
    /// A receive for each of the sender's partitions. A collected receive is `Request::DONE`.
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
        comm.check_receive(&data, from, tag)?;
        let whole = comm.selector(from, tag, data.element())?;
        let whole = whole.and_then(|whole| {
            Some((whole, Pairing::new(comm, PairingSide::In, (whole.peer?, from), tag, 0)))
        });
        let (announced, activation) = (OnceLock::new(), Mutex::new(Activation::Over));
        Ok(Self {
            comm: comm.clone(),
            data,
            partitions,
            whole,
            announced,
            activation,
            failure: None.into(),
        })
    }

    pub fn start(self: &Arc<Self>) -> Request {
        let receiver = Arc::clone(self);
        if self.whole.is_some() {
            *self.activation.lock() = Activation::NotPosted;
            *self.failure.lock() = None;
        }
        self.comm.worker().start_task(Runs::Anywhere, self.data.bytes(), async move {
            let Some((whole, pairing)) = &receiver.whole else { return Status::FROM_NOBODY.into() };
            let Envelope { source, tag, .. } = whole.envelope;
            let error = receiver.receive(*whole, pairing).await.err();
            receiver.failure.lock().clone_from(&error);
            *receiver.activation.lock() = Activation::Over;
            let length = Length::new(receiver.data.bytes());
            Completion { status: Status { source, tag, length }, error }
        })
    }

    async fn receive(&self, whole: Selector, pairing: &Pairing) -> Result<()> {
        let worker = self.comm.worker();
        let (contexts, pieces) = match self.announced.get() {
            Some(announced) => announced.clone()?,
            None => {
                pairing.begin();
                let announced = pairing.announced().await;
                self.announced.get_or_init(|| announced).clone()?
            }
        };
        let receive = |index| {
            let (context, tag) = (contexts.point_to_point(), index as Tag);
            let envelope = Envelope { context, tag, ..whole.envelope };
            match piece(&self.data, index, pieces) {
                Ok(data) => worker.receive(Selector { envelope, ..whole }, data),
                Err(error) => worker.with(|it| it.completed(error.into())),
            }
        };
        *self.activation.lock() = Activation::Posted((0..pieces).map(receive).collect());

        let mut bytes = 0;
        for index in 0..pieces {
            let collect = poll_fn(|context| match &mut *self.activation.lock() {
                Activation::Posted(receives) => {
                    worker.poll_completion(&mut receives[index], context).map(|completion| {
                        let failure = &mut *self.failure.lock();
                        *failure = failure.take().or(completion.error);
                        completion.status
                    })
                }
                _ => unreachable!("only this task ends the activation"),
            });
            bytes += collect.await.length.bytes();
        }
        match (self.failure.lock().clone(), self.data.bytes()) {
            (Some(error), _) => Err(error),
            (None, room) if room == bytes => Ok(()),
            (None, room) => Err(error!(
                Count,
                "the send has {bytes} bytes in all, and the receive {room}: make them equal"
            )),
        }
    }

    /// Fails if the partition has ended, but its bytes may not have come.
    pub fn has_arrived(&self, index: usize) -> Result<bool> {
        let worker = self.comm.worker();
        // This only makes progress. The test is below, since the activation's lock is never taken inside the
        // engine's guard.
        worker.test(|_| None::<()>);
        let activation = self.activation.lock();
        self.failure.lock().clone().map_or(Ok(()), Err)?;
        match &*activation {
            Activation::NotPosted => Ok(false),
            Activation::Over => Ok(true),
            Activation::Posted(receives) => {
                let first = index * receives.len() / self.partitions;
                let end = ((index + 1) * receives.len()).div_ceil(self.partitions);
                worker.with(|engine| {
                    receives[first..end].iter().try_fold(true, |have_all, it| {
                        let ended = engine.peek(it).map(|it| it.error.clone().map_or(Ok(()), Err));
                        Ok(ended.transpose()?.is_some() && have_all)
                    })
                })
            }
        }
    }
}
