//! `weft run`, with shell scripts for ranks.

mod ending;
mod files;
mod options;
mod peers;
mod schedulers;
mod starting;
mod streams;
mod tree;

use std::fs::{self, File};
use std::os::unix::process::CommandExt;
use std::process::{Child, Command, Stdio};
use std::time::{Duration, Instant};

use rustix::process::{Pid, Signal, kill_process};
use tempfile::TempDir;

const WEFT: &str = env!("CARGO_BIN_EXE_weft");
const LIMIT: Duration = Duration::from_secs(120);

/// What every script may use.
const PRELUDE: &str = r#"
pmi() { echo "cmd=$*" >&$PMI_FD; read -r reply <&$PMI_FD; }
init() { pmi init pmi_version=1 pmi_subversion=1; }
await() { until [ -e "$1" ]; do sleep 0.01; done; }
"#;

/// Mocks of the commands that reach other hosts. Each notes its call, and runs the command on this host
/// with a login's few variables and the host's name in `WHERE`.
const AGENTS: &str = r#"
mkdir agents; PATH=$PWD/agents:$PATH
for agent in ssh rsh blaunch qrsh; do
    printf '%s\n' '#!/bin/bash' 'echo "${0##*/} ${*:1:$#-1}" >>calls' \
        'exec env -i PATH=/usr/bin:/bin WHERE="${@: -2:1}" sh -c "${!#}"' >agents/$agent
done
chmod +x agents/*; exec </dev/null
mpiexec() { "$WEFT" run "$@"; }
hosts() { mpiexec -l "$@" bash -c 'WHERE=${WHERE-.}; echo ${WHERE: -1}' | sort | cut -d' ' -f2 | paste -sd ''; }
"#;

/// A command that runs in a directory of its own, where its output goes to `out` and `err`.
struct Run {
    child: Child,
    directory: TempDir,
}

struct Outcome {
    code: i32,
    out: String,
    err: String,
}

impl Run {
    /// Starts `line` in bash, where `$WEFT` is the command and `$RANK` is `script`.
    fn shell(line: &str, script: &str) -> Self {
        let directory = tempfile::tempdir().unwrap();
        let file = |name| File::create(directory.path().join(name)).unwrap();
        let mut bash = Command::new("bash");
        bash.args(["-o", "pipefail", "-c", line]).current_dir(&directory).process_group(0);
        bash.env("WEFT", WEFT).env("RANK", [PRELUDE, script].concat()).env_remove("WEFT_BIND");
        let child = bash.stdin(Stdio::piped()).stdout(file("out")).stderr(file("err")).spawn();
        Self { child: child.unwrap(), directory }
    }

    /// Starts a job whose ranks run `script`. The child is the launcher itself.
    fn job(ranks: u32, script: &str) -> Self {
        Self::shell(&format!(r#"exec "$WEFT" run -n {ranks} bash -c "$RANK""#), script)
    }

    fn text(&self, name: &str) -> String {
        fs::read_to_string(self.directory.path().join(name)).unwrap_or_default()
    }

    fn await_lines(&self, name: &str, count: usize) -> Vec<String> {
        wait_until(name, || self.text(name).matches('\n').count() >= count);
        self.text(name).lines().map(String::from).collect()
    }

    fn signal(&self, signal: Signal) {
        kill_process(Pid::from_child(&self.child), signal).unwrap();
    }

    /// Waits for the end, and checks that nothing is left running.
    fn finish(mut self) -> Outcome {
        wait_until("the job's end", || self.child.try_wait().unwrap().is_some());
        assert_eq!(self.processes(), [], "{}", self.text("err"));
        let code = self.child.wait().unwrap().code().expect("an exit code");
        Outcome { code, out: self.text("out"), err: self.text("err") }
    }

    /// All that it started, known by their working directory.
    fn processes(&self) -> Vec<Pid> {
        let here = self.directory.path().canonicalize().unwrap();
        let all = fs::read_dir("/proc").unwrap().flatten();
        all.filter(|entry| fs::read_link(entry.path().join("cwd")).is_ok_and(|cwd| cwd == here))
            .filter_map(|entry| Pid::from_raw(entry.file_name().to_str()?.parse().ok()?))
            .collect()
    }
}

impl Drop for Run {
    fn drop(&mut self) {
        self.processes().into_iter().for_each(|pid| _ = kill_process(pid, Signal::KILL));
    }
}

impl Outcome {
    /// The sorted lines of a job that must have succeeded in silence.
    #[track_caller]
    fn lines(&self) -> Vec<&str> {
        assert_eq!((self.code, &*self.err), (0, ""));
        let mut lines: Vec<&str> = self.out.lines().collect();
        lines.sort_unstable();
        lines
    }

    /// Checks the code, and that standard error is one line which holds `message`.
    #[track_caller]
    fn assert_failed(&self, code: i32, message: &str) {
        assert_eq!((self.code, self.err.lines().count()), (code, 1), "{}", self.err);
        assert!(self.err.contains(message), "{}", self.err);
    }
}

fn shell(line: &str, script: &str) -> Outcome {
    Run::shell(line, script).finish()
}

/// Runs `script` where any host's name leads to this one.
fn on_hosts(script: &str) -> Outcome {
    shell(&[AGENTS, script].concat(), "")
}

fn job(ranks: u32, script: &str) -> Outcome {
    Run::job(ranks, script).finish()
}

#[track_caller]
fn wait_until(what: &str, mut condition: impl FnMut() -> bool) {
    let start = Instant::now();
    while !condition() {
        assert!(start.elapsed() < LIMIT, "waited too long for {what}");
        std::thread::sleep(Duration::from_millis(10));
    }
}
