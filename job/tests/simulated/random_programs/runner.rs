//! Runs a script on one rank, and checks each result against what the script says.

use std::cell::{Cell, RefCell};
use std::collections::HashMap;

use fastrand::Rng;
use weft_comm::sim::Process;
use weft_comm::{
    ANY_SOURCE, ANY_TAG, Blocks, Builtin, Class, Comm, Data, Datatype, Op, Predefined, Request,
    Result, Root, Sizes, Tag,
};

use super::script::{
    Action, Collective, Kind, MAX_WORDS, Script, ScriptMessage, Wildcard, words_of,
};

/// What one rank does wrong in one step.
#[derive(Clone, Copy, Debug, PartialEq)]
pub enum Mistake {
    Kind,
    Root,
    Op,
    Type,
    Count,
    SendOmitted,
    SendType,
}

/// What the ranks of a run share.
pub struct RunState<'a> {
    pub script: &'a Script,
    pub seed: u64,
    /// The mistake, with its step and the job's rank that makes it.
    pub mistake: Option<(usize, u32, Mistake)>,
    /// How many ranks are computing, or have not begun.
    pub busy: Cell<u32>,
    /// The buffers of all operations. They outlive the operations of ranks that die or give up.
    pub memory: RefCell<Vec<Vec<u32>>>,
}

pub struct RankRunner<'a> {
    run: &'a RunState<'a>,
    process: &'a Process,
    random: Rng,
    comms: HashMap<usize, Comm>,
    started: Vec<Started>,
    /// How many messages of each step have come from each sender.
    received: HashMap<(usize, u32), usize>,
}

struct Started {
    step: usize,
    request: Request,
    expected: Expected,
}

/// What an operation must leave in the run's memory.
enum Expected {
    Nothing,
    Words(usize, Vec<u32>),
    Message(usize),
}

impl<'a> RankRunner<'a> {
    pub fn new(run: &'a RunState<'a>, process: &'a Process, world: Comm) -> Self {
        let random = Rng::with_seed(run.seed << 8 | u64::from(process.rank));
        Self {
            run,
            process,
            random,
            comms: [(0, world)].into(),
            started: Vec::new(),
            received: HashMap::new(),
        }
    }

    /// Runs all steps. After an error it goes on only if the script's death explains the error.
    pub async fn perform(mut self) -> Result<()> {
        self.run.busy.update(|it| it - 1);
        for (step, it) in self.run.script.steps.iter().enumerate() {
            if self.random.u8(..4) == 0 {
                self.run.busy.update(|it| it + 1);
                self.process.pause(self.random.u64(..100_000)).await;
                self.run.busy.update(|it| it - 1);
            }
            if self.random.u8(..4) == 0 || matches!(it.action, Action::WaitAll) {
                self.wait_all().await?;
            }
            let Some(comm) = self.comms.get(&it.comm).cloned() else { continue };
            let mistake = self
                .run
                .mistake
                .filter(|it| (it.0, it.1) == (step, self.process.rank))
                .map(|it| it.2);
            match &it.action {
                Action::Messages(messages, wildcard) => {
                    self.exchange(step, &comm, messages, *wildcard, mistake)?
                }
                Action::Collective(collective) => {
                    self.take_part(step, &comm, *collective, mistake)?
                }
                Action::Split(keys, first) => {
                    let (color, key) = keys[comm.rank() as usize];
                    let made =
                        self.allow_failure(step, comm.split(Some(color), key).await)?.flatten();
                    let lowest = keys.iter().map(|it| it.0).min().unwrap();
                    self.comms
                        .extend(first.map(|it| (it + (color - lowest) as usize, made.unwrap())));
                }
                Action::Duplicate(index) => _ = self.comms.insert(*index, comm.dup()),
                Action::Die(rank) if *rank == self.process.rank => self.process.die().await,
                Action::Die(_) | Action::WaitAll => {}
            }
        }
        self.wait_all().await
    }

    /// Turns an error into `None` if the step's communicator has the rank that has died.
    fn allow_failure<T>(&self, step: usize, outcome: Result<T>) -> Result<Option<T>> {
        let Script { comms, steps } = self.run.script;
        let has_the_victim =
            || comms[steps[step].comm].iter().any(|&it| self.process.network.is_dead(it));
        match outcome {
            Err(error) if error.class() == Class::ProcAborted && has_the_victim() => Ok(None),
            outcome => outcome.map(Some),
        }
    }

    /// Whether `rank` of `comm` has died, so that some of its messages may be missing.
    fn has_died(&self, comm: usize, rank: u32) -> bool {
        self.process.network.is_dead(self.run.script.comms[comm][rank as usize])
    }

    fn keep(&self, mut words: Vec<u32>, basic: Predefined) -> (usize, Data) {
        // SAFETY: the run's state keeps the words, untouched, until the job has ended.
        let data =
            unsafe { Data::from_raw(words.as_mut_ptr().cast(), words.len(), Datatype::new(basic)) };
        let mut memory = self.run.memory.borrow_mut();
        memory.push(words);
        (memory.len() - 1, data.unwrap())
    }

    fn exchange(
        &mut self,
        step: usize,
        comm: &Comm,
        messages: &[ScriptMessage],
        wildcard: Wildcard,
        mistake: Option<Mistake>,
    ) -> Result<()> {
        let mut sends =
            messages.iter().enumerate().filter(|(_, it)| it.from == comm.rank()).peekable();
        let mut receives = messages.iter().filter(|it| it.to == comm.rank()).peekable();
        let basic =
            if mistake == Some(Mistake::SendType) { Predefined::Float } else { Predefined::Uint32 };
        sends.next_if(|_| mistake == Some(Mistake::SendOmitted));
        while sends.peek().is_some() || receives.peek().is_some() {
            let (request, expected) =
                if let Some((index, it)) = sends.next_if(|_| self.random.bool()) {
                    let (_, data) = self.keep(words_of(step, index, it.words), basic);
                    (comm.isend(&data, it.to, step as Tag, it.mode)?, Expected::Nothing)
                } else if let Some(it) = receives.next() {
                    let (place, room) = self.keep(vec![0; MAX_WORDS], Predefined::Uint32);
                    let from = if wildcard == Wildcard::Source { ANY_SOURCE } else { it.from };
                    let tag = if wildcard == Wildcard::Tag { ANY_TAG } else { step as Tag };
                    (comm.irecv(&room, from, tag)?, Expected::Message(place))
                } else {
                    continue;
                };
            self.started.push(Started { step, request, expected });
        }
        Ok(())
    }

    fn take_part(
        &mut self,
        step: usize,
        comm: &Comm,
        mut it: Collective,
        mistake: Option<Mistake>,
    ) -> Result<()> {
        let (rank, size, mut basic) =
            (comm.rank() as usize, comm.size() as usize, Predefined::Uint32);
        match mistake {
            Some(Mistake::Kind) => {
                it.kind = Kind::ALL[(it.kind as usize + self.random.usize(1..8)) % 8]
            }
            Some(Mistake::Root) => it.root = (it.root + 1) % size,
            Some(Mistake::Op) => it.op = Builtin::Min,
            Some(Mistake::Type) => basic = Predefined::Int32,
            Some(Mistake::Count) => it.words += 1,
            _ => {}
        }
        let Collective { kind, root, op, words } = it;
        let of =
            |rank| words_of(step, rank, if kind == Kind::Alltoall { words * size } else { words });
        let combine = |(a, b): (u32, u32)| if op == Builtin::Sum { a + b } else { a.max(b) };
        let reduced =
            |ranks| (0..ranks).map(of).reduce(|a, b| a.into_iter().zip(b).map(combine).collect());
        let expected = match kind {
            Kind::Barrier => Vec::new(),
            Kind::Bcast => of(root),
            Kind::Gather | Kind::Reduce if rank != root => Vec::new(),
            Kind::Gather | Kind::Allgather => (0..size).flat_map(of).collect(),
            Kind::Alltoall => {
                (0..size).flat_map(|from| of(from)[rank * words..][..words].to_vec()).collect()
            }
            Kind::Reduce | Kind::Allreduce => reduced(size).unwrap(),
            Kind::Scan => reduced(rank + 1).unwrap(),
        };
        let before = if kind == Kind::Bcast { of(rank) } else { vec![0; expected.len()] };
        let ((_, mine), (place, result)) = (self.keep(of(rank), basic), self.keep(before, basic));
        let (op, at, blocks) =
            (Op::Builtin(op), Root::Rank(root), |all| Blocks::equal(all, size, words));
        let request = match kind {
            Kind::Barrier => comm.barrier().start(),
            Kind::Bcast => comm.bcast(result, at)?.start(),
            Kind::Gather if rank != root => {
                comm.gather(Some(mine), Blocks::NONE, Sizes::Equal, at)?.start()
            }
            Kind::Gather => comm.gather(Some(mine), blocks(result), Sizes::Equal, at)?.start(),
            Kind::Allgather => comm.allgather(Some(mine), blocks(result))?.start(),
            Kind::Alltoall => {
                comm.alltoall(Some(blocks(mine)), blocks(result), Sizes::Equal)?.start()
            }
            Kind::Reduce => comm.reduce(Some(mine), result, op, at)?.start(),
            Kind::Allreduce => comm.allreduce(Some(mine), result, op)?.start(),
            Kind::Scan => comm.scan(Some(mine), result, op, true)?.start(),
        };
        self.started.push(Started { step, request, expected: Expected::Words(place, expected) });
        Ok(())
    }

    /// Checks receives in the order of their posting, which is the order in which a sender's
    /// messages must fill them.
    async fn wait_all(&mut self) -> Result<()> {
        for Started { step, request, expected } in std::mem::take(&mut self.started) {
            let outcome = self.process.worker.completion(request).await.result();
            let Some(status) = self.allow_failure(step, outcome)? else { continue };
            let memory = self.run.memory.borrow();
            match (expected, &self.run.script.steps[step]) {
                (Expected::Words(place, expected), _) => {
                    assert_eq!(memory[place], expected, "step {step}")
                }
                (Expected::Message(place), it)
                    if self.run.mistake.is_none() && !self.has_died(it.comm, status.source) =>
                {
                    let Action::Messages(messages, _) = &it.action else { unreachable!() };
                    let is_alike = |(_, message): &(usize, &ScriptMessage)| {
                        (message.from, message.to) == (status.source, self.comms[&it.comm].rank())
                    };
                    let earlier = self.received.entry((step, status.source)).or_default();
                    let (index, message) =
                        messages.iter().enumerate().filter(is_alike).nth(*earlier).unwrap();
                    *earlier += 1;
                    assert_eq!(
                        (status.tag, status.length.bytes()),
                        (step as Tag, 4 * message.words)
                    );
                    assert_eq!(
                        memory[place][..message.words],
                        words_of(step, index, message.words),
                        "step {step}"
                    );
                }
                _ => {}
            }
        }
        Ok(())
    }
}
