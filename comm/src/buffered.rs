//! Buffered sends.
//!
//! An attached buffer sets how many bytes may be in flight. The copies themselves are on the heap,
//! so that no order of completions can fragment the space.

use std::collections::{BTreeSet, VecDeque};
use std::sync::Arc;

use parking_lot::Mutex;
use weft_core::{Buffer, Caller, Promise, Request, Result, SendDescriptor, error};

use crate::{Comm, Runtime, Session};

/// An automatic buffer keeps this much memory for later copies.
const AUTOMATIC_SPARE_BYTES: usize = 64 << 20;

/// How many bytes buffered sends may hold at once.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum Capacity {
    /// At most this many bytes.
    Bytes(usize),
    /// As many bytes as the sends need: `MPI_BUFFER_AUTOMATIC`.
    Automatic,
}

/// The buffer for buffered sends of a communicator, a session or the process. It may have nothing attached.
#[derive(Default)]
pub struct SendBuffer(Mutex<State>);

#[derive(Default)]
struct State {
    /// The capacity, and the address that `detach` gives back.
    attached: Option<(Capacity, usize)>,
    held_bytes: usize,
    next_serial: u64,
    in_flight: BTreeSet<u64>,
    /// The pending flushes. Each completes once all messages before its serial have left.
    flushes: VecDeque<(u64, Promise)>,
    /// Memory that earlier copies have used. New memory would cost a fault for each page.
    spares: Vec<Vec<u8>>,
    spare_bytes: usize,
}

impl SendBuffer {
    /// Allows buffered sends. The `address` is only kept for [`detach`](Self::detach).
    pub fn attach(&self, capacity: Capacity, address: usize) -> Result<()> {
        let attached = &mut self.0.lock().attached;
        if attached.is_some() {
            return Err(error!(Buffer, "a buffer is already attached: detach it first"));
        }
        *attached = Some((capacity, address));
        Ok(())
    }

    /// Waits until the buffer's messages have left, and returns what was attached.
    pub fn detach(&self, runtime: &Runtime) -> Option<(Capacity, usize)> {
        _ = runtime.wait(self.flush(runtime));
        let state = &mut *self.0.lock();
        (state.spares, state.spare_bytes) = (Vec::new(), 0);
        state.attached.take()
    }

    /// A request that completes once the messages that are now in the buffer have left.
    pub fn flush(&self, runtime: &Runtime) -> Request {
        let state = &mut *self.0.lock();
        if state.in_flight.is_empty() {
            return Request::DONE;
        }
        let (request, promise) = runtime.worker.promise();
        state.flushes.push_back((state.next_serial, promise));
        request
    }

    fn is_attached(&self) -> bool {
        self.0.lock().attached.is_some()
    }

    fn has_room_for(&self, len: usize) -> bool {
        let state = self.0.lock();
        state.attached.is_some_and(|(capacity, _)| match capacity {
            Capacity::Bytes(bytes) => len <= bytes.saturating_sub(state.held_bytes),
            Capacity::Automatic => true,
        })
    }

    /// Reserves `len` bytes for a message, and returns the message's serial.
    fn reserve(&self, len: usize) -> Result<u64> {
        let state = &mut *self.0.lock();
        let (held, serial) = (state.held_bytes, state.next_serial);
        match state.attached {
            None => Err(error!(Buffer, "no buffer is attached: call MPI_Buffer_attach first")),
            Some((Capacity::Bytes(bytes), _)) if len > bytes.saturating_sub(held) => Err(error!(
                Buffer,
                "the message has {len} bytes, but {held} of the attached buffer's {bytes} are in \
                 use: attach a larger one"
            )),
            Some(_) => {
                (state.held_bytes, state.next_serial) = (held + len, serial + 1);
                state.in_flight.insert(serial);
                Ok(serial)
            }
        }
    }

    /// Memory for a copy of `len` bytes, which may be longer.
    fn room_for(&self, len: usize) -> Option<Vec<u8>> {
        let mut room = {
            let state = &mut *self.0.lock();
            state.spares.pop().inspect(|it| state.spare_bytes -= it.len()).unwrap_or_default()
        };
        if !(len..=2 * len).contains(&room.len()) {
            room = Vec::new();
            room.try_reserve_exact(len).ok()?;
            room.resize(len, 0);
        }
        Some(room)
    }

    fn keep_spare(&self, room: Vec<u8>) {
        let state = &mut *self.0.lock();
        let most = match state.attached {
            Some((Capacity::Bytes(bytes), _)) => bytes,
            Some((Capacity::Automatic, _)) => AUTOMATIC_SPARE_BYTES,
            None => 0,
        };
        if state.spare_bytes + room.len() <= most {
            state.spare_bytes += room.len();
            state.spares.push(room);
        }
    }

    fn release(&self, runtime: &Runtime, serial: u64, len: usize) {
        let state = &mut *self.0.lock();
        state.held_bytes -= len;
        state.in_flight.remove(&serial);
        let oldest = state.in_flight.first().copied().unwrap_or(u64::MAX);
        while let Some((_, promise)) = state.flushes.pop_front_if(|(end, _)| *end <= oldest) {
            runtime.worker.keep(promise);
        }
    }
}

impl Runtime {
    /// Allows buffered sends on every communicator.
    pub fn attach_buffer(&self, capacity: Capacity) -> Result<()> {
        self.send_buffer.attach(capacity, 0)
    }

    /// The process's buffer, which a send uses if neither its communicator nor its session has one attached.
    pub fn send_buffer(&self) -> &SendBuffer {
        &self.send_buffer
    }
}

impl Comm {
    /// The buffer for this communicator alone.
    pub fn send_buffer(&self) -> &SendBuffer {
        self.own_buffer().get_or_init(Arc::default)
    }

    pub(crate) fn send_buffered(&self, send: SendDescriptor) -> Result<()> {
        let len = send.data.len();
        let nearer = [self.own_buffer().get(), self.session().map(Session::send_buffer)];
        let attached = nearer.into_iter().flatten().find(|buffer| buffer.is_attached());
        let buffer = attached.unwrap_or(&self.runtime().send_buffer);
        // A message that leaves at once needs no copy, but must fit all the same.
        if buffer.has_room_for(len) && self.message_worker().with(|it| it.send_at_once(&send)) {
            return Ok(());
        }
        let (runtime, buffer) = (Arc::clone(self.runtime()), Arc::clone(buffer));

        let reserve = || {
            buffer.reserve(len).or_else(|_| {
                runtime.workers().iter().for_each(|worker| while worker.progress() {});
                buffer.reserve(len)
            })
        };
        let serial = reserve()?;
        let Some(mut copy) = buffer.room_for(len) else {
            buffer.release(&runtime, serial, len);
            return Err(error!(NoMem, "no memory is left to copy a message of {len} bytes"));
        };
        // SAFETY: the task below owns the copy until the send has completed.
        let data = unsafe { Buffer::from_raw(copy.as_mut_ptr(), len) };
        data.copy_across(&send.data).inspect_err(|_| buffer.release(&runtime, serial, len))?;
        let sending = self.message_worker().send(SendDescriptor { data, ..send }, Caller::Returns);
        self.runtime().detach(self.message_worker().spawn(async move {
            let completion = runtime.completion(sending).await;
            buffer.keep_spare(copy);
            buffer.release(&runtime, serial, len);
            completion
        }));
        Ok(())
    }
}
