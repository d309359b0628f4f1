//! The checks of sends and receives. Data that Rust has typed is always checked, and is left as it is.

use std::fmt::Write;

use weft_core::{Buffer, Data, DropReport, Result, TypeHash, UnexpectedMessage, error};

use crate::job::is_point_to_point;
use crate::metadata::Metadata;
use crate::{Comm, Runtime};

const MOST_STRAYS_SHOWN: usize = DropReport::MOST_LISTED;

impl Runtime {
    /// What a receive into `data` is to carry.
    pub(crate) fn expected_signature(&self, data: &Data) -> TypeHash {
        match data.element() {
            TypeHash::UNTYPED if self.settings().check => {
                self.worker.with(|it| it.expect(data.datatype()))
            }
            element => element,
        }
    }
}

impl Comm {
    /// `data` as it is to be sent.
    pub(crate) fn with_signature(&self, data: Data) -> Data {
        match data.element() {
            TypeHash::UNTYPED if self.is_checked() => {
                let mark = TypeHash::mark(&data);
                data.typed(mark)
            }
            _ => data,
        }
    }

    /// Stops the job if a message waits for a receive. All the job's ranks call it, after their last.
    pub(crate) async fn check_for_strays(&self) -> Result<()> {
        self.await_all_messages().await?;
        let runtime = self.runtime();
        let is_the_programs = |it: &UnexpectedMessage| is_point_to_point(it.envelope);
        let (unexpected_messages, count) = self.worker().with(|engine| {
            let mut unexpected_messages =
                Vec::from_iter(engine.unexpected_messages().filter(is_the_programs));
            let mut count = unexpected_messages.len();
            if let Some(dropped) = engine.drop_report() {
                unexpected_messages.extend(&dropped.listed);
                count += dropped.count;
            }
            (unexpected_messages, count)
        });
        if unexpected_messages.is_empty() {
            return Ok(());
        }
        let mut list = String::new();
        for UnexpectedMessage { peer, envelope, bytes } in
            unexpected_messages.iter().take(MOST_STRAYS_SHOWN)
        {
            let sender =
                if *peer < self.size() { format!("rank {peer}") } else { "another job".into() };
            _ = write!(
                list,
                "\n  from {sender}, {}, of {bytes} bytes",
                runtime.describe(*envelope)
            );
        }
        if count > MOST_STRAYS_SHOWN {
            _ = write!(list, "\n  and {} more", count - MOST_STRAYS_SHOWN);
        }
        let finding = error!(Pending, "messages were sent to this rank and never received:{list}");
        Err(runtime.stop_for(finding.at(runtime.rank(), crate::calls::current())))
    }

    /// A sender's messages keep their order, so one more from each shows that all have come.
    async fn await_all_messages(&self) -> Result<()> {
        let mut parcels = vec![Vec::new(); self.size() as usize];
        let peers: Vec<_> =
            self.worker().with(|engine| engine.endpoints().map(|(it, _)| it as usize).collect());
        let peers = Vec::from_iter(peers.into_iter().filter(|&it| it < parcels.len()));
        peers.iter().for_each(|&peer| parcels[peer].push(self.rank().into()));
        let senders = Metadata::alltoall(&self.next_coll(), parcels).await?;
        let coll = self.next_coll();
        let sends = Vec::from_iter(peers.into_iter().map(|to| coll.send(to, Buffer::EMPTY)));
        let mut outcome = Ok(());
        for send in sends {
            outcome = outcome.and(send.await);
        }
        for from in senders.iter() {
            outcome = outcome.and(coll.recv(from as usize, Buffer::EMPTY).await);
        }
        outcome
    }
}
