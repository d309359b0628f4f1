//! The origin makes its accesses by cross-memory attach, with no help from the target. None has gaps in the target.

use std::ops::Range;

use smallvec::SmallVec;
use weft_core::{Buffer, Direction, Engine};

use super::{Access, Locked, Neighbor, Surroundings};
use crate::update::Change;

/// Other atomic accesses wait while this much is read, changed and written back.
const PIECE_BYTES: usize = 64 << 10;
/// Up to this many puts, or gets, share a system call.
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

/// Makes each access but for as many bytes as it comes with. Returns how many bytes that has covered.
pub fn run<'a>(
    (window, near): (&Surroundings, &Neighbor),
    engine: &Engine,
    accesses: impl Iterator<Item = (usize, &'a Access)>,
    scratch: &mut Vec<u8>,
) -> (u64, Result<(), Stopped>) {
    let mut batch =
        Batch { direction: Direction::Get, local: SmallVec::new(), remote: SmallVec::new() };
    let mut done = 0;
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
            match memory {
                Some(memory) => batch.push(memory, near.start + access.offset as usize + skip),
                None => in_pieces((window, near), engine, (skip, access), scratch, &mut done)?,
            }
        }
        batch.run(near, &mut done)
    };
    let outcome = run_all();
    (done, outcome)
}

/// Makes an access through a copy of the target's bytes.
fn in_pieces(
    (window, near): (&Surroundings, &Neighbor),
    engine: &Engine,
    (skip, access): (usize, &Access),
    scratch: &mut Vec<u8>,
    done: &mut u64,
) -> Result<(), Stopped> {
    let update = &access.update;
    let step = PIECE_BYTES - PIECE_BYTES % update.grain_bytes();
    scratch.resize(scratch.len().max(step.min(access.bytes)), 0);
    for piece in (skip..access.bytes).step_by(step).map(|at| at..access.bytes.min(at + step)) {
        let local = &raw mut scratch[..piece.len()];
        let address = near.start + access.offset as usize + piece.start;
        let remote = address..address + piece.len();
        // SAFETY: the scratch memory is ours, and the range was seen to lie in the window.
        let copy = |direction| unsafe {
            near.process.copy_ranges(direction, &[local], std::slice::from_ref(&remote))
        };
        let part =
            |all: &Buffer| if all.is_empty() { Buffer::EMPTY } else { all.slice(piece.clone()) };
        let apply = || {
            if update.fetches || update.change != Change::Replace {
                copy(Direction::Get)?;
            }
            // SAFETY: the access stays where it is, and the scratch memory is ours.
            let (operand, target) =
                unsafe { (access.operand.buffer(), Buffer::from_raw(local.cast(), local.len())) };
            update
                .apply(&part(&operand), &target, &part(&access.fetched))
                .expect("it has been checked");
            if update.change == Change::Keep { Ok(()) } else { copy(Direction::Put) }
        };
        let copied = match update.element {
            None => apply(),
            // SAFETY: the window's mapping outlives its streams.
            Some(_) => window.atomically(engine, unsafe { &*near.control }, apply).map_err(
                |it| match it {
                    Locked::Busy => Stopped::Busy,
                    Locked::Abandoned => Stopped::Abandoned,
                },
            )?,
        };
        copied.map_err(|_| Stopped::Refused)?;
        *done += piece.len() as u64;
    }
    Ok(())
}
