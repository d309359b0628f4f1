//! The check of a collective call: the ranks' descriptions of their calls go up a tree to the communicator's first rank,
//! which compares them and broadcasts the result.
//!
//! Of the ranks that describe a call alike, one stands for all. So a rank's work grows with the logarithm of the ranks.
//! Only where there are many unlike calls, as with counts for each rank, does the first rank gather them all.
//!
//! The ranks number their calls alike, and a check's tag is just that number. So the descriptions reach
//! the first rank however much the calls differ.

use std::sync::Arc;

use serde::{Deserialize, Serialize};
use weft_collectives::Coll;
use weft_comm::hooks::{CollectiveCheck, CollectiveStep};
use weft_comm::metadata::{Metadata, decode, encode};
use weft_comm::{Comm, calls};
use weft_core::{Class, Error, Result, Tag};

use super::compare::{CallDescription, find_mismatch};
use super::description::{RootArgument, StepDescription};

/// The most unlike descriptions that go up the tree.
const MOST_SAMPLES: usize = 8;

#[derive(Serialize, Deserialize)]
enum Verdict {
    GoOn,
    GatherAll,
    Fail(String),
}

/// The check of the step `serial` of `comm`. If the ranks disagree, the check stops the job.
pub fn check_collective(comm: &Comm, serial: u64, step: CollectiveStep<'_>) -> CollectiveCheck {
    let call = calls::current();
    let description = encode(&CallDescription {
        job_rank: comm.runtime().rank(),
        side: comm.is_inter().then(|| comm.goes_first()),
        rank: comm.rank() as usize,
        call: call.into(),
        is_user_call: call.starts_with("MPI_") && comm.is_held_by_the_program(),
        step: StepDescription::new(step),
    });
    // The check holds no clone of the communicator, whose end it must not delay.
    let (runtime, team) = (Arc::clone(comm.runtime()), Arc::clone(comm.team_for_checks()));
    let (context, tag) = (comm.contexts().checks(), (serial % (1 << (Tag::BITS - 1))) as Tag);
    let site = (team.rank() == 0).then(|| runtime.findings().site());
    Box::pin(async move {
        let coll = Coll::new(runtime.worker(), &team, tag);
        let verdict_on = |all: &[CallDescription]| {
            let Some((mismatch, site)) = find_mismatch(all).zip(site) else { return Verdict::GoOn };
            let (comm, findings) = (runtime.label_of(context), runtime.findings());
            let text = format!("the ranks disagree in a collective call on {comm}: {mismatch}");
            if findings.judge_at(site, Error::new(Class::NotSame, &text)).is_ok() {
                return Verdict::GoOn;
            }
            let error = Error::new(Class::NotSame, text + &findings.origin_of(site));
            Verdict::Fail(runtime.stop_for(error).to_string())
        };
        let samples = gather_samples(&coll, decode(&description)?).await?;
        let samples = samples.filter(|it| !depends_on_who_is_left_out(it));
        let mut verdict =
            share(&coll, samples.map_or(Verdict::GatherAll, |it| verdict_on(&it))).await?;
        if let Verdict::GatherAll = verdict {
            let mut all = Vec::new();
            let take = |_, bytes: &[u8]| decode(bytes).map(|it| all.push(it));
            Metadata::gather_bytes(&coll, &description, take).await?;
            verdict = share(&coll, verdict_on(&all)).await?;
        }
        match verdict {
            Verdict::Fail(text) => Err(Error::new(Class::NotSame, text)),
            _ => Ok(()),
        }
    })
}

/// Gives all ranks the first one's verdict.
async fn share(coll: &Coll<'_>, verdict: Verdict) -> Result<Verdict> {
    decode(&Metadata::of_bytes(&encode(&verdict)).bcast(coll, 0).await?.into_bytes())
}

/// The first rank gets the description of the first of each kind of rank, in order, unless those do not stand for all.
async fn gather_samples(
    coll: &Coll<'_>,
    own: CallDescription,
) -> Result<Option<Vec<CallDescription>>> {
    let is_alike_for_all_peers = own.step.sends.0.len() <= 1 && own.step.receives.0.len() <= 1;
    let (rank, mut samples) = (coll.rank(), is_alike_for_all_peers.then(|| vec![own]));
    let children = (0..rank.trailing_zeros()).map(|level| rank + (1 << level));
    for child in children.take_while(|&it| it < coll.size()) {
        let theirs: Option<Vec<CallDescription>> =
            decode(&Metadata::receive_bytes(coll, child).await?)?;
        samples = samples.zip(theirs).and_then(|(mut ours, mut theirs)| {
            theirs.retain(|it| !ours.iter().any(|sample| stands_for(sample, it)));
            ours.append(&mut theirs);
            (ours.len() <= MOST_SAMPLES).then_some(ours)
        });
    }
    if rank > 0 {
        Metadata::send_bytes(coll, rank & (rank - 1), &encode(&samples.take())).await?;
    }
    Ok(samples)
}

fn stands_for(sample: &CallDescription, other: &CallDescription) -> bool {
    let is_root = sample.step.root == Some(RootArgument::Here);
    !is_root
        && (sample.side, &sample.call, sample.is_user_call, &sample.step)
            == (other.side, &other.call, other.is_user_call, &other.step)
}

/// With no `MPI_ROOT` among the ranks that pass `MPI_PROC_NULL`, the one at fault may be any of them.
fn depends_on_who_is_left_out(samples: &[CallDescription]) -> bool {
    let has = |root| samples.iter().any(|it| it.step.root == Some(root));
    has(RootArgument::Beside) && !has(RootArgument::Here)
}
