//! Finds the fastest way to move a long message within a host, by timing real ones.
//!
//! The best way differs between CPUs, between sizes, and with whether the rank is sending at the
//! same time. For each case, every way gets a short run of messages. The winner is then used for
//! a spell, which grows each time that it wins again.

use super::Directory;

const WAYS: [Way; 3] = [Way::Get, Way::Split, Way::Fragments];
/// The first of a run pays for cold caches and page faults, so the best of each run counts.
const RUN_MESSAGES: u32 = 3;
const CONTEST_MESSAGES: u32 = RUN_MESSAGES * WAYS.len() as u32;
const FIRST_SPELL_MESSAGES: u32 = 32;
const LONGEST_SPELL_MESSAGES: u32 = 2048;

#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum Way {
    Get,
    Split,
    Fragments,
}

/// A message that is being timed.
pub struct Trial {
    case: usize,
    way: Way,
    len: usize,
    started_ns: u64,
}

#[derive(Default)]
pub struct Tuner {
    cases: Vec<Case>,
    last_finish_ns: u64,
}

#[derive(Clone)]
struct Case {
    /// Messages since the last contest began.
    messages: u32,
    spell_messages: u32,
    best_ns_per_byte: [f32; WAYS.len()],
    winner: Way,
}

impl Tuner {
    pub fn choose(
        &mut self,
        len: usize,
        is_sending_too: bool,
        clock: &dyn Directory,
    ) -> (Way, Option<Trial>) {
        let index = 2 * len.ilog2() as usize + usize::from(is_sending_too);
        if index >= self.cases.len() {
            self.cases.resize(index + 1, Case::new());
        }
        let case = &mut self.cases[index];
        match case.next_contestant() {
            Some(way) => (way, Some(Trial { case: index, way, len, started_ns: clock.now_ns() })),
            None => (case.winner, None),
        }
    }

    pub fn record(&mut self, trial: Trial, now_ns: u64) {
        // Time spent queuing behind another message is not this one's.
        let started_ns = trial.started_ns.max(std::mem::replace(&mut self.last_finish_ns, now_ns));
        let best = &mut self.cases[trial.case].best_ns_per_byte[trial.way as usize];
        *best = best.min((now_ns - started_ns) as f32 / trial.len as f32);
    }
}

impl Case {
    fn new() -> Self {
        let best_ns_per_byte = [f32::INFINITY; WAYS.len()];
        Self { messages: 0, spell_messages: 0, best_ns_per_byte, winner: Way::Get }
    }

    /// The way to time next, if a contest is on.
    fn next_contestant(&mut self) -> Option<Way> {
        if self.messages == CONTEST_MESSAGES {
            self.judge();
        } else if self.messages == CONTEST_MESSAGES + self.spell_messages {
            self.messages = 0;
            self.best_ns_per_byte.fill(f32::INFINITY);
        }
        self.messages += 1;
        WAYS.get(((self.messages - 1) / RUN_MESSAGES) as usize).copied()
    }

    fn judge(&mut self) {
        let cost = |way: &Way| self.best_ns_per_byte[*way as usize];
        let winner = WAYS.into_iter().min_by(|a, b| cost(a).total_cmp(&cost(b)));
        let winner = winner.expect("there are ways");
        let earned = if winner == self.winner { 4 * self.spell_messages } else { 0 };
        self.spell_messages = earned.clamp(FIRST_SPELL_MESSAGES, LONGEST_SPELL_MESSAGES);
        self.winner = winner;
        tracing::debug!(?winner, ns_per_byte = ?self.best_ns_per_byte, "timed long messages");
    }
}
