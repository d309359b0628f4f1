//! Nonblocking operations on borrowed buffers.

use std::marker::PhantomData;

use crate::element::lend_mut;
use crate::request::Ledger;
use crate::{
    Communicator, Destination, Elements, Fillable, Received, Request, Result, Sendable, Source,
    Status,
};

/// Starts operations whose buffers stay borrowed until the scope ends. See [`Communicator::scope`].
pub struct Scope<'env> {
    pub(crate) comm: &'env Communicator,
    pub(crate) ledger: Ledger,
    /// Keeps `'env` from shrinking to something that ends inside the scope.
    env: PhantomData<&'env mut &'env ()>,
}

impl Communicator {
    /// Runs `body`, and then waits for every operation that it started and did not wait for.
    /// If `body` fails or panics, those operations are cancelled first.
    ///
    /// ```
    /// # weft::with_ranks(3, |world| {
    /// let (edge, mut halo) = ([world.rank(); 4], [0; 4]);
    /// world.scope(|scope| {
    ///     scope.irecv(world.prev_rank(), &mut halo)?;
    ///     scope.isend(world.next_rank(), &edge)?;
    ///     Ok(())
    /// })?;
    /// assert_eq!(halo, [world.prev_rank(); 4]);
    /// # Ok(()) })?;
    /// # Ok::<(), weft::Error>(())
    /// ```
    ///
    /// A buffer cannot be touched while it may be in flight:
    ///
    /// ```compile_fail,E0506
    /// # let world = weft::init().unwrap();
    /// let mut value = 0;
    /// world.scope(|scope| {
    ///     std::mem::forget(scope.irecv(0, &mut value)?);
    ///     value = 1;
    ///     Ok(())
    /// });
    /// ```
    ///
    /// Nor can it end before the scope does:
    ///
    /// ```compile_fail,E0597
    /// # let world = weft::init().unwrap();
    /// world.scope(|scope| {
    ///     let short_lived = vec![1, 2, 3];
    ///     scope.isend(0, &short_lived)?;
    ///     Ok(())
    /// });
    /// ```
    pub fn scope<'env, T>(&'env self, body: impl FnOnce(&Scope<'env>) -> Result<T>) -> Result<T> {
        let scope = Scope { comm: self, ledger: Ledger::default(), env: PhantomData };
        let value = body(&scope)?;
        let capacity = scope.ledger.borrow().capacity();
        for index in 0..capacity {
            let Some(started) = scope.ledger.borrow_mut().try_remove(index) else { continue };
            self.call("scope", || self.runtime().wait(started).result())?;
        }
        Ok(value)
    }
}

impl<'env> Scope<'env> {
    /// Starts to send `data`.
    pub fn isend(
        &self,
        to: impl Into<Destination>,
        data: &'env (impl Sendable + ?Sized),
    ) -> Result<Request<'_, ()>> {
        // SAFETY: the borrow outlasts the scope, which outlasts the send.
        let started = self.comm.start_send(to.into(), &unsafe { data.lend() })?;
        Ok(Request::scoped((self.comm, &self.ledger), "isend", started, (), |(), _| {}))
    }

    /// Starts to receive into the start of `buffer`. The request gives back the part that is filled.
    pub fn irecv<B: Elements + ?Sized>(
        &self,
        from: impl Into<Source>,
        buffer: &'env mut B,
    ) -> Result<Request<'_, Received<&'env mut [B::Element]>>> {
        let elements = buffer.as_elements_mut();
        // SAFETY: the borrow outlasts the scope, and the request holds it until the receive ends.
        let started = self.comm.start_recv(from.into(), &unsafe { lend_mut(elements) })?;
        let output = Received::awaited(elements);
        Ok(Request::scoped((self.comm, &self.ledger), "irecv", started, output, |it, status| {
            it.data = &mut std::mem::take(&mut it.data)[..status.count::<B::Element>()];
            it.status = status;
        }))
    }

    /// As [`irecv`](Self::irecv), for a [`View`](crate::View) too. The request gives the status.
    pub fn irecv_into(
        &self,
        from: impl Into<Source>,
        buffer: &'env mut (impl Fillable + ?Sized),
    ) -> Result<Request<'_, Status>> {
        // SAFETY: the borrow outlasts the scope, which outlasts the receive.
        let started = self.comm.start_recv(from.into(), &unsafe { buffer.lend_mut() })?;
        let (ledger, unknown) = ((self.comm, &self.ledger), Status(weft_comm::Status::EMPTY));
        Ok(Request::scoped(ledger, "irecv_into", started, unknown, |it, status| *it = status))
    }
}

/// Anything is left here only if the scope is ending early.
impl Drop for Scope<'_> {
    fn drop(&mut self) {
        let (runtime, ledger) = (self.comm.runtime(), self.ledger.get_mut());
        ledger.iter().for_each(|(_, started)| runtime.cancel(started));
        ledger.drain().for_each(|started| _ = runtime.call("scope", || runtime.wait(started)));
    }
}
