//! Where the bytes of a matched message go as they arrive.

use super::{Buffer, Converter, Staging};
use crate::Result;
use crate::datatype::Representation;
use crate::worker::request::RequestId;

/// All the bytes of a message, as its sender stores them.
pub struct Payload {
    pub(crate) bytes: Vec<u8>,
    /// How the sender stores numbers, if not as this rank does.
    pub(crate) foreign: Option<Representation>,
}

/// Bytes as this rank stores them.
impl From<Vec<u8>> for Payload {
    fn from(bytes: Vec<u8>) -> Self {
        Self { bytes, foreign: None }
    }
}

pub struct Destination {
    /// What gets and fragments write to. It is empty if there is a converter.
    buffer: Buffer,
    len: usize,
    message_bytes: usize,
    intermediary: Intermediary,
}

/// What stands between the arriving bytes and the receive's buffer.
enum Intermediary {
    Nothing,
    Converter(Box<Converter>),
    /// Memory for the whole message, and the receive's buffer, which is too short for it.
    Bounce(Box<(Vec<u8>, Buffer)>),
}

pub enum Finished {
    /// How many bytes the receive's buffer has got, and whether they are right.
    Stored(usize, Result<()>),
    /// The whole message, which has yet to be stored in this buffer.
    Bounced(Vec<u8>, Buffer),
}

impl Destination {
    /// As much of the message as fits goes straight to `to`.
    pub fn direct(to: Buffer, message_bytes: usize) -> Self {
        let len = message_bytes.min(to.len());
        Self { buffer: to.slice(0..len), len, message_bytes, intermediary: Intermediary::Nothing }
    }

    pub fn converting(converter: Converter, message_bytes: usize) -> Self {
        let len = message_bytes.min(converter.capacity());
        Self {
            buffer: Buffer::EMPTY,
            len,
            message_bytes,
            intermediary: Intermediary::Converter(Box::new(converter)),
        }
    }

    /// The whole message goes to memory of its own first. `None` if there is not enough.
    #[cold]
    pub fn bouncing(to: Buffer, message_bytes: usize) -> Option<Self> {
        let mut bytes = Vec::new();
        bytes.try_reserve_exact(message_bytes).ok()?;
        bytes.resize(message_bytes, 0);
        // SAFETY: the vector is not used again until `finish`, which ends the buffer.
        let buffer = unsafe { Buffer::from_raw(bytes.as_mut_ptr(), message_bytes) };
        let intermediary = Intermediary::Bounce(Box::new((bytes, to)));
        Some(Self { buffer, len: message_bytes, message_bytes, intermediary })
    }

    /// How many of the sender's bytes are wanted.
    pub fn len(&self) -> usize {
        self.len
    }

    /// How many bytes were sent.
    pub fn message_bytes(&self) -> usize {
        self.message_bytes
    }

    /// Whether a get or a put can fill [`buffer`](Self::buffer).
    pub fn allows_transfers(&self) -> bool {
        self.takes_any_order() && self.buffer.memory().is_some()
    }

    pub fn buffer(&self) -> &Buffer {
        &self.buffer
    }

    /// A value may span two fragments, so a converter needs them in order.
    pub fn takes_any_order(&self) -> bool {
        !matches!(self.intermediary, Intermediary::Converter(_))
    }

    /// Stores `bytes`, which belong at `offset` in the message of the receive `request`.
    pub fn write(
        &mut self,
        offset: usize,
        bytes: &[u8],
        request: RequestId,
        staging: &mut Staging,
    ) {
        let mut store =
            |to: &Buffer, offset, bytes: &[u8]| staging.store(request, to, offset, bytes);
        match &mut self.intermediary {
            Intermediary::Converter(converter) => converter.feed(bytes, &mut store),
            _ => store(&self.buffer, offset, bytes),
        }
    }

    pub fn finish(self) -> Finished {
        match self.intermediary {
            Intermediary::Nothing => Finished::Stored(self.len, Ok(())),
            Intermediary::Converter(converter) => {
                let (written, result) = converter.finish();
                Finished::Stored(written, result)
            }
            Intermediary::Bounce(bounce) => Finished::Bounced(bounce.0, bounce.1),
        }
    }
}
