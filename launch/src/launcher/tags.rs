//! Marks each line of output with its rank.

use std::collections::BTreeSet;

use crate::Tag;
use crate::link::{Pipe, Stream};

#[derive(Clone)]
pub(super) struct Tagger {
    style: Option<Tag>,
    /// The pipes that are in the middle of a line.
    open: BTreeSet<Pipe>,
}

impl Tagger {
    pub fn new(style: Option<Tag>) -> Self {
        Self { style, open: BTreeSet::new() }
    }

    /// Takes the next chunk of a pipe.
    pub fn tag(&mut self, pipe @ Pipe { rank, stream }: Pipe, chunk: Vec<u8>) -> Vec<u8> {
        let tag = match (self.style, stream) {
            (None, _) => return chunk,
            (Some(Tag::Rank), _) => format!("[{rank}] "),
            (Some(Tag::RankAndStream), Stream::Out) => format!("[1,{rank}]<stdout>: "),
            (Some(Tag::RankAndStream), Stream::Err) => format!("[1,{rank}]<stderr>: "),
        };
        let mut tagged = Vec::new();
        for piece in chunk.split_inclusive(|&byte| byte == b'\n') {
            if self.open.insert(pipe) {
                tagged.extend_from_slice(tag.as_bytes());
            }
            tagged.extend_from_slice(piece);
            if piece.ends_with(b"\n") {
                self.open.remove(&pipe);
            }
        }
        tagged
    }
}
