//! Ranks that are doing the same, which share an entry of a report.

use std::fmt::{self, Formatter};
use std::time::Duration;

use serde::{Deserialize, Serialize};

use crate::rank_list::RankList;
use crate::{Activity, Clause, Wait};

/// Ranks whose activities differ only in their times and their peers. It prints as indented lines, each after
/// a newline.
#[derive(Clone, Debug, Serialize, Deserialize)]
pub struct RankGroup {
    pub ranks: RankList,
    /// The numbers of the ranks' hosts.
    hosts: RankList,
    /// The name of the ranks' hosts, if they all have the same.
    host_name: Option<String>,
    /// The activity of one of the ranks.
    sample: Activity,
    /// What differs between the ranks, for each of the sample's waits.
    spreads: Vec<Spread>,
}

#[derive(Clone, Debug, Serialize, Deserialize)]
struct Spread {
    shortest: Duration,
    longest: Duration,
    /// The peers of each of the wait's clauses.
    peers: Vec<RankList>,
}

impl RankGroup {
    pub fn of(rank: u32, host: u32, host_name: String, activity: Activity) -> Self {
        let spread = |wait: &Wait| Spread {
            shortest: wait.duration,
            longest: wait.duration,
            peers: clauses_of(wait).map(|it| RankList::repeatable(it.peer)).collect(),
        };
        Self {
            ranks: RankList::of(rank),
            hosts: RankList::of(host),
            host_name: Some(host_name),
            spreads: activity.waits().iter().map(spread).collect(),
            sample: activity,
        }
    }

    pub fn is_like(&self, other: &Self) -> bool {
        grouping_key(&self.sample) == grouping_key(&other.sample)
    }

    /// Adds the ranks of a group that [is like](Self::is_like) this one.
    pub fn merge(&mut self, other: Self) {
        self.ranks.merge(other.ranks);
        self.hosts.merge(other.hosts);
        self.host_name.take_if(|name| Some(&*name) != other.host_name.as_ref());
        for (ours, theirs) in self.spreads.iter_mut().zip(other.spreads) {
            ours.shortest = ours.shortest.min(theirs.shortest);
            ours.longest = ours.longest.max(theirs.longest);
            ours.peers.iter_mut().zip(theirs.peers).for_each(|(ours, theirs)| ours.merge(theirs));
        }
    }
}

fn clauses_of(wait: &Wait) -> impl Iterator<Item = &Clause> {
    wait.object.iter().chain(&wait.notes)
}

fn grouping_key(activity: &Activity) -> impl Eq {
    let waits = activity.waits().iter().map(|wait| {
        let message = clauses_of(wait).map(|it| (&it.before, it.peer.is_some(), &it.after));
        (&wait.call, wait.object.is_some(), Vec::from_iter(message))
    });
    (std::mem::discriminant(activity), Vec::from_iter(waits))
}

impl fmt::Display for RankGroup {
    fn fmt(&self, f: &mut Formatter<'_>) -> fmt::Result {
        let hosts = self.host_name.clone().unwrap_or_else(|| match self.hosts.count() {
            // Containers on one host may have names of their own.
            1 => "one host".into(),
            count => format!("{count} hosts"),
        });
        let who = format!("\n  {} on {hosts}", self.ranks);
        match &self.sample {
            Activity::Outside => write!(f, "{who}: outside MPI"),
            Activity::Busy => write!(f, "{who}: testing, or in calls that do not wait long"),
            Activity::NotWaiting => {
                write!(f, "{who}: outside MPI, or in a call that had not waited long")
            }
            Activity::Waiting(waits) => {
                waits.iter().zip(&self.spreads).try_for_each(|(wait, it)| {
                    f.write_str(&who)?;
                    write_wait(f, wait, it)
                })
            }
        }
    }
}

fn write_wait(f: &mut Formatter<'_>, wait: &Wait, spread: &Spread) -> fmt::Result {
    let [least, most] = [spread.shortest, spread.longest].map(time);
    let since = if least == most { most } else { format!("{least} to {most}") };
    write!(f, ": in {} for {since}", wait.call)?;
    let separators = wait.object.iter().map(|_| ", ").chain(std::iter::repeat("\n    "));
    let mut clauses = separators.zip(clauses_of(wait)).zip(&spread.peers);
    clauses.try_for_each(|((gap, it), peers)| write!(f, "{gap}{}{peers}{}", it.before, it.after))
}

fn time(duration: Duration) -> String {
    match duration.as_secs() {
        0..10 => format!("{:.1} s", duration.as_secs_f64()),
        seconds @ 10..120 => format!("{seconds} s"),
        seconds @ 120..7200 => format!("{} min", seconds / 60),
        seconds => format!("{:.1} h", seconds as f64 / 3600.0),
    }
}
