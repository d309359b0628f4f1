//! Decides when a job ends, and with what exit code.

use std::cmp::Reverse;
use std::sync::Arc;
use std::sync::mpsc::{self, Receiver};
use std::time::{Duration, Instant};

use libc::{SIGCONT, SIGSTOP, SIGTERM, SIGTSTP};
use signal_hook::iterator::Signals;
use weft_monitor::END_DELAY;
use weft_process::{detach, signals};

use super::console::Console;
use super::files::Files;
use super::proxy_process::{CommandSender, EventSinks, ProxyProcess};
use super::remote::AgentCommand;
use super::tags::{Fields, Tagger};
use super::{StdinRole, SupervisorEvent, input};
use crate::failure::Failure;
use crate::job::Placement;
use crate::pmi_server::{PmiRelay, PmiUpdate};
use crate::proxy::heartbeat::HEARTBEAT_INTERVAL;
use crate::proxy_protocol::{HostPlan, ProxyCommand};
use crate::{JobSpec, job_signals};

const TERM_TO_KILL: Duration = Duration::from_secs(1);
/// With a longer grace period, a death is printed at once, and not after the other ranks' last output.
const SHORT_GRACE: Duration = Duration::from_secs(1);
/// At the time limit, how long the ranks get to say what they are doing.
const REPORT_TIMEOUT: Duration = Duration::from_secs(4);
const SIGNAL_TO_KILL: Duration = Duration::from_secs(3);
/// Once the ranks have gone, how long a launcher that was told to end waits for a stalled reader.
const SIGNAL_TO_EXIT: Duration = Duration::from_millis(500);
/// How long a proxy may take after the command to kill. The proxy gives up on its own processes a little
/// sooner.
const KILL_TO_ABANDON: Duration = Duration::from_secs(12);
/// How long a stalled proxy may keep the launcher from being suspended.
const SUSPEND_TIMEOUT: Duration = Duration::from_secs(5);

/// Runs the job, reports its first failure and gives its exit code.
pub(super) fn supervise(
    job: &JobSpec,
    placement: &Arc<Placement>,
    proxies: impl Iterator<Item = (HostPlan, AgentCommand)>,
    input: StdinRole,
    grace: Option<Duration>,
) -> Result<u8, Failure> {
    let fields = Fields::new(Arc::clone(placement));
    let files = Files::create(&job.output, placement.ranks.len() as u32, &fields)?;
    let (supervisor_events, inbox) = mpsc::channel();
    let mut caught = Signals::new(job_signals::caught().chain([SIGTSTP, SIGCONT]))?;
    let (hosts, host_of_rank) =
        (placement.hosts.len(), placement.ranks.iter().map(|it| it.0).collect());
    let (commands, inboxes) = CommandSender::new(hosts, host_of_rank);
    let asked = job.readers();
    let readers = (0..).zip(&placement.ranks).filter(|&(rank, _)| asked.contains(rank));
    let prompter = readers.clone().next().map_or(0, |(rank, _)| rank);
    let console = Console::open(&job.output, files, prompter, &commands, &supervisor_events)?;
    let orphaned = supervisor_events.clone();
    let input_taken = match input {
        StdinRole::ForRanks => input::forward(
            commands.clone(),
            readers.map(|(_, &(host, _))| host as usize).collect(),
        )?,
        StdinRole::ParentPipe => input::await_end(&commands, move || {
            _ = orphaned.send(SupervisorEvent::Failed(Failure::Orphaned))
        })?,
    };
    let sinks = EventSinks {
        host: 0,
        console: console.clone(),
        tagger: Tagger::new(job.output.tag.clone(), fields),
        input_taken,
        supervisor_events: supervisor_events.clone(),
    };
    detach("signals", move || {
        signals::block_only(&[]);
        _ = caught
            .forever()
            .try_for_each(|signal| supervisor_events.send(SupervisorEvent::Signal(signal)));
    })?;

    let mut supervisor = Supervisor {
        inbox,
        commands,
        console,
        proxies: Vec::new(),
        relay: PmiRelay::new(hosts),
        schedule: Vec::new(),
        grace,
        is_quiet: job.is_quiet,
        status: None,
        untold: None,
        overdue: None,
        is_ending: false,
        interrupted: false,
    };
    supervisor.plan(job.time_limit.map(|limit| (limit, Step::TimeOut(limit))));
    supervisor.plan([(Duration::ZERO, Step::Heartbeat)]);
    for (host, ((plan, agent), commands)) in proxies.zip(inboxes).enumerate() {
        match ProxyProcess::start(agent, plan, commands, EventSinks { host, ..sinks.clone() }) {
            Ok(proxy) => supervisor.proxies.push(proxy),
            Err(failure) => {
                supervisor.fail(failure);
                break;
            }
        }
    }
    supervisor.await_ranks();
    supervisor.await_output();
    Ok(supervisor.status.unwrap_or(0))
}

struct Supervisor {
    inbox: Receiver<SupervisorEvent>,
    commands: CommandSender,
    console: Console,
    proxies: Vec<Arc<ProxyProcess>>,
    relay: PmiRelay,
    /// The steps to take and their times. The earliest is last.
    schedule: Vec<(Instant, Step)>,
    grace: Option<Duration>,
    is_quiet: bool,
    /// The exit code of the first failure. Later failures follow from that one.
    status: Option<u8>,
    /// What the user is to be told at the end.
    untold: Option<String>,
    /// The time limit, while the ranks are being asked what they are doing.
    overdue: Option<Duration>,
    is_ending: bool,
    interrupted: bool,
}

enum Step {
    Heartbeat,
    TimeOut(Duration),
    GiveUpOnReport,
    EndGrace,
    End(i32),
    Kill,
    Abandon,
}

impl Supervisor {
    fn await_ranks(&mut self) {
        let mut running = self.proxies.len();
        while running > 0 {
            match self.receive(self.schedule.last().map(|(due, _)| *due)) {
                Some(SupervisorEvent::ProxyGone) => running -= 1,
                Some(event) => self.handle(event),
                None => self.take_step(),
            }
        }
    }

    fn plan(&mut self, steps: impl IntoIterator<Item = (Duration, Step)>) {
        let now = Instant::now();
        self.schedule.extend(steps.into_iter().map(|(delay, step)| (now + delay, step)));
        self.schedule.sort_by_key(|(due, _)| Reverse(*due));
    }

    fn take_step(&mut self) {
        match self.schedule.pop().expect("a step was due").1 {
            Step::Heartbeat => {
                self.commands.send(ProxyCommand::Heartbeat);
                self.plan([(HEARTBEAT_INTERVAL, Step::Heartbeat)]);
            }
            Step::TimeOut(limit) => {
                self.overdue = Some(limit);
                self.commands.send(ProxyCommand::Report);
                self.plan([(REPORT_TIMEOUT, Step::GiveUpOnReport)]);
            }
            Step::GiveUpOnReport => self.time_out(None),
            Step::EndGrace => self.end(SIGTERM, Duration::ZERO, TERM_TO_KILL),
            Step::End(signal) => self.commands.send(ProxyCommand::End(signal)),
            Step::Kill => {
                self.commands.send(ProxyCommand::Kill);
                self.proxies.iter().for_each(|proxy| proxy.give_up_if_silent());
            }
            Step::Abandon => self.proxies.iter().for_each(|proxy| proxy.kill()),
        }
    }

    /// Waits until all output is written. The failure is printed last, after the ranks' own output.
    fn await_output(&mut self) {
        let (mut unflushed, mut deadline) = (self.console.flush(), None);
        while unflushed > 0 {
            // Writing the last of the output may be the first thing to fail.
            if let Some(message) = self.untold.take() {
                self.console.remark(&message);
                unflushed += self.console.flush();
            }
            if self.interrupted {
                deadline.get_or_insert(Instant::now() + SIGNAL_TO_EXIT);
            }
            match self.receive(deadline) {
                Some(SupervisorEvent::Flushed) => unflushed -= 1,
                Some(event) => self.handle(event),
                None => return,
            }
        }
    }

    /// The next event, or `None` at the deadline.
    fn receive(&self, deadline: Option<Instant>) -> Option<SupervisorEvent> {
        let left = |deadline: Instant| deadline.saturating_duration_since(Instant::now());
        self.inbox.recv_timeout(deadline.map_or(Duration::MAX, left)).ok()
    }

    fn handle(&mut self, event: SupervisorEvent) {
        match event {
            SupervisorEvent::Failed(failure) => self.fail(failure),
            SupervisorEvent::Signal(signal) if job_signals::ENDING.contains(&signal) => {
                self.fail(Failure::Interrupted(signal));
            }
            SupervisorEvent::Signal(SIGTSTP) => {
                // The threads that write the command stop with this process, so it must leave first.
                self.commands.send_and_wait(ProxyCommand::Signal(SIGSTOP), SUSPEND_TIMEOUT);
                _ = signal_hook::low_level::emulate_default_handler(SIGTSTP);
            }
            SupervisorEvent::Signal(signal) => self.commands.send(ProxyCommand::Signal(signal)),
            SupervisorEvent::PmiUpdate(update) => self
                .relay
                .relay(update)
                .into_iter()
                .for_each(|it| self.commands.send(ProxyCommand::PmiUpdate(it))),
            SupervisorEvent::Report(report) => self.time_out(report),
            SupervisorEvent::ProxyGone | SupervisorEvent::Flushed => {}
        }
    }

    fn time_out(&mut self, report: Option<String>) {
        if let Some(limit) = self.overdue.take() {
            self.fail(Failure::TimedOut(limit, report));
        }
    }

    fn fail(&mut self, failure: Failure) {
        self.interrupted |= matches!(failure, Failure::Interrupted(_));
        if self.is_ending {
            return;
        }
        self.status.get_or_insert(failure.status());
        let is_told =
            failure.needs_telling() && !(self.is_quiet && matches!(failure, Failure::Rank { .. }));
        let has_long_grace = self.grace.is_none_or(|grace| grace > SHORT_GRACE);
        if let Some(rank) = failure.lost_rank().filter(|_| has_long_grace) {
            if is_told {
                self.console.remark(&failure);
            }
            self.commands.send(ProxyCommand::PmiUpdate(PmiUpdate::Departed(rank)));
            self.plan(self.grace.map(|grace| (grace, Step::EndGrace)));
            return;
        }
        self.untold = is_told.then(|| failure.to_string());
        match failure {
            Failure::Interrupted(signal) => self.end(signal, Duration::ZERO, SIGNAL_TO_KILL),
            Failure::ReaderGone | Failure::Orphaned => {
                self.end(SIGTERM, Duration::ZERO, TERM_TO_KILL)
            }
            _ => {
                let grace = failure.lost_rank().and(self.grace);
                self.end(SIGTERM, grace.unwrap_or(END_DELAY), TERM_TO_KILL);
            }
        }
    }

    /// Sends `signal` after `delay`, and kills what has not ended after `timeout` more.
    fn end(&mut self, signal: i32, delay: Duration, timeout: Duration) {
        self.is_ending = true;
        self.schedule.clear();
        self.plan([
            (delay, Step::End(signal)),
            (delay + timeout, Step::Kill),
            (delay + timeout + KILL_TO_ABANDON, Step::Abandon),
        ]);
    }
}
