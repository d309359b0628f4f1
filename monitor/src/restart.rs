//! Finding out whether all ranks start MPI again, after they have finalized.
//!
//! Other launchers let a fence wait for ever for a rank that has finalized and ended. So each rank keeps its
//! lines when the watch is over, and those that start again first meet in a barrier along them. The lines
//! are a tree, so if some ranks wait and the rest have ended, one that waits has a line that has closed.

use std::os::fd::AsFd;

use rustix::event::{PollFd, PollFlags, Timespec, poll};
use weft_process::FileId;

use crate::cause::Process;
use crate::frame::MAX_MESSAGE_BYTES;
use crate::line::{Line, Message};

/// A line that was full is tried again this often.
const FLUSH_INTERVAL: Timespec = Timespec { tv_sec: 1, tv_nsec: 0 };

/// Why a job cannot start again.
#[derive(Clone, Copy, Debug, thiserror::Error)]
pub enum RestartError {
    /// This rank will not take part.
    #[error(
        "rank {0} has ended, or closed MPI's descriptors, since MPI_Finalize, so the job cannot start \
         again; begin this session on every rank, or begin one on any rank before MPI_Finalize"
    )]
    Absent(u32),
    /// The program has closed the lines.
    #[error(
        "the program has closed MPI's descriptors since MPI_Finalize, so the job cannot start again; \
         leave them open"
    )]
    Closed,
}

/// The lines of a watch that is over.
#[derive(Default)]
pub struct KeptLines {
    neighbours: Vec<Neighbour>,
    failure: Option<RestartError>,
}

struct Neighbour {
    rank: u32,
    is_parent: bool,
    line: Line,
    file: FileId,
    process: Option<Process>,
    /// A child is ready when its subtree is, and the parent when the whole job is.
    is_ready: bool,
}

impl KeptLines {
    pub fn keep(&mut self, rank: u32, is_parent: bool, line: Line, process: Option<Process>) {
        let file = FileId::of(&line.socket);
        self.neighbours.push(Neighbour { rank, is_parent, line, file, process, is_ready: false });
    }

    /// Waits until all ranks have called this, or one never will.
    pub fn meet(&mut self) -> Result<(), RestartError> {
        if !self.neighbours.iter().all(|it| it.file.is_at(&it.line.socket)) {
            // The numbers may be the program's by now, so they are not closed.
            std::mem::forget(std::mem::take(&mut self.neighbours));
            self.failure = Some(RestartError::Closed);
        }
        self.failure.map_or(Ok(()), Err)?;
        if let Err(absent) = self.await_all() {
            self.neighbours.iter_mut().for_each(|it| it.line.send(&Message::NoRestart(absent)));
            return Err(*self.failure.insert(RestartError::Absent(absent)));
        }
        let children = self.neighbours.drain(..).filter(|it| !it.is_parent);
        children.for_each(|mut it| it.line.send(&Message::Restart));
        Ok(())
    }

    /// On failure it gives the rank that is absent.
    fn await_all(&mut self) -> Result<(), u32> {
        self.listen_until(|it| it.is_parent || it.is_ready)?;
        let parent = self.neighbours.iter_mut().filter(|it| it.is_parent);
        parent.for_each(|it| it.line.send(&Message::Restart));
        self.listen_until(|it| it.is_ready)
    }

    fn listen_until(&mut self, is_done: fn(&Neighbour) -> bool) -> Result<(), u32> {
        loop {
            self.neighbours.iter_mut().try_for_each(Neighbour::hear)?;
            if self.neighbours.iter().all(is_done) {
                return Ok(());
            }
            let lines = self.neighbours.iter().map(|it| it.line.socket.as_fd());
            let processes = self.neighbours.iter().flat_map(|it| &it.process).map(AsFd::as_fd);
            let all = lines.chain(processes).map(|it| PollFd::from_borrowed_fd(it, PollFlags::IN));
            _ = poll(&mut Vec::from_iter(all), Some(&FLUSH_INTERVAL));
        }
    }
}

impl Neighbour {
    fn hear(&mut self) -> Result<(), u32> {
        // A child that it has forked may keep its line open.
        let has_ended = self.process.as_ref().is_some_and(Process::has_ended);
        self.line.flush();
        // A parent closes the line once it is ready.
        while !(self.is_parent && self.is_ready) {
            match self.line.receive(MAX_MESSAGE_BYTES) {
                Ok(Some(Message::Restart)) => self.is_ready = true,
                Ok(Some(Message::NoRestart(absent))) => return Err(absent),
                Ok(Some(_)) => {}
                Ok(None) if !has_ended => break,
                Ok(None) | Err(_) => return Err(self.rank),
            }
        }
        Ok(())
    }
}
