//! Jobs of the benchmark, each step of which has a time limit.

use std::fs::{self, File};
use std::io::{BufRead, BufReader, ErrorKind, Write};
use std::os::fd::AsFd;
use std::os::unix::net::{UnixListener, UnixStream};
use std::process::{Child, Command, Stdio};
use std::time::{Duration, Instant};
use std::{io, thread};

use anyhow::{Context, Result, anyhow, ensure};
use rustix::event::{PollFd, PollFlags, Timespec, poll};
use rustix::process::{Pid, PidfdFlags, Signal, kill_process, pidfd_open};
use tempfile::TempDir;

use crate::machine::Machine;
use crate::placement::Batch;

const LIMIT: Duration = Duration::from_secs(300);
const GRACE: Duration = Duration::from_secs(3);

/// Milliseconds for a whole job, from before its launcher starts until the launcher has ended.
pub fn time_whole(command: Command) -> Result<f64> {
    let mut launcher = Launcher::start(command, tempfile::tempdir()?)?;
    launcher.finish()?;
    Ok(launcher.started.elapsed().as_secs_f64() * 1e3)
}

/// A job whose ranks sleep until they are told to time a row.
pub struct Job {
    // Dropped first, which tells the ranks to end.
    ranks: Vec<BufReader<UnixStream>>,
    launcher: Launcher,
}

impl Job {
    /// Runs `command` and waits until its `size` ranks are through `MPI_Init`.
    pub fn start(mut command: Command, size: usize, machine: &Machine) -> Result<Self> {
        let directory = tempfile::tempdir()?;
        let socket = directory.path().join("socket");
        let listener = UnixListener::bind(&socket)?;
        listener.set_nonblocking(true)?;
        command.arg(socket);

        let mut job = Self { ranks: Vec::new(), launcher: Launcher::start(command, directory)? };
        while job.ranks.len() < size {
            match listener.accept() {
                Ok((rank, _)) => {
                    machine.confine(rustix::net::sockopt::socket_peercred(&rank)?.pid)?;
                    rank.set_read_timeout(Some(LIMIT))?;
                    job.ranks.push(BufReader::new(rank));
                }
                Err(error) if error.kind() != ErrorKind::WouldBlock => return Err(error.into()),
                Err(_) if job.launcher.has_ended_or_timed_out()? => {
                    return Err(job.launcher.failure("did not start its ranks"));
                }
                Err(_) => thread::sleep(Duration::from_millis(5)),
            }
        }
        Ok(job)
    }

    /// Has the ranks run `row`, and returns its batches.
    pub fn measure(&mut self, row: &str) -> Result<Vec<Batch>> {
        self.ask(row).map_err(|error| self.launcher.failure(&format!("gave no figure: {error}")))
    }

    fn ask(&mut self, row: &str) -> Result<Vec<Batch>> {
        let mut answer = self.exchange(row)?;
        while answer.starts_with("barrier") {
            answer = self.exchange("go")?;
        }
        let numbers: Vec<f64> =
            answer.split_whitespace().map(str::parse).collect::<Result<_, _>>()?;
        ensure!(
            !numbers.is_empty() && numbers.len().is_multiple_of(3),
            "{answer:?} is no list of batches"
        );
        Ok(numbers.chunks(3).map(|it| Batch { cost: it[0], trips_ns: [it[1], it[2]] }).collect())
    }

    /// Sends `request` to every rank, and returns the lines that they all answer with.
    fn exchange(&mut self, request: &str) -> Result<String> {
        for rank in &mut self.ranks {
            rank.get_mut().write_all(format!("{request}\n").as_bytes())?;
        }
        let mut answers = String::new();
        for rank in &mut self.ranks {
            let length = rank.read_line(&mut answers).context("a rank does not answer")?;
            ensure!(length > 0, "a rank has ended");
        }
        Ok(answers)
    }

    /// Lets the ranks finalize, and checks that the job ends well.
    pub fn end(mut self) -> Result<()> {
        self.ranks.clear();
        self.launcher.finish()
    }
}

/// A running `mpiexec`, stopped when dropped.
pub struct Launcher {
    child: Child,
    command: Command,
    /// Holds the job's output.
    directory: TempDir,
    started: Instant,
}

impl Launcher {
    pub fn start(mut command: Command, directory: TempDir) -> Result<Self> {
        let output = File::create(directory.path().join("output"))?;
        command.stdin(Stdio::null()).stdout(output.try_clone()?).stderr(output);
        let started = Instant::now();
        let child = command.spawn().with_context(|| format!("cannot run {command:?}"))?;
        Ok(Self { child, command, directory, started })
    }

    /// Runs `command` to its end, and returns its output.
    pub fn run(command: Command) -> Result<String> {
        let mut launcher = Self::start(command, tempfile::tempdir()?)?;
        launcher.finish().map(|()| launcher.output())
    }

    pub fn has_ended_or_timed_out(&mut self) -> io::Result<bool> {
        Ok(self.child.try_wait()?.is_some() || self.started.elapsed() > LIMIT)
    }

    pub fn finish(&mut self) -> Result<()> {
        if !self.ends_within(LIMIT)? {
            return Err(self.failure(&format!("did not end within {LIMIT:?}")));
        }
        let status = self.child.wait()?;
        if status.success() { Ok(()) } else { Err(self.failure(&format!("ended with {status}"))) }
    }

    fn ends_within(&mut self, limit: Duration) -> Result<bool> {
        if self.child.try_wait()?.is_some() {
            return Ok(true);
        }
        let process = pidfd_open(Pid::from_child(&self.child), PidfdFlags::empty())?;
        let mut ended = [PollFd::from_borrowed_fd(process.as_fd(), PollFlags::IN)];
        Ok(poll(&mut ended, Some(&Timespec::try_from(limit)?))? > 0)
    }

    fn failure(&mut self, what: &str) -> anyhow::Error {
        // A launcher needs a moment to forward the last output of a rank.
        let _ = self.ends_within(GRACE);
        anyhow!("the job {what}\n{:?}\n{}", self.command, self.output())
    }

    pub fn output(&self) -> String {
        let output = fs::read(self.directory.path().join("output")).unwrap_or_default();
        String::from_utf8_lossy(&output).into()
    }
}

impl Drop for Launcher {
    fn drop(&mut self) {
        // SIGTERM comes first, so that the launcher takes its ranks along.
        for signal in [Signal::TERM, Signal::KILL] {
            if !self.ends_within(GRACE).unwrap_or(false) {
                let _ = kill_process(Pid::from_child(&self.child), signal);
            }
        }
        let _ = self.child.wait();
    }
}
