//! Finds two ranks whose collective calls do not agree.

use std::fmt;

use serde::{Deserialize, Serialize};
use weft_collectives::Kind;

use super::description::{RootArgument, StepDescription, StepKind};

/// What one rank reports about its collective call.
#[derive(Serialize, Deserialize)]
pub struct CallDescription {
    pub job_rank: u32,
    /// On an intercommunicator, which of the two groups the rank is in.
    pub side: Option<bool>,
    /// The rank within its group.
    pub rank: usize,
    pub call: String,
    /// Whether every rank must have called a function of this name. That holds only for the C
    /// functions on the program's own communicators: weft makes calls of its own, and several Rust
    /// methods are one operation.
    pub is_user_call: bool,
    pub step: StepDescription,
}

/// How two ranks differ.
pub struct Mismatch<'a> {
    subject: &'static str,
    /// The two ranks, each with a phrase for what it has passed.
    sides: [(&'a CallDescription, String); 2],
}

pub fn find_mismatch(all: &[CallDescription]) -> Option<Mismatch<'_>> {
    let all = Vec::from_iter(all);
    let checks = [calls_differ, roots_differ, ops_differ, counts_differ, signatures_differ];
    checks.into_iter().find_map(|check| check(&all))
}

/// Compares the ranks that have a `value` with the first of them, and returns the first pair that
/// does not agree.
fn first_unlike<'a, T>(
    ranks: impl IntoIterator<Item = &'a CallDescription>,
    value: impl Fn(&'a CallDescription) -> Option<T>,
    agree: impl Fn(&T, &T) -> bool,
) -> Option<[&'a CallDescription; 2]> {
    let mut values = ranks.into_iter().filter_map(|it| Some((it, value(it)?)));
    let (first, wanted) = values.next()?;
    values.find(|(_, it)| !agree(&wanted, it)).map(|(other, _)| [first, other])
}

fn mismatch<'a>(
    subject: &'static str,
    pair: Option<[&'a CallDescription; 2]>,
    words: impl Fn(&CallDescription) -> String,
) -> Option<Mismatch<'a>> {
    pair.map(|pair| Mismatch { subject, sides: pair.map(|it| (it, words(it))) })
}

fn calls_differ<'a>(all: &[&'a CallDescription]) -> Option<Mismatch<'a>> {
    let name = |it: &'a CallDescription| it.is_user_call.then(|| it.call.trim_end_matches("_c"));
    let pair = first_unlike(all.iter().copied(), name, PartialEq::eq)
        .or_else(|| first_unlike(all.iter().copied(), |it| Some(it.step.kind), PartialEq::eq));
    let is_plain = pair.is_some_and(|[first, other]| first.call != other.call);
    mismatch("the calls differ", pair, |it| match it.step.kind {
        StepKind::Operation(_, kind) if !is_plain => {
            format!(", in a {}", Kind::NAMES[usize::from(kind)])
        }
        _ => String::new(),
    })
}

fn roots_differ<'a>(all: &[&'a CallDescription]) -> Option<Mismatch<'a>> {
    // The root's group, and `Ok` with the root's rank. A rank that passed `MPI_PROC_NULL` knows
    // only that it is not the root, which is `Err` with its own rank.
    let root = |it: &CallDescription| {
        it.step.root.map(|claim| match claim {
            RootArgument::Rank(rank) => (it.side.map(|side| !side), Ok(rank)),
            RootArgument::Here => (it.side, Ok(it.rank)),
            RootArgument::Beside => (it.side, Err(it.rank)),
        })
    };
    let agree = |(side, rank): &(_, _), (other_side, other): &(_, _)| {
        side == other_side
            && match (rank, other) {
                (Ok(rank), Ok(other)) => rank == other,
                (Ok(root), Err(not_root)) | (Err(not_root), Ok(root)) => root != not_root,
                (Err(_), Err(_)) => true,
            }
    };
    let mut ranks = all.to_vec();
    ranks.sort_by_key(|it| it.step.root == Some(RootArgument::Beside));
    mismatch("the roots differ", first_unlike(ranks, root, agree), |it| match it.step.root {
        Some(RootArgument::Rank(rank)) => format!(" with root {rank}"),
        Some(RootArgument::Here) => " with MPI_ROOT".into(),
        _ => " with MPI_PROC_NULL for the root".into(),
    })
}

fn ops_differ<'a>(all: &[&'a CallDescription]) -> Option<Mismatch<'a>> {
    let pair = first_unlike(all.iter().copied(), |it| it.step.op.as_ref(), PartialEq::eq);
    mismatch("the operations differ", pair, |it| {
        format!(" with {}", it.step.op.as_deref().unwrap_or_default())
    })
}

fn counts_differ<'a>(all: &[&'a CallDescription]) -> Option<Mismatch<'a>> {
    let mut groups = all.chunk_by(|a, b| a.side == b.side);
    let [first, other] = groups.find_map(|group| {
        first_unlike(group.iter().copied(), |it| it.step.counts.as_ref(), PartialEq::eq)
    })?;
    let counts = |it: &'a CallDescription| it.step.counts.as_deref().unwrap_or_default();
    let at = counts(first).iter().zip(counts(other)).position(|(a, b)| a != b)?;
    let sides =
        [first, other].map(|it| (it, format!(" with a count of {} for rank {at}", counts(it)[at])));
    Some(Mismatch { subject: "the counts differ", sides })
}

fn signatures_differ<'a>(all: &[&'a CallDescription]) -> Option<Mismatch<'a>> {
    let mut senders = Vec::from_iter(all.iter().copied().filter(|it| !it.step.sends.0.is_empty()));
    let receivers = Vec::from_iter(all.iter().copied().filter(|it| !it.step.receives.0.is_empty()));
    // Senders mostly pass the same signature, and then one of them stands for all.
    if receivers.iter().all(|it| it.step.receives.0.len() == 1) {
        senders.dedup_by(|a, b| a.side == b.side && a.step.sends == b.step.sends);
    }
    senders.into_iter().find_map(|sender| {
        let mut peers =
            receivers.iter().filter(|it| sender.side.is_none() || it.side != sender.side);
        peers.find_map(|&receiver| {
            let sent = sender.step.sends.for_peer(receiver.rank)?;
            let received = receiver.step.receives.for_peer(sender.rank)?;
            (!sent.agrees_with(received)).then(|| Mismatch {
                subject: "the type signatures differ",
                sides: [
                    (sender, format!(", which gives {sent} to rank {}", receiver.job_rank)),
                    (receiver, format!(", which takes {received} from rank {}", sender.job_rank)),
                ],
            })
        })
    })
}

impl fmt::Display for Mismatch<'_> {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        f.write_str(self.subject)?;
        self.sides
            .iter()
            .try_for_each(|(it, words)| write!(f, "\n  rank {}: {}{words}", it.job_rank, it.call))
    }
}
