//! The pointer that all ranks of a file move.
//!
//! It is an *origin*, which only collective calls change, plus all the etypes that ranks have ever
//! *claimed* on their own. That sum is a counter in a hidden file, so a claim needs nothing of the other
//! ranks. Collective calls add up the ranks' own counts instead, and never touch that file.

use std::fs::{self, OpenOptions};
use std::ops::Range;
use std::os::unix::fs::OpenOptionsExt;
use std::path::{Path, PathBuf};

use parking_lot::Mutex;
use weft_core::{Class, Result};

use super::Direction;
use super::storage::Storage;

const COUNTER_BYTES: Range<u64> = 0..size_of::<i64>() as u64;

/// One rank's part of it. Its sums wrap, since only their differences matter.
pub struct SharedPointer {
    /// Of the counter. A rank that is alone needs none.
    path: Option<PathBuf>,
    state: Mutex<State>,
}

struct State {
    origin: i64,
    /// By this rank.
    claimed: i64,
    counter: Option<Storage>,
}

impl SharedPointer {
    pub fn new(path: Option<PathBuf>, position: i64) -> Self {
        Self { path, state: Mutex::new(State { origin: position, claimed: 0, counter: None }) }
    }

    /// Where the counter of the file at `data` goes, if `token` tells this opening from all others.
    pub fn path_beside(data: &Path, token: u64) -> PathBuf {
        // Ranks may reach the file by different links.
        let data = fs::canonicalize(data).unwrap_or_else(|_| data.into());
        data.with_file_name(format!(".weft-pointer-{token:016x}"))
    }

    /// Moves it over `etypes`, and returns where it was.
    pub fn claim(&self, etypes: i64) -> Result<i64> {
        let mut state = self.state.lock();
        let before = match &self.path {
            Some(path) => (add(&mut state.counter, path, etypes))
                .map_err(|error| error.within("for the shared pointer"))?,
            None => state.claimed,
        };
        state.claimed = state.claimed.wrapping_add(etypes);
        Ok(state.origin.wrapping_add(before))
    }

    /// What this rank tells the others in a collective call.
    pub fn claimed(&self) -> u64 {
        self.state.lock().claimed.cast_unsigned()
    }

    /// Moves it to where `to` says, given where it is and what each rank has [`claimed`](Self::claimed).
    /// All ranks do so alike. Returns where it was.
    pub fn relocate(
        &self,
        claims: impl Iterator<Item = u64>,
        to: impl FnOnce(i64) -> Result<i64>,
    ) -> Result<i64> {
        let (mut state, sum) = (self.state.lock(), claims.fold(0, i64::wrapping_add_unsigned));
        let position = state.origin.wrapping_add(sum);
        state.origin = to(position)?.wrapping_sub(sum);
        Ok(position)
    }

    /// For when no rank will claim any more.
    pub fn remove_counter(&self) {
        if let Some(counter) = self.state.lock().counter.take() {
            // Every rank that used it tries, and one succeeds.
            _ = fs::remove_file(counter.path());
        }
    }
}

/// Adds to the counter at `path`, which is made only if that changes it. Returns what it held.
fn add(counter: &mut Option<Storage>, path: &Path, etypes: i64) -> Result<i64> {
    let counter = match counter {
        Some(counter) => counter,
        None => {
            let mut options = OpenOptions::new();
            options.read(true).write(true).create(etypes != 0);
            match Storage::open_with(path, options.mode(0o600).custom_flags(libc::O_NOFOLLOW)) {
                Err(error) if etypes == 0 && error.class() == Class::NoSuchFile => return Ok(0),
                opened => counter.insert(opened?),
            }
        }
    };
    let _lock = counter.lock(COUNTER_BYTES, Direction::Write)?;
    let mut bytes = [0; _];
    counter.read(0, &mut bytes)?;
    let before = i64::from_le_bytes(bytes);
    if etypes != 0 {
        counter.write(0, &before.wrapping_add(etypes).to_le_bytes())?;
    }
    Ok(before)
}
