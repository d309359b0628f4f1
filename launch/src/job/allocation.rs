//! The hosts that SLURM has given to the batch job or `salloc` around this process.

use std::env;

use super::hosts::{Entry, Hosts, MAX_SLOTS, checked_name};

const MAX_HOSTS: usize = 1 << 17;

pub(crate) struct Allocation(pub Hosts);

impl Allocation {
    pub fn from_env() -> Result<Option<Self>, String> {
        let first_of =
            |names: &[&'static str]| names.iter().find_map(|&it| Some((it, env::var(it).ok()?)));
        let Some((name, list)) = first_of(&["SLURM_JOB_NODELIST", "SLURM_NODELIST"]) else {
            return Ok(None);
        };
        let unreadable = |name| format!("{name} cannot be read: give the hosts with --hostfile");
        let names = expand_names(&list).ok_or_else(|| unreadable(name))?;
        // Inside a step, the tasks are the step's own, and say nothing of the allocation.
        let sources = ["SLURM_TASKS_PER_NODE", "SLURM_JOB_CPUS_PER_NODE"];
        let sources = &sources[usize::from(env::var_os("SLURM_STEP_NUM_TASKS").is_some())..];
        let slots = match first_of(sources) {
            Some((name, counts)) => expand_counts(&counts).ok_or_else(|| unreadable(name))?,
            None => Vec::new(),
        };
        let slots = slots.into_iter().chain(std::iter::repeat(1));
        let entries = names.into_iter().zip(slots).map(|(name, slots)| Entry {
            name,
            slots,
            max_slots: None,
        });
        Ok(Some(Self(Hosts(entries.collect()))))
    }

    /// SLURM's own name for `host`, if it is one of these.
    pub fn name_of(&self, host: &str) -> Option<&str> {
        let names = self.0.0.iter().map(|entry| &*entry.name);
        names
            .clone()
            .find(|&it| it == host)
            .or_else(|| names.clone().find(|&it| Some(it) == host.split('.').next()))
    }
}

/// Reads a list such as `gpu7,rack[1-2]n[08-10,12]`.
fn expand_names(list: &str) -> Option<Vec<String>> {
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

/// A range's numbers are as wide as its first.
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
