//! CPUs that a user has named by number.

use std::collections::BTreeSet;

use serde::{Deserialize, Serialize};

use super::binding::{counted, noun};
use super::{Topology, cpu_list};
use crate::{Level, Ranges};

/// Room to name 8,192 CPUs one by one, which is the most that Linux supports.
const MAX_LIST_BYTES: usize = 64 << 10;

/// CPUs that are named by number. Each host looks the numbers up in its own topology.
#[derive(Clone, Debug, PartialEq, Eq, Serialize, Deserialize)]
pub struct Cpus(Vec<Selection>);

#[derive(Clone, Debug, PartialEq, Eq, Serialize, Deserialize)]
enum Selection {
    /// Hardware threads, by the kernel's numbers.
    Kernel(Ranges),
    /// Cores; or sockets and their cores; or those and their hardware threads. Each is counted from 0
    /// among those that the job may use.
    Logical(Vec<Ranges>),
}

impl Cpus {
    /// Every hardware thread, in the kernel's order.
    pub fn all() -> Self {
        Self::of_kernel(Ranges::all())
    }

    /// Hardware threads, by the kernel's numbers.
    pub fn of_kernel(numbers: Ranges) -> Self {
        Self(vec![Selection::Kernel(numbers)])
    }

    /// Reads Open MPI's lists: cores such as `0,2-3`, or a socket's cores such as `0:1;1:*`.
    pub fn logical(list: &str) -> Result<Self, String> {
        if list.len() > MAX_LIST_BYTES {
            return Err(format!("a list of cores may have {MAX_LIST_BYTES} bytes: use ranges"));
        }
        let mut selections = Vec::new();
        for group in list.split(';') {
            let mut outer = Vec::new();
            for item in group.split(',') {
                let numbers = |it: &str| it.trim().trim_start_matches(['S', 's', 'C', 'c']).parse();
                let mut path = item.split(':').map(numbers).collect::<Result<Vec<Ranges>, _>>()?;
                let last = path.pop();
                match path.len() {
                    // In `1:0,2` both cores are of socket 1.
                    0 => {}
                    1 | 2 => outer = path,
                    _ => {
                        return Err(format!(
                            "{item:.40?} is not CORE, SOCKET:CORE or SOCKET:CORE:THREAD"
                        ));
                    }
                }
                selections.push(Selection::Logical(outer.iter().cloned().chain(last).collect()));
            }
        }
        Ok(Self(selections))
    }
}

impl Topology {
    /// The CPUs of each core or thread that `cpus` names, in its order. `unit` is what it counts as a core.
    pub(super) fn find(&self, cpus: &Cpus, unit: Level) -> Result<Vec<Vec<usize>>, String> {
        let (mut found, mut seen) = (Vec::new(), BTreeSet::new());
        for selection in &cpus.0 {
            let parts = match selection {
                Selection::Kernel(numbers) => self.find_threads(numbers)?,
                Selection::Logical(path) => self.find_parts(path, unit)?,
            };
            found.extend(parts.into_iter().filter(|part| seen.insert(part.clone())));
        }
        Ok(found)
    }

    fn find_threads(&self, numbers: &Ranges) -> Result<Vec<Vec<usize>>, String> {
        let foreign =
            |cpu| format!("CPU {cpu} is not among the job's, which are {}", cpu_list(&self.cpus));
        let end = self.cpus.last().map_or(0, |last| last + 1);
        let cpus = match numbers.is_all() {
            true => self.cpus.clone(),
            false => numbers.below(end).map_err(|cpu| foreign(cpu as usize))?,
        };
        let checked = |cpu| {
            if self.cpus.binary_search(&cpu).is_ok() { Ok(vec![cpu]) } else { Err(foreign(cpu)) }
        };
        cpus.into_iter().map(checked).collect()
    }

    fn find_parts(&self, path: &[Ranges], unit: Level) -> Result<Vec<Vec<usize>>, String> {
        let levels = match path.len() {
            1 => &[unit][..],
            2 => &[Level::Package, unit],
            _ => &[Level::Package, Level::Core, Level::HwThread],
        };
        let (mut scopes, mut owner) = (vec![self.cpus.clone()], "this host".into());
        for (&level, numbers) in levels.iter().zip(path) {
            let mut chosen = Vec::new();
            for scope in &scopes {
                let parts = self.parts_inside(scope, level);
                let indices = numbers.below(parts.len()).map_err(|number| {
                    let (name, all) = (noun(level), counted((parts.len(), noun(level))));
                    format!(
                        "there is no {name} {number}: {owner} has {all} for the job, counted from 0"
                    )
                })?;
                chosen.extend(indices.into_iter().map(|index| parts[index].clone()));
            }
            (scopes, owner) = (chosen, format!("that {}", noun(level)));
        }
        Ok(scopes)
    }
}
