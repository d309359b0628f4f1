//! What the progress thread does.
//!
//! While the program's own threads poll, the thread only looks at their count of polls now and then. It touches
//! neither the guard nor the transports, so it costs messages nothing. It takes over when that count stands still, or
//! at once if the program hands over. It then leases the guard for each burst of work, and between bursts sleeps on
//! the transports.

use std::os::fd::RawFd;
use std::sync::Arc;
use std::sync::atomic::Ordering::{Relaxed, SeqCst};
use std::time::{Duration, Instant};
use std::{mem, thread};

use smallvec::SmallVec;
use weft_transport::Unsent;

use super::float_mode::FloatMode;
use super::scheduling::Scheduling;
use super::{Alarm, Control};
use crate::Engine;
use crate::worker::idle::{FIRST_NAP, LONGEST_NAP, sleep_on};
use crate::worker::{Worker, guard};

/// How often the thread looks whether the program still polls. A look takes its CPU about 10 µs.
const LOOK_INTERVAL: Duration = Duration::from_millis(5);
/// A peer may be waiting for a window's lock or a file's pointer.
const LOOK_INTERVAL_WITH_SHARES: Duration = Duration::from_millis(2);
const LOOK_INTERVAL_IF_OVERSUBSCRIBED: Duration = Duration::from_millis(20);

/// How long the thread polls before it sleeps. Without a CPU of its own, that time is the program's.
const LINGER: Duration = Duration::from_micros(10);
/// One request of a peer's is soon followed by the next, for which a wake-up would take longer than this.
const LINGER_WITH_SHARES: Duration = Duration::from_micros(50);
const LINGER_ON_A_FREE_CPU: Duration = Duration::from_millis(1);

/// No wake-up tells of room in a full queue, so the thread polls for it, less often the longer it has found none.
const FIRST_NAP_WHILE_STALLED: Duration = Duration::from_micros(100);
const LONGEST_NAP_WHILE_STALLED: Duration = Duration::from_millis(10);

/// Why a worker needs progress, from the weakest reason to the strongest.
#[derive(Clone, Copy, PartialEq, Eq, PartialOrd, Ord)]
enum Need {
    Nothing,
    /// A library may still hold packets that it has accepted, and would not say so.
    RarePolls,
    /// An operation waits for a packet, or for the end of a transfer.
    WakeUps,
    /// Something waits for room.
    Polls,
}

/// A sleep. The alarm ends any.
#[derive(Default)]
struct Sleep {
    transports: SmallVec<[RawFd; 2]>,
    /// `None` for no limit.
    nap: Option<Duration>,
}

impl Sleep {
    fn lasting(nap: Duration) -> Self {
        Self { transports: SmallVec::new(), nap: Some(nap) }
    }
}

struct Runner<'a> {
    worker: &'a Worker,
    control: &'a Arc<Control>,
    alarm: &'a Alarm,
    scheduling: Scheduling,
    float_mode: Option<FloatMode>,
    /// The program's count of polls, as last seen.
    polls: u32,
    last_work: Instant,
    last_alarm: Instant,
}

pub(super) fn run(worker: &Worker, alarm: &Alarm) {
    let (control, now) = (&worker.control, Instant::now());
    let mut runner = Runner {
        worker,
        control,
        alarm,
        scheduling: Scheduling::of_this_thread(control.spare_cpus.as_ref()),
        float_mode: None,
        polls: worker.polls(),
        last_work: now,
        last_alarm: now,
    };
    let mut sleep = Sleep::default();
    while !alarm.must_stop.load(SeqCst) {
        runner.scheduling.set_preempting(control.has_shares() || !worker.forecast.has_free_cpu());
        let is_woken = sleep_on(&sleep.transports, Some(&alarm.descriptor), sleep.nap);
        sleep = runner.after(sleep, is_woken);
    }
}

impl Runner<'_> {
    /// Does what is due after `sleep`, and returns the next.
    fn after(&mut self, sleep: Sleep, is_woken: bool) -> Sleep {
        let (worker, control, now) = (self.worker, self.control, Instant::now());
        let has_polled = mem::replace(&mut self.polls, worker.polls()) != self.polls;
        let is_rung = is_woken && self.alarm.reset();
        control.is_parked.store(false, SeqCst);
        if is_rung {
            self.last_alarm = now;
        }
        if has_polled || is_rung {
            self.last_work = now;
        }
        if self.alarm.must_stop.load(SeqCst) {
            Sleep::default()
        } else if control.is_handed_over.swap(false, SeqCst) {
            self.take_over(false)
        } else if self.defers_to_slow_wait() {
            Sleep::default()
        } else if has_polled || worker.is_in_a_call() {
            Sleep::lasting(self.look_interval())
        } else if is_rung {
            let nap = sleep.nap.unwrap_or(Duration::MAX).min(self.look_interval());
            Sleep { nap: Some(nap), ..sleep }
        } else {
            self.take_over(is_woken)
        }
    }

    /// A thread in a slow wait makes all progress, and says when it ends.
    fn defers_to_slow_wait(&self) -> bool {
        self.control.awaits_slow_wait.store(true, SeqCst);
        let defers = self.worker.slow.is_any_polling();
        if !defers {
            self.control.awaits_slow_wait.store(false, SeqCst);
        }
        defers
    }

    fn look_interval(&self) -> Duration {
        match (self.control.has_shares(), self.worker.is_oversubscribed) {
            (true, _) => LOOK_INTERVAL_WITH_SHARES,
            (false, true) => LOOK_INTERVAL_IF_OVERSUBSCRIBED,
            (false, false) => LOOK_INTERVAL,
        }
    }

    /// Works until nothing is left to do at once, or the program is back.
    fn take_over(&mut self, is_woken_by_transport: bool) -> Sleep {
        let (worker, began) = (self.worker, Instant::now());
        let has_free_cpu = worker.forecast.has_free_cpu();
        let linger = match (has_free_cpu, self.control.has_shares()) {
            (true, _) => LINGER_ON_A_FREE_CPU,
            (false, true) => LINGER_WITH_SHARES,
            (false, false) => LINGER,
        };
        guard::register_for_barriers();
        // The lease lasts through a task's own work too. It keeps the monitor from taking a long reduction for quiescence.
        let _lease = worker.engine.lease();
        while worker.polls() == self.polls && !self.alarm.must_stop.load(Relaxed) {
            if self.work() {
                self.last_work = Instant::now();
                continue;
            }
            let idle = self.last_work.elapsed();
            if idle > linger || worker.with(|engine| self.need(engine)) < Need::WakeUps {
                let is_false_wake_up = is_woken_by_transport && self.last_work < began;
                let plan = |engine: &mut Engine| self.plan_sleep(engine, idle, is_false_wake_up);
                if let Some(sleep) = worker.with(plan) {
                    return sleep;
                }
            } else if has_free_cpu {
                // The program may have come to want this CPU.
                thread::yield_now();
            }
        }
        self.polls = worker.polls();
        Sleep::lasting(self.look_interval())
    }

    /// Takes one step, and returns whether anything happened.
    fn work(&mut self) -> bool {
        let worker = self.worker;
        // The mode is read last, so that it is never older than the reduction that it serves.
        if let Some(task) = worker.tasks.pop_for_progress_thread() {
            self.follow_float_mode();
            task.run(worker);
            return true;
        }
        worker.with(|engine| {
            self.follow_float_mode();
            engine.services.is_in_background = true;
            let is_busy = engine.progress();
            engine.services.is_in_background = false;
            is_busy
        })
    }

    fn follow_float_mode(&mut self) {
        let mode = FloatMode(self.control.float_mode.load(Relaxed));
        if self.float_mode.replace(mode) != Some(mode) {
            mode.set_without_traps();
        }
    }

    fn need(&self, engine: &mut Engine) -> Need {
        if engine.transports.is_halted() {
            return if self.control.has_shares() { Need::RarePolls } else { Need::Nothing };
        }
        let unsent = engine.transports.fabric().unsent();
        if !engine.work.is_empty() || unsent == Unsent::Some {
            Need::Polls
        } else if self.control.has_shares()
            || self.worker.tasks.has_nonblocking()
            || engine.has_long_operations(self.worker.long_bytes)
        {
            Need::WakeUps
        } else if unsent == Unsent::Unknown {
            Need::RarePolls
        } else {
            Need::Nothing
        }
    }

    /// Prepares to sleep, after so long `idle`. `None` if there is work after all.
    fn plan_sleep(
        &self,
        engine: &mut Engine,
        idle: Duration,
        is_false_wake_up: bool,
    ) -> Option<Sleep> {
        // A program that starts one operation after another must not wake the thread for each.
        let parks = self.last_alarm.elapsed() >= self.look_interval();
        if parks {
            self.control.is_parked.store(true, SeqCst);
            engine.transports.fabric().wake_on_network_send(Arc::clone(self.control).into());
        }
        let (need, has_shares) = (self.need(engine), self.control.has_shares());
        if self.worker.tasks.has_woken_for_progress_thread() {
            return None;
        }
        let poll_nap = (idle / 4).clamp(FIRST_NAP_WHILE_STALLED, LONGEST_NAP_WHILE_STALLED);
        let mut sleep = match need {
            Need::Nothing => Sleep::default(),
            Need::RarePolls => Sleep::lasting(idle.clamp(LOOK_INTERVAL, LONGEST_NAP)),
            // The descriptor of some providers is only a timer, which would take too much from the program.
            _ if is_false_wake_up && !has_shares => Sleep::lasting(poll_nap),
            Need::WakeUps | Need::Polls => match engine.transports.fabric().arm() {
                Some(transports) if need == Need::WakeUps => {
                    Sleep { transports, nap: Some(idle.clamp(FIRST_NAP, LONGEST_NAP)) }
                }
                Some(transports) => Sleep { transports, nap: Some(poll_nap) },
                None if engine.progress() => Sleep::lasting(Duration::ZERO),
                // UCX cannot be armed while it waits for room.
                None => Sleep::lasting(poll_nap),
            },
        };
        if !parks {
            sleep.nap = Some(sleep.nap.unwrap_or(Duration::MAX).min(self.look_interval()));
        }
        Some(sleep)
    }
}
