//! Finds the fastest protocol for long messages within a host, by timing real ones.
//!
//! The best protocol differs between CPUs, between sizes, and with whether the worker is sending at the same time.
//! For each such case, a *contest* gives every protocol a short run of messages. The winner is then used for an
//! interval, which grows each time that the same protocol wins again.
//!
//! The tuner does not time the eager prefix. Its runs are too short to warm the transport's ring, so they would make
//! the prefix look slow.

use super::select::Protocol;

const PROTOCOLS: [Protocol; 4] =
    [Protocol::Get, Protocol::Split, Protocol::Pipeline, Protocol::UncachedPipeline];
/// The first message of a run pays for cold caches and page faults, so only the run's best time counts.
const RUN_MESSAGES: u32 = 3;
/// A run ends early if it is this many times slower than the last winner, which cold caches do not explain.
const HOPELESS_RATIO: f32 = 2.0;
const FIRST_INTERVAL_MESSAGES: u32 = 32;
const LONGEST_INTERVAL_MESSAGES: u32 = 2048;

/// A message that is being timed.
pub struct Trial {
    case: usize,
    protocol: Protocol,
    len: usize,
    started_ns: u64,
}

#[derive(Default)]
pub struct Tuner {
    /// There are few: at most two for each power of two.
    cases: Vec<Case>,
    last_finish_ns: u64,
}

struct Case {
    log2_len: u32,
    is_sending_too: bool,
    /// The first few of `PROTOCOLS`: those that suit its shortest message.
    protocols: &'static [Protocol],
    phase: Phase,
    open_trials: u32,
    /// 0 until the case has had a contest.
    interval_messages: u32,
    best_ns_per_byte: [f32; PROTOCOLS.len()],
    winner: Protocol,
}

#[derive(Clone, Copy)]
enum Phase {
    /// The last winner has the first turn.
    Contest {
        turn: usize,
        messages: u32,
    },
    Interval {
        messages_left: u32,
    },
}

impl Tuner {
    pub fn choose(
        &mut self,
        len: usize,
        is_sending_too: bool,
        outgrows_caches: impl FnOnce(usize) -> bool,
        now_ns: impl FnOnce() -> u64,
    ) -> (Protocol, Option<Trial>) {
        let index = self.case_for(len.ilog2(), is_sending_too, outgrows_caches);
        let case = &mut self.cases[index];
        match case.next_contestant() {
            Some(protocol) => {
                (protocol, Some(Trial { case: index, protocol, len, started_ns: now_ns() }))
            }
            None => (case.winner, None),
        }
    }

    /// Whether the next such message is sure to take the cached pipeline.
    pub fn favours_pipeline(&self, len: usize, is_sending_too: bool) -> bool {
        self.find_favouring_pipeline(len, is_sending_too).is_some()
    }

    /// Counts a message that took the pipeline unasked, with a prefix, so that the pipeline's interval still ends.
    pub fn count_untimed(&mut self, len: usize, is_sending_too: bool) {
        if let Some(index) = self.find_favouring_pipeline(len, is_sending_too) {
            self.cases[index].next_contestant();
        }
    }

    pub fn record(&mut self, trial: Trial, now_ns: u64) {
        // Time spent queuing behind another message does not count for this message.
        let started_ns = trial.started_ns.max(std::mem::replace(&mut self.last_finish_ns, now_ns));
        let case = &mut self.cases[trial.case];
        case.open_trials -= 1;
        let best = &mut case.best_ns_per_byte[trial.protocol as usize];
        *best = best.min((now_ns - started_ns) as f32 / trial.len as f32);
    }

    fn find(&self, log2_len: u32, is_sending_too: bool) -> Option<usize> {
        let is_it = |it: &Case| (it.log2_len, it.is_sending_too) == (log2_len, is_sending_too);
        self.cases.iter().position(is_it)
    }

    fn find_favouring_pipeline(&self, len: usize, is_sending_too: bool) -> Option<usize> {
        self.find(len.ilog2(), is_sending_too).filter(|&index| {
            let Case { winner, phase, .. } = self.cases[index];
            winner == Protocol::Pipeline && matches!(phase, Phase::Interval { messages_left: 1.. })
        })
    }

    /// A new case begins with an interval of its nearest neighbour's winner, since a few messages would not
    /// repay a contest.
    fn case_for(
        &mut self,
        log2_len: u32,
        is_sending_too: bool,
        outgrows_caches: impl FnOnce(usize) -> bool,
    ) -> usize {
        if let Some(index) = self.find(log2_len, is_sending_too) {
            return index;
        }
        let [cached @ .., _uncached] = &PROTOCOLS;
        let protocols: &[Protocol] =
            if outgrows_caches(1 << log2_len) { &PROTOCOLS } else { cached };
        let is_a_guide =
            |it: &&Case| it.is_sending_too == is_sending_too && it.interval_messages > 0;
        let nearest =
            self.cases.iter().filter(is_a_guide).min_by_key(|it| it.log2_len.abs_diff(log2_len));
        let winner = nearest
            .map(|it| it.winner)
            .filter(|it| protocols.contains(it))
            .unwrap_or(Protocol::Pipeline);
        let messages_left = if nearest.is_some() { FIRST_INTERVAL_MESSAGES } else { 0 };
        self.cases.push(Case {
            log2_len,
            is_sending_too,
            protocols,
            phase: Phase::Interval { messages_left },
            open_trials: 0,
            interval_messages: 0,
            best_ns_per_byte: [f32::INFINITY; PROTOCOLS.len()],
            winner,
        });
        self.cases.len() - 1
    }
}

impl Case {
    /// The protocol to time next, if a contest is on.
    fn next_contestant(&mut self) -> Option<Protocol> {
        loop {
            match self.phase {
                Phase::Interval { messages_left: 0 } => {
                    self.best_ns_per_byte.fill(f32::INFINITY);
                    self.phase = Phase::Contest { turn: 0, messages: 0 };
                }
                Phase::Interval { messages_left } => {
                    self.phase = Phase::Interval { messages_left: messages_left - 1 };
                    return None;
                }
                Phase::Contest { turn, .. } if turn == self.protocols.len() => {
                    match self.open_trials {
                        0 => self.judge(),
                        _ => return None,
                    }
                }
                Phase::Contest { turn, messages } => {
                    let protocol =
                        self.protocols[(self.winner as usize + turn) % self.protocols.len()];
                    if messages < RUN_MESSAGES && !self.is_hopeless(protocol) {
                        self.phase = Phase::Contest { turn, messages: messages + 1 };
                        self.open_trials += 1;
                        return Some(protocol);
                    }
                    self.phase = Phase::Contest { turn: turn + 1, messages: 0 };
                }
            }
        }
    }

    fn cost(&self, protocol: Protocol) -> f32 {
        self.best_ns_per_byte[protocol as usize]
    }

    /// The cached pipeline is never hopeless, since a peer's first fragment may have to map the ring.
    fn is_hopeless(&self, protocol: Protocol) -> bool {
        let cost = self.cost(protocol);
        protocol != Protocol::Pipeline
            && cost.is_finite()
            && cost > HOPELESS_RATIO * self.cost(self.winner)
    }

    fn judge(&mut self) {
        let winner =
            self.protocols.iter().copied().min_by(|&a, &b| self.cost(a).total_cmp(&self.cost(b)));
        let winner = winner.expect("there are protocols");
        let earned = if winner == self.winner { 4 * self.interval_messages } else { 0 };
        self.interval_messages = earned.clamp(FIRST_INTERVAL_MESSAGES, LONGEST_INTERVAL_MESSAGES);
        self.phase = Phase::Interval { messages_left: self.interval_messages };
        self.winner = winner;
        weft_log::debug!(
            "timed long messages winner={winner:?} ns_per_byte={:?}",
            self.best_ns_per_byte
        );
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    const OUTGROWING_BYTES: usize = 1 << 26;

    /// How many of `messages` take each of the first `N` protocols, if a byte takes `ns_per_byte` that protocol.
    fn protocols_taken<const N: usize>(
        tuner: &mut Tuner,
        len: usize,
        messages: u32,
        ns_per_byte: [u64; N],
    ) -> [u32; N] {
        let mut taken = [0; N];
        for _ in 0..messages {
            let started_ns = tuner.last_finish_ns;
            let (protocol, trial) =
                tuner.choose(len, false, |it| it >= OUTGROWING_BYTES, || started_ns);
            taken[protocol as usize] += 1;
            if let Some(trial) = trial {
                tuner.record(trial, started_ns + ns_per_byte[protocol as usize] * len as u64);
            }
        }
        taken
    }

    #[test]
    fn fastest_protocol_wins_and_a_hopeless_one_is_tried_once() {
        assert_eq!(protocols_taken(&mut Tuner::default(), 1 << 20, 30, [9, 3, 4]), [1, 26, 3]);
    }

    #[test]
    fn uncached_reading_is_kept_only_where_it_wins() {
        assert_eq!(
            protocols_taken(&mut Tuner::default(), OUTGROWING_BYTES, 30, [5, 5, 4, 3]),
            [3, 3, 3, 21]
        );
        assert_eq!(
            protocols_taken(&mut Tuner::default(), OUTGROWING_BYTES, 30, [5, 5, 3, 4]),
            [3, 3, 21, 3]
        );
    }

    #[test]
    fn message_that_fits_the_caches_is_never_read_past_them() {
        let mut tuner = Tuner::default();
        protocols_taken(&mut tuner, OUTGROWING_BYTES, 30, [5, 5, 4, 3]);
        assert_eq!(
            protocols_taken(&mut tuner, OUTGROWING_BYTES - 1, 60, [5, 5, 4, 3]),
            [3, 3, 54, 0]
        );
    }

    #[test]
    fn contest_is_judged_only_once_its_trials_have_ended() {
        let mut tuner = Tuner::default();
        let chosen = Vec::from_iter((0..20).map(|_| tuner.choose(1 << 20, false, |_| false, || 0)));
        for trial in chosen.into_iter().filter_map(|(_, trial)| trial) {
            let now_ns =
                tuner.last_finish_ns + if trial.protocol == Protocol::Split { 30 } else { 40 };
            tuner.record(trial, now_ns);
        }
        assert_eq!(tuner.choose(1 << 20, false, |_| false, || 0).0, Protocol::Split);
    }

    #[test]
    fn prefixes_use_up_the_interval_of_the_pipeline() {
        let (mut tuner, len) = (Tuner::default(), 1 << 20);
        protocols_taken(&mut tuner, len, 3 * RUN_MESSAGES + 1, [5, 4, 3]);
        let invited = (0..LONGEST_INTERVAL_MESSAGES).take_while(|_| {
            let is_favoured = tuner.favours_pipeline(len, false);
            tuner.count_untimed(len, false);
            is_favoured
        });
        assert_eq!(invited.count() as u32, FIRST_INTERVAL_MESSAGES - 1);
    }

    #[test]
    fn new_size_follows_its_neighbour_until_it_has_had_a_contest() {
        let mut tuner = Tuner::default();
        protocols_taken(&mut tuner, 1 << 17, 10, [3, 4, 5]);
        assert_eq!(
            protocols_taken(&mut tuner, 1 << 24, FIRST_INTERVAL_MESSAGES, [5, 4, 3]),
            [32, 0, 0]
        );
        assert_eq!(protocols_taken(&mut tuner, 1 << 24, 30, [5, 4, 3]), [3, 3, 24]);
    }
}
