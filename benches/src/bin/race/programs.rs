//! Other people's programs, built for MPICH's ABI, as the rows of a race.

use std::path::{Path, PathBuf};
use std::process::Command;
use std::time::Instant;

use anyhow::{Context, Result, ensure};

use crate::contender::Contender;
use crate::job::Launcher;
use crate::row::Row;

const BENCHMARKS: &str = "PingPong PingPing Sendrecv Exchange Allreduce Reduce Reduce_scatter \
                          Allgather Gather Scatter Alltoall Bcast Barrier";

/// Runs the rows, each as a job of its own.
pub struct Programs<'a> {
    pub peers_dir: &'a Path,
}

pub fn rows() -> Vec<Row> {
    let benchmarks =
        BENCHMARKS.split_whitespace().map(|name| Row::program(format!("imb-{name}"), 2));
    benchmarks.chain([2, 4].map(|ranks| Row::program(format!("openfoam-{ranks}"), ranks))).collect()
}

impl Programs<'_> {
    fn installed(&self, path: &str) -> Result<PathBuf> {
        let path = self.peers_dir.join(path);
        ensure!(path.exists(), "there is no {}: run scripts/peers --programs", path.display());
        Ok(path)
    }

    /// Microseconds for one operation of an `IMB-MPI1` benchmark.
    fn benchmark(&self, contender: &Contender, name: &str) -> Result<f64> {
        let mut job = contender.launch_for_mpich_abi(2, None);
        job.arg(self.installed("intel/bin/IMB-MPI1")?).arg(name);
        let output = Launcher::run(job)?;
        mean_time(&output).with_context(|| format!("no figure is in:\n{output}"))
    }

    /// Milliseconds for the whole job.
    fn cavity(&self, contender: &Contender, ranks: usize) -> Result<f64> {
        let (foam, case) = (self.installed("openfoam")?, tempfile::tempdir()?);
        let mut copy = Command::new("cp");
        copy.arg("-rT").arg(self.installed(&format!("cavity/{ranks}"))?).arg(case.path());
        Launcher::run(copy)?;

        let mut job =
            contender.launch_for_mpich_abi(ranks, Some(foam.join("lib/mpich-3.3/libPstream.so")));
        job.arg(foam.join("bin/icoFoam")).args(["-parallel", "-case"]).arg(case.path());
        job.env("FOAM_ETC", foam.join("etc")).env("WM_PROJECT_DIR", foam);
        let started = Instant::now();
        let output = Launcher::run(job)?;
        ensure!(output.contains(&format!("nProcs : {ranks}")), "it was not one job:\n{output}");
        Ok(started.elapsed().as_secs_f64() * 1e3)
    }

    /// Runs `row` once, and returns its cost.
    pub fn run(&self, row: &Row, contender: &Contender) -> Result<f64> {
        match row.name.strip_prefix("imb-") {
            Some(name) => self.benchmark(contender, name),
            None => self.cavity(contender, row.shape.ranks),
        }
    }
}

/// The geometric mean of the slowest rank's time, over the lengths in one of IMB's tables. Empty
/// messages are left out, since most collectives return at once from them.
fn mean_time(table: &str) -> Option<f64> {
    let mut lines = table.lines().map(|line| Vec::from_iter(line.split_whitespace()));
    let head = lines.find(|words| words.contains(&"#repetitions"))?;
    let column = head.iter().position(|&word| word == "t[usec]" || word == "t_max[usec]")?;
    let rows = lines.take_while(|words| words.len() == head.len()).filter(|words| words[0] != "0");
    let times = rows.map(|words| words[column].parse().ok()).collect::<Option<Vec<f64>>>()?;
    (!times.is_empty())
        .then(|| (times.iter().map(|it| it.ln()).sum::<f64>() / times.len() as f64).exp())
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn mean_is_of_the_slowest_ranks_times_for_messages_that_are_not_empty() {
        let table = "# Benchmarking Bcast\n#bytes #repetitions t_min[usec] t_max[usec]\n\
                     0 1000 0.01 0.02\n1 1000 1.0 2.0\n2 1000 5.0 8.0\n\n# The end is near";
        assert!((mean_time(table).unwrap() - 4.0).abs() < 1e-9);
        assert_eq!(mean_time("#bytes #repetitions t[usec]\n1 1000 time-out"), None);
    }
}
