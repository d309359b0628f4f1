//! Fills in the patterns that mark lines of output and name files.

use std::collections::{BTreeMap, BTreeSet};
use std::ffi::CStr;
use std::io::Write;
use std::sync::Arc;
use std::time::Instant;

use crate::job::{Piece, Placement};
use crate::proxy_protocol::{Pipe, Stream};
use crate::{Field, Pattern};

/// What the fields of a pattern stand for.
pub(super) struct Fields {
    placement: Arc<Placement>,
    start: Instant,
    pids: BTreeMap<u32, u32>,
}

impl Fields {
    pub fn new(placement: Arc<Placement>) -> Self {
        Self { placement, start: Instant::now(), pids: BTreeMap::new() }
    }

    pub fn fill(&self, pattern: &Pattern, Pipe { rank, stream }: Pipe) -> Vec<u8> {
        let Placement { hosts, ranks, .. } = &*self.placement;
        let host = ranks.get(rank as usize).map_or(0, |it| it.0) as usize;
        let mut text = Vec::new();
        for piece in &pattern.0 {
            _ = match piece {
                Piece::Text(bytes) => text.write_all(bytes),
                Piece::Field(Field::Rank) => write!(text, "{rank}"),
                Piece::Field(Field::PaddedRank) => {
                    write!(text, "{rank:0width$}", width = ranks.len().ilog10() as usize + 1)
                }
                Piece::Field(Field::Host) => write!(text, "{}", hosts[host]),
                Piece::Field(Field::HostIndex) => write!(text, "{host}"),
                Piece::Field(Field::Pid) => write!(text, "{}", self.pids.get(&rank).unwrap_or(&0)),
                Piece::Field(Field::Seconds) => write!(text, "{}", self.start.elapsed().as_secs()),
                Piece::Field(Field::Date) => text.write_all(&local_time(c"%a %b %e %T %Y")),
                Piece::Field(Field::NumericDate) => text.write_all(&local_time(c"%F %T")),
                Piece::Field(Field::Stream) if stream == Stream::Out => text.write_all(b"stdout"),
                Piece::Field(Field::Stream) => text.write_all(b"stderr"),
            };
        }
        text
    }
}

fn local_time(format: &CStr) -> Vec<u8> {
    let mut text = vec![0; 64];
    // SAFETY: zeros are a `tm`, and `strftime` writes no more than the length that it is given.
    let length = unsafe {
        let (now, mut parts) = (libc::time(std::ptr::null_mut()), std::mem::zeroed());
        libc::localtime_r(&raw const now, &raw mut parts);
        libc::strftime(text.as_mut_ptr().cast(), text.len(), format.as_ptr(), &raw const parts)
    };
    text.truncate(length);
    text
}

pub(super) struct Tagger {
    tag: Option<Pattern>,
    fields: Fields,
    /// The pipes that are in the middle of a line.
    open: BTreeSet<Pipe>,
}

impl Tagger {
    pub fn new(tag: Option<Pattern>, fields: Fields) -> Self {
        Self { tag, fields, open: BTreeSet::new() }
    }

    pub fn note_pid(&mut self, rank: u32, pid: u32) {
        self.fields.pids.insert(rank, pid);
    }

    /// Takes the next chunk of a pipe.
    pub fn tag(&mut self, pipe: Pipe, chunk: Vec<u8>) -> Vec<u8> {
        let Some(tag) = &self.tag else { return chunk };
        let (tag, mut tagged) = (self.fields.fill(tag, pipe), Vec::new());
        for piece in chunk.split_inclusive(|&byte| byte == b'\n') {
            if self.open.insert(pipe) {
                tagged.extend_from_slice(&tag);
            }
            tagged.extend_from_slice(piece);
            if piece.ends_with(b"\n") {
                self.open.remove(&pipe);
            }
        }
        tagged
    }
}
