//! Decides when a job ends, and with what exit code.

use std::collections::VecDeque;
use std::sync::mpsc::{self, Receiver};
use std::time::{Duration, Instant};

use libc::{SIGCONT, SIGSTOP, SIGTERM, SIGTSTP};
use signal_hook::iterator::Signals;

use super::console::Console;
use super::proxy_link::{self, Orders};
use super::{Notice, detach, input};
use crate::failure::Failure;
use crate::link::{Order, Plan};
use crate::signals;

/// After a failure the other ranks get a moment to end by themselves. Often all are leaving, and
/// only rank 0 prints why.
const FAILURE_TO_TERM: Duration = Duration::from_millis(250);
const FAILURE_TO_KILL: Duration = Duration::from_millis(1250);
const SIGNAL_TO_KILL: Duration = Duration::from_secs(3);
/// Once the ranks have gone, how long a launcher that was told to end waits for a stalled reader.
const SIGNAL_TO_EXIT: Duration = Duration::from_millis(500);

/// Runs the job, reports its first failure and gives its exit code.
pub(super) fn supervise(plan: &Plan) -> Result<u8, Failure> {
    let (notices, inbox) = mpsc::channel();
    let mut caught = Signals::new(signals::caught().chain([SIGTSTP, SIGCONT]))?;
    let (proxy, orders) = proxy_link::start(plan)?;
    let console = Console::open(&orders, &notices)?;
    proxy_link::listen(proxy, console.clone(), input::forward(orders.clone())?, notices.clone())?;
    detach("signals", move || {
        signals::block_only(&[]);
        _ = caught.forever().try_for_each(|signal| notices.send(Notice::Signal(signal)));
    })?;

    let agenda = VecDeque::new();
    let mut supervisor = Supervisor { inbox, orders, agenda, failure: None, interrupted: false };
    supervisor.await_ranks();
    supervisor.await_output(&console);
    Ok(supervisor.failure.map_or(0, |failure| failure.status()))
}

struct Supervisor {
    inbox: Receiver<Notice>,
    orders: Orders,
    /// The steps that end the job, each with its time.
    agenda: VecDeque<(Instant, Order)>,
    /// The first one. The others follow from it.
    failure: Option<Failure>,
    interrupted: bool,
}

impl Supervisor {
    fn await_ranks(&mut self) {
        loop {
            match self.receive(self.agenda.front().map(|(due, _)| *due)) {
                Some(Notice::ProxyGone) => return,
                Some(notice) => self.handle(notice),
                None => self.orders.send(self.agenda.pop_front().expect("a step was due").1),
            }
        }
    }

    /// The report comes last, after what the ranks had to say.
    fn await_output(&mut self, console: &Console) {
        let (mut unflushed, mut reported, mut deadline) = (console.flush(), false, None);
        while unflushed > 0 {
            // Writing the last of the output may be the first thing to fail.
            if let Some(failure) = self.failure.as_ref().filter(|_| !reported) {
                reported = true;
                if !matches!(failure, Failure::ReaderGone) {
                    console.report(failure);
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
                self.orders.send(Order::Signal(SIGSTOP));
                _ = signal_hook::low_level::emulate_default_handler(SIGTSTP);
            }
            Notice::Signal(signal) => self.orders.send(Order::Signal(signal)),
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
            Failure::ReaderGone => (SIGTERM, Duration::ZERO, FAILURE_TO_KILL),
            _ => (SIGTERM, FAILURE_TO_TERM, FAILURE_TO_KILL),
        };
        let now = Instant::now();
        self.agenda.push_back((now + signal_delay, Order::End(signal)));
        self.agenda.push_back((now + kill_delay, Order::Kill));
        self.failure = Some(failure);
    }
}
