//! Nonblocking operations on borrowed buffers.

use std::marker::PhantomData;
use std::{ptr, slice};

use crate::element::lend;
use crate::request::ScopeRequests;
use crate::{
    Communicator, Destination, Element, Elements, Error, Fillable, Received, Request, Result,
    Sendable, Source, Status,
};

/// Starts operations whose buffers stay borrowed until the scope ends. See [`Communicator::scope`].
pub struct Scope<'env> {
    pub(crate) comm: &'env Communicator,
    pub(crate) requests: ScopeRequests,
    /// Keeps `'env` from shrinking to something that ends inside the scope.
    env: PhantomData<&'env mut &'env ()>,
}

impl Communicator {
    /// Runs `body`, and then waits for every operation that it started and did not wait for.
    /// If `body` fails or panics, those operations are cancelled first, and their receives leave their
    /// messages for later ones. For errors of your own inside `body`, use [`try_scope`](Self::try_scope).
    ///
    /// ```
    /// # weft::with_ranks(3, |world| {
    /// let (edge, mut halo) = ([world.rank(); 4], [0; 4]);
    /// world.scope(|scope| {
    ///     _ = scope.irecv(world.prev_rank(), &mut halo)?;
    ///     _ = scope.isend(world.next_rank(), &edge)?;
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
    ///     _ = scope.isend(0, &short_lived)?;
    ///     Ok(())
    /// });
    /// ```
    pub fn scope<'env, T>(&'env self, body: impl FnOnce(&Scope<'env>) -> Result<T>) -> Result<T> {
        self.try_scope(body)
    }

    /// As [`scope`](Self::scope), for a `body` with an error type of its own.
    ///
    /// ```
    /// fn send_text(world: &weft::Comm, text: &str) -> Result<u32, Box<dyn std::error::Error>> {
    ///     world.try_scope(|scope| {
    ///         _ = scope.isend(None, text.as_bytes())?;
    ///         Ok(text.parse()?)
    ///     })
    /// }
    /// # assert!(send_text(&weft::init().unwrap(), "many").is_err());
    /// ```
    pub fn try_scope<'env, T, E: From<Error>>(
        &'env self,
        body: impl FnOnce(&Scope<'env>) -> Result<T, E>,
    ) -> Result<T, E> {
        let mut scope = Scope { comm: self, requests: ScopeRequests::default(), env: PhantomData };
        let value = body(&scope)?;
        for index in 0..scope.requests.get_mut().capacity() {
            let Some(mut started) = scope.requests.get_mut().try_remove(index) else { continue };
            self.call("scope", || started.wait(self.runtime()).result())?;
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
        Ok(Request::scoped((self.comm, &self.requests), "isend", started, |_, _| ()))
    }

    /// Starts to receive into the start of `buffer`. The request gives back the part that is filled.
    pub fn irecv<B: Elements + ?Sized>(
        &self,
        from: impl Into<Source>,
        buffer: &'env mut B,
    ) -> Result<Request<'_, Received<&'env mut [B::Element]>>> {
        let elements = ptr::from_mut(buffer.as_elements_mut());
        // SAFETY: the borrow outlasts the scope, and only this pointer is kept of it.
        let started = self.comm.start_recv(from.into(), unsafe { lend(elements) })?;
        let (scope, elements) = ((self.comm, &self.requests), elements as *mut [()]);
        // SAFETY: they are elements of that type, and borrowed for that long.
        Ok(unsafe { Request::scoped_over(scope, "irecv", started, elements, filled::<B::Element>) })
    }

    /// As [`irecv`](Self::irecv), for a [`View`](crate::View) too. The request gives the status.
    pub fn irecv_into(
        &self,
        from: impl Into<Source>,
        buffer: &'env mut (impl Fillable + ?Sized),
    ) -> Result<Request<'_, Status>> {
        // SAFETY: the borrow outlasts the scope, which outlasts the receive.
        let started = self.comm.start_recv(from.into(), unsafe { buffer.lend_mut() })?;
        let finish = |_, status: Option<_>| status.unwrap_or(Status(weft_comm::Status::EMPTY));
        Ok(Request::scoped((self.comm, &self.requests), "irecv_into", started, finish))
    }
}

/// What a receive has filled of `buffer`, or all of it if the receive was cancelled.
///
/// # Safety
/// `buffer` is a slice of `T` that nothing else uses during `'env`.
unsafe fn filled<'env, T: Element>(
    buffer: *mut [()],
    status: Option<Status>,
) -> Received<&'env mut [T]> {
    // SAFETY: the caller makes that promise.
    let data = unsafe { slice::from_raw_parts_mut(buffer.cast(), buffer.len()) };
    match status {
        Some(status) => Received { data: &mut data[..status.count::<T>()], status },
        None => Received::awaited(data),
    }
}

/// A request is left here only if the scope is ending early, by an error or a panic.
impl Drop for Scope<'_> {
    fn drop(&mut self) {
        let (runtime, requests) = (self.comm.runtime(), self.requests.get_mut());
        requests.iter().for_each(|(_, started)| runtime.cancel(&started.request));
        for send in requests.drain().filter_map(|started| started.unreceive(self.comm)) {
            _ = runtime.call("scope", || runtime.wait(send));
        }
    }
}
