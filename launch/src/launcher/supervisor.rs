//! Decides when a job ends, and with what exit code.

use std::collections::VecDeque;
use std::sync::Arc;
use std::sync::mpsc::{self, Receiver};
use std::time::{Duration, Instant};

use libc::{SIGCONT, SIGSTOP, SIGTERM, SIGTSTP};
use signal_hook::iterator::Signals;

use super::console::Console;
use super::proxy_link::{Audience, Orders, Proxy};
use super::remote::Carrier;
use super::tags::Tagger;
use super::{Input, Notice, detach, input};
use crate::failure::Failure;
use crate::job::Placement;
use crate::link::{Order, Plan};
use crate::pmi::server::Hub;
use crate::{Job, signals};

/// After a failure the other ranks get a moment to end by themselves. Often all are leaving, and
/// only rank 0 prints why.
const FAILURE_TO_TERM: Duration = Duration::from_millis(250);
const FAILURE_TO_KILL: Duration = Duration::from_millis(1250);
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
    placement: &Placement,
    proxies: impl Iterator<Item = (Plan, Carrier)>,
    input: Input,
) -> Result<u8, Failure> {
    let (notices, inbox) = mpsc::channel();
    let mut caught = Signals::new(signals::caught().chain([SIGTSTP, SIGCONT]))?;
    let (hosts, host_of_rank) =
        (placement.hosts.len(), placement.ranks.iter().map(|it| it.0).collect());
    let (orders, inboxes) = Orders::new(hosts, host_of_rank);
    let (console, orphaned) = (Console::open(&orders, &notices)?, notices.clone());
    let input_taken = match input {
        Input::ForRank0 => input::forward(orders.clone())?,
        Input::Lifeline => {
            input::watch(&orders, move || _ = orphaned.send(Notice::Failed(Failure::Orphaned)))?
        }
    };
    let audience = Audience {
        console: console.clone(),
        tagger: Tagger::new(job.tag),
        input_taken,
        notices: notices.clone(),
    };
    detach("signals", move || {
        signals::block_only(&[]);
        _ = caught.forever().try_for_each(|signal| notices.send(Notice::Signal(signal)));
    })?;

    let agenda =
        job.time_limit.iter().map(|&it| (Instant::now() + it, Step::TimeOut(it))).collect();
    let (hub, failure) = (Hub::new(hosts), None);
    let mut supervisor =
        Supervisor { inbox, orders, proxies: Vec::new(), hub, agenda, failure, interrupted: false };
    for ((plan, carrier), orders) in proxies.zip(inboxes) {
        match Proxy::start(carrier, plan, orders, audience.clone()) {
            Ok(proxy) => supervisor.proxies.push(proxy),
            Err(failure) => {
                supervisor.fail(failure);
                break;
            }
        }
    }
    supervisor.await_ranks();
    supervisor.await_output(&console);
    Ok(supervisor.failure.map_or(0, |failure| failure.status()))
}

struct Supervisor {
    inbox: Receiver<Notice>,
    orders: Orders,
    proxies: Vec<Arc<Proxy>>,
    hub: Hub,
    /// The steps that end the job, each with its time.
    agenda: VecDeque<(Instant, Step)>,
    /// The first one. The others follow from it.
    failure: Option<Failure>,
    interrupted: bool,
}

enum Step {
    TimeOut(Duration),
    End(i32),
    Kill,
    Abandon,
}

impl Supervisor {
    fn await_ranks(&mut self) {
        let mut running = self.proxies.len();
        while running > 0 {
            match self.receive(self.agenda.front().map(|(due, _)| *due)) {
                Some(Notice::ProxyGone) => running -= 1,
                Some(notice) => self.handle(notice),
                None => self.take_step(),
            }
        }
    }

    fn take_step(&mut self) {
        match self.agenda.pop_front().expect("a step was due").1 {
            Step::TimeOut(limit) => self.fail(Failure::TimedOut(limit)),
            Step::End(signal) => self.orders.send(Order::End(signal)),
            Step::Kill => {
                self.orders.send(Order::Kill);
                self.proxies.iter().for_each(|proxy| proxy.give_up_if_silent());
            }
            Step::Abandon => self.proxies.iter().for_each(|proxy| proxy.kill()),
        }
    }

    /// The report comes last, after what the ranks had to say.
    fn await_output(&mut self, console: &Console) {
        let (mut unflushed, mut reported, mut deadline) = (console.flush(), false, None);
        while unflushed > 0 {
            // Writing the last of the output may be the first thing to fail.
            if let Some(failure) = self.failure.as_ref().filter(|_| !reported) {
                reported = true;
                if !matches!(failure, Failure::ReaderGone | Failure::Orphaned) {
                    console.remark(failure);
                    unflushed += console.flush();
                }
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
            Notice::Signal(signal) if signals::ENDING.contains(&signal) => {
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
            Notice::ProxyGone | Notice::Flushed => {}
        }
    }

    fn fail(&mut self, failure: Failure) {
        self.interrupted |= matches!(failure, Failure::Interrupted(_));
        if self.failure.is_some() {
            return;
        }
        let (signal, signal_delay, kill_delay) = match failure {
            Failure::Interrupted(signal) => (signal, Duration::ZERO, SIGNAL_TO_KILL),
            Failure::ReaderGone | Failure::Orphaned => (SIGTERM, Duration::ZERO, FAILURE_TO_KILL),
            _ => (SIGTERM, FAILURE_TO_TERM, FAILURE_TO_KILL),
        };
        let now = Instant::now();
        let steps = [
            (signal_delay, Step::End(signal)),
            (kill_delay, Step::Kill),
            (kill_delay + KILL_TO_ABANDON, Step::Abandon),
        ];
        self.agenda = steps.into_iter().map(|(delay, step)| (now + delay, step)).collect();
        self.failure = Some(failure);
    }
}
