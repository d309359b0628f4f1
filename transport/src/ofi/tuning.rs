//! The libfabric settings that weft applies by itself, unless the user has set the same variable.

use std::env;
use std::ffi::{CString, c_char};
use std::sync::atomic::AtomicPtr;
use std::sync::atomic::Ordering::SeqCst;
use std::sync::{Mutex, PoisonError};

use crate::network::{devices, locked};

/// A variable's name and its value.
pub type Tuning = (&'static str, &'static str);

/// Makes all rxm connections share one receive queue. Otherwise, when rxm closes a connection that holds an
/// unread packet, it posts that buffer again on the queue that it has just freed, and crashes.
pub const SHARED_RECEIVES: Tuning = ("FI_OFI_RXM_USE_SRX", "1");

/// rxm registers its buffers of 16 KiB in pools of 1,024.
pub const POOL_BYTES: usize = 17 << 20;
/// One pool for sends, one for receives, and weft's slots.
const LEAST_LOCKED_BYTES: usize = 40 << 20;
/// With its default length, the shared receive queue fills four more pools.
const USUAL_LOCKED_BYTES: usize = LEAST_LOCKED_BYTES + 4 * POOL_BYTES;
const SHORT_QUEUE: Tuning = ("FI_OFI_RXM_MSG_RX_SIZE", "512");

/// The queue is shortened under a low limit on locked memory, and on soft-RoCE, which is slow to register
/// memory.
fn has_short_queue() -> bool {
    devices::has_soft_roce() || locked::limit().is_some_and(|limit| limit < 2 * USUAL_LOCKED_BYTES)
}

/// How much locked memory to leave to libfabric on an RDMA device.
pub fn own_locked_bytes() -> usize {
    if has_short_queue() { LEAST_LOCKED_BYTES } else { USUAL_LOCKED_BYTES }
}

/// The settings that libfabric reads in its first call.
pub fn at_load() -> Vec<Tuning> {
    // Close a connection when its address is removed. Only then is it sure not to touch a lost peer's
    // buffers.
    let mut wanted = vec![("FI_AV_REMOVE_CLEANUP", "1")];
    if devices::has_soft_roce() {
        // The verbs provider sizes its queue for 256 peers or more, which this device refuses.
        wanted.push(("FI_UNIVERSE_SIZE", "16"));
    }
    wanted.extend(has_short_queue().then_some(SHORT_QUEUE));
    wanted
}

/// Whether the user has switched off what `tuning` would switch on.
pub fn user_forbids((name, _): Tuning) -> bool {
    env::var(name).is_ok_and(|it| ["0", "false", "no", "off"].contains(&&*it.to_lowercase()))
}

unsafe extern "C" {
    static environ: AtomicPtr<*const c_char>;
}

/// Runs `work` with `tunings` in the environment, which is the only way to pass them to libfabric.
///
/// `setenv` may free the list that another thread of the program is reading. So `environ` is pointed at a
/// longer copy of the list instead, and that copy is never freed.
pub fn applying<T>(tunings: &[Tuning], work: impl FnOnce() -> T) -> T {
    static TURN: Mutex<()> = Mutex::new(());
    let _turn = TURN.lock().unwrap_or_else(PoisonError::into_inner);
    let unset = tunings.iter().filter(|(name, _)| env::var_os(name).is_none());
    let entry = |(name, value): &Tuning| {
        weft_log::info!("using {name}={value}");
        CString::new(format!("{name}={value}")).expect("it has no NUL").into_raw().cast_const()
    };
    let mut list = Vec::from_iter(unset.map(entry));
    // SAFETY: libc's `environ` is one aligned pointer, which is null or leads to a list that ends in null.
    let (current, before) = unsafe {
        let before = environ.load(SeqCst);
        let entries = (0..).map_while(|at| before.as_ref().map(|_| *before.add(at)));
        list.extend(entries.take_while(|entry| !entry.is_null()));
        (&environ, before)
    };
    list.push(std::ptr::null());
    let ours = list.leak().as_mut_ptr();
    current.store(ours, SeqCst);
    let outcome = work();
    // If a library has added a variable meanwhile, libc has made a new list, and may have freed the old.
    _ = current.compare_exchange(ours, before, SeqCst, SeqCst);
    outcome
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn a_tuning_lasts_only_for_the_work_and_yields_to_the_user() {
        let read = || ["FI_A_TUNING", "PATH"].map(env::var_os);
        let before = read();
        let during = applying(&[("FI_A_TUNING", "1"), ("PATH", "ours")], read);
        assert_eq!(during, [Some("1".into()), before[1].clone()]);
        assert_eq!(read(), before);
    }
}
