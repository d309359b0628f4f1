//! A biased lock: it costs two plain stores for the thread that owns it.
//!
//! The owner only raises a flag as it enters, and lowers the flag as it leaves. Another thread revokes the bias by
//! changing the owner and waiting for the flag to fall. That is cheap while the owner [rests](rest), as a thread does
//! when it yields or sleeps in a wait. At any other time the kernel has to put a memory barrier into every thread, and
//! for some time afterwards all threads use a mutex. A [`Lease`] revokes the bias only for a while.

mod thread_id;

use std::cell::UnsafeCell;
use std::mem;
use std::sync::atomic::Ordering::{Acquire, Relaxed, Release, SeqCst};
use std::sync::atomic::{AtomicBool, AtomicU64, compiler_fence};
use std::sync::{LazyLock, Once};

use parking_lot::{Mutex, MutexGuard};
use rustix::thread::{MembarrierCommand, membarrier, membarrier_query};

pub use self::thread_id::current_thread;
pub(crate) use self::thread_id::rest;
use self::thread_id::{THREAD_IDS, ThreadId};

/// After a barrier this many entries take the mutex, so that the barrier's microseconds are a small part of the total.
const ENTRIES_TO_LOCK: u32 = 2048;

static HAS_MEMBARRIER: LazyLock<bool> =
    LazyLock::new(|| membarrier_query().contains_command(MembarrierCommand::PrivateExpedited));

/// Prepares the process for the barrier that revokes a bias. The first call takes some milliseconds, unless the
/// process has only one thread.
pub fn register_for_barriers() {
    static REGISTERED: Once = Once::new();
    REGISTERED.call_once(|| _ = membarrier(MembarrierCommand::RegisterPrivateExpedited));
}

/// Gives one thread at a time the use of a `T`.
#[repr(C, align(128))]
pub struct Guard<T> {
    /// A [`ThreadId`]. It changes under the mutex. Other threads read it, so nothing that changes often shares its lines.
    owner: AtomicU64,
    has_changed_hands: AtomicBool,
    _padding: [u8; 119],
    /// A flag for each thread id, since a former owner may raise and lower its flag once more, at any later time.
    is_inside: [AtomicBool; THREAD_IDS],
    mutex: Mutex<Handover>,
    leases: Mutex<()>,
    value: UnsafeCell<T>,
}

/// What keeps a thread that holds the mutex from becoming the owner.
struct Handover {
    /// Who gets the guard back when the lease ends.
    former_owner: Option<ThreadId>,
    entries_to_lock: u32,
}

// SAFETY: `with` lends the value to one thread at a time.
unsafe impl<T: Send> Sync for Guard<T> {}

impl<T> Guard<T> {
    /// Guards `value`.
    pub const fn new(value: T) -> Self {
        Self {
            owner: AtomicU64::new(ThreadId::UNCLAIMED.0),
            _padding: [0; _],
            is_inside: [const { AtomicBool::new(false) }; THREAD_IDS],
            has_changed_hands: AtomicBool::new(false),
            mutex: Mutex::new(Handover { former_owner: None, entries_to_lock: 0 }),
            leases: Mutex::new(()),
            value: UnsafeCell::new(value),
        }
    }

    /// Runs `work` on the value. `work` must not enter this guard again.
    #[inline(always)]
    pub fn with<R>(&self, work: impl FnOnce(&mut T) -> R) -> R {
        let flag = self.enter_as(current_thread()).or_else(|| self.enter_slowly());
        let _exit = Exit { guard: self, flag };
        // SAFETY: this thread is the owner with its flag raised, or holds the mutex with no owner.
        work(unsafe { &mut *self.value.get() })
    }

    /// Lets any thread in without a lock, until [`distrust_threads`](Self::distrust_threads).
    ///
    /// # Safety
    /// Until then, no two threads use the guard at once, and each use happens after the last.
    pub unsafe fn trust_all_threads(&self) {
        let _handover = self.mutex.lock();
        if *HAS_MEMBARRIER && !self.is_shared() {
            self.owner.store(ThreadId::ANY_THREAD.0, Relaxed);
        }
    }

    /// Makes it safe again for several threads to come at once.
    pub fn distrust_threads(&self) {
        let mut handover = self.mutex.lock();
        handover.former_owner = handover.former_owner.and(Some(ThreadId::LOCKING));
        self.has_changed_hands.store(true, Relaxed);
        self.revoke_bias();
    }

    /// Makes every use take the mutex until the lease is dropped. Leases take turns.
    pub fn lease(&self) -> Lease<'_, T> {
        self.begin_lease(self.leases.lock())
    }

    /// As [`lease`](Self::lease), unless another lease lasts.
    pub(crate) fn try_lease(&self) -> Option<Lease<'_, T>> {
        self.leases.try_lock().map(|turn| self.begin_lease(turn))
    }

    fn begin_lease<'a>(&'a self, turn: MutexGuard<'a, ()>) -> Lease<'a, T> {
        let mut handover = self.mutex.lock();
        handover.former_owner = Some(self.owner());
        self.revoke_bias();
        Lease { guard: self, _turn: turn }
    }

    /// Whether more than one thread may be using the guard: during a lease, and for good once it has changed hands.
    #[inline]
    pub fn is_shared(&self) -> bool {
        self.has_changed_hands.load(Relaxed) || self.owner() == ThreadId::LOCKING
    }

    /// Whether any thread has entered, other than by a lease.
    pub(crate) fn is_claimed(&self) -> bool {
        self.owner() != ThreadId::UNCLAIMED
    }

    /// Whether the calling thread is the owner.
    #[inline]
    pub(crate) fn is_ours(&self) -> bool {
        self.owner().thread() == current_thread()
    }

    pub(crate) fn owning_thread(&self) -> Option<usize> {
        Some(self.owner()).filter(|it| it.number() != 0).map(ThreadId::thread)
    }

    /// Whether the guard has an owner that is using it. The answer may be out of date at once.
    pub(crate) fn is_owner_inside(&self) -> bool {
        self.is_inside[self.owner().number()].load(Relaxed)
    }

    #[inline(always)]
    fn owner(&self) -> ThreadId {
        ThreadId(self.owner.load(Relaxed))
    }

    /// If `thread` is the owner, returns its flag, raised.
    #[inline(always)]
    fn enter_as(&self, thread: usize) -> Option<&AtomicBool> {
        let owner = Some(self.owner()).filter(|owner| owner.thread() == thread)?;
        let flag = &self.is_inside[owner.number()];
        assert!(!flag.load(Relaxed), "a guard was entered from inside itself");
        flag.store(true, Relaxed);
        // The barrier in `revoke_bias` makes this a full fence whenever it matters.
        compiler_fence(SeqCst);
        if self.owner.load(Acquire) == owner.0 {
            return Some(flag);
        }
        flag.store(false, Release);
        None
    }

    /// Returns this thread's flag, raised, or else keeps the mutex.
    #[cold]
    fn enter_slowly(&self) -> Option<&AtomicBool> {
        let admitted = [ThreadId::ANY_THREAD.thread(), current_thread()];
        let mut handover = loop {
            if let Some(flag) = admitted.into_iter().find_map(|thread| self.enter_as(thread)) {
                return Some(flag);
            }
            let handover = self.mutex.lock();
            // A lease may have ended while this thread waited.
            if !admitted.contains(&self.owner().thread()) {
                break handover;
            }
        };
        if handover.former_owner.is_none()
            && let Some(flag) = self.try_to_own(&mut handover)
        {
            return Some(flag);
        }
        mem::forget(handover);
        None
    }

    /// Makes this thread the owner and returns its flag, raised. For some time after a barrier it only leaves
    /// the guard with no owner.
    fn try_to_own(&self, handover: &mut Handover) -> Option<&AtomicBool> {
        if !self.is_shared() && self.owner() != ThreadId::UNCLAIMED {
            self.has_changed_hands.store(true, Relaxed);
        }
        let took_a_barrier = self.revoke_bias();
        handover.entries_to_lock = handover.entries_to_lock.saturating_sub(1);
        if handover.entries_to_lock > 0 {
            return None;
        }
        let Some(id) = ThreadId::own().filter(|_| *HAS_MEMBARRIER && !took_a_barrier) else {
            handover.entries_to_lock = ENTRIES_TO_LOCK;
            return None;
        };
        let flag = &self.is_inside[id.number()];
        flag.store(true, Relaxed);
        self.owner.store(id.0, Relaxed);
        Some(flag)
    }

    /// Leaves the guard with no owner, and returns whether that took a barrier. The caller holds the mutex.
    fn revoke_bias(&self) -> bool {
        let owner = self.owner();
        if owner == ThreadId::LOCKING {
            return false;
        }
        self.owner.store(ThreadId::LOCKING.0, SeqCst);
        let needs_barrier = owner != ThreadId::UNCLAIMED && !owner.is_resting();
        if needs_barrier {
            membarrier(MembarrierCommand::RegisterPrivateExpedited)
                .and_then(|()| membarrier(MembarrierCommand::PrivateExpedited))
                .expect("the kernel offered this barrier before the guard got an owner");
        }
        while self.is_inside[owner.number()].load(Acquire) {
            std::thread::yield_now();
        }
        needs_barrier
    }
}

/// While it lasts, any thread may use the guard and its owner gets the bias back afterwards.
pub struct Lease<'a, T> {
    guard: &'a Guard<T>,
    _turn: MutexGuard<'a, ()>,
}

impl<T> Drop for Lease<'_, T> {
    fn drop(&mut self) {
        let mut handover = self.guard.mutex.lock();
        let former_owner = handover.former_owner.take().expect("it was set with the lease");
        self.guard.owner.store(former_owner.0, Release);
    }
}

struct Exit<'a, T> {
    guard: &'a Guard<T>,
    /// `None` if this thread holds the mutex.
    flag: Option<&'a AtomicBool>,
}

impl<T> Drop for Exit<'_, T> {
    #[inline(always)]
    fn drop(&mut self) {
        match self.flag {
            Some(flag) => flag.store(false, Release),
            // SAFETY: `enter_slowly` has locked it on this thread, and forgotten that.
            None => unsafe { self.guard.mutex.force_unlock() },
        }
    }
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
            assert!(guard.is_shared());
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
        assert!(!guard.is_shared());
    }

    #[test]
    fn threads_that_rest_pass_the_guard_round_and_no_update_is_lost() {
        let guard = Guard::new(0_u64);
        let count = || {
            for _ in 0..2000 {
                (0..50).for_each(|_| guard.with(|n| *n = std::hint::black_box(*n) + 1));
                rest(std::thread::yield_now);
            }
        };
        std::thread::scope(|scope| (0..4).for_each(|_| _ = scope.spawn(count)));
        assert_eq!(guard.with(|n| *n), 400_000);
    }

    #[test]
    fn owner_that_rests_is_succeeded_at_once_and_one_that_does_not_after_a_while() {
        let guard = Guard::new(());
        let entries_to_own = || {
            let is_ours = |_: &u32| guard.with(|()| guard.owner().thread() == current_thread());
            (1..=2 * ENTRIES_TO_LOCK).find(is_ours)
        };
        let turn = std::sync::Barrier::new(2);
        assert_eq!(entries_to_own(), Some(1));
        let [theirs, ours] = std::thread::scope(|scope| {
            // It outlives our turn, or a thread of another test might inherit its thread id, and rest.
            let other = scope.spawn(|| {
                turn.wait();
                let entries = entries_to_own();
                (0..2).for_each(|_| _ = turn.wait());
                entries
            });
            rest(|| (0..2).for_each(|_| _ = turn.wait()));
            let ours = entries_to_own();
            turn.wait();
            [other.join().unwrap(), ours]
        });
        assert_eq!([theirs, ours], [Some(1), Some(ENTRIES_TO_LOCK + 1)]);
    }

    #[test]
    fn one_thread_never_locks() {
        let guard = Guard::new(());
        (0..3).for_each(|_| guard.with(|()| ()));
        assert!(!guard.is_shared());
    }

    #[test]
    #[should_panic = "entered from inside itself"]
    fn entering_twice_is_caught() {
        let guard = Guard::new(());
        guard.with(|()| guard.with(|()| ()));
    }
}
