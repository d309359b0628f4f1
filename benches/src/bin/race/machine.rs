//! The two cores that the race runs on, and how far apart they are at the moment.

use std::sync::atomic::{AtomicU32, Ordering};
use std::thread;
use std::time::Instant;

use anyhow::{Result, bail};
use bytesize::ByteSize;
use hwlocality::Topology;
use hwlocality::object::TopologyObject;
use hwlocality::object::types::ObjectType;
use rustix::process::Pid;
use rustix::thread::{CpuSet, sched_getaffinity, sched_setaffinity};
use serde::Serialize;

use crate::method::median;

/// The hardware, as the report describes it.
#[derive(Serialize)]
pub struct Machine {
    pub processor: String,
    /// The data caches that a core sees, nearest first.
    pub caches: Vec<String>,
    pub kernel: String,
    /// One hardware thread on each of two cores.
    pub cpus: [usize; 2],
}

impl Machine {
    /// Confines this process, and so every job, to the first two cores that it may use.
    pub fn claim_two_cores() -> Result<Self> {
        let topology = Topology::new()?;
        let allowed = sched_getaffinity(None)?;
        let mut threads = topology.objects_with_type(ObjectType::Core).filter_map(|core| {
            let threads = core.cpuset()?;
            threads.iter_set().map(usize::from).find(|&cpu| allowed.is_set(cpu))
        });
        let (Some(first), Some(second)) = (threads.next(), threads.next()) else {
            bail!("the race needs two cores");
        };
        let cpus = [first, second];
        sched_setaffinity(None, &set_of(cpus))?;

        let package = topology.objects_with_type(ObjectType::Package).next();
        let caches = topology.cpu_cache_stats();
        let sizes = caches.iter().flat_map(|caches| caches.smallest_data_cache_sizes());
        Ok(Self {
            processor: package.and_then(processor).unwrap_or_else(|| std::env::consts::ARCH.into()),
            caches: sizes.map(|&bytes| ByteSize(bytes).to_string()).collect(),
            kernel: rustix::system::uname().release().to_string_lossy().into(),
            cpus,
        })
    }

    /// Brings a rank back to the race's cores: on a larger machine a launcher may bind it elsewhere.
    pub fn confine(&self, rank: Pid) -> Result<()> {
        let bound = sched_getaffinity(Some(rank))?;
        let within = set_of(self.cpus.into_iter().filter(|&cpu| bound.is_set(cpu)));
        let cpus = if within.count() > 0 { within } else { set_of(self.cpus) };
        Ok(sched_setaffinity(Some(rank), &cpus)?)
    }

    /// Nanoseconds for a cache line to go from one core to the other.
    pub fn trip_ns(&self) -> f64 {
        // The trip depends on where a line's home is, so take the median of several.
        let lines: [Line; 15] = Default::default();
        let times = thread::scope(|scope| {
            let sides = [0, 1].map(|side| {
                let lines = &lines;
                scope.spawn(move || {
                    sched_setaffinity(None, &set_of([self.cpus[side]])).expect("the CPU is ours");
                    lines.iter().map(|line| line.bounce(side as u32)).collect::<Vec<_>>()
                })
            });
            sides.map(|side| side.join().expect("bouncing a line cannot fail"))
        });
        median(&times[0])
    }
}

/// Two lines wide, since processors fetch them in pairs.
#[derive(Default)]
#[repr(align(128))]
struct Line(AtomicU32);

impl Line {
    /// Takes every other turn at counting, and returns the nanoseconds of one turn.
    fn bounce(&self, first_turn: u32) -> f64 {
        const TURNS: u32 = 1000;
        let began = Instant::now();
        for turn in (first_turn..TURNS).step_by(2) {
            // No `spin_loop`: its pause would be timed as part of the trip.
            while self.0.load(Ordering::Acquire) != turn {}
            self.0.store(turn + 1, Ordering::Release);
        }
        began.elapsed().as_secs_f64() * 1e9 / f64::from(TURNS)
    }
}

/// Virtual machines blur the name, so it comes with the numbers that tell the generation.
fn processor(package: &TopologyObject) -> Option<String> {
    let info = |key| package.info(key).map(|text| text.to_string_lossy().trim().to_owned());
    let name = info("CPUModel")?;
    Some(match (info("CPUFamilyNumber"), info("CPUModelNumber")) {
        (Some(family), Some(model)) => format!("{name} (family {family}, model {model})"),
        _ => name,
    })
}

fn set_of(cpus: impl IntoIterator<Item = usize>) -> CpuSet {
    let mut set = CpuSet::new();
    cpus.into_iter().for_each(|cpu| set.set(cpu));
    set
}
