//! Packing elements into bytes, and unpacking them.

use super::{Converter, Data};
use crate::datatype::Representation;
use crate::{Buffer, Result, error};

const PIECE_BYTES: usize = 8 << 10;

impl Data {
    /// Writes the elements at the start of `to`, stored as `format` stores them. Returns how many
    /// bytes that took.
    pub fn pack(&self, format: Representation, to: &Buffer) -> Result<usize> {
        let (ours, from) = (self.datatype().representation(), self.buffer());
        let to = to.slice(0..self.packed_len(format, to, "there is room for")?);
        if format == ours {
            to.copy_from(&from);
            return Ok(to.len());
        }
        pump(&from, Converter::new(self.datatype().signature(), 0, to, ours, format))
    }

    /// The reverse of [`pack`](Self::pack).
    pub fn unpack(&self, format: Representation, from: &Buffer) -> Result<usize> {
        let (ours, to) = (self.datatype().representation(), self.buffer());
        let from = from.slice(0..self.packed_len(format, from, "what is left is")?);
        if format == ours {
            to.copy_from(&from);
        } else {
            pump(&from, Converter::filling(to, format, ours))?;
        }
        Ok(from.len())
    }

    /// Unpacks as many of its first values as `from` holds whole. Returns how many bytes of data
    /// they are here.
    pub fn unpack_some(&self, format: Representation, from: &Buffer) -> Result<usize> {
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
