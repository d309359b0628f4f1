//! Finds the fastest protocol for long messages within a host, by timing real ones.
//!
//! The best protocol differs between CPUs, between sizes, and with whether the worker is sending at the same time.
//! For each such case, a *contest* gives every protocol a short run of bursts. The winner is then used for an
//! interval, which grows each time that the same protocol wins again.
//!
//! Messages that are under way at once delay each other, so they take one protocol and are timed together, as a *burst*.
//! In an exchange that time would depend on what the peer chooses, and the two could settle on different protocols, which
//! is slowest. So there the pipeline costs twice the time of this worker's copies, and a split, which needs an idle
//! sender, is not tried.
//!
//! A message with an eager prefix counts as the pipeline's.

use super::select::Protocol;

/// In the order of their declaration.
const PROTOCOLS: [Protocol; 3] = [Protocol::Get, Protocol::Split, Protocol::Pipeline];
/// The first burst of a run pays for cold caches and page faults, so only the run's best time counts.
const RUN_BURSTS: u32 = 3;
/// A stream that never pauses is timed by this many of its messages.
const LONGEST_BURST_MESSAGES: u32 = 16;
/// A run ends early if it is this many times slower than the last winner, which cold caches do not explain.
const HOPELESS_RATIO: f32 = 2.0;
/// While messages go by another protocol, receives are posted too late for an eager prefix. A pipeline that wins gets
/// its prefixes back, and then takes about this part of the time of its trial.
const PREFIX_GAIN: f32 = 0.65;
const FIRST_INTERVAL_MESSAGES: u32 = 32;
const LONGEST_INTERVAL_MESSAGES: u32 = 2048;

/// A message that is being timed.
pub struct Trial {
    case: usize,
    /// Present if only the receiver's copies are timed: how long they have taken so far.
    pub copying_ns: Option<u64>,
}

#[derive(Clone)]
struct Burst {
    protocol: Protocol,
    started_ns: u64,
    messages: u32,
    open_trials: u32,
    bytes: usize,
    copying_ns: u64,
}

#[derive(Default)]
pub struct Tuner {
    /// There are few: at most two for each power of two.
    cases: Vec<Case>,
}

#[derive(Clone)]
struct Case {
    log2_len: u32,
    is_sending_too: bool,
    has_had_prefix: bool,
    phase: Phase,
    burst: Option<Burst>,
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
        bursts: u32,
    },
    Interval {
        messages_left: u32,
    },
}

impl Tuner {
    /// Has a case that is new begin with `bytes` by the pipeline, untimed. A pipeline that lost its first contest to page
    /// faults would never run long enough to get past them.
    pub fn warm_up(&mut self, len: usize, is_sending_too: bool, bytes: usize) {
        let new = self.cases.len();
        if bytes > 0 && self.case_for(len.ilog2(), is_sending_too) == new {
            self.cases[new].winner = Protocol::Pipeline;
            self.cases[new].phase = Phase::Interval { messages_left: bytes.div_ceil(len) as u32 };
        }
    }

    pub fn choose(
        &mut self,
        len: usize,
        is_sending_too: bool,
        now_ns: impl FnOnce() -> u64,
    ) -> (Protocol, Option<Trial>) {
        let index = self.case_for(len.ilog2(), is_sending_too);
        let case = &mut self.cases[index];
        if case.burst.is_none() {
            let Some(protocol) = case.next_contestant() else { return (case.winner, None) };
            let (started_ns, messages, open_trials, bytes, copying_ns) = (now_ns(), 0, 0, 0, 0);
            case.burst =
                Some(Burst { protocol, started_ns, messages, open_trials, bytes, copying_ns });
        }
        let burst = case.burst.as_mut().expect("it has just been begun");
        if burst.messages == LONGEST_BURST_MESSAGES {
            return (burst.protocol, None);
        }
        burst.messages += 1;
        burst.open_trials += 1;
        burst.bytes += len;
        let copying_ns = (is_sending_too && burst.protocol == Protocol::Pipeline).then_some(0);
        (burst.protocol, Some(Trial { case: index, copying_ns }))
    }

    /// As [`choose`](Self::choose), for a message that has already begun the pipeline. Returns `None`, and does not
    /// count the message, if it is another protocol's turn.
    pub fn choose_pipeline(
        &mut self,
        len: usize,
        is_sending_too: bool,
        now_ns: impl FnOnce() -> u64,
    ) -> Option<Option<Trial>> {
        let index = self.case_for(len.ilog2(), is_sending_too);
        self.cases[index].has_had_prefix = true;
        let before = self.cases[index].clone();
        let (protocol, trial) = self.choose(len, is_sending_too, now_ns);
        if protocol != Protocol::Pipeline {
            self.cases[index] = before;
        }
        (protocol == Protocol::Pipeline).then_some(trial)
    }

    pub fn record(&mut self, trial: Trial, now_ns: impl FnOnce() -> u64) {
        let case = &mut self.cases[trial.case];
        let has_ended = |burst: &mut Burst| {
            burst.copying_ns += trial.copying_ns.unwrap_or(0);
            burst.open_trials -= 1;
            burst.open_trials == 0
        };
        let Some(burst) = case.burst.take_if(has_ended) else { return };
        let ns =
            trial.copying_ns.map_or_else(|| now_ns() - burst.started_ns, |_| 2 * burst.copying_ns);
        let best = &mut case.best_ns_per_byte[burst.protocol as usize];
        *best = best.min(ns as f32 / burst.bytes as f32);
    }

    /// A new case begins with an interval of its nearest neighbour's winner, since a few messages would not
    /// repay a contest.
    fn case_for(&mut self, log2_len: u32, is_sending_too: bool) -> usize {
        let is_it = |it: &Case| (it.log2_len, it.is_sending_too) == (log2_len, is_sending_too);
        if let Some(index) = self.cases.iter().position(is_it) {
            return index;
        }
        let is_a_guide =
            |it: &&Case| it.is_sending_too == is_sending_too && it.interval_messages > 0;
        let nearest =
            self.cases.iter().filter(is_a_guide).min_by_key(|it| it.log2_len.abs_diff(log2_len));
        let winner = nearest.map_or(Protocol::Pipeline, |it| it.winner);
        let messages_left = if nearest.is_some() { FIRST_INTERVAL_MESSAGES } else { 0 };
        self.cases.push(Case {
            log2_len,
            is_sending_too,
            has_had_prefix: false,
            phase: Phase::Interval { messages_left },
            burst: None,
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
                    self.phase = Phase::Contest { turn: 0, bursts: 0 };
                }
                Phase::Interval { messages_left } => {
                    self.phase = Phase::Interval { messages_left: messages_left - 1 };
                    return None;
                }
                Phase::Contest { turn, .. } if turn == PROTOCOLS.len() => self.judge(),
                Phase::Contest { turn, bursts } => {
                    let protocol = PROTOCOLS[(self.winner as usize + turn) % PROTOCOLS.len()];
                    if bursts < RUN_BURSTS && !self.is_hopeless(protocol) {
                        self.phase = Phase::Contest { turn, bursts: bursts + 1 };
                        return Some(protocol);
                    }
                    self.phase = Phase::Contest { turn: turn + 1, bursts: 0 };
                }
            }
        }
    }

    fn cost(&self, protocol: Protocol) -> f32 {
        self.best_ns_per_byte[protocol as usize]
    }

    /// The pipeline is never hopeless, since a peer's first fragment may have to map the ring.
    fn is_hopeless(&self, protocol: Protocol) -> bool {
        let cost = self.cost(protocol);
        match protocol {
            Protocol::Pipeline => false,
            Protocol::Split if self.is_sending_too => true,
            _ => cost.is_finite() && cost > HOPELESS_RATIO * self.cost(self.winner),
        }
    }

    fn judge(&mut self) {
        if self.has_had_prefix && !self.is_sending_too && self.winner != Protocol::Pipeline {
            self.best_ns_per_byte[Protocol::Pipeline as usize] *= PREFIX_GAIN;
        }
        let winner =
            PROTOCOLS.iter().copied().min_by(|&a, &b| self.cost(a).total_cmp(&self.cost(b)));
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

    /// How many of `messages` take each protocol, if a byte takes `ns_per_byte` that protocol.
    fn protocols_taken(
        tuner: &mut Tuner,
        len: usize,
        messages: u32,
        ns_per_byte: [u64; PROTOCOLS.len()],
    ) -> [u32; PROTOCOLS.len()] {
        let mut taken = [0; PROTOCOLS.len()];
        for _ in 0..messages {
            let (protocol, trial) = tuner.choose(len, false, || 0);
            taken[protocol as usize] += 1;
            if let Some(trial) = trial {
                tuner.record(trial, || ns_per_byte[protocol as usize] * len as u64);
            }
        }
        taken
    }

    #[test]
    fn fastest_protocol_wins_and_a_hopeless_one_is_tried_once() {
        assert_eq!(protocols_taken(&mut Tuner::default(), 1 << 20, 30, [9, 3, 4]), [1, 26, 3]);
    }

    #[test]
    fn pipeline_is_not_timed_while_it_warms_up() {
        let mut tuner = Tuner::default();
        tuner.warm_up(1 << 16, false, 20 << 16);
        assert_eq!(protocols_taken(&mut tuner, 1 << 16, 20, [3, 3, 20]), [0, 0, 20]);
        tuner.warm_up(1 << 16, false, 20 << 16);
        assert_eq!(protocols_taken(&mut tuner, 1 << 16, 30, [3, 3, 2]), [3, 3, 24]);
    }

    #[test]
    fn pipeline_that_has_lost_its_prefixes_wins_again_unless_it_is_far_behind() {
        for (pipeline, winner) in [(9, Protocol::Pipeline), (18, Protocol::Split)] {
            let mut tuner = Tuner::default();
            protocols_taken(&mut tuner, 1 << 16, 10, [10, 7, 100]);
            assert!(tuner.choose_pipeline(1 << 16, false, || 0).is_none());
            protocols_taken(&mut tuner, 1 << 16, FIRST_INTERVAL_MESSAGES + 10, [10, 7, pipeline]);
            assert_eq!(tuner.choose(1 << 16, false, || 0).0, winner);
        }
    }

    #[test]
    fn messages_that_end_together_are_timed_together() {
        let mut tuner = Tuner::default();
        for _ in 0..3 * RUN_BURSTS {
            let burst = Vec::from_iter((0..20).map(|_| tuner.choose(1 << 20, false, || 0)));
            let protocol = burst[0].0;
            assert!(burst.iter().all(|it| it.0 == protocol));
            for (index, trial) in burst.into_iter().filter_map(|it| it.1).enumerate() {
                // All gets are reported by one poll, but the others end one by one.
                let ends_ns = [400, 300 * index as u64 / 15, 500 * index as u64 / 15];
                tuner.record(trial, || ends_ns[protocol as usize]);
            }
        }
        assert_eq!(tuner.choose(1 << 20, false, || 0).0, Protocol::Split);
    }

    #[test]
    fn in_an_exchange_the_pipeline_is_charged_for_its_copies_and_not_for_a_slow_peer() {
        for (copying_ns, winner) in [(40, Protocol::Pipeline), (60, Protocol::Get)] {
            let mut tuner = Tuner::default();
            while let (protocol, Some(mut trial)) = tuner.choose(1 << 20, true, || 0) {
                assert_ne!(protocol, Protocol::Split);
                trial.copying_ns = trial.copying_ns.map(|_| copying_ns);
                tuner.record(trial, || if protocol == Protocol::Get { 100 } else { 500 });
            }
            assert_eq!(tuner.choose(1 << 20, true, || 0).0, winner);
        }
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
