//! The name of the call that a thread is in, which error messages and the monitor's reports give.
//! The profile's hook is called from here too.

use std::cell::Cell;
use std::ptr;
use std::sync::atomic::Ordering::Relaxed;
use std::sync::atomic::{AtomicPtr, AtomicUsize};

use weft_core::current_thread;

use crate::Runtime;

thread_local! {
    static OWN_CALL: Cell<Option<&'static str>> = const { Cell::new(None) };
}

/// One thread, the *favourite*, keeps the name of its call in a plain static. In a shared library
/// that takes one store, whereas a thread-local variable must first be looked up.
static FAVOURITE: AtomicUsize = AtomicUsize::new(0);
static FAVOURITES_CALL: AtomicPtr<&'static str> = AtomicPtr::new(ptr::null_mut());

/// Makes this thread the favourite, so that it can [`begin_quickly`].
pub fn favour_this_thread() {
    FAVOURITE.store(current_thread(), Relaxed);
}

/// Has every later call take the way of [`named`].
pub fn favour_no_thread() {
    FAVOURITE.store(0, Relaxed);
}

/// Says that this thread begins the call `name`. If the thread is not the favourite this returns
/// false, and the caller must use [`named`] instead.
#[inline(always)]
pub fn begin_quickly(name: &'static &'static str) -> bool {
    let is_favourite = FAVOURITE.load(Relaxed) == current_thread();
    if is_favourite {
        FAVOURITES_CALL.store(ptr::from_ref(name).cast_mut(), Relaxed);
    }
    is_favourite
}

/// Runs `body` as the call `name`.
#[inline(always)]
pub fn named<T>(name: &'static str, body: impl FnOnce() -> T) -> T {
    let outer = OWN_CALL.replace(Some(name));
    let outcome = body();
    OWN_CALL.set(outer);
    outcome
}

/// The call that this thread is in.
pub fn current() -> &'static str {
    // SAFETY: the pointer is null, or was made from a `'static` reference.
    let favourites = || unsafe { FAVOURITES_CALL.load(Relaxed).as_ref() }.copied();
    OWN_CALL.get().or_else(favourites).unwrap_or("a call")
}

impl Runtime {
    /// Runs `body` as the program's call `name`: names it, records it if a setting asks, and
    /// delivers its log events.
    #[inline(always)]
    pub fn call<T>(&self, name: &'static str, body: impl FnOnce() -> T) -> T {
        if self.hooks.recorder.is_some() {
            self.record_begin(name);
        }
        let outcome = named(name, body);
        if self.hooks.recorder.is_some() {
            self.record_end();
        }
        weft_log::deliver();
        outcome
    }

    /// Whether every call must go through [`call`](Self::call).
    pub fn needs_every_call(&self) -> bool {
        self.hooks.recorder.is_some() || self.settings().check
    }

    /// Counts `bytes` for the call that this thread is in.
    #[inline(always)]
    pub fn count_bytes(&self, bytes: impl FnOnce() -> usize) {
        if self.hooks.recorder.is_some() {
            self.record_bytes(bytes());
        }
    }

    #[cold]
    #[inline(never)]
    fn record_begin(&self, name: &'static str) {
        self.hooks.recorder.iter().for_each(|recorder| recorder.begin(name));
    }

    #[cold]
    #[inline(never)]
    fn record_bytes(&self, bytes: usize) {
        self.hooks.recorder.iter().for_each(|recorder| recorder.count_bytes(bytes));
    }

    #[cold]
    #[inline(never)]
    fn record_end(&self) {
        self.hooks.recorder.iter().for_each(|recorder| recorder.end());
    }
}
