//! Joins the proxies that one `srun` has started into a tree.
//!
//! Only task 0 gets `srun`'s input, so it is the launcher's child. Every other task listens on a port, and
//! prints a [`Contact`], which only the launcher can read. The contacts go down the tree with the hosts, and each
//! parent [connects](super::handshake) to its children.

use std::collections::HashMap;
use std::env;
use std::fmt::Write as _;
use std::io::{self, BufRead, Write};
use std::net::{IpAddr, Ipv4Addr, Ipv6Addr, SocketAddr, TcpStream, ToSocketAddrs, UdpSocket};
use std::time::Duration;

use base64::Engine;
use base64::engine::general_purpose::URL_SAFE_NO_PAD as BASE64;
use serde::{Deserialize, Serialize};
use weft_monitor::frame;
use weft_topology::host_name;

use super::HostShare;
use super::handshake::{Listener, Passwords, authenticate};
use crate::proxy_protocol::{await_greeting, greet};

const CONNECT_TIMEOUT: Duration = Duration::from_secs(10);

/// How a parent reaches a task.
#[derive(Clone, Serialize, Deserialize)]
pub(super) struct Contact {
    /// The task's address on the way to `srun`. The host's name is tried after it.
    address: Option<IpAddr>,
    host: String,
    port: u16,
    passwords: Passwords,
}

/// What a task adds to its greeting.
#[derive(Serialize, Deserialize)]
struct Announcement {
    node: String,
    host: String,
    /// `None` for task 0.
    contact: Option<Contact>,
}

/// Reads the greetings of all tasks, gives the `hosts` their contacts, and puts the host of task 0 first.
pub(super) fn await_tasks(output: &mut impl BufRead, hosts: &mut [HostShare]) -> io::Result<()> {
    let places: HashMap<_, _> = hosts.iter().map(|host| host.name.clone()).zip(0..).collect();
    let mut first = 0;
    for _ in 0..hosts.len() {
        let bytes = BASE64.decode(await_greeting(&mut *output)?).map_err(io::Error::other)?;
        let Announcement { node, host, contact } = frame::receive(&bytes[..])?;
        let unknown = || {
            io::Error::other(format!(
                "it has started a task on {node}, which the job does not name"
            ))
        };
        let place = *places.get(&node).or(places.get(&host)).ok_or_else(unknown)?;
        first = if contact.is_none() { place } else { first };
        hosts[place].contact = contact;
    }
    hosts[..=first].rotate_right(1);
    Ok(())
}

/// Greets the launcher on `output`. Unless this is task 0, it then waits for its parent, and returns the connection.
pub(super) fn join(output: impl Write) -> io::Result<Option<TcpStream>> {
    let is_first = env::var_os("SLURM_PROCID").is_some_and(|task| task == "0");
    let listener = (!is_first).then(Listener::open).transpose()?;
    let announcement = Announcement {
        node: env::var("SLURMD_NODENAME").unwrap_or_default(),
        host: host_name(),
        contact: listener.as_ref().map(Contact::of),
    };
    let mut bytes = Vec::new();
    frame::send(&mut bytes, &announcement)?;
    greet(output, &BASE64.encode(bytes))?;
    let Some(mut listener) = listener else { return Ok(None) };
    let parent = listener.accept()?;
    greet(&parent, "").map(|()| Some(parent))
}

impl Contact {
    fn of(&Listener { port, passwords, .. }: &Listener) -> Self {
        Self { address: address_toward_srun(), host: host_name(), port, passwords }
    }

    pub fn connect(&self) -> io::Result<TcpStream> {
        let direct = self.address.map(|address| SocketAddr::new(address, self.port));
        let by_name = std::iter::once_with(|| (&*self.host, self.port).to_socket_addrs());
        let mut first_error = None;
        for address in
            direct.into_iter().chain(by_name.flatten().flatten().filter(|&it| Some(it) != direct))
        {
            match self.call(address) {
                Ok(socket) => return Ok(socket),
                Err(error) => _ = first_error.get_or_insert(format!("{address}: {error}")),
            }
        }
        Err(io::Error::other(
            first_error.unwrap_or_else(|| format!("the name {} is unknown", self.host)),
        ))
    }

    fn call(&self, address: SocketAddr) -> io::Result<TcpStream> {
        authenticate(TcpStream::connect_timeout(&address, CONNECT_TIMEOUT)?, &self.passwords)
    }
}

/// This host's address on SLURM's own network. To connect a datagram socket only chooses a route.
fn address_toward_srun() -> Option<IpAddr> {
    let srun: IpAddr = env::var("SLURM_LAUNCH_NODE_IPADDR").ok()?.parse().ok()?;
    let any = if srun.is_ipv4() {
        IpAddr::from(Ipv4Addr::UNSPECIFIED)
    } else {
        Ipv6Addr::UNSPECIFIED.into()
    };
    let socket = UdpSocket::bind((any, 0)).ok()?;
    socket.connect((srun, 1)).ok()?;
    Some(socket.local_addr().ok()?.ip()).filter(|address| !address.is_loopback())
}

/// Writes names as SLURM does, such as `gpu7,node[08-11]`, since an argument has a limit on its length.
pub(crate) fn node_list<'a>(names: impl Iterator<Item = &'a str>) -> String {
    let split =
        |name: &'a str| name.split_at(name.trim_end_matches(|c: char| c.is_ascii_digit()).len());
    let follows = |a: &(&str, &str), b: &(&str, &str)| {
        let next = a.1.parse::<u32>().map(|number| u64::from(number) + 1);
        a.0 == b.0 && next.is_ok_and(|next| format!("{next:0width$}", width = a.1.len()) == b.1)
    };
    let mut list = String::new();
    for run in Vec::from_iter(names.map(split)).chunk_by(follows) {
        _ = match run {
            [(stem, first), .., (_, last)] => write!(list, "{stem}[{first}-{last}],"),
            _ => write!(list, "{}{},", run[0].0, run[0].1),
        };
    }
    list.pop();
    list
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn consecutive_names_become_a_range() {
        let names = "gpu7 n8 n9 n10 n12 r1n08 r1n09 r1n10 r2n11 a01 a2 head";
        assert_eq!(node_list(names.split(' ')), "gpu7,n[8-10],n12,r1n[08-10],r2n11,a01,a2,head");
    }
}
