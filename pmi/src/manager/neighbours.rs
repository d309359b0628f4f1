//! What a rank needs from its manager to share memory with the other ranks of its host.

use std::os::fd::{AsFd, BorrowedFd, OwnedFd};
use std::sync::OnceLock;

use rustix::net::{SocketType, sockopt};
use rustix::process::{Pid, getppid};
use weft_process::credentials_of;

use super::{Backend, Manager, environment};

/// The variable that holds the number of an inherited datagram socket. The name does not start with `WEFT_`,
/// since it is not a setting.
pub const SOCKET_VARIABLE: &str = "_WEFT_SOCKET";

impl Manager {
    /// The manager's process on this host, whose descendants are the job's alone.
    pub fn local_process(&self) -> Option<Pid> {
        match &self.backend {
            Backend::Alone(_) => None,
            // The process that made the socket is the manager, whereas the parent may be a wrapper or the
            // user's shell.
            Backend::Pmi(client) => credentials_of(client.as_fd()).ok()?.0,
            Backend::Pmix(_) => getppid().filter(|parent| !parent.is_init()),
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
        // The number has been reused for a socket of the program's, which must stay open.
        std::mem::forget(socket);
        None
    }
}
