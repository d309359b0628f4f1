//! A rank's workers advance each other, since any call must advance all of the rank's operations.
//!
//! While each worker has a thread that polls it, that takes only loads of words that nobody writes. A thread polls in turn
//! the other workers that it has used last itself. At most once in a millisecond it also asks each of the rest whether it
//! has been polled, and polls those that have not. While that finds work, it *helps* them after each of its own polls.

use std::sync::Arc;
use std::sync::atomic::Ordering::Relaxed;
use std::sync::atomic::{AtomicBool, AtomicU32};
use std::time::{Duration, Instant};

use parking_lot::Mutex;

use super::{Worker, WorkerId, guard};
use crate::Engine;

const POLLS_PER_TURN: u32 = 8;
const POLLS_PER_COUNT: u32 = 64;
const POLLS_PER_LOOK: u32 = 2048;
pub const LOOK_INTERVAL: Duration = Duration::from_millis(1);

/// What one worker knows of all of its rank's.
pub struct Siblings {
    all: Arc<[Arc<Worker>]>,
    /// How many CPUs the rank's threads have between them.
    cpus: usize,
    polls: AtomicU32,
    /// The worker whose turn it is.
    next: AtomicU32,
    /// Whether a worker that nobody polls has had work in the last interval.
    is_helping: AtomicBool,
    has_more_threads_than_cpus: AtomicBool,
    watch: Mutex<Watch>,
}

struct Watch {
    next_look: Instant,
    /// Each worker's count of polls at the last look, and whether it needs help until the next.
    seen: [(u32, bool); WorkerId::LIMIT],
}

impl Siblings {
    pub fn has_more_threads_than_cpus(&self) -> bool {
        self.has_more_threads_than_cpus.load(Relaxed)
    }

    /// Whether a thread has used a worker other than `own`. No sleep on one worker ends for a packet to another.
    pub fn is_any_other_used(&self, own: &Worker) -> bool {
        self.all.iter().any(|it| it.id != own.id && it.engine.is_claimed())
    }

    /// Follows each poll of `own`. Returns whether anything happened.
    #[inline(never)]
    pub fn advance(&self, own: &Worker) -> bool {
        let polls = self.polls.load(Relaxed).wrapping_add(1);
        self.polls.store(polls, Relaxed);
        if polls.is_multiple_of(POLLS_PER_COUNT) {
            self.count_threads();
        }
        let looks = polls.is_multiple_of(POLLS_PER_LOOK) || self.is_helping.load(Relaxed);
        (looks && self.look(own)) | (polls.is_multiple_of(POLLS_PER_TURN) && self.take_turn(own))
    }

    fn take_turn(&self, own: &Worker) -> bool {
        let (first, count) = (self.next.load(Relaxed) as usize, self.all.len());
        let mut in_turn = self.all[first..].iter().chain(&self.all[..first]);
        let Some(worker) = in_turn.find(|it| it.id != own.id && it.engine.is_ours()) else {
            return false;
        };
        let is_busy = worker.progress_alone();
        self.next.store((worker.id.0 + u32::from(!is_busy)) % count as u32, Relaxed);
        is_busy
    }

    fn count_threads(&self) {
        let mut threads = [0; WorkerId::LIMIT];
        let mut count = 0;
        for thread in self.all.iter().filter_map(|it| it.engine.owning_thread()) {
            if !threads[..count].contains(&thread) {
                threads[count] = thread;
                count += 1;
            }
        }
        self.has_more_threads_than_cpus.store(count > self.cpus, Relaxed);
    }

    /// Polls the workers that nobody has polled for an interval, if one has passed or they have had work.
    pub fn look(&self, own: &Worker) -> bool {
        let Some(mut watch) = self.watch.try_lock() else { return false };
        let now = Instant::now();
        let is_due = now >= watch.next_look;
        if is_due {
            watch.next_look = now + LOOK_INTERVAL;
            self.is_helping.store(false, Relaxed);
        } else if !self.is_helping.load(Relaxed) {
            return false;
        }
        let mut is_busy = false;
        for (worker, (seen, needs_help)) in self.all.iter().zip(&mut watch.seen) {
            if worker.id == own.id || !(is_due || *needs_help) {
                continue;
            }
            let polls = worker.polls();
            let is_unattended =
                std::mem::replace(seen, polls) == polls && !worker.slow.is_any_polling();
            let has_moved = (is_unattended || worker.engine.is_ours()) && worker.help();
            *needs_help = has_moved || is_unattended && !is_due;
            is_busy |= has_moved;
        }
        if is_busy {
            self.is_helping.store(true, Relaxed);
        }
        is_busy
    }
}

impl Worker {
    /// Makes `all` the workers of one rank, whose threads have so many `cpus`. They are in the order of their ids, and
    /// keep each other alive for good.
    pub fn join_as_siblings(all: &[Arc<Self>], cpus: usize) {
        guard::register_for_barriers();
        let all: Arc<[_]> = all.into();
        for worker in all.iter() {
            let watch = Watch { next_look: Instant::now(), seen: [(0, false); _] };
            let siblings = Siblings {
                all: Arc::clone(&all),
                cpus,
                polls: AtomicU32::new(0),
                next: AtomicU32::new(0),
                is_helping: AtomicBool::new(false),
                has_more_threads_than_cpus: AtomicBool::new(false),
                watch: Mutex::new(watch),
            };
            assert!(worker.siblings.set(siblings).is_ok(), "a worker has one rank");
        }
    }

    /// Advances a worker that another thread may own. Unless it has tasks, it stays that thread's.
    fn help(&self) -> bool {
        let lease = match self.engine.is_ours() {
            true => None,
            false if let Some(lease) = self.engine.try_lease() => Some(lease),
            false => return false,
        };
        let is_busy = self.with(Engine::progress);
        // A task may free a communicator, which takes a lease of every worker.
        drop(lease);
        is_busy | self.tasks.run_woken(self)
    }
}
