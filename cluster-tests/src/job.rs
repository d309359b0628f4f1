//! Runs commands and jobs, always with a time limit.

use std::collections::BTreeMap;
use std::ffi::{OsStr, OsString};
use std::io::{Read, Seek};
use std::process::{Command, ExitStatus, Stdio};
use std::time::{Duration, Instant};
use std::{env, fmt, fs};

use crate::{network_libraries, prefix, repository, scratch};

/// What starts a job's ranks.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum Launcher {
    /// weft's `mpiexec`.
    Weft,
    /// MPICH's `mpiexec.hydra`.
    Hydra,
    /// Nothing: the program is started alone, as a job of one.
    Alone,
}

/// A job on this host: by default two ranks under weft's launcher, with a minute to run.
///
/// It inherits no `WEFT_*` setting and no `LD_LIBRARY_PATH`, and its only network is loopback.
#[derive(Clone, Debug)]
#[must_use]
pub struct Job {
    program_and_args: Vec<OsString>,
    variables: BTreeMap<OsString, OsString>,
    ranks: usize,
    launcher: Launcher,
    cpus: Option<usize>,
    limit: Duration,
}

impl Job {
    /// A job whose ranks run `program`.
    pub fn new(program: impl Into<OsString>) -> Self {
        Self {
            program_and_args: vec![program.into()],
            variables: [
                ("UCX_NET_DEVICES".into(), "lo".into()),
                ("WEFT_NAMES".into(), scratch().join("names").into()),
            ]
            .into(),
            ranks: 2,
            launcher: Launcher::Weft,
            cpus: None,
            limit: Duration::from_secs(60),
        }
    }

    /// Adds arguments for the program.
    pub fn args<S: Into<OsString>>(mut self, args: impl IntoIterator<Item = S>) -> Self {
        self.program_and_args.extend(args.into_iter().map(Into::into));
        self
    }

    /// Adds options for the launcher.
    pub fn options(mut self, options: &[&str]) -> Self {
        self.program_and_args.splice(..0, options.iter().map(Into::into));
        self
    }

    /// Sets a variable for the launcher, and so for the ranks.
    pub fn env(mut self, name: impl Into<OsString>, value: impl Into<OsString>) -> Self {
        self.variables.insert(name.into(), value.into());
        self
    }

    /// Removes a variable that was set for this job.
    pub fn without(mut self, name: &str) -> Self {
        self.variables.remove(OsStr::new(name));
        self
    }

    /// Sets the number of ranks.
    pub fn ranks(self, ranks: usize) -> Self {
        Self { ranks, ..self }
    }

    /// Sets what starts the ranks.
    pub fn launcher(self, launcher: Launcher) -> Self {
        Self { launcher, ..self }
    }

    /// Confines the job to at most this many CPUs.
    pub fn cpus(self, cpus: usize) -> Self {
        Self { cpus: Some(cpus), ..self }
    }

    /// Sets the time limit.
    pub fn limit(self, limit: Duration) -> Self {
        Self { limit, ..self }
    }

    /// Runs the job to its end. Panics if that takes longer than the limit.
    pub fn run(&self) -> Outcome {
        let mut words: Vec<OsString> = Vec::new();
        if let Some(cpus) = self.cpus {
            words.extend(["taskset".into(), "--cpu-list".into(), first_cpus(cpus).into()]);
        }
        let launcher = match self.launcher {
            Launcher::Weft => Some(prefix().join("bin/mpiexec").into()),
            Launcher::Hydra => Some("mpiexec.hydra".into()),
            Launcher::Alone => None,
        };
        if let Some(launcher) = launcher {
            words.extend([launcher, "-n".into(), self.ranks.to_string().into()]);
        }
        words.extend(self.program_and_args.iter().cloned());

        let mut command = Command::new(&words[0]);
        command.args(&words[1..]).env("LD_LIBRARY_PATH", network_libraries());
        for (name, _) in env::vars_os().filter(|(name, _)| is_setting(name)) {
            command.env_remove(name);
        }
        run(command.envs(&self.variables), self.limit)
    }
}

/// A job that runs `script` in bash, with weft on its `PATH`. It stops at the first command that fails.
pub fn in_shell(script: &str) -> Job {
    Job::new("bash").args(["-ec", script]).launcher(Launcher::Alone).env("PATH", path_with_weft())
}

fn path_with_weft() -> OsString {
    [prefix().join("bin").into(), env::var_os("PATH").unwrap_or_default()].join(OsStr::new(":"))
}

/// A job that runs `script` in bash, with weft on its `PATH`, on the head of a cluster of `cluster.sh`.
/// It starts in an empty directory, and stops at the first command that fails.
pub fn on_cluster(nodes: usize, script: &str) -> Job {
    let script = format!("mkdir /run/work; cd /run/work\n{script}");
    let job = Job::new(repository().join("cluster-tests/cluster.sh")).launcher(Launcher::Alone);
    let job = job.args([&nodes.to_string(), "bash", "-ec", &script]).without("UCX_NET_DEVICES");
    job.env("PATH", path_with_weft())
        .env("WEFT_NAMES", "/run/names")
        .limit(Duration::from_secs(600))
}

fn is_setting(name: &OsStr) -> bool {
    name.as_encoded_bytes().starts_with(b"WEFT_")
}

/// The first `count` of the CPUs that this process may use, as `taskset` lists them.
fn first_cpus(count: usize) -> String {
    let allowed = weft_process::CpuSet::of_this_thread().expect("a process has an affinity");
    allowed.iter().take(count).map(|cpu| cpu.to_string()).collect::<Vec<_>>().join(",")
}

/// How a command ended and what it printed.
#[derive(Debug)]
pub struct Outcome {
    /// Its exit status.
    pub status: ExitStatus,
    /// Its standard output.
    pub stdout: String,
    /// Its standard error.
    pub stderr: String,
    pub(crate) command: String,
}

impl Outcome {
    /// Panics, showing the command and its output, unless it exited with 0.
    #[track_caller]
    pub fn assert_success(&self) -> &Self {
        assert!(self.status.success(), "{self}");
        self
    }

    /// Panics, showing the command and its output, unless standard error holds each of `parts`.
    #[track_caller]
    pub fn assert_stderr_has(&self, parts: &[&str]) -> &Self {
        for part in parts {
            assert!(self.stderr.contains(part), "standard error lacks {part:?}\n{self}");
        }
        self
    }
}

impl fmt::Display for Outcome {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        let Self { status, stdout, stderr, command } = self;
        write!(f, "{command}\n{status}\n--- stdout\n{stdout}--- stderr\n{stderr}")
    }
}

/// Runs `command` with no input. After `limit` it ends the command's process group and panics.
pub fn run(command: &Command, limit: Duration) -> Outcome {
    // An installation for another CPU runs in an emulator.
    let limit = if env::var_os("INSTALLED_PREFIX").is_some() { 5 * limit } else { limit };
    let mut limited = Command::new("timeout");
    limited.arg("--kill-after=5").arg(limit.as_secs_f64().to_string());
    limited.arg(command.get_program()).args(command.get_args());
    for (name, value) in command.get_envs() {
        match value {
            Some(value) => limited.env(name, value),
            None => limited.env_remove(name),
        };
    }
    if let Some(directory) = command.get_current_dir() {
        limited.current_dir(directory);
    }

    // Output goes to files, since a stray rank that held a pipe open would hang the test.
    let [stdout, stderr] = [(); 2].map(|()| tempfile::tempfile().expect("a temporary file"));
    let share = |file: &fs::File| file.try_clone().expect("a spare descriptor");
    limited.stdin(Stdio::null()).stdout(share(&stdout)).stderr(share(&stderr));

    let start = Instant::now();
    let status = limited.status().expect("`timeout` is installed");
    let (stdout, stderr) = (contents(stdout), contents(stderr));
    let outcome = Outcome { status, stdout, stderr, command: format!("{command:?}") };
    assert!(start.elapsed() < limit, "not finished after {limit:?}: {outcome}");
    outcome
}

fn contents(mut file: fs::File) -> String {
    let mut bytes = Vec::new();
    file.rewind().and_then(|()| file.read_to_end(&mut bytes)).expect("the output is readable");
    String::from_utf8_lossy(&bytes).into_owned()
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    #[should_panic(expected = "not finished after")]
    fn command_that_outlives_its_limit_fails_the_test() {
        run(Command::new("sleep").arg("30"), Duration::from_millis(100));
    }

    #[test]
    fn outcome_has_the_status_and_both_streams() {
        let job = Job::new("sh").args(["-c", "echo $WORD; nproc >&2; exit 3"]).env("WORD", "out");
        let outcome = job.launcher(Launcher::Alone).cpus(1).run();
        assert_eq!(outcome.status.code(), Some(3));
        assert_eq!((&*outcome.stdout, &*outcome.stderr), ("out\n", "1\n"));
    }
}
