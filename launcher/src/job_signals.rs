//! The signals that a launcher or a proxy catches on behalf of its job.

use libc::{SIGHUP, SIGINT, SIGQUIT, SIGTERM, SIGUSR1, SIGUSR2};
use weft_process::signals::action_of;

/// These are passed to the ranks, and end the job.
pub(crate) const ENDING: [i32; 4] = [SIGHUP, SIGINT, SIGQUIT, SIGTERM];

/// The signals that must not take a launcher or a proxy by surprise.
pub(crate) fn caught() -> impl Iterator<Item = i32> {
    // `nohup` has its way: a signal that stays ignored here is ignored by the ranks too.
    let ending =
        ENDING.into_iter().filter(|&signal| signal != SIGHUP || action_of(signal) != libc::SIG_IGN);
    ending.chain([SIGUSR1, SIGUSR2])
}
