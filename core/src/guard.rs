//! A lock that costs two plain stores for as long as only one thread uses it.
//!
//! The first thread to enter becomes the owner, and from then on only raises and lowers a flag.
//! A second thread takes that right away for good: it changes the owner, has the kernel put a
//! memory barrier into every thread, and waits for the flag to fall. After that all use a mutex.
//! A [`Lease`] takes the right away only for a while.

use std::cell::UnsafeCell;
use std::sync::atomic::Ordering::{Acquire, Relaxed, Release, SeqCst};
use std::sync::atomic::{AtomicBool, AtomicUsize, compiler_fence};

use parking_lot::lock_api::RawMutex as _;
use parking_lot::{Mutex, MutexGuard, RawMutex};
use rustix::thread::{MembarrierCommand, membarrier, membarrier_query};

// Values of `Guard::owner` that are no thread's.
const UNCLAIMED: usize = 0;
const LOCKING: usize = 1;
const ANY_THREAD: usize = 2;

/// Gives one thread at a time the use of a `T`.
pub struct Guard<T> {
    owner: AtomicUsize,
    /// Who gets the guard back when a lease ends. It changes under the mutex.
    lessor: AtomicUsize,
    owner_is_inside: AtomicBool,
    mutex: RawMutex,
    leases: Mutex<()>,
    value: UnsafeCell<T>,
}

// SAFETY: `with` lends the value to one thread at a time.
unsafe impl<T: Send> Sync for Guard<T> {}

impl<T> Guard<T> {
    /// Guards `value`.
    pub const fn new(value: T) -> Self {
        Self {
            owner: AtomicUsize::new(UNCLAIMED),
            lessor: AtomicUsize::new(LOCKING),
            owner_is_inside: AtomicBool::new(false),
            mutex: RawMutex::INIT,
            leases: Mutex::new(()),
            value: UnsafeCell::new(value),
        }
    }

    /// Runs `work` on the value. `work` must not enter this guard again.
    #[inline(always)]
    pub fn with<R>(&self, work: impl FnOnce(&mut T) -> R) -> R {
        let locked = !self.enter_as(current_thread()) && self.enter_as_stranger();
        let _exit = Exit { guard: self, locked };
        // SAFETY: this thread is the owner with its flag raised, or holds the mutex with no owner.
        work(unsafe { &mut *self.value.get() })
    }

    /// Lets any thread in without a lock, until [`start_locking`](Self::start_locking).
    ///
    /// # Safety
    /// Until then, no two threads use the guard at once, and each use happens after the last.
    pub unsafe fn trust_all_threads(&self) {
        if has_membarrier() && self.owner.load(Relaxed) != LOCKING {
            self.owner.store(ANY_THREAD, Relaxed);
        }
    }

    /// Makes every later use take the mutex.
    pub fn start_locking(&self) {
        self.mutex.lock();
        let _exit = Exit { guard: self, locked: true };
        self.lessor.store(LOCKING, Relaxed);
        self.dispossess();
    }

    /// Makes every use take the mutex until the lease is dropped. Leases take turns.
    pub fn lease(&self) -> Lease<'_, T> {
        let turn = self.leases.lock();
        self.mutex.lock();
        let _exit = Exit { guard: self, locked: true };
        self.lessor.store(self.owner.load(Relaxed), Relaxed);
        self.dispossess();
        Lease { guard: self, _turn: turn }
    }

    /// Whether more than one thread may be using the guard.
    #[inline]
    pub fn is_locking(&self) -> bool {
        self.owner.load(Relaxed) == LOCKING
    }

    #[inline(always)]
    fn enter_as(&self, owner: usize) -> bool {
        if self.owner.load(Relaxed) != owner {
            return false;
        }
        assert!(!self.owner_is_inside.load(Relaxed), "a guard was entered from inside itself");
        self.owner_is_inside.store(true, Relaxed);
        // The barrier in `dispossess` makes this a full fence whenever it matters.
        compiler_fence(SeqCst);
        let still_owner = self.owner.load(Acquire) == owner;
        if !still_owner {
            self.owner_is_inside.store(false, Release);
        }
        still_owner
    }

    /// Returns whether it took the mutex.
    #[cold]
    fn enter_as_stranger(&self) -> bool {
        loop {
            if self.enter_as(ANY_THREAD) || self.enter_as(current_thread()) {
                return false;
            }
            self.mutex.lock();
            if ![ANY_THREAD, current_thread()].contains(&self.owner.load(Relaxed)) {
                break;
            }
            // A lease has ended while this thread waited.
            drop(Exit { guard: self, locked: true });
        }
        if self.owner.load(Relaxed) == UNCLAIMED && has_membarrier() {
            self.owner_is_inside.store(true, Relaxed);
            self.owner.store(current_thread(), Relaxed);
            drop(Exit { guard: self, locked: true });
            return false;
        }
        self.dispossess();
        true
    }

    /// The caller holds the mutex.
    fn dispossess(&self) {
        if self.is_locking() || self.owner.swap(LOCKING, SeqCst) == UNCLAIMED {
            return;
        }
        membarrier(MembarrierCommand::RegisterPrivateExpedited)
            .and_then(|()| membarrier(MembarrierCommand::PrivateExpedited))
            .expect("the kernel offered this barrier before the guard got an owner");
        while self.owner_is_inside.load(Acquire) {
            std::thread::yield_now();
        }
    }
}

/// While it lasts, any thread may use the guard without costing its owner that place.
pub struct Lease<'a, T> {
    guard: &'a Guard<T>,
    _turn: MutexGuard<'a, ()>,
}

impl<T> Drop for Lease<'_, T> {
    fn drop(&mut self) {
        self.guard.mutex.lock();
        let _exit = Exit { guard: self.guard, locked: true };
        self.guard.owner.store(self.guard.lessor.load(Relaxed), Release);
    }
}

struct Exit<'a, T> {
    guard: &'a Guard<T>,
    locked: bool,
}

impl<T> Drop for Exit<'_, T> {
    #[inline(always)]
    fn drop(&mut self) {
        if self.locked {
            // SAFETY: `locked` says that this thread holds the mutex.
            unsafe { self.guard.mutex.unlock() }
        } else {
            self.guard.owner_is_inside.store(false, Release);
        }
    }
}

fn has_membarrier() -> bool {
    membarrier_query().contains_command(MembarrierCommand::PrivateExpedited)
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

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn a_second_thread_joins_a_busy_owner_and_no_update_is_lost() {
        for _ in 0..50 {
            let guard = Guard::new(0_u64);
            let count =
                || (0..20_000).for_each(|_| guard.with(|n| *n = std::hint::black_box(*n) + 1));
            std::thread::scope(|scope| (0..3).for_each(|_| _ = scope.spawn(count)));
            assert_eq!(guard.with(|n| *n), 60_000);
            assert!(guard.is_locking());
        }
    }

    #[test]
    fn owner_gets_the_guard_back_after_each_lease_and_no_update_is_lost() {
        let (guard, is_over) = (Guard::new(0_u64), AtomicBool::new(false));
        let count = || guard.with(|n| *n = std::hint::black_box(*n) + 1);
        let mut own_turns = 1;
        count();
        std::thread::scope(|scope| {
            scope.spawn(|| {
                for _ in 0..500 {
                    let _lease = guard.lease();
                    count();
                }
                is_over.store(true, Relaxed);
            });
            while !is_over.load(Relaxed) {
                count();
                own_turns += 1;
            }
        });
        assert_eq!(guard.with(|n| *n), own_turns + 500);
        assert!(!guard.is_locking());
    }

    #[test]
    fn one_thread_never_locks() {
        let guard = Guard::new(());
        (0..3).for_each(|_| guard.with(|()| ()));
        assert!(!guard.is_locking());
    }

    #[test]
    #[should_panic = "entered from inside itself"]
    fn entering_twice_is_caught() {
        let guard = Guard::new(());
        guard.with(|()| guard.with(|()| ()));
    }
}
