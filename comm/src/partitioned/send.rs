//! The sending side.

use std::sync::Arc;

use parking_lot::Mutex;
use weft_core::{
    Buffer, Caller, Completion, Data, Envelope, Promise, Rank, Request, Result, SendDescriptor,
    Tag, error,
};

use super::pairing::{Direction, Pairing};
use super::{below, piece};
use crate::{Comm, Mode};

pub struct Sender {
    comm: Comm,
    data: Data,
    pub partitions: usize,
    /// What an ordinary send of the whole would be. A send to no process has none.
    whole: Option<(SendDescriptor, Pairing)>,
    round: Mutex<Round>,
}

#[derive(Default)]
struct Round {
    is_sent: Vec<bool>,
    unsent: usize,
    sends: Vec<Request>,
    /// Kept when the last partition is sent.
    all_sent: Option<Promise>,
}

impl Sender {
    pub fn new(comm: &Comm, data: Data, partitions: usize, to: Rank, tag: Tag) -> Result<Self> {
        let whole = comm.send_descriptor(&data, to, tag, Mode::Standard)?;
        let whole = whole.map(|whole| {
            let pairing = Pairing::new(comm, Direction::Out, (whole.peer, to), tag, partitions);
            (whole, pairing)
        });
        Ok(Self { comm: comm.clone(), data, partitions, whole, round: Mutex::default() })
    }

    pub fn start(self: &Arc<Self>) -> Request {
        let worker = self.comm.worker();
        self.whole.iter().for_each(|(_, pairing)| pairing.begin());
        let mut round = self.round.lock();
        (round.is_sent, round.unsent) = (vec![false; self.partitions], self.partitions);
        let (all_sent, promise) = (self.partitions > 0).then(|| worker.promise()).unzip();
        round.all_sent = promise;
        drop(round);

        let sender = Arc::clone(self);
        worker.spawn(async move {
            let worker = sender.comm.worker();
            _ = worker.completion(all_sent.unwrap_or(Request::DONE)).await;
            let (sends, mut outcome) =
                (std::mem::take(&mut sender.round.lock().sends), Completion::EMPTY);
            sender.round.lock().is_sent.clear();
            for send in sends {
                outcome.error = outcome.error.or(worker.completion(send).await.error);
            }
            outcome
        })
    }

    pub fn send(&self, indices: &[usize]) -> Result<()> {
        let round = &mut *self.round.lock();
        for (at, &index) in indices.iter().enumerate() {
            if let Err(error) = self.mark(round, index) {
                indices[..at].iter().for_each(|&index| round.is_sent[index] = false);
                return Err(error);
            }
        }
        round.sends.extend(indices.iter().map(|&index| {
            let data = piece(&self.data, index, self.partitions);
            self.post(index, data)
        }));
        round.unsent -= indices.len();
        if let Some(promise) = round.all_sent.take_if(|_| round.unsent == 0) {
            self.comm.worker().keep(promise);
        }
        Ok(())
    }

    fn mark(&self, round: &mut Round, index: usize) -> Result<()> {
        match round.is_sent.get_mut(below(self.partitions, index)?) {
            Some(is_sent @ false) => *is_sent = true,
            Some(true) => {
                return Err(error!(
                    Request,
                    "partition {index} is already ready: mark it once for each start"
                ));
            }
            None => return Err(error!(Request, "the request is not active: start it first")),
        }
        Ok(())
    }

    fn post(&self, tag: usize, data: Buffer) -> Request {
        let Some((whole, pairing)) = &self.whole else { return Request::DONE };
        let context = pairing.own_contexts().point_to_point();
        let envelope = Envelope { context, tag: tag as Tag, ..whole.envelope };
        self.comm.worker().send(SendDescriptor { envelope, data, ..*whole }, Caller::GoesOn)
    }
}
