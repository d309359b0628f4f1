//! What a rank costs grows with the peers that it talks to, and not with its job.

use std::alloc::{GlobalAlloc, Layout, System};
use std::cell::Cell;

use weft_comm::sim::{self, Model};
use weft_comm::{Data, Mode};
use weft_job::Job;
use weft_settings::Settings;

struct Counting;

thread_local! {
    /// How many allocations this thread has made, and of how many bytes.
    static ALLOCATED: Cell<[usize; 2]> = const { Cell::new([0; 2]) };
}

// SAFETY: it is the system's allocator.
unsafe impl GlobalAlloc for Counting {
    unsafe fn alloc(&self, layout: Layout) -> *mut u8 {
        let [count, bytes] = ALLOCATED.get();
        ALLOCATED.set([count + 1, bytes + layout.size()]);
        // SAFETY: the caller makes the same promise.
        unsafe { System.alloc(layout) }
    }

    unsafe fn dealloc(&self, start: *mut u8, layout: Layout) {
        // SAFETY: as above.
        unsafe { System.dealloc(start, layout) }
    }
}

#[global_allocator]
static ALLOCATOR: Counting = Counting;

/// For each rank, the allocations and their bytes in a job that starts and passes a message round a ring.
fn cost_of_a_rank(ranks: u32) -> [usize; 2] {
    let (before, settings) = (ALLOCATED.get(), Settings::default());
    let job = sim::Job::new(Model::calm(), ranks, 0, &settings);
    job.run(async |process| {
        let job = Job::simulated(&process, ranks, &settings, false).unwrap();
        let (world, me) = (job.world.dup(), process.rank);
        let sending = world.isend(&Data::EMPTY, (me + 1) % ranks, 0, Mode::Standard).unwrap();
        let receiving = world.irecv(&Data::EMPTY, (me + ranks - 1) % ranks, 0).unwrap();
        for request in [sending, receiving] {
            world.runtime().completion(request).await.result().unwrap();
        }
    });
    [0, 1].map(|it| (ALLOCATED.get()[it] - before[it]) / ranks as usize)
}

/// The table of peers has a word for each 64 ranks.
#[test]
fn sixteen_times_the_ranks_cost_each_rank_little_more() {
    let ([small_count, small_bytes], [count, bytes]) =
        (cost_of_a_rank(1024), cost_of_a_rank(16_384));
    println!("{small_count} allocations of {small_bytes} bytes, and {count} of {bytes}");
    assert!(count <= small_count + 1 && bytes <= small_bytes + 2 * 16_384 / 8);
}
