//! What a rank needs from its manager to share memory with the other ranks of its host.

use std::os::fd::{AsFd, BorrowedFd, OwnedFd};
use std::sync::OnceLock;

use rustix::net::{SocketType, sockopt};
use rustix::process::{Pid, getppid};
use weft_process::credentials_of;

use super::{Link, Manager, environment};

/// Holds the number of an inherited datagram socket. It has no `WEFT_` in front, since it is no setting.
pub const SOCKET_VARIABLE: &str = "_WEFT_SOCKET";

impl Manager {
    /// The manager's process on this host, whose descendants are the job's alone.
    pub fn local_process(&self) -> Option<Pid> {
        match &self.link {
            Link::Alone(_) => None,
            // Unlike the parent, the maker of the link is never a wrapper or the user's shell.
            Link::Pmi(client) => credentials_of(client.as_fd()).ok()?.0,
            Link::Pmix(_) => getppid().filter(|parent| !parent.is_init()),
        }
    }

    /// A datagram socket of the launcher's network namespace, if the launcher is weft's and no wrapper has
    /// closed the socket. It stays open, since the job may be joined again after it has finalized.
    pub fn datagram_socket(&self) -> Option<BorrowedFd<'static>> {
        static SOCKET: OnceLock<Option<OwnedFd>> = OnceLock::new();
        SOCKET.get_or_init(|| self.adopt_datagram_socket()).as_ref().map(AsFd::as_fd)
    }

    fn adopt_datagram_socket(&self) -> Option<OwnedFd> {
        let number = environment::take_variable(SOCKET_VARIABLE).filter(|_| self.is_weft())?;
        let socket = environment::adopt(number.parse::<i32>().ok()?.try_into().ok()?).ok()?;
        if sockopt::socket_type(&socket) == Ok(SocketType::DGRAM) {
            return Some(socket);
        }
        // It is some other socket, which has been given the number since.
        std::mem::forget(socket);
        None
    }
}
