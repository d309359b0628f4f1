//! Finds out which of this host's addresses reach another host, by trying TCP connections.
//!
//! Comparing subnets is not enough: every host with Docker has a bridge with the same address. So the other
//! host listens on a port, and its kernel completes each handshake. No data is ever sent or read.

use std::io;
use std::net::{IpAddr, Ipv4Addr, Ipv6Addr, SocketAddr};
use std::os::fd::OwnedFd;
use std::time::{Duration, Instant};

use rustix::event::{PollFd, PollFlags, Timespec};
use rustix::io::Errno;
use rustix::net::{self, AddressFamily, SocketFlags, SocketType};

use super::sysfs::InterfaceAddress;

/// Listens on a free port at `address`, for as long as the returned socket is open.
pub fn listen(address: IpAddr) -> io::Result<(OwnedFd, SocketAddr)> {
    let socket = bound_to(address)?;
    // Nothing is accepted, so the backlog must hold every handshake.
    net::listen(&socket, i32::MAX)?;
    let port = local_address(&socket)?;
    Ok((socket, port))
}

/// Listens on one free port at all addresses of this host: IPv4, and IPv6 if the kernel has it.
pub fn listen_everywhere() -> io::Result<(OwnedFd, u16)> {
    let listener =
        listen(Ipv6Addr::UNSPECIFIED.into()).or_else(|_| listen(Ipv4Addr::UNSPECIFIED.into()));
    listener.map(|(socket, at)| (socket, at.port()))
}

/// TCP handshakes with one host, all started at once.
pub struct Probe {
    /// The local address and the socket of each handshake.
    handshakes: Vec<(IpAddr, OwnedFd)>,
    deadline: Instant,
}

impl Probe {
    /// Connects to each address in `theirs` from each local address on the same subnet. If there is none, the
    /// kernel's routing picks the local address, as it does for the network libraries' own connections.
    pub fn start(theirs: impl Iterator<Item = IpAddr>, port: u16, timeout: Duration) -> Self {
        let ours = InterfaceAddress::all();
        let mut handshakes = Vec::new();
        for to in theirs {
            let mut sources =
                Vec::from_iter(ours.iter().filter(|it| it.is_on_subnet_of(to)).map(|it| it.ip));
            if sources.is_empty() {
                sources.push(unspecified(to));
            }
            let start = |from| {
                let socket = connect_from(from, SocketAddr::new(to, port)).ok()?;
                Some((local_address(&socket).ok()?.ip(), socket))
            };
            handshakes.extend(sources.into_iter().filter_map(start));
        }
        Self { handshakes, deadline: Instant::now() + timeout }
    }

    /// Waits until it is known whether a handshake from `source` succeeds.
    pub fn succeeds_from(&self, source: IpAddr) -> bool {
        self.await_success(|from| from == source).is_some()
    }

    /// The socket of the first handshake to succeed.
    pub fn into_first(mut self) -> Option<OwnedFd> {
        self.await_success(|_| true).map(|index| self.handshakes.swap_remove(index).1)
    }

    fn await_success(&self, counts: impl Fn(IpAddr) -> bool) -> Option<usize> {
        let counted = self.handshakes.iter().enumerate().filter(|(_, (from, _))| counts(*from));
        await_success(counted.map(|(index, (_, socket))| (index, socket)).collect(), self.deadline)
    }
}

/// Waits for one of the numbered handshakes in `pending` to succeed, and returns its number.
pub(super) fn await_success(
    mut pending: Vec<(usize, &OwnedFd)>,
    deadline: Instant,
) -> Option<usize> {
    while !pending.is_empty() {
        let mut polls =
            Vec::from_iter(pending.iter().map(|&(_, it)| PollFd::new(it, PollFlags::OUT)));
        let left = deadline.saturating_duration_since(Instant::now());
        let ended = rustix::event::poll(&mut polls, Timespec::try_from(left).ok().as_ref());
        if let Some(at) = polls.iter().position(|it| it.revents() == PollFlags::OUT) {
            return Some(pending[at].0);
        }
        matches!(ended, Ok(1..) | Err(Errno::INTR)).then_some(())?;
        let mut polls = polls.iter();
        pending.retain(|_| polls.next().is_some_and(|it| it.revents().is_empty()));
    }
    None
}

/// Starts a nonblocking connect, from the address that the kernel's routing picks.
pub fn connect(to: SocketAddr) -> io::Result<OwnedFd> {
    connect_from(unspecified(to.ip()), to)
}

fn connect_from(from: IpAddr, to: SocketAddr) -> io::Result<OwnedFd> {
    let socket = bound_to(from)?;
    start_handshake(&socket, to).map(|()| socket)
}

pub(super) fn start_handshake(socket: &OwnedFd, to: SocketAddr) -> io::Result<()> {
    match net::connect(socket, &to) {
        Ok(()) | Err(Errno::INPROGRESS) => Ok(()),
        Err(error) => Err(error.into()),
    }
}

/// A nonblocking TCP socket with a free port at `address`.
pub(super) fn bound_to(address: IpAddr) -> io::Result<OwnedFd> {
    let family = if address.is_ipv6() { AddressFamily::INET6 } else { AddressFamily::INET };
    let flags = SocketFlags::NONBLOCK | SocketFlags::CLOEXEC;
    let socket = net::socket_with(family, SocketType::STREAM, flags, None)?;
    if address.is_ipv6() {
        // The default depends on `net.ipv6.bindv6only`.
        net::sockopt::set_ipv6_v6only(&socket, false)?;
    }
    net::bind(&socket, &SocketAddr::new(address, 0))?;
    Ok(socket)
}

/// The unspecified address of the same family as `like`.
fn unspecified(like: IpAddr) -> IpAddr {
    if like.is_ipv6() { Ipv6Addr::UNSPECIFIED.into() } else { Ipv4Addr::UNSPECIFIED.into() }
}

fn local_address(socket: &OwnedFd) -> rustix::io::Result<SocketAddr> {
    net::getsockname(socket)?.try_into()
}
