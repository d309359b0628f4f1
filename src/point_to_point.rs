//! Sends and receives.

use std::sync::Arc;

use weft_comm::{Data, Rank, Tag};

use crate::element::{Room, hash_of, lend, lend_vec, message_bytes, units_in};
use crate::request::Started;
use crate::{
    Buffered, Cancellation, Communicator, Destination, Element, Elements, Fillable, Receivable,
    Received, Request, Result, Sendable, Source, Status,
};

impl Communicator {
    /// Sends `data`, and returns once it may be changed again.
    ///
    /// ```
    /// # use weft::{Any, Synchronous};
    /// # weft::with_ranks(2, |world| {
    /// if world.rank() == 0 {
    ///     world.send(1, &[1.0, 2.0, 3.0])?;
    ///     world.send(Synchronous((1, 7)), &42_u32)?;
    /// } else {
    ///     assert_eq!(world.recv::<Vec<f64>>(0)?, [1.0, 2.0, 3.0]);
    ///     assert_eq!(world.recv::<u32>((Any, 7))?, 42);
    /// }
    /// # Ok(()) })?;
    /// # Ok::<(), weft::Error>(())
    /// ```
    #[inline]
    pub fn send(&self, to: impl Into<Destination>, data: &(impl Sendable + ?Sized)) -> Result<()> {
        // SAFETY: the send ends before the borrow does.
        self.send_lent(to.into(), &unsafe { data.lend() })
    }

    fn send_lent(&self, to: Destination, data: &Data) -> Result<()> {
        self.call("send", || {
            let (to, tag, mode) = to.resolve()?;
            self.inner.send(data, to, tag, mode)
        })
    }

    /// Receives one element, or a vector of as many as were sent.
    ///
    /// A message of another element type is an error, and stays for a later receive.
    pub fn recv<R: Receivable>(&self, from: impl Into<Source>) -> Result<R> {
        self.recv_with_status(from).map(|(value, _)| value)
    }

    /// As [`recv`](Self::recv), and says where the message came from.
    ///
    /// ```
    /// # weft::with_ranks(3, |world| {
    /// if world.rank() == 0 {
    ///     for _ in 1..world.size() {
    ///         let (square, status) = world.recv_with_status::<usize>(weft::Any)?;
    ///         assert_eq!(status.source(), Some(square.isqrt()));
    ///     }
    /// } else {
    ///     world.send(0, &world.rank().pow(2))?;
    /// }
    /// # Ok(()) })?;
    /// # Ok::<(), weft::Error>(())
    /// ```
    pub fn recv_with_status<R: Receivable>(&self, from: impl Into<Source>) -> Result<(R, Status)> {
        self.call("recv", || {
            let (from, tag) = from.into().resolve()?;
            let element = hash_of::<<R::Room as Elements>::Element>();
            let (room, status) = match self.recv_at_once((from, tag))? {
                Some(received) => received,
                None => self.receive_whole(self.inner.mprobe(from, tag, element)?)?,
            };
            Ok((R::from_room(room), status))
        })
    }

    /// The fast path, for a short message that is soon there and is an `R`. Any other stays for a matched probe.
    fn recv_at_once<R: Room>(&self, from: (Rank, Tag)) -> Result<Option<(R, Status)>> {
        // These may be a user's code, which must not run inside the engine.
        let (datatype, element_bytes) = (R::Element::datatype(), message_bytes::<R::Element>());
        let mut value = None;
        let status = self.inner.try_recv(from, hash_of::<R::Element>(), &mut |bytes| {
            let count =
                bytes.checked_div(element_bytes).filter(|it| it * element_bytes == bytes)?;
            let elements = value.insert(R::with_count(count).ok()?).as_elements_mut();
            let (start, units) = (elements.as_mut_ptr(), elements.len() * units_in::<R::Element>());
            // SAFETY: `value` has those elements, and the receive ends before it moves.
            Some(unsafe { Data::from_raw(start.cast(), units, datatype.clone()) }.ok()?.buffer())
        })?;
        Ok(value.zip(status.map(Status)))
    }

    /// Receives into the start of `buffer`. A longer message fills it, and is an error.
    #[inline]
    pub fn recv_into(
        &self,
        from: impl Into<Source>,
        buffer: &mut (impl Fillable + ?Sized),
    ) -> Result<Status> {
        // SAFETY: the receive ends before the borrow does.
        self.recv_lent(from.into(), &unsafe { buffer.lend_mut() })
    }

    fn recv_lent(&self, from: Source, data: &Data) -> Result<Status> {
        self.call("recv_into", || {
            let (from, tag) = from.resolve()?;
            self.inner.recv(data, from, tag).result().map(Status)
        })
    }

    /// Sends and receives at the same time, so that ranks in a ring do not wait for each other.
    ///
    /// ```
    /// # weft::with_ranks(3, |world| {
    /// let got: usize = world.send_recv(world.next_rank(), &world.rank(), world.prev_rank())?;
    /// assert_eq!(got, world.prev_rank());
    /// # Ok(()) })?;
    /// # Ok::<(), weft::Error>(())
    /// ```
    pub fn send_recv<R: Receivable>(
        &self,
        to: impl Into<Destination>,
        data: &(impl Sendable + ?Sized),
        from: impl Into<Source>,
    ) -> Result<R> {
        self.call("send_recv", || self.while_sending(to, data, from.into(), |from| self.recv(from)))
    }

    /// Sends `data`, and replaces it with what is received.
    pub fn send_recv_replace(
        &self,
        to: impl Into<Destination>,
        data: &mut (impl Elements + ?Sized),
        from: impl Into<Source>,
    ) -> Result<Status> {
        let outgoing = data.as_elements().to_vec();
        self.call("send_recv_replace", || {
            self.while_sending(to, &outgoing, from.into(), |from| self.recv_into(from, data))
        })
    }

    /// Runs `receive` while `data` is sent. Nothing leaves unless `from` is good.
    fn while_sending<R>(
        &self,
        to: impl Into<Destination>,
        data: &(impl Sendable + ?Sized),
        from: Source,
        receive: impl FnOnce(Source) -> Result<R>,
    ) -> Result<R> {
        from.resolve().and_then(|(from, tag)| self.inner.check_source(from, tag))?;
        let to = to.into();
        self.scope(|scope| {
            let (sending, received) = (scope.isend(to, data)?, receive(from));
            // The peer's receive may have failed too, so the send cannot be waited for.
            if received.is_err() && sending.cancel() == Ok(Cancellation::Cancelled(())) {
                self.send(Buffered(to), data)?;
            }
            received
        })
    }

    /// Starts to send `data`, which the request gives back. To send borrowed data, use a
    /// [`scope`](Self::scope).
    pub fn isend<T: Element>(
        &self,
        to: impl Into<Destination>,
        data: Vec<T>,
    ) -> Result<Request<'_, Vec<T>>> {
        // SAFETY: a vector's elements do not move with it, and the request keeps it to the end.
        let started = self.start_send(to.into(), &unsafe { lend(data.as_slice()) })?;
        Ok(Request::owning(self, "isend", started, data, |_, _| {}))
    }

    /// As [`isend`](Self::isend), for data that other sends or threads may share.
    pub fn isend_shared<T: Element>(
        &self,
        to: impl Into<Destination>,
        data: Arc<[T]>,
    ) -> Result<Request<'_, Arc<[T]>>> {
        // SAFETY: the request keeps a share to the end, so nothing frees or writes the elements.
        let started = self.start_send(to.into(), &unsafe { lend(&*data) })?;
        Ok(Request::owning(self, "isend_shared", started, data, |_, _| {}))
    }

    /// Starts to receive up to as many elements as `buffer` has. The request gives it back.
    ///
    /// ```
    /// # weft::with_ranks(2, |world| {
    /// let other = 1 - world.rank();
    /// let receiving = world.irecv(other, vec![0_u8; 100])?;
    /// let sending = world.isend(other, b"hello".to_vec())?;
    /// assert_eq!(receiving.wait()?.data, b"hello");
    /// assert_eq!(sending.wait()?, b"hello");
    /// # Ok(()) })?;
    /// # Ok::<(), weft::Error>(())
    /// ```
    pub fn irecv<T: Element>(
        &self,
        from: impl Into<Source>,
        mut buffer: Vec<T>,
    ) -> Result<Request<'_, Received<Vec<T>>>> {
        // SAFETY: a vector's elements do not move with it, and the request keeps it to the end.
        let started = self.start_recv(from.into(), unsafe { lend_vec(&mut buffer) })?;
        Ok(Request::owning(self, "irecv", started, Received::awaited(buffer), |it, status| {
            it.data.truncate(status.count::<T>());
            it.status = status;
        }))
    }

    pub(crate) fn start_send(&self, to: Destination, data: &Data) -> Result<Started> {
        self.call("isend", || {
            let (to, tag, mode) = to.resolve()?;
            Started::send(self, data, (to, tag), mode)
        })
    }

    pub(crate) fn start_recv(&self, from: Source, data: Data) -> Result<Started> {
        self.call("irecv", || {
            let (from, tag) = from.resolve()?;
            Started::receive(self, data, (from, tag))
        })
    }
}
