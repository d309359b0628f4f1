//! Reads and writes in all their forms: independent or collective, blocking or not, and at any
//! position.

use weft_collectives::Coll;
use weft_comm::summary::sum_before;
use weft_core::{Completion, Error, Length, Request, Result, Status, error};

use crate::agreement::{FileCall, begin_call};
use crate::memory::Staged;
use crate::pointers::moved;
use crate::view::Region;
use crate::{File, UserBuffer, View};

/// Which way data goes.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum IoDirection {
    /// From the file.
    Read,
    /// To the file.
    Write,
}

/// Who takes part in an access.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum Coordination {
    /// This rank.
    Independent,
    /// All the file's ranks.
    Collective,
}

/// Where an access begins.
#[derive(Clone, Debug)]
pub enum Position {
    /// This many etypes into this rank's view.
    At(i64),
    /// This many etypes into the given view, which holds for this access alone.
    Within(View, i64),
    /// At this rank's individual file pointer, which moves past the data.
    Own,
    /// At the shared file pointer, which moves past the data. In a collective access the ranks go
    /// in order.
    Shared,
}

/// A read or a write.
pub struct FileAccess {
    /// Whether it reads or writes.
    pub direction: IoDirection,
    /// Who takes part.
    pub coordination: Coordination,
    /// Where in the file the data begins.
    pub position: Position,
    /// The program's data, or the error that its arguments gave. A collective access tells all
    /// ranks of that error.
    pub memory: Result<UserBuffer>,
}

/// An access whose arguments have been checked, except for its position.
struct Prepared {
    direction: IoDirection,
    view: View,
    staged: Staged,
    etypes: i64,
}

/// An access that is ready to move its bytes.
pub(crate) struct Transfer {
    pub direction: IoDirection,
    pub region: Region,
    pub staged: Staged,
}

impl File {
    /// Makes an access, and returns how many bytes of the program's data it moved. That is all of
    /// them, unless a read meets the end of the file.
    pub async fn perform(&self, access: FileAccess) -> Result<usize> {
        let FileAccess { direction, coordination, position, memory } = access;
        let prepared = memory.and_then(|memory| self.prepare(direction, &position, memory));
        self.0
            .comm
            .runtime()
            .count_bytes(|| prepared.as_ref().map_or(0, |it| it.staged.bytes.len()));
        if coordination == Coordination::Independent {
            let transfer = self.locate(prepared?, &position).await?;
            return transfer.staged.finish(direction, self.transfer_alone(&transfer).await?);
        }
        let coll = self.0.comm.next_coll();
        let transfer = match (&position, prepared) {
            (Position::Shared, prepared) => {
                let mine = prepared.as_ref().map_err(Error::clone);
                let start = self.claim_in_rank_order(&coll, direction, mine).await?;
                prepared?.at(start)
            }
            (_, Ok(prepared)) => self.locate(prepared, &position).await,
            (_, Err(error)) => Err(error),
        };
        self.transfer_together(&coll, direction, transfer).await
    }

    /// Starts an access, and waits for no other rank. An independent access ends, or fails, within
    /// this call. The error of a collective one goes to its request.
    pub fn start(&self, access: FileAccess) -> Result<Request> {
        let worker = self.0.comm.worker();
        if access.coordination == Coordination::Independent {
            let status = self.run(access).result()?;
            return Ok(worker.spawn(std::future::ready(status.into())));
        }
        let file = self.clone();
        file.0.pending.begin();
        // The file system may block, and a data representation may be the program's code.
        Ok(worker.start_task(weft_core::Runs::InCalls, 0, async move {
            let moved = file.perform(access).await;
            file.0.pending.end();
            completion(moved)
        }))
    }

    /// Makes an access, and blocks until it has ended.
    pub fn run(&self, access: FileAccess) -> Completion {
        // A file system can stall, so the monitor is told of the wait. A collective access reports
        // its own waits.
        let _waiting = (access.coordination == Coordination::Independent)
            .then(|| self.0.comm.worker().note_wait());
        completion(self.0.comm.runtime().block_on(self.perform(access)))
    }

    fn prepare(
        &self,
        direction: IoDirection,
        at: &Position,
        memory: UserBuffer,
    ) -> Result<Prepared> {
        self.allow(direction)?;
        if !matches!(at, Position::Shared) {
            self.allow_seeking()?;
        }
        let view = if let Position::Within(view, _) = at { view.clone() } else { self.view() };
        let staged = memory.stage(direction)?;
        Ok(Prepared { etypes: view.etypes_in(staged.bytes.len())?, direction, view, staged })
    }

    /// Finds where the access begins. If `position` names a file pointer, that pointer moves past
    /// the access.
    async fn locate(&self, prepared: Prepared, position: &Position) -> Result<Transfer> {
        let etypes = prepared.etypes;
        match *position {
            Position::At(start) | Position::Within(_, start) => prepared.at(start),
            Position::Shared => {
                prepared.at(self.0.shared_pointer.claim(&self.0.server, etypes).await?)
            }
            Position::Own => {
                let mut cursor = self.0.cursor.lock();
                let transfer = prepared.at(cursor.position)?;
                cursor.position = moved(cursor.position, etypes)?;
                Ok(transfer)
            }
        }
    }

    /// Moves the shared pointer over the data of all ranks, and returns where this rank's data
    /// begins.
    async fn claim_in_rank_order(
        &self,
        coll: &Coll<'_>,
        direction: IoDirection,
        mine: Result<&Prepared>,
    ) -> Result<i64> {
        let pointer = &self.0.shared_pointer;
        let call = if direction == IoDirection::Read {
            FileCall::ReadOrdered
        } else {
            FileCall::WriteOrdered
        };
        let own_etypes = mine.as_ref().map_or(0, |it| it.etypes.cast_unsigned());
        let mine = mine.map(|it| (i128::from(it.etypes), pointer.claimed()));
        let (etypes, claimed) = begin_call(coll, call, mine, |a, b| (a.0 + b.0, a.1 + b.1)).await?;
        let etypes = i64::try_from(etypes).map_err(|_| {
            error!(Arg, "the shared pointer cannot move by {etypes}: keep it inside the view")
        })?;
        let start = pointer.relocate(claimed, |start| moved(start, etypes))?;
        moved(start, sum_before(coll, own_etypes).await?.cast_signed())
    }
}

impl Prepared {
    fn at(self, start: i64) -> Result<Transfer> {
        let Self { direction, view, staged, .. } = self;
        let region = view.region(start, staged.bytes.len())?;
        if direction == IoDirection::Write {
            region.require_ascending()?;
        }
        Ok(Transfer { direction, region, staged })
    }
}

/// An access that failed counts as having moved nothing.
fn completion(moved: Result<usize>) -> Completion {
    moved.map_or_else(Completion::from, |bytes| {
        Status { length: Length::new(bytes), ..Status::EMPTY }.into()
    })
}
