//! The wire formats that weft wraps around a network library's packets, addresses and memory keys.
//!
//! The libraries take addresses and keys without a length, and trust every byte. So weft appends a checksum,
//! and refuses a damaged address or key before a library sees it.

use bytemuck::{Pod, Zeroable};

use crate::{Header, Key, PeerId};

/// An endpoint's random secret. A packet is delivered only if it carries its receiver's token.
pub type Token = [u8; 8];

/// What comes before a packet's payload.
#[derive(Clone, Copy, Pod, Zeroable)]
#[repr(C)]
pub struct PacketHeader {
    pub token: Token,
    /// The sender, as a little-endian [`PeerId`].
    pub from: [u8; size_of::<PeerId>()],
    pub header: Header,
}

/// How to reach an endpoint.
#[derive(Debug, PartialEq, Eq)]
pub struct Address<'a> {
    pub token: Token,
    /// The library's own address.
    pub packed: &'a [u8],
}

impl<'a> Address<'a> {
    pub fn encode(&self) -> Vec<u8> {
        let body = [&self.token, self.packed].concat();
        [&body[..], &checksum(b"weft-net", &body)].concat()
    }

    pub fn decode(bytes: &'a [u8]) -> Option<Self> {
        let (&token, packed) = verified(b"weft-net", bytes)?.split_first_chunk()?;
        Some(Self { token, packed })
    }
}

/// How to reach a registered memory region. It decodes only with the token of the region's owner.
#[derive(Debug, PartialEq, Eq)]
pub struct RegionKey<'a> {
    pub address: u64,
    pub len: u64,
    /// The library's own key.
    pub packed: &'a [u8],
}

impl<'a> RegionKey<'a> {
    pub fn encode(&self, owner: Token) -> Key {
        let mut key = Key::with_capacity(2 * size_of::<u64>() + self.packed.len() + 4);
        for part in [&self.address.to_le_bytes(), &self.len.to_le_bytes(), self.packed] {
            key.extend_from_slice(part);
        }
        key.extend_from_slice(&checksum(&owner, &key));
        key
    }

    pub fn decode(bytes: &'a [u8], owner: Token) -> Option<Self> {
        let (&address, rest) = verified(&owner, bytes)?.split_first_chunk()?;
        let (&len, packed) = rest.split_first_chunk()?;
        Some(Self { address: u64::from_le_bytes(address), len: u64::from_le_bytes(len), packed })
    }

    /// The address, in the owner's memory, of `len` bytes at `offset`. `None` if they exceed the region.
    pub fn locate(&self, offset: usize, len: usize) -> Option<u64> {
        (offset.checked_add(len)? as u64 <= self.len).then(|| self.address + offset as u64)
    }
}

fn checksum(salt: &[u8], body: &[u8]) -> [u8; 4] {
    let mut hasher = crc32fast::Hasher::new();
    hasher.update(salt);
    hasher.update(body);
    hasher.finalize().to_le_bytes()
}

fn verified<'a>(salt: &[u8], bytes: &'a [u8]) -> Option<&'a [u8]> {
    let (body, &sum) = bytes.split_last_chunk()?;
    (sum == checksum(salt, body)).then_some(body)
}

#[cfg(test)]
mod tests {
    use super::*;

    const TOKEN: Token = *b"12345678";
    const KEY: RegionKey<'_> = RegionKey { address: 4096, len: 100, packed: b"packed" };

    /// Every way to cut `bytes` short or to flip one of its bits.
    fn damaged(bytes: &[u8]) -> impl Iterator<Item = Vec<u8>> {
        let flipped = (0..bytes.len() * 8).map(|bit| {
            let mut copy = bytes.to_vec();
            copy[bit / 8] ^= 1 << (bit % 8);
            copy
        });
        flipped.chain((0..bytes.len()).map(|len| bytes[..len].to_vec()))
    }

    #[test]
    fn address_decodes_only_when_whole() {
        let address = Address { token: TOKEN, packed: b"packed" };
        let bytes = address.encode();
        assert_eq!(Address::decode(&bytes), Some(address));
        assert!(damaged(&bytes).all(|bytes| Address::decode(&bytes).is_none()));
    }

    #[test]
    fn key_decodes_only_when_whole_and_for_its_owner() {
        let bytes = KEY.encode(TOKEN);
        assert_eq!(RegionKey::decode(&bytes, TOKEN), Some(KEY));
        assert_eq!(RegionKey::decode(&bytes, *b"stranger"), None);
        assert!(damaged(&bytes).all(|bytes| RegionKey::decode(&bytes, TOKEN).is_none()));
    }

    #[test]
    fn range_must_lie_within_the_region() {
        assert_eq!(KEY.locate(60, 40), Some(4156));
        assert_eq!(KEY.locate(60, 41), None);
        assert_eq!(KEY.locate(usize::MAX, 2), None);
    }
}
