//! Finds out whether a RoCE port leads to another host.
//!
//! A TCP handshake stands in for RoCE's own packets. It leaves from the port's address and interface, as
//! those do, so that it follows the same routes. Some fabrics admit only RoCE's UDP port. So if the handshake
//! gets no answer, the probe asks whether the next hop has answered ARP, or IPv6's neighbour discovery.

use std::io;
use std::net::{IpAddr, SocketAddr, UdpSocket};
use std::os::fd::{AsFd, AsRawFd, OwnedFd};
use std::time::{Duration, Instant};

use rustix::io::Errno;
use rustix::net::sockopt;

use super::sysfs::InterfaceAddress;
use super::{Kind, Nic, probe};

/// How many of the other host's addresses one port tries.
const TARGETS: usize = 2;

/// How far a port's packets are known to get.
#[derive(Clone, Copy, Debug, PartialEq, Eq, PartialOrd, Ord)]
pub enum Reach {
    Nowhere,
    Unknown,
    /// The other host, or a router on the way, is on the port's link. But TCP does not get through.
    NextHop,
    AllHosts,
}

pub struct RoceProbe {
    handshakes: Vec<OwnedFd>,
    /// For each handshake, a socket that has sent one datagram the same way.
    datagrams: Vec<UdpSocket>,
    deadline: Instant,
}

impl RoceProbe {
    /// Probes from `ours` to the RoCE ports among `theirs`, whose host listens on `port`. `addresses` are
    /// this host's.
    pub fn start(
        ours: &Nic,
        addresses: &[InterfaceAddress],
        theirs: &[Nic],
        port: u16,
        timeout: Duration,
    ) -> Self {
        let mut routes = Vec::new();
        for from in addresses.iter().filter(|it| ours.addresses.contains(&it.ip)) {
            for nic in theirs.iter().filter(|nic| nic.kind == Kind::Roce) {
                let targets = nic.addresses.iter().filter(|to| to.is_ipv6() == from.ip.is_ipv6());
                routes.extend(targets.map(|&to| (from, to, nic.name == ours.name)));
            }
        }
        // A routed fabric may connect only the ports of one rail, which usually have the same name.
        routes.sort_by_key(|&(from, to, is_namesake)| (!from.is_on_subnet_of(to), !is_namesake));
        let started =
            routes.iter().take(TARGETS).filter_map(|&(from, to, _)| send(from, to, port).ok());
        let (handshakes, datagrams) = started.unzip();
        Self { handshakes, datagrams, deadline: Instant::now() + timeout }
    }

    /// Waits until a handshake succeeds, all have failed, or the time is up.
    pub fn finish(self) -> Reach {
        if probe::await_success(Vec::from_iter(self.handshakes.iter().enumerate()), self.deadline)
            .is_some()
        {
            return Reach::AllHosts;
        }
        // The kernel holds a datagram until the next hop answers. If it gives up, it drops the datagram and
        // fails the handshake, so the handshake is looked at second.
        let has_next_hop = |(handshake, datagram): (&OwnedFd, &UdpSocket)| {
            unsent_bytes(datagram) == Some(0)
                && matches!(sockopt::socket_error(handshake), Ok(Ok(()) | Err(Errno::CONNREFUSED)))
        };
        let mut attempts = self.handshakes.iter().zip(&self.datagrams);
        if attempts.any(has_next_hop) { Reach::NextHop } else { Reach::Nowhere }
    }
}

fn send(from: &InterfaceAddress, to: IpAddr, port: u16) -> io::Result<(OwnedFd, UdpSocket)> {
    let (handshake, datagram) = (probe::bound_to(from.ip)?, UdpSocket::bind((from.ip, 0))?);
    if !from.is_on_subnet_of(to) {
        // The default route would otherwise carry the probe, through another interface.
        bind_to_interface(&handshake, &from.interface);
        bind_to_interface(&datagram, &from.interface);
    }
    probe::start_handshake(&handshake, SocketAddr::new(to, port))?;
    datagram.send_to(&[], (to, port))?;
    Ok((handshake, datagram))
}

/// Linux before 5.7 refuses this to a user. The source address alone then selects the route.
fn bind_to_interface(socket: impl AsFd, name: &str) {
    let (socket, len) = (socket.as_fd().as_raw_fd(), name.len() as libc::socklen_t);
    // SAFETY: the kernel reads `len` bytes of the name.
    unsafe {
        libc::setsockopt(socket, libc::SOL_SOCKET, libc::SO_BINDTODEVICE, name.as_ptr().cast(), len)
    };
}

fn unsent_bytes(socket: &UdpSocket) -> Option<libc::c_int> {
    let mut bytes = 0;
    // SAFETY: the kernel writes one `int`.
    (unsafe { libc::ioctl(socket.as_raw_fd(), libc::TIOCOUTQ, &raw mut bytes) } == 0)
        .then_some(bytes)
}
