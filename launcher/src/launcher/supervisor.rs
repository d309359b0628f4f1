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
use super::proxy_link::{Audience, Orders, Proxy};
use super::remote::Carrier;
use super::tags::{Fields, Tagger};
use super::{Input, Notice, input};
use crate::failure::Failure;
use crate::job::Placement;
use crate::link::{Order, Plan};
use crate::pmi_server::{Hub, News};
use crate::proxy::lifeline::BEAT_INTERVAL;
use crate::{Job, job_signals};

const TERM_TO_KILL: Duration = Duration::from_secs(1);
/// With a longer grace, a loss is told at once, and not after what the other ranks have to say.
const SHORT_GRACE: Duration = Duration::from_secs(1);
/// At the time limit, how long the ranks get to say what they are doing.
const REPORT_PATIENCE: Duration = Duration::from_secs(4);
const SIGNAL_TO_KILL: Duration = Duration::from_secs(3);
/// Once the ranks have gone, how long a launcher that was told to end waits for a stalled reader.
const SIGNAL_TO_EXIT: Duration = Duration::from_millis(500);
/// After the order to kill, how long a proxy may take. It gives up on its own processes a little sooner.
const KILL_TO_ABANDON: Duration = Duration::from_secs(12);
/// How long a stalled link may keep the launcher from being suspended.
const SUSPEND_PATIENCE: Duration = Duration::from_secs(5);

/// Runs the job, reports its first failure and gives its exit code.
pub(super) fn supervise(
    job: &Job,
    placement: &Arc<Placement>,
    proxies: impl Iterator<Item = (Plan, Carrier)>,
    input: Input,
    grace: Option<Duration>,
) -> Result<u8, Failure> {
    let fields = Fields::new(Arc::clone(placement));
    let files = Files::create(&job.output, placement.ranks.len() as u32, &fields)?;
    let (notices, inbox) = mpsc::channel();
    let mut caught = Signals::new(job_signals::caught().chain([SIGTSTP, SIGCONT]))?;
    let (hosts, host_of_rank) =
        (placement.hosts.len(), placement.ranks.iter().map(|it| it.0).collect());
    let (orders, inboxes) = Orders::new(hosts, host_of_rank);
    let asked = job.readers();
    let readers = (0..).zip(&placement.ranks).filter(|&(rank, _)| asked.contains(rank));
    let prompter = readers.clone().next().map_or(0, |(rank, _)| rank);
    let console = Console::open(&job.output, files, prompter, &orders, &notices)?;
    let orphaned = notices.clone();
    let input_taken = match input {
        Input::ForRanks => {
            input::forward(orders.clone(), readers.map(|(_, &(host, _))| host as usize).collect())?
        }
        Input::Lifeline => {
            input::watch(&orders, move || _ = orphaned.send(Notice::Failed(Failure::Orphaned)))?
        }
    };
    let audience = Audience {
        host: 0,
        console: console.clone(),
        tagger: Tagger::new(job.output.tag.clone(), fields),
        input_taken,
        notices: notices.clone(),
    };
    detach("signals", move || {
        signals::block_only(&[]);
        _ = caught.forever().try_for_each(|signal| notices.send(Notice::Signal(signal)));
    })?;

    let mut supervisor = Supervisor {
        inbox,
        orders,
        console,
        proxies: Vec::new(),
        hub: Hub::new(hosts),
        agenda: Vec::new(),
        grace,
        is_quiet: job.is_quiet,
        status: None,
        untold: None,
        overdue: None,
        is_ending: false,
        interrupted: false,
    };
    supervisor.plan(job.time_limit.map(|limit| (limit, Step::TimeOut(limit))));
    supervisor.plan([(Duration::ZERO, Step::Beat)]);
    for (host, ((plan, carrier), orders)) in proxies.zip(inboxes).enumerate() {
        match Proxy::start(carrier, plan, orders, Audience { host, ..audience.clone() }) {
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
    inbox: Receiver<Notice>,
    orders: Orders,
    console: Console,
    proxies: Vec<Arc<Proxy>>,
    hub: Hub,
    /// What is to be done and when, from the last.
    agenda: Vec<(Instant, Step)>,
    grace: Option<Duration>,
    is_quiet: bool,
    /// That of the first failure. The others follow from it.
    status: Option<u8>,
    /// What the user is to be told at the end.
    untold: Option<String>,
    /// The time limit, while the ranks are being asked what they are doing.
    overdue: Option<Duration>,
    is_ending: bool,
    interrupted: bool,
}

enum Step {
    Beat,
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
            match self.receive(self.agenda.last().map(|(due, _)| *due)) {
                Some(Notice::ProxyGone) => running -= 1,
                Some(notice) => self.handle(notice),
                None => self.take_step(),
            }
        }
    }

    fn plan(&mut self, steps: impl IntoIterator<Item = (Duration, Step)>) {
        let now = Instant::now();
        self.agenda.extend(steps.into_iter().map(|(delay, step)| (now + delay, step)));
        self.agenda.sort_by_key(|(due, _)| Reverse(*due));
    }

    fn take_step(&mut self) {
        match self.agenda.pop().expect("a step was due").1 {
            Step::Beat => {
                self.orders.send(Order::Beat);
                self.plan([(BEAT_INTERVAL, Step::Beat)]);
            }
            Step::TimeOut(limit) => {
                self.overdue = Some(limit);
                self.orders.send(Order::Report);
                self.plan([(REPORT_PATIENCE, Step::GiveUpOnReport)]);
            }
            Step::GiveUpOnReport => self.time_out(None),
            Step::EndGrace => self.end(SIGTERM, Duration::ZERO, TERM_TO_KILL),
            Step::End(signal) => self.orders.send(Order::End(signal)),
            Step::Kill => {
                self.orders.send(Order::Kill);
                self.proxies.iter().for_each(|proxy| proxy.give_up_if_silent());
            }
            Step::Abandon => self.proxies.iter().for_each(|proxy| proxy.kill()),
        }
    }

    /// The report comes last, after what the ranks had to say.
    fn await_output(&mut self) {
        let (mut unflushed, mut deadline) = (self.console.flush(), None);
        while unflushed > 0 {
            // Writing the last of the output may be the first thing to fail.
            if let Some(words) = self.untold.take() {
                self.console.remark(&words);
                unflushed += self.console.flush();
            }
            if self.interrupted {
                deadline.get_or_insert(Instant::now() + SIGNAL_TO_EXIT);
            }
            match self.receive(deadline) {
                Some(Notice::Flushed) => unflushed -= 1,
                Some(notice) => self.handle(notice),
                None => return,
            }
        }
    }

    /// `None` at the deadline.
    fn receive(&self, deadline: Option<Instant>) -> Option<Notice> {
        let left = |deadline: Instant| deadline.saturating_duration_since(Instant::now());
        self.inbox.recv_timeout(deadline.map_or(Duration::MAX, left)).ok()
    }

    fn handle(&mut self, notice: Notice) {
        match notice {
            Notice::Failed(failure) => self.fail(failure),
            Notice::Signal(signal) if job_signals::ENDING.contains(&signal) => {
                self.fail(Failure::Interrupted(signal));
            }
            Notice::Signal(SIGTSTP) => {
                // The threads that write the order stop with us.
                self.orders.send_and_wait(Order::Signal(SIGSTOP), SUSPEND_PATIENCE);
                _ = signal_hook::low_level::emulate_default_handler(SIGTSTP);
            }
            Notice::Signal(signal) => self.orders.send(Order::Signal(signal)),
            Notice::News(news) => {
                self.hub.relay(news).into_iter().for_each(|it| self.orders.send(Order::News(it)))
            }
            Notice::Report(report) => self.time_out(report),
            Notice::ProxyGone | Notice::Flushed => {}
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
        let is_patient = self.grace.is_none_or(|grace| grace > SHORT_GRACE);
        if let Some(rank) = failure.lost_rank().filter(|_| is_patient) {
            if is_told {
                self.console.remark(&failure);
            }
            self.orders.send(Order::News(News::Departed(rank)));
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

    /// Sends `signal` after `delay`, and kills what has not ended after `patience` more.
    fn end(&mut self, signal: i32, delay: Duration, patience: Duration) {
        self.is_ending = true;
        self.agenda.clear();
        self.plan([
            (delay, Step::End(signal)),
            (delay + patience, Step::Kill),
            (delay + patience + KILL_TO_ABANDON, Step::Abandon),
        ]);
    }
}
