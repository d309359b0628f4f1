//! Decides when a job ends, and with what exit code.

use std::cmp::Reverse;
use std::sync::Arc;
use std::sync::mpsc::{self, Receiver, Sender};
use std::time::{Duration, Instant};

use libc::{SIGCONT, SIGSTOP, SIGTERM, SIGTSTP};
use signal_hook::iterator::Signals;
use weft_monitor::END_DELAY;
use weft_process::{detach, signals};
use weft_settings::Settings;

use super::console::Console;
use super::files::Files;
use super::losses::Losses;
use super::tags::{Fields, Tagger};
use super::{StdinRole, SupervisorEvent, input};
use crate::failure::Failure;
use crate::job::Placement;
use crate::pmi_relay::PmiUpdate;
use crate::proxy::heartbeat::HEARTBEAT_INTERVAL;
use crate::proxy_protocol::{Pipe, ProxyCommand, ProxyEvent};
use crate::tree::{Children, Parent, Subtree};
use crate::{JobSpec, job_signals};

const TERM_TO_KILL: Duration = Duration::from_secs(1);
/// With a longer grace period, a death is printed at once, and not after the other ranks' last output.
const SHORT_GRACE: Duration = Duration::from_secs(1);
/// At the time limit, how long the ranks get to say what they are doing.
const REPORT_TIMEOUT: Duration = Duration::from_secs(4);
const SIGNAL_TO_KILL: Duration = Duration::from_secs(3);
/// Once the ranks have gone, how long a launcher that was told to end waits for a stalled reader.
const SIGNAL_TO_EXIT: Duration = Duration::from_millis(500);
/// How long a stalled proxy may keep the launcher from being suspended.
const SUSPEND_TIMEOUT: Duration = Duration::from_secs(5);

/// Runs the job, reports its first failure and gives its exit code.
pub(super) fn supervise(
    job: &JobSpec,
    placement: &Arc<Placement>,
    subtrees: Vec<Subtree>,
    input: StdinRole,
    settings: &Settings,
) -> Result<u8, Failure> {
    let fields = Fields::new(Arc::clone(placement));
    let files = Files::create(&job.output, placement.ranks.len() as u32, &fields)?;
    let (supervisor_events, inbox) = mpsc::channel();
    let mut caught = Signals::new(job_signals::caught().chain([SIGTSTP, SIGCONT]))?;
    let (children, events) = Children::start(subtrees, Parent::Launcher);
    let readers = job.readers();
    let prompter = (0..placement.ranks.len() as u32).find(|&rank| readers.contains(rank));
    let (resumed, ranks) = (children.clone(), Arc::clone(placement));
    let resume = move |pipe: Pipe| {
        if let Some(&(host, _)) = ranks.ranks.get(pipe.rank as usize) {
            resumed.send(ProxyCommand::Resume { host, pipe });
        }
    };
    let console =
        Console::open(&job.output, files, prompter.unwrap_or(0), resume, &supervisor_events)?;
    let orphaned = supervisor_events.clone();
    let input_taken = match input {
        StdinRole::ForRanks if prompter.is_none() => mpsc::channel().0,
        StdinRole::ForRanks => input::forward(children.clone())?,
        StdinRole::ParentPipe => input::await_end(&children, move || {
            _ = orphaned.send(SupervisorEvent::Failed(Failure::Orphaned))
        })?,
    };
    let sinks = EventSinks {
        children: children.clone(),
        console: console.clone(),
        tagger: Tagger::new(job.output.tag.clone(), fields),
        input_taken,
        supervisor_events: supervisor_events.clone(),
    };
    detach("events", move || sinks.route(events))?;
    detach("signals", move || {
        signals::block_only(&[]);
        _ = caught
            .forever()
            .try_for_each(|signal| supervisor_events.send(SupervisorEvent::Signal(signal)));
    })?;

    let mut supervisor = Supervisor {
        inbox,
        children,
        console,
        host_of_rank_zero: placement.ranks[0].0,
        schedule: Vec::new(),
        grace: settings.grace.0,
        losses: settings.recovery.then(|| Losses::new(Arc::clone(placement))),
        is_quiet: job.is_quiet,
        status: None,
        untold: None,
        overdue: None,
        is_ending: false,
        interrupted: false,
    };
    supervisor.plan(job.time_limit.map(|limit| (limit, Step::TimeOut(limit))));
    supervisor.plan([(Duration::ZERO, Step::Heartbeat)]);
    supervisor.await_ranks();
    supervisor.await_output();
    Ok(supervisor.status.or_else(|| supervisor.losses?.status()).unwrap_or(0))
}

/// Where the proxies' events go.
struct EventSinks {
    children: Children,
    console: Console,
    tagger: Tagger,
    input_taken: Sender<bool>,
    supervisor_events: Sender<SupervisorEvent>,
}

impl EventSinks {
    /// Hands each event to the thread that deals with it, and never waits for one.
    fn route(mut self, events: Receiver<ProxyEvent>) {
        let tell = |event| _ = self.supervisor_events.send(event);
        for event in events {
            match event {
                ProxyEvent::Output(pipe, chunk) => {
                    self.console.write(pipe, self.tagger.tag(pipe, chunk))
                }
                ProxyEvent::Remark(text) => self.console.remark(&text),
                ProxyEvent::Started(rank, pid) => self.tagger.note_pid(rank, pid),
                ProxyEvent::InputTaken { wants_more } => _ = self.input_taken.send(wants_more),
                ProxyEvent::Failed(failure) => tell(SupervisorEvent::Failed(failure)),
                ProxyEvent::Report(report) => tell(SupervisorEvent::Report(report)),
                ProxyEvent::Finished { .. } => self.children.close(),
                ProxyEvent::PmiUpdate(_) | ProxyEvent::Listening(_) => {
                    unreachable!("the root of the tree passes none up")
                }
            }
        }
        tell(SupervisorEvent::ProxiesGone);
    }
}

struct Supervisor {
    inbox: Receiver<SupervisorEvent>,
    children: Children,
    console: Console,
    host_of_rank_zero: u32,
    /// The steps to take and their times. The earliest is last.
    schedule: Vec<(Instant, Step)>,
    grace: Option<Duration>,
    /// Present in a job that recovers.
    losses: Option<Losses>,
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
}

impl Supervisor {
    fn await_ranks(&mut self) {
        loop {
            match self.receive(self.schedule.last().map(|(due, _)| *due)) {
                Some(SupervisorEvent::ProxiesGone) => return,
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
                self.children.send(ProxyCommand::Heartbeat);
                self.plan([(HEARTBEAT_INTERVAL, Step::Heartbeat)]);
            }
            Step::TimeOut(limit) => {
                self.overdue = Some(limit);
                self.children.send(ProxyCommand::Report { host: self.host_of_rank_zero });
                self.plan([(REPORT_TIMEOUT, Step::GiveUpOnReport)]);
            }
            Step::GiveUpOnReport => self.time_out(None),
            Step::EndGrace => self.end(SIGTERM, Duration::ZERO, TERM_TO_KILL),
            Step::End(signal) => self.children.send(ProxyCommand::End(signal)),
            Step::Kill => self.children.send(ProxyCommand::Kill),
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
                self.children.send_and_wait(ProxyCommand::Signal(SIGSTOP), SUSPEND_TIMEOUT);
                _ = signal_hook::low_level::emulate_default_handler(SIGTSTP);
            }
            SupervisorEvent::Signal(signal) => self.children.send(ProxyCommand::Signal(signal)),
            SupervisorEvent::Report(report) => self.time_out(report),
            SupervisorEvent::ProxiesGone | SupervisorEvent::Flushed => {}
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
        let is_told = match failure {
            Failure::Rank { .. } => !self.is_quiet,
            // The ranks' own grace period has ended first. They only repeat the loss that began it.
            Failure::EndedJob { .. } if self.status.is_some() => false,
            _ => failure.needs_telling(),
        };
        let first_lost = self.losses.as_mut().and_then(|it| it.note(&failure));
        if first_lost.is_none() {
            self.status.get_or_insert(failure.status());
        }
        let has_long_grace = self.grace.is_none_or(|grace| grace > SHORT_GRACE);
        if let Some(rank) = first_lost.or(failure.lost_rank()).filter(|_| has_long_grace) {
            if is_told {
                self.console.remark(&failure);
            }
            self.children.send(ProxyCommand::PmiUpdate(PmiUpdate::Departed(rank)));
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
        self.plan([(delay, Step::End(signal)), (delay + timeout, Step::Kill)]);
    }
}
