//! Runs the steps on all ranks together, so that one which fails or hangs is still reported.
//!
//! After each step the ranks meet through the process manager, and never through the network that is being
//! checked. A meeting has two fences. Before the first, each rank publishes its outcome. Before the second, the
//! first rank reads them, writes the report, and publishes whether the check goes on.
//!
//! If a step outlasts its limit, a watchdog thread attends the meeting in the place of the main thread.

use std::io::{self, Write};
use std::process::ExitCode;
use std::sync::{Arc, Mutex, MutexGuard};
use std::thread;
use std::time::{Duration, Instant};

use weft::Result;
use weft_pmi::Manager;

use super::finding::{Finding, Outcome};
use super::log::Log;
use super::report::Report;
use super::ring;
use crate::CommandError;

const WATCHDOG_PERIOD: Duration = Duration::from_millis(200);
/// The lowest limit for a step that starts or closes the libraries, which may load from a slow file system.
const START_LIMIT: Duration = Duration::from_secs(120);
/// How long a meeting waits beyond the step's limit.
const MEETING_GRACE: Duration = Duration::from_secs(20);
/// How long a rank waits in a meeting before it prints its own failures, and how long the first rank leaves
/// the others for that.
const PRINTING_TIME: Duration = Duration::from_secs(2);
const HOST_KEY: &str = "check-host";

/// Whom a step involves.
#[derive(Clone, Copy, PartialEq)]
pub enum Scope {
    Rank,
    /// This rank and its partner, if it has one in this round.
    Pair(Option<u32>),
    /// All ranks. The step has fences of its own, so no meeting can be held while it runs.
    Job,
}

pub struct Steps {
    manager: Arc<Manager>,
    state: Arc<Mutex<State>>,
    limit: Duration,
}

/// The watchdog keeps it locked once it has taken over, which stops the main thread at the end of its step.
struct State {
    manager: Arc<Manager>,
    /// Only the first rank has one.
    report: Option<Report>,
    log: Log,
    meetings: u32,
    /// When the step began whose failures this rank has printed.
    printed_in: Option<Instant>,
    running: Option<Step>,
}

#[derive(Clone, Copy)]
struct Step {
    title: &'static str,
    scope: Scope,
    began: Instant,
    limit: Duration,
}

impl Steps {
    /// `limit` is for a step between two ranks.
    pub fn new(
        manager: &Arc<Manager>,
        report: Option<Report>,
        log: Log,
        limit: Duration,
    ) -> Result<Self, CommandError> {
        manager.put(HOST_KEY, weft::host_name().as_bytes())?;
        let state = State {
            manager: Arc::clone(manager),
            report,
            log,
            meetings: 0,
            printed_in: None,
            running: None,
        };
        let state = Arc::new(Mutex::new(state));
        let watched = Arc::clone(&state);
        thread::Builder::new().name("weft-watchdog".into()).spawn(move || {
            loop {
                thread::sleep(WATCHDOG_PERIOD);
                lock(&watched).end_if_hung();
            }
        })?;
        Ok(Self { manager: Arc::clone(manager), state, limit })
    }

    /// Runs `work` on each rank. It returns only if that has succeeded on all.
    pub fn on_every_rank<T>(
        &self,
        title: &'static str,
        scope: Scope,
        work: impl FnOnce(&mut Vec<Finding>) -> Result<T>,
    ) -> T {
        self.announce(title);
        let (step, mut found) = (self.begin(title, scope, self.limit.max(START_LIMIT)), Vec::new());
        let result = work(&mut found);
        self.end(step, result, found, || ())
    }

    /// Runs `work` with each partner of this rank in turn. `progress` runs while the rank waits for the others,
    /// since its partner may still need it.
    pub fn in_pairs<S>(
        &self,
        title: &'static str,
        state: &mut S,
        progress: impl Fn(&mut S),
        mut work: impl FnMut(&mut S, u32, &mut Vec<Finding>) -> Result<()>,
    ) {
        self.announce(title);
        for partner in ring::partners(&self.manager) {
            let step = self.begin(title, Scope::Pair(partner), self.limit);
            let mut found = Vec::new();
            let result = partner.map_or(Ok(()), |peer| work(state, peer, &mut found));
            self.end(step, result, found, || progress(state));
        }
    }

    /// Shows the results, and leaves the job.
    pub fn finish(self) -> Result<ExitCode, CommandError> {
        let has_passed = lock(&self.state).report.as_mut().is_none_or(Report::finish);
        if !first_rank_says(&self.manager, "check-passed", has_passed, || ())? {
            self.manager.exit_with(1, "");
        }
        self.manager.finalize()?;
        Ok(ExitCode::SUCCESS)
    }

    fn announce(&self, title: &'static str) {
        lock(&self.state).report.iter_mut().for_each(|report| report.begin_step(title));
    }

    fn begin(&self, title: &'static str, scope: Scope, limit: Duration) -> Step {
        *lock(&self.state).running.insert(Step { title, scope, began: Instant::now(), limit })
    }

    fn end<T>(
        &self,
        step: Step,
        result: Result<T>,
        mut found: Vec<Finding>,
        progress: impl FnMut(),
    ) -> T {
        let mut state = lock(&self.state);
        state.running = None;
        match result {
            Ok(value) => {
                state.meet(step, found, progress);
                value
            }
            Err(error) => {
                found.push(Finding::Failure(error.to_string()));
                state.meet(step, found, || ());
                unreachable!("a meeting with a failure ends the job")
            }
        }
    }
}

impl State {
    fn end_if_hung(&mut self) {
        let Some(step) = self.running.filter(|step| step.began.elapsed() > step.limit) else {
            return;
        };
        let failure = format!("it has not ended after {} s", step.limit.as_secs());
        if step.scope == Scope::Job {
            let outcome = self.outcome(step, vec![Finding::Failure(failure)]);
            self.end_alone(step, &outcome, "the ranks cannot meet during this step");
        }
        self.meet(step, vec![Finding::Failure(failure)], || ());
    }

    fn outcome(&self, step: Step, mut findings: Vec<Finding>) -> Outcome {
        let choices = self.log.take(&mut findings);
        // One rank speaks for its host, and the routes have their own section.
        let has_route = findings.iter().any(|it| matches!(it, Finding::Route(_)));
        match step.scope {
            _ if choices.is_empty() || has_route || !self.manager.leads_host() => {}
            Scope::Rank => {
                findings.push(Finding::Host(vec![format!("Choices\n  {}", choices.join("\n  "))]))
            }
            Scope::Pair(Some(_)) => findings.extend(choices.into_iter().map(Finding::Detail)),
            _ => {}
        }
        let peer = if let Scope::Pair(peer) = step.scope { peer } else { None };
        Outcome { host: weft::host_name(), peer, findings }
    }

    /// Returns only if the check goes on.
    fn meet(&mut self, step: Step, found: Vec<Finding>, progress: impl FnMut()) {
        let outcome = self.outcome(step, found);
        match self.exchange(step, &outcome, progress) {
            Ok(true) => {}
            Ok(false) => self.manager.exit_with(1, ""),
            Err(cause) => self.end_alone(step, &outcome, &cause.to_string()),
        }
    }

    /// Returns whether the check goes on.
    fn exchange(
        &mut self,
        step: Step,
        outcome: &Outcome,
        mut progress: impl FnMut(),
    ) -> Result<bool, CommandError> {
        self.meetings += 1;
        let (manager, key) = (Arc::clone(&self.manager), format!("check{}", self.meetings));
        manager.put(&key, &serde_json::to_vec(outcome)?)?;
        let arrived = Instant::now();
        manager.fence(|| {
            progress();
            if arrived.elapsed() > PRINTING_TIME {
                self.print_failures(step, outcome);
            }
            if step.began.elapsed() > step.limit + MEETING_GRACE {
                self.end_alone(step, outcome, "a rank has died, is stopped or is cut off");
            }
        })?;

        let mut goes_on = true;
        if let Some(report) = &mut self.report {
            for rank in 0..manager.size() {
                report.add(rank, &serde_json::from_slice(&manager.get(rank, &key)?)?);
            }
            goes_on = report.can_go_on();
            if !goes_on {
                report.finish();
            }
        }
        // Nothing progresses here, since a peer that is past the fence may send for the next step.
        let began = Instant::now();
        Ok(first_rank_says(&manager, &format!("{key}-goes-on"), goes_on, || {
            if began.elapsed() > step.limit + MEETING_GRACE {
                self.end_alone(step, outcome, "a rank has died, is stopped or is cut off");
            }
        })?)
    }

    /// Prints this rank's failures itself, the first time that it is called. The launcher may end a job that
    /// cannot meet, before the first rank has heard of them.
    fn print_failures(&mut self, step: Step, outcome: &Outcome) {
        if self.printed_in.replace(step.began) == Some(step.began) {
            return;
        }
        let with = |peer| {
            let host = self.manager.get(peer, HOST_KEY).unwrap_or_else(|_| b"another host".into());
            format!(", with rank {peer} on {}", String::from_utf8_lossy(&host))
        };
        for finding in &outcome.findings {
            if let Finding::Failure(what) | Finding::WrongData(what) = finding {
                let (title, rank, host) = (step.title, self.manager.rank(), &outcome.host);
                let with_peer = outcome.peer.map(with).unwrap_or_default();
                let line = format!("weft: {title}: rank {rank} on {host}{with_peer}: {what}\n");
                _ = io::stderr().write_all(line.as_bytes());
            }
        }
    }

    /// Ends the job when the ranks cannot meet.
    fn end_alone(&mut self, step: Step, outcome: &Outcome, cause: &str) -> ! {
        self.print_failures(step, outcome);
        if let Some(report) = &mut self.report {
            report.add(0, outcome);
            report.fail(format!("{cause}; standard error has what the other ranks saw"));
            report.finish();
        } else {
            // The first rank ends the job once it has written the report, unless it is the one that is lost.
            let latest = step.began + step.limit + 2 * MEETING_GRACE;
            thread::sleep(latest.saturating_duration_since(Instant::now()));
        }
        thread::sleep(PRINTING_TIME);
        self.manager.abort(1)
    }
}

/// Tells all ranks the `answer` of the first. `idle` runs while they wait.
pub fn first_rank_says(
    manager: &Manager,
    key: &str,
    answer: bool,
    idle: impl FnMut(),
) -> weft_pmi::Result<bool> {
    if manager.rank() == 0 {
        manager.put(key, &[answer.into()])?;
    }
    manager.fence(idle)?;
    Ok(manager.get(0, key)? == [1])
}

fn lock(state: &Mutex<State>) -> MutexGuard<'_, State> {
    state.lock().unwrap_or_else(|poisoned| poisoned.into_inner())
}
