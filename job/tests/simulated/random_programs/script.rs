//! A whole job's program, as one list of steps that every rank goes through.
//!
//! Each rank starts the steps in order and waits only for earlier ones, so a script cannot deadlock.

use fastrand::Rng;
use weft_comm::{Builtin, Mode};

pub const MAX_WORDS: usize = 300;

pub struct Script {
    /// The job's ranks in each communicator. The first is the world.
    pub comms: Vec<Vec<u32>>,
    pub steps: Vec<Step>,
}

pub struct Step {
    pub comm: usize,
    pub action: Action,
}

pub enum Action {
    Messages(Vec<ScriptMessage>, Wildcard),
    Collective(Collective),
    /// With each rank's colour and key, and the index of the communicator of the lowest colour.
    /// Those of the other colours follow it.
    Split(Vec<(u32, i64)>, Option<usize>),
    Duplicate(usize),
    /// Every rank waits for all that it has started.
    WaitAll,
    /// This rank of the job dies.
    Die(u32),
}

/// One message. Its ranks are those of its step's communicator.
#[derive(Clone, Copy)]
pub struct ScriptMessage {
    pub from: u32,
    pub to: u32,
    pub words: usize,
    pub mode: Mode,
}

#[derive(Clone, Copy, PartialEq)]
pub enum Wildcard {
    None,
    Source,
    Tag,
}

#[derive(Clone, Copy)]
pub struct Collective {
    pub kind: Kind,
    pub root: usize,
    pub op: Builtin,
    pub words: usize,
}

#[derive(Clone, Copy, Debug, PartialEq)]
pub enum Kind {
    Barrier,
    Bcast,
    Gather,
    Allgather,
    Alltoall,
    Reduce,
    Allreduce,
    Scan,
}

impl Kind {
    pub const ALL: [Self; 8] = {
        use Kind::*;
        [Barrier, Bcast, Gather, Allgather, Alltoall, Reduce, Allreduce, Scan]
    };
}

impl Script {
    pub fn correct(random: &mut Rng) -> Self {
        let mut script = Self::empty(random);
        (0..random.usize(1..14)).for_each(|_| script.add(random, false));
        script
    }

    /// A script in which one rank dies among calls that the survivors can always end: none receives
    /// from any source, and none uses a communicator whose making may have failed on some ranks.
    pub fn with_a_death(random: &mut Rng) -> Self {
        let mut script = Self::empty(random);
        (0..random.usize(..5)).for_each(|_| script.add(random, false));
        let barrier = Collective { kind: Kind::Barrier, root: 0, op: Builtin::Sum, words: 0 };
        for action in [Action::WaitAll, Action::Collective(barrier), Action::WaitAll] {
            script.steps.push(Step { comm: 0, action });
        }
        let calm = script.steps.len();
        (0..random.usize(1..9)).for_each(|_| script.add(random, true));
        let action = Action::Die(random.u32(..script.ranks()));
        script.steps.insert(random.usize(calm..=script.steps.len()), Step { comm: 0, action });
        script
    }

    fn empty(random: &mut Rng) -> Self {
        Self { comms: vec![(0..random.u32(2..7)).collect()], steps: Vec::new() }
    }

    pub fn ranks(&self) -> u32 {
        self.comms[0].len() as u32
    }

    fn add(&mut self, random: &mut Rng, may_have_died: bool) {
        let comm = random.usize(..self.comms.len());
        let size = self.comms[comm].len() as u32;
        let action = match random.u8(..10) {
            0..4 => {
                let wildcards = [Wildcard::None, Wildcard::Tag, Wildcard::Source];
                let wildcard = wildcards[random.usize(..if may_have_died { 2 } else { 3 })];
                let message = |random: &mut Rng| ScriptMessage {
                    from: random.u32(..size),
                    to: random.u32(..size),
                    words: length(random),
                    mode: [Mode::Standard, Mode::Standard, Mode::Synchronous, Mode::Buffered]
                        [random.usize(..4)],
                };
                Action::Messages(
                    (0..random.usize(1..9)).map(|_| message(random)).collect(),
                    wildcard,
                )
            }
            4..7 => Action::Collective(Collective {
                kind: Kind::ALL[random.usize(..Kind::ALL.len())],
                root: random.usize(..size as usize),
                op: [Builtin::Sum, Builtin::Max][random.usize(..2)],
                words: length(random) / 4,
            }),
            7 => {
                let keys = Vec::from_iter((0..size).map(|_| (random.u32(..2), random.i64(-1..2))));
                let first = (!may_have_died).then(|| self.split(comm, &keys));
                Action::Split(keys, first)
            }
            8 => {
                self.comms.push(self.comms[comm].clone());
                Action::Duplicate(self.comms.len() - 1)
            }
            _ => Action::WaitAll,
        };
        self.steps.push(Step { comm, action });
    }

    /// Adds the communicators of a split, and returns the index of the first. A colour that no rank
    /// has gets none.
    fn split(&mut self, comm: usize, keys: &[(u32, i64)]) -> usize {
        let (first, mut ranks) = (self.comms.len(), Vec::from_iter(0..keys.len()));
        ranks.sort_by_key(|&rank| keys[rank]);
        for part in ranks.chunk_by(|&a, &b| keys[a].0 == keys[b].0) {
            self.comms.push(part.iter().map(|&rank| self.comms[comm][rank]).collect());
        }
        first
    }
}

fn length(random: &mut Rng) -> usize {
    let most = [1, 20, MAX_WORDS][random.usize(..3)];
    random.usize(..=most)
}

/// The data of the rank or message `source` in `step`.
pub fn words_of(step: usize, source: usize, len: usize) -> Vec<u32> {
    let mut random = Rng::with_seed((step << 16 | source) as u64);
    (0..len).map(|_| random.u32(..1 << 20)).collect()
}
