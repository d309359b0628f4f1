//! Counts what a program costs each rank of a simulated job.

use std::alloc::{GlobalAlloc, Layout, System};
use std::cell::Cell;
use std::future::poll_fn;
use std::pin::pin;
use std::sync::atomic::AtomicUsize;
use std::sync::atomic::Ordering::Relaxed;
use std::sync::{Mutex, PoisonError};

use weft_comm::sim::{self, Model};
use weft_comm::{Comm, Result};
use weft_job::Job;
use weft_settings::Settings;

const MOST_RANKS: usize = 131_072;
/// The owner of what is allocated outside the ranks' turns, such as their workers.
const NO_RANK: usize = MOST_RANKS;

/// The bytes that each rank holds on the heap, and the most that it has held.
static HEAP: [[AtomicUsize; 2]; MOST_RANKS + 1] = [const { [const { AtomicUsize::new(0) }; 2] }; _];
static ONE_JOB_AT_A_TIME: Mutex<()> = Mutex::new(());

thread_local! {
    /// Whose turn it is. `None` outside a measurement.
    static OWNER: Cell<Option<usize>> = const { Cell::new(None) };
}

/// Keeps each allocation's owner in a word after its bytes.
struct Counting;

fn with_owner(layout: Layout) -> (Layout, usize) {
    layout.extend(Layout::new::<usize>()).expect("no allocation fills the address space")
}

// SAFETY: it is the system's allocator, with longer blocks.
unsafe impl GlobalAlloc for Counting {
    unsafe fn alloc(&self, layout: Layout) -> *mut u8 {
        let ((longer, at), owner) = (with_owner(layout), OWNER.get().unwrap_or(usize::MAX));
        if let Some([held, most]) = HEAP.get(owner) {
            most.fetch_max(held.fetch_add(layout.size(), Relaxed) + layout.size(), Relaxed);
        }
        // SAFETY: the layout is not empty, and has an aligned word at `at`.
        unsafe {
            let start = System.alloc(longer);
            if !start.is_null() {
                start.add(at).cast::<usize>().write(owner);
            }
            start
        }
    }

    unsafe fn dealloc(&self, start: *mut u8, layout: Layout) {
        let (longer, at) = with_owner(layout);
        // SAFETY: `alloc` made the block with the same layout, and wrote that word.
        unsafe {
            if let Some([held, _]) = HEAP.get(start.add(at).cast::<usize>().read()) {
                held.fetch_sub(layout.size(), Relaxed);
            }
            System.dealloc(start, longer);
        }
    }
}

#[global_allocator]
static ALLOCATOR: Counting = Counting;

/// Each figure is the mean of the ranks, and then that of the worst rank.
#[derive(Debug)]
pub struct Cost {
    /// The most that a rank has held at once. Its packets in flight count too.
    pub heap_bytes: [usize; 2],
    pub packets_received: [usize; 2],
}

pub fn cost_of(
    program: impl AsyncFn(&Comm) -> Result<()>,
    ranks: u32,
    ranks_per_host: u32,
) -> Cost {
    let _alone = ONE_JOB_AT_A_TIME.lock().unwrap_or_else(PoisonError::into_inner);
    HEAP.iter().for_each(|[held, most]| most.store(held.load(Relaxed), Relaxed));
    let before = Vec::from_iter(HEAP.iter().map(|[held, _]| held.load(Relaxed)));
    let (settings, program) = (&Settings::default(), &program);
    OWNER.set(Some(NO_RANK));
    let job = sim::Job::new(Model { ranks_per_host, ..Model::calm() }, ranks, 0, settings);
    let run_rank = async |process: sim::Process| {
        let mut running = pin!(async {
            // Boxed in the rank's turn, so that the program's state counts as the rank's.
            Box::pin(program(&Job::simulated(&process, ranks, settings, false)?.world)).await
        });
        let take_turn = poll_fn(|task| {
            OWNER.set(Some(process.rank as usize));
            running.as_mut().poll(task)
        });
        take_turn.await.unwrap();
    };
    let ended = job.run_until_still(run_rank, || OWNER.set(Some(NO_RANK)));
    OWNER.set(None);
    assert!(ended.iter().all(Option::is_some), "the job has deadlocked");

    let mean_and_worst = |of_rank: &dyn Fn(u32) -> usize| {
        let all = || (0..ranks).map(of_rank);
        [all().sum::<usize>() / ranks as usize, all().max().unwrap()]
    };
    let peak = |owner: usize| HEAP[owner][1].load(Relaxed) - before[owner];
    let cost = Cost {
        heap_bytes: mean_and_worst(&|it| peak(it as usize) + peak(NO_RANK) / ranks as usize),
        packets_received: mean_and_worst(&|it| job.network.traffic_to(it).packets as usize),
    };
    println!("{ranks} simulated ranks, {ranks_per_host} a host, [mean, worst]: {cost:?}");
    cost
}
