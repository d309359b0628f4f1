//! Ports: where a leader listens, and the password that a caller must know.

use std::collections::VecDeque;
use std::net::IpAddr;
use std::os::fd::{AsFd, OwnedFd};
use std::os::linux::net::SocketAddrExt;
use std::os::unix::net::{SocketAddr, UnixListener, UnixStream};
use std::str::FromStr;
use std::time::{Duration, Instant};
use std::{fmt, io};

use base64::Engine;
use base64::engine::general_purpose::URL_SAFE_NO_PAD as BASE64;
use rustix::event::{PollFd, PollFlags, Timespec};
use rustix::net::{self, RecvFlags, SendFlags, SocketFlags};
use serde::{Deserialize, Serialize};
use weft_core::{Error, Result, error};
use weft_transport::nic::{self, probe};

use crate::socket::{SocketExchange, unless_blocked};
use weft_comm::Runtime;
use weft_comm::random;

const PREFIX: &str = "weft:";
/// A name of this length fits `MPI_MAX_PORT_NAME` in every ABI.
const MAX_NAME_BYTES: usize = 255;
pub const MAX_ADDRESSES: usize = 16;
/// How many callers may be waiting to send their password. With more, the oldest is dropped.
const MAX_UNVERIFIED: usize = 64;
const DIAL_TIMEOUT: Duration = Duration::from_secs(4);

type Token = [u8; 16];

/// What a port's name encodes.
#[derive(Clone, Debug, PartialEq, Eq, Serialize, Deserialize)]
pub struct PortAddress {
    /// Names the Unix socket on the port's own host. The id is no secret.
    id: [u8; 9],
    /// A caller sends `password` first, and the port replies with `answer`.
    password: Token,
    answer: Token,
    tcp: Option<(u16, Vec<IpAddr>)>,
}

pub struct Listener {
    pub address: PortAddress,
    sockets: Vec<OwnedFd>,
    /// The callers whose password is not complete, oldest first, each with what it has sent so far.
    unverified: VecDeque<(OwnedFd, Vec<u8>)>,
}

impl Listener {
    /// Opens a port. Nothing is opened to the network unless the port is `for_other_hosts`.
    pub fn open(for_other_hosts: bool) -> Result<Self> {
        let mut address =
            PortAddress { id: random()?, password: random()?, answer: random()?, tcp: None };
        let local = address
            .local()
            .and_then(|name| UnixListener::bind_addr(&name))
            .map_err(cannot_listen)?;
        local.set_nonblocking(true).map_err(cannot_listen)?;
        let mut sockets = vec![local.into()];
        if for_other_hosts {
            let (socket, port) = probe::listen_everywhere().map_err(cannot_listen)?;
            address.set_tcp(port, nic::outward_addresses());
            sockets.push(socket);
        }
        Ok(Self { address, sockets, unverified: VecDeque::new() })
    }

    /// Waits up to `timeout` for a caller that sends the password, and answers that caller.
    pub fn accept_verified(&mut self, timeout: Timespec) -> Result<Option<OwnedFd>> {
        let watched = self.sockets.iter().chain(self.unverified.iter().map(|(socket, _)| socket));
        _ = rustix::event::poll(
            &mut Vec::from_iter(watched.map(|it| PollFd::new(it, PollFlags::IN))),
            Some(&timeout),
        );
        for socket in &self.sockets {
            let caller = match net::accept_with(socket, SocketFlags::CLOEXEC) {
                Err(rustix::io::Errno::CONNABORTED) => None,
                other => unless_blocked(other).map_err(cannot_listen)?,
            };
            self.unverified.extend(caller.map(|caller| (caller, Vec::new())));
        }
        self.unverified.drain(..self.unverified.len().saturating_sub(MAX_UNVERIFIED));
        for _ in 0..self.unverified.len() {
            let Some((caller, mut received)) = self.unverified.pop_front() else { break };
            // One byte more than a password is asked for, which shows whether the caller has since
            // hung up.
            let mut bytes = [0; size_of::<Token>() + 1];
            let mut receive = || {
                unless_blocked(net::recv(&caller, &mut bytes, RecvFlags::DONTWAIT))
                    .map(|it| it.map(|(count, _)| bytes[..count].to_vec()))
            };
            let is_there = loop {
                match receive() {
                    Ok(Some(more))
                        if !more.is_empty()
                            && received.len() + more.len() <= size_of::<Token>() =>
                    {
                        received.extend(more)
                    }
                    outcome => break matches!(outcome, Ok(None)),
                }
            };
            if is_there && received.len() < size_of::<Token>() {
                self.unverified.push_back((caller, received));
            } else if is_there && tokens_match(&received, &self.address.password) {
                _ = net::sockopt::set_tcp_nodelay(&caller, true);
                if net::send(&caller, &self.address.answer, SendFlags::NOSIGNAL).is_ok() {
                    return Ok(Some(caller));
                }
            }
        }
        Ok(None)
    }
}

impl PortAddress {
    /// Keeps as many of the host's `addresses` as fit in a name.
    fn set_tcp(&mut self, port: u16, addresses: impl Iterator<Item = IpAddr>) {
        self.tcp = Some((port, addresses.take(MAX_ADDRESSES).collect()));
        while self.to_string().len() > MAX_NAME_BYTES {
            self.tcp.iter_mut().for_each(|(_, addresses)| _ = addresses.pop());
        }
    }

    /// Connects to the port, and waits until its owner accepts, or for `limit`.
    pub fn connect(&self, runtime: &Runtime, limit: Option<Duration>) -> Result<OwnedFd> {
        let name = shown(&self.to_string());
        let closed =
            |cause| error!(Port, "the port {name} is closed or cannot be reached: {cause}");
        let socket = self.dial().map_err(closed)?;
        let deadline = limit.and_then(|limit| Instant::now().checked_add(limit));
        let mut exchange =
            SocketExchange { runtime, socket: socket.as_fd(), unsent: &self.password, deadline };
        match exchange.receive(size_of::<Token>()) {
            Ok(answer) if tokens_match(&answer, &self.answer) => Ok(socket),
            Ok(_) => Err(closed(io::Error::other("something else answers there"))),
            Err(cause) if cause.kind() == io::ErrorKind::TimedOut => Err(error!(
                Port,
                "nobody accepted at the port {name} in time: give a longer timeout"
            )),
            Err(cause) => Err(closed(cause)),
        }
    }

    pub fn dial(&self) -> io::Result<OwnedFd> {
        let nearby = self.local().and_then(|name| UnixStream::connect_addr(&name));
        let (Err(_), Some((port, addresses))) = (&nearby, &self.tcp) else {
            return nearby.map(Into::into);
        };
        let socket =
            probe::Probe::start(addresses.iter().copied(), *port, DIAL_TIMEOUT).into_first();
        let socket = socket.ok_or_else(|| io::Error::other("none of its addresses answers"))?;
        _ = net::sockopt::set_tcp_nodelay(&socket, true);
        Ok(socket)
    }

    fn local(&self) -> io::Result<SocketAddr> {
        SocketAddr::from_abstract_name(format!("{PREFIX}{}", BASE64.encode(self.id)))
    }
}

impl fmt::Display for PortAddress {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        write!(f, "{PREFIX}{}", BASE64.encode(postcard::to_stdvec(self).map_err(|_| fmt::Error)?))
    }
}

impl FromStr for PortAddress {
    type Err = Error;

    fn from_str(name: &str) -> Result<Self> {
        let read = || {
            let text =
                Some(name.trim()).filter(|it| it.len() <= MAX_NAME_BYTES)?.strip_prefix(PREFIX)?;
            let bytes = BASE64.decode(text).ok()?;
            let (address, rest) = postcard::take_from_bytes(&bytes).ok()?;
            rest.is_empty().then_some(address)
        };
        read().ok_or_else(|| {
            error!(
                Port,
                "{} is not the name of a port: pass the whole name, as it was opened",
                shown(name)
            )
        })
    }
}

/// The start of a port's name, for messages. It leaves out the password.
pub fn shown(name: &str) -> String {
    let start: String = name.trim().chars().take(PREFIX.len() + 12).collect();
    format!("{:?}", if start.len() < name.trim().len() { start + "..." } else { start })
}

/// Compares in constant time, so that timing does not give a password away.
fn tokens_match(received: &[u8], token: &Token) -> bool {
    received.iter().zip(token).fold(0, |differences, (a, b)| differences | (a ^ b)) == 0
}

fn cannot_listen(cause: io::Error) -> Error {
    error!(Other, "a port cannot listen: {cause}; check the limit on open files")
}

#[cfg(test)]
mod tests {
    use std::io::{Read, Write};

    use super::*;

    const MOMENT: Timespec = Timespec { tv_sec: 0, tv_nsec: 1_000_000 };

    #[test]
    fn the_longest_name_fits_and_a_damaged_one_never_passes_for_it() {
        let mut address = PortAddress { id: [1; 9], password: [2; 16], answer: [3; 16], tcp: None };
        for (ip, fitting) in [(IpAddr::from([255_u8; 4]), MAX_ADDRESSES), ([255_u8; 16].into(), 8)]
        {
            address.set_tcp(u16::MAX, std::iter::repeat(ip));
            assert_eq!(address.tcp, Some((u16::MAX, vec![ip; fitting])));
        }
        let name = address.to_string();
        assert!(name.len() <= MAX_NAME_BYTES);
        assert_eq!(format!(" {name}\r\n").parse(), Ok(address.clone()));
        for seed in 0..5000 {
            let (mut random, mut damaged) = (fastrand::Rng::with_seed(seed), name.clone());
            let start = random.usize(..name.len());
            let garbage: String = (0..random.usize(..4)).map(|_| random.char('!'..='ÿ')).collect();
            damaged.replace_range(start..random.usize(start..=name.len()), &garbage);
            match damaged.parse::<PortAddress>() {
                Ok(read) => assert_eq!(read == address, damaged.trim() == name, "seed {seed}"),
                Err(error) => assert!(!error.to_string().contains(&name[17..40]), "seed {seed}"),
            }
        }
    }

    #[test]
    fn only_a_caller_with_the_password_is_admitted_and_none_holds_it_up() {
        let mut listener = Listener::open(false).unwrap();
        let address = listener.address.clone();
        let connect = |words: &[u8]| {
            let mut socket = UnixStream::from(address.dial().unwrap());
            socket.write_all(words).map(|()| socket).unwrap()
        };
        let mut unverified = [&b""[..], &address.password[..15], &[0; 16], &[7; 100]].map(connect);
        drop(connect(&address.password));
        assert!((0..20).all(|_| listener.accept_verified(MOMENT).unwrap().is_none()));
        assert_eq!(unverified[2].read(&mut [0; 16]).unwrap(), 0);

        let (mut caller, mut answer) = (connect(&address.password), [0; 16]);
        assert!(listener.accept_verified(MOMENT).unwrap().is_some());
        caller.read_exact(&mut answer).unwrap();
        assert_eq!(answer, address.answer);
    }
}
