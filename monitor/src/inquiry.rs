//! Asking a job from outside what its ranks are doing.

use std::collections::{BTreeMap, BTreeSet};
use std::os::fd::AsFd;
use std::os::unix::net::UnixStream;
use std::time::{Duration, Instant};
use std::{fs, io};

use weft_process::credentials_of;

use crate::line::Message;
use crate::survey::{PATIENCE, Question};
use crate::{PREFIX, Report, address_of, frame};

/// For a rank of this host, which need ask no other.
const OWN_PATIENCE: Duration = Duration::from_secs(1);

/// A job of this user's that has ranks on this host, between their `MPI_Init` and `MPI_Finalize`.
pub struct RunningJob {
    /// What its launcher calls it.
    pub name: String,
    ranks: BTreeSet<u32>,
}

impl RunningJob {
    /// Every one.
    pub fn all() -> io::Result<Vec<Self>> {
        let (sockets, prefix) = (fs::read("/proc/net/unix")?, format!(" @{PREFIX}"));
        let mut jobs = BTreeMap::<String, BTreeSet<u32>>::new();
        for line in String::from_utf8_lossy(&sockets).lines() {
            if let Some((job, rank)) =
                line.split_once(&prefix).and_then(|(_, it)| it.rsplit_once('/'))
            {
                jobs.entry(job.into()).or_default().extend(rank.parse::<u32>());
            }
        }
        let jobs = jobs.into_iter().map(|(name, ranks)| Self { name, ranks });
        Ok(jobs.filter(|job| job.ranks.iter().any(|&rank| job.call(rank).is_some())).collect())
    }

    /// Whether `name` is its name, or its number or that and its step's under SLURM.
    pub fn is_called(&self, name: &str) -> bool {
        let own = self.name.strip_prefix("slurm.pmix.").unwrap_or(&self.name);
        self.name == name
            || own.strip_prefix(name).is_some_and(|rest| rest.is_empty() || rest.starts_with('.'))
    }

    /// The name of the program of one of its ranks.
    pub fn program(&self) -> Option<String> {
        let pid =
            self.ranks.iter().find_map(|&rank| credentials_of(self.call(rank)?.as_fd()).ok()?.0)?;
        let name = fs::read(format!("/proc/{}/comm", pid.as_raw_nonzero())).ok()?;
        Some(String::from_utf8_lossy(&name).trim_end().escape_debug().to_string())
    }

    /// What its ranks, on all hosts, are doing. It takes up to three seconds if some are suspended.
    pub fn report(&self) -> Report {
        // Each rank here is asked by itself, since the way to it may lead through one that is suspended.
        let mut report = Report::default();
        let mut merge = |found: Report| {
            (report.size, report.lost) = (found.size, found.lost);
            report.standings.extend(found.standings);
        };
        let near = self.ask(self.ranks.iter().copied(), Question::OwnActivity, OWN_PATIENCE);
        let awake = near.iter().flat_map(|it| &it.standings).map(|it| it.rank).next();
        let has_more = near.iter().any(|it| it.size as usize > self.ranks.len() + it.lost.len());
        let all = self.ask(awake.filter(|_| has_more), Question::Activities, PATIENCE);
        near.into_iter().chain(all).for_each(&mut merge);
        report.size = report.size.max(self.ranks.last().map_or(0, |last| last + 1));
        report.standings.sort_by_key(|it| it.rank);
        report.standings.dedup_by_key(|it| it.rank);
        report
    }

    /// Has its ranks stop watching each other, since they are all about to be ended.
    pub fn dismiss(&self) {
        self.ranks
            .iter()
            .filter_map(|&rank| self.call(rank))
            .for_each(|it| _ = frame::send(it, &Message::Over));
    }

    fn ask(
        &self,
        ranks: impl IntoIterator<Item = u32>,
        question: Question,
        patience: Duration,
    ) -> Vec<Report> {
        let (deadline, ask) = (
            Instant::now() + patience,
            Message::Ask { id: 0, question, patience: patience * 3 / 4 },
        );
        let calls = ranks.into_iter().filter_map(|rank| self.call(rank));
        let calls = Vec::from_iter(calls.filter(|socket| frame::send(socket, &ask).is_ok()));
        let hear = |socket: UnixStream| {
            let left = deadline.saturating_duration_since(Instant::now());
            socket.set_read_timeout(Some(left.max(Duration::from_millis(1)))).ok()?;
            let Message::Answer { findings, .. } = frame::receive(&socket).ok()? else {
                return None;
            };
            Some(findings.report)
        };
        calls.into_iter().filter_map(hear).collect()
    }

    /// Anyone may take an abstract name, so only a process of this user is believed.
    fn call(&self, rank: u32) -> Option<UnixStream> {
        let socket = UnixStream::connect_addr(&address_of(&self.name, rank).ok()?).ok()?;
        let (_, user) = credentials_of(socket.as_fd()).ok()?;
        (user == rustix::process::geteuid().as_raw()).then_some(socket)
    }
}
