//! Which processes may read and write this one's memory under the Yama security module.
//!
//! Yama admits only a process's ancestors, unless the process names another, whose descendants are
//! then admitted too. Cross-memory attach between the ranks of a host needs that.

use rustix::process::Pid;

/// This process's exception to Yama's rule. Dropping it takes the exception back.
#[derive(Default)]
pub struct PtraceException {
    ancestor: Option<Pid>,
    /// Until then, an exception that the program has made is left alone.
    has_been_set: bool,
}

impl PtraceException {
    /// Admits the descendants of `ancestor`, if there is one.
    pub fn admit(ancestor: Option<Pid>) -> Self {
        let mut exception = Self { ancestor, has_been_set: false };
        if ancestor.is_some() {
            exception.restore();
        }
        exception
    }

    /// For after a network library has started. UCX admits every process, without being asked.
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
