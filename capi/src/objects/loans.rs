//! Under `WEFT_CHECK`, the buffers that the program has lent to sends and receives.

use std::collections::BTreeMap;
use std::fmt;
use std::ops::Range;

use parking_lot::Mutex;
use weft_comm::{ANY_SOURCE, ANY_TAG, Data, PROC_NULL, Rank, Result, Tag, calls, error};

const CHUNK_BYTES: usize = 64 << 10;

/// The blocks that receives are filling, none of which overlap: by its start, each one's end and borrower.
static FILLING: Mutex<BTreeMap<usize, (usize, Borrower)>> = Mutex::new(BTreeMap::new());

/// The buffer of one request, which is lent from each start to the next completion.
pub struct Loan {
    pub borrower: Borrower,
    data: Data,
    state: State,
}

/// An operation, as the program would know it.
#[derive(Clone, Copy)]
pub struct Borrower {
    call: &'static str,
    is_send: bool,
    peer: Rank,
    tag: Tag,
}

enum State {
    Returned,
    /// With the checksum of its bytes at the start.
    Sending(u32),
    /// With the starts of its blocks in [`FILLING`].
    Filling(Vec<usize>),
}

impl Loan {
    pub fn to_send(data: &Data, to: Rank, tag: Tag) -> Self {
        Self::new(data, Borrower { call: calls::current(), is_send: true, peer: to, tag })
    }

    pub fn to_receive(data: &Data, from: Rank, tag: Tag) -> Self {
        Self::new(data, Borrower { call: calls::current(), is_send: false, peer: from, tag })
    }

    fn new(data: &Data, borrower: Borrower) -> Self {
        let data = if borrower.peer == PROC_NULL { Data::EMPTY } else { data.clone() };
        Self { borrower, data, state: State::Returned }
    }

    /// Fails if it is a receive's, and another has some of its bytes.
    pub fn begin(&mut self) -> Result<()> {
        if self.borrower.is_send {
            self.state = State::Sending(self.checksum());
            return Ok(());
        }
        let (mut filling, mut starts) = (FILLING.lock(), Vec::new());
        for Range { start, end } in self.blocks() {
            let before = filling.range(..end).next_back().map(|(_, it)| *it);
            if let Some((_, other)) = before.filter(|(its_end, _)| *its_end > start) {
                starts.iter().for_each(|start| _ = filling.remove(start));
                return Err(error!(
                    Buffer,
                    "the buffer of {} overlaps that of {other}, which is not complete: give each \
                     receive bytes of its own",
                    self.borrower
                ));
            }
            filling.insert(start, (end, self.borrower));
            starts.push(start);
        }
        self.state = State::Filling(starts);
        Ok(())
    }

    /// Fails if it is a send's, and its bytes have changed.
    pub fn end(&mut self) -> Result<()> {
        let has_changed = matches!(self.state, State::Sending(before) if before != self.checksum());
        self.give_back();
        if has_changed {
            let remedy = "leave a send buffer alone until its request is complete";
            return Err(error!(
                Buffer,
                "the buffer of {} was changed in flight: {remedy}", self.borrower
            ));
        }
        Ok(())
    }

    pub fn give_back(&mut self) {
        if let State::Filling(starts) = std::mem::replace(&mut self.state, State::Returned) {
            let mut filling = FILLING.lock();
            starts.iter().for_each(|start| _ = filling.remove(start));
        }
    }

    fn blocks(&self) -> Vec<Range<usize>> {
        let mut blocks = Vec::new();
        self.data.datatype().walk(0..self.data.bytes(), |stripe| {
            let starts =
                stripe.offsets().map(|offset| self.data.start().addr().wrapping_add_signed(offset));
            blocks.extend(starts.map(|start| start..start + stripe.len));
        });
        blocks
    }

    fn checksum(&self) -> u32 {
        let (buffer, mut hasher) = (self.data.buffer(), crc32fast::Hasher::new());
        let mut chunk = vec![0; buffer.len().min(CHUNK_BYTES)];
        for start in (0..buffer.len()).step_by(CHUNK_BYTES) {
            let chunk = &mut chunk[..CHUNK_BYTES.min(buffer.len() - start)];
            buffer.read(start, chunk);
            hasher.update(chunk);
        }
        hasher.finalize()
    }
}

impl Drop for Loan {
    fn drop(&mut self) {
        self.give_back();
    }
}

impl fmt::Display for Borrower {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        write!(f, "the {} {} ", self.call, if self.is_send { "to" } else { "from" })?;
        match self.peer {
            ANY_SOURCE => f.write_str("any rank"),
            PROC_NULL => f.write_str("MPI_PROC_NULL"),
            rank => write!(f, "rank {rank}"),
        }?;
        if self.tag == ANY_TAG {
            f.write_str(" with any tag")
        } else {
            write!(f, " with tag {}", self.tag)
        }
    }
}
