//! Keeping a panic from freeing buffers that are in flight.

use super::Worker;

/// Ends the process when it is dropped, which only unwinding does.
struct AbortOnUnwind<'a>(&'a Worker);

impl Worker {
    /// Runs `work`, which is the library's own, and ends the process if it panics. Unwinding would free
    /// buffers that the engine, a peer or a NIC still uses.
    #[inline(always)]
    pub fn without_unwinding<R>(&self, work: impl FnOnce() -> R) -> R {
        let abort = AbortOnUnwind(self);
        let result = work();
        std::mem::forget(abort);
        result
    }
}

impl Drop for AbortOnUnwind<'_> {
    #[cold]
    #[inline(never)]
    fn drop(&mut self) {
        // The simulator reports its seed as it unwinds, and then nothing runs again.
        if !self.0.is_simulated {
            std::process::abort();
        }
    }
}
