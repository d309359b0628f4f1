//! The rank's end of a PMI-1 connection.

use std::io;
use std::os::fd::{AsFd, AsRawFd, BorrowedFd, OwnedFd};
use std::time::{Duration, Instant};

use base64::Engine;
use base64::engine::general_purpose::URL_SAFE_NO_PAD as BASE64;
use parking_lot::{Mutex, MutexGuard};
use rustix::event::{PollFd, PollFlags, Timespec, poll};
use rustix::io::{Errno, retry_on_intr};
use rustix::net::{RecvFlags, SendFlags};
use weft_process::FileId;

use super::idle_interval;
use super::wire::{Decoder, LONG_VALUE_BYTES, Malformed, PmiMessage};
use crate::{Error, JOB_NAME_PREFIX, PROCESS_MAPPING, Result};

/// SLURM takes each request in a single read of this size.
const MAX_REQUEST_BYTES: usize = 1024;
/// A manager that leaves less room than this for each piece of a value is refused.
const MIN_PIECE_BYTES: usize = 16;
/// A piece of a value starts with one of these, so that a short value needs one request.
const MORE_FOLLOWS: char = '+';
const LAST_PIECE: char = '.';

/// How long a manager gets to read one request before another is sent after it.
const READ_TIMEOUT: Duration = Duration::from_millis(500);

impl From<Malformed> for Error {
    fn from(malformed: Malformed) -> Self {
        Self::Protocol(malformed.to_string())
    }
}

fn lost(errno: Errno) -> Error {
    Error::Lost(io::Error::from(errno).to_string())
}

pub(crate) struct PmiClient {
    /// The socket is outside the lock, so that an abort waits for no other thread. It is never closed, since
    /// Hydra would kill this process before it had said why it is exiting.
    socket: BorrowedFd<'static>,
    file: FileId,
    /// Held from a request to its reply.
    inbox: Mutex<Inbox>,
    /// Held through a barrier, during which other requests may be made.
    barrier_turn: Mutex<()>,
    store_name: String,
    max_value_bytes: usize,
}

#[derive(Default)]
struct Inbox {
    decoder: Decoder,
    in_barrier: bool,
    /// The reply that ends the barrier, whichever thread has read it.
    barrier_out: Option<PmiMessage>,
}

impl PmiClient {
    /// Opens the conversation on a socket that was made for this rank.
    pub fn inherited(socket: OwnedFd) -> Result<Self> {
        Self::new(socket).init()
    }

    /// Opens the conversation on a connection to Hydra's port, which gives the rank and the size.
    pub fn connected(socket: OwnedFd, id: u32) -> Result<(Self, u32, u32)> {
        let client = Self::new(socket);
        client.request(&format!("initack pmiid={id}"), "initack")?;
        let setting = |name| -> Result<u32> {
            Ok(client.reply(&mut client.inbox.lock(), "set")?.field(name)?)
        };
        let (size, rank, _debug) = (setting("size")?, setting("rank")?, setting("debug")?);
        Ok((client.init()?, rank, size))
    }

    fn new(socket: OwnedFd) -> Self {
        let (inbox, barrier_turn, store_name, max_value_bytes) = Default::default();
        let socket = OwnedFd::as_fd(Box::leak(Box::new(socket)));
        Self { socket, file: FileId::of(socket), inbox, barrier_turn, store_name, max_value_bytes }
    }

    /// Sends `init`, the first request. weft's own manager also accepts it after `finalize`.
    pub fn send_init(&self) -> Result<()> {
        self.request_or_fail("init pmi_version=1 pmi_subversion=1", "response_to_init").map(drop)
    }

    fn init(mut self) -> Result<Self> {
        self.send_init()?;
        let with_terminator: usize =
            self.request_or_fail("get_maxes", "maxes")?.field("vallen_max")?;
        self.max_value_bytes = with_terminator.saturating_sub(1);
        self.store_name = self.request_or_fail("get_my_kvsname", "my_kvsname")?.field("kvsname")?;
        Ok(self)
    }

    fn is_weft(&self) -> bool {
        self.store_name.starts_with(JOB_NAME_PREFIX)
    }

    /// Publishes any bytes, as text, over as many keys as they need. weft's own manager keeps them on this host.
    pub fn put_bytes(&self, key: &str, value: &[u8]) -> Result<()> {
        let text = BASE64.encode(value);
        let mut rest = text.as_str();
        let scope = if self.is_weft() { " scope=host" } else { "" };
        for index in 0_u64.. {
            let head = format!("put kvsname={} key={key}.{index}{scope} value=", self.store_name);
            let room = MAX_REQUEST_BYTES.saturating_sub("cmd=\n\0".len() + head.len());
            let room =
                if self.is_weft() { LONG_VALUE_BYTES } else { room.min(self.max_value_bytes) };
            if room < MIN_PIECE_BYTES {
                return Err(Error::Protocol(format!("it leaves only {room} bytes for a value")));
            }
            let piece;
            (piece, rest) = rest.split_at(rest.len().min(room - 1));
            let mark = if rest.is_empty() { LAST_PIECE } else { MORE_FOLLOWS };
            self.request_or_fail(&format!("{head}{mark}{piece}"), "put_result")?;
            if rest.is_empty() {
                break;
            }
        }
        Ok(())
    }

    /// Reads what [`Self::put_bytes`] published on `host`. weft's own manager may have to ask that host, and
    /// finds nothing if it has no answer by the `deadline`.
    pub fn get_bytes(
        &self,
        host: u32,
        key: &str,
        deadline: Option<Instant>,
    ) -> Result<Option<Vec<u8>>> {
        let damaged = || Error::Protocol(format!("it returned a damaged value for {key}"));
        let mut text = String::new();
        let place = if self.is_weft() { format!(" host={host}") } else { String::new() };
        let deadline = deadline.filter(|_| self.is_weft());
        for index in 0_u64.. {
            let Some(piece) = self.get(&format!("key={key}.{index}{place}"), deadline)? else {
                return Ok(None);
            };
            text += piece.strip_prefix([MORE_FOLLOWS, LAST_PIECE]).ok_or_else(damaged)?;
            if piece.starts_with(LAST_PIECE) {
                break;
            }
        }
        BASE64.decode(text).map(Some).map_err(|_| damaged())
    }

    /// The text that says which ranks share a host, if the manager has one.
    pub fn mapping(&self) -> Result<Option<String>> {
        let short = self.get(&format!("key={PROCESS_MAPPING}"), None)?;
        if short.is_some() || !self.is_weft() {
            return Ok(short);
        }
        let mut text = String::new();
        loop {
            let reply =
                self.request_or_fail(&format!("get_mapping offset={}", text.len()), "mapping")?;
            match reply.find("value").unwrap_or_default() {
                "" => return Ok(Some(text)),
                piece => text += piece,
            }
        }
    }

    fn get(&self, fields: &str, deadline: Option<Instant>) -> Result<Option<String>> {
        let request = format!("get kvsname={} {fields}", self.store_name);
        let reply = match deadline {
            None => self.request(&request, "get_result")?,
            Some(deadline) => {
                let Some(mut inbox) = self.inbox.try_lock_until(deadline) else { return Ok(None) };
                self.send(&request)?;
                match self.reply_by(&mut inbox, "get_result", Some(deadline))? {
                    Some(reply) => reply,
                    // The get has exactly one reply, even if that crosses the cancel.
                    None => {
                        self.send("cancel_get")?;
                        self.reply(&mut inbox, "get_result")?
                    }
                }
            }
        };
        Ok(if reply.refusal().is_some() { None } else { Some(reply.field("value")?) })
    }

    /// Waits for all ranks. `idle` runs with the link free, since progress may need a peer's address.
    pub fn barrier(&self, mut idle: impl FnMut()) -> Result<()> {
        let _turn = self.barrier_turn.lock();
        let mut inbox = self.inbox.lock();
        self.send("barrier_in")?;
        inbox.in_barrier = true;
        let began = Instant::now();
        loop {
            if let Some(unexpected) = inbox.pop()? {
                return Err(unexpected.lacks("cmd").into());
            }
            if let Some(reply) = inbox.barrier_out.take() {
                return accepted("barrier", reply).map(drop);
            }
            let interval = Timespec::try_from(idle_interval(began)).ok();
            if !self.receive(&mut inbox, interval.as_ref())? {
                MutexGuard::unlocked_fair(&mut inbox, &mut idle);
            }
        }
    }

    /// Which of the job's programs this is, if the manager knows.
    pub fn program_number(&self) -> Option<u32> {
        self.request_or_fail("get_appnum", "appnum").ok()?.field("appnum").ok()
    }

    pub fn universe_size(&self) -> Option<u32> {
        self.request_or_fail("get_universe_size", "universe_size").ok()?.field("size").ok()
    }

    pub fn finalize(&self) -> Result<()> {
        self.request_or_fail("finalize", "finalize_ack").map(drop)
    }

    /// Asks the manager to end the job. There is no reply, and nothing to do if it has gone.
    pub fn abort(&self, code: i32) {
        self.send_last(&format!("abort exitcode={code}"));
    }

    /// As [`abort`](Self::abort), but only for weft's own manager, which prints `message` in place of its
    /// usual message.
    pub fn end(&self, status: u8, message: &str) {
        self.send_last(&format!("end exitcode={status} words={}", BASE64.encode(message)));
    }

    fn send_last(&self, request: &str) {
        self.wait_until_read();
        _ = self.send(request);
        self.wait_until_read();
    }

    pub fn store_name(&self) -> &str {
        &self.store_name
    }

    fn request_or_fail(&self, request: &str, answer: &str) -> Result<PmiMessage> {
        accepted(request, self.request(request, answer)?)
    }

    fn request(&self, request: &str, answer: &str) -> Result<PmiMessage> {
        let mut inbox = self.inbox.lock();
        if inbox.in_barrier {
            self.wait_until_read();
        }
        self.send(request)?;
        self.reply(&mut inbox, answer)
    }

    fn reply(&self, inbox: &mut Inbox, answer: &str) -> Result<PmiMessage> {
        Ok(self.reply_by(inbox, answer, None)?.expect("the wait has no deadline"))
    }

    fn reply_by(
        &self,
        inbox: &mut Inbox,
        answer: &str,
        deadline: Option<Instant>,
    ) -> Result<Option<PmiMessage>> {
        loop {
            let left = deadline.map(|it| it.saturating_duration_since(Instant::now()));
            match inbox.pop()? {
                Some(reply) if reply.find("cmd") == Some(answer) => return Ok(Some(reply)),
                Some(unexpected) => return Err(unexpected.lacks("cmd").into()),
                None if left == Some(Duration::ZERO) => return Ok(None),
                None => self.receive(inbox, left.and_then(|it| it.try_into().ok()).as_ref())?,
            };
        }
    }

    fn send(&self, request: &str) -> Result<()> {
        weft_log::debug!("PMI request: {}", request.split(' ').next().unwrap_or_default());
        if !self.file.is_at(self.socket) {
            return Err(Error::Lost("the program has closed the link's descriptor".into()));
        }
        let line = format!("cmd={request}\n");
        let mut rest = line.as_bytes();
        while !rest.is_empty() {
            // A C program has not asked to be spared SIGPIPE.
            let send = || rustix::net::send(self.socket, rest, SendFlags::NOSIGNAL);
            rest = &rest[retry_on_intr(send).map_err(lost)?..];
        }
        Ok(())
    }

    /// Reads what arrives within `timeout`, and says whether anything did.
    fn receive(&self, inbox: &mut Inbox, timeout: Option<&Timespec>) -> Result<bool> {
        let mut bytes = [0; 4096];
        let received = poll(&mut [PollFd::new(&self.socket, PollFlags::IN)], timeout)
            .and_then(|_| rustix::net::recv(self.socket, &mut bytes, RecvFlags::DONTWAIT));
        match received {
            Ok((0, _)) => Err(Error::Lost("it closed the connection".into())),
            Ok((count, _)) => {
                inbox.decoder.feed(&bytes[..count]);
                Ok(true)
            }
            Err(Errno::AGAIN | Errno::INTR) => Ok(false),
            Err(errno) => Err(lost(errno)),
        }
    }

    /// Waits until the manager has read the last request. SLURM would take two requests that arrive together
    /// for one.
    fn wait_until_read(&self) {
        let deadline = Instant::now() + READ_TIMEOUT;
        while self.file.is_at(self.socket) && self.has_unread_request() && Instant::now() < deadline
        {
            std::thread::sleep(Duration::from_micros(100));
        }
    }

    fn has_unread_request(&self) -> bool {
        let mut unread: libc::c_int = 0;
        // SAFETY: the socket is open, and this request writes one `int`.
        let status = unsafe { libc::ioctl(self.socket.as_raw_fd(), libc::TIOCOUTQ, &mut unread) };
        status == 0 && unread > 0
    }
}

impl AsFd for PmiClient {
    fn as_fd(&self) -> BorrowedFd<'_> {
        self.socket.as_fd()
    }
}

impl Inbox {
    /// The next reply, setting aside the end of a barrier.
    fn pop(&mut self) -> Result<Option<PmiMessage>> {
        match self.decoder.pop()? {
            Some(reply) if self.in_barrier && reply.find("cmd") == Some("barrier_out") => {
                (self.in_barrier, self.barrier_out) = (false, Some(reply));
                self.pop()
            }
            reply => Ok(reply),
        }
    }
}

fn accepted(request: &str, reply: PmiMessage) -> Result<PmiMessage> {
    let Some(reason) = reply.refusal() else { return Ok(reply) };
    let without_value = request.split_once(" value=").map_or(request, |(head, _)| head);
    Err(Error::Refused { request: without_value.into(), reason })
}
