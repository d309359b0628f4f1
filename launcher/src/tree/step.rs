//! Joins the proxies that one `srun` has started into a tree.
//!
//! Only task 0 gets `srun`'s input, so it is the launcher's child. Every other task listens on a port, and
//! prints a [`Contact`], which only the launcher can read. The contacts go down the tree with the hosts, and each
//! parent connects to its children:
//!
//! ```text
//! parent ── first password ──▶ child
//! parent ◀─ second password ── child    so this is the child, and not another program at a wrong address
//! parent ── third password ──▶ child    so this is the parent, and not that other program
//! ```

use std::collections::{HashMap, VecDeque};
use std::env;
use std::fmt::Write as _;
use std::io::{self, BufRead, ErrorKind, Read, Write};
use std::net::{
    IpAddr, Ipv4Addr, Ipv6Addr, SocketAddr, TcpListener, TcpStream, ToSocketAddrs, UdpSocket,
};
use std::time::Duration;

use base64::Engine;
use base64::engine::general_purpose::URL_SAFE_NO_PAD as BASE64;
use rustix::event::{PollFd, PollFlags, poll};
use rustix::io::retry_on_intr;
use rustix::net::{self, AddressFamily, SocketFlags, SocketType, sockopt};
use serde::{Deserialize, Serialize};
use weft_monitor::frame;
use weft_topology::host_name;

use super::HostShare;
use crate::proxy_protocol::{await_greeting, greet};

const CONNECT_TIMEOUT: Duration = Duration::from_secs(10);
/// How many callers may be in the handshake at once. A further one takes the place of the oldest.
const MAX_CALLERS: usize = 64;
/// How long a child's host may be silent. It is as long as for ssh, and longer than for the monitor, which knows
/// more.
const SILENCE_LIMIT: Duration = Duration::from_secs(45);
const KEEPALIVE_INTERVAL: Duration = Duration::from_secs(15);

const PASSWORD_BYTES: usize = 16;
type Password = [u8; PASSWORD_BYTES];

/// How a parent reaches a task.
#[derive(Clone, Serialize, Deserialize)]
pub(super) struct Contact {
    /// The task's address on the way to `srun`. The host's name is tried after it.
    address: Option<IpAddr>,
    host: String,
    port: u16,
    passwords: [Password; 3],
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
    let listening = (!is_first).then(Contact::listen).transpose()?;
    let announcement = Announcement {
        node: env::var("SLURMD_NODENAME").unwrap_or_default(),
        host: host_name(),
        contact: listening.as_ref().map(|(contact, _)| contact.clone()),
    };
    let mut bytes = Vec::new();
    frame::send(&mut bytes, &announcement)?;
    greet(output, &BASE64.encode(bytes))?;
    let Some((contact, listener)) = listening else { return Ok(None) };
    let parent = contact.accept(&listener)?;
    greet(&parent, "").map(|()| Some(parent))
}

impl Contact {
    fn listen() -> io::Result<(Self, TcpListener)> {
        let listener =
            listen_on_both_families().or_else(|_| TcpListener::bind((Ipv4Addr::UNSPECIFIED, 0)))?;
        let mut passwords = [Password::default(); 3];
        getrandom::fill(passwords.as_flattened_mut())?;
        let port = listener.local_addr()?.port();
        Ok((Self { address: address_toward_srun(), host: host_name(), port, passwords }, listener))
    }

    /// Waits for a caller that knows the passwords. No other caller can hold that one up.
    fn accept(&self, listener: &TcpListener) -> io::Result<TcpStream> {
        listener.set_nonblocking(true)?;
        let mut callers = VecDeque::<Caller>::new();
        loop {
            let sockets = callers.iter().map(|caller| PollFd::new(&caller.socket, PollFlags::IN));
            let mut sockets = Vec::from_iter(sockets.chain([PollFd::new(listener, PollFlags::IN)]));
            retry_on_intr(|| poll(&mut sockets, None))?;
            callers.retain_mut(|caller| caller.advance(&self.passwords).is_ok());
            if let Some(at) = callers.iter().position(Caller::is_admitted) {
                let socket = callers.remove(at).expect("it was found").socket;
                socket.set_nonblocking(false)?;
                return keep_alive(socket);
            }
            if let Ok((socket, _)) = listener.accept() {
                socket.set_nonblocking(true)?;
                callers.drain(..callers.len().saturating_sub(MAX_CALLERS - 1));
                callers.push_back(Caller { socket, said: [0; _], said_bytes: 0 });
            }
        }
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
        let mut socket = keep_alive(TcpStream::connect_timeout(&address, CONNECT_TIMEOUT)?)?;
        // Only the parent sets this, since it also ends a connection whose reader is suspended with data waiting.
        sockopt::set_tcp_user_timeout(&socket, SILENCE_LIMIT.as_millis() as u32)?;
        socket.set_read_timeout(Some(SILENCE_LIMIT))?;
        socket.write_all(&self.passwords[0])?;
        let mut answer = Password::default();
        if socket.read_exact(&mut answer).is_err() || !are_equal(&answer, &self.passwords[1]) {
            return Err(io::Error::other("the job's proxy does not answer there"));
        }
        socket.write_all(&self.passwords[2])?;
        socket.set_read_timeout(None).map(|()| socket)
    }
}

/// A connection that has yet to send its two passwords.
struct Caller {
    socket: TcpStream,
    said: [u8; 2 * PASSWORD_BYTES],
    said_bytes: usize,
}

impl Caller {
    /// Reads what has arrived of the next password. An error refuses the caller.
    fn advance(&mut self, passwords: &[Password; 3]) -> io::Result<()> {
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

fn keep_alive(socket: TcpStream) -> io::Result<TcpStream> {
    socket.set_nodelay(true)?;
    sockopt::set_socket_keepalive(&socket, true)?;
    sockopt::set_tcp_keepidle(&socket, KEEPALIVE_INTERVAL)?;
    sockopt::set_tcp_keepintvl(&socket, KEEPALIVE_INTERVAL)?;
    Ok(socket)
}

fn listen_on_both_families() -> io::Result<TcpListener> {
    let socket =
        net::socket_with(AddressFamily::INET6, SocketType::STREAM, SocketFlags::CLOEXEC, None)?;
    sockopt::set_ipv6_v6only(&socket, false)?;
    net::bind(&socket, &SocketAddr::from((Ipv6Addr::UNSPECIFIED, 0)))?;
    net::listen(&socket, MAX_CALLERS as i32)?;
    Ok(socket.into())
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

    fn listen_on_loopback() -> (Contact, TcpListener) {
        let listener = TcpListener::bind((Ipv4Addr::LOCALHOST, 0)).unwrap();
        let at = listener.local_addr().unwrap();
        let passwords = [1, 2, 3].map(|byte| [byte; PASSWORD_BYTES]);
        (
            Contact {
                address: Some(at.ip()),
                host: at.ip().to_string(),
                port: at.port(),
                passwords,
            },
            listener,
        )
    }

    #[test]
    fn only_the_caller_with_both_passwords_is_admitted_and_silent_ones_hold_up_nothing() {
        let (contact, listener) = listen_on_loopback();
        let (address, child) = (listener.local_addr().unwrap(), contact.clone());
        let child = std::thread::spawn(move || io::read_to_string(child.accept(&listener)?));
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
            assert_eq!(answer_to(&contact.passwords[2]), []);
        }
        assert_eq!(
            answer_to(&[contact.passwords[0], contact.passwords[1]].concat()),
            contact.passwords[1]
        );
        contact.connect().unwrap().write_all(b"plan").unwrap();
        assert_eq!(child.join().unwrap().unwrap(), "plan");
    }

    #[test]
    fn another_program_at_the_address_is_not_given_the_last_password() {
        let (contact, listener) = listen_on_loopback();
        let other = std::thread::spawn(move || {
            let (mut socket, mut heard) = (listener.accept().unwrap().0, Vec::new());
            socket
                .write_all(&[0; PASSWORD_BYTES])
                .and_then(|()| socket.read_to_end(&mut heard))
                .map(|_| heard)
        });
        assert!(contact.connect().unwrap_err().to_string().contains("does not answer there"));
        assert_eq!(other.join().unwrap().unwrap(), contact.passwords[0]);
    }

    #[test]
    fn consecutive_names_become_a_range() {
        let names = "gpu7 n8 n9 n10 n12 r1n08 r1n09 r1n10 r2n11 a01 a2 head";
        assert_eq!(node_list(names.split(' ')), "gpu7,n[8-10],n12,r1n[08-10],r2n11,a01,a2,head");
    }
}
