//! The launcher's end of the links to the proxies.

use std::io::{self, BufReader, ErrorKind, Read};
use std::os::unix::process::CommandExt;
use std::process::{Child, ChildStdin, ChildStdout, Stdio};
use std::sync::Arc;
use std::sync::atomic::{AtomicBool, Ordering::Relaxed};
use std::sync::mpsc::{self, Sender};
use std::time::Duration;

use parking_lot::Mutex;
use weft_monitor::frame;
use weft_process::{detach, signals};

use super::Notice;
use super::console::Console;
use super::input::Taken;
use super::remote::Carrier;
use super::tags::Tagger;
use crate::failure::Failure;
use crate::link::{self, Event, Order, Plan};

/// How much of what a carrier has said is kept, to explain its failure.
const LAST_WORDS_BYTES: usize = 2000;
/// What a carrier has left running may hold its stream open.
const WORDS_PATIENCE: Duration = Duration::from_millis(500);

/// An order on its way. It is dropped when the last proxy's link has taken it.
pub(super) struct Dispatch {
    order: Order,
    /// Never sent on: its drop tells whoever waits.
    _taken: Option<Sender<()>>,
}

/// Lets any thread give the proxies orders.
#[derive(Clone)]
pub(super) struct Orders {
    proxies: Arc<[Sender<Arc<Dispatch>>]>,
    host_of_rank: Arc<[u32]>,
}

impl Orders {
    /// Also returns what each host's proxy is to be given.
    pub fn new(
        hosts: usize,
        host_of_rank: Arc<[u32]>,
    ) -> (Self, Vec<mpsc::Receiver<Arc<Dispatch>>>) {
        let (proxies, inboxes): (Vec<_>, _) = (0..hosts).map(|_| mpsc::channel()).unzip();
        (Self { proxies: proxies.into(), host_of_rank }, inboxes)
    }

    /// Sends `order` to the proxies that it concerns, and never waits. If one has gone, its
    /// listener says so.
    pub fn send(&self, order: Order) {
        self.dispatch(Dispatch { order, _taken: None });
    }

    /// Sends `order` to one proxy.
    pub fn send_to(&self, host: usize, order: Order) {
        _ = self.proxies[host].send(Arc::new(Dispatch { order, _taken: None }));
    }

    /// Also waits until the order has left this process, but no longer than `patience`.
    pub fn send_and_wait(&self, order: Order, patience: Duration) {
        let (taken, watch) = mpsc::channel();
        self.dispatch(Dispatch { order, _taken: Some(taken) });
        _ = watch.recv_timeout(patience);
    }

    fn dispatch(&self, dispatch: Dispatch) {
        let of_rank = |rank: u32| {
            let host = self.host_of_rank.get(rank as usize);
            host.map_or(&[][..], |&host| std::slice::from_ref(&self.proxies[host as usize]))
        };
        let concerned = match &dispatch.order {
            Order::Resume(pipe) => of_rank(pipe.rank),
            Order::Report => of_rank(0),
            _ => &self.proxies,
        };
        let dispatch = Arc::new(dispatch);
        concerned.iter().for_each(|proxy| _ = proxy.send(Arc::clone(&dispatch)));
    }
}

/// The process that is a proxy, or that carries one's link.
pub(super) struct Proxy {
    carrier: Carrier,
    process: Mutex<Child>,
    /// It is closed once the proxy has finished, which lets that exit.
    input: Mutex<Option<ChildStdin>>,
    has_greeted: AtomicBool,
}

/// Where a proxy's events go.
#[derive(Clone)]
pub(super) struct Audience {
    /// The proxy's index.
    pub host: usize,
    pub console: Console,
    pub tagger: Tagger,
    pub input_taken: Sender<Taken>,
    pub notices: Sender<Notice>,
}

impl Proxy {
    /// Starts it, with a thread for each direction.
    pub fn start(
        carrier: Carrier,
        plan: Plan,
        orders: mpsc::Receiver<Arc<Dispatch>>,
        audience: Audience,
    ) -> Result<Arc<Self>, Failure> {
        let mut command = carrier.command()?;
        command.stdin(Stdio::piped()).stdout(Stdio::piped());
        let file_limit = weft_process::original_limit();
        // In a session of its own it outlives a kill of the launcher's group, to clear up. And the
        // ranks hear a Ctrl-C once, from the launcher, instead of from the terminal as well.
        let leave_terminal = move || {
            signals::block_only(&[]);
            // The ranks inherit it.
            rustix::process::setrlimit(rustix::process::Resource::Nofile, file_limit)?;
            Ok(rustix::process::setsid().map(drop)?)
        };
        // SAFETY: these calls are allowed between `fork` and `exec`.
        let process = unsafe { command.pre_exec(leave_terminal) }.spawn();
        let mut process = process.map_err(|cause| carrier.failure_to_start(&cause))?;

        let (input, output) =
            (Mutex::new(process.stdin.take()), process.stdout.take().expect("piped"));
        let last_words = process.stderr.take().map(keep_last_words).transpose()?;
        let proxy = Arc::new(Self {
            carrier,
            process: Mutex::new(process),
            input,
            has_greeted: false.into(),
        });
        let speaker = Arc::clone(&proxy);
        detach("orders", move || {
            let is_needed = |order: &Order| *order != Order::Beat || speaker.carrier.is_remote();
            let mut orders = orders.iter().filter(|it| is_needed(&it.order));
            _ = speaker
                .send(&plan)
                .and_then(|()| orders.try_for_each(|it| speaker.send(&it.order)));
        })?;
        let listener = Arc::clone(&proxy);
        detach("proxy", move || listener.listen(output, last_words, audience))?;
        Ok(proxy)
    }

    /// Stops trying to reach a host that has not answered yet.
    pub fn give_up_if_silent(&self) {
        if self.carrier.is_remote() && !self.has_greeted.load(Relaxed) {
            self.kill();
        }
    }

    pub fn kill(&self) {
        // The lock is held long only by the wait for a process that is ending.
        self.process.try_lock().iter_mut().for_each(|process| _ = process.kill());
    }

    fn send(&self, message: &impl serde::Serialize) -> io::Result<()> {
        frame::send(self.input.lock().as_mut().ok_or(ErrorKind::BrokenPipe)?, message)
    }

    fn listen(
        &self,
        output: ChildStdout,
        last_words: Option<mpsc::Receiver<Vec<u8>>>,
        mut audience: Audience,
    ) {
        let lost = self.hand_out(BufReader::new(output), &mut audience).err();
        _ = audience.input_taken.send(Taken { host: audience.host, wants_more: false });
        if lost.as_ref().is_some_and(|error| error.kind() != ErrorKind::UnexpectedEof) {
            self.kill();
        }
        *self.input.lock() = None;
        let status = self.process.lock().wait();
        if let Some(error) = lost {
            let said =
                last_words.and_then(|it| it.recv_timeout(WORDS_PATIENCE).ok()).unwrap_or_default();
            let said = Vec::from_iter(String::from_utf8_lossy(&said).split_whitespace()).join(" ");
            let cause = match status {
                _ if error.kind() != ErrorKind::UnexpectedEof => error.to_string(),
                Ok(status) if said.is_empty() => status.to_string(),
                _ => said,
            };
            let failure = self.carrier.failure(self.has_greeted.load(Relaxed), &cause);
            _ = audience.notices.send(Notice::Failed(failure));
        }
        _ = audience.notices.send(Notice::ProxyGone);
    }

    /// Hands each event to the thread that deals with it, and never waits for one.
    fn hand_out(
        &self,
        mut events: BufReader<ChildStdout>,
        audience: &mut Audience,
    ) -> io::Result<()> {
        let Audience { host, console, tagger, input_taken, notices } = audience;
        link::await_greeting(&mut events)?;
        self.has_greeted.store(true, Relaxed);
        loop {
            match frame::receive(&mut events)? {
                Event::Output(pipe, chunk) => console.write(pipe, tagger.tag(pipe, chunk)),
                Event::Remark(text) => console.remark(&text),
                Event::Started(rank, pid) => tagger.note_pid(rank, pid),
                Event::InputTaken { wants_more } => {
                    _ = input_taken.send(Taken { host: *host, wants_more })
                }
                Event::News(news) => _ = notices.send(Notice::News(news)),
                Event::Failed(failure) => _ = notices.send(Notice::Failed(failure)),
                Event::Report(report) => _ = notices.send(Notice::Report(report)),
                Event::Finished => return Ok(()),
            }
        }
    }
}

/// Reads `stream` to its end, and then sends the last of it.
fn keep_last_words(mut stream: impl Read + Send + 'static) -> io::Result<mpsc::Receiver<Vec<u8>>> {
    let (sender, receiver) = mpsc::channel();
    detach("carrier", move || {
        let (mut words, mut chunk) = (Vec::new(), [0; 1024]);
        while let Ok(count @ 1..) = stream.read(&mut chunk) {
            words.extend_from_slice(&chunk[..count]);
            words.drain(..words.len().saturating_sub(LAST_WORDS_BYTES));
        }
        _ = sender.send(words);
    })?;
    Ok(receiver)
}
