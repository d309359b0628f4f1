//! Passes the launcher's standard input to the ranks that read it.

use std::collections::{BTreeMap, VecDeque};
use std::fs::File;
use std::io::{self, ErrorKind, Write};
use std::os::fd::OwnedFd;
use std::rc::Rc;

use super::poller::{Poller, Source};
use crate::proxy_protocol::{CHUNK_BYTES, HostPlan, ProxyEvent};

/// How far one of several readers may fall behind before it holds up the others.
const MAX_LAG_BYTES: usize = 64 << 20;

pub(super) struct Input {
    /// The readers by rank. Each stays until it has closed its input or has had all of it.
    readers: BTreeMap<u32, Reader>,
    /// How much a reader may have left to take when more is asked for.
    lag_bytes: usize,
    /// Whether the launcher waits to hear that there is room for another chunk.
    is_awaited: bool,
    has_ended: bool,
}

#[derive(Default)]
struct Reader {
    /// The rank's input, which does not block. It is `None` until the rank has started.
    pipe: Option<File>,
    chunks: VecDeque<Rc<[u8]>>,
    /// How much of the first chunk has been written.
    offset: usize,
    unwritten_bytes: usize,
}

impl Input {
    pub fn new(plan: &HostPlan) -> Self {
        let ranks = plan.ranks.iter().map(|it| it.0).filter(|&rank| plan.readers.contains(rank));
        let is_shared = (0..plan.size).filter(|&rank| plan.readers.contains(rank)).nth(1).is_some();
        Self {
            readers: ranks.map(|rank| (rank, Reader::default())).collect(),
            lag_bytes: if is_shared { MAX_LAG_BYTES - CHUNK_BYTES } else { 0 },
            is_awaited: false,
            has_ended: false,
        }
    }

    pub fn is_for(&self, rank: u32) -> bool {
        self.readers.contains_key(&rank)
    }

    pub fn add(&mut self, rank: u32, pipe: OwnedFd, poller: &mut Poller) -> io::Result<()> {
        rustix::io::ioctl_fionbio(&pipe, true)?;
        poller.add_source(&pipe, Source::Input)?;
        self.readers.entry(rank).or_default().pipe = Some(pipe.into());
        Ok(())
    }

    /// Takes the next chunk, or the empty one that ends the input.
    pub fn accept(&mut self, chunk: Vec<u8>, poller: &Poller) -> io::Result<Option<ProxyEvent>> {
        (self.has_ended, self.is_awaited) = (chunk.is_empty(), !chunk.is_empty());
        let chunk = Rc::<[u8]>::from(chunk);
        for reader in self.readers.values_mut().filter(|_| !chunk.is_empty()) {
            reader.unwritten_bytes += chunk.len();
            reader.chunks.push_back(Rc::clone(&chunk));
        }
        self.write(poller)
    }

    /// Gives each reader what it has room for.
    pub fn write(&mut self, poller: &Poller) -> io::Result<Option<ProxyEvent>> {
        self.readers.retain(|_, reader| {
            let is_done = |it: &Reader| self.has_ended && it.chunks.is_empty() && it.pipe.is_some();
            reader.write().is_ok() && !is_done(reader)
        });
        let behind = self.readers.values().filter(|reader| !reader.chunks.is_empty());
        behind.flat_map(|reader| &reader.pipe).try_for_each(|pipe| poller.resume(pipe))?;

        let has_room = self.readers.values().all(|it| it.unwritten_bytes <= self.lag_bytes);
        let is_due = has_room && std::mem::take(&mut self.is_awaited);
        Ok(is_due.then_some(ProxyEvent::InputTaken { wants_more: !self.readers.is_empty() }))
    }
}

impl Reader {
    /// An error means that the rank has closed its input.
    fn write(&mut self) -> io::Result<()> {
        while let (Some(pipe), Some(chunk)) = (&mut self.pipe, self.chunks.front()) {
            let count = match pipe.write(&chunk[self.offset..]) {
                Err(error) if error.kind() == ErrorKind::WouldBlock => break,
                result => result?,
            };
            (self.offset, self.unwritten_bytes) =
                (self.offset + count, self.unwritten_bytes - count);
            if self.offset == chunk.len() {
                self.offset = 0;
                self.chunks.pop_front();
            }
        }
        Ok(())
    }
}
