//! The check of a collective call: the communicator's first rank gathers a description of each rank's
//! call, compares them, and broadcasts the result.
//!
//! The ranks number their calls alike, and a check's tag is just that number. So the descriptions reach
//! the first rank however much the calls differ.

use std::sync::Arc;

use weft_collectives::Coll;
use weft_comm::hooks::{CollectiveCheck, CollectiveStep};
use weft_comm::metadata::{Metadata, decode, encode};
use weft_comm::{Comm, calls};
use weft_core::{Class, Error, Tag};

use super::compare::{CallDescription, find_mismatch};
use super::description::StepDescription;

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
    Box::pin(async move {
        let (coll, mut all) = (Coll::new(runtime.worker(), &team, tag), Vec::new());
        Metadata::gather_bytes(&coll, &description, |_, bytes| {
            decode(bytes).map(|it| all.push(it))
        })
        .await?;
        let report = find_mismatch(&all).map(|mismatch| {
            let comm = runtime.label_of(context);
            let text =
                format_args!("the ranks disagree in a collective call on {comm}: {mismatch}");
            runtime.stop_for(Error::new(Class::NotSame, text)).to_string()
        });
        let report = Metadata::of_bytes(report.unwrap_or_default().as_bytes());
        match report.bcast(&coll, 0).await?.into_bytes() {
            text if text.is_empty() => Ok(()),
            text => Err(Error::new(Class::NotSame, String::from_utf8_lossy(&text))),
        }
    })
}
