//! Exchanging messages over the socket between two leaders, while MPI makes progress.

use std::io::{self, ErrorKind};
use std::os::fd::BorrowedFd;
use std::time::Instant;

use rustix::event::{PollFd, PollFlags, Timespec};
use rustix::io::Errno;
use rustix::net::{self, RecvFlags, SendFlags};

use weft_comm::Runtime;

/// Each message starts with these bytes and its length. The digit is the version of the handshake,
/// and of the packets that the two jobs then exchange.
const MAGIC: [u8; 4] = *b"wef3";
/// Room for the addresses of a few hundred thousand processes.
const MAX_MESSAGE_BYTES: usize = 256 << 20;

/// Makes progress once, and returns how long the caller may then block on a socket.
pub(crate) fn progress_before_poll(runtime: &Runtime) -> Timespec {
    Timespec { tv_sec: 0, tv_nsec: if runtime.worker().progress() { 0 } else { 2_000_000 } }
}

/// Sends `ours` while it receives the other side's message.
pub fn swap(runtime: &Runtime, socket: BorrowedFd<'_>, ours: &[u8]) -> io::Result<Vec<u8>> {
    let framed = [&MAGIC[..], &(ours.len() as u32).to_le_bytes(), ours].concat();
    let mut exchange = SocketExchange { runtime, socket, unsent: &framed, deadline: None };
    let head = exchange.receive(8)?;
    let theirs = exchange.receive(
        length_in(&head).ok_or_else(|| io::Error::other("it is not this version of weft"))?,
    )?;
    while !exchange.unsent.is_empty() {
        exchange.step(&mut [])?;
    }
    Ok(theirs)
}

fn length_in(head: &[u8]) -> Option<usize> {
    let length = u32::from_le_bytes(head.strip_prefix(&MAGIC)?.try_into().ok()?) as usize;
    (length <= MAX_MESSAGE_BYTES).then_some(length)
}

pub struct SocketExchange<'a> {
    pub runtime: &'a Runtime,
    pub socket: BorrowedFd<'a>,
    /// What remains to be sent. It goes out during any receive.
    pub unsent: &'a [u8],
    pub deadline: Option<Instant>,
}

impl SocketExchange<'_> {
    /// Reads exactly `len` bytes.
    pub fn receive(&mut self, len: usize) -> io::Result<Vec<u8>> {
        let (mut bytes, mut filled) = (vec![0; len], 0);
        while filled < len {
            filled += self.step(&mut bytes[filled..])?;
        }
        Ok(bytes)
    }

    /// Waits briefly, sends and receives what it can, and returns how many bytes it has put in
    /// `room`.
    fn step(&mut self, room: &mut [u8]) -> io::Result<usize> {
        if self.deadline.is_some_and(|deadline| deadline <= Instant::now()) {
            return Err(ErrorKind::TimedOut.into());
        }
        let mut wanted = PollFlags::empty();
        wanted.set(PollFlags::IN, !room.is_empty());
        wanted.set(PollFlags::OUT, !self.unsent.is_empty());
        _ = rustix::event::poll(
            &mut [PollFd::new(&self.socket, wanted)],
            Some(&progress_before_poll(self.runtime)),
        );
        if !self.unsent.is_empty() {
            let sent =
                net::send(self.socket, self.unsent, SendFlags::DONTWAIT | SendFlags::NOSIGNAL);
            self.unsent = &self.unsent[unless_blocked(sent)?.unwrap_or(0)..];
        }
        if room.is_empty() {
            return Ok(0);
        }
        match unless_blocked(net::recv(self.socket, room, RecvFlags::DONTWAIT))? {
            Some((0, _)) => Err(io::Error::other("it closed the connection")),
            received => Ok(received.map_or(0, |(count, _)| count)),
        }
    }
}

pub fn unless_blocked<T>(result: rustix::io::Result<T>) -> io::Result<Option<T>> {
    match result {
        Err(Errno::AGAIN | Errno::INTR) => Ok(None),
        other => Ok(Some(other?)),
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn only_our_own_head_with_a_bounded_length_is_taken() {
        assert_eq!(length_in(b"wef3\x05\x01\0\0"), Some(261));
        assert_eq!(
            [b"wef2\x05\0\0\0", b"GET / HT", b"wef3\0\0\0\x11"].map(|it| length_in(it)),
            [None; 3]
        );
    }
}
