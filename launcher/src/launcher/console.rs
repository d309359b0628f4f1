//! Writes the ranks' output, on threads of its own so that a slow reader holds up nothing else.

use std::collections::{BTreeMap, BTreeSet};
use std::io;
use std::os::fd::BorrowedFd;
use std::sync::Arc;
use std::sync::mpsc::{self, Receiver, RecvTimeoutError, Sender};
use std::time::{Duration, Instant};

use rustix::event::{PollFd, PollFlags, poll};
use rustix::io::Errno;
use rustix::stdio::{stderr, stdout};
use weft_process::detach;

use super::SupervisorEvent;
use super::files::Files;
use super::lines::Merger;
use crate::Output;
use crate::failure::Failure;
use crate::proxy_protocol::{Pipe, Stream};

/// The pipe for the launcher's own messages, which are merged with the ranks' lines.
const LAUNCHER: Pipe = Pipe { rank: u32::MAX, stream: Stream::Err };

/// Standard output and standard error, and the files that take their place.
#[derive(Clone)]
pub(super) struct Console {
    out: Sender<Task>,
    err: Sender<Task>,
}

enum Task {
    Write(Pipe, Vec<u8>),
    Flush,
}

/// One thread's part of the output.
struct Writer {
    stream: BorrowedFd<'static>,
    files: Arc<Files>,
    is_copied: bool,
    prompter: u32,
    /// A merger for each target that has unfinished lines or paused pipes.
    mergers: BTreeMap<Target, Merger>,
    broken: BTreeSet<Target>,
    resume: Box<dyn Fn(Pipe) + Send>,
    supervisor_events: Sender<SupervisorEvent>,
}

#[derive(Clone, Copy, PartialEq, Eq, PartialOrd, Ord)]
enum Target {
    Stream,
    File(usize),
}

impl Console {
    /// `prompter` is the rank whose unfinished lines are shown. `resume` asks for a pipe's next chunk.
    pub fn open(
        output: &Output,
        files: Files,
        prompter: u32,
        resume: impl Fn(Pipe) + Clone + Send + 'static,
        supervisor_events: &Sender<SupervisorEvent>,
    ) -> io::Result<Self> {
        let files = Arc::new(files);
        let start = |stream| {
            let (tasks, inbox) = mpsc::channel();
            let writer = Writer {
                stream,
                files: Arc::clone(&files),
                is_copied: output.is_copied,
                prompter,
                mergers: BTreeMap::new(),
                broken: BTreeSet::new(),
                resume: Box::new(resume.clone()),
                supervisor_events: supervisor_events.clone(),
            };
            detach("output", move || writer.run(&inbox)).map(|()| tasks)
        };
        let identity = |file| rustix::fs::fstat(file).map(|stat| (stat.st_dev, stat.st_ino));
        // The streams share one writer on a terminal, after `2>&1`, and when files take both. Two writers
        // would cut into each other's lines there.
        let is_all_in_files = !output.is_copied && output.files.iter().all(Option::is_some);
        let shared = is_all_in_files || identity(stdout()) == identity(stderr());
        let out = start(if is_all_in_files { stderr() } else { stdout() })?;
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

    /// Ends every pipe and has all that is held written. Returns how many [`SupervisorEvent::Flushed`] follow.
    pub fn flush(&self) -> usize {
        [&self.out, &self.err].iter().filter(|writer| writer.send(Task::Flush).is_ok()).count()
    }
}

impl Writer {
    fn run(mut self, inbox: &Receiver<Task>) {
        // This clock stops while the thread writes, so that a slow reader does not use up a rank's time.
        let mut clock = Duration::ZERO;
        loop {
            let waiting = Instant::now();
            let deadline = self.mergers.values().filter_map(Merger::deadline).min();
            let task =
                inbox.recv_timeout(deadline.map_or(Duration::MAX, |due| due.saturating_sub(clock)));
            clock += waiting.elapsed();

            let flushing = matches!(task, Ok(Task::Flush));
            match task {
                Ok(Task::Write(pipe, chunk)) => self.accept(pipe, &chunk, clock),
                Ok(Task::Flush) => self.mergers.values_mut().for_each(Merger::end_all),
                Err(RecvTimeoutError::Timeout) => {}
                Err(RecvTimeoutError::Disconnected) => return,
            }
            let mut mergers = std::mem::take(&mut self.mergers);
            mergers.retain(|&target, merger| {
                let text = merger.take_text(clock);
                merger.take_resumable().for_each(&self.resume);
                self.write(target, &text);
                !merger.is_idle()
            });
            self.mergers = mergers;
            if flushing {
                _ = self.supervisor_events.send(SupervisorEvent::Flushed);
            }
        }
    }

    fn accept(&mut self, pipe: Pipe, chunk: &[u8], now: Duration) {
        let mut target = self.files.route(pipe).map_or(Target::Stream, Target::File);
        if self.is_copied && target != Target::Stream {
            self.write(std::mem::replace(&mut target, Target::Stream), chunk);
        }
        let merger = self.mergers.entry(target).or_insert_with(|| Merger::new(self.prompter));
        merger.accept(pipe, chunk, now);
    }

    fn write(&mut self, target: Target, text: &[u8]) {
        if text.is_empty() || self.broken.contains(&target) {
            return;
        }
        let written = match target {
            Target::Stream => write_all(self.stream, text),
            Target::File(index) => self.files.append(index, text),
        };
        if let Err(failure) = written {
            self.broken.insert(target);
            _ = self.supervisor_events.send(SupervisorEvent::Failed(failure));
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
