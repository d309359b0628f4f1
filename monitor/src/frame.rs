//! Messages on a byte stream, each after its length. Monitors use this framing among themselves, and
//! the launcher with its proxies.

use std::io::{self, ErrorKind, Read, Write};

use serde::Serialize;
use serde::de::DeserializeOwned;

/// The longest message. It has room for the longest command line that Linux accepts.
pub(crate) const MAX_MESSAGE_BYTES: usize = 8 << 20;

/// Writes a message after its length. A newline follows, since `srun` passes on only whole lines.
pub fn send(mut link: impl Write, message: &impl Serialize) -> io::Result<()> {
    let mut frame = postcard::to_extend(message, vec![0; 4]).map_err(io::Error::other)?;
    frame.push(b'\n');
    let length = frame.len() as u32 - 4;
    frame[..4].copy_from_slice(&length.to_le_bytes());
    link.write_all(&frame)
}

/// Whether `bytes` begin with all of a message.
pub(crate) fn is_whole(bytes: &[u8]) -> bool {
    let parts = bytes.split_first_chunk();
    parts.is_some_and(|(length, body)| u32::from_le_bytes(*length) as usize <= body.len())
}

/// Reads exactly one message, so a poll of the stream still tells whether another is waiting.
pub fn receive<T: DeserializeOwned>(mut link: impl Read) -> io::Result<T> {
    let mut length = [0; 4];
    link.read_exact(&mut length)?;
    let length = u32::from_le_bytes(length) as usize;
    if length > MAX_MESSAGE_BYTES {
        return Err(io::Error::new(ErrorKind::InvalidData, "a message is longer than 8 MiB"));
    }
    let mut body = vec![0; length];
    link.read_exact(&mut body)?;
    postcard::from_bytes(&body).map_err(|error| io::Error::new(ErrorKind::InvalidData, error))
}
