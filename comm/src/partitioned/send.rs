//! The sending side of a partitioned operation.

use std::sync::Arc;

use parking_lot::Mutex;
use weft_core::{
    Caller, Completion, Data, Envelope, Promise, Rank, Request, Result, SendDescriptor, Tag, error,
};

use super::pairing::{Pairing, PairingSide};
use super::{below, piece};
use crate::{Comm, Mode};

pub struct Sender {
    comm: Comm,
    data: Data,
    pub partitions: usize,
    /// The descriptor of an ordinary send of the whole buffer. `None` for a send to `PROC_NULL`.
    whole: Option<(SendDescriptor, Pairing)>,
    activation: Mutex<Activation>,
}

/// The state of the latest start.
#[derive(Default)]
struct Activation {
    is_sent: Vec<bool>,
    unsent: usize,
    sends: Vec<Request>,
    /// Completed when the last partition is sent.
    all_sent: Option<Promise>,
}

impl Sender {
    pub fn new(comm: &Comm, data: Data, partitions: usize, to: Rank, tag: Tag) -> Result<Self> {
        let whole = comm.send_descriptor(&data, to, tag, Mode::Standard)?;
        let whole = whole.map(|whole| {
            let pairing = Pairing::new(comm, PairingSide::Out, (whole.peer, to), tag, partitions);
            (whole, pairing)
        });
        Ok(Self { comm: comm.clone(), data, partitions, whole, activation: Mutex::default() })
    }

    pub fn start(self: &Arc<Self>) -> Request {
        let worker = self.comm.worker();
        self.whole.iter().for_each(|(_, pairing)| pairing.begin());
        let mut activation = self.activation.lock();
        (activation.is_sent, activation.unsent) = (vec![false; self.partitions], self.partitions);
        let (all_sent, promise) = (self.partitions > 0).then(|| worker.promise()).unzip();
        activation.all_sent = promise;
        drop(activation);

        let sender = Arc::clone(self);
        worker.spawn(async move {
            let worker = sender.comm.worker();
            _ = worker.completion(all_sent.unwrap_or(Request::DONE)).await;
            let (sends, mut outcome) =
                (std::mem::take(&mut sender.activation.lock().sends), Completion::EMPTY);
            sender.activation.lock().is_sent.clear();
            for send in sends {
                outcome.error = outcome.error.or(worker.completion(send).await.error);
            }
            outcome
        })
    }

    pub fn send(&self, indices: &[usize]) -> Result<()> {
        let activation = &mut *self.activation.lock();
        for (at, &index) in indices.iter().enumerate() {
            if let Err(error) = self.mark(activation, index) {
                indices[..at].iter().for_each(|&index| activation.is_sent[index] = false);
                return Err(error);
            }
        }
        activation.sends.extend(indices.iter().map(|&index| self.post(index)));
        activation.unsent -= indices.len();
        if let Some(promise) = activation.all_sent.take_if(|_| activation.unsent == 0) {
            self.comm.worker().keep(promise);
        }
        Ok(())
    }

    fn mark(&self, activation: &mut Activation, index: usize) -> Result<()> {
        match activation.is_sent.get_mut(below(self.partitions, index)?) {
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

    fn post(&self, index: usize) -> Request {
        let Some((whole, pairing)) = &self.whole else { return Request::DONE };
        let data = match piece(&self.data, index, self.partitions) {
            Ok(data) => data,
            Err(error) => return self.comm.worker().with(|it| it.completed(error.into())),
        };
        let context = pairing.own_contexts().point_to_point();
        let envelope = Envelope { context, tag: index as Tag, ..whole.envelope };
        self.comm.worker().send(SendDescriptor { envelope, data, ..*whole }, Caller::Returns)
    }
}
