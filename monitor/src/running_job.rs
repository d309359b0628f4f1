//! Asks a running job from outside what its ranks are doing.

use std::collections::{BTreeMap, BTreeSet};
use std::os::fd::AsFd;
use std::os::unix::net::UnixStream;
use std::time::{Duration, Instant};
use std::{fs, io};

use weft_process::credentials_of;

use crate::channel::MonitorMessage;
use crate::query::{QUERY_TIMEOUT, QueryKind};
use crate::rank_list::count_of;
use crate::{PREFIX, StatusReport, address_of, frame};

/// The timeout for a rank of this host that answers only for itself.
const LOCAL_TIMEOUT: Duration = Duration::from_secs(1);

/// A job of this user's that has ranks on this host, between their `MPI_Init` and `MPI_Finalize`.
pub struct RunningJob {
    /// The name that the job's launcher has given it.
    pub name: String,
    ranks: BTreeSet<u32>,
}

impl RunningJob {
    /// Finds all such jobs, by the names of their monitors' sockets.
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
        Ok(jobs
            .filter(|job| job.ranks.iter().any(|&rank| job.connect_to(rank).is_some()))
            .collect())
    }

    /// Whether `name` is the job's name. Under SLURM the job's number counts too, with or without the
    /// step's.
    pub fn is_called(&self, name: &str) -> bool {
        let own = self.name.strip_prefix("slurm.pmix.").unwrap_or(&self.name);
        self.name == name
            || own.strip_prefix(name).is_some_and(|rest| rest.is_empty() || rest.starts_with('.'))
    }

    /// The name of the program that one of the job's ranks runs.
    pub fn program(&self) -> Option<String> {
        let pid = self
            .ranks
            .iter()
            .find_map(|&rank| credentials_of(self.connect_to(rank)?.as_fd()).ok()?.0)?;
        let name = fs::read(format!("/proc/{}/comm", pid.as_raw_nonzero())).ok()?;
        Some(String::from_utf8_lossy(&name).trim_end().escape_debug().to_string())
    }

    /// What the job's ranks on all hosts are doing. The call takes up to three seconds if some are
    /// suspended.
    pub fn report(&self) -> StatusReport {
        // Each rank of this host is asked directly, since its path in the tree may lead through a suspended
        // rank.
        let mut report = StatusReport::default();
        let local = self.ask(self.ranks.iter().copied(), QueryKind::OwnActivity, LOCAL_TIMEOUT);
        local.into_iter().for_each(|it| report.merge(it));
        let awake = report.answered.first().map(|ranks| ranks.start);
        if report.size as usize > self.ranks.len() + count_of(&report.lost) {
            let kind = QueryKind::Activities { except: report.answered.clone(), apart: Vec::new() };
            self.ask(awake, kind, QUERY_TIMEOUT).into_iter().for_each(|it| report.merge(it));
        }
        report.size = report.size.max(self.ranks.last().map_or(0, |last| last + 1));
        report
    }

    /// Shuts down the job's monitors, so that they report no deaths when the launcher ends the ranks.
    pub fn shut_down_monitors(&self) {
        self.ranks
            .iter()
            .filter_map(|&rank| self.connect_to(rank))
            .for_each(|it| _ = frame::send(it, &MonitorMessage::ShutDown));
    }

    fn ask(
        &self,
        ranks: impl IntoIterator<Item = u32>,
        kind: QueryKind,
        timeout: Duration,
    ) -> Vec<StatusReport> {
        let (deadline, ask) = (
            Instant::now() + timeout,
            MonitorMessage::Ask { id: 0, kind, timeout: timeout * 3 / 4, skipped: None },
        );
        let sockets = ranks.into_iter().filter_map(|rank| self.connect_to(rank));
        let sockets = Vec::from_iter(sockets.filter(|socket| frame::send(socket, &ask).is_ok()));
        let read_reply = |socket: UnixStream| {
            let left = deadline.saturating_duration_since(Instant::now());
            socket.set_read_timeout(Some(left.max(Duration::from_millis(1)))).ok()?;
            let MonitorMessage::Answer { reply, .. } = frame::receive(&socket).ok()? else {
                return None;
            };
            Some(reply.report)
        };
        sockets.into_iter().filter_map(read_reply).collect()
    }

    /// Connects to the monitor of `rank`. Anyone may bind an abstract name, so only a process of this user
    /// is trusted.
    fn connect_to(&self, rank: u32) -> Option<UnixStream> {
        let socket = UnixStream::connect_addr(&address_of(&self.name, rank).ok()?).ok()?;
        let (_, user) = credentials_of(socket.as_fd()).ok()?;
        (user == rustix::process::geteuid().as_raw()).then_some(socket)
    }
}
