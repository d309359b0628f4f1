//! How a function says that it has begun, for reports, checks and the profile.

use std::ffi::c_int;
use std::sync::atomic::AtomicBool;
use std::sync::atomic::Ordering::Relaxed;

use crate::objects::process;

static ARE_OBSERVED: AtomicBool = AtomicBool::new(false);

/// Has every later call go through [`observe`].
pub fn observe_all() {
    ARE_OBSERVED.store(true, Relaxed);
}

/// Returns false if the function must go through [`observe`] instead.
#[inline(always)]
pub fn begin_plainly(name: &'static &'static str) -> bool {
    let is_plain = !ARE_OBSERVED.load(Relaxed);
    if is_plain {
        weft_comm::calls::begin_alone(name);
    }
    is_plain
}

/// Runs `entry`, which is that of the function `name`.
#[inline(never)]
pub fn observe(name: &'static str, entry: &dyn Fn() -> c_int) -> c_int {
    process::joined().map_or_else(entry, |process| process.runtime().call(name, entry))
}
