//! TCP connections between two processes of the tree, which prove themselves to each other with the listener's three
//! passwords:
//!
//! ```text
//! caller ── first password ──▶ listener
//! caller ◀─ second password ── listener   so this is the listener, and not another program at a wrong address
//! caller ── third password ──▶ listener   so the caller is of the job, and not that other program
//! ```

use std::collections::VecDeque;
use std::io::{self, ErrorKind, Read, Write};
use std::net::{TcpListener, TcpStream};
use std::time::Duration;

use rustix::event::{PollFd, PollFlags, poll};
use rustix::io::retry_on_intr;
use rustix::net::sockopt;
use weft_transport::nic::probe;

/// How many callers may be in the handshake at once. A further one takes the place of the oldest.
const MAX_CALLERS: usize = 64;
/// How long a listener's host may be silent. It is as long as for ssh, and longer than for the monitor, which knows
/// more.
const SILENCE_LIMIT: Duration = Duration::from_secs(45);
const KEEPALIVE_INTERVAL: Duration = Duration::from_secs(15);

const PASSWORD_BYTES: usize = 16;
type Password = [u8; PASSWORD_BYTES];
pub(super) type Passwords = [Password; 3];

pub(super) struct Listener {
    socket: TcpListener,
    pub port: u16,
    pub passwords: Passwords,
    callers: VecDeque<Caller>,
}

impl Listener {
    /// Listens on a free port at all addresses of this host.
    pub fn open() -> io::Result<Self> {
        Self::on(probe::listen_everywhere()?.0.into())
    }

    fn on(socket: TcpListener) -> io::Result<Self> {
        socket.set_nonblocking(true)?;
        let mut passwords = Passwords::default();
        getrandom::fill(passwords.as_flattened_mut())?;
        Ok(Self { port: socket.local_addr()?.port(), socket, passwords, callers: VecDeque::new() })
    }

    /// Waits for a caller that knows the passwords. No other caller can hold that one up.
    pub fn accept(&mut self) -> io::Result<TcpStream> {
        let callers = &mut self.callers;
        loop {
            if let Some(at) = callers.iter().position(Caller::is_admitted) {
                return prepare(callers.remove(at).expect("it was found").socket);
            }
            match self.socket.accept() {
                Ok((socket, _)) => {
                    socket.set_nonblocking(true)?;
                    callers.drain(..callers.len().saturating_sub(MAX_CALLERS - 1));
                    callers.push_back(Caller { socket, said: [0; _], said_bytes: 0 });
                }
                // The socket would stay readable for good, unless a caller gives back its descriptor.
                Err(error) if error.raw_os_error() == Some(libc::EMFILE) => {
                    callers.pop_front().ok_or(error)?;
                }
                Err(_) => {}
            }
            let sockets = callers.iter().map(|caller| PollFd::new(&caller.socket, PollFlags::IN));
            let mut sockets =
                Vec::from_iter(sockets.chain([PollFd::new(&self.socket, PollFlags::IN)]));
            retry_on_intr(|| poll(&mut sockets, None))?;
            callers.retain_mut(|caller| caller.advance(&self.passwords).is_ok());
        }
    }
}

/// The caller's side of the handshake, on a `socket` that has just connected.
pub(super) fn authenticate(socket: TcpStream, passwords: &Passwords) -> io::Result<TcpStream> {
    let mut socket = prepare(socket)?;
    // Only the caller sets this, since it also ends a connection whose reader is suspended with data waiting.
    sockopt::set_tcp_user_timeout(&socket, SILENCE_LIMIT.as_millis() as u32)?;
    socket.set_read_timeout(Some(SILENCE_LIMIT))?;
    socket.write_all(&passwords[0])?;
    let mut answer = Password::default();
    if socket.read_exact(&mut answer).is_err() || !are_equal(&answer, &passwords[1]) {
        return Err(io::Error::other("the job's proxy does not answer there"));
    }
    socket.write_all(&passwords[2])?;
    socket.set_read_timeout(None).map(|()| socket)
}

/// A connection that has yet to send its two passwords.
struct Caller {
    socket: TcpStream,
    said: [u8; 2 * PASSWORD_BYTES],
    said_bytes: usize,
}

impl Caller {
    /// Reads what has arrived of the next password. An error refuses the caller.
    fn advance(&mut self, passwords: &Passwords) -> io::Result<()> {
        let turn = self.said_bytes / PASSWORD_BYTES;
        let end = (turn + 1) * PASSWORD_BYTES;
        match self.socket.read(&mut self.said[self.said_bytes..end]) {
            Ok(count @ 1..) => self.said_bytes += count,
            Err(error) if error.kind() == ErrorKind::WouldBlock => {}
            Ok(0) | Err(_) => return Err(ErrorKind::UnexpectedEof.into()),
        }
        match turn {
            _ if self.said_bytes < end => Ok(()),
            _ if !are_equal(&self.said[end - PASSWORD_BYTES..end], &passwords[2 * turn]) => {
                Err(ErrorKind::PermissionDenied.into())
            }
            0 => self.socket.write_all(&passwords[1]),
            _ => Ok(()),
        }
    }

    fn is_admitted(&self) -> bool {
        self.said_bytes == self.said.len()
    }
}

/// Takes the same time wherever the two differ.
fn are_equal(said: &[u8], password: &Password) -> bool {
    said.iter().zip(password).fold(0, |sum, (a, b)| std::hint::black_box(sum | (a ^ b))) == 0
}

fn prepare(socket: TcpStream) -> io::Result<TcpStream> {
    socket.set_nonblocking(false)?;
    socket.set_nodelay(true)?;
    sockopt::set_socket_keepalive(&socket, true)?;
    sockopt::set_tcp_keepidle(&socket, KEEPALIVE_INTERVAL)?;
    sockopt::set_tcp_keepintvl(&socket, KEEPALIVE_INTERVAL)?;
    Ok(socket)
}

#[cfg(test)]
mod tests {
    use std::net::{Ipv4Addr, SocketAddr};

    use super::*;

    fn listen_on_loopback() -> (Listener, SocketAddr, Passwords) {
        let listener = Listener::on(TcpListener::bind((Ipv4Addr::LOCALHOST, 0)).unwrap()).unwrap();
        let (address, passwords) = (listener.socket.local_addr().unwrap(), listener.passwords);
        (listener, address, passwords)
    }

    fn call(address: SocketAddr, passwords: &Passwords) -> io::Result<TcpStream> {
        authenticate(TcpStream::connect(address)?, passwords)
    }

    #[test]
    fn only_the_caller_with_both_passwords_is_admitted_and_silent_ones_hold_up_nothing() {
        let (mut listener, address, passwords) = listen_on_loopback();
        let child = std::thread::spawn(move || io::read_to_string(listener.accept()?));
        let answer_to = |said: &[u8]| {
            let (mut socket, mut answer) = (TcpStream::connect(address).unwrap(), Vec::new());
            socket
                .write_all(said)
                .and_then(|()| socket.read_to_end(&mut answer))
                .map(|_| answer)
                .unwrap()
        };
        let mut silent = Vec::new();
        for _ in 0..3 {
            silent.extend((0..MAX_CALLERS / 2).map(|_| TcpStream::connect(address).unwrap()));
            assert_eq!(answer_to(&passwords[2]), []);
        }
        assert_eq!(answer_to(&[passwords[0], passwords[1]].concat()), passwords[1]);
        call(address, &passwords).unwrap().write_all(b"plan").unwrap();
        assert_eq!(child.join().unwrap().unwrap(), "plan");
    }

    #[test]
    fn another_program_at_the_address_is_not_given_the_last_password() {
        let (Listener { socket: listener, .. }, address, passwords) = listen_on_loopback();
        listener.set_nonblocking(false).unwrap();
        let other = std::thread::spawn(move || {
            let (mut socket, mut heard) = (listener.accept().unwrap().0, Vec::new());
            socket
                .write_all(&[0; PASSWORD_BYTES])
                .and_then(|()| socket.read_to_end(&mut heard))
                .map(|_| heard)
        });
        assert!(
            call(address, &passwords).unwrap_err().to_string().contains("does not answer there")
        );
        assert_eq!(other.join().unwrap().unwrap(), passwords[0]);
    }

    #[test]
    fn callers_whose_handshakes_overlap_are_all_admitted() {
        let (mut listener, address, passwords) = listen_on_loopback();
        let sockets = [(); 8].map(|()| TcpStream::connect(address).unwrap());
        let callers = sockets.map(|it| std::thread::spawn(move || authenticate(it, &passwords)));
        let _admitted = [(); 8].map(|()| listener.accept().unwrap());
        assert!(callers.into_iter().all(|it| it.join().unwrap().is_ok()));
    }
}
