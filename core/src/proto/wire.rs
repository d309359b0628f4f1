//! The header that every packet has. Its numbers are little-endian, whatever the host.
//!
//! Each protocol describes the payloads of its own packets.

use bytemuck::{Pod, Zeroable};
use serde::{Deserialize, Serialize};
use smallvec::SmallVec;

use crate::datatype::Representation;
use crate::{Envelope, PeerId, TypeHash};

/// What a packet is.
#[derive(Clone, Copy, Debug, PartialEq, Eq, Pod, Zeroable)]
#[repr(transparent)]
pub struct Kind(u8);

impl Kind {
    // In `eager.rs`.
    pub const EAGER: Self = Self(1);
    pub const EAGER_SYNC: Self = Self(2);
    pub const EAGER_UNCREDITED: Self = Self(3);
    pub const ACK: Self = Self(4);
    // In `rndv.rs`.
    pub const RTS: Self = Self(5);
    pub const FIN: Self = Self(6);
    // In `rndv_split.rs`.
    pub const RTR: Self = Self(7);
    pub const PUT_DONE: Self = Self(8);
    // In `rndv_pipeline.rs`.
    pub const CTS: Self = Self(9);
    pub const FRAGMENT: Self = Self(10);
    pub const PREFIX: Self = Self(11);
    pub const PREFIX_ACK: Self = Self(12);
    // In `credit.rs`.
    pub const CREDIT_REQUEST: Self = Self(13);
    pub const CREDIT_REPLY: Self = Self(14);
    pub const CREDIT: Self = Self(15);
    // In `cancel.rs`.
    pub const CANCEL: Self = Self(16);
    pub const CANCELLED: Self = Self(17);
    // In `../abort.rs`.
    pub const ABORT: Self = Self(18);
    // In `service.rs`.
    pub const ACTIVE: Self = Self(19);
    // In `rndv_pipeline.rs`.
    pub const SEND_FAILED: Self = Self(20);
    // In `rndv_staged.rs`.
    pub const STAGE: Self = Self(21);
    pub const BLOCK: Self = Self(22);
    pub const BLOCK_DONE: Self = Self(23);
}

/// Names a message by the other process, and by the sequence number of the message's first packet.
#[derive(Clone, Copy, Debug, PartialEq, Eq, PartialOrd, Ord, Hash)]
pub struct MessageId {
    pub peer: PeerId,
    pub number: u64,
}

/// A packet that no correct peer sends.
pub struct Malformed;

/// The header of every packet.
///
/// A message's first packet has its envelope here. A later packet has the message's number in place of the tag and the
/// source, and a fragment also has its offset in place of the context. So a FIN differs from the last one only where a
/// [transport](weft_transport::Header) expects that.
#[derive(Clone, Copy, Pod, Zeroable)]
#[repr(C, packed)]
pub struct Header {
    pub kind: Kind,
    representation: u8,
    /// Credit that is returned to the packet's receiver.
    credit: u16,
    /// The low bits of the packet's sequence number.
    sequence: u32,
    element: u32,
    context: u64,
    source: u32,
    tag: i32,
}

impl Header {
    /// The header of a message's first packet.
    #[inline(always)]
    pub fn message(
        kind: Kind,
        envelope: Envelope,
        element: TypeHash,
        representation: Representation,
    ) -> Self {
        Self {
            kind,
            representation: representation.to_bits(),
            element: element.0.to_le(),
            context: envelope.context.to_le(),
            source: envelope.source.to_le(),
            tag: envelope.tag.to_le(),
            ..Self::zeroed()
        }
    }

    /// The header of a later packet about message `number`.
    pub fn about(kind: Kind, number: u64, offset: usize) -> Self {
        let (source, tag) = (((number >> 32) as u32).to_le(), (number as i32).to_le());
        Self { kind, context: (offset as u64).to_le(), source, tag, ..Self::zeroed() }
    }

    pub fn with_kind(self, kind: Kind) -> Self {
        Self { kind, ..self }
    }

    /// The header as it is sent, in packet `number`, returning `credit`.
    #[inline(always)]
    pub fn encode(self, number: u64, credit: u16) -> weft_transport::Header {
        bytemuck::cast(Self { sequence: (number as u32).to_le(), credit: credit.to_le(), ..self })
    }

    #[inline(always)]
    pub fn decode(bytes: &weft_transport::Header) -> &Self {
        bytemuck::cast_ref(bytes)
    }

    /// How many packets lie between packet `number` and this one.
    #[inline]
    pub fn distance_from(&self, number: u64) -> u32 {
        u32::from_le(self.sequence).wrapping_sub(number as u32)
    }

    #[inline]
    pub fn credit(&self) -> u16 {
        u16::from_le(self.credit)
    }

    #[inline]
    pub fn element(&self) -> TypeHash {
        TypeHash(u32::from_le(self.element))
    }

    /// How the sender stores the message's numbers, unless that is `ours`.
    #[inline]
    pub fn foreign(&self, ours: Representation) -> Option<Representation> {
        Some(Representation::from_bits(self.representation)).filter(|&theirs| theirs != ours)
    }

    #[inline]
    pub fn envelope(&self) -> Envelope {
        Envelope {
            context: u64::from_le(self.context),
            source: u32::from_le(self.source),
            tag: i32::from_le(self.tag),
        }
    }

    /// Whether the packet is a whole message that needs neither an ACK nor converting to `ours`.
    #[inline(always)]
    pub fn is_plain_eager(&self, ours: Representation) -> bool {
        self.kind == Kind::EAGER && self.representation == ours.to_bits()
    }

    /// The number of the message that a later packet is about.
    pub fn message_number(&self) -> u64 {
        u64::from(u32::from_le(self.source)) << 32 | u64::from(i32::from_le(self.tag) as u32)
    }

    /// Where in its message a fragment belongs.
    pub fn offset(&self) -> usize {
        u64::from_le(self.context) as usize
    }
}

/// An encoded payload. Most are a few bytes.
pub type Encoded = SmallVec<[u8; 16]>;

/// A packet that carries none of a message's data, ready to be sent.
#[derive(Clone)]
pub struct Control {
    pub kind: Kind,
    /// The number of the message that it is about, if there is one.
    pub message: u64,
    pub payload: Encoded,
}

impl Control {
    /// A packet that is about no message.
    pub fn new(kind: Kind) -> Self {
        Self { kind, message: 0, payload: Encoded::new() }
    }

    /// A packet about message `id`.
    pub fn about(kind: Kind, id: MessageId) -> Self {
        Self { message: id.number, ..Self::new(kind) }
    }

    pub fn carrying(self, value: &impl Serialize) -> Self {
        Self { payload: encode(value), ..self }
    }
}

pub fn encode(value: &impl Serialize) -> Encoded {
    match postcard::to_slice(value, &mut [0; 32]) {
        Ok(bytes) => Encoded::from_slice(bytes),
        Err(_) => postcard::to_stdvec(value).expect("a vector takes any bytes").into(),
    }
}

pub fn decode<'a, T: Deserialize<'a>>(payload: &'a [u8]) -> Result<T, Malformed> {
    postcard::from_bytes(payload).map_err(|_| Malformed)
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn fragment_keeps_a_number_and_an_offset_beyond_32_bits() {
        for offset in [0, 1 << 31, (1 << 32) + 5, crate::Length::MAX_BYTES] {
            let number = offset as u64 ^ 7;
            let sent = Header::about(Kind::FRAGMENT, number, offset).encode(1, 2);
            let header = Header::decode(&sent);
            assert_eq!((header.message_number(), header.offset()), (number, offset));
        }
    }
}
