//! Passes standard input to the hosts whose ranks read it.

use std::io::{self, IsTerminal};
use std::sync::mpsc::{self, Sender};
use std::time::Duration;

use rustix::event::{PollFd, PollFlags, poll};
use rustix::io::Errno;
use weft_process::{detach, signals};

use crate::proxy_protocol::{CHUNK_BYTES, ProxyCommand};
use crate::tree::Children;

/// How often a job in the background checks whether it has the terminal again.
const FOREGROUND_INTERVAL: Duration = Duration::from_millis(200);

/// Sends one chunk, and one more each time that `true` is sent on the channel that it returns.
pub(super) fn forward(children: Children) -> io::Result<Sender<bool>> {
    let (taken, room) = mpsc::channel();
    detach("input", move || {
        // Reading the terminal from the background then fails, instead of stopping the launcher.
        signals::block_only(&[libc::SIGTTIN]);
        loop {
            let chunk = read_chunk();
            let ended = chunk.is_empty();
            children.send(ProxyCommand::Input(chunk));
            if ended || room.recv() != Ok(true) {
                return;
            }
        }
    })?;
    Ok(taken)
}

/// Gives the ranks no input, and calls `on_end` when the launcher's own ends.
pub(super) fn await_end(
    children: &Children,
    on_end: impl FnOnce() + Send + 'static,
) -> io::Result<Sender<bool>> {
    children.send(ProxyCommand::Input(Vec::new()));
    detach("parent-pipe", move || {
        while !read_chunk().is_empty() {}
        on_end();
    })?;
    Ok(mpsc::channel().0)
}

/// Reads the next chunk. It is empty at the end of the input, or if the input cannot be read, as under
/// `nohup`.
fn read_chunk() -> Vec<u8> {
    let stdin = io::stdin();
    let mut chunk = vec![0; CHUNK_BYTES];
    loop {
        match rustix::io::read(&stdin, &mut chunk) {
            Err(Errno::INTR) => {}
            Err(Errno::AGAIN) => _ = poll(&mut [PollFd::new(&stdin, PollFlags::IN)], None),
            Err(Errno::IO) if stdin.is_terminal() => std::thread::sleep(FOREGROUND_INTERVAL),
            result => {
                chunk.truncate(result.unwrap_or(0));
                return chunk;
            }
        }
    }
}
