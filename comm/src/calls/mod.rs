//! Which of the program's calls a thread is in, and on request, a record of them all.

mod profile;
mod record;
mod trace;

use std::cell::Cell;
use std::ptr;
use std::sync::atomic::AtomicPtr;
use std::sync::atomic::Ordering::Relaxed;

pub(crate) use self::record::Recorder;
use crate::Runtime;

thread_local! {
    static OWN_CALL: Cell<Option<&'static str>> = const { Cell::new(None) };
}

static SOLE_CALL: AtomicPtr<&'static str> = AtomicPtr::new(ptr::null_mut());

/// Says that the one thread that makes calls begins `name`. In a shared library this is one store,
/// where [`Runtime::call`] would have to look for the thread's variable.
#[inline(always)]
pub fn begin_alone(name: &'static &'static str) {
    SOLE_CALL.store(ptr::from_ref(name).cast_mut(), Relaxed);
}

/// The call that this thread is in.
pub fn current() -> &'static str {
    // SAFETY: it is null, or was a reference that lasts for ever.
    let sole = || unsafe { SOLE_CALL.load(Relaxed).as_ref() }.copied();
    OWN_CALL.get().or_else(sole).unwrap_or("a call")
}

impl Runtime {
    /// Runs `body` as the program's call `name`.
    #[inline(always)]
    pub fn call<T>(&self, name: &'static str, body: impl FnOnce() -> T) -> T {
        let outer = OWN_CALL.replace(Some(name));
        if let Some(recorder) = &self.recorder {
            recorder.begin(name);
        }
        let outcome = body();
        if let Some(recorder) = &self.recorder {
            recorder.end();
        }
        OWN_CALL.set(outer);
        outcome
    }

    /// Whether every call must go through [`call`](Self::call), even if only one thread makes any.
    pub fn needs_every_call(&self) -> bool {
        self.recorder.is_some() || self.settings().check
    }

    /// Counts `bytes` for the call that this thread is in.
    #[inline(always)]
    pub(crate) fn count_bytes(&self, bytes: impl FnOnce() -> usize) {
        if let Some(recorder) = &self.recorder {
            recorder.count_bytes(bytes());
        }
    }
}
