//! One rank's way through a script. It checks each result against what the script says.

use std::cell::{Cell, RefCell};
use std::collections::HashMap;

use fastrand::Rng;
use weft_comm::sim::Process;
use weft_comm::{
    ANY_SOURCE, ANY_TAG, Blocks, Builtin, Class, Comm, Data, Datatype, Op, Predefined, Request,
    Result, Root, Sizes, Tag,
};

use super::script::{Collective, Deed, Kind, MAX_WORDS, Message, Script, Wildcard, words_of};

/// What one rank does wrong in one step.
#[derive(Clone, Copy, Debug, PartialEq)]
pub enum Slip {
    Kind,
    Root,
    Op,
    Type,
    Count,
    SendOmitted,
    SendType,
}

/// What the ranks of a run share.
pub struct Stage<'a> {
    pub script: &'a Script,
    pub seed: u64,
    /// With its step and its rank of the job.
    pub slip: Option<(usize, u32, Slip)>,
    /// How many ranks are computing, or have not begun.
    pub busy: Cell<u32>,
    /// It outlives the operations of ranks that die or give up.
    pub memory: RefCell<Vec<Vec<u32>>>,
}

pub struct Actor<'a> {
    stage: &'a Stage<'a>,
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
    due: Due,
}

/// What an operation must leave in the stage's memory.
enum Due {
    Nothing,
    Words(usize, Vec<u32>),
    Message(usize),
}

impl<'a> Actor<'a> {
    pub fn new(stage: &'a Stage<'a>, process: &'a Process, world: Comm) -> Self {
        let random = Rng::with_seed(stage.seed << 8 | u64::from(process.rank));
        Self {
            stage,
            process,
            random,
            comms: [(0, world)].into(),
            started: Vec::new(),
            received: HashMap::new(),
        }
    }

    /// It goes on after an error only if the victim of the script is to blame.
    pub async fn perform(mut self) -> Result<()> {
        self.stage.busy.update(|it| it - 1);
        for (step, it) in self.stage.script.steps.iter().enumerate() {
            if self.random.u8(..4) == 0 {
                self.stage.busy.update(|it| it + 1);
                self.process.pause(self.random.u64(..100_000)).await;
                self.stage.busy.update(|it| it - 1);
            }
            if self.random.u8(..4) == 0 || matches!(it.deed, Deed::Settle) {
                self.settle().await?;
            }
            let Some(comm) = self.comms.get(&it.comm).cloned() else { continue };
            let slip = self
                .stage
                .slip
                .filter(|it| (it.0, it.1) == (step, self.process.rank))
                .map(|it| it.2);
            match &it.deed {
                Deed::Messages(messages, wildcard) => {
                    self.exchange(step, &comm, messages, *wildcard, slip)?
                }
                Deed::Collective(collective) => self.take_part(step, &comm, *collective, slip)?,
                Deed::Split(wishes, first) => {
                    let (color, key) = wishes[comm.rank() as usize];
                    let made = self.excuse(step, comm.split(Some(color), key).await)?.flatten();
                    let lowest = wishes.iter().map(|it| it.0).min().unwrap();
                    self.comms
                        .extend(first.map(|it| (it + (color - lowest) as usize, made.unwrap())));
                }
                Deed::Duplicate(index) => _ = self.comms.insert(*index, comm.dup()),
                Deed::Die(rank) if *rank == self.process.rank => self.process.die().await,
                Deed::Die(_) | Deed::Settle => {}
            }
        }
        self.settle().await
    }

    /// `None` for the failure of a step on a communicator that has the victim.
    fn excuse<T>(&self, step: usize, outcome: Result<T>) -> Result<Option<T>> {
        let Script { comms, steps } = self.stage.script;
        let has_the_victim =
            || comms[steps[step].comm].iter().any(|&it| self.process.network.is_dead(it));
        match outcome {
            Err(error) if error.class() == Class::ProcAborted && has_the_victim() => Ok(None),
            outcome => outcome.map(Some),
        }
    }

    /// Some of the victim's messages may be missing.
    fn has_died(&self, comm: usize, rank: u32) -> bool {
        self.process.network.is_dead(self.stage.script.comms[comm][rank as usize])
    }

    fn keep(&self, mut words: Vec<u32>, basic: Predefined) -> (usize, Data) {
        // SAFETY: the stage keeps the words, untouched, until the job has ended.
        let data =
            unsafe { Data::from_raw(words.as_mut_ptr().cast(), words.len(), Datatype::new(basic)) };
        let mut memory = self.stage.memory.borrow_mut();
        memory.push(words);
        (memory.len() - 1, data.unwrap())
    }

    fn exchange(
        &mut self,
        step: usize,
        comm: &Comm,
        messages: &[Message],
        wildcard: Wildcard,
        slip: Option<Slip>,
    ) -> Result<()> {
        let mut sends =
            messages.iter().enumerate().filter(|(_, it)| it.from == comm.rank()).peekable();
        let mut receives = messages.iter().filter(|it| it.to == comm.rank()).peekable();
        let basic =
            if slip == Some(Slip::SendType) { Predefined::Float } else { Predefined::Uint32 };
        sends.next_if(|_| slip == Some(Slip::SendOmitted));
        while sends.peek().is_some() || receives.peek().is_some() {
            let (request, due) = if let Some((index, it)) = sends.next_if(|_| self.random.bool()) {
                let (_, data) = self.keep(words_of(step, index, it.words), basic);
                (comm.isend(&data, it.to, step as Tag, it.mode)?, Due::Nothing)
            } else if let Some(it) = receives.next() {
                let (place, room) = self.keep(vec![0; MAX_WORDS], Predefined::Uint32);
                let from = if wildcard == Wildcard::Source { ANY_SOURCE } else { it.from };
                let tag = if wildcard == Wildcard::Tag { ANY_TAG } else { step as Tag };
                (comm.irecv(&room, from, tag)?, Due::Message(place))
            } else {
                continue;
            };
            self.started.push(Started { step, request, due });
        }
        Ok(())
    }

    fn take_part(
        &mut self,
        step: usize,
        comm: &Comm,
        mut it: Collective,
        slip: Option<Slip>,
    ) -> Result<()> {
        let (rank, size, mut basic) =
            (comm.rank() as usize, comm.size() as usize, Predefined::Uint32);
        match slip {
            Some(Slip::Kind) => {
                it.kind = Kind::ALL[(it.kind as usize + self.random.usize(1..8)) % 8]
            }
            Some(Slip::Root) => it.root = (it.root + 1) % size,
            Some(Slip::Op) => it.op = Builtin::Min,
            Some(Slip::Type) => basic = Predefined::Int32,
            Some(Slip::Count) => it.words += 1,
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
        self.started.push(Started { step, request, due: Due::Words(place, expected) });
        Ok(())
    }

    /// Receives are looked at in the order of their posting, in which a sender's messages must fill them.
    async fn settle(&mut self) -> Result<()> {
        for Started { step, request, due } in std::mem::take(&mut self.started) {
            let outcome = self.process.worker.completion(request).await.result();
            let Some(status) = self.excuse(step, outcome)? else { continue };
            let memory = self.stage.memory.borrow();
            match (due, &self.stage.script.steps[step]) {
                (Due::Words(place, expected), _) => {
                    assert_eq!(memory[place], expected, "step {step}")
                }
                (Due::Message(place), it)
                    if self.stage.slip.is_none() && !self.has_died(it.comm, status.source) =>
                {
                    let Deed::Messages(messages, _) = &it.deed else { unreachable!() };
                    let is_alike = |(_, message): &(usize, &Message)| {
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
