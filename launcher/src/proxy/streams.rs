//! Carries the ranks' output to the launcher.

use std::collections::{BTreeMap, BTreeSet};
use std::fs::File;
use std::io::{self, ErrorKind, Read};
use std::os::fd::OwnedFd;
use std::process::Child;

use super::poller::{Poller, Source};
use crate::proxy_protocol::{CHUNK_BYTES, Pipe, ProxyEvent, Stream};

/// The proxy's ends of the ranks' pipes, while they are open. None of them blocks.
#[derive(Default)]
pub(super) struct Streams {
    outputs: BTreeMap<Pipe, File>,
    /// The pipes that are in the middle of a line. The launcher need not hear of the end of any other.
    unfinished: BTreeSet<Pipe>,
}

impl Streams {
    pub fn add(&mut self, rank: u32, child: Child, poller: &mut Poller) -> io::Result<()> {
        let outputs = [child.stdout.map(OwnedFd::from), child.stderr.map(OwnedFd::from)];
        for (stream, fd) in Stream::BOTH.into_iter().zip(outputs.into_iter().flatten()) {
            let pipe = Pipe { rank, stream };
            rustix::io::ioctl_fionbio(&fd, true)?;
            poller.add_source(&fd, Source::Output(pipe))?;
            self.outputs.insert(pipe, fd.into());
        }
        Ok(())
    }

    /// Reads a chunk. The pipe is not read again until it is resumed.
    pub fn read(&mut self, pipe: Pipe, poller: &Poller) -> io::Result<Option<ProxyEvent>> {
        let Some(file) = self.outputs.get_mut(&pipe) else { return Ok(None) };
        let mut chunk = vec![0; CHUNK_BYTES];
        match file.read(&mut chunk) {
            Ok(count) => chunk.truncate(count),
            Err(error) if error.kind() == ErrorKind::WouldBlock => {
                return poller.resume(file).map(|()| None);
            }
            Err(error) => return Err(error),
        }
        let was_unfinished = self.unfinished.remove(&pipe);
        match chunk.last() {
            None => _ = self.outputs.remove(&pipe),
            Some(b'\n') => {}
            Some(_) => _ = self.unfinished.insert(pipe),
        }
        Ok((was_unfinished || !chunk.is_empty()).then_some(ProxyEvent::Output(pipe, chunk)))
    }

    pub fn resume(&self, pipe: Pipe, poller: &Poller) -> io::Result<()> {
        self.outputs.get(&pipe).map_or(Ok(()), |file| poller.resume(file))
    }

    /// What the pipes hold once their writers have gone.
    pub fn drain(&mut self) -> impl Iterator<Item = ProxyEvent> + use<> {
        let Self { outputs, unfinished } = std::mem::take(self);
        outputs.into_iter().filter_map(move |(pipe, file)| {
            let held = rustix::io::ioctl_fionread(&file).ok()?;
            let mut rest = Vec::new();
            file.take(held).read_to_end(&mut rest).ok()?;
            (unfinished.contains(&pipe) || !rest.is_empty())
                .then_some(ProxyEvent::Output(pipe, rest))
        })
    }
}
