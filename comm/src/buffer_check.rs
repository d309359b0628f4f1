//! The checks that `WEFT_CHECK` makes on the buffers of sends and receives: a send's bytes must not change while
//! it is active, and no two active receives may share a byte.

use std::collections::BTreeMap;
use std::fmt;
use std::ops::Range;
use std::sync::Arc;

use parking_lot::Mutex;
use weft_core::{
    ANY_SOURCE, ANY_TAG, Buffer, Completion, Data, PROC_NULL, Rank, Request, Result, Tag, error,
};

use crate::{Comm, Findings, Mode, calls};

const CHUNK_BYTES: usize = 64 << 10;

/// The blocks of memory that a rank's active receives are filling. No two overlap. The key is a block's start
/// address, and the value is its end and its receive.
#[derive(Clone, Default)]
pub(crate) struct ReceiveBlocks(Arc<Mutex<BTreeMap<usize, (usize, Description)>>>);

/// Checks the buffer of one send or receive, from each start to the next completion. Dropping it ends the
/// check without a verdict. It displays as the operation that it checks.
pub struct BufferCheck(Box<Checked>);

struct Checked {
    description: Description,
    data: Data,
    receive_blocks: ReceiveBlocks,
    findings: Arc<Findings>,
    state: State,
}

/// An operation, as the program would recognize it in a report.
#[derive(Clone, Copy)]
struct Description {
    call: &'static str,
    is_send: bool,
    peer: Rank,
    tag: Tag,
}

enum State {
    Inactive,
    /// Holds the checksum that the buffer had at the start.
    Sending(u32),
    /// The send has ended, and its buffer had changed. A test may look at a request several times.
    Changed,
    /// Holds the receive's keys in [`ReceiveBlocks`].
    Receiving(Vec<usize>),
}

impl Comm {
    /// As [`isend`](Self::isend). If the communicator [is checked](Self::is_checked), it also returns the check
    /// of the buffer, which the caller is to [`finish`](BufferCheck::finish) when the send completes.
    #[inline(always)]
    pub fn isend_checked(
        &self,
        data: &Data,
        to: Rank,
        tag: Tag,
        mode: Mode,
    ) -> Result<(Request, Option<BufferCheck>)> {
        let check = self.send_check(data, to, tag).map(BufferCheck::begun).transpose()?;
        Ok((self.isend(data, to, tag, mode)?, check))
    }

    /// As [`isend_checked`](Self::isend_checked), for [`irecv`](Self::irecv).
    #[inline(always)]
    pub fn irecv_checked(
        &self,
        data: &Data,
        from: Rank,
        tag: Tag,
    ) -> Result<(Request, Option<BufferCheck>)> {
        let check = self.receive_check(data, from, tag).map(BufferCheck::begun).transpose()?;
        Ok((self.irecv(data, from, tag)?, check))
    }

    /// The check of a blocking receive: fails if an active receive has any byte of `data`.
    #[inline(always)]
    pub(crate) fn require_no_overlap(&self, data: &Data, from: Rank, tag: Tag) -> Result<()> {
        self.receive_check(data, from, tag).map_or(Ok(()), |mut check| check.begin())
    }

    /// The check for a send, which has not begun. `None` unless the communicator is checked.
    #[inline(always)]
    pub(crate) fn send_check(&self, data: &Data, to: Rank, tag: Tag) -> Option<BufferCheck> {
        self.is_checked().then(|| self.buffer_check(data.clone(), true, to, tag))
    }

    /// As [`send_check`](Self::send_check), for a receive.
    #[inline(always)]
    pub(crate) fn receive_check(&self, data: &Data, from: Rank, tag: Tag) -> Option<BufferCheck> {
        self.is_checked().then(|| self.buffer_check(data.clone(), false, from, tag))
    }

    #[cold]
    #[inline(never)]
    fn buffer_check(&self, data: Data, is_send: bool, peer: Rank, tag: Tag) -> BufferCheck {
        BufferCheck(Box::new(Checked {
            description: Description { call: calls::current(), is_send, peer, tag },
            data: if peer == PROC_NULL { Data::EMPTY } else { data },
            receive_blocks: self.runtime().receive_blocks.clone(),
            findings: Arc::clone(self.runtime().findings()),
            state: State::Inactive,
        }))
    }
}

impl BufferCheck {
    fn begun(mut self) -> Result<Self> {
        self.begin().map(|()| self)
    }

    /// Begins the check. Fails if a receive's buffer overlaps that of an active receive, or overlaps itself.
    #[cold]
    pub(crate) fn begin(&mut self) -> Result<()> {
        let checked = &mut *self.0;
        if checked.description.is_send {
            checked.state = State::Sending(checked.checksum()?);
            return Ok(());
        }
        let (mut active, mut starts) = (checked.receive_blocks.0.lock(), Vec::new());
        for Range { start, end } in checked.blocks() {
            let previous = active.range(..end).next_back().map(|(_, it)| *it);
            if let Some((_, other)) = previous.filter(|(previous_end, _)| *previous_end > start) {
                starts.iter().for_each(|start| _ = active.remove(start));
                return checked.findings.judge(error!(
                    Buffer,
                    "the buffer of {} overlaps that of {other}, which is not complete: give each \
                     receive bytes of its own",
                    checked.description
                ));
            }
            active.insert(start, (end, checked.description));
            starts.push(start);
        }
        checked.state = State::Receiving(starts);
        Ok(())
    }

    /// Ends the check of an operation that has ended with `completion`. If a send's bytes have changed, and the
    /// send has no other error, the completion gets an error for that.
    #[cold]
    pub fn finish(&mut self, mut completion: Completion) -> Completion {
        let has_changed = match self.0.state {
            State::Sending(before) => Ok(before) != self.0.checksum(),
            State::Changed => true,
            State::Inactive | State::Receiving(_) => false,
        };
        self.abandon();
        if has_changed {
            let remedy = "leave a send buffer alone until its request is complete";
            let finding = error!(Buffer, "the buffer of {self} was changed in flight: {remedy}");
            if let Err(error) = self.0.findings.judge(finding) {
                self.0.state = State::Changed;
                completion.error.get_or_insert(error);
            }
        }
        completion
    }

    /// Ends the check without a verdict.
    pub(crate) fn abandon(&mut self) {
        if let State::Receiving(starts) = std::mem::replace(&mut self.0.state, State::Inactive) {
            let mut active = self.0.receive_blocks.0.lock();
            starts.iter().for_each(|start| _ = active.remove(start));
        }
    }
}

impl Drop for BufferCheck {
    fn drop(&mut self) {
        self.abandon();
    }
}

impl Checked {
    /// The addresses of the buffer's contiguous blocks.
    fn blocks(&self) -> Vec<Range<usize>> {
        let mut blocks = Vec::new();
        self.data.datatype().walk(0..self.data.bytes(), |stripe| {
            let starts =
                stripe.offsets().map(|offset| self.data.start().addr().wrapping_add_signed(offset));
            blocks.extend(starts.map(|start| start..start + stripe.len));
        });
        blocks
    }

    fn checksum(&self) -> Result<u32> {
        let (buffer, mut hasher) = (self.data.located()?, crc32fast::Hasher::new());
        let mut chunk = vec![0; buffer.len().min(CHUNK_BYTES)];
        for start in (0..buffer.len()).step_by(CHUNK_BYTES) {
            let chunk = &mut chunk[..CHUNK_BYTES.min(buffer.len() - start)];
            // SAFETY: the chunk is not otherwise used during the copy.
            let room = unsafe { Buffer::from_raw(chunk.as_mut_ptr(), chunk.len()) };
            room.copy_across(&buffer.slice(start..start + room.len()))?;
            hasher.update(chunk);
        }
        Ok(hasher.finalize())
    }
}

impl fmt::Display for BufferCheck {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        self.0.description.fmt(f)
    }
}

impl fmt::Display for Description {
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
