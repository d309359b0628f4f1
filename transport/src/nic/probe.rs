//! Finds out which of this host's addresses reach another host, by trying TCP connections.
//!
//! Comparing subnets is not enough: every host with Docker has a bridge with the same address. So the other
//! host listens on a port, and its kernel completes each handshake. No data is ever sent or read.

use std::io;
use std::net::{Ipv4Addr, SocketAddrV4};
use std::os::fd::OwnedFd;
use std::time::{Duration, Instant};

use if_addrs::IfAddr;
use rustix::event::{PollFd, PollFlags, Timespec};
use rustix::io::Errno;
use rustix::net::{self, AddressFamily, SocketFlags, SocketType};

/// Listens on a free port at `address`, for as long as the returned socket is open.
pub fn listen(address: Ipv4Addr) -> io::Result<(OwnedFd, SocketAddrV4)> {
    let socket = socket()?;
    net::bind(&socket, &SocketAddrV4::new(address, 0))?;
    // Nothing is accepted, so the backlog must hold every handshake.
    net::listen(&socket, i32::MAX)?;
    let port = local_address(&socket)?;
    Ok((socket, port))
}

/// TCP handshakes with one host, all started at once.
pub struct Probe {
    /// The local address and the socket of each handshake.
    handshakes: Vec<(Ipv4Addr, OwnedFd)>,
    deadline: Instant,
}

impl Probe {
    /// Connects to each address in `theirs` from each local address on the same subnet. If there is none, the
    /// kernel's routing picks the local address.
    pub fn start(theirs: impl Iterator<Item = Ipv4Addr>, port: u16, timeout: Duration) -> Self {
        let ours = if_addrs::get_if_addrs().unwrap_or_default();
        let mut handshakes = Vec::new();
        for to in theirs {
            let on_its_subnet = ours.iter().filter_map(|interface| match &interface.addr {
                IfAddr::V4(it) => (it.ip & it.netmask == to & it.netmask).then_some(it.ip),
                IfAddr::V6(_) => None,
            });
            let mut sources: Vec<_> = on_its_subnet.collect();
            if sources.is_empty() {
                sources.push(Ipv4Addr::UNSPECIFIED);
            }
            let to = SocketAddrV4::new(to, port);
            handshakes.extend(sources.into_iter().filter_map(|from| connect(from, to).ok()));
        }
        Self { handshakes, deadline: Instant::now() + timeout }
    }

    /// Waits until it is known whether a handshake from one of `sources` succeeds.
    pub fn succeeds_from(&self, sources: &[Ipv4Addr]) -> bool {
        self.await_success(|source| sources.contains(source)).is_some()
    }

    /// The socket of the first handshake to succeed.
    pub fn into_first(mut self) -> Option<OwnedFd> {
        self.await_success(|_| true).map(|index| self.handshakes.swap_remove(index).1)
    }

    fn await_success(&self, counts: impl Fn(&Ipv4Addr) -> bool) -> Option<usize> {
        let mut pending =
            Vec::from_iter((0..self.handshakes.len()).filter(|&it| counts(&self.handshakes[it].0)));
        while !pending.is_empty() {
            let mut polls = Vec::from_iter(
                pending.iter().map(|&it| PollFd::new(&self.handshakes[it].1, PollFlags::OUT)),
            );
            let left = self.deadline.saturating_duration_since(Instant::now());
            let ended = rustix::event::poll(&mut polls, Timespec::try_from(left).ok().as_ref());
            if let Some(at) = polls.iter().position(|it| it.revents() == PollFlags::OUT) {
                return Some(pending[at]);
            }
            matches!(ended, Ok(1..) | Err(Errno::INTR)).then_some(())?;
            let mut polls = polls.iter();
            pending.retain(|_| polls.next().is_some_and(|it| it.revents().is_empty()));
        }
        None
    }
}

/// Starts a nonblocking connect. Returns the local address that the kernel really uses, and the socket.
pub fn connect(from: Ipv4Addr, to: SocketAddrV4) -> io::Result<(Ipv4Addr, OwnedFd)> {
    let socket = socket()?;
    net::bind(&socket, &SocketAddrV4::new(from, 0))?;
    match net::connect(&socket, &to) {
        Ok(()) | Err(Errno::INPROGRESS) => Ok((*local_address(&socket)?.ip(), socket)),
        Err(error) => Err(error.into()),
    }
}

fn socket() -> rustix::io::Result<OwnedFd> {
    let flags = SocketFlags::NONBLOCK | SocketFlags::CLOEXEC;
    net::socket_with(AddressFamily::INET, SocketType::STREAM, flags, None)
}

fn local_address(socket: &OwnedFd) -> rustix::io::Result<SocketAddrV4> {
    net::getsockname(socket)?.try_into()
}
