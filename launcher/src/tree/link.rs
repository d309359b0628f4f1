//! A parent's side of one child: its process or its connection, and the threads that write its commands and read
//! its events.

use std::io::{self, BufRead, BufReader, ErrorKind, Read, Write};
use std::net::{Shutdown, TcpStream};
use std::os::unix::process::{CommandExt, ExitStatusExt};
use std::process::{Child, Command, ExitStatus, Stdio};
use std::sync::atomic::{AtomicBool, Ordering::Relaxed};
use std::sync::mpsc::{self, Receiver, Sender};
use std::sync::{Arc, OnceLock};
use std::time::Duration;

use parking_lot::Mutex;
use rustix::process::{Pid, WaitId, WaitIdOptions, waitid};
use weft_monitor::frame;
use weft_process::{detach, signals};
use weft_topology::host_name;

use super::children::{Inbox, Parent};
use super::{AgentCommand, Subtree, step};
use crate::failure::Failure;
use crate::proxy_protocol::{self, HostPlan, ProxyCommand, ProxyEvent};

/// How much of an agent's standard error is kept, to explain its failure.
const STDERR_TAIL_BYTES: usize = 2000;
/// How long to wait for the end of an agent's standard error. A process that the agent has left running may
/// hold it open.
const STDERR_TIMEOUT: Duration = Duration::from_millis(500);

const WITHOUT_A_TREE: &str =
    "or set WEFT_LAUNCH_WIDTH=unlimited, so that mpiexec starts each host's part itself";

/// A command in the children's queues. It is dropped once it has been written to the last of them.
pub(super) struct QueuedCommand {
    pub command: ProxyCommand,
    /// Nothing is sent on this channel. Dropping it wakes the thread that waits for the command to leave.
    pub _taken: Option<Sender<()>>,
}

impl QueuedCommand {
    pub fn new(command: ProxyCommand) -> Self {
        Self { command, _taken: None }
    }
}

type Commands = Receiver<Arc<QueuedCommand>>;

pub(super) struct Link {
    carrier: Carrier,
    agent: AgentCommand,
    parent: Parent,
    /// The child's host, or all the hosts of a step.
    name: String,
    /// How many other hosts are reached through the child's.
    hosts_below: usize,
    /// In a job that recovers, the indices of the child's hosts.
    dispensable_hosts: Option<Vec<u32>>,
    has_greeted: AtomicBool,
}

enum Carrier {
    /// The child's own process, or that of the agent, such as ssh, that runs the child on another host.
    Process(Mutex<Child>),
    /// A connection to a child that `srun` has started.
    Socket(OnceLock<Arc<TcpStream>>),
}

impl Link {
    /// Starts the child or connects to it, with a thread for each direction.
    pub fn start(
        subtree: Subtree,
        parent: Parent,
        commands: Commands,
        inbox: Inbox,
    ) -> Result<Arc<Self>, Failure> {
        let (first, is_step) = (&subtree.hosts[0], subtree.needs_step());
        let mut link = Self {
            carrier: Carrier::Socket(OnceLock::new()),
            agent: subtree.agent.clone(),
            parent,
            name: match is_step {
                true => step::node_list(subtree.hosts.iter().map(|host| &*host.name)),
                false => first.name.clone(),
            },
            hosts_below: if is_step { 0 } else { subtree.hosts.len() - 1 },
            dispensable_hosts: (subtree.common.recovers && !is_step)
                .then(|| subtree.hosts.iter().map(|it| it.index).collect()),
            has_greeted: false.into(),
        };
        let (mut streams, mut stderr_tail) = (None, None);
        if first.contact.is_none() {
            let mut command = match is_step {
                true => link.agent.step_command(&link.name, subtree.hosts.len()),
                false => link.agent.command(&link.name)?,
            };
            if parent == Parent::Relay && link.agent.is_remote() {
                imitate_launcher(&mut command, &subtree.common);
            }
            let mut process = spawn(command).map_err(|cause| link.failure_to_start(&cause))?;
            streams = process.stdout.take().zip(process.stdin.take());
            stderr_tail = process.stderr.take().map(keep_stderr_tail).transpose()?;
            link.carrier = Carrier::Process(Mutex::new(process));
        }
        let link = Arc::new(link);
        let reader = Arc::clone(&link);
        detach("child", move || {
            let outcome = match streams {
                Some((output, input)) => reader.serve(output, input, subtree, commands, &inbox),
                None => reader.connect(subtree, commands, &inbox),
            };
            let failure = reader.conclude(outcome, &inbox, stderr_tail);
            inbox.end(failure);
        })?;
        Ok(link)
    }

    /// Stops trying to reach a host that has not answered yet.
    pub fn give_up_if_silent(&self) {
        if self.agent.is_remote() && !self.has_greeted.load(Relaxed) {
            self.kill();
        }
    }

    pub fn kill(&self) {
        match &self.carrier {
            Carrier::Process(process) => _ = process.lock().kill(),
            Carrier::Socket(socket) => _ = socket.get().map(|it| it.shutdown(Shutdown::Both)),
        }
    }

    fn connect(&self, subtree: Subtree, commands: Commands, inbox: &Inbox) -> io::Result<()> {
        let (Carrier::Socket(slot), Some(contact)) = (&self.carrier, &subtree.hosts[0].contact)
        else {
            unreachable!("a child that has no process has a contact")
        };
        let socket = Arc::new(contact.connect()?);
        let socket = slot.get_or_init(|| socket);
        self.serve(&**socket, SendingHalf(Arc::clone(socket)), subtree, commands, inbox)
    }

    /// Gives the child its subtree and its commands, and passes on its events until it can have no more.
    fn serve(
        &self,
        output: impl Read,
        mut input: impl Write + Send + 'static,
        mut subtree: Subtree,
        commands: Commands,
        inbox: &Inbox,
    ) -> io::Result<()> {
        let mut events = BufReader::new(output);
        await_greetings(&mut events, &mut subtree)?;
        self.has_greeted.store(true, Relaxed);
        detach("commands", move || {
            if frame::send(&mut input, &subtree).is_ok() {
                drop(subtree);
                _ = commands.iter().try_for_each(|it| frame::send(&mut input, &it.command));
            }
        })?;
        loop {
            let event = frame::receive(&mut events)?;
            let is_last = matches!(event, ProxyEvent::Finished { holds_keys: false });
            inbox.accept(event);
            if is_last {
                return Ok(());
            }
        }
    }

    /// Waits for the child's exit. Returns the failure, if the job still needed the child.
    fn conclude(
        &self,
        outcome: io::Result<()>,
        inbox: &Inbox,
        stderr_tail: Option<Receiver<Vec<u8>>>,
    ) -> Option<Failure> {
        let is_needed = inbox.close();
        let error = outcome.err().filter(|_| is_needed);
        let has_ended = |error: &io::Error| error.kind() == ErrorKind::UnexpectedEof;
        if error.as_ref().is_some_and(|it| !has_ended(it)) {
            self.kill();
        }
        let (status, error) = (self.wait(), error?);
        // What an agent had printed before it was killed is not the cause.
        let stderr_tail =
            stderr_tail.filter(|_| status.and_then(|it| it.signal()) != Some(libc::SIGKILL));
        let said =
            stderr_tail.and_then(|it| it.recv_timeout(STDERR_TIMEOUT).ok()).unwrap_or_default();
        let said = Vec::from_iter(String::from_utf8_lossy(&said).split_whitespace()).join(" ");
        Some(self.failure(&match status {
            _ if !has_ended(&error) => error.to_string(),
            _ if !said.is_empty() => said,
            Some(status) => status.to_string(),
            None => "its connection has closed".into(),
        }))
    }

    fn wait(&self) -> Option<ExitStatus> {
        let Carrier::Process(process) = &self.carrier else { return None };
        // The lock stays free meanwhile, so that the process can still be killed.
        let pid = Pid::from_child(&process.lock());
        let options = WaitIdOptions::EXITED | WaitIdOptions::NOWAIT;
        _ = rustix::io::retry_on_intr(|| waitid(WaitId::Pid(pid), options));
        process.lock().wait().ok()
    }

    fn failure_to_start(&self, cause: &io::Error) -> Failure {
        let program = self.agent.program().unwrap_or("weft".into());
        let cause = match self.parent {
            _ if cause.raw_os_error() == Some(libc::EMFILE) => {
                format!(
                    "`{program}` cannot be run: {cause}; raise `ulimit -n`, or lower WEFT_LAUNCH_WIDTH"
                )
            }
            Parent::Launcher => format!("`{program}` cannot be run here: {cause}"),
            Parent::Relay => format!(
                "`{program}` cannot be run on {}, which was to start it: {cause}; install it there, {WITHOUT_A_TREE}",
                host_name()
            ),
        };
        Failure::Host { host: self.name.clone(), cause }
    }

    /// The failure for a child whose events have ended early, for `cause`.
    fn failure(&self, cause: &str) -> Failure {
        let (here, remedy) = (host_name(), self.agent.remedy());
        let cause = match self.agent.program().filter(|_| !self.has_greeted.load(Relaxed)) {
            Some(_) if matches!(self.carrier, Carrier::Socket(_)) => format!(
                "{here} cannot connect to it ({cause}); let the job's nodes reach each other over TCP, {WITHOUT_A_TREE}"
            ),
            Some(program) if self.parent == Parent::Relay => format!(
                "{program} failed on {here} ({cause}); {remedy}. The hosts of a large job start each other: allow \
                 that, {WITHOUT_A_TREE}"
            ),
            Some(program) => format!("{program} failed ({cause}); {remedy}"),
            None => match self.hosts_below {
                0 => format!("the `weft proxy` process was lost ({cause})"),
                count => format!(
                    "the `weft proxy` process was lost ({cause}), and with it the way to {count} more of the job's hosts"
                ),
            },
        };
        let host = self.name.clone();
        match self.dispensable_hosts.clone().filter(|_| self.has_greeted.load(Relaxed)) {
            Some(indices) => Failure::LostHost { host, cause, indices },
            None => Failure::Host { host, cause },
        }
    }
}

fn await_greetings(events: &mut impl BufRead, subtree: &mut Subtree) -> io::Result<()> {
    match subtree.needs_step() {
        true => step::await_tasks(events, &mut subtree.hosts),
        false => proxy_protocol::await_greeting(events).map(drop),
    }
}

/// Lets a relay's agent find what the launcher's would: its program, its files and its scheduler. The login's own
/// variables stay, since they may name this host's credentials.
fn imitate_launcher(command: &mut Command, plan: &HostPlan) {
    let is_taken = |name| name == "PATH" || std::env::var_os(name).is_none();
    command.envs(plan.environment.iter().filter(|(name, _)| is_taken(name)).cloned());
    if plan.directory.is_dir() {
        command.current_dir(&plan.directory);
    }
}

fn spawn(mut command: Command) -> io::Result<Child> {
    command.stdin(Stdio::piped()).stdout(Stdio::piped());
    let file_limit = weft_process::original_limit();
    // In a session of its own the child outlives a kill of the launcher's group, and can clear up. The ranks then
    // also get a Ctrl-C once, from the launcher, and not from the terminal as well.
    let leave_terminal = move || {
        signals::block_only(&[]);
        // The ranks inherit this limit.
        rustix::process::setrlimit(rustix::process::Resource::Nofile, file_limit)?;
        Ok(rustix::process::setsid().map(drop)?)
    };
    // SAFETY: these calls are allowed between `fork` and `exec`.
    unsafe { command.pre_exec(leave_terminal) }.spawn()
}

/// Dropping this ends the child's input, as dropping a pipe does.
struct SendingHalf(Arc<TcpStream>);

impl Write for SendingHalf {
    fn write(&mut self, bytes: &[u8]) -> io::Result<usize> {
        (&*self.0).write(bytes)
    }

    fn flush(&mut self) -> io::Result<()> {
        Ok(())
    }
}

impl Drop for SendingHalf {
    fn drop(&mut self) {
        _ = self.0.shutdown(Shutdown::Write);
    }
}

/// Reads `stream` to its end, and then sends the last of it.
fn keep_stderr_tail(mut stream: impl Read + Send + 'static) -> io::Result<Receiver<Vec<u8>>> {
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
