//! Packing elements into bytes, and unpacking them.

use super::{Converter, Data, HostCopy, MemoryKind};
use crate::datatype::Representation;
use crate::{Buffer, Result, error};

const PIECE_BYTES: usize = 8 << 10;

impl Data {
    /// Writes a program's elements at the start of `to`, stored as `format` stores them. Returns how many
    /// bytes that took.
    pub fn pack(&self, format: Representation, to: &Buffer) -> Result<usize> {
        let (ours, from) = (self.datatype().representation(), self.located()?);
        let to = to.slice(0..self.packed_len(format, to, "there is room for")?);
        if format == ours {
            return to.copy_across(&from).map(|()| to.len());
        } else if let Some(copy) = HostCopy::of(self)? {
            return copy.load().and_then(|()| copy.data().pack(format, &to));
        } else if to.kind() == MemoryKind::Device {
            let (_memory, packed) = Buffer::allocate(to.len())?;
            return self
                .pack(format, &packed)
                .and_then(|len| to.copy_across(&packed).map(|()| len));
        }
        pump(&from, Converter::new(self.datatype().signature(), 0, to, ours, format))
    }

    /// The reverse of [`pack`](Self::pack).
    pub fn unpack(&self, format: Representation, from: &Buffer) -> Result<usize> {
        let from = from.slice(0..self.packed_len(format, from, "what is left is")?);
        if format == self.datatype().representation() {
            self.located()?.copy_across(&from)?;
        } else {
            self.unpack_some(format, &from)?;
        }
        Ok(from.len())
    }

    /// Unpacks as many of its first values as `from` holds whole. Returns how many bytes of data
    /// they are here.
    pub fn unpack_some(&self, format: Representation, from: &Buffer) -> Result<usize> {
        if let Some(copy) = HostCopy::of(self)? {
            return copy
                .data()
                .unpack_some(format, from)
                .and_then(|len| copy.store(len).map(|()| len));
        } else if from.kind() == MemoryKind::Device {
            let (_memory, packed) = Buffer::allocate(from.len())?;
            return packed.copy_across(from).and_then(|()| self.unpack_some(format, &packed));
        }
        let ours = self.datatype().representation();
        let len = from.len().min(self.count() * self.datatype().size_in(format));
        let values = self.datatype().signature().within(len, format);
        let to = self.buffer().slice(0..values.bytes_in(ours));
        pump(&from.slice(0..values.bytes_in(format)), Converter::filling(to, format, ours))
    }

    fn packed_len(&self, format: Representation, room: &Buffer, has: &str) -> Result<usize> {
        let (len, room) = (self.count() * self.datatype().size_in(format), room.len());
        if len > room {
            let remedy = "check the count, and the size of the packed buffer";
            return Err(error!(
                Truncate,
                "the data packs to {len} bytes, but {has} {room}: {remedy}"
            ));
        }
        Ok(len)
    }
}

fn pump(from: &Buffer, mut converter: Converter) -> Result<usize> {
    let mut piece = [0; PIECE_BYTES];
    for offset in (0..from.len()).step_by(PIECE_BYTES) {
        let piece = &mut piece[..PIECE_BYTES.min(from.len() - offset)];
        from.read(offset, piece);
        converter.feed(piece, &mut Buffer::write);
    }
    let (written, result) = converter.finish();
    result.map(|()| written)
}
