//! The process that runs a job's ranks on one host: one thread around one poll.

pub(crate) mod gpus;
pub(crate) mod heartbeat;
mod input;
pub(crate) mod pmi_sockets;
pub(crate) mod poller;
mod process_tree;
pub(crate) mod start;
mod status;
mod streams;

use std::collections::BTreeMap;
use std::fs::File;
use std::io;
use std::ops::Range;
use std::os::unix::net::UnixStream;
use std::os::unix::process::{CommandExt, ExitStatusExt};
use std::process::{Command, ExitStatus, Stdio};
use std::time::{Duration, Instant};

use rustix::process::{Pid, Signal};
use signal_hook::iterator::backend::SignalDelivery;
use signal_hook::iterator::exfiltrator::SignalOnly;
use weft_monitor::{Fault, frame};

use self::heartbeat::Heartbeat;
use self::input::Input;
use self::pmi_sockets::PmiSockets;
use self::poller::{Poller, Source};
use self::process_tree::ProcessTree;
use self::start::RankStarter;
use self::status::StatusQuery;
use self::streams::Streams;
use crate::failure::Failure;
use crate::job_signals;
use crate::pmi_server::PmiServer;
use crate::proxy_protocol::{HostPlan, ProxyCommand, ProxyEvent};

/// How long to start ranks without serving any. Ranks start fastest while those before them wait for an
/// answer.
const START_BURST: Duration = Duration::from_millis(250);
/// How long processes that the ranks have left behind, such as a `tee`, get to finish.
const LINGER: Duration = Duration::from_secs(1);
const KILL_INTERVAL: Duration = Duration::from_millis(10);
/// When to give up on killing. A process can outlast SIGKILL: it may be another user's, or stuck in a
/// driver.
const KILL_TIMEOUT: Duration = Duration::from_secs(10);

/// Runs this host's ranks, and returns when the parent has closed the link or has vanished.
pub(crate) fn serve(plan: HostPlan, commands: &File, events: &File) {
    // There is nobody to tell if the parent has gone.
    let report = |event| _ = frame::send(events, &event);
    let mut heartbeat = Heartbeat::default();
    let outcome = Proxy::new(plan, commands, &mut heartbeat, &report).and_then(Proxy::run);
    let server = outcome.map_err(ProxyEvent::Failed).map_err(report).ok();
    let mut server = server.filter(|it| it.holds_keys() && heartbeat.failure().is_none());
    report(ProxyEvent::Finished { holds_keys: server.is_some() });
    // Even a proxy with no keys reads on. To exit with commands unread would reset srun's connection, and lose the
    // end of the output.
    while let Some(command) = heartbeat.await_command(commands) {
        if let (Some(server), ProxyCommand::PmiUpdate(update)) = (&mut server, command) {
            server.handle_update(update);
            server.take_updates().into_iter().map(ProxyEvent::PmiUpdate).for_each(report);
        }
    }
}

struct Proxy<'a> {
    commands: &'a File,
    report: &'a dyn Fn(ProxyEvent),
    poller: Poller,
    signals: SignalDelivery<UnixStream, SignalOnly>,
    starter: RankStarter,
    /// The ranks that have yet to start, as indices into the plan.
    unstarted: Range<usize>,
    process_tree: ProcessTree,
    streams: Streams,
    input: Input,
    /// The exit code of each rank that has ended, as a shell would give it.
    exit_codes: BTreeMap<u32, i32>,
    pmi_sockets: PmiSockets,
    status_query: Option<StatusQuery>,
    heartbeat: &'a mut Heartbeat,
    /// The time from which every remaining process is killed.
    kill_from: Option<Instant>,
}

impl<'a> Proxy<'a> {
    fn new(
        plan: HostPlan,
        commands: &'a File,
        heartbeat: &'a mut Heartbeat,
        report: &'a dyn Fn(ProxyEvent),
    ) -> Result<Self, Failure> {
        let starter = RankStarter::new(plan)?;
        starter.raise_file_limit()?;
        starter.plan.binding.count_warning().into_iter().map(ProxyEvent::Remark).for_each(report);
        starter.confine()?;
        if starter.plan.binding.is_reported {
            starter.bindings().map(ProxyEvent::Remark).for_each(report);
        }
        let (read, write) = UnixStream::pair()?;
        let mut poller = Poller::new()?;
        poller.add_source(commands, Source::Launcher)?;
        poller.add_source(&read, Source::Signals)?;
        let caught = job_signals::caught().chain([libc::SIGCHLD]);
        Ok(Self {
            commands,
            report,
            poller,
            signals: SignalDelivery::with_pipe(read, write, SignalOnly, caught)?,
            unstarted: 0..starter.plan.ranks.len(),
            process_tree: ProcessTree::new()?,
            streams: Streams::default(),
            input: Input::new(&starter.plan),
            exit_codes: BTreeMap::new(),
            pmi_sockets: PmiSockets::new(PmiServer::new(&starter.plan)),
            status_query: None,
            heartbeat,
            starter,
            kill_from: None,
        })
    }

    /// Returns the PMI server, whose values other hosts may still need.
    fn run(mut self) -> Result<PmiServer, Failure> {
        loop {
            if let Err(failure) = self.start_ranks() {
                self.fail(failure);
            }
            if self.unstarted.is_empty() && !self.process_tree.has_ranks() {
                if self.process_tree.is_empty() {
                    break;
                }
                self.kill_after(LINGER);
            }
            if self.heartbeat.has_expired()
                && let Some(failure) = self.heartbeat.failure()
            {
                self.fail(failure);
                self.kill_after(Duration::ZERO);
            }
            match self.kill_from.and_then(|from| Instant::now().checked_duration_since(from)) {
                Some(since) if since > KILL_TIMEOUT => {
                    self.fail(Failure::of_host("one of its processes cannot be killed"));
                    break;
                }
                Some(_) => self.process_tree.kill(),
                None => {}
            }
            for source in self.poller.wait(self.timeout())? {
                self.serve(source)?.into_iter().for_each(self.report);
            }
            self.pmi_sockets
                .take_updates()
                .into_iter()
                .map(ProxyEvent::PmiUpdate)
                .for_each(self.report);
            for (rank, fault) in self.pmi_sockets.take_faults() {
                self.fail(Failure::of_rank(rank, fault, self.pmi_sockets.has_finalized(rank)));
            }
        }
        self.streams.drain().for_each(self.report);
        if self.starter.plan.reports_exits {
            let codes = Vec::from_iter(self.exit_codes.values().map(i32::to_string)).join(",");
            (self.report)(ProxyEvent::Remark(format!(
                "exit codes on {}: {codes}",
                weft_topology::host_name()
            )));
        }
        Ok(self.pmi_sockets.into_server())
    }

    fn start_ranks(&mut self) -> Result<(), Failure> {
        let began = Instant::now();
        while began.elapsed() < START_BURST
            && let Some(index) = self.unstarted.next()
        {
            let (rank, _) = self.starter.plan.ranks[index];
            let input = if self.input.is_for(rank) { Stdio::piped() } else { Stdio::null() };
            let output =
                if self.starter.plan.writers.contains(rank) { Stdio::piped } else { Stdio::null };
            let (mut child, socket) = self.starter.start(index, |command| {
                command.process_group(0).stdin(input).stdout(output());
                match self.starter.plan.merges_output {
                    true => merge_outputs(command),
                    false => command.stderr(output()),
                }
            })?;
            if self.starter.plan.reports_pids {
                (self.report)(ProxyEvent::Started(rank, child.id()));
            }
            self.process_tree.add(Pid::from_child(&child), rank);
            self.pmi_sockets.add(rank, socket, &mut self.poller)?;
            if let Some(pipe) = child.stdin.take() {
                self.input.add(rank, pipe.into(), &mut self.poller)?;
            }
            self.streams.add(rank, child, &mut self.poller)?;
        }
        Ok(())
    }

    fn timeout(&self) -> Option<Duration> {
        if !self.unstarted.is_empty() {
            return Some(Duration::ZERO);
        }
        let deadline = self
            .kill_from
            .into_iter()
            .chain(self.pmi_sockets.deadline())
            .chain(self.heartbeat.deadline())
            .min()?;
        Some(deadline.saturating_duration_since(Instant::now()).max(KILL_INTERVAL))
    }

    fn serve(&mut self, source: Source) -> io::Result<Option<ProxyEvent>> {
        match source {
            Source::Signals => self.handle_signals(),
            Source::Launcher => return self.handle_command(),
            Source::Pmi(rank) => self.pmi_sockets.serve(rank),
            Source::Output(pipe) => return self.streams.read(pipe, &self.poller),
            Source::Input => return self.input.write(&self.poller),
            Source::Status => {
                return self.status_query.take().map(|it| it.finish(&self.poller)).transpose();
            }
        }
        Ok(None)
    }

    fn handle_command(&mut self) -> io::Result<Option<ProxyEvent>> {
        let command = frame::receive(self.commands).or_else(|_launcher_has_gone| {
            self.poller.forget(self.commands).map(|()| ProxyCommand::Kill)
        })?;
        if matches!(command, ProxyCommand::End(_) | ProxyCommand::Kill) {
            self.unstarted = 0..0;
        }
        self.heartbeat.note(&command);
        match command {
            ProxyCommand::Resume { pipe, .. } => self.streams.resume(pipe, &self.poller)?,
            ProxyCommand::Input(chunk) => return self.input.accept(chunk, &self.poller),
            ProxyCommand::Signal(number) | ProxyCommand::End(number) => {
                if let Some(signal) = Signal::from_named_raw(number) {
                    self.process_tree.signal_ranks(signal);
                }
            }
            ProxyCommand::PmiUpdate(update) => self.pmi_sockets.handle_update(update),
            ProxyCommand::Report { .. } => {
                match StatusQuery::start(self.starter.plan.job_name(), &mut self.poller) {
                    Ok(query) => self.status_query = Some(query),
                    Err(_) => return Ok(Some(ProxyEvent::Report(None))),
                }
            }
            ProxyCommand::Heartbeat | ProxyCommand::Siblings(_) => {}
            ProxyCommand::Kill => self.kill_after(Duration::ZERO),
        }
        Ok(None)
    }

    fn handle_signals(&mut self) {
        // A batch system signals every process of a job, this one included.
        for signal in self.signals.pending().filter(|signal| job_signals::ENDING.contains(signal)) {
            self.fail(Failure::Interrupted(signal));
        }
        while let Some((rank, status)) = self.process_tree.reap() {
            let status = ExitStatus::from_raw(status.as_raw());
            self.exit_codes
                .extend(status.code().or(status.signal().map(|it| 128 + it)).map(|it| (rank, it)));
            self.pmi_sockets.handle_exit(rank, Fault::of_exit(status));
        }
    }

    /// Tells the launcher, which decides how the ranks end.
    fn fail(&mut self, failure: Failure) {
        self.unstarted = 0..0;
        (self.report)(ProxyEvent::Failed(failure));
    }

    fn kill_after(&mut self, delay: Duration) {
        let from = Instant::now() + delay;
        self.kill_from = Some(self.kill_from.map_or(from, |earlier| earlier.min(from)));
    }
}

/// One pipe for both outputs keeps their lines in the order in which they were written.
fn merge_outputs(command: &mut Command) -> &mut Command {
    // SAFETY: `dup2` is allowed between `fork` and `exec`.
    unsafe { command.pre_exec(|| Ok(rustix::stdio::dup2_stderr(rustix::stdio::stdout())?)) }
}
