//! The signals that a launcher or a proxy catches on behalf of its job.

use libc::{SIGHUP, SIGINT, SIGQUIT, SIGTERM, SIGUSR1, SIGUSR2};
use weft_process::signals::action_of;

/// The signals that are passed to the ranks and end the job.
pub(crate) const ENDING: [i32; 4] = [SIGHUP, SIGINT, SIGQUIT, SIGTERM];

/// The signals that a launcher or a proxy must catch.
pub(crate) fn caught() -> impl Iterator<Item = i32> {
    // Under `nohup` SIGHUP is not caught. It then stays ignored here, and the ranks ignore it too.
    let ending =
        ENDING.into_iter().filter(|&signal| signal != SIGHUP || action_of(signal) != libc::SIG_IGN);
    ending.chain([SIGUSR1, SIGUSR2])
}
