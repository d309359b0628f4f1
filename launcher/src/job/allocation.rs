//! The hosts that a scheduler has given to the job around this process.

use std::collections::HashSet;
use std::env;

use super::TextFile;
use super::hosts::{HostEntry, Hosts, MAX_SLOTS, checked_name};

const MAX_HOSTS: usize = 1 << 17;

pub(crate) struct Allocation {
    pub scheduler: Scheduler,
    pub hosts: Hosts,
    names: HashSet<String>,
}

#[derive(Clone, Copy, PartialEq, Eq)]
pub(crate) enum Scheduler {
    Slurm,
    Lsf,
    Pbs,
    GridEngine,
}

type Reader = fn(&str) -> Result<Hosts, String>;

/// The variables that tell of an allocation. The first that is set counts: SLURM can set PBS's too.
const SOURCES: [(&str, Scheduler, Reader); 7] = [
    ("SLURM_JOB_NODELIST", Scheduler::Slurm, read_slurm),
    ("SLURM_NODELIST", Scheduler::Slurm, read_slurm),
    ("LSB_MCPU_HOSTS", Scheduler::Lsf, read_pairs),
    ("LSB_DJOB_HOSTFILE", Scheduler::Lsf, |path| Hosts::read(path.as_ref())),
    ("LSB_HOSTS", Scheduler::Lsf, |list| Vec::from_iter(list.split_whitespace()).join(",").parse()),
    ("PBS_NODEFILE", Scheduler::Pbs, |path| Hosts::read(path.as_ref())),
    ("PE_HOSTFILE", Scheduler::GridEngine, read_grid_engine),
];

impl Allocation {
    pub fn from_env() -> Result<Option<Self>, String> {
        let found = SOURCES.into_iter().find_map(|(name, scheduler, read)| {
            let value = env::var(name).ok().filter(|it| !it.trim().is_empty())?;
            let unreadable =
                |why| format!("{name} cannot be read ({why}): give the hosts with --hostfile");
            let names = |hosts: &Hosts| hosts.0.iter().map(|entry| entry.name.clone()).collect();
            Some(
                read(&value)
                    .map(|hosts| Self { scheduler, names: names(&hosts), hosts })
                    .map_err(unreadable),
            )
        });
        found.transpose()
    }

    /// The scheduler's own name for `host`, if it is one of these.
    pub fn name_of(&self, host: &str) -> Option<&str> {
        self.names.get(host).or_else(|| self.names.get(host.split('.').next()?)).map(String::as_str)
    }
}

fn read_slurm(list: &str) -> Result<Hosts, String> {
    let mut hosts = Hosts::from_ranges(list).map_err(|_| "it is not a list of nodes")?;
    // Inside a step, the tasks are the step's own, and say nothing of the allocation.
    let sources = ["SLURM_TASKS_PER_NODE", "SLURM_JOB_CPUS_PER_NODE"];
    let sources = &sources[usize::from(env::var_os("SLURM_STEP_NUM_TASKS").is_some())..];
    if let Some((name, counts)) = sources.iter().find_map(|it| Some((it, env::var(it).ok()?))) {
        let counts = expand_counts(&counts).ok_or(format!("{name} is not a list of counts"))?;
        hosts.0.iter_mut().zip(counts).for_each(|(entry, slots)| entry.slots = slots);
    }
    Ok(hosts)
}

/// Reads a list such as `a 4 b 2`.
fn read_pairs(list: &str) -> Result<Hosts, String> {
    let words = Vec::from_iter(list.split_whitespace());
    words.chunks(2).map(|pair| read_pair(&pair.join(" "))).collect::<Result<_, _>>().map(Hosts)
}

/// Reads Grid Engine's host file, whose lines have a host, its slots, a queue and a range of processors.
fn read_grid_engine(path: &str) -> Result<Hosts, String> {
    Hosts::from_file(&TextFile::read("host file", path.as_ref())?, read_pair)
}

/// Reads a host and its slots from the first two words.
fn read_pair(text: &str) -> Result<HostEntry, String> {
    let mut words = text.split_whitespace();
    let name = checked_name(words.next().unwrap_or_default())?;
    let slots =
        words.next().and_then(|it| it.parse().ok()).filter(|it| (1..=MAX_SLOTS).contains(it));
    let slots =
        slots.ok_or_else(|| format!("{name} needs a number of slots from 1 to {MAX_SLOTS}"))?;
    Ok(HostEntry::new(name, slots))
}

/// Reads a list such as `gpu7,rack[1-2]n[08-10,12]`.
pub(super) fn expand_names(list: &str) -> Option<Vec<String>> {
    let mut in_brackets = false;
    let items = list.trim().split(|c| {
        in_brackets = (in_brackets || c == '[') && c != ']';
        c == ',' && !in_brackets
    });
    let mut all = Vec::new();
    for mut item in items {
        let mut names = vec![String::new()];
        while let Some((head, rest)) = item.split_once('[') {
            let ranges;
            (ranges, item) = rest.split_once(']')?;
            let numbers = expand_ranges(ranges)?;
            (names.len() * numbers.len() + all.len() <= MAX_HOSTS && names[0].len() < 256)
                .then_some(())?;
            let each =
                |name| numbers.iter().map(move |number| format!("{name}{head:.256}{number}"));
            names = names.iter().flat_map(each).collect();
        }
        for name in names {
            all.push(checked_name(&(name + item)).ok()?);
        }
    }
    (all.len() <= MAX_HOSTS).then_some(all)
}

/// Expands ranges such as `08-10,12`. A range's numbers are padded to the width of its first.
fn expand_ranges(ranges: &str) -> Option<Vec<String>> {
    let mut numbers = Vec::new();
    for range in ranges.split(',') {
        let (first, last) = range.split_once('-').unwrap_or((range, range));
        let (width, first, last) =
            (first.len(), first.parse::<u32>().ok()?, last.parse::<u32>().ok()?);
        (width <= 16 && numbers.len() + (last.checked_sub(first)? as usize) < MAX_HOSTS)
            .then_some(())?;
        numbers.extend((first..=last).map(|number| format!("{number:0width$}")));
    }
    Some(numbers)
}

/// Reads a list such as `4(x3),2`.
fn expand_counts(list: &str) -> Option<Vec<u32>> {
    let mut counts = Vec::new();
    for item in list.trim().split(',') {
        let (count, times) =
            item.strip_suffix(')').map_or(Some((item, "1")), |it| it.split_once("(x"))?;
        let count = count.parse().ok().filter(|count| (1..=MAX_SLOTS).contains(count))?;
        let times = times.parse().ok().filter(|&times| times <= MAX_HOSTS - counts.len())?;
        counts.extend(std::iter::repeat_n(count, times));
    }
    Some(counts)
}

#[cfg(test)]
mod tests {
    use weft_transport::sim::seeds;

    use super::*;

    #[test]
    fn lists_expand_as_scontrol_shows_them() {
        let names = expand_names("gpu7,r[1-2]n[09-10,3]-ib").unwrap().join(" ");
        assert_eq!(names, "gpu7 r1n09-ib r1n10-ib r1n3-ib r2n09-ib r2n10-ib r2n3-ib");
        assert_eq!(expand_counts("4(x3),2").unwrap(), [4, 4, 4, 2]);
        for list in ["", "a[", "a[2-1]", "a[0-4000000000]", "a[1-999][1-999]", "a]", "-a"] {
            assert_eq!(expand_names(list), None, "{list}");
        }
        assert!(["", "0", "4(x", "4(x9999999999)"].iter().all(|it| expand_counts(it).is_none()));
    }

    #[test]
    fn garbage_is_refused_or_gives_a_bounded_list() {
        let pieces = ["n", "[", "]", ",", "-", "0", "7", "99", "(x", ")", "é"];
        for seed in seeds(5000) {
            let mut random = fastrand::Rng::with_seed(seed);
            let text: String =
                (0..random.usize(..9)).map(|_| pieces[random.usize(..pieces.len())]).collect();
            let (names, counts) =
                (expand_names(&text).unwrap_or_default(), expand_counts(&text).unwrap_or_default());
            assert!(
                names.iter().all(|name| !name.contains(['[', ']', ','])),
                "seed {seed}: {text}"
            );
            assert!(
                names.len().max(counts.len()) <= MAX_HOSTS && !counts.contains(&0),
                "seed {seed}: {text}"
            );
        }
    }
}
