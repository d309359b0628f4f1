//! Carries a stream of packed values from one representation to another, a piece at a time.

use smallvec::SmallVec;

use crate::datatype::{Predefined, Representation, Signature};
use crate::{Buffer, Error, Result, error};

/// The size of the largest predefined type.
const MAX_BASIC_BYTES: usize = 32;
const BATCH_BYTES: usize = 4 << 10;

/// Converts one stream, which may be cut anywhere, even inside a value.
pub struct Converter {
    signature: Signature,
    from: Representation,
    to: Representation,
    /// The number of the next value in the signature.
    next: usize,
    /// The start of a value that the last piece ended in.
    partial: SmallVec<[u8; MAX_BASIC_BYTES]>,
    output: Buffer,
    written: usize,
    capacity: usize,
    error: Option<Error>,
}

impl Converter {
    /// For values that fill `output`, which stores them as `to` does.
    pub fn filling(output: Buffer, from: Representation, to: Representation) -> Self {
        let (signature, skip) = output.signature();
        Self::new(signature, skip, output, from, to)
    }

    /// For values of `signature`, from `skip` bytes into it as `to` measures them.
    pub(super) fn new(
        signature: Signature,
        skip: usize,
        output: Buffer,
        from: Representation,
        to: Representation,
    ) -> Self {
        let [start, end] = [skip, skip + output.len()].map(|bytes| signature.within(bytes, to));
        let is_whole = start.bytes_in(to) == skip;
        let capacity = if is_whole { end.bytes_in(from) - start.bytes_in(from) } else { 0 };
        let (next, partial) = (start.basics, SmallVec::new());
        Self { signature, from, to, next, partial, output, written: 0, capacity, error: None }
    }

    /// How many bytes may be fed to it in all.
    pub fn capacity(&self) -> usize {
        self.capacity
    }

    /// Converts `input`, and has `store` write the result at an offset in the output.
    pub fn feed(&mut self, mut input: &[u8], store: &mut impl FnMut(&Buffer, usize, &[u8])) {
        let mut batch = [0; BATCH_BYTES];
        let mut filled = 0;
        while !input.is_empty() {
            if BATCH_BYTES - filled < MAX_BASIC_BYTES {
                self.emit(&batch[..std::mem::take(&mut filled)], store);
            }
            let (basic, run) = self.signature.run_at(self.next);
            let size = basic.size_in(self.from);
            if self.partial.is_empty() && input.len() >= size {
                let room = (BATCH_BYTES - filled) / basic.size_in(self.to);
                let whole;
                (whole, input) = input.split_at(run.min(room).min(input.len() / size) * size);
                filled += self.convert(basic, whole, &mut batch[filled..]);
                continue;
            }
            let more;
            (more, input) = input.split_at(input.len().min(size - self.partial.len()));
            self.partial.extend_from_slice(more);
            if self.partial.len() == size {
                let whole = std::mem::take(&mut self.partial);
                filled += self.convert(basic, &whole, &mut batch[filled..]);
            }
        }
        self.emit(&batch[..filled], store);
    }

    /// How many bytes it has written, and whether they are right.
    pub fn finish(self) -> (usize, Result<()>) {
        (self.written, self.error.map_or(Ok(()), Err))
    }

    /// Returns how much of `output` it used.
    fn convert(&mut self, basic: Predefined, input: &[u8], output: &mut [u8]) -> usize {
        let count = input.len() / basic.size_in(self.from);
        let output = &mut output[..count * basic.size_in(self.to)];
        let mut result = self.from.convert(self.to, basic.scalar(), input, output);
        let is_stored = [self.from, self.to].contains(&Representation::EXTERNAL32);
        if basic == Predefined::Packed && !is_stored && self.error.is_none() {
            result = Err(error!(
                Conversion,
                "MPI_PACKED data from a host that stores numbers differently cannot be unpacked \
                 here: receive it with its real type, or use MPI_Pack_external and MPI_BYTE"
            ));
        }
        self.error = self.error.take().or(result.err());
        self.next += count;
        output.len()
    }

    fn emit(&mut self, bytes: &[u8], store: &mut impl FnMut(&Buffer, usize, &[u8])) {
        store(&self.output, self.written, bytes);
        self.written += bytes.len();
    }
}
