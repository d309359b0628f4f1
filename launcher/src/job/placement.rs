//! Assigns a job's ranks to its hosts.

use std::collections::HashMap;
use std::num::NonZero;

use weft_topology::host_name;

use super::hosts::{HostEntry, Hosts};
use super::rank_file::RankFileHost;
use super::{JobSpec, Program, RankFile, Ranking};

const MAX_RANKS: usize = 1 << 24;

/// Where each rank runs, and what.
#[derive(Debug, Default)]
pub(crate) struct Placement {
    /// The names of the hosts that have ranks, in the order of their first ranks.
    pub hosts: Vec<String>,
    /// For each rank, the index of its host and of its program.
    pub ranks: Vec<(u32, u32)>,
    /// How many ranks there is room for.
    pub universe: u32,
    /// The job's hosts and their slots, whether they have ranks or not.
    pub slots: Vec<(String, u32)>,
    /// Each host's index, and how many ranks it has.
    loads: HashMap<String, (u32, u32)>,
}

/// Hands out the slots of one list of hosts, round and round.
struct SlotAllocator {
    entries: Vec<HostEntry>,
    slots: u32,
    /// Each turn is an entry, and how many ranks in a row it takes.
    turns: Vec<(usize, u32)>,
    turn: usize,
    assigned_in_turn: u32,
    /// Whether to pass over slots that other lists' ranks have taken. This ends once the turns have gone
    /// round.
    skips_taken_slots: bool,
}

impl Placement {
    /// `default` are the hosts of a job that names none. Without them it runs here.
    pub fn new(job: &JobSpec, default: Option<&Hosts>) -> Result<Self, String> {
        let named = job.hosts.as_ref().or(default);
        let here = match named {
            Some(_) => Hosts(Vec::new()),
            None => Hosts(vec![HostEntry::new(host_name(), slots_here(job)?)]),
        };
        let mut common = SlotAllocator {
            skips_taken_slots: true,
            ..SlotAllocator::new(named.unwrap_or(&here), job)
        };
        let slots = common.entries.iter().map(|it| (it.name.clone(), it.slots)).collect();
        let mut placement = Self { slots, ..Self::default() };
        match &job.rank_file {
            Some(file) => placement.follow(file, job)?,
            None => placement.assign(&mut common, job)?,
        }
        let universe = job.universe.map_or(common.slots, NonZero::get);
        placement.universe = universe.max(placement.ranks.len() as u32);
        Ok(placement)
    }

    fn assign(&mut self, common: &mut SlotAllocator, job: &JobSpec) -> Result<(), String> {
        for (index, program) in (0..).zip(&job.programs) {
            let mut own = program.hosts.as_ref().map(|hosts| SlotAllocator::new(hosts, job));
            let allocator = own.as_mut().unwrap_or(&mut *common);
            if allocator.entries.is_empty() {
                return Err("no rank may run on this host, and there is no other: name some".into());
            }
            let (first, ranks) =
                (self.ranks.len(), program.ranks.map_or(allocator.slots, NonZero::get));
            if first + ranks as usize > MAX_RANKS {
                return Err(format!("a job may have {MAX_RANKS} ranks: ask for fewer"));
            }
            for _ in 0..ranks {
                let host = allocator.assign(self).ok_or_else(|| {
                    let limit = if job.keeps_to_slots { "slots" } else { "max_slots" };
                    let placed = self.ranks.len();
                    format!("the hosts' {limit} leave room for only {placed} ranks: ask for fewer")
                })?;
                self.ranks.push((host, index));
            }
            job.ranking.iter().for_each(|&ranking| renumber(&mut self.ranks[first..], ranking));
        }
        Ok(())
    }

    fn follow(&mut self, RankFile(places): &RankFile, job: &JobSpec) -> Result<(), String> {
        for (index, program) in (0..).zip(&job.programs) {
            let first = self.ranks.len();
            let end =
                program.ranks.map_or(places.len().max(first + 1), |it| first + it.get() as usize);
            let missing = || format!("the rank file has no line for rank {}", places.len());
            for (host, _) in places.get(first..end).ok_or_else(missing)? {
                let name = match host {
                    RankFileHost::Named(name) => usual_name(name),
                    RankFileHost::Relative(index) => self.slots.get(*index).map(|it| it.0.clone()).ok_or_else(|| {
                        let hosts = self.slots.len();
                        format!("the rank file names the host +n{index}, and the job has only {hosts}, from +n0")
                    })?,
                };
                let host = self.load(&HostEntry::new(name, 1));
                self.ranks.extend(host.map(|host| (host, index)));
            }
        }
        Ok(())
    }

    /// Gives the host of `entry` one more rank, if it may have one, and returns its index.
    fn load(&mut self, HostEntry { name, max_slots, .. }: &HostEntry) -> Option<u32> {
        let (index, load) = self.loads.entry(name.clone()).or_insert_with(|| {
            self.hosts.push(name.clone());
            (self.hosts.len() as u32 - 1, 0)
        });
        (*load < max_slots.unwrap_or(u32::MAX)).then(|| *load += 1).map(|()| *index)
    }
}

impl SlotAllocator {
    fn new(hosts: &Hosts, job: &JobSpec) -> Self {
        // One entry for each host, with all its slots and its lowest limit.
        let (mut entries, mut indices, mut turns) =
            (Vec::<HostEntry>::new(), HashMap::new(), Vec::new());
        for entry in &hosts.0 {
            if job.skips_this_host && is_this_host(&entry.name) {
                continue;
            }
            let (name, slots) =
                (usual_name(&entry.name), if job.is_sequential { 1 } else { entry.slots });
            let index = *indices.entry(name.clone()).or_insert(entries.len());
            if index == entries.len() {
                entries.push(HostEntry::new(name, 0));
            }
            let whole = &mut entries[index];
            whole.slots = whole.slots.saturating_add(slots);
            whole.max_slots = whole.max_slots.into_iter().chain(entry.max_slots).min();
            turns.push((index, slots));
        }
        if change_slots(&mut entries, job) {
            turns = entries.iter().map(|it| it.slots).enumerate().collect();
        }
        let slots = entries.iter().fold(0, |sum: u32, entry| sum.saturating_add(entry.slots));
        if job.keeps_to_slots {
            entries.iter_mut().for_each(|it| {
                it.max_slots = Some(it.max_slots.map_or(it.slots, |most| most.min(it.slots)))
            });
        }
        if let Some(at_a_time) = job.at_a_time.map(NonZero::get) {
            let (mut open, mut assigned) = (Vec::from_iter(0..entries.len()), 0_u32);
            turns.clear();
            while !open.is_empty() && turns.len() < MAX_RANKS {
                turns.extend(
                    open.iter().map(|&it| (it, at_a_time.min(entries[it].slots - assigned))),
                );
                assigned = assigned.saturating_add(at_a_time);
                open.retain(|&index| entries[index].slots > assigned);
            }
        }
        Self { entries, slots, turns, turn: 0, assigned_in_turn: 0, skips_taken_slots: false }
    }

    /// Assigns the next rank, and returns its host's index. Returns `None` once every host is at its limit.
    fn assign(&mut self, placement: &mut Placement) -> Option<u32> {
        for _ in 0..=2 * self.turns.len() {
            let (index, ranks) = self.turns[self.turn];
            let entry = &self.entries[index];
            let is_full = || placement.loads.get(&entry.name).is_some_and(|it| it.1 >= entry.slots);
            if self.assigned_in_turn < ranks
                && !(self.skips_taken_slots && is_full())
                && let Some(host) = placement.load(entry)
            {
                self.assigned_in_turn += 1;
                return Some(host);
            }
            (self.turn, self.assigned_in_turn) = ((self.turn + 1) % self.turns.len(), 0);
            self.skips_taken_slots &= self.turn != 0;
        }
        None
    }
}

/// Gives the hosts the slots that the job's rules ask for in place of their own. Returns whether it did.
fn change_slots(entries: &mut [HostEntry], job: &JobSpec) -> bool {
    if let Some(ranks) = job.ranks_per_host {
        entries.iter_mut().for_each(|entry| entry.slots = ranks.get());
        return true;
    }
    let Some(fit) = job.ranks_that_fit.map(NonZero::get).filter(|_| !job.is_sequential) else {
        return false;
    };
    let here = entries.iter().find(|it| is_this_host(&it.name)).map(|it| it.slots);
    let Some(here) = here.filter(|&slots| slots > fit) else { return false };
    for entry in entries {
        entry.slots = (u64::from(entry.slots) * u64::from(fit) / u64::from(here)).max(1) as u32;
    }
    true
}

/// The slots of this host, in a job that names no hosts. hwloc is loaded only if a number of ranks
/// depends on them.
fn slots_here(job: &JobSpec) -> Result<u32, String> {
    let usable = weft_process::usable_cpus();
    let needs_cores =
        |it: &Program| it.hosts.is_none() && (it.ranks.is_none() || job.keeps_to_slots);
    let slots = match job.programs.iter().any(needs_cores) {
        true => job.binding.parts_here(job.binding.unit())?.min(usable),
        false => usable,
    };
    Ok((slots / job.binding.width.map_or(1, |it| it.get() as usize)).max(1) as u32)
}

/// Sorts the ranks of one program. Their hosts keep the order of their first ranks.
fn renumber(ranks: &mut [(u32, u32)], ranking: Ranking) {
    let at_a_time = match ranking {
        Ranking::ByHost => u32::MAX,
        Ranking::Round(ranks) => ranks.get(),
    };
    let (mut hosts, mut turns) = (HashMap::new(), Vec::new());
    for &rank in &*ranks {
        let next = hosts.len();
        let (position, seen) = hosts.entry(rank.0).or_insert((next, 0));
        turns.push((*seen / at_a_time, *position, rank));
        *seen += 1;
    }
    turns.sort_unstable();
    ranks.iter_mut().zip(turns).for_each(|(rank, (.., sorted))| *rank = sorted);
}

/// Maps all of this host's names to one, and leaves other names unchanged.
fn usual_name(name: &str) -> String {
    if is_this_host(name) { host_name() } else { name.into() }
}

/// Whether `name` is one of this host's usual names.
pub(crate) fn is_this_host(name: &str) -> bool {
    let own = host_name();
    let is_short_for = |short: &str, long: &str| {
        long.split('.').next().is_some_and(|it| it.eq_ignore_ascii_case(short))
    };
    ["localhost", "127.0.0.1", "::1", &own].contains(&name)
        || is_short_for(name, &own)
        || is_short_for(&own, name)
}

#[cfg(test)]
mod tests {
    use super::*;

    /// The first letter of each rank's host.
    fn assigned(
        hosts: &str,
        ranks: u32,
        change: impl FnOnce(&mut JobSpec),
    ) -> Result<String, String> {
        let mut job = JobSpec::of(Program { ranks: NonZero::new(ranks), ..Program::default() });
        job.hosts = Some(hosts.parse()?);
        change(&mut job);
        let Placement { hosts, ranks, .. } = Placement::new(&job, None)?;
        Ok(ranks.iter().map(|&(host, _)| &hosts[host as usize][..1]).collect())
    }

    #[test]
    fn hosts_are_filled_in_order_and_then_again() {
        let plain = |hosts, ranks| assigned(hosts, ranks, |_| {});
        assert_eq!(plain("x1:2,y1:3", 0).unwrap(), "xxyyy");
        assert_eq!(plain("x1:2,y1:3", 2).unwrap(), "xx");
        assert_eq!(plain("x1:2,y1", 7).unwrap(), "xxyxxyx");
        assert_eq!(plain("x1,y1,y1,x1", 0).unwrap(), "xyyx");
        assert_eq!(plain("x1 slots=1 max_slots=2,y1", 6).unwrap(), "xyxyyy");
        assert!(plain("x1 max_slots=2,y1 max_slots=1", 4).unwrap_err().contains("only 3 ranks"));
    }

    #[test]
    fn ranks_per_host_and_cyclic_dealing_change_the_order() {
        assert_eq!(
            assigned("x1:5,y1,x1", 0, |job| job.ranks_per_host = NonZero::new(2)).unwrap(),
            "xxyy"
        );
        assert_eq!(
            assigned("x1:3,y1,z1:2", 7, |job| job.at_a_time = NonZero::new(1)).unwrap(),
            "xyzxzxx"
        );
        assert_eq!(
            assigned("x1:5,y1:3", 0, |job| job.at_a_time = NonZero::new(2)).unwrap(),
            "xxyyxxyx"
        );
    }

    #[test]
    fn a_later_program_goes_on_from_the_last_unless_it_has_its_own_hosts() {
        let add = |job: &mut JobSpec| {
            let program = Program { ranks: NonZero::new(2), ..Program::default() };
            job.programs.extend([Program { hosts: "z1".parse().ok(), ..program.clone() }, program]);
        };
        assert_eq!(assigned("x1:2,y1:2", 1, add).unwrap(), "xzzxy");
    }
}
