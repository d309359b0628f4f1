//! Rendezvous through pinned blocks, for a device that the other end cannot reach. No CPU copies a byte on its way to a
//! device, and the copies and transfers of several blocks overlap.
//!
//! ```text
//!   sender               receiver
//!   RTS -------------->
//!   <----------- STAGE   the sender's device begins to copy blocks to the host
//!   BLOCK ------------>  on one host the receiver maps the block; otherwise it gets it into a block of its own
//!   <------ BLOCK_DONE   the sender's block is free for a later part
//!   BLOCK ------------>
//!   <------------- FIN
//! ```
//!
//! A sender whose buffer is in host memory has no part in it: the receiver gets each block from that buffer.
//!
//! If a block is refused at either end, the receiver starts again with the pipeline. If the sender's device fails, both
//! requests fail.

use std::collections::VecDeque;
use std::mem;
use std::ops::Range;

use serde::{Deserialize, Serialize};
use weft_gpu::{Copying, Lane, Pinned};
use weft_transport::{Capabilities, Direction, Full, Key, Region, Route};

use super::channel::Channel;
use super::rndv::{Inbound, Outbound, ReceiveState, ReceiveStep, failure_of_sender};
use super::transfer::Transfers;
use super::wire::decode;
use super::{Control, Kind, Malformed, MessageId};
use crate::engine::Work;
use crate::memory::{BlockHandle, GRAIN_BYTES, SHARED_BLOCK_BYTES, SharedBlock};
use crate::{Buffer, Engine, MemoryKind, Result};

/// Each end has this many blocks under way.
const BLOCKS_AHEAD: usize = 4;
/// Only the first block's copy and the last one's overlap with nothing, so a message is cut into this many.
const BLOCKS_PER_MESSAGE: usize = 8;
/// A message of fewer packets than this is faster by the pipeline, which needs no second handshake.
const LEAST_PACKETS: usize = 4;

/// The payload of a STAGE.
#[derive(Serialize, Deserialize)]
struct Wanted {
    len: usize,
    is_mapped: bool,
}

/// The payload of a BLOCK. Blocks follow each other in the message.
#[derive(Serialize, Deserialize)]
enum Announcement {
    Mapped(usize, BlockHandle),
    Registered(usize, Key),
    Refused,
    Failed,
}

pub fn least_bytes(can: &Capabilities) -> usize {
    LEAST_PACKETS * can.packet_bytes
}

/// The next block of a message of `len` bytes.
fn block_at(start: usize, len: usize, can: &Capabilities) -> Range<usize> {
    let bytes = (len / BLOCKS_PER_MESSAGE).max(least_bytes(can)).next_multiple_of(GRAIN_BYTES);
    start..len.min(start + bytes.min(SHARED_BLOCK_BYTES))
}

pub struct Sender {
    wanted: Wanted,
    next: usize,
    blocks: VecDeque<Block>,
    /// How many of the blocks have been announced, and how many of those the receiver is done with.
    announced: usize,
    done: usize,
    has_stopped: bool,
    /// Whether the work queue is polling a copy, and so comes back by itself.
    is_polled: bool,
}

struct Block {
    len: usize,
    memory: BlockMemory,
    copying: Box<dyn Copying>,
    region: Option<(Route, Region)>,
}

enum BlockMemory {
    Shared(SharedBlock),
    Private(Pinned),
}

impl BlockMemory {
    fn start(&self) -> *mut u8 {
        match self {
            Self::Shared(block) => block.start(),
            Self::Private(block) => block.start(),
        }
    }
}

impl Sender {
    /// Fails while a copy is in flight.
    pub fn advance(&mut self, message: &Outbound, channel: &mut Channel<'_>) -> Result<(), Full> {
        self.announced -= self.done;
        for block in self.blocks.drain(..mem::take(&mut self.done)) {
            block.region.into_iter().for_each(|region| channel.deregister(region));
        }
        if !self.has_stopped {
            let last_word = match self.move_blocks(message, channel) {
                Ok(true) => None,
                Ok(false) => Some(Announcement::Refused),
                Err(error) => {
                    channel.staging.fail(message.request, error);
                    Some(Announcement::Failed)
                }
            };
            self.has_stopped = last_word.is_some();
            last_word.iter().for_each(|it| announce(it, message, channel));
        }
        self.is_polled = !self.has_stopped && self.announced < self.blocks.len();
        if self.is_polled { Err(Full) } else { Ok(()) }
    }

    /// Starts the copies that there is room for, and announces those that have ended. Returns false at a refusal.
    fn move_blocks(&mut self, message: &Outbound, channel: &mut Channel<'_>) -> Result<bool> {
        let device = message.data.device();
        while self.next < self.wanted.len && self.blocks.len() < BLOCKS_AHEAD {
            let bytes = block_at(self.next, self.wanted.len, &channel.can);
            let memory = match self.wanted.is_mapped.then(|| channel.take_block(device)) {
                None => BlockMemory::Private(Pinned::new(device, bytes.len())?),
                Some(Some(block)) => BlockMemory::Shared(block),
                // Waiting for another message's block could wait for a rank that is suspended.
                Some(None) if self.blocks.is_empty() => return Ok(false),
                Some(None) => break,
            };
            let (from, to) =
                (message.data.slice(bytes.clone()), memory.start().expose_provenance());
            // SAFETY: the block is kept until its copy has ended, and so is the request that has the buffer.
            let copying = unsafe { from.start_copy(Lane::ToHost, to) }?;
            self.blocks.push_back(Block { len: bytes.len(), memory, copying, region: None });
            self.next = bytes.end;
        }
        while let Some(Block { len, memory, copying, region }) = self.blocks.get_mut(self.announced)
            && copying.poll().transpose()?.is_some()
        {
            let announcement = match memory {
                BlockMemory::Shared(block) => Announcement::Mapped(*len, block.handle()),
                BlockMemory::Private(block) => {
                    // SAFETY: the block is filled, and is kept until its region has been deregistered.
                    *region = unsafe {
                        channel.register(&Buffer::from_raw(block.start(), *len), Direction::Get)
                    };
                    let Some((_, region)) = region else { return Ok(false) };
                    Announcement::Registered(*len, region.key.clone())
                }
            };
            announce(&announcement, message, channel);
            self.announced += 1;
        }
        Ok(true)
    }
}

fn announce(announcement: &Announcement, message: &Outbound, channel: &mut Channel<'_>) {
    channel.send_control(Control::about(Kind::BLOCK, message.id).carrying(announcement));
}

pub struct Receiver {
    source: Source,
    /// Where the next block begins.
    next: usize,
    /// The get of that block.
    get: Option<Get>,
    /// How many of the sender's blocks the device is still copying, as far as the sender knows.
    borrowed: usize,
    is_polled: bool,
}

enum Source {
    /// The key of the sender's buffer.
    Buffer(Key),
    Blocks(VecDeque<Announcement>),
}

struct Get {
    transfers: Transfers,
    to: Buffer,
    /// The memory of `to`, if the receive's buffer is on a device.
    block: Option<Pinned>,
}

impl Receiver {
    /// For a message whose sender has registered its buffer, which is in host memory.
    pub fn of_buffer(key: Key) -> Self {
        Self::new(Source::Buffer(key))
    }

    /// Asks the sender for blocks. If they are not `mapped`, the receive's buffer is on a device or has no gaps.
    pub fn of_blocks(message: &Inbound, is_mapped: bool, channel: &mut Channel<'_>) -> Self {
        let wanted = Wanted { len: message.destination.len(), is_mapped };
        channel.send_control(Control::about(Kind::STAGE, message.id).carrying(&wanted));
        Self::new(Source::Blocks(VecDeque::new()))
    }

    fn new(source: Source) -> Self {
        Self { source, next: 0, get: None, borrowed: 0, is_polled: false }
    }

    pub fn transfers(&mut self) -> Option<&mut Transfers> {
        self.get.as_mut().map(|get| &mut get.transfers)
    }

    /// Fails while it waits for a copy, or for room.
    pub fn advance(
        &mut self,
        message: &mut Inbound,
        channel: &mut Channel<'_>,
    ) -> Result<ReceiveStep, Full> {
        self.is_polled = true;
        let step = self.take_blocks(message, channel)?;
        if self.borrowed > 0 {
            let in_flight = channel.staging.in_flight(message.request).min(self.borrowed);
            (in_flight..mem::replace(&mut self.borrowed, in_flight))
                .for_each(|_| channel.send_control(Control::about(Kind::BLOCK_DONE, message.id)));
        }
        if self.borrowed > 0 {
            return Err(Full);
        } else if matches!(step, ReceiveStep::Done) {
            channel.send_control(Control::about(Kind::FIN, message.id));
        }
        self.is_polled = false;
        Ok(step)
    }

    /// Takes in all blocks that are ready. If it is called again, it comes to the same step.
    fn take_blocks(
        &mut self,
        message: &mut Inbound,
        channel: &mut Channel<'_>,
    ) -> Result<ReceiveStep, Full> {
        let (request, len) = (message.request, message.destination.len());
        loop {
            if let Some(Get { transfers, to, .. }) = &mut self.get {
                match transfers.advance(channel, to, request)? {
                    None => return Ok(ReceiveStep::Waits),
                    Some(false) => return Ok(ReceiveStep::FallsBack),
                    Some(true) => self.end_get(message, channel),
                }
            }
            if self.next == len {
                return Ok(ReceiveStep::Done);
            } else if self.borrowed == 0 && channel.staging.in_flight(request) >= BLOCKS_AHEAD {
                return Err(Full);
            }
            let next = self.next;
            let (bytes, key, offset) = match &mut self.source {
                Source::Buffer(key) => (block_at(next, len, &channel.can).len(), key.clone(), next),
                Source::Blocks(ready) => match ready.front() {
                    None => return Ok(ReceiveStep::Waits),
                    Some(Announcement::Failed) => {
                        channel.staging.fail(request, failure_of_sender());
                        return Ok(ReceiveStep::Done);
                    }
                    Some(&Announcement::Mapped(bytes, handle)) if bytes <= len - next => {
                        if !self.copy_mapped((bytes, handle), message, channel) {
                            return Ok(ReceiveStep::FallsBack);
                        }
                        continue;
                    }
                    Some(Announcement::Registered(bytes, key)) if *bytes <= len - next => {
                        (*bytes, key.clone(), 0)
                    }
                    Some(_) => return Ok(ReceiveStep::FallsBack),
                },
            };
            let mut to = message.destination.buffer().slice(next..next + bytes);
            let block = (to.kind() == MemoryKind::Device).then(|| Pinned::new(to.device(), bytes));
            let Ok(block) = block.transpose() else { return Ok(ReceiveStep::FallsBack) };
            if let Some(block) = &block {
                // SAFETY: the block is kept until the get has ended.
                to = unsafe { Buffer::from_raw(block.start(), bytes) };
            }
            let transfers = Transfers::new(Direction::Get, key, offset, 0..bytes);
            self.get = Some(Get { transfers, to, block });
        }
    }

    fn end_get(&mut self, message: &Inbound, channel: &mut Channel<'_>) {
        let Get { to, block, .. } = self.get.take().expect("it has just ended");
        if let Some(block) = block {
            let part = message.destination.buffer().slice(self.next..self.next + to.len());
            // SAFETY: the block is kept until the copy has ended.
            let copying =
                unsafe { part.start_copy(Lane::ToDevice, block.start().expose_provenance()) };
            channel.staging.track(message.request, copying, block);
        }
        self.pass_block(to.len());
        if matches!(self.source, Source::Blocks(_)) {
            channel.send_control(Control::about(Kind::BLOCK_DONE, message.id));
        }
    }

    /// Returns false if the block cannot be mapped.
    fn copy_mapped(
        &mut self,
        (len, handle): (usize, BlockHandle),
        Inbound { id, request, destination, .. }: &mut Inbound,
        channel: &mut Channel<'_>,
    ) -> bool {
        let Some(block) = channel.attach_block(handle).filter(|it| len <= it.bytes()) else {
            return false;
        };
        let to = destination.buffer().slice(self.next..self.next + len);
        if to.kind() == MemoryKind::Device {
            block.pin_for(to.device());
            // SAFETY: the sender leaves the block alone until it is told that the copy has ended.
            let copying =
                unsafe { to.start_copy(Lane::ToDevice, block.start().expose_provenance()) };
            channel.staging.track(*request, copying, block);
            self.borrowed += 1;
        } else {
            // SAFETY: as above.
            let bytes = unsafe { std::slice::from_raw_parts(block.start(), len) };
            destination.write(self.next, bytes, *request, channel.staging);
            channel.send_control(Control::about(Kind::BLOCK_DONE, *id));
        }
        self.pass_block(len);
        true
    }

    fn pass_block(&mut self, len: usize) {
        self.next += len;
        if let Source::Blocks(ready) = &mut self.source {
            ready.pop_front();
        }
    }
}

/// The sender's side. Its send goes on waiting, for a FIN or else for the CTS of the pipeline.
impl Engine {
    pub(super) fn on_stage(&mut self, id: MessageId, payload: &[u8]) -> Result<(), Malformed> {
        let wanted: Wanted = decode(payload)?;
        let send = self.rendezvous.answered(id, wanted.len)?;
        if send.message.data.kind() == MemoryKind::Host || send.staged.is_some() {
            return Err(Malformed);
        }
        let (blocks, has_stopped, is_polled) = (VecDeque::new(), false, true);
        let sender =
            Sender { wanted, next: 0, blocks, announced: 0, done: 0, has_stopped, is_polled };
        send.staged = Some(Box::new(sender));
        self.work.push(Work::Send(id));
        Ok(())
    }

    pub(super) fn on_block_done(&mut self, id: MessageId) -> Result<(), Malformed> {
        let sender = self.rendezvous.answered(id, 0)?.staged.as_mut();
        let sender = sender.filter(|it| it.done < it.announced).ok_or(Malformed)?;
        sender.done += 1;
        if !mem::replace(&mut sender.is_polled, true) {
            self.work.push(Work::Send(id));
        }
        Ok(())
    }

    /// Frees the blocks of a send that has ended, each once its copy has.
    #[cold]
    pub(super) fn end_staged_send(&mut self, message: &Outbound, sender: Sender) {
        for Block { memory, copying, region, .. } in sender.blocks {
            self.deregister(region);
            self.staging.track(message.request, Ok(copying), memory);
        }
    }
}

/// The receiver's side.
impl Engine {
    pub(super) fn on_block(&mut self, id: MessageId, payload: &[u8]) -> Result<(), Malformed> {
        // A receiver that has fallen back still hears of the blocks that were under way.
        if let Some(receive) = self.rendezvous.receives.get_mut(&id)
            && let ReceiveState::Staged(receiver) = &mut receive.state
            && let Source::Blocks(ready) = &mut receiver.source
        {
            // A key may be longer than a control packet, which then cuts it.
            ready.push_back(decode(payload).unwrap_or(Announcement::Refused));
            if !mem::replace(&mut receiver.is_polled, true) {
                self.work.push(Work::Receive(id));
            }
        }
        Ok(())
    }
}
