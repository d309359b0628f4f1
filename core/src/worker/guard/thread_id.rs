//! How a thread is known to the guards.

use std::sync::atomic::Ordering::{Relaxed, Release, SeqCst};
use std::sync::atomic::{AtomicBool, AtomicUsize, fence};

const NUMBER_BITS: u32 = 8;
/// Number 0 is no thread's.
pub const THREAD_IDS: usize = 1 << NUMBER_BITS;

/// The thread pointer of each id. A later thread that gets the same pointer inherits the id.
static THREADS: [AtomicUsize; THREAD_IDS] = [const { AtomicUsize::new(0) }; THREAD_IDS];
static IS_RESTING: [Flag; THREAD_IDS] = [const { Flag(AtomicBool::new(false)) }; THREAD_IDS];

/// Each thread writes its own in every yield.
#[repr(align(128))]
struct Flag(AtomicBool);

/// A thread's pointer and a small number of its own, in one word.
#[derive(Clone, Copy, PartialEq, Eq)]
pub struct ThreadId(pub u64);

impl ThreadId {
    /// Nobody has entered yet.
    pub const UNCLAIMED: Self = Self(0);
    /// Every thread takes the mutex.
    pub const LOCKING: Self = Self(1 << NUMBER_BITS);
    /// The threads take turns by themselves.
    pub const ANY_THREAD: Self = Self(2 << NUMBER_BITS);

    /// This thread's id, unless all ids have been given out.
    pub fn own() -> Option<Self> {
        let thread = current_thread();
        let is_ours = |holder: &AtomicUsize| match holder.load(Relaxed) {
            0 => holder.compare_exchange(0, thread, Relaxed, Relaxed).is_ok(),
            known => known == thread,
        };
        let number = (1..THREAD_IDS).find(|&number| is_ours(&THREADS[number]))?;
        Some(Self((thread as u64).checked_mul(THREAD_IDS as u64)? + number as u64))
    }

    #[inline(always)]
    pub fn thread(self) -> usize {
        (self.0 >> NUMBER_BITS) as usize
    }

    #[inline(always)]
    pub fn number(self) -> usize {
        self.0 as usize % THREAD_IDS
    }

    /// A resting thread is not on its way into a guard. Before it next enters one, it will see what the caller has
    /// stored with `SeqCst`.
    pub fn is_resting(self) -> bool {
        IS_RESTING[self.number()].0.load(SeqCst)
    }
}

/// Runs `pause`, which enters no guard. Meanwhile this thread's guards are cheap for others to take over.
pub fn rest(pause: impl FnOnce()) {
    let _resting = ThreadId::own().map(Resting::begin);
    pause();
}

struct Resting(&'static AtomicBool);

impl Resting {
    fn begin(id: ThreadId) -> Self {
        let flag = &IS_RESTING[id.number()].0;
        flag.store(true, Release);
        Self(flag)
    }
}

impl Drop for Resting {
    fn drop(&mut self) {
        self.0.store(false, Relaxed);
        fence(SeqCst);
    }
}

/// The thread pointer. In a shared library, a thread-local variable would cost a call.
#[inline(always)]
pub fn current_thread() -> usize {
    let pointer: usize;
    // SAFETY: each reads the thread pointer where its platform's ABI keeps it.
    unsafe {
        std::cfg_select! {
            target_arch = "x86_64" => {
                std::arch::asm!("mov {}, fs:0", out(reg) pointer, options(nostack, nomem, pure, preserves_flags));
            }
            target_arch = "aarch64" => {
                std::arch::asm!("mrs {}, tpidr_el0", out(reg) pointer, options(nostack, nomem, pure, preserves_flags));
            }
            _ => { pointer = libc::pthread_self() as usize; }
        }
    }
    pointer
}
