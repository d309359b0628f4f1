//! Before a checked collective call, the first rank of the communicator hears what all have called.
//!
//! The ranks number their calls alike, and a hearing's tag is just that number. So calls meet here
//! however much they differ.

use std::sync::Arc;

use weft_collectives::{Coll, Team};
use weft_core::{Class, Error, Members, Result, Tag};

use super::Terms;
use super::verdict::{Testimony, judge};
use crate::metadata::{Metadata, decode, encode};
use crate::{Comm, Runtime, calls};

/// It holds no communicator, whose end it must not delay.
pub struct Hearing {
    runtime: Arc<Runtime>,
    jury: Arc<Team>,
    context: weft_core::Context,
    serial: u64,
    testimony: Vec<u8>,
}

impl Comm {
    /// The hearing for this communicator's call of that `serial`, if calls are checked.
    #[inline]
    pub(crate) fn hearing(
        &self,
        serial: u64,
        terms: impl FnOnce() -> Terms,
    ) -> Option<Box<Hearing>> {
        self.is_checked().then(|| self.prepare_hearing(serial, terms()))
    }

    /// As [`next_serial`](Self::next_serial), for a step that is not to wait for its hearing.
    #[inline]
    pub(crate) fn next_serial_for(&self, terms: fn() -> Terms) -> u64 {
        let serial = self.next_serial();
        self.hearing(serial, terms).into_iter().for_each(|it| it.hold_in_the_background());
        serial
    }

    #[cold]
    fn prepare_hearing(&self, serial: u64, terms: Terms) -> Box<Hearing> {
        let call = calls::current();
        let testimony = Testimony {
            job_rank: self.runtime().rank(),
            side: self.is_inter().then(|| self.goes_first()),
            rank: self.rank() as usize,
            call: call.into(),
            is_the_programs: call.starts_with("MPI_") && self.is_held_by_the_program(),
            terms,
        };
        Box::new(Hearing {
            runtime: Arc::clone(self.runtime()),
            jury: Arc::clone(self.jury_room().get_or_init(|| Arc::new(self.jury()))),
            context: self.contexts().checks(),
            serial,
            testimony: encode(&testimony),
        })
    }

    /// The ranks of both groups.
    fn jury(&self) -> Team {
        let mut groups =
            Vec::from_iter([self.team().members()].into_iter().chain(self.team().remote()));
        if !self.goes_first() {
            groups.reverse();
        }
        let members: Members = groups.into_iter().flat_map(Members::iter).collect();
        let rank = members.rank_of(self.runtime().rank()).expect("a process is in its group");
        Team::new(
            self.contexts().checks(),
            (members, rank),
            None,
            Arc::clone(&self.runtime().coll_config),
        )
    }
}

impl Hearing {
    /// Ends once all ranks are known to agree. If they do not, the job is stopped.
    pub async fn hold(self: Box<Self>) -> Result<()> {
        let tag = (self.serial % (1 << (Tag::BITS - 1))) as Tag;
        let coll = Coll::new(&self.runtime.worker, &self.jury, tag);
        let mut all = Vec::new();
        Metadata::gather_bytes(&coll, &self.testimony, |_, bytes| {
            decode(bytes).map(|it| all.push(it))
        })
        .await?;
        let finding = judge(&all).map(|finding| {
            let comm = self.runtime.register.label_of(self.context);
            let words =
                format_args!("the ranks disagree in a collective call on {comm}: {finding}");
            self.runtime.stop_for(Error::new(Class::NotSame, words)).to_string()
        });
        let words =
            Metadata::of_bytes(finding.unwrap_or_default().as_bytes()).bcast(&coll, 0).await?;
        match words.into_bytes() {
            words if words.is_empty() => Ok(()),
            words => Err(Error::new(Class::NotSame, String::from_utf8_lossy(&words))),
        }
    }

    pub fn hold_in_the_background(self: Box<Self>) {
        let worker = Arc::clone(&self.runtime.worker);
        let request = worker.spawn(async { self.hold().await.into() });
        worker.with(|engine| engine.detach(request));
    }
}
