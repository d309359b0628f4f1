//! Partitioned sends and receives.
//!
//! A send and the receive that it pairs with have contexts of their own. Each of the sender's partitions is an
//! ordinary message there, tagged with its index. The receiver may have a different number of partitions, so the
//! send first announces its own number.

mod pairing;
mod receive;
mod send;

use std::sync::Arc;

use weft_core::{Buffer, Data, Rank, Result, Tag, error};

pub(crate) use self::pairing::Pairings;
use self::receive::Receiver;
use self::send::Sender;
use crate::{Comm, Persistent};

/// The partitions of a send or of a receive. Clones refer to the same operation.
#[derive(Clone)]
pub struct Partitions(Side);

#[derive(Clone)]
enum Side {
    Send(Arc<Sender>),
    Receive(Arc<Receiver>),
}

impl Partitions {
    /// Sends these partitions of an active send. If any index is wrong, no partition is sent.
    pub fn send(&self, indices: &[usize]) -> Result<()> {
        match &self.0 {
            Side::Send(sender) => sender.send(indices),
            Side::Receive(_) => Err(error!(Request, "the request receives: pass one that sends")),
        }
    }

    /// Whether a partition of a receive is in its buffer. This makes progress once.
    pub fn has_arrived(&self, index: usize) -> Result<bool> {
        match &self.0 {
            Side::Receive(receiver) => receiver.has_arrived(self.check(index)?),
            Side::Send(_) => Err(error!(Request, "the request sends: pass one that receives")),
        }
    }

    /// Fails unless there is a partition `index`.
    pub fn check(&self, index: usize) -> Result<usize> {
        match &self.0 {
            Side::Send(sender) => below(sender.partitions, index),
            Side::Receive(receiver) => below(receiver.partitions, index),
        }
    }
}

fn below(partitions: usize, index: usize) -> Result<usize> {
    let absent = || error!(Arg, "there is no partition {index}: use one below {partitions}");
    (index < partitions).then_some(index).ok_or_else(absent)
}

impl Comm {
    /// A send of `data` in equal `partitions`. There must be no more partitions than tags.
    pub fn psend_init(
        &self,
        (data, partitions): (Data, usize),
        to: Rank,
        tag: Tag,
    ) -> Result<Persistent> {
        let sender = Arc::new(Sender::new(self, data, partitions, to, tag)?);
        let side = Side::Send(Arc::clone(&sender));
        Ok(Persistent::new(move || Ok(sender.start())).with_partitions(Partitions(side)))
    }

    /// A receive into `data` in equal `partitions`. It takes no wildcard.
    pub fn precv_init(
        &self,
        (data, partitions): (Data, usize),
        from: Rank,
        tag: Tag,
    ) -> Result<Persistent> {
        let receiver = Arc::new(Receiver::new(self, data, partitions, from, tag)?);
        let side = Side::Receive(Arc::clone(&receiver));
        Ok(Persistent::new(move || Ok(receiver.start())).with_partitions(Partitions(side)))
    }
}

/// Part `index` of `parts` equal parts of `data`. Hosts whose types differ in size cut at the same values.
fn piece(data: &Data, index: usize, parts: usize) -> Result<Buffer> {
    let canonical =
        |index| (data.canonical_bytes() as u128 * index as u128 / parts as u128) as usize;
    let bytes = data.local_offset(canonical(index))..data.local_offset(canonical(index + 1));
    Ok(data.located()?.slice(bytes))
}
