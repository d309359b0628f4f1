//! The origin makes its accesses by cross-memory attach, with no help from the target. None has gaps in the target.

use std::ops::Range;

use smallvec::SmallVec;
use weft_core::{Buffer, Direction, Engine};

use super::{Access, Locked, Neighbor, Surroundings};
use crate::update::Change;

/// Other atomic accesses wait while this much is read, changed and written back.
const PIECE_BYTES: usize = 64 << 10;
/// That of any element.
const ALIGNMENT: usize = 16;
/// Up to this many accesses share a system call.
const MOST_GATHERED: usize = 64;

/// Why the accesses were not all made.
pub enum Stopped {
    /// Another process holds the atomics' lock.
    Busy,
    /// A lost process does.
    Abandoned,
    /// The kernel cannot reach the memory.
    Refused,
}

/// Puts or gets that have not been made yet.
struct Batch {
    direction: Direction,
    local: SmallVec<[*mut [u8]; MOST_GATHERED]>,
    remote: SmallVec<[Range<usize>; MOST_GATHERED]>,
}

impl Batch {
    fn new(direction: Direction) -> Self {
        Self { direction, local: SmallVec::new(), remote: SmallVec::new() }
    }

    fn push(&mut self, local: *mut [u8], address: usize) {
        self.local.push(local);
        // The kernel pins the pages of each remote range anew.
        match self.remote.last_mut().filter(|last| last.end == address) {
            Some(last) => last.end += local.len(),
            None => self.remote.push(address..address + local.len()),
        }
    }

    fn run(&mut self, near: &Neighbor, done: &mut u64) -> Result<(), Stopped> {
        if !self.local.is_empty() {
            // SAFETY: the accesses lend the local memory, and the remote ranges were seen to lie in the window.
            unsafe { near.process.copy_ranges(self.direction, &self.local, &self.remote) }
                .map_err(|_| Stopped::Refused)?;
            *done += self.local.drain(..).map(|it| it.len() as u64).sum::<u64>();
            self.remote.clear();
        }
        Ok(())
    }
}

/// Makes each access, less the number of leading bytes that it is paired with. Returns how many bytes that has covered.
pub fn run<'a>(
    (window, near): (&Surroundings, &Neighbor),
    engine: &Engine,
    accesses: impl Iterator<Item = (usize, &'a Access)>,
    scratch: &mut Vec<u8>,
) -> (u64, Result<(), Stopped>) {
    let mut batch = Batch::new(Direction::Get);
    let (mut updates, mut done) = (Updates::default(), 0);
    let run_all = || {
        for (skip, access) in accesses {
            let (direction, local) = match access.update.fetches {
                true => (Direction::Get, access.fetched.clone()),
                // SAFETY: the access stays where it is.
                false => (Direction::Put, unsafe { access.operand.buffer() }),
            };
            let memory = local
                .slice(skip..access.bytes)
                .memory()
                .filter(|_| access.update.element.is_none());
            if memory.is_none()
                || direction != batch.direction
                || batch.local.len() == MOST_GATHERED
            {
                batch.run(near, &mut done)?;
                batch.direction = direction;
            }
            let start = near.start + access.offset as usize;
            if let Some(memory) = memory {
                updates.run((window, near), engine, scratch, &mut done)?;
                batch.push(memory, start + skip);
                continue;
            }
            let step = PIECE_BYTES - PIECE_BYTES % access.update.grain_bytes();
            for at in (skip..access.bytes).step_by(step) {
                let piece = at..access.bytes.min(at + step);
                while !updates.push(access, piece.clone(), start) {
                    updates.run((window, near), engine, scratch, &mut done)?;
                }
            }
        }
        batch.run(near, &mut done)?;
        updates.run((window, near), engine, scratch, &mut done)
    };
    let outcome = run_all();
    (done, outcome)
}

/// Pieces of accesses that are made on a copy of the target's bytes. They share one read and one write.
#[derive(Default)]
struct Updates<'a> {
    /// Each has its access, its part of that access, and the index of its target.
    pieces: SmallVec<[(&'a Access, Range<usize>, usize); 8]>,
    /// No two overlap.
    targets: SmallVec<[Target; 8]>,
    copy_bytes: usize,
}

struct Target {
    addresses: Range<usize>,
    /// Where its copy begins in the scratch memory.
    offset: usize,
    is_read: bool,
    is_written: bool,
}

impl<'a> Updates<'a> {
    /// Adds a `piece` of an access whose target is at `start`. Returns false if the earlier pieces must be made first.
    fn push(&mut self, access: &'a Access, piece: Range<usize>, start: usize) -> bool {
        let addresses = start + piece.start..start + piece.end;
        let overlaps =
            |it: &Target| it.addresses.start < addresses.end && addresses.start < it.addresses.end;
        let index = match self.targets.iter().position(overlaps) {
            _ if self.pieces.len() == MOST_GATHERED => return false,
            Some(index) if self.targets[index].addresses == addresses => index,
            None if self.copy_bytes + piece.len() <= PIECE_BYTES => {
                let is_read = access.update.fetches || access.update.change != Change::Replace;
                let offset = self.copy_bytes;
                self.targets.push(Target { addresses, offset, is_read, is_written: false });
                self.copy_bytes += piece.len().next_multiple_of(ALIGNMENT);
                self.targets.len() - 1
            }
            _ => return false,
        };
        self.targets[index].is_written |= access.update.change != Change::Keep;
        self.pieces.push((access, piece, index));
        true
    }

    fn run(
        &mut self,
        (window, near): (&Surroundings, &Neighbor),
        engine: &Engine,
        scratch: &mut Vec<u8>,
        done: &mut u64,
    ) -> Result<(), Stopped> {
        if self.pieces.is_empty() {
            return Ok(());
        }
        let Self { pieces, targets, copy_bytes } = std::mem::take(self);
        scratch.resize(scratch.len().max(copy_bytes), 0);
        let copies = scratch.as_mut_ptr();
        let copy_of = |it: &Target| {
            std::ptr::slice_from_raw_parts_mut(copies.wrapping_add(it.offset), it.addresses.len())
        };
        let copy = |direction, picks: fn(&&Target) -> bool| {
            let mut batch = Batch::new(direction);
            targets.iter().filter(picks).for_each(|it| batch.push(copy_of(it), it.addresses.start));
            batch.run(near, &mut 0)
        };
        let apply = || {
            copy(Direction::Get, |it| it.is_read)?;
            for (access, piece, index) in &pieces {
                let part = |all: &Buffer| all.slice_unless_empty(piece.clone());
                let copy = copy_of(&targets[*index]);
                // SAFETY: the access stays where it is, and the scratch memory is ours.
                let (operand, target) =
                    unsafe { (access.operand.buffer(), Buffer::from_raw(copy.cast(), copy.len())) };
                (access.update.apply(&part(&operand), &target, &part(&access.fetched)))
                    .expect("it has been checked");
            }
            copy(Direction::Put, |it| it.is_written)
        };
        if pieces.iter().any(|it| it.0.update.element.is_some()) {
            // SAFETY: the window's mapping outlives its streams.
            let applied = window.atomically(engine, unsafe { &*near.control }, apply);
            applied.map_err(|it| match it {
                Locked::Busy => Stopped::Busy,
                Locked::Abandoned => Stopped::Abandoned,
            })??;
        } else {
            apply()?;
        }
        *done += pieces.iter().map(|it| it.1.len() as u64).sum::<u64>();
        Ok(())
    }
}
