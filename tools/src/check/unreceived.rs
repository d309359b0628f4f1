//! The check, at the end of a job, that every message has been received.

use std::fmt::Write;

use weft_core::{Buffer, DropReport, Error, Result, UnexpectedMessage, error};

use weft_comm::metadata::Metadata;
use weft_comm::{Comm, is_point_to_point};

const MOST_SHOWN: usize = DropReport::MOST_LISTED;

/// Stops the job if any message still waits for a receive. All ranks of the job call it, after
/// their last receive.
pub async fn check_for_unreceived_messages(comm: &Comm) -> Result<()> {
    await_all_messages(comm).await?;
    let runtime = comm.runtime();
    let is_from_the_program = |it: &UnexpectedMessage| is_point_to_point(it.envelope);
    let (unexpected_messages, count) = comm.worker().with(|engine| {
        let mut unexpected_messages =
            Vec::from_iter(engine.unexpected_messages().filter(is_from_the_program));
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
    for UnexpectedMessage { peer, envelope, bytes } in unexpected_messages.iter().take(MOST_SHOWN) {
        let sender =
            if *peer < comm.size() { format!("rank {peer}") } else { "another job".into() };
        _ = write!(list, "\n  from {sender}, {}, of {bytes} bytes", runtime.describe(*envelope));
    }
    if count > MOST_SHOWN {
        _ = write!(list, "\n  and {} more", count - MOST_SHOWN);
    }
    let error = error!(Pending, "messages were sent to this rank and never received:{list}");
    let stop =
        |error: Error| runtime.stop_for(error.at(runtime.rank(), weft_comm::calls::current()));
    runtime.findings().judge(error).map_err(stop)
}

/// Waits for all messages that are on their way here. A sender's messages keep their order, so one
/// more from each sender shows that all have come.
async fn await_all_messages(comm: &Comm) -> Result<()> {
    let peers: Vec<_> =
        comm.worker().with(|engine| engine.endpoints().map(|(it, _)| it as usize).collect());
    let peers = Vec::from_iter(peers.into_iter().filter(|&it| it < comm.size() as usize));
    let notices = peers.iter().map(|&peer| (peer, vec![comm.rank().into()])).collect();
    let senders = Metadata::alltoall(&comm.next_coll(), notices).await?;
    let coll = comm.next_coll();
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
