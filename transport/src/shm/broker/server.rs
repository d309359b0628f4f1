//! The thread that answers requests for files, so that a peer need not wait for this rank's next MPI call.

use std::io::{self, Write};
use std::os::fd::{AsFd, OwnedFd};
use std::sync::Arc;
use std::thread::{self, JoinHandle};
use std::{mem, ptr};

use rustix::event::{EventfdFlags, PollFd, PollFlags, eventfd, poll};

use super::{
    BrokerSocket, DENIED, GRANTED, REQUEST_BYTES, SEND_FILE, TRY_AGAIN, WRITE_BYTE, receive, send,
};

const STACK_BYTES: usize = 128 << 10;

/// The running thread. Dropping this value stops the thread and joins it.
pub struct BrokerThread {
    stop: Arc<OwnedFd>,
    thread: Option<JoinHandle<()>>,
}

impl BrokerThread {
    pub(super) fn start(socket: Arc<BrokerSocket>) -> io::Result<Self> {
        let stop = Arc::new(eventfd(0, EventfdFlags::CLOEXEC)?);
        let stopped = Arc::clone(&stop);
        let builder = thread::Builder::new().name("weft-shm".into()).stack_size(STACK_BYTES);
        let thread = with_signals_blocked(|| builder.spawn(move || serve(&socket, &stopped)))?;
        Ok(Self { stop, thread: Some(thread) })
    }
}

impl Drop for BrokerThread {
    fn drop(&mut self) {
        _ = rustix::io::write(&self.stop, &1_u64.to_ne_bytes());
        _ = self.thread.take().map(JoinHandle::join);
    }
}

fn serve(socket: &BrokerSocket, stop: &OwnedFd) {
    loop {
        let mut sources = [stop, &socket.descriptor].map(|it| PollFd::new(it, PollFlags::IN));
        _ = poll(&mut sources, None);
        if !sources[0].revents().is_empty() {
            return;
        }
        let mut request = [0; REQUEST_BYTES];
        let Ok((REQUEST_BYTES, reply)) = receive(&socket.descriptor, &mut request) else {
            continue;
        };
        let [kind, password @ ..] = request;
        let file = socket.exports.lock().get(&password).cloned();
        match (kind, file, reply) {
            (WRITE_BYTE, Some(pipe), _) => _ = (&*pipe).write(&[0]),
            (SEND_FILE, Some(file), Some(reply)) => {
                _ = send(&reply, None, &[GRANTED], Some(file.as_fd()))
                    .or_else(|_| send(&reply, None, &[TRY_AGAIN], None));
            }
            (SEND_FILE, None, Some(reply)) => _ = send(&reply, None, &[DENIED], None),
            _ => {}
        }
    }
}

/// A thread that `start` makes inherits the mask, and so never takes a signal that is meant for the program.
fn with_signals_blocked<T>(start: impl FnOnce() -> T) -> T {
    // SAFETY: zeros are a set of signals, and the calls touch only those sets and this thread's mask.
    let before = unsafe {
        let (mut all, mut before) = (mem::zeroed(), mem::zeroed());
        libc::sigfillset(&mut all);
        libc::pthread_sigmask(libc::SIG_BLOCK, &all, &mut before);
        before
    };
    let started = start();
    // SAFETY: `before` is the mask that was read above.
    unsafe { libc::pthread_sigmask(libc::SIG_SETMASK, &before, ptr::null_mut()) };
    started
}
