//! Applications as Debian and conda-forge ship them, started with no option.
//!
//! Each must give the figure that it gives on its own MPI, alone and on several ranks.

use std::env::consts::ARCH;
use std::ffi::OsString;
use std::fs;
use std::path::{Path, PathBuf};
use std::process::Command;

use tempfile::TempDir;
use weft_cluster_tests::{Job, Outcome, on_cluster, repository, run};

use crate::{LIMIT, LoaderLog, copy_of, peer, run_on_weft};

struct Application {
    /// The program and its arguments. It runs in a copy of `inputs/`.
    command: Vec<OsString>,
    /// Where to find the figure: in the last line of output that starts with this text, after this many other
    /// numbers.
    place: (&'static str, usize),
    expected: f64,
    tolerance: f64,
}

impl Application {
    fn new(
        program: PathBuf,
        arguments: &[&str],
        place: (&'static str, usize),
        expected: f64,
    ) -> Self {
        let command =
            [program.into()].into_iter().chain(arguments.iter().map(Into::into)).collect();
        Self { command, place, expected, tolerance: 1e-6 }
    }

    #[track_caller]
    fn assert_right(&self, outcome: &Outcome) {
        let (start, skipped) = self.place;
        let line = outcome.stdout.lines().rev().find_map(|it| it.trim_start().strip_prefix(start));
        let mut numbers =
            line.unwrap_or_default().split(' ').filter_map(|it| it.parse::<f64>().ok());
        let is_right =
            numbers.nth(skipped).is_some_and(|it| (it - self.expected).abs() <= self.tolerance);
        assert!(is_right, "the figure is not {}\n{outcome}", self.expected);
    }

    fn run_on_one_host(&self) {
        for ranks in [1, 2, 3] {
            let folder = inputs();
            self.assert_right(&run_on_weft(job_in(folder.path(), &self.command, ranks), ranks));
        }
    }

    fn run_across_two_slurm_nodes(&self) {
        let (folder, log) = (inputs(), LoaderLog::new());
        // The loader's log is enabled for the ranks only, since it breaks SLURM's daemons, which close its
        // descriptor.
        let job = on_cluster(
            2,
            r#"cd "$FOLDER"; mapfile -t command <<<"$COMMAND"
            salloc --quiet -N2 --ntasks-per-node=2 mpiexec -x LD_DEBUG=bindings -x "LD_DEBUG_OUTPUT=$LOG" \
                sh -c 'hostname; exec "$@"' - "${command[@]}""#,
        );
        let job = job.env("FOLDER", folder.path()).env("LOG", log.path());
        let outcome = with_data(job.env("COMMAND", self.command.join("\n".as_ref()))).run();
        self.assert_right(outcome.assert_success());
        log.assert_only_weft(4);
        assert!(["node1\n", "node2\n"].iter().all(|it| outcome.stdout.contains(it)), "{outcome}");
    }
}

fn inputs() -> TempDir {
    copy_of(&repository().join("cluster-tests/tests/programs/inputs"))
}

/// Debian's packages are only unpacked, and Open MPI is not among them.
fn debian(path: &str) -> PathBuf {
    peer("applications/usr").join(path)
}

fn with_data(job: Job) -> Job {
    job.env("LD_LIBRARY_PATH", debian(&format!("lib/{ARCH}-linux-gnu")))
        .env("ESPRESSO_PSEUDO", debian("share/espresso/pseudo"))
        .env("NWCHEM_BASIS_LIBRARY", debian("share/nwchem/libraries/"))
        .env("OMP_NUM_THREADS", "1")
        .env("OPENBLAS_NUM_THREADS", "1")
}

fn job_in(folder: &Path, command: &[OsString], ranks: usize) -> Job {
    let job =
        Job::new(&command[0]).args(&command[1..]).options(&["-wdir", folder.to_str().unwrap()]);
    with_data(job.ranks(ranks).limit(LIMIT))
}

/// The figure is the pair energy at step 100.
fn lammps() -> Application {
    Application::new(
        debian("bin/lmp"),
        &["-in", "in.lj", "-log", "none"],
        ("100 ", 1),
        -6.554_920_2,
    )
}

fn quantum_espresso() -> Application {
    let place = ("!    total energy", 0);
    Application {
        tolerance: 1e-5,
        ..Application::new(debian("bin/pw.x"), &["-in", "si.in"], place, -15.794_494)
    }
}

fn petsc(environment: &str) -> Application {
    Application::new(
        peer(environment).join("bin/python"),
        &["laplacian.py"],
        ("norm", 0),
        1_481.682_147,
    )
}

#[test]
fn lammps_for_open_mpi_runs_on_one_host_and_on_two() {
    lammps().run_on_one_host();
    lammps().run_across_two_slurm_nodes();
}

#[test]
fn quantum_espresso_for_open_mpi_runs_on_one_host_and_on_two() {
    quantum_espresso().run_on_one_host();
    quantum_espresso().run_across_two_slurm_nodes();
}

#[test]
fn nwchem_for_mpich_runs() {
    let place = ("Total SCF energy", 0);
    Application::new(debian("bin/nwchem.mpich"), &["h2o.nw"], place, -74.963_063_12)
        .run_on_one_host();
}

#[test]
fn petsc_with_mumps_for_mpich_runs_from_python() {
    petsc("for-mpich").run_on_one_host();
}

#[test]
fn petsc_with_mumps_for_open_mpi_runs_from_python() {
    petsc("for-openmpi").run_on_one_host();
}

#[test]
fn h5py_for_mpich_reads_back_what_it_wrote_collectively() {
    let sum = (0..12_000).map(|it| f64::from(it).powi(2)).sum();
    Application::new(peer("for-mpich/bin/python"), &["squares.py"], ("sum", 0), sum)
        .run_on_one_host();
}

#[test]
fn boost_mpi_for_mpich_runs() {
    let (folder, environment) = (inputs(), peer("for-mpich"));
    let mut compiler = Command::new("c++");
    compiler.args(["words.cpp", "-o", "words", "-DMPICH_SKIP_MPICXX"]).current_dir(&folder);
    let flags = [("-I", "include"), ("-L", "lib"), ("-Wl,--disable-new-dtags,-rpath,", "lib")];
    compiler.args(flags.map(|(flag, path)| format!("{flag}{}", environment.join(path).display())));
    run(compiler.args(["-lboost_mpi", "-lboost_serialization", "-lmpi"]), LIMIT).assert_success();
    Application::new(folder.path().join("words"), &[], ("letters", 0), 600.0).run_on_one_host();
}

/// HPC Challenge checks its own results.
#[test]
fn hpc_challenge_for_open_mpi_succeeds() {
    let example = fs::read_to_string(debian("share/doc/hpcc/examples/_hpccinf.txt")).unwrap();
    for ranks in [1, 2, 4] {
        let line = |line: &str| match line.split_whitespace().nth(1) {
            Some("Ns") => "200 Ns\n".into(),
            Some("Ps") => "1 Ps\n".into(),
            Some("Qs") => format!("{ranks} Qs\n"),
            _ => format!("{line}\n"),
        };
        let folder = inputs();
        fs::write(folder.path().join("hpccinf.txt"), String::from_iter(example.lines().map(line)))
            .unwrap();
        run_on_weft(job_in(folder.path(), &[debian("bin/hpcc").into()], ranks), ranks);
        let report = fs::read_to_string(folder.path().join("hpccoutf.txt")).unwrap();
        let summary = ["Success=1\n".into(), format!("CommWorldProcs={ranks}\n")];
        assert!(summary.iter().all(|it| report.contains(it)), "{report}");
    }
}
