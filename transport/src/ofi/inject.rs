//! Decides which peer a failed `fi_inject` was for, since libfabric does not say.
//!
//! Nearly always a peer has died, and that loss is noticed by other means a little earlier or later. The
//! other peers are then unaffected. If no loss is noticed, a packet is missing on a live link, and it could
//! be any link.

use std::time::{Duration, Instant};

use super::library::Errno;

/// Time is counted in rounds of at least this length, so that a long computation outside MPI counts as one
/// round.
const ROUND: Duration = Duration::from_secs(3);
/// How many rounds a failure waits for a loss that explains it. A silent host is noticed after 20 to 30
/// seconds.
const ROUNDS_BEFORE_LOSS: u8 = 15;
/// For how many rounds a closed link explains later failures. The provider fails a link's packets as it
/// closes it.
const ROUNDS_AFTER_LOSS: u8 = 3;

#[derive(Default)]
pub struct FailedInjects(Option<Countdown>);

struct Countdown {
    /// The failure that is waiting for a loss to explain it. `None` after a loss, which explains the failures
    /// that follow.
    cause: Option<Errno>,
    rounds_left: u8,
    round_end: Instant,
}

impl FailedInjects {
    pub fn note_failure(&mut self, cause: Errno, now: Instant) {
        let rounds_left = ROUNDS_BEFORE_LOSS;
        self.0.get_or_insert(Countdown { cause: Some(cause), rounds_left, round_end: now + ROUND });
    }

    pub fn note_closed_link(&mut self, now: Instant) {
        self.0 =
            Some(Countdown { cause: None, rounds_left: ROUNDS_AFTER_LOSS, round_end: now + ROUND });
    }

    /// Returns, once, the cause of a failure that no loss has explained in time.
    #[inline]
    pub fn overdue(&mut self, now: impl FnOnce() -> Instant) -> Option<Errno> {
        let (wait, now) = (self.0.as_mut()?, now());
        if now >= wait.round_end {
            (wait.rounds_left, wait.round_end) = (wait.rounds_left - 1, now + ROUND);
        }
        self.0.take_if(|wait| wait.rounds_left == 0)?.cause
    }
}

#[cfg(test)]
mod tests {
    use weft_libfabric_sys as sys;
    use weft_settings::Settings;

    use super::super::Ofi;
    use super::super::endpoint::CompletionError;
    use super::*;
    use crate::Transport;

    const CAUSE: Errno = Errno(sys::FI_EHOSTUNREACH);

    /// Advances the clock by an hour `rounds` times, and counts the failures that become overdue.
    fn count_overdue(injects: &mut FailedInjects, now: &mut Instant, rounds: u8) -> usize {
        let look = |_| {
            *now += Duration::from_secs(3600);
            injects.overdue(|| *now)
        };
        (0..rounds).filter_map(look).count()
    }

    #[test]
    fn a_failure_is_overdue_only_if_no_loss_is_near_it() {
        let (injects, now) = (&mut FailedInjects::default(), &mut Instant::now());
        injects.note_failure(CAUSE, *now);
        assert_eq!(count_overdue(injects, now, ROUNDS_BEFORE_LOSS - 1), 0);
        injects.note_closed_link(*now);
        assert_eq!(count_overdue(injects, now, 1), 0);
        injects.note_failure(CAUSE, *now);
        assert_eq!(count_overdue(injects, now, 100), 0);
        injects.note_failure(CAUSE, *now);
        assert_eq!(count_overdue(injects, now, 100), 1);
    }

    #[test]
    fn a_failed_inject_to_a_dead_peer_spares_the_others() {
        let settings = Settings { device: Some("lo".into()), ..Settings::default() };
        let [mut ofi, dead, sound] =
            [(); 3].map(|()| Ofi::start(&settings, &Default::default()).unwrap());
        ofi.connect(1, 0, &dead.address()).unwrap();
        ofi.connect(2, 0, &sound.address()).unwrap();
        let failure = || CompletionError { context: std::ptr::null_mut(), cause: CAUSE };
        ofi.fail(failure());
        ofi.abandon(1);
        ofi.fail(failure());
        assert_eq!(count_overdue(&mut ofi.failed_injects, &mut Instant::now(), 100), 0);
        let lost = ofi.connections.iter().filter(|(_, it)| it.loss.is_some());
        assert_eq!(Vec::from_iter(lost.map(|(_, it)| it.peer)), [1]);
    }
}
