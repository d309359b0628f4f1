//! Shortens a packet's header from 40 bytes to 16, so that a message of up to 12 bytes takes one cache line, or
//! one 64-byte work request of a NIC.
//!
//! Most of a header repeats from packet to packet: see [`Header`]. The sender gives that *stable part* a slot, by
//! sending the slot's number after a full header. Later packets name the slot. A slot is never redefined, so packets
//! may overtake each other.

use hashbrown::HashMap;

use crate::network::wire::{PacketHeader, Token};
use crate::{Header, PeerId, PeerMap};

pub const SHORT_BYTES: usize = 16;
const FULL_BYTES: usize = size_of::<PacketHeader>();
/// A full header, and the slot that it defines.
pub const LONGEST_BYTES: usize = FULL_BYTES + 1;
/// How many stable parts without a slot a sender remembers. One that comes again within that time gets a slot.
const CANDIDATES: usize = 4;
/// A longer packet would gain nothing, and might use up a slot.
const MOST_PAYLOAD_BYTES: usize = 2 << 10;

/// A header whose stable part is replaced by an [`Id`], in bytes 0 to 1 and 8 to 11.
pub type ShortHeader = [u8; SHORT_BYTES];

#[derive(Clone, Copy, Default, PartialEq, Eq, Hash)]
struct Stable(u16, u32, u64, u32);

/// A sender and a slot, masked with 48 bits of the receiver's token. So a stranger's packets name no slot.
#[derive(Clone, Copy, PartialEq, Eq)]
struct Id(u16, u32);

#[inline(always)]
fn part<const N: usize>(bytes: &[u8], at: usize) -> [u8; N] {
    *bytes[at..].first_chunk().expect("the part lies within the bytes")
}

impl Stable {
    /// It is read in the pieces in which a header is written, since a wider load would wait for those stores.
    #[inline(always)]
    fn of(header: &Header) -> Self {
        Self(
            u16::from_le_bytes(part(header, 0)),
            u32::from_le_bytes(part(header, 8)),
            u64::from_le_bytes(part(header, 12)),
            u32::from_le_bytes(part(header, 20)),
        )
    }

    #[inline(always)]
    fn expand(self, short: &ShortHeader) -> Header {
        let mut header = Header::default();
        header[..2].copy_from_slice(&self.0.to_le_bytes());
        header[2..8].copy_from_slice(&short[2..8]);
        header[8..12].copy_from_slice(&self.1.to_le_bytes());
        header[12..20].copy_from_slice(&self.2.to_le_bytes());
        header[20..24].copy_from_slice(&self.3.to_le_bytes());
        header[24..].copy_from_slice(&short[12..]);
        header
    }
}

impl Id {
    /// `None` if `from` does not fit.
    fn new(token: Token, from: PeerId, slot: u8) -> Option<Self> {
        let number = from.checked_mul(1 << u8::BITS)? | u32::from(slot);
        let Self(check, mask) = Self::mask(token);
        Some(Self(check, number ^ mask))
    }

    fn mask(token: Token) -> Self {
        Self(u16::from_le_bytes(part(&token, 0)), u32::from_le_bytes(part(&token, 2)))
    }

    #[inline(always)]
    fn of(short: &ShortHeader) -> Self {
        Self(u16::from_le_bytes(part(short, 0)), u32::from_le_bytes(part(short, 8)))
    }

    fn sender_and_slot(self, token: Token) -> Option<(PeerId, u8)> {
        let Self(check, mask) = Self::mask(token);
        let number = self.1 ^ mask;
        (self.0 == check).then_some((number >> u8::BITS, number as u8))
    }

    #[inline(always)]
    fn shorten(self, header: &Header) -> ShortHeader {
        let mut short = ShortHeader::default();
        short[..2].copy_from_slice(&self.0.to_le_bytes());
        short[2..8].copy_from_slice(&header[2..8]);
        short[8..12].copy_from_slice(&self.1.to_le_bytes());
        short[12..].copy_from_slice(&header[24..]);
        short
    }
}

/// A header as it is sent. Its length tells its form.
#[derive(Clone, Copy)]
pub struct Encoded {
    bytes: [u8; LONGEST_BYTES],
    len: u8,
}

impl Default for Encoded {
    fn default() -> Self {
        Self { bytes: [0; LONGEST_BYTES], len: 0 }
    }
}

impl Encoded {
    #[inline]
    pub fn bytes(&self) -> &[u8] {
        &self.bytes[..self.len.into()]
    }
}

/// The sender's state for one link.
pub struct Encoder {
    token: Token,
    from: PeerId,
    latest: Option<(Stable, Id)>,
    slots: HashMap<Stable, Id>,
    candidates: [Stable; CANDIDATES],
}

impl Encoder {
    /// An encoder for packets to the owner of `token`, which knows this process as `from`.
    pub fn new(token: Token, from: PeerId) -> Self {
        Self { token, from, latest: None, slots: HashMap::new(), candidates: Default::default() }
    }

    /// The short form of `header`, if its slot is the one that was last used.
    #[inline(always)]
    pub fn as_latest(&self, header: &Header) -> Option<ShortHeader> {
        let (stable, id) = self.latest.as_ref()?;
        (*stable == Stable::of(header)).then(|| id.shorten(header))
    }

    /// Writes the header of a packet with `len` bytes of payload. If the packet is sent, [`Self::note_sent`] must follow.
    #[inline]
    pub fn encode(&mut self, header: &Header, len: usize, to: &mut Encoded) {
        if len > MOST_PAYLOAD_BYTES {
            return self.write_in_full(header, to);
        }
        let stable = Stable::of(header);
        if self.latest.is_none_or(|(latest, _)| latest != stable) {
            match self.slots.get(&stable) {
                Some(&id) => self.latest = Some((stable, id)),
                None => return self.encode_new(header, to),
            }
        }
        to.bytes[..SHORT_BYTES].copy_from_slice(&self.as_latest(header).expect("it is the latest"));
        to.len = SHORT_BYTES as u8;
    }

    #[inline]
    fn write_in_full(&self, header: &Header, to: &mut Encoded) {
        let full =
            PacketHeader { token: self.token, from: self.from.to_le_bytes(), header: *header };
        to.bytes[..FULL_BYTES].copy_from_slice(bytemuck::bytes_of(&full));
        to.len = FULL_BYTES as u8;
    }

    /// Writes a header that has no slot, and offers it one if it has been seen lately.
    fn encode_new(&mut self, header: &Header, to: &mut Encoded) {
        self.write_in_full(header, to);
        if !self.candidates.contains(&Stable::of(header)) {
            self.candidates.rotate_right(1);
            self.candidates[0] = Stable::of(header);
        } else if let Ok(slot) = u8::try_from(self.slots.len()) {
            (to.bytes[FULL_BYTES], to.len) = (slot, LONGEST_BYTES as u8);
        }
    }

    /// The transport has accepted the packet for which `header` was encoded as `sent`.
    #[inline]
    pub fn note_sent(&mut self, header: &Header, sent: &Encoded) {
        if let Some(&slot) = sent.bytes().get(FULL_BYTES)
            && let Some(id) = Id::new(self.token, self.from, slot)
        {
            self.slots.insert(Stable::of(header), id);
        }
    }
}

/// The receiver's state for all senders.
pub struct Decoder {
    token: Token,
    latest: Option<(Id, PeerId, Stable)>,
    slots: PeerMap<Vec<Option<Stable>>>,
    /// The packets that have overtaken the definition of their slot.
    early: Vec<(ShortHeader, Vec<u8>)>,
}

impl Decoder {
    pub fn new(token: Token) -> Self {
        Self { token, latest: None, slots: PeerMap::default(), early: Vec::new() }
    }

    /// The sender and the header of a packet whose slot is the one that was last used.
    #[inline(always)]
    pub fn as_latest(&self, short: &ShortHeader) -> Option<(PeerId, Header)> {
        let &(id, from, stable) = self.latest.as_ref()?;
        (id == Id::of(short)).then(|| (from, stable.expand(short)))
    }

    /// Hands a packet to `deliver`, with any that have waited for it. A stranger's packet is dropped.
    pub fn decode(
        &mut self,
        encoded: &[u8],
        payload: &[u8],
        deliver: &mut impl FnMut(PeerId, &Header, &[u8]),
    ) {
        if let Ok(short) = encoded.try_into() {
            return self.decode_short(short, payload, deliver);
        }
        let Some((full, slot)) = encoded.split_at_checked(FULL_BYTES) else { return };
        let PacketHeader { token, from, header } = bytemuck::from_bytes(full);
        if *token != self.token {
            return;
        }
        let from = PeerId::from_le_bytes(*from);
        deliver(from, header, payload);
        if let &[slot] = slot {
            let (slots, slot) = (self.slots.get_or_insert_with(from, Vec::new), usize::from(slot));
            slots.resize(slots.len().max(slot + 1), None);
            slots[slot] = Some(Stable::of(header));
            for (short, payload) in std::mem::take(&mut self.early) {
                self.decode_short(&short, &payload, deliver);
            }
        }
    }

    fn decode_short(
        &mut self,
        short: &ShortHeader,
        payload: &[u8],
        deliver: &mut impl FnMut(PeerId, &Header, &[u8]),
    ) {
        let id = Id::of(short);
        let Some((from, slot)) = id.sender_and_slot(self.token) else { return };
        match self.slots.get(from).and_then(|slots| *slots.get(usize::from(slot))?) {
            Some(stable) => {
                self.latest = Some((id, from, stable));
                deliver(from, &stable.expand(short), payload);
            }
            None => self.early.push((*short, payload.into())),
        }
    }

    /// Forgets the slots of a sender that has sent its last packet.
    pub fn forget(&mut self, sender: PeerId) {
        self.slots.remove(sender);
        self.latest = None;
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    const TOKEN: Token = *b"12345678";

    type Packet = (PeerId, Header, Vec<u8>);

    /// Random packets of three senders, with one of `envelopes` stable parts each, and their encoded headers.
    fn traffic(seed: u64, envelopes: u16, token: Token) -> Vec<(Packet, Encoded)> {
        let mut random = fastrand::Rng::with_seed(seed);
        let mut encoders = [0, 70_000, PeerId::MAX >> 7].map(|from| Encoder::new(token, from));
        let (mut packets, mut stable) = (Vec::new(), Header::default());
        for number in 0..6000_u32 {
            if number % 12 == 0 {
                fastrand::Rng::with_seed(random.u16(..envelopes).into()).fill(&mut stable);
            }
            let mut header = stable;
            random.fill(&mut header[2..8]);
            random.fill(&mut header[24..]);
            let (encoder, mut encoded) = (&mut encoders[random.usize(..3)], Encoded::default());
            encoder.encode(&header, 4, &mut encoded);
            // The others find the queue full.
            if random.u8(..4) > 0 {
                encoder.note_sent(&header, &encoded);
                packets.push(((encoder.from, header, number.to_be_bytes().into()), encoded));
            }
        }
        packets
    }

    fn receive(decoder: &mut Decoder, packets: &[(Packet, Encoded)]) -> Vec<Packet> {
        let mut received = Vec::new();
        for ((_, _, payload), encoded) in packets {
            match encoded.bytes().try_into().ok().and_then(|it| decoder.as_latest(it)) {
                Some((from, header)) => received.push((from, header, payload.clone())),
                None => decoder.decode(encoded.bytes(), payload, &mut |from, header, payload| {
                    received.push((from, *header, payload.into()))
                }),
            }
        }
        received.sort_by(|a, b| a.2.cmp(&b.2));
        received
    }

    #[test]
    fn packets_in_any_order_arrive_as_they_were_sent_however_many_envelopes_they_have() {
        for (seed, envelopes) in (0..).zip([1, 5, 300, 10_000]) {
            let mut packets = traffic(seed, envelopes, TOKEN);
            let sent = Vec::from_iter(packets.iter().map(|(packet, _)| packet.clone()));
            assert!(receive(&mut Decoder::new(TOKEN), &packets) == sent);
            packets.chunks_mut(200).for_each(|it| fastrand::Rng::with_seed(seed).shuffle(it));
            assert!(receive(&mut Decoder::new(TOKEN), &packets) == sent);
        }
    }

    #[test]
    fn envelope_is_sent_in_full_only_twice() {
        let packets = traffic(0, 1, TOKEN);
        let in_full = |(packet, encoded): &&(Packet, Encoded)| {
            packet.0 == 70_000 && encoded.bytes().len() > SHORT_BYTES
        };
        assert!((1..=2).contains(&packets.iter().filter(in_full).count()));
    }

    #[test]
    fn strangers_packets_are_dropped_though_their_slots_are_defined() {
        let mut decoder = Decoder::new(TOKEN);
        receive(&mut decoder, &traffic(0, 5, TOKEN));
        assert!(receive(&mut decoder, &traffic(0, 5, *b"stranger")).is_empty());
        assert!(decoder.early.is_empty());
    }
}
