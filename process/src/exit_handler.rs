//! Exit handlers that are told the exit status.

use std::ffi::{c_int, c_void};

struct Handler {
    pid: u32,
    run: Box<dyn FnOnce(c_int) + Send>,
}

unsafe extern "C" {
    fn on_exit(handler: extern "C" fn(c_int, *mut c_void), argument: *mut c_void) -> c_int;
}

/// Has `run` called with the exit status when this process calls `exit`, but not when a forked child does.
/// The handler added last runs first. Returns false if there is no memory for the handler.
pub fn add_exit_handler(run: impl FnOnce(c_int) + Send + 'static) -> bool {
    let handler = Box::new(Handler { pid: std::process::id(), run: Box::new(run) });
    // SAFETY: `call` has the signature that `on_exit` asks for, and lives as long as we do.
    unsafe { on_exit(call, Box::into_raw(handler).cast()) == 0 }
}

extern "C" fn call(status: c_int, handler: *mut c_void) {
    // SAFETY: it was boxed for this call, which is made once.
    let Handler { pid, run } = *unsafe { Box::<Handler>::from_raw(handler.cast()) };
    if pid == std::process::id() {
        run(status);
    }
}
