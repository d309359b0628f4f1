//! Short blocks that travel together through ranks that do not know their sizes.
//!
//! A bundle is a list of records. Each holds one block as its sender stores it, and says whom it is from and for.
//! An empty block has no record. A long block has a record with no bytes, and then goes in a message of its own.
//! So the sender alone decides which way a block goes.

use std::cmp::Ordering;
use std::ops::Range;

use weft_core::datatype::Representation;
use weft_core::{Buffer, Data, Error, Result, error};

use crate::mismatch::{REMEDY, too_long, wrong_length};
use crate::{Coll, Sizes};

/// A bundle starts with this mark, and then its own length. The mark tells it from the plain blocks of a rank that
/// has chosen another algorithm, because its count is wrong.
const MARK: [u8; 8] = *b"\x89bundle\xfe";
const PREFIX_BYTES: usize = MARK.len() + 8;
/// A bundle's first message has at most this many bytes. A second one brings any more.
const HEAD_BYTES: usize = 1 << 10;
/// A record starts with its source, its destination, its block's length and its block's representation.
const RECORD_HEADER_BYTES: usize = 4 + 4 + 2 + 1;
/// The length in the record of a long block.
const LONG: u16 = u16::MAX;

/// Some records, as they travel.
#[derive(Clone)]
pub struct Bundle(Vec<u8>);

/// A record's header, and then its block.
#[derive(Clone, Copy)]
pub struct Record<'a>(&'a [u8]);

impl Default for Bundle {
    fn default() -> Self {
        Self(vec![0; PREFIX_BYTES])
    }
}

impl Bundle {
    /// Adds the record of `block`. Returns whether the block is long, which is above `most_bytes` in canonical
    /// form. So two ranks that swap blocks in place agree on that, however they store them.
    pub fn add(
        &mut self,
        (source, destination): (usize, usize),
        block: &Data,
        most_bytes: u16,
    ) -> bool {
        let is_long = block.canonical_bytes() > usize::from(most_bytes);
        if block.bytes() > 0 {
            self.0.extend_from_slice(&(source as u32).to_le_bytes());
            self.0.extend_from_slice(&(destination as u32).to_le_bytes());
            self.0.extend_from_slice(
                &if is_long { LONG } else { block.bytes() as u16 }.to_le_bytes(),
            );
            self.0.push(block.datatype().representation().to_bits());
            if !is_long {
                let start = self.0.len();
                self.0.resize(start + block.bytes(), 0);
                block.buffer().read(0, &mut self.0[start..]);
            }
        }
        is_long
    }

    pub fn push(&mut self, record: Record<'_>) {
        self.0.extend_from_slice(record.0);
    }

    pub fn append(&mut self, other: &Self) {
        self.0.extend_from_slice(&other.0[PREFIX_BYTES..]);
    }

    pub fn records(&self) -> impl Iterator<Item = Record<'_>> {
        let mut left = &self.0[PREFIX_BYTES..];
        std::iter::from_fn(move || {
            let header = Record(left.get(..RECORD_HEADER_BYTES)?);
            left.split_off(..RECORD_HEADER_BYTES + header.len().unwrap_or(0)).map(Record)
        })
    }

    /// Sends each of `sends` to its rank, and returns a bundle from each of `sources`.
    pub async fn exchange(
        coll: &Coll<'_>,
        mut sends: Vec<(usize, Self)>,
        sources: &[usize],
    ) -> Result<Vec<Self>> {
        for (_, Self(bytes)) in &mut sends {
            let prefix = [MARK, (bytes.len() as u64).to_le_bytes()];
            bytes[..PREFIX_BYTES].copy_from_slice(prefix.as_flattened());
        }
        let coll = &coll.expecting(Sizes::Varying);
        let sending = coll.exchange(messages(sends.iter_mut().map(|(to, it)| (*to, it))), []);
        let receiving = async {
            let mut received = vec![Self(vec![0; HEAD_BYTES]); sources.len()];
            let heads = messages(sources.iter().copied().zip(&mut received));
            coll.expecting(Sizes::AtMost).exchange([], heads).await?;
            for (Self(bytes), &source) in received.iter_mut().zip(sources) {
                let Some(len) = bytes.strip_prefix(&MARK).and_then(<[u8]>::first_chunk) else {
                    return Err(unexpected(coll.team_rank(source) as usize));
                };
                let len = u64::from_le_bytes(*len) as usize;
                (bytes.try_reserve_exact(len.saturating_sub(HEAD_BYTES)))
                    .map_err(|_| error!(NoMem, "no memory is left for {len} bytes of blocks"))?;
                bytes.resize(len, 0);
            }
            let tails =
                messages(sources.iter().copied().zip(&mut received)).split_off(sources.len());
            coll.exchange([], tails).await.map(|()| received)
        };
        coll.overlap(sending, receiving).await
    }
}

/// The first message of each bundle, and then the second of each that has one.
fn messages<'a>(bundles: impl Iterator<Item = (usize, &'a mut Bundle)>) -> Vec<(usize, Buffer)> {
    let (mut heads, mut tails) = (Vec::new(), Vec::new());
    for (rank, Bundle(bytes)) in bundles {
        // SAFETY: `Bundle::exchange` leaves each bundle alone until its transfers have ended.
        let all = unsafe { Buffer::from_raw(bytes.as_mut_ptr(), bytes.len()) };
        heads.push((rank, all.slice(0..all.len().min(HEAD_BYTES))));
        tails.extend((all.len() > HEAD_BYTES).then(|| (rank, all.slice(HEAD_BYTES..all.len()))));
    }
    heads.append(&mut tails);
    heads
}

impl Record<'_> {
    pub fn source(self) -> usize {
        u32::from_le_bytes(self.field(0)) as usize
    }

    pub fn destination(self) -> usize {
        u32::from_le_bytes(self.field(4)) as usize
    }

    /// The block's length, unless it is long.
    fn len(self) -> Option<usize> {
        Some(u16::from_le_bytes(self.field(8))).filter(|&len| len != LONG).map(usize::from)
    }

    fn field<const N: usize>(self, offset: usize) -> [u8; N] {
        *self.0[offset..].first_chunk().expect("a record has a whole header")
    }

    /// Stores the block in `block`, unless it is long. Returns whether it is.
    fn deliver(self, coll: &Coll<'_>, block: &Data) -> Result<bool> {
        let format = Representation::from_bits(self.0[RECORD_HEADER_BYTES - 1]);
        let due = block.count() * block.datatype().size_in(format);
        let Some(len) = self.len() else {
            return if due == 0 { Err(too_long(self.source(), 0)) } else { Ok(true) };
        };
        // SAFETY: the bytes are borrowed until this returns, and only read.
        let bytes = unsafe { Buffer::from_raw(self.0[RECORD_HEADER_BYTES..].as_ptr(), len) };
        match len.cmp(&due) {
            Ordering::Equal => _ = block.unpack(format, &bytes)?,
            Ordering::Less
                if coll.accepts_less() && format == block.datatype().representation() =>
            {
                block.buffer().copy_from(&bytes);
            }
            Ordering::Less if coll.accepts_less() => _ = block.unpack_some(format, &bytes)?,
            _ => return Err(wrong_length(self.source(), len, due)),
        }
        Ok(false)
    }
}

/// Stores the short blocks of `bundles`, which hold all the records for this process from the other `sources`.
/// Returns, for each of `sources`, whether its block is long.
pub fn deliver(
    coll: &Coll<'_>,
    bundles: &[Bundle],
    sources: Range<usize>,
    block_from: impl Fn(usize) -> Data,
) -> Result<Vec<bool>> {
    let mut are_long = vec![None; sources.len()];
    for record in bundles.iter().flat_map(Bundle::records) {
        let source = record.source();
        if !sources.contains(&source) || record.destination() != coll.rank() {
            return Err(unexpected(source));
        }
        are_long[source - sources.start] = Some(record.deliver(coll, &block_from(source))?);
    }
    let check = |(source, is_long): (usize, Option<bool>)| match is_long {
        None if source != coll.rank() && !coll.accepts_less() && block_from(source).bytes() > 0 => {
            Err(wrong_length(source, 0, block_from(source).bytes()))
        }
        _ => Ok(is_long == Some(true)),
    };
    sources.zip(are_long).map(check).collect()
}

fn unexpected(source: usize) -> Error {
    error!(Count, "rank {source} sent other blocks than were due: {REMEDY}, and the same root")
}
