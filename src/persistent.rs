//! Operations that are set up once and started many times.

use weft_comm::Data;

use crate::element::lend_vec;
use crate::request::ReceiveUndo;
use crate::{Communicator, Destination, Element, Result, Source, Status};

/// An operation with a buffer of its own, which can be started again each time that it has ended.
///
/// Dropping it while it is active is like dropping a [`Request`](crate::Request): a receive leaves its message
/// for a later one, and a send or a collective goes on to its end.
///
/// ```
/// # weft::with_ranks(2, |world| {
/// let mut send = world.send_init(world.next_rank(), vec![0])?;
/// let mut receive = world.recv_init(world.prev_rank(), vec![0])?;
/// for step in 0..10 {
///     send.data_mut()?[0] = step;
///     receive.start()?;
///     send.start()?;
///     receive.wait()?;
///     send.wait()?;
///     assert_eq!(receive.result()?, [step]);
/// }
/// # Ok(()) })?;
/// # Ok::<(), weft::Error>(())
/// ```
#[must_use = "start it"]
pub struct Persistent<T: Element> {
    comm: Communicator,
    operation: weft_comm::Persistent,
    buffer: Vec<T>,
    /// The result is the start of the buffer, and the input is its end. Either may be the whole buffer.
    result_len: usize,
    data_start: usize,
    /// Present if the operation is a receive.
    undo: Option<ReceiveUndo>,
}

impl Communicator {
    /// Sets up a send of `data`.
    pub fn send_init<T: Element>(
        &self,
        to: impl Into<Destination>,
        data: Vec<T>,
    ) -> Result<Persistent<T>> {
        self.persistent("send_init", data, |data| {
            let (to, tag, mode) = to.into().resolve()?;
            self.inner.send_init(data, to, tag, mode)
        })
    }

    /// Sets up a receive into `buffer`.
    pub fn recv_init<T: Element>(
        &self,
        from: impl Into<Source>,
        buffer: Vec<T>,
    ) -> Result<Persistent<T>> {
        let mut received = None;
        let mut persistent = self.persistent("recv_init", buffer, |data| {
            let (from, tag) = from.into().resolve()?;
            self.inner.recv_init(received.insert(data).clone(), from, tag)
        })?;
        persistent.undo = received.map(|buffer| ReceiveUndo { buffer, serial: 0 });
        Ok(persistent)
    }

    fn persistent<T: Element>(
        &self,
        call: &'static str,
        mut buffer: Vec<T>,
        set_up: impl FnOnce(Data) -> Result<weft_comm::Persistent>,
    ) -> Result<Persistent<T>> {
        // SAFETY: a vector's elements do not move with it, and `Persistent` lets no one reach them
        // while it is active, nor frees them.
        let data = unsafe { lend_vec(&mut buffer) };
        let operation = self.call(call, || set_up(data))?;
        let len = buffer.len();
        Ok(Persistent::new(self, operation, buffer, len, 0))
    }
}

impl<T: Element> Persistent<T> {
    pub(crate) fn new(
        comm: &Communicator,
        operation: weft_comm::Persistent,
        buffer: Vec<T>,
        result_len: usize,
        data_start: usize,
    ) -> Self {
        Self { comm: comm.clone(), operation, buffer, result_len, data_start, undo: None }
    }

    /// Starts the operation.
    pub fn start(&mut self) -> Result<()> {
        self.comm.call("start", || self.operation.start())?;
        self.undo.iter_mut().for_each(|undo| undo.serial = self.comm.next_receive());
        Ok(())
    }

    /// Waits for the last start to end, if it has not been waited for.
    pub fn wait(&mut self) -> Result<Status> {
        self.comm.call("wait", || self.operation.wait(self.comm.runtime()).result().map(Status))
    }

    /// As [`wait`](Self::wait), for `.await`. If the future is dropped, the operation stays active.
    pub async fn ended(&mut self) -> Result<Status> {
        if let Some(request) = self.operation.active() {
            let (runtime, mut awaiter) = (self.comm.inner.runtime(), weft_comm::Awaiter::default());
            std::future::poll_fn(|context| awaiter.poll(runtime, request, context)).await?;
        }
        self.wait()
    }

    /// Whether [`wait`](Self::wait) would return at once. It advances all operations.
    pub fn is_ready(&self) -> bool {
        let has_ended = |started| {
            self.comm
                .runtime()
                .test(weft_comm::WorkerSet::of(started), |all| all.has_ended(started).then_some(()))
        };
        self.operation.active().is_none_or(|started| has_ended(started).is_some())
    }

    /// What a receive or a collective has given. Fails between a start and its wait.
    pub fn result(&self) -> Result<&[T]> {
        self.check_idle("result")?;
        Ok(&self.buffer[..self.result_len])
    }

    /// The buffer, or a collective's input. Fails between a start and its wait.
    pub fn data(&self) -> Result<&[T]> {
        self.check_idle("data")?;
        Ok(&self.buffer[self.data_start..])
    }

    /// As [`data`](Self::data), to change. Fails between a start and its wait.
    pub fn data_mut(&mut self) -> Result<&mut [T]> {
        self.check_idle("data_mut")?;
        Ok(&mut self.buffer[self.data_start..])
    }

    fn check_idle(&self, call: &'static str) -> Result<()> {
        self.comm.call(call, || self.operation.require_inactive())
    }
}

impl<T: Element> Drop for Persistent<T> {
    fn drop(&mut self) {
        let Some(request) = self.operation.take_active() else { return };
        match &self.undo {
            Some(undo) => undo.run(&self.comm, request),
            None => self.comm.inner.detach_with(request, std::mem::take(&mut self.buffer)),
        }
    }
}
