//! The launcher's side of each proxy: its process, and the threads that write its commands and read its
//! events.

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

use super::SupervisorEvent;
use super::console::Console;
use super::input::InputAck;
use super::remote::AgentCommand;
use super::tags::Tagger;
use crate::failure::Failure;
use crate::proxy_protocol::{self, HostPlan, ProxyCommand, ProxyEvent};

/// How much of an agent's standard error is kept, to explain its failure.
const STDERR_TAIL_BYTES: usize = 2000;
/// How long to wait for the end of an agent's standard error. A process that the agent has left running may
/// hold it open.
const STDERR_TIMEOUT: Duration = Duration::from_millis(500);

/// A command in the proxies' queues. It is dropped once it has been written to the last of them.
pub(super) struct QueuedCommand {
    command: ProxyCommand,
    /// Nothing is sent on this channel. Dropping it wakes the thread that waits for the command to leave.
    _taken: Option<Sender<()>>,
}

/// Lets any thread send commands to the proxies.
#[derive(Clone)]
pub(super) struct CommandSender {
    proxies: Arc<[Sender<Arc<QueuedCommand>>]>,
    host_of_rank: Arc<[u32]>,
}

impl CommandSender {
    /// Also returns the queue of commands for each host's proxy.
    pub fn new(
        hosts: usize,
        host_of_rank: Arc<[u32]>,
    ) -> (Self, Vec<mpsc::Receiver<Arc<QueuedCommand>>>) {
        let (proxies, inboxes): (Vec<_>, _) = (0..hosts).map(|_| mpsc::channel()).unzip();
        (Self { proxies: proxies.into(), host_of_rank }, inboxes)
    }

    /// Sends `command` to the proxies that it concerns, and never waits. If a proxy has gone, its reading
    /// thread reports that.
    pub fn send(&self, command: ProxyCommand) {
        self.enqueue(QueuedCommand { command, _taken: None });
    }

    /// Sends `command` to one proxy.
    pub fn send_to(&self, host: usize, command: ProxyCommand) {
        _ = self.proxies[host].send(Arc::new(QueuedCommand { command, _taken: None }));
    }

    /// As [`send`](Self::send), and waits up to `timeout` until the command has left this process.
    pub fn send_and_wait(&self, command: ProxyCommand, timeout: Duration) {
        let (taken, is_taken) = mpsc::channel();
        self.enqueue(QueuedCommand { command, _taken: Some(taken) });
        _ = is_taken.recv_timeout(timeout);
    }

    fn enqueue(&self, queued: QueuedCommand) {
        let of_rank = |rank: u32| {
            let host = self.host_of_rank.get(rank as usize);
            host.map_or(&[][..], |&host| std::slice::from_ref(&self.proxies[host as usize]))
        };
        let concerned = match &queued.command {
            ProxyCommand::Resume(pipe) => of_rank(pipe.rank),
            ProxyCommand::Report => of_rank(0),
            _ => &self.proxies,
        };
        let queued = Arc::new(queued);
        concerned.iter().for_each(|proxy| _ = proxy.send(Arc::clone(&queued)));
    }
}

/// A proxy's process, or the process of the agent, such as ssh, that runs the proxy on another host.
pub(super) struct ProxyProcess {
    agent: AgentCommand,
    process: Mutex<Child>,
    /// The proxy's standard input. It is closed once the proxy has finished, which lets the proxy exit.
    input: Mutex<Option<ChildStdin>>,
    has_greeted: AtomicBool,
}

/// Where a proxy's events go.
#[derive(Clone)]
pub(super) struct EventSinks {
    /// The proxy's index.
    pub host: usize,
    pub console: Console,
    pub tagger: Tagger,
    pub input_taken: Sender<InputAck>,
    pub supervisor_events: Sender<SupervisorEvent>,
}

impl ProxyProcess {
    /// Starts the process, with a thread for each direction.
    pub fn start(
        agent: AgentCommand,
        plan: HostPlan,
        commands: mpsc::Receiver<Arc<QueuedCommand>>,
        sinks: EventSinks,
    ) -> Result<Arc<Self>, Failure> {
        let mut command = agent.command()?;
        command.stdin(Stdio::piped()).stdout(Stdio::piped());
        let file_limit = weft_process::original_limit();
        // In a session of its own the proxy outlives a kill of the launcher's group, and can clear up. The
        // ranks then also get a Ctrl-C once, from the launcher, and not from the terminal as well.
        let leave_terminal = move || {
            signals::block_only(&[]);
            // The ranks inherit this limit.
            rustix::process::setrlimit(rustix::process::Resource::Nofile, file_limit)?;
            Ok(rustix::process::setsid().map(drop)?)
        };
        // SAFETY: these calls are allowed between `fork` and `exec`.
        let process = unsafe { command.pre_exec(leave_terminal) }.spawn();
        let mut process = process.map_err(|cause| agent.failure_to_start(&cause))?;

        let (input, output) =
            (Mutex::new(process.stdin.take()), process.stdout.take().expect("piped"));
        let stderr_tail = process.stderr.take().map(keep_stderr_tail).transpose()?;
        let proxy = Arc::new(Self {
            agent,
            process: Mutex::new(process),
            input,
            has_greeted: false.into(),
        });
        let writer = Arc::clone(&proxy);
        detach("commands", move || {
            let is_needed = |command: &ProxyCommand| {
                *command != ProxyCommand::Heartbeat || writer.agent.is_remote()
            };
            let mut commands = commands.iter().filter(|it| is_needed(&it.command));
            _ = writer
                .send(&plan)
                .and_then(|()| commands.try_for_each(|it| writer.send(&it.command)));
        })?;
        let reader = Arc::clone(&proxy);
        detach("proxy", move || reader.listen(output, stderr_tail, sinks))?;
        Ok(proxy)
    }

    /// Stops trying to reach a host that has not answered yet.
    pub fn give_up_if_silent(&self) {
        if self.agent.is_remote() && !self.has_greeted.load(Relaxed) {
            self.kill();
        }
    }

    pub fn kill(&self) {
        // The lock is held for long only while a process that is already ending is awaited.
        self.process.try_lock().iter_mut().for_each(|process| _ = process.kill());
    }

    fn send(&self, message: &impl serde::Serialize) -> io::Result<()> {
        frame::send(self.input.lock().as_mut().ok_or(ErrorKind::BrokenPipe)?, message)
    }

    fn listen(
        &self,
        output: ChildStdout,
        stderr_tail: Option<mpsc::Receiver<Vec<u8>>>,
        mut sinks: EventSinks,
    ) {
        let lost = self.route_events(BufReader::new(output), &mut sinks).err();
        _ = sinks.input_taken.send(InputAck { host: sinks.host, wants_more: false });
        if lost.as_ref().is_some_and(|error| error.kind() != ErrorKind::UnexpectedEof) {
            self.kill();
        }
        *self.input.lock() = None;
        let status = self.process.lock().wait();
        if let Some(error) = lost {
            let said =
                stderr_tail.and_then(|it| it.recv_timeout(STDERR_TIMEOUT).ok()).unwrap_or_default();
            let said = Vec::from_iter(String::from_utf8_lossy(&said).split_whitespace()).join(" ");
            let cause = match status {
                _ if error.kind() != ErrorKind::UnexpectedEof => error.to_string(),
                Ok(status) if said.is_empty() => status.to_string(),
                _ => said,
            };
            let failure = self.agent.failure(self.has_greeted.load(Relaxed), &cause);
            _ = sinks.supervisor_events.send(SupervisorEvent::Failed(failure));
        }
        _ = sinks.supervisor_events.send(SupervisorEvent::ProxyGone);
    }

    /// Hands each event to the thread that deals with it, and never waits for one.
    fn route_events(
        &self,
        mut events: BufReader<ChildStdout>,
        sinks: &mut EventSinks,
    ) -> io::Result<()> {
        let EventSinks { host, console, tagger, input_taken, supervisor_events } = sinks;
        proxy_protocol::await_greeting(&mut events)?;
        self.has_greeted.store(true, Relaxed);
        loop {
            match frame::receive(&mut events)? {
                ProxyEvent::Output(pipe, chunk) => console.write(pipe, tagger.tag(pipe, chunk)),
                ProxyEvent::Remark(text) => console.remark(&text),
                ProxyEvent::Started(rank, pid) => tagger.note_pid(rank, pid),
                ProxyEvent::InputTaken { wants_more } => {
                    _ = input_taken.send(InputAck { host: *host, wants_more })
                }
                ProxyEvent::PmiUpdate(update) => {
                    _ = supervisor_events.send(SupervisorEvent::PmiUpdate(update))
                }
                ProxyEvent::Failed(failure) => {
                    _ = supervisor_events.send(SupervisorEvent::Failed(failure))
                }
                ProxyEvent::Report(report) => {
                    _ = supervisor_events.send(SupervisorEvent::Report(report))
                }
                ProxyEvent::Finished => return Ok(()),
            }
        }
    }
}

/// Reads `stream` to its end, and then sends the last of it.
fn keep_stderr_tail(mut stream: impl Read + Send + 'static) -> io::Result<mpsc::Receiver<Vec<u8>>> {
    let (sender, receiver) = mpsc::channel();
    detach("agent", move || {
        let (mut tail, mut chunk) = (Vec::new(), [0; 1024]);
        while let Ok(count @ 1..) = stream.read(&mut chunk) {
            tail.extend_from_slice(&chunk[..count]);
            tail.drain(..tail.len().saturating_sub(STDERR_TAIL_BYTES));
        }
        _ = sender.send(tail);
    })?;
    Ok(receiver)
}
