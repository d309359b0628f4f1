//! Applications built for Open MPI's ABI, as the rows of a race. Each has a row for its time from `MPI_Init` to
//! `MPI_Finalize`, and one for the part of that inside MPI, as the mean of its ranks.

use std::cell::RefCell;
use std::collections::HashMap;
use std::env::consts::ARCH;
use std::fs;
use std::path::{Path, PathBuf};
use std::process::Command;

use anyhow::{Context, Result, ensure};
use tempfile::TempDir;

use crate::contender::Contender;
use crate::job::Launcher;
use crate::row::Row;

const NAMES: [&str; 4] = ["lammps", "hpcc", "petsc", "espresso"];
const RANKS: usize = 2;
const INPUTS: [(&str, &str); 4] = [
    ("timer.c", include_str!("../../../applications/timer.c")),
    ("in.lj", include_str!("../../../applications/in.lj")),
    ("si.in", include_str!("../../../applications/si.in")),
    ("poisson.py", include_str!("../../../applications/poisson.py")),
];
/// The order of HPC Challenge's matrix, from which it sizes all its parts, and the size of a block.
const HPCC_SIZES: [usize; 2] = [600, 16];

pub struct Applications<'a> {
    peers_dir: &'a Path,
    folder: TempDir,
    /// The milliseconds inside MPI of each application's last run on each contender, until its row takes them.
    inside: RefCell<HashMap<(String, String), f64>>,
}

pub fn rows() -> Vec<Row> {
    let both = |name| ["", "-mpi"].map(|part| Row::program(format!("app-{name}{part}"), RANKS));
    NAMES.into_iter().flat_map(both).collect()
}

impl<'a> Applications<'a> {
    pub fn new(peers_dir: &'a Path) -> Result<Self> {
        let folder = tempfile::tempdir()?;
        INPUTS.iter().try_for_each(|(name, text)| fs::write(folder.path().join(name), text))?;
        let mut compiler = Command::new("cc");
        compiler
            .args(["-O2", "-shared", "-fPIC", "timer.c", "-o", "timer.so"])
            .current_dir(&folder);
        Launcher::run(compiler)?;
        let applications = Self { peers_dir, folder, inside: RefCell::default() };

        let example = applications.debian("share/doc/hpcc/examples/_hpccinf.txt")?;
        let line = |line: &str| match line.split_whitespace().nth(1) {
            Some("Ns") => format!("{} Ns\n", HPCC_SIZES[0]),
            Some("NBs") => format!("{} NBs\n", HPCC_SIZES[1]),
            Some("Ps") => "1 Ps\n".into(),
            Some("Qs") => format!("{RANKS} Qs\n"),
            _ => format!("{line}\n"),
        };
        let input = String::from_iter(fs::read_to_string(example)?.lines().map(line));
        fs::write(applications.folder.path().join("hpccinf.txt"), input)?;
        Ok(applications)
    }

    fn installed(&self, path: &str) -> Result<PathBuf> {
        let path = std::path::absolute(self.peers_dir.join(path))?;
        ensure!(path.exists(), "there is no {}: run scripts/peers --programs", path.display());
        Ok(path)
    }

    fn debian(&self, path: &str) -> Result<PathBuf> {
        self.installed(&format!("applications/usr/{path}"))
    }

    /// The milliseconds of `row`.
    pub fn run(&self, row: &Row, contender: &Contender) -> Result<f64> {
        let name = row.name.trim_start_matches("app-").trim_end_matches("-mpi");
        let key = (name.to_owned(), contender.name.clone());
        let is_inside = row.name.ends_with("-mpi");
        if let Some(inside) = self.inside.borrow_mut().remove(&key).filter(|_| is_inside) {
            return Ok(inside);
        }
        let [whole, inside] = self.time(name, contender)?;
        self.inside.borrow_mut().extend((!is_inside).then_some((key, inside)));
        Ok(if is_inside { inside } else { whole })
    }

    fn time(&self, name: &str, contender: &Contender) -> Result<[f64; 2]> {
        let (program, arguments) = match name {
            "lammps" => (self.debian("bin/lmp")?, "-in in.lj -log none -screen none"),
            "hpcc" => (self.debian("bin/hpcc")?, ""),
            "petsc" => (self.installed("for-openmpi/bin/python")?, "poisson.py"),
            _ => (self.debian("bin/pw.x")?, "-in si.in"),
        };
        let libraries = self.debian(&format!("lib/{ARCH}-linux-gnu"))?;
        let mut job = contender.launch_for_open_mpi_abi(RANKS, self.folder.path().join("timer.so"));
        if name != "petsc" {
            job.args(["-x", &format!("LD_LIBRARY_PATH={}", libraries.display())]);
        }
        job.arg(program).args(arguments.split_whitespace()).current_dir(&self.folder);
        job.env("ESPRESSO_PSEUDO", self.debian("share/espresso/pseudo")?);
        job.envs([("OMP_NUM_THREADS", "1"), ("OPENBLAS_NUM_THREADS", "1")]);
        let output = Launcher::run(job)?;
        mean_times(&output).with_context(|| format!("not every rank has timed itself:\n{output}"))
    }
}

/// The ranks' mean milliseconds, in all and inside MPI, from the lines of `timer.c`.
fn mean_times(output: &str) -> Option<[f64; 2]> {
    let lines = output.lines().filter_map(|line| line.strip_prefix("race-timer ")?.split_once(' '));
    let seconds =
        Vec::from_iter(lines.filter_map(|(a, b)| Some([a.parse::<f64>().ok()?, b.parse().ok()?])));
    let mean = |part: usize| seconds.iter().map(|it| it[part]).sum::<f64>() * 1e3 / RANKS as f64;
    (seconds.len() == RANKS).then(|| [mean(0), mean(1)])
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn times_are_the_means_of_all_ranks() {
        assert_eq!(
            mean_times("done\nrace-timer 2.0 0.5\n\nrace-timer 3.0 1.0\n"),
            Some([2500.0, 750.0])
        );
        assert_eq!(mean_times("race-timer 2.0 0.5\n"), None);
    }
}
