//! The program's side of an access: its buffer, and the conversion to the file's data
//! representation.

use weft_core::datatype::Representation;
use weft_core::{Buffer, Data, MemoryKind, Result, error};

use crate::IoDirection;

/// The memory that an access writes from or reads into.
pub enum UserBuffer {
    /// Bytes that are stored in the file as they are.
    Plain(Buffer),
    /// Values that the file stores in another representation, or that are on a device.
    Converted(Box<dyn Conversion>),
}

/// Converts the values of one access between the program's memory and their form in a file.
pub trait Conversion: Send + Sync {
    /// How many bytes all the values take in the file.
    fn stored_bytes(&self) -> usize;

    /// How many bytes all the values take in memory.
    fn memory_bytes(&self) -> usize;

    /// Fills `stored`, which has no gaps, with all the values.
    fn encode(&self, stored: &Buffer) -> Result<()>;

    /// Converts as many whole values as `stored` holds. Returns how many bytes they take in memory.
    fn decode(&self, stored: &Buffer) -> Result<usize>;
}

/// The bytes of an access as the file has them.
pub struct Staged {
    pub bytes: Buffer,
    /// The conversion, and the copy that `bytes` points into. `None` if `bytes` is the program's
    /// own buffer.
    converted: Option<(Box<dyn Conversion>, Vec<u8>)>,
}

struct Standard {
    data: Data,
    format: Representation,
}

/// Bytes on a device, which a file system cannot reach.
struct OnDevice(Buffer);

impl UserBuffer {
    /// `data`, in a file that stores numbers as `format` does.
    pub fn new(data: Data, format: Representation) -> Result<Self> {
        let bytes = data.located()?;
        Ok(match bytes.kind() {
            _ if format != data.datatype().representation() => {
                Self::Converted(Box::new(Standard { data, format }))
            }
            MemoryKind::Host => Self::Plain(bytes),
            MemoryKind::Device => Self::Converted(Box::new(OnDevice(bytes))),
        })
    }

    /// Gives the bytes their form in the file. A write is converted whole beforehand, so a value
    /// that does not fit leaves the file as it was.
    pub(crate) fn stage(self, direction: IoDirection) -> Result<Staged> {
        let conversion = match self {
            Self::Plain(bytes) => return Ok(Staged { bytes: bytes.untyped(), converted: None }),
            Self::Converted(conversion) => conversion,
        };
        let (len, mut copy) = (conversion.stored_bytes(), Vec::new());
        copy.try_reserve_exact(len).map_err(|_| {
            error!(NoMem, "no memory is left to convert {len} bytes: move them in several calls")
        })?;
        copy.resize(len, 0);
        // SAFETY: the copy is kept beside the buffer, is touched only through it, and outlives the
        // access, since no future is dropped with a transfer in flight.
        let bytes = unsafe { Buffer::from_raw(copy.as_mut_ptr(), len) };
        if direction == IoDirection::Write {
            conversion.encode(&bytes)?;
        }
        Ok(Staged { bytes, converted: Some((conversion, copy)) })
    }
}

impl Staged {
    /// Ends an access that moved the first `len` bytes, and returns how many those are in the
    /// program's memory.
    pub fn finish(&self, direction: IoDirection, len: usize) -> Result<usize> {
        match (&self.converted, direction) {
            (None, _) => Ok(len),
            (Some((conversion, _)), IoDirection::Read) => {
                conversion.decode(&self.bytes.slice(0..len))
            }
            (Some((conversion, _)), IoDirection::Write) => Ok(conversion.memory_bytes()),
        }
    }
}

impl Conversion for Standard {
    fn stored_bytes(&self) -> usize {
        self.data.count() * self.data.datatype().size_in(self.format)
    }

    fn memory_bytes(&self) -> usize {
        self.data.bytes()
    }

    fn encode(&self, stored: &Buffer) -> Result<()> {
        self.data.pack(self.format, stored).map(drop)
    }

    fn decode(&self, stored: &Buffer) -> Result<usize> {
        self.data.unpack_some(self.format, stored)
    }
}

impl Conversion for OnDevice {
    fn stored_bytes(&self) -> usize {
        self.0.len()
    }

    fn memory_bytes(&self) -> usize {
        self.0.len()
    }

    fn encode(&self, stored: &Buffer) -> Result<()> {
        stored.copy_across(&self.0)
    }

    fn decode(&self, stored: &Buffer) -> Result<usize> {
        self.0.copy_across(stored).map(|()| stored.len())
    }
}
