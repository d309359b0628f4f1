//! Finds out whether all ranks start MPI again after they have finalized.
//!
//! Other launchers let a fence wait for ever for a rank that has finalized and exited. So each rank keeps
//! its channels when the monitor shuts down, and the ranks that start again first run a barrier over them.
//! The channels form a tree, so if any rank has exited, some waiting rank has a channel that has closed.

use std::os::fd::AsFd;

use rustix::event::{PollFd, PollFlags, Timespec, poll};
use weft_process::FileId;

use crate::channel::{MonitorChannel, MonitorMessage};
use crate::frame::MAX_MESSAGE_BYTES;
use crate::peer_process::PeerProcess;

/// How often to try again to send on a channel that was full.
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
    /// The program has closed the channels' descriptors.
    #[error(
        "the program has closed MPI's descriptors since MPI_Finalize, so the job cannot start again; \
         leave them open"
    )]
    Closed,
}

/// The channels of a monitor that has shut down.
#[derive(Default)]
pub struct KeptChannels {
    neighbours: Vec<Neighbour>,
    failure: Option<RestartError>,
}

struct Neighbour {
    rank: u32,
    is_parent: bool,
    channel: MonitorChannel,
    file: FileId,
    process: Option<PeerProcess>,
    /// A child is ready when its subtree is, and the parent when the whole job is.
    is_ready: bool,
}

impl KeptChannels {
    pub fn keep(
        &mut self,
        rank: u32,
        is_parent: bool,
        channel: MonitorChannel,
        process: Option<PeerProcess>,
    ) {
        let file = FileId::of(&channel.socket);
        self.neighbours.push(Neighbour {
            rank,
            is_parent,
            channel,
            file,
            process,
            is_ready: false,
        });
    }

    /// Waits until all ranks have called this. Fails if some rank never will.
    pub fn await_restart(&mut self) -> Result<(), RestartError> {
        if !self.neighbours.iter().all(|it| it.file.is_at(&it.channel.socket)) {
            // The program may have reused the descriptors' numbers, so they are not closed.
            std::mem::forget(std::mem::take(&mut self.neighbours));
            self.failure = Some(RestartError::Closed);
        }
        self.failure.map_or(Ok(()), Err)?;
        if let Err(absent) = self.await_all() {
            self.neighbours
                .iter_mut()
                .for_each(|it| it.channel.send(&MonitorMessage::NoRestart(absent)));
            return Err(*self.failure.insert(RestartError::Absent(absent)));
        }
        let children = self.neighbours.drain(..).filter(|it| !it.is_parent);
        children.for_each(|mut it| it.channel.send(&MonitorMessage::Restart));
        Ok(())
    }

    /// Runs the barrier. An error has the rank that is absent.
    fn await_all(&mut self) -> Result<(), u32> {
        self.listen_until(|it| it.is_parent || it.is_ready)?;
        let parent = self.neighbours.iter_mut().filter(|it| it.is_parent);
        parent.for_each(|it| it.channel.send(&MonitorMessage::Restart));
        self.listen_until(|it| it.is_ready)
    }

    fn listen_until(&mut self, is_done: fn(&Neighbour) -> bool) -> Result<(), u32> {
        loop {
            self.neighbours.iter_mut().try_for_each(Neighbour::read_messages)?;
            if self.neighbours.iter().all(is_done) {
                return Ok(());
            }
            let channels = self.neighbours.iter().map(|it| it.channel.socket.as_fd());
            let processes = self.neighbours.iter().flat_map(|it| &it.process).map(AsFd::as_fd);
            let all =
                channels.chain(processes).map(|it| PollFd::from_borrowed_fd(it, PollFlags::IN));
            _ = poll(&mut Vec::from_iter(all), Some(&FLUSH_INTERVAL));
        }
    }
}

impl Neighbour {
    fn read_messages(&mut self) -> Result<(), u32> {
        // A process that the neighbour has forked may keep the channel open after the neighbour has ended.
        let has_ended = self.process.as_ref().is_some_and(PeerProcess::has_ended);
        self.channel.flush();
        // A parent closes the channel once it is ready, so nothing more is read from it.
        while !(self.is_parent && self.is_ready) {
            match self.channel.receive(MAX_MESSAGE_BYTES) {
                Ok(Some(MonitorMessage::Restart)) => self.is_ready = true,
                Ok(Some(MonitorMessage::NoRestart(absent))) => return Err(absent),
                Ok(Some(_)) => {}
                Ok(None) if !has_ended => break,
                Ok(None) | Err(_) => return Err(self.rank),
            }
        }
        Ok(())
    }
}
