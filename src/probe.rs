//! Looking at messages before receiving them.

use weft_comm::{TypeHash, error};

use crate::element::{Room, hash_of, lend_mut, message_bytes};
use crate::{Communicator, Receivable, Result, Source, Status};

/// A message that [`Communicator::claim`] has taken, so that no other receive, in any thread, can get it.
///
/// Dropping it returns it to its place.
#[must_use = "receive the message"]
pub struct Message<'a> {
    comm: &'a Communicator,
    inner: weft_comm::ProbedMessage,
}

impl Message<'_> {
    /// Its sender, tag and length.
    pub fn status(&self) -> Status {
        Status(self.inner.status())
    }

    /// Receives it.
    pub fn recv<R: Receivable>(mut self) -> Result<R> {
        let message = self.take();
        self.comm.call("recv", || Ok(R::from_room(self.comm.receive_whole(message)?.0)))
    }

    fn take(&mut self) -> weft_comm::ProbedMessage {
        std::mem::replace(&mut self.inner, weft_comm::ProbedMessage::FROM_NOBODY)
    }
}

impl Drop for Message<'_> {
    fn drop(&mut self) {
        self.comm.runtime().put_back(self.take());
    }
}

impl Communicator {
    /// Waits for a message, and describes it without receiving it.
    pub fn probe(&self, from: impl Into<Source>) -> Result<Status> {
        self.call("probe", || {
            let (from, tag) = from.into().resolve()?;
            self.inner.probe(from, tag).map(Status)
        })
    }

    /// As [`probe`](Self::probe), but does not wait.
    pub fn try_probe(&self, from: impl Into<Source>) -> Result<Option<Status>> {
        self.call("try_probe", || {
            let (from, tag) = from.into().resolve()?;
            Ok(self.inner.iprobe(from, tag)?.map(Status))
        })
    }

    /// Waits for a message, and takes it out of matching: MPI's matched probe.
    ///
    /// ```
    /// # weft::with_ranks(2, |world| {
    /// if world.rank() == 0 {
    ///     world.send((1, 7), &[0.5_f32; 3])?;
    /// } else {
    ///     let message = world.claim((weft::Any, weft::Any))?;
    ///     assert_eq!((message.status().tag(), message.status().count::<f32>()), (7, 3));
    ///     assert_eq!(message.recv::<Vec<f32>>()?, [0.5; 3]);
    /// }
    /// # Ok(()) })?;
    /// # Ok::<(), weft::Error>(())
    /// ```
    pub fn claim(&self, from: impl Into<Source>) -> Result<Message<'_>> {
        self.call("claim", || {
            let (from, tag) = from.into().resolve()?;
            Ok(Message { comm: self, inner: self.inner.mprobe(from, tag, TypeHash::UNTYPED)? })
        })
    }

    /// As [`claim`](Self::claim), but does not wait.
    pub fn try_claim(&self, from: impl Into<Source>) -> Result<Option<Message<'_>>> {
        self.call("try_claim", || {
            let (from, tag) = from.into().resolve()?;
            let found = self.inner.improbe(from, tag, TypeHash::UNTYPED)?;
            Ok(found.map(|inner| Message { comm: self, inner }))
        })
    }

    pub(crate) fn receive_whole<R: Room>(
        &self,
        message: weft_comm::ProbedMessage,
    ) -> Result<(R, Status)> {
        let runtime = self.runtime();
        match room_for::<R>(&message) {
            Ok(mut value) => {
                // SAFETY: the receive ends before `value` moves.
                let data = unsafe { lend_mut(value.as_elements_mut()) };
                let status = runtime.mrecv(message, &data).result()?;
                Ok((value, Status(status)))
            }
            Err(error) => {
                runtime.put_back(message);
                Err(error)
            }
        }
    }
}

fn room_for<R: Room>(message: &weft_comm::ProbedMessage) -> Result<R> {
    message.check_element(hash_of::<R::Element>())?;
    let (bytes, element_bytes) = (message.status().length.bytes(), message_bytes::<R::Element>());
    if !bytes.is_multiple_of(element_bytes) {
        return Err(error!(
            Type,
            "the message has {bytes} bytes, which are not whole elements of {}: it is kept, so \
             receive it with the type that was sent",
            std::any::type_name::<R::Element>()
        ));
    }
    R::with_count(Status(message.status()).count::<R::Element>())
}
