//! A shell that sends PMI-1's `finalize` for a rank that has exited without sending it.
//!
//! Hydra closes the connection at `finalize`, and takes an exit without `finalize` for a failure. A rank
//! that may yet begin a session needs the connection, but it may also call `_exit` or `exec`, which run none
//! of weft's code.

use std::ffi::{CStr, c_char};
use std::os::fd::{AsRawFd, BorrowedFd, RawFd};
use std::os::unix::net::UnixStream;
use std::{fs, io, mem, ptr};

use rustix::io::Errno;
use rustix::net::SendFlags;
use rustix::process::{Pid, WaitOptions};
use weft_process::FileId;

/// The shell reads the rank's commands, and obeys the last when its input closes. Its output is the
/// connection to the manager. It goes into the background, so that the program cannot wait for it as a
/// child. It stays until the manager has acknowledged, skipping any reply to a thread that the rank's end cut short.
const SCRIPT: &CStr = c"exec 3<&0; {
    while read -r order; do last=$order; done <&3
    [ \"$last\" = finalize ] && echo cmd=finalize && while read -r reply; do
        case $reply in cmd=finalize_ack*) break; esac
    done <&1
} &";

/// The rank's handle on the shell, which ends when the rank ends or drops the handle.
pub(super) struct Finalizer {
    commands: Option<UnixStream>,
    file: FileId,
}

impl Finalizer {
    pub fn start(link: BorrowedFd<'_>) -> io::Result<Self> {
        let (ours, theirs) = UnixStream::pair()?;
        let theirs = rustix::io::fcntl_dupfd_cloexec(theirs, 3)?;
        let shell = spawn_shell(theirs.as_raw_fd(), link.as_raw_fd())?;
        // The wait fails only if the program has reaped the shell first.
        _ = rustix::io::retry_on_intr(|| rustix::process::waitpid(shell, WaitOptions::empty()));
        Ok(Self { file: FileId::of(&ours), commands: Some(ours) })
    }

    /// Says whether the shell is to finalize if this process now ends.
    pub fn set(&self, finalizes: bool) -> io::Result<()> {
        let command: &[u8] = if finalizes { b"finalize\n" } else { b"nothing\n" };
        let socket = self.commands.as_ref().filter(|it| self.file.is_at(it)).ok_or(Errno::BADF)?;
        let send = || rustix::net::send(socket, command, SendFlags::NOSIGNAL);
        Ok(rustix::io::retry_on_intr(send).map(drop)?)
    }
}

impl Drop for Finalizer {
    /// Leaves the descriptor open if the program has closed its number and may have reused it.
    fn drop(&mut self) {
        mem::forget(self.commands.take_if(|it| !self.file.is_at(it)));
    }
}

/// The shell gets no other descriptor, or it would keep the program's pipes open. `Command` can arrange
/// that only by `fork`, which a large process may not have the memory for.
fn spawn_shell(input: RawFd, output: RawFd) -> io::Result<Option<Pid>> {
    let names = fs::read_dir("/proc/thread-self/fd")?;
    let open =
        Vec::from_iter(names.flatten().filter_map(|it| it.file_name().to_str()?.parse().ok()));
    let words = [c"weft-pmi".as_ptr(), c"-c".as_ptr(), SCRIPT.as_ptr(), ptr::null()];
    let (variables, mut pid) = ([ptr::null_mut::<c_char>()], 0);
    // SAFETY: the actions are initialized before use, and both arrays end in null and are only read.
    let status = unsafe {
        let mut actions = mem::zeroed();
        libc::posix_spawn_file_actions_init(&mut actions);
        libc::posix_spawn_file_actions_adddup2(&mut actions, output, 1);
        libc::posix_spawn_file_actions_adddup2(&mut actions, input, 0);
        for fd in open.into_iter().filter(|&fd: &RawFd| fd > 1) {
            libc::posix_spawn_file_actions_addclose(&mut actions, fd);
        }
        let (shell, words) = (c"/bin/sh".as_ptr(), words.as_ptr().cast());
        let status =
            libc::posix_spawn(&mut pid, shell, &actions, ptr::null(), words, variables.as_ptr());
        libc::posix_spawn_file_actions_destroy(&mut actions);
        status
    };
    if status == 0 { Ok(Pid::from_raw(pid)) } else { Err(io::Error::from_raw_os_error(status)) }
}

#[cfg(test)]
mod tests {
    use std::io::{Read, Write};
    use std::os::fd::AsFd;
    use std::time::Duration;

    use super::*;

    #[test]
    fn shell_awaits_the_acknowledgement_behind_a_reply_that_nobody_read() {
        let (mut manager, link) = UnixStream::pair().unwrap();
        Finalizer::start(link.as_fd()).unwrap().set(true).unwrap();
        drop(link);
        manager.write_all(b"cmd=get_result rc=0 value=1\n").unwrap();
        let mut request = [0; 13];
        manager.read_exact(&mut request).unwrap();
        assert_eq!(&request, b"cmd=finalize\n");

        manager.set_read_timeout(Some(Duration::from_millis(200))).unwrap();
        assert_eq!(manager.read(&mut [0]).unwrap_err().kind(), io::ErrorKind::WouldBlock);
        manager.set_read_timeout(Some(Duration::from_secs(20))).unwrap();
        manager.write_all(b"cmd=finalize_ack\n").unwrap();
        assert_eq!(manager.read(&mut [0]).unwrap(), 0);
    }
}
