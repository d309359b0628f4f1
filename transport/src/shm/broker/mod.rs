//! Hands open files, such as segments, to the other processes of this host.
//!
//! The owner exports a file, and sends its [`FileHandle`] to those that may have it. They first try the
//! owner's `/proc/PID/fd`, which works even while the owner is suspended. The kernel refuses that
//! between user namespaces and for a process that is not dumpable, and a pid means nothing in another
//! pid namespace. They then ask at the owner's datagram socket, where a thread sends the descriptor.
//!
//! One socket serves all peers, so a process's descriptors do not grow with their number.

mod handle;
mod request;
mod server;

use std::collections::HashMap;
use std::fs::File;
use std::io::{self, IoSlice, IoSliceMut, Write};
use std::mem::MaybeUninit;
use std::os::fd::{AsFd, AsRawFd, BorrowedFd, OwnedFd};
use std::os::unix::net::UnixDatagram;
use std::sync::Arc;

use parking_lot::Mutex;
use rustix::net::{
    self, RecvAncillaryBuffer, RecvAncillaryMessage, RecvFlags, SendAncillaryBuffer,
    SendAncillaryMessage, SendFlags, SocketAddrUnix,
};

pub use self::handle::FileHandle;
use self::handle::{Password, SocketName};
pub(super) use self::request::{FileRequest, failure};
pub use self::server::BrokerThread;

// A request is one of these bytes, and then a file's password.
/// Comes with a socket for the reply.
const SEND_FILE: u8 = 0;
/// Has no reply.
const WRITE_BYTE: u8 = 1;
const REQUEST_BYTES: usize = 1 + size_of::<Password>();

// A reply is one of these bytes.
/// Comes with the file.
const GRANTED: u8 = 0;
const DENIED: u8 = 1;
/// The user has more descriptors in sockets than `ulimit -n` allows, which soon passes.
const TRY_AGAIN: u8 = 2;

/// This process's end of the exchange of files. The default has no socket, and so serves only ranks that
/// share a process.
#[derive(Clone, Default)]
pub struct Broker(Option<Arc<BrokerSocket>>);

struct BrokerSocket {
    descriptor: OwnedFd,
    name: SocketName,
    exports: Mutex<HashMap<Password, Arc<File>>>,
}

/// A file that the holders of its handle can have, until the export is dropped.
pub struct Export {
    broker: Broker,
    file: Arc<File>,
    handle: FileHandle,
}

impl Broker {
    /// Binds a socket. A socket that the launcher has `given` is in the launcher's network namespace,
    /// and so reaches ranks that each have a namespace of their own.
    pub fn bind(given: Option<BorrowedFd>) -> io::Result<Self> {
        let descriptor = match given {
            Some(socket) => socket.try_clone_to_owned()?,
            None => UnixDatagram::unbound()?.into(),
        };
        // An earlier broker of this process may have bound the socket.
        let bound = SocketAddrUnix::try_from(net::getsockname(&descriptor)?).ok();
        let earlier_id = bound.as_ref().and_then(SocketName::id_in);
        let id = earlier_id.map_or_else(getrandom::u64, Ok)?;
        let name = SocketName { id, network: network_of(descriptor.as_fd()) };
        if earlier_id.is_none() {
            net::bind(&descriptor, &name.address())?;
        }
        Ok(Self(Some(Arc::new(BrokerSocket { descriptor, name, exports: Mutex::default() }))))
    }

    /// Answers peers' requests until the result is dropped.
    pub fn serve(&self) -> io::Result<Option<BrokerThread>> {
        self.0.clone().map(BrokerThread::start).transpose()
    }

    pub(super) fn export(&self, file: Arc<File>) -> io::Result<Export> {
        let handle = FileHandle::new(&file, self.0.as_ref().map(|socket| socket.name))?;
        if let Some(socket) = &self.0 {
            socket.exports.lock().insert(handle.password, Arc::clone(&file));
        }
        Ok(Export { broker: self.clone(), file, handle })
    }

    /// Writes a byte to a peer's pipe, or has the peer do so. It waits for nothing, and keeps no descriptor.
    pub(super) fn write_byte(&self, pipe: &FileHandle) -> io::Result<()> {
        match pipe.open_through_proc() {
            Ok(mut pipe) => pipe.write_all(&[0]),
            Err(_) => Ok(self.ask(WRITE_BYTE, pipe, None)?),
        }
    }

    fn ask(
        &self,
        kind: u8,
        handle: &FileHandle,
        reply: Option<BorrowedFd>,
    ) -> rustix::io::Result<()> {
        let (socket, name) =
            self.0.as_ref().zip(handle.socket).ok_or(rustix::io::Errno::NOTCONN)?;
        let mut request = [kind; REQUEST_BYTES];
        request[1..].copy_from_slice(&handle.password);
        send(&socket.descriptor, Some(&name.address()), &request, reply)
    }
}

impl Export {
    pub(super) fn handle(&self) -> FileHandle {
        self.handle
    }

    pub(super) fn file(&self) -> &File {
        &self.file
    }
}

impl Drop for Export {
    fn drop(&mut self) {
        if let Some(socket) = &self.broker.0 {
            socket.exports.lock().remove(&self.handle.password);
        }
    }
}

/// Identifies the network namespace of `socket`, from Linux 5.14 on.
fn network_of(socket: BorrowedFd) -> Option<u64> {
    const SO_NETNS_COOKIE: libc::c_int = 71;
    let (mut cookie, mut len) = (0_u64, size_of::<u64>() as libc::socklen_t);
    let (socket, value) = (socket.as_raw_fd(), (&raw mut cookie).cast());
    // SAFETY: `value` has room for `len` bytes.
    let status =
        unsafe { libc::getsockopt(socket, libc::SOL_SOCKET, SO_NETNS_COOKIE, value, &mut len) };
    (status == 0).then_some(cookie)
}

/// Sends one message, with at most one descriptor, and does not wait.
fn send(
    socket: impl AsFd,
    to: Option<&SocketAddrUnix>,
    bytes: &[u8],
    descriptor: Option<BorrowedFd>,
) -> rustix::io::Result<()> {
    let mut space = [MaybeUninit::uninit(); rustix::cmsg_space!(ScmRights(1))];
    let mut control = SendAncillaryBuffer::new(&mut space);
    if descriptor.is_some() {
        control.push(SendAncillaryMessage::ScmRights(descriptor.as_slice()));
    }
    let (bytes, flags) = ([IoSlice::new(bytes)], SendFlags::DONTWAIT | SendFlags::NOSIGNAL);
    match to {
        Some(address) => net::sendmsg_addr(socket, address, &bytes, &mut control, flags),
        None => net::sendmsg(socket, &bytes, &mut control, flags),
    }
    .map(drop)
}

/// Receives one message, and does not wait. Returns its length and its descriptor, which the kernel
/// drops if this process has no number free.
fn receive(socket: impl AsFd, bytes: &mut [u8]) -> rustix::io::Result<(usize, Option<OwnedFd>)> {
    let mut space = [MaybeUninit::uninit(); rustix::cmsg_space!(ScmRights(1))];
    let mut control = RecvAncillaryBuffer::new(&mut space);
    let flags = RecvFlags::DONTWAIT | RecvFlags::CMSG_CLOEXEC;
    let len = net::recvmsg(socket, &mut [IoSliceMut::new(bytes)], &mut control, flags)?.bytes;
    let descriptor = control.drain().find_map(|message| match message {
        RecvAncillaryMessage::ScmRights(mut descriptors) => descriptors.next(),
        _ => None,
    });
    Ok((len, descriptor))
}

#[cfg(test)]
mod tests {
    use std::io::Read;
    use std::time::Duration;

    use super::*;
    use crate::Error;

    const LONG: Duration = Duration::from_secs(60);

    fn file_with(text: &str) -> Arc<File> {
        let file = tempfile::tempfile().unwrap();
        std::os::unix::fs::FileExt::write_all_at(&file, text.as_bytes(), 0).unwrap();
        Arc::new(file)
    }

    fn brokers() -> [Broker; 2] {
        [(); 2].map(|()| Broker::bind(None).unwrap())
    }

    #[test]
    fn request_waits_for_a_server_that_does_not_run_yet() {
        let [owner, peer] = brokers();
        let export = owner.export(file_with("mine")).unwrap();
        let mut request = FileRequest::new(&peer, export.handle().without_proc());
        assert!(request.wait(Duration::from_millis(5)).unwrap().is_none());
        let _server = owner.serve().unwrap();
        assert_eq!(io::read_to_string(request.wait(LONG).unwrap().unwrap()).unwrap(), "mine");
    }

    #[test]
    fn more_requests_than_a_socket_holds_are_all_answered() {
        let [owner, peer] = brokers();
        let export = owner.export(file_with("")).unwrap();
        let ask = |_| FileRequest::new(&peer, export.handle().without_proc());
        let mut requests = Vec::from_iter((0..300).map(ask));
        assert!(requests.iter_mut().all(|it| it.wait(Duration::ZERO).unwrap().is_none()));
        let _server = owner.serve().unwrap();
        assert!(requests.into_iter().all(|mut it| it.wait(LONG).unwrap().is_some()));
    }

    #[test]
    fn file_is_refused_without_its_password_and_after_its_export() {
        let [owner, peer] = brokers();
        let (export, _server) = (owner.export(file_with("")).unwrap(), owner.serve().unwrap());
        let handle = export.handle().without_proc();
        let mut guess = handle;
        guess.password[15] ^= 1;
        let is_refused =
            |it| matches!(FileRequest::new(&peer, it).wait(LONG), Err(Error::Unreachable(_)));
        assert!(is_refused(guess) && !is_refused(handle));
        drop(export);
        assert!(is_refused(handle));
    }

    #[test]
    fn owner_that_has_gone_is_said_to_have_ended() {
        let [owner, peer] = brokers();
        let handle = owner.export(file_with("")).unwrap().handle().without_proc();
        let mut early = FileRequest::new(&peer, handle);
        assert!(early.wait(Duration::ZERO).unwrap().is_none());
        drop(owner);
        for mut request in [early, FileRequest::new(&peer, handle)] {
            assert_eq!(request.wait(LONG).unwrap_err(), Error::Ended);
        }
    }

    #[test]
    fn owner_writes_to_its_pipe_for_a_peer_that_cannot_open_it() {
        let ([owner, peer], (mut reader, writer)) = (brokers(), io::pipe().unwrap());
        let export = owner.export(Arc::new(OwnedFd::from(writer).into())).unwrap();
        let _server = owner.serve().unwrap();
        peer.write_byte(&export.handle().without_proc()).unwrap();
        assert_eq!(reader.read(&mut [0; 2]).unwrap(), 1);
    }
}
