//! Which processes may read and write this one's memory under the Yama security module.
//!
//! Yama lets only a process's ancestors trace it. The process may name one exception with `PR_SET_PTRACER`,
//! and the descendants of that process may then trace it too. Cross-memory attach between the ranks of a host
//! needs such an exception.

use rustix::process::Pid;

/// This process's exception to Yama's rule. Dropping it takes the exception back.
#[derive(Default)]
pub struct PtraceException {
    ancestor: Option<Pid>,
    /// Until weft sets an exception, one that the program has set itself is left alone.
    has_been_set: bool,
}

impl PtraceException {
    /// Lets the descendants of `ancestor` trace this process. With `None`, nothing changes.
    pub fn admit(ancestor: Option<Pid>) -> Self {
        let mut exception = Self { ancestor, has_been_set: false };
        if ancestor.is_some() {
            exception.restore();
        }
        exception
    }

    /// Sets the exception again. Call this after a network library has started, since UCX lets every process
    /// trace this one.
    pub fn restore(&mut self) {
        self.has_been_set = true;
        set_exception(self.ancestor);
    }
}

impl Drop for PtraceException {
    fn drop(&mut self) {
        if self.has_been_set {
            set_exception(None);
        }
    }
}

/// Without Yama the call fails, harmlessly.
fn set_exception(ancestor: Option<Pid>) {
    let (pid, unused) = (Pid::as_raw(ancestor) as libc::c_ulong, 0 as libc::c_ulong);
    // SAFETY: the call takes plain numbers.
    unsafe { libc::prctl(libc::PR_SET_PTRACER, pid, unused, unused, unused) };
}
