//! Formats what all ranks are doing in few lines, for `weft status` and for a deadlock.

use std::collections::{BTreeSet, HashMap};
use std::fmt::{self, Formatter};
use std::time::Duration;

use serde::{Deserialize, Serialize};

use crate::{Activity, Clause, RankStatus, Wait};

const MAX_ENTRIES: usize = 32;
const MAX_RANGES: usize = 12;

/// What the ranks of a job have answered. It prints as indented lines, each after a newline.
#[derive(Clone, Debug, Default, Serialize, Deserialize)]
pub struct StatusReport {
    /// How many ranks the job has.
    pub size: u32,
    /// The status of each rank that has answered, in any order.
    pub statuses: Vec<RankStatus>,
    /// The ranks that are known to be lost.
    pub lost: Vec<u32>,
}

impl StatusReport {
    /// The report of a proved deadlock: a heading, the cycle of waiting ranks, and then the other ranks.
    pub fn of_deadlock(&self) -> impl fmt::Display {
        fmt::from_fn(|f| {
            f.write_str("deadlock: every rank waits in MPI, and no message is on its way")?;
            let cycle = self.cycle();
            let shown = &cycle[..cycle.len().min(MAX_ENTRIES / 2)];
            if let Some(first) = cycle.first() {
                f.write_str("\n  the cycle: ")?;
                shown.iter().try_for_each(|it| write!(f, "rank {} -> ", it.rank))?;
                if cycle.len() > shown.len() {
                    write!(f, "{} more -> ", cycle.len() - shown.len())?;
                }
                write!(f, "rank {}", first.rank)?;
            }
            shown.iter().try_for_each(|it| write_entry(f, &[it]))?;
            self.write_all_but(f, shown)
        })
    }

    /// A cycle of ranks: each waits for the next, and the last for the first. It is empty if there is none.
    fn cycle(&self) -> Vec<&RankStatus> {
        let mut unseen: HashMap<_, _> = self.statuses.iter().map(|it| (it.rank, it)).collect();
        for start in 0..self.size {
            let (mut path, mut next) = (Vec::new(), Some(start));
            while let Some(status) = next.and_then(|rank| unseen.remove(&rank)) {
                path.push(status);
                next = waits_of(status).iter().find_map(|it| it.object.as_ref()?.peer);
            }
            if let Some(at) = path.iter().position(|it| Some(it.rank) == next) {
                return path.split_off(at);
            }
        }
        Vec::new()
    }

    fn write_all_but(&self, f: &mut Formatter<'_>, written: &[&RankStatus]) -> fmt::Result {
        let mut alike = HashMap::<_, Vec<_>>::new();
        for it in self.statuses.iter().filter(|it| !written.contains(it)) {
            alike.entry(grouping_key(it)).or_default().push(it);
        }
        // The smallest groups come first, since they are the likeliest to explain the rest.
        let mut entries = Vec::from_iter(alike.into_values());
        entries.sort_by_key(|ranks| (ranks.len(), ranks.iter().map(|it| it.rank).min()));
        let rest = entries.split_off(entries.len().min(MAX_ENTRIES));
        entries.iter().try_for_each(|ranks| write_entry(f, ranks))?;

        let known: BTreeSet<_> =
            self.statuses.iter().map(|it| &it.rank).chain(&self.lost).collect();
        let others: [(BTreeSet<_>, _); 3] = [
            (rest.iter().flatten().map(|it| it.rank).collect(), "in other waits"),
            (self.lost.iter().copied().collect(), "lost"),
            (
                (0..self.size).filter(|rank| !known.contains(rank)).collect(),
                "no answer: suspended, or not between MPI_Init and MPI_Finalize",
            ),
        ];
        let mut others = others.iter().filter(|(ranks, _)| !ranks.is_empty());
        others.try_for_each(|(ranks, state)| write!(f, "\n  {}: {state}", in_words(ranks)))
    }
}

impl fmt::Display for StatusReport {
    fn fmt(&self, f: &mut Formatter<'_>) -> fmt::Result {
        self.write_all_but(f, &[])
    }
}

fn waits_of(status: &RankStatus) -> &[Wait] {
    if let Activity::Waiting(waits) = &status.activity { waits } else { &[] }
}

/// Ranks with equal keys share an entry of the report. The key leaves out their times and their peers.
fn grouping_key(status: &RankStatus) -> impl Eq + std::hash::Hash {
    let waits = waits_of(status).iter().map(|wait| {
        let clauses = wait.object.iter().chain(&wait.notes);
        let message = clauses.map(|it| (&it.before, it.peer.is_some(), &it.after));
        (&wait.call, wait.object.is_some(), Vec::from_iter(message))
    });
    (std::mem::discriminant(&status.activity), Vec::from_iter(waits))
}

/// Writes one entry. `ranks` have the same [`grouping_key`], and there is at least one.
fn write_entry(f: &mut Formatter<'_>, ranks: &[&RankStatus]) -> fmt::Result {
    let hosts = Vec::from_iter(BTreeSet::from_iter(ranks.iter().map(|it| it.host.as_str())));
    let hosts = if let [host] = hosts[..] { host.into() } else { format!("{} hosts", hosts.len()) };
    let who = format!("\n  {} on {hosts}", in_words(&ranks.iter().map(|it| it.rank).collect()));
    match &ranks[0].activity {
        Activity::Outside => write!(f, "{who}: outside MPI"),
        Activity::Busy => write!(f, "{who}: testing, or in calls that do not wait long"),
        Activity::NotWaiting => {
            write!(f, "{who}: outside MPI, or in a call that had not waited long")
        }
        Activity::Waiting(threads) => (0..threads.len()).try_for_each(|thread| {
            f.write_str(&who)?;
            write_wait(f, &Vec::from_iter(ranks.iter().map(|it| &waits_of(it)[thread])))
        }),
    }
}

fn write_wait(f: &mut Formatter<'_>, waits: &[&Wait]) -> fmt::Result {
    let durations = || waits.iter().map(|it| it.duration);
    let [least, most] =
        [durations().min(), durations().max()].map(|it| time(it.unwrap_or_default()));
    let since = if least == most { most } else { format!("{least} to {most}") };
    write!(f, ": in {} for {since}", waits[0].call)?;
    if waits[0].object.is_some() {
        write!(f, ", {}", folded(waits.iter().filter_map(|it| it.object.as_ref())))?;
    }
    (0..waits[0].notes.len())
        .try_for_each(|note| write!(f, "\n    {}", folded(waits.iter().map(|it| &it.notes[note]))))
}

/// Merges `clauses`, which differ only in their peers.
fn folded<'a>(clauses: impl Iterator<Item = &'a Clause> + Clone) -> String {
    let peers = in_words(&clauses.clone().filter_map(|it| it.peer).collect());
    clauses.take(1).map(|Clause { before, after, .. }| format!("{before}{peers}{after}")).collect()
}

/// Lists ranks, as in "ranks 0-3, 7".
fn in_words(ranks: &BTreeSet<u32>) -> String {
    let ranks = Vec::from_iter(ranks);
    let range = |range: &[&u32]| match range {
        [first, .., last] => format!("{first}-{last}"),
        _ => range[0].to_string(),
    };
    let ranges = Vec::from_iter(ranks.chunk_by(|a, b| **a + 1 == **b).map(range));
    let list = ranges[..ranges.len().min(MAX_RANGES)].join(", ");
    match ranks.len() {
        0 => String::new(),
        1 => format!("rank {list}"),
        all if ranges.len() > MAX_RANGES => format!("ranks {list}, ... ({all} in all)"),
        _ => format!("ranks {list}"),
    }
}

fn time(duration: Duration) -> String {
    match duration.as_secs() {
        0..10 => format!("{:.1} s", duration.as_secs_f64()),
        seconds @ 10..120 => format!("{seconds} s"),
        seconds @ 120..7200 => format!("{} min", seconds / 60),
        seconds => format!("{:.1} h", seconds as f64 / 3600.0),
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    fn waiting(rank: u32, peer: u32, seconds: u64) -> RankStatus {
        let object = Some(Clause { before: "for ".into(), peer: Some(peer), after: "!".into() });
        let wait = Wait {
            call: "W".into(),
            duration: Duration::from_secs(seconds),
            object,
            notes: vec![],
        };
        RankStatus { rank, host: format!("h{}", rank / 4), activity: Activity::Waiting(vec![wait]) }
    }

    #[test]
    fn like_ranks_share_a_line_and_the_odd_one_comes_first() {
        let mut statuses =
            Vec::from_iter([0, 1, 2, 5].map(|it| waiting(it, 3, 11 + 60 * u64::from(it))));
        statuses.push(RankStatus { activity: Activity::Outside, ..waiting(3, 0, 0) });
        assert_eq!(
            StatusReport { size: 8, statuses, lost: vec![4] }.to_string(),
            "\n  rank 3 on h0: outside MPI\
             \n  ranks 0-2, 5 on 2 hosts: in W for 11 s to 5 min, for rank 3!\
             \n  rank 4: lost\
             \n  ranks 6-7: no answer: suspended, or not between MPI_Init and MPI_Finalize"
        );
    }

    #[test]
    fn cycle_leaves_out_the_ranks_that_only_lead_to_it() {
        let statuses =
            [(0, 2), (1, 3), (2, 3), (3, 2)].map(|(rank, peer)| waiting(rank, peer, 1)).into();
        let text = StatusReport { size: 4, statuses, lost: vec![] }.of_deadlock().to_string();
        assert_eq!(
            Vec::from_iter(text.lines().skip(1)),
            [
                "  the cycle: rank 2 -> rank 3 -> rank 2",
                "  rank 2 on h0: in W for 1.0 s, for rank 3!",
                "  rank 3 on h0: in W for 1.0 s, for rank 2!",
                "  ranks 0-1 on h0: in W for 1.0 s, for ranks 2-3!"
            ]
        );
    }

    #[test]
    fn report_of_a_large_job_stays_short() {
        let unlike = |rank| {
            let mut status = waiting(rank, (rank + 1) % 10_000, 1);
            let Activity::Waiting(waits) = &mut status.activity else { unreachable!() };
            waits[0].call = format!("W{}", rank % 100);
            status
        };
        let report = StatusReport {
            size: 10_000,
            statuses: (0..10_000).map(unlike).collect(),
            lost: vec![],
        };
        let text = report.of_deadlock().to_string();
        assert!(text.lines().count() < 60 && text.len() < 16_000, "{text}");
    }
}
