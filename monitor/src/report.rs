//! What all ranks are doing, in few lines, for `weft status` and for a deadlock. Each monitor merges the
//! reports of its neighbours, so a report's size does not grow with the job.

use std::fmt::{self, Formatter};
use std::time::Duration;

use rangemap::RangeSet;
use serde::{Deserialize, Serialize};

use crate::rank_group::RankGroup;
use crate::rank_list::RankList;
use crate::wait_graph::Cycle;

const MAX_SHOWN_GROUPS: usize = 32;
/// More are kept than shown, since a group that is small in one subtree may turn out to be large.
const MAX_KEPT_GROUPS: usize = 64;

/// What the ranks of a job have answered. It prints as indented lines, each after a newline.
#[derive(Clone, Debug, Default, Serialize, Deserialize)]
pub struct StatusReport {
    /// How many ranks the job has.
    pub size: u32,
    pub(crate) answered: RangeSet<u32>,
    pub(crate) lost: RangeSet<u32>,
    /// The ranks of a deadlock's cycle, each in a group of its own.
    apart: Vec<RankGroup>,
    /// The smallest groups come first, since they are the likeliest to explain the rest.
    groups: Vec<RankGroup>,
    /// The ranks of the groups that there was no room for.
    others: RankList,
}

impl StatusReport {
    /// Adds the group of one rank. A rank that `stays_apart` is merged with no other.
    pub(crate) fn add_rank(&mut self, group: RankGroup, stays_apart: bool) {
        self.answered.extend(group.ranks.first().map(|rank| rank..rank + 1));
        if stays_apart { self.apart.push(group) } else { self.add_groups([group]) }
    }

    /// Adds the report of other ranks.
    pub(crate) fn merge(&mut self, other: Self) {
        self.size = self.size.max(other.size);
        self.answered.extend(other.answered);
        self.lost.extend(other.lost);
        self.apart.extend(other.apart);
        self.others.merge(other.others);
        self.add_groups(other.groups);
    }

    fn add_groups(&mut self, groups: impl IntoIterator<Item = RankGroup>) {
        for group in groups {
            match self.groups.iter_mut().find(|it| it.is_like(&group)) {
                Some(like) => like.merge(group),
                None => self.groups.push(group),
            }
        }
        self.groups.sort_by_cached_key(|it| (it.ranks.count(), it.ranks.first()));
        let kept = self.groups.len().min(MAX_KEPT_GROUPS);
        self.groups.drain(kept..).for_each(|it| self.others.merge(it.ranks));
    }

    /// The report of a deadlock that is proved, or suspected after a `stall`: a heading, the cycle of waiting ranks, and
    /// then the other ranks.
    pub(crate) fn of_deadlock(&self, cycle: &Cycle, stall: Option<Duration>) -> impl fmt::Display {
        fmt::from_fn(move |f| {
            match stall.map(|it| it.as_secs_f64()) {
                None => {
                    f.write_str("deadlock: every rank waits in MPI, and no message is on its way")?
                }
                Some(seconds) => write!(
                    f,
                    "possible deadlock: for {seconds} s every rank has waited or polled, and no message has moved. \
                     The job goes on"
                )?,
            }
            if let Some(first) = cycle.shown.first() {
                f.write_str("\n  the cycle: ")?;
                cycle.shown.iter().try_for_each(|rank| write!(f, "rank {rank} -> "))?;
                if cycle.more > 0 {
                    write!(f, "{} more -> ", cycle.more)?;
                }
                write!(f, "rank {first}")?;
            }
            let group_of = |&rank| self.apart.iter().find(|it| it.ranks.first() == Some(rank));
            cycle.shown.iter().filter_map(group_of).try_for_each(|it| write!(f, "{it}"))?;
            write!(f, "{self}")
        })
    }
}

impl fmt::Display for StatusReport {
    fn fmt(&self, f: &mut Formatter<'_>) -> fmt::Result {
        let (shown, rest) = self.groups.split_at(self.groups.len().min(MAX_SHOWN_GROUPS));
        shown.iter().try_for_each(|group| write!(f, "{group}"))?;

        let (mut others, known) = (self.others.clone(), &self.answered | &self.lost);
        rest.iter().for_each(|group| others.merge(group.ranks.clone()));
        let lists = [
            (others, "in other waits"),
            (self.lost.iter().cloned().collect(), "lost"),
            (
                known.gaps(&(0..self.size)).collect(),
                "no answer: suspended, or not between MPI_Init and MPI_Finalize",
            ),
        ];
        let mut lists = lists.iter().filter(|(ranks, _)| ranks.count() > 0);
        lists.try_for_each(|(ranks, state)| write!(f, "\n  {ranks}: {state}"))
    }
}

#[cfg(test)]
mod tests {
    use weft_topology::HostMap;

    use super::*;
    use crate::tree::Tree;
    use crate::{Activity, Clause, Wait};

    fn waiting(call: &str, peer: u32, seconds: u64) -> Activity {
        let object = Some(Clause { before: "for ".into(), peer: Some(peer), after: "!".into() });
        let duration = Duration::from_secs(seconds);
        Activity::Waiting(vec![Wait { call: call.into(), duration, object, notes: vec![] }])
    }

    fn group(rank: u32, host: u32, activity: Activity) -> RankGroup {
        RankGroup::of(rank, host, format!("h{host}"), activity)
    }

    /// The report at the root, and the most bytes that any rank has sent.
    fn merged(hosts: &HostMap, activity: impl Fn(u32) -> Activity) -> (String, usize) {
        fn of_subtree(
            tree: &Tree<'_>,
            rank: u32,
            activity: &impl Fn(u32) -> Activity,
            most_bytes: &mut usize,
        ) -> StatusReport {
            let mut report = StatusReport { size: tree.hosts.ranks(), ..Default::default() };
            report.add_rank(group(rank, tree.hosts.host_of(rank), activity(rank)), false);
            for child in tree.children_of(rank) {
                let sent = of_subtree(tree, child, activity, most_bytes);
                let sent = postcard::to_stdvec(&sent).unwrap();
                *most_bytes = sent.len().max(*most_bytes);
                report.merge(postcard::from_bytes(&sent).unwrap());
            }
            report
        }
        let (tree, mut most_bytes) = (Tree { hosts, width: 4, lost: &RangeSet::new() }, 0);
        (of_subtree(&tree, 0, &activity, &mut most_bytes).to_string(), most_bytes)
    }

    #[test]
    fn like_ranks_share_a_line_and_the_odd_one_comes_first() {
        let lost = std::iter::once(4..5).collect();
        let mut report = StatusReport { size: 8, lost, ..Default::default() };
        for rank in [0, 1, 2, 5] {
            report
                .add_rank(group(rank, rank / 4, waiting("W", 3, 11 + 60 * u64::from(rank))), false);
        }
        report.add_rank(group(3, 0, Activity::Outside), false);
        assert_eq!(
            report.to_string(),
            "\n  rank 3 on h0: outside MPI\
             \n  ranks 0-2, 5 on 2 hosts: in W for 11 s to 5 min, for rank 3!\
             \n  rank 4: lost\
             \n  ranks 6-7: no answer: suspended, or not between MPI_Init and MPI_Finalize"
        );
    }

    #[test]
    fn ranks_of_the_cycle_come_first_and_in_its_order() {
        let mut report = StatusReport { size: 4, ..Default::default() };
        for (rank, peer) in [(0, 2), (1, 3), (2, 3), (3, 2)] {
            report.add_rank(group(rank, 0, waiting("W", peer, 1)), rank > 1);
        }
        let text = report.of_deadlock(&Cycle { shown: vec![3, 2], more: 0 }, None).to_string();
        assert_eq!(
            Vec::from_iter(text.lines().skip(1)),
            [
                "  the cycle: rank 3 -> rank 2 -> rank 3",
                "  rank 3 on h0: in W for 1.0 s, for rank 2!",
                "  rank 2 on h0: in W for 1.0 s, for rank 3!",
                "  ranks 0-1 on h0: in W for 1.0 s, for ranks 2-3!"
            ]
        );
    }

    #[test]
    fn cyclic_placement_is_reported_exactly() {
        let hosts = HostMap::from_mapping("(vector,(0,32,1))", 32 * 128).unwrap();
        let activity =
            |rank| if rank == 4000 { Activity::Outside } else { waiting("W", rank + 1, 1) };
        assert_eq!(
            merged(&hosts, activity).0,
            "\n  rank 4000 on h0: outside MPI\
             \n  ranks 0-3999, 4001-4095 on 32 hosts: in W for 1.0 s, for ranks 1-4000, 4002-4096!"
        );
    }

    #[test]
    fn scattered_ranks_are_counted_in_bytes_that_do_not_grow_with_the_job() {
        let activity = |rank| if rank % 2 == 0 { Activity::Outside } else { waiting("W", rank, 1) };
        let [(_, small), (text, large)] =
            [5000, 20_000].map(|ranks| merged(&HostMap::blocks(ranks, 100), activity));
        assert!(large < 2 * small, "{small} and {large} bytes");
        assert!(text.contains("20, 22, ... (10000 in all) on 200 hosts: outside MPI"), "{text}");
        assert!(text.ends_with("21, 23, ...!"), "{text}");
    }

    #[test]
    fn report_of_many_unlike_waits_stays_short_and_leaves_out_no_rank() {
        let activity = |rank| waiting(&format!("W{rank}"), 0, 1);
        let (text, bytes) = merged(&HostMap::blocks(500, 10), activity);
        assert!(text.ends_with("\n  ranks 32-499: in other waits"), "{text}");
        assert!(text.lines().count() == 34 && bytes < 4000, "{bytes} bytes: {text}");
    }
}
