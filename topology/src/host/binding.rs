//! Applies a user's rule for binding to a host's CPUs.

use std::num::NonZero;

use serde::{Deserialize, Serialize};

use super::{Cpus, MemoryPolicy, Topology};
use crate::Level;

/// More ranks than one host can run.
const MAX_CPU_SETS: usize = 1 << 20;

/// How a host's CPUs go to its ranks.
#[derive(Clone, Debug, Default, Serialize, Deserialize)]
pub struct BindingRule {
    /// What each rank is bound to. By default that is an even share, and a host means no binding.
    pub to: Option<Level>,
    /// Ranks are dealt round the parts at this level, so many at a time.
    pub across: Option<(Level, NonZero<u32>)>,
    /// How many parts at a level each host was taken to have, when its ranks were counted. A host that
    /// has another number gives a warning.
    pub assumed_parts: Option<(Level, NonZero<u32>)>,
    /// How many of those parts lie between the starts of consecutive ranks. The default is one.
    pub stride: Option<NonZero<u32>>,
    /// Renumbers the ranks' CPU sets round the parts at this level. For a core, it numbers them in order.
    pub ranking: Option<Level>,
    /// The only CPUs that ranks get.
    pub within: Option<Cpus>,
    /// Whether each rank gets the next CPU of `within`, in the order in which they were named.
    pub is_ordered: bool,
    /// The CPUs of each rank in turn. They take the place of all other rules.
    pub pins: Vec<Cpus>,
    /// Whether lists of cores and default numbers of slots count hardware threads instead.
    pub counts_hwthreads: bool,
    /// Where the ranks' memory comes from, if not from the node that first uses it.
    pub memory: Option<MemoryPolicy>,
    /// How many parts at the level `to` each rank gets. The default is one.
    pub width: Option<NonZero<u32>>,
    /// Whether ranks may be bound to the same cores when there are too few.
    pub may_overload: bool,
    /// How many GPUs each rank gets. By default it sees all.
    pub gpus: Option<NonZero<u32>>,
    /// Whether each rank's CPUs are printed.
    pub is_reported: bool,
}

impl BindingRule {
    /// What the rule's lists and slots count: cores or hardware threads.
    pub fn unit(&self) -> Level {
        if self.counts_hwthreads { Level::HwThread } else { Level::Core }
    }

    /// Whether the rule names the CPUs that ranks get.
    pub fn names_cpus(&self) -> bool {
        self.within.is_some() || !self.pins.is_empty()
    }

    /// How many parts at `level` the rule lets ranks use on this host.
    pub fn parts_here(&self, level: Level) -> Result<usize, String> {
        if level == Level::Host {
            return Ok(1);
        }
        let mut host = Topology::load().map_err(|error| error.to_string())?;
        if let Some(cpus) = &self.within {
            host = host.within(&host.find(cpus, self.unit())?.concat());
        }
        Ok(if level == Level::Core { host.cores } else { host.parts_at(level).len() })
    }

    /// A warning if this host's ranks were counted for another number of parts than it has.
    pub fn count_warning(&self) -> Option<String> {
        let (level, assumed) = self.assumed_parts?;
        let own = self.parts_here(level).ok().filter(|&own| own != assumed.get() as usize)?;
        Some(format!(
            "warning: {} has {} for the job, but ppr has counted its ranks for the {assumed} of the \
             launcher's host: give their number with -ppn",
            crate::host_name(),
            counted((own, noun(level)))
        ))
    }
}

impl Topology {
    /// The CPUs of each rank, or an empty list if the ranks are not to be bound. Fails if the rule asks for
    /// more than the host has.
    pub fn bindings(&self, ranks: usize, rule: &BindingRule) -> Result<Vec<Vec<usize>>, String> {
        if !rule.pins.is_empty() {
            let pins = rule.pins.iter().cycle().take(ranks);
            return pins.map(|cpus| Ok(self.find(cpus, rule.unit())?.concat())).collect();
        }
        let Some(cpus) = &rule.within else { return self.ranked_cpu_sets(ranks, rule) };
        let (named, width) = (self.find(cpus, rule.unit())?, rule.width.map_or(1, NonZero::get));
        let cpu_sets = match rule.to {
            _ if rule.is_ordered => named.chunks_exact(width as usize).map(<[_]>::concat).collect(),
            Some(Level::Host) => Vec::new(),
            _ => self.within(&named.concat()).ranked_cpu_sets(ranks, rule)?,
        };
        if rule.is_ordered && cpu_sets.len() < if rule.may_overload { 1 } else { ranks } {
            let [ranks, all] =
                [(ranks, "rank"), (ranks * width as usize, noun(rule.unit()))].map(counted);
            return Err(format!(
                "binding {ranks} in order takes {all}, and the list has {}",
                named.len()
            ));
        }
        let cpu_sets = if cpu_sets.is_empty() { vec![named.concat()] } else { cpu_sets };
        Ok(cpu_sets.into_iter().cycle().take(ranks).collect())
    }

    fn ranked_cpu_sets(&self, ranks: usize, rule: &BindingRule) -> Result<Vec<Vec<usize>>, String> {
        let mut cpu_sets = self.cpu_sets(ranks, rule)?;
        let Some(level) = rule.ranking else { return Ok(cpu_sets) };
        cpu_sets.sort_by_cached_key(|cpu_set| {
            self.machine.cpus.iter().position(|&it| it == cpu_set[0])
        });
        Ok(self.spread(cpu_sets, (level < Level::Core).then_some((level, NonZero::<u32>::MIN))))
    }

    fn cpu_sets(&self, ranks: usize, rule: &BindingRule) -> Result<Vec<Vec<usize>>, String> {
        // With so many ranks for each part, the first parts are full even if the last stay empty.
        let full =
            rule.across.filter(|(level, at_a_time)| *level > Level::Host && at_a_time.get() > 1);
        let full = full
            .map_or(0, |(level, at_a_time)| self.parts_at(level).len() * at_a_time.get() as usize);
        let shares = self.shares(ranks.max(full)).or_else(|| self.shares(ranks));
        let cpu_sets = match (rule.to.or(rule.width.map(|_| Level::Core)), rule.across) {
            (None, _) => self.spread(shares.unwrap_or_default(), rule.across),
            (Some(level), Some(across))
                if rule.stride.is_some() || level < across.0 && rule.width.is_none() =>
            {
                self.stepped_cpu_sets(level, across, rule)
            }
            (Some(level), _) if level >= Level::Core || rule.width.is_some() => {
                self.spread(self.exclusive_cpu_sets(ranks, level, rule)?, rule.across)
            }
            (Some(level), Some(across)) if level == across.0 => {
                self.stepped_cpu_sets(level, across, rule)
            }
            // Ranks share a part that is larger than a core, and each lies where its share does.
            (Some(level), _) => {
                let parts = self.parts_at(level);
                let around =
                    |share: Vec<usize>| parts.iter().find(|it| it.contains(&share[0])).cloned();
                let cpu_sets = match shares.filter(|shares| shares.len() > parts.len()) {
                    Some(shares) => shares.into_iter().filter_map(around).collect(),
                    None => parts.to_vec(),
                };
                self.spread(cpu_sets, rule.across)
            }
        };
        Ok(cpu_sets.into_iter().cycle().take(ranks).collect())
    }

    /// Steps through the parts that the ranks go round. Each rank gets the parts at `level` that begin there.
    fn stepped_cpu_sets(
        &self,
        level: Level,
        (across, at_a_time): (Level, NonZero<u32>),
        rule: &BindingRule,
    ) -> Vec<Vec<usize>> {
        let [stride, width] =
            [rule.stride, rule.width].map(|it| it.map_or(1, NonZero::get) as usize);
        let cpu_set = |start: &Vec<usize>| {
            let parts = self.parts_at(level).iter().skip_while(|it| !it.contains(&start[0]));
            Vec::from_iter(parts.take(width).flatten().copied())
        };
        let cpu_sets =
            self.parts_at(across).iter().step_by(stride).map(cpu_set).filter(|it| !it.is_empty());
        cpu_sets
            .flat_map(|it| std::iter::repeat_n(it, at_a_time.get() as usize))
            .take(MAX_CPU_SETS)
            .collect()
    }

    /// Cuts the parts at `level` into CPU sets of one rank each. No set straddles two of the parts that the
    /// ranks go round.
    fn exclusive_cpu_sets(
        &self,
        ranks: usize,
        level: Level,
        rule: &BindingRule,
    ) -> Result<Vec<Vec<usize>>, String> {
        let width = rule.width.map_or(1, NonZero::get) as usize;
        let across = rule.across.filter(|&(outer, _)| Level::Host < outer && outer < level);
        let (outer, at_a_time) = across.map_or((Level::Host, 1), |(it, n)| (it, n.get() as usize));
        let groups =
            Vec::from_iter(self.parts_at(outer).iter().map(|it| self.parts_inside(it, level)));
        let cut =
            |group: &Vec<Vec<usize>>| Vec::from_iter(group.chunks_exact(width).map(<[_]>::concat));
        let cpu_sets = Vec::from_iter(groups.iter().flat_map(cut));

        let (least, in_a_row) =
            (groups.iter().map(Vec::len).min().unwrap_or(0), at_a_time.min(ranks));
        let is_room = cpu_sets.len() >= ranks && (in_a_row == 1 || least >= in_a_row * width);
        // Where hardware threads count as CPUs, a core has room for a rank on each.
        let is_by_thread = rule.counts_hwthreads && width == 1 && ranks <= self.cpus.len();
        if is_room || (rule.may_overload || is_by_thread) && !cpu_sets.is_empty() {
            return Ok(cpu_sets);
        }
        let (total, unit) = (self.parts_at(level).len(), noun(level));
        let need = |ranks| {
            let [ranks, each, all] =
                [(ranks, "rank"), (width, unit), (ranks * width, unit)].map(counted);
            format!("binding {ranks} to {each} each takes {all}")
        };
        let shortage = if ranks * width > total {
            format!("{}, and this host has {total} for the job", need(ranks))
        } else {
            let most = if in_a_row > 1 { in_a_row } else { ranks.div_ceil(groups.len()) };
            format!("{} in one {}, which has {least}", need(most), noun(outer))
        };
        let sharing =
            if cpu_sets.is_empty() { "" } else { ", or let ranks share them with --oversubscribe" };
        Err(format!("{shortage}; ask for fewer{sharing}"))
    }

    /// Reorders `cpu_sets` so that they go round the parts at a level.
    fn spread(
        &self,
        cpu_sets: Vec<Vec<usize>>,
        across: Option<(Level, NonZero<u32>)>,
    ) -> Vec<Vec<usize>> {
        let Some((level, at_a_time)) = across else { return cpu_sets };
        let parts = self.parts_at(level);
        let mut taken = vec![0; parts.len()];
        let turn = |cpu_set: Vec<usize>| {
            let part = parts.iter().position(|part| part.contains(&cpu_set[0])).unwrap_or(0);
            taken[part] += 1;
            ((taken[part] - 1) / at_a_time.get(), part, cpu_set)
        };
        let mut turns: Vec<_> = cpu_sets.into_iter().map(turn).collect();
        turns.sort();
        turns.into_iter().map(|(.., cpu_set)| cpu_set).collect()
    }

    pub(super) fn parts_inside(&self, cpus: &[usize], level: Level) -> Vec<Vec<usize>> {
        self.parts_at(level).iter().filter(|it| cpus.contains(&it[0])).cloned().collect()
    }

    /// The CPUs of each part at `level`. A host that lacks the level is one part.
    pub fn parts_at(&self, level: Level) -> &[Vec<usize>] {
        match &self.parts[level as usize][..] {
            [] => std::slice::from_ref(&self.cpus),
            parts => parts,
        }
    }
}

/// What the options call a part at `level`.
pub(super) fn noun(level: Level) -> &'static str {
    match level {
        Level::Package => "socket",
        Level::Core => "core",
        Level::HwThread => "hardware thread",
        _ => level.name(),
    }
}

pub(super) fn counted((count, noun): (usize, &str)) -> String {
    format!("{count} {noun}{}", if count == 1 { "" } else { "s" })
}
