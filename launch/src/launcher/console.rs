//! Writes the ranks' output, on threads of its own so that a slow reader holds up nothing else.

use std::io;
use std::os::fd::BorrowedFd;
use std::sync::mpsc::{self, Receiver, RecvTimeoutError, Sender};
use std::time::{Duration, Instant};

use rustix::event::{PollFd, PollFlags, poll};
use rustix::io::Errno;
use rustix::stdio::{stderr, stdout};

use super::lines::Merger;
use super::proxy_link::Orders;
use super::{Notice, detach};
use crate::failure::Failure;
use crate::link::{Order, Pipe, Stream};

/// The launcher's own messages take their turn like a rank's.
const LAUNCHER: Pipe = Pipe { rank: u32::MAX, stream: Stream::Err };

/// Standard output and standard error.
#[derive(Clone)]
pub(super) struct Console {
    out: Sender<Task>,
    err: Sender<Task>,
}

enum Task {
    Write(Pipe, Vec<u8>),
    Flush,
}

impl Console {
    pub fn open(orders: &Orders, notices: &Sender<Notice>) -> io::Result<Self> {
        let start = |file| {
            let (tasks, inbox) = mpsc::channel();
            let (orders, notices) = (orders.clone(), notices.clone());
            detach("output", move || write_lines(file, &inbox, &orders, &notices)).map(|()| tasks)
        };
        let identity = |file| rustix::fs::fstat(file).map(|stat| (stat.st_dev, stat.st_ino));
        let out = start(stdout())?;
        // On a terminal or after `2>&1`, two writers would cut into each other's lines.
        let shared = identity(stdout()) == identity(stderr());
        Ok(Self { err: if shared { out.clone() } else { start(stderr())? }, out })
    }

    /// Takes the next chunk of a pipe, or the empty one that ends it.
    pub fn write(&self, pipe: Pipe, chunk: Vec<u8>) {
        let writer = if pipe.stream == Stream::Out { &self.out } else { &self.err };
        _ = writer.send(Task::Write(pipe, chunk));
    }

    pub fn remark(&self, text: &dyn std::fmt::Display) {
        self.write(LAUNCHER, format!("weft: {text}\n").into());
    }

    /// Ends every pipe and has all that is held written. Returns how many [`Notice::Flushed`] follow.
    pub fn flush(&self) -> usize {
        [&self.out, &self.err].iter().filter(|writer| writer.send(Task::Flush).is_ok()).count()
    }
}

fn write_lines(
    file: BorrowedFd<'_>,
    inbox: &Receiver<Task>,
    orders: &Orders,
    notices: &Sender<Notice>,
) {
    let mut merger = Merger::default();
    let mut broken = false;
    // It stands still while this thread writes: a slow reader must not use up a rank's time.
    let mut clock = Duration::ZERO;
    loop {
        let waiting = Instant::now();
        let timeout = merger.deadline().map_or(Duration::MAX, |due| due.saturating_sub(clock));
        let task = inbox.recv_timeout(timeout);
        clock += waiting.elapsed();

        let flushing = matches!(task, Ok(Task::Flush));
        match task {
            Ok(Task::Write(pipe, chunk)) => merger.accept(pipe, &chunk, clock),
            Ok(Task::Flush) => merger.end_all(),
            Err(RecvTimeoutError::Timeout) => {}
            Err(RecvTimeoutError::Disconnected) => return,
        }
        let text = merger.take_text(clock);
        merger.take_resumable().for_each(|pipe| orders.send(Order::Resume(pipe)));
        if !broken && let Err(failure) = write_all(file, &text) {
            broken = true;
            _ = notices.send(Notice::Failed(failure));
        }
        if flushing {
            _ = notices.send(Notice::Flushed);
        }
    }
}

fn write_all(file: BorrowedFd<'_>, mut text: &[u8]) -> Result<(), Failure> {
    while !text.is_empty() {
        match rustix::io::write(file, text) {
            Ok(count) => text = &text[count..],
            Err(Errno::INTR) => {}
            Err(Errno::AGAIN) => _ = poll(&mut [PollFd::new(&file, PollFlags::OUT)], None),
            Err(Errno::PIPE) => return Err(Failure::ReaderGone),
            Err(errno) => return Err(Failure::Output(errno.to_string())),
        }
    }
    Ok(())
}
