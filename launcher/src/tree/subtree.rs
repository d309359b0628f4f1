//! Which hosts each node of the tree is to start.

use std::collections::HashSet;
use std::ffi::OsString;

use serde::{Deserialize, Serialize};
use weft_topology::Cpus;

use super::AgentCommand;
use super::step::Contact;
use crate::JobSpec;
use crate::job::Placement;
use crate::proxy_protocol::HostPlan;

/// Some hosts of a job. It is the first message to a child, which runs on the first of them.
#[derive(Clone, Serialize, Deserialize)]
pub(crate) struct Subtree {
    /// The plan, without what differs between hosts.
    pub common: HostPlan,
    pub agent: AgentCommand,
    /// The most children on other hosts that a node has. `None` if there is no limit.
    pub width: Option<usize>,
    pub hosts: Vec<HostShare>,
    /// Whether its parent has several relays.
    pub(super) has_siblings: bool,
}

/// What a host's plan does not have in common with the others.
#[derive(Clone, Default, Serialize, Deserialize)]
pub(crate) struct HostShare {
    pub index: u32,
    /// The name by which the agent knows the host.
    pub name: String,
    ranks: Vec<RankRun>,
    /// The CPUs of each rank, if a rank file gives them.
    pins: Vec<Cpus>,
    /// The ranks get these before the user's own variables, which win.
    pub variables: Vec<(OsString, OsString)>,
    /// Where the host's proxy waits for its parent, if `srun` has started it already.
    pub(super) contact: Option<Contact>,
}

/// Evenly spaced ranks of one program.
#[derive(Clone, Serialize, Deserialize)]
struct RankRun {
    first: u32,
    stride: u32,
    count: u32,
    program: u32,
}

impl HostShare {
    pub fn of_each_host(job: &JobSpec, placement: &Placement) -> Vec<Self> {
        let share =
            |(index, name): (u32, &String)| Self { index, name: name.clone(), ..Self::default() };
        let mut shares = Vec::from_iter((0..).zip(&placement.hosts).map(share));
        for (rank, &(host, program)) in (0..).zip(&placement.ranks) {
            shares[host as usize].add(rank, program);
        }
        for (&(host, _), (_, cpus)) in
            placement.ranks.iter().zip(job.rank_file.iter().flat_map(|it| &it.0))
        {
            shares[host as usize].pins.push(cpus.clone());
        }
        shares
    }

    fn user(&self) -> Option<&str> {
        self.name.rsplit_once('@').map(|(user, _)| user)
    }

    fn add(&mut self, rank: u32, program: u32) {
        match self.ranks.last_mut().filter(|run| run.program == program) {
            Some(run) if run.count == 1 => (run.stride, run.count) = (rank - run.first, 2),
            Some(run) if run.first + run.stride * run.count == rank => run.count += 1,
            _ => self.ranks.push(RankRun { first: rank, stride: 1, count: 1, program }),
        }
    }

    /// The host's ranks, each with the index of its program.
    pub fn ranks(&self) -> impl Iterator<Item = (u32, u32)> {
        self.ranks
            .iter()
            .flat_map(|run| (0..run.count).map(|at| (run.first + at * run.stride, run.program)))
    }

    /// Completes the `common` plan for this host.
    pub fn plan(&self, common: HostPlan) -> HostPlan {
        let mut plan = HostPlan { host: self.index, ranks: self.ranks().collect(), ..common };
        plan.binding.pins.extend_from_slice(&self.pins);
        for program in &mut plan.programs {
            program.variables.splice(..0, self.variables.iter().cloned());
        }
        plan
    }
}

impl Subtree {
    /// The launcher's children. Hosts share a subtree only if the same command reaches them as the same user. A
    /// name with no user stands for the launcher's, which a relay of another user would take for its own.
    pub fn of_job(
        common: &HostPlan,
        width: Option<usize>,
        hosts: impl Iterator<Item = (AgentCommand, HostShare)>,
    ) -> Vec<Self> {
        let (mut groups, mut nodes) = (Vec::<Self>::new(), HashSet::new());
        for (agent, host) in hosts {
            // A step has one task on each node, so a node that the job names in two ways needs a second step.
            let may_share = !agent.is_srun() || nodes.insert(host.name.clone());
            let is_alike = |it: &Self| it.agent == agent && it.hosts[0].user() == host.user();
            match groups.iter_mut().find(|group| may_share && is_alike(group)) {
                Some(group) => group.hosts.push(host),
                None => {
                    let common = HostPlan { environment: agent.environment(), ..common.clone() };
                    groups.push(Self {
                        common,
                        agent,
                        width,
                        hosts: vec![host],
                        has_siblings: false,
                    });
                }
            }
        }
        let is_one_step = |group: &Self| group.agent.is_srun() && width.is_some();
        groups
            .into_iter()
            .flat_map(|it| if is_one_step(&it) { vec![it] } else { it.split() })
            .collect()
    }

    /// The children of this subtree's relay. The first is the proxy of the relay's own host.
    pub(super) fn into_children(mut self) -> Vec<Self> {
        let own = HostShare { contact: None, ..self.hosts.remove(0) };
        let own = Self { agent: AgentCommand::fork(), ..self.with(vec![own]) };
        [own].into_iter().chain(self.split()).collect()
    }

    /// Whether one `srun` is to start the proxies of all these hosts.
    pub(super) fn needs_step(&self) -> bool {
        self.agent.is_srun() && self.hosts.len() > 1 && self.hosts[0].contact.is_none()
    }

    /// How many relays lie on the longest way to one of these hosts' proxies.
    pub(super) fn relay_levels(&self) -> u32 {
        let below = |&hosts: &usize| {
            (hosts > 1).then(|| (hosts - 1).div_ceil(self.width.unwrap_or(usize::MAX)))
        };
        std::iter::successors(below(&self.hosts.len()), below).count() as u32
    }

    pub(super) fn has_readers(&self) -> bool {
        let mut ranks = self.hosts.iter().flat_map(HostShare::ranks);
        ranks.any(|(rank, _)| self.common.readers.contains(rank))
    }

    /// Cuts the hosts into as many runs of about one length as the width allows. Neighbours stay together, so
    /// that their lookups of each other's addresses stay low in the tree.
    fn split(mut self) -> Vec<Self> {
        let mut hosts = std::mem::take(&mut self.hosts).into_iter();
        let parts = self.width.unwrap_or(usize::MAX).min(hosts.len());
        let part = |parts_left: usize| {
            let length = hosts.len().div_ceil(parts_left);
            self.with(hosts.by_ref().take(length).collect())
        };
        (1..=parts).rev().map(part).collect()
    }

    fn with(&self, hosts: Vec<HostShare>) -> Self {
        Self {
            common: self.common.clone(),
            agent: self.agent.clone(),
            width: self.width,
            hosts,
            has_siblings: false,
        }
    }
}

#[cfg(test)]
mod tests {
    use weft_transport::sim::seeds;

    use super::*;

    /// The hosts of the proxies below `nodes`, and the number of levels.
    fn walk(nodes: Vec<Subtree>, most_children: usize) -> (Vec<u32>, u32) {
        assert!(nodes.len() <= most_children);
        let (mut hosts, mut levels) = (Vec::new(), 0);
        for node in nodes {
            let (below, depth) = match &node.hosts[..] {
                [host] => (vec![host.index], 0),
                _ => walk(node.clone().into_children(), node.width.unwrap() + 1),
            };
            assert_eq!(node.relay_levels(), depth);
            hosts.extend(below);
            levels = levels.max(depth + 1);
        }
        (hosts, levels)
    }

    #[test]
    fn each_host_has_one_proxy_in_a_tree_of_bounded_width() {
        for (count, width, levels) in [
            (1, 2, 1),
            (64, 64, 1),
            (65, 64, 2),
            (4160, 64, 2),
            (4161, 64, 3),
            (14, 2, 3),
            (5, 1, 5),
        ] {
            let host = |index| (AgentCommand::fork(), HostShare { index, ..HostShare::default() });
            let top = Subtree::of_job(&HostPlan::default(), Some(width), (0..count).map(host));
            assert_eq!(walk(top, width), (Vec::from_iter(0..count), levels));
        }
    }

    #[test]
    fn runs_give_back_any_ranks() {
        for seed in seeds(200) {
            let (mut random, mut share) = (fastrand::Rng::with_seed(seed), HostShare::default());
            let ranks = Vec::from_iter((0..60).filter(|_| random.bool()).map(|it| (it, it / 25)));
            ranks.iter().for_each(|&(rank, program)| share.add(rank, program));
            assert_eq!(Vec::from_iter(share.ranks()), ranks, "seed {seed}");
        }
    }
}
