//! Buffered sends.
//!
//! An attached buffer sets how many bytes may be in flight. The copies themselves are on the heap,
//! so that no order of completions can fragment the space.

use std::sync::Arc;
use std::sync::atomic::AtomicUsize;
use std::sync::atomic::Ordering::Relaxed;

use parking_lot::Mutex;
use weft_core::{Buffer, Dispatch, Result, error};

use crate::Runtime;

/// How many bytes buffered sends may hold at once.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum Capacity {
    /// This many.
    Bytes(usize),
    /// As many as they need.
    Automatic,
}

#[derive(Default)]
pub(crate) struct SendBuffer {
    capacity: Mutex<Option<Capacity>>,
    held_bytes: AtomicUsize,
    held_messages: AtomicUsize,
}

impl Runtime {
    /// Allows buffered sends.
    pub fn attach_buffer(&self, capacity: Capacity) -> Result<()> {
        let mut attached = self.send_buffer.capacity.lock();
        if attached.is_some() {
            return Err(error!(Buffer, "a buffer is already attached: detach it first"));
        }
        *attached = Some(capacity);
        Ok(())
    }

    /// Waits until every buffered message has left, and returns what was attached.
    pub fn detach_buffer(&self) -> Option<Capacity> {
        self.endpoint
            .wait_until(|_| (self.send_buffer.held_messages.load(Relaxed) == 0).then_some(()));
        self.send_buffer.capacity.lock().take()
    }

    pub(crate) fn send_buffered(self: &Arc<Self>, dispatch: Dispatch) -> Result<()> {
        let len = dispatch.data.len();
        let mut copy = Vec::new();
        copy.try_reserve_exact(len)
            .map_err(|_| error!(NoMem, "no memory is left to copy a message of {len} bytes"))?;
        self.send_buffer.reserve(len).or_else(|_| {
            while self.endpoint.progress() {}
            self.send_buffer.reserve(len)
        })?;
        copy.resize(len, 0);
        dispatch.data.read(0, &mut copy);
        // SAFETY: the task below owns the copy until the send has completed.
        let data = unsafe { Buffer::from_raw(copy.as_ptr(), len) };
        let sending = self.endpoint.with(|engine| engine.send(Dispatch { data, ..dispatch }));
        let runtime = Arc::clone(self);
        self.detach(self.endpoint.spawn(async move {
            let completion = runtime.endpoint.completion(sending).await;
            runtime.send_buffer.held_bytes.fetch_sub(copy.len(), Relaxed);
            runtime.send_buffer.held_messages.fetch_sub(1, Relaxed);
            completion
        }));
        Ok(())
    }
}

impl SendBuffer {
    fn reserve(&self, len: usize) -> Result<()> {
        let capacity = self.capacity.lock();
        let held = self.held_bytes.load(Relaxed);
        match *capacity {
            None => Err(error!(Buffer, "no buffer is attached: call MPI_Buffer_attach first")),
            Some(Capacity::Bytes(bytes)) if len > bytes.saturating_sub(held) => Err(error!(
                Buffer,
                "the message has {len} bytes, but {held} of the attached buffer's {bytes} are in \
                 use: attach a larger one"
            )),
            Some(_) => {
                self.held_bytes.fetch_add(len, Relaxed);
                self.held_messages.fetch_add(1, Relaxed);
                Ok(())
            }
        }
    }
}
