//! What the launcher and a proxy say to each other, over the proxy's standard streams.
//!
//! Output and input move one chunk at a time, each asked for. So both ends can always read the
//! link, and a slow reader never holds up a signal or the news of a failure.

use std::ffi::OsString;
use std::io::{self, ErrorKind, Read, Write};
use std::num::NonZero;

use serde::de::DeserializeOwned;
use serde::{Deserialize, Serialize};

use crate::failure::Failure;

/// The most output or input in one message.
pub(crate) const CHUNK_BYTES: usize = 64 * 1024;
/// Room for the longest command line that Linux accepts.
const MAX_MESSAGE_BYTES: usize = 8 << 20;

/// What a proxy is to run. It is the first message that the launcher sends.
#[derive(Clone, Debug, Serialize, Deserialize)]
pub(crate) struct Plan {
    pub job_id: u64,
    pub program: OsString,
    pub args: Vec<OsString>,
    /// `None` is one for each core.
    pub ranks: Option<NonZero<u32>>,
    pub bind: bool,
}

/// From the launcher.
#[derive(Debug, PartialEq, Serialize, Deserialize)]
pub(crate) enum Order {
    /// Send the next chunk from this pipe. The first needs no order.
    Resume(Pipe),
    /// For rank 0. Empty at the end of the input.
    Input(#[serde(with = "serde_bytes")] Vec<u8>),
    /// Pass this signal to the ranks.
    Signal(i32),
    /// Pass this signal to the ranks, and start no more of them.
    End(i32),
    /// Kill everything. Closing the link means the same.
    Kill,
}

/// From a proxy.
#[derive(Debug, Serialize, Deserialize)]
pub(crate) enum Event {
    /// What a rank wrote. Empty at the end of the pipe.
    Output(Pipe, #[serde(with = "serde_bytes")] Vec<u8>),
    /// Rank 0 has room for more.
    InputTaken,
    Failed(Failure),
    /// No process is left and all output has been sent.
    Finished,
}

/// One of a rank's two outputs.
#[derive(Clone, Copy, Debug, PartialEq, Eq, PartialOrd, Ord, Serialize, Deserialize)]
pub(crate) struct Pipe {
    pub rank: u32,
    pub stream: Stream,
}

#[derive(Clone, Copy, Debug, PartialEq, Eq, PartialOrd, Ord, Serialize, Deserialize)]
pub(crate) enum Stream {
    Out,
    Err,
}

impl Stream {
    pub const BOTH: [Self; 2] = [Self::Out, Self::Err];
}

/// Writes a message after its length.
pub(crate) fn send(mut link: impl Write, message: &impl Serialize) -> io::Result<()> {
    let mut frame = postcard::to_extend(message, vec![0; 4]).map_err(io::Error::other)?;
    let length = frame.len() as u32 - 4;
    frame[..4].copy_from_slice(&length.to_le_bytes());
    link.write_all(&frame)
}

/// Reads exactly one message, so a poll of the link still tells whether another is waiting.
pub(crate) fn receive<T: DeserializeOwned>(mut link: impl Read) -> io::Result<T> {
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

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn messages_arrive_whole_and_a_cut_one_is_an_error() {
        for seed in 0..200 {
            let mut random = fastrand::Rng::with_seed(seed);
            let input = (0..random.usize(..1000)).map(|_| random.u8(..)).collect();
            let orders = [Order::Input(input), Order::End(random.i32(..)), Order::Kill];
            let mut bytes = Vec::new();
            orders.iter().for_each(|order| send(&mut bytes, order).unwrap());

            let mut link = &bytes[..];
            assert_eq!([(); 3].map(|()| receive::<Order>(&mut link).unwrap()), orders);
            let mut cut = &bytes[..random.usize(..bytes.len())];
            let whole = std::iter::from_fn(|| receive::<Order>(&mut cut).ok()).collect::<Vec<_>>();
            assert!(whole.len() < 3 && orders.starts_with(&whole), "seed {seed}");
        }
    }

    #[test]
    fn text_on_the_link_is_refused_at_once() {
        let error = receive::<Event>(&b"Welcome to the cluster\n"[..]).unwrap_err();
        assert_eq!(error.kind(), ErrorKind::InvalidData);
    }
}
