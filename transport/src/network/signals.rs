//! Keeps the network libraries from taking over the program's signals.

use std::ffi::c_int;
use std::{mem, ptr};

/// Undoes what `work` does to `signals`, and with `stack`, to the signal stack. Preventing it would
/// take `setenv`, which is unsafe among threads and would reach the program's children.
pub fn keeping<T>(
    signals: impl IntoIterator<Item = c_int>,
    stack: bool,
    work: impl FnOnce() -> T,
) -> T {
    // SAFETY: zeroes are valid for both structs, and only what the kernel gave us is put back.
    unsafe {
        let mut handlers: Vec<_> = signals.into_iter().map(|it| (it, mem::zeroed())).collect();
        let mut old_stack = mem::zeroed();
        for (signal, handler) in &mut handlers {
            libc::sigaction(*signal, ptr::null(), handler);
        }
        libc::sigaltstack(ptr::null(), &mut old_stack);

        let result = work();

        for (signal, handler) in &handlers {
            libc::sigaction(*signal, handler, ptr::null_mut());
        }
        if stack {
            libc::sigaltstack(&old_stack, ptr::null_mut());
        }
        result
    }
}
