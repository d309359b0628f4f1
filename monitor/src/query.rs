//! Queries of the ranks' state. A query spreads through the tree from any rank, and the replies are merged
//! on the way back.

use std::time::{Duration, Instant};

use serde::{Deserialize, Serialize};
use weft_process::say;
use weft_settings::OnDeadlock;
use weft_topology::host_name;

use crate::channel::MonitorMessage;
use crate::monitor_thread::MonitorThread;
use crate::{Activity, DeadlockDetector, Quiescence, RankStatus, StatusReport, time_limit};

/// How often the root checks whether its own rank is quiescent, and if so asks the others.
const PROOF_INTERVAL: Duration = Duration::from_millis(500);
pub const QUERY_TIMEOUT: Duration = Duration::from_secs(2);
/// A neighbour with more unanswered queries is suspended, and must not be sent more than its kernel buffers.
const MAX_UNANSWERED: usize = 16;

#[derive(Clone, Copy, Debug, PartialEq, Eq, Serialize, Deserialize)]
pub enum QueryKind {
    /// What the asked rank is doing.
    OwnActivity,
    /// What every rank is doing.
    Activities,
    /// Which ranks are quiescent. A rank that is not quiescent rules out a deadlock, and asks no further.
    Quiescence,
}

#[derive(Clone, Debug, Default, Serialize, Deserialize)]
pub struct QueryReply {
    pub report: StatusReport,
    quiescent: Vec<(u32, Quiescence)>,
}

/// The queries whose replies this monitor awaits, and the root's search for a deadlock.
pub struct Queries {
    open: Vec<Query>,
    ids_given: u64,
    detector: DeadlockDetector,
    next_proof: Instant,
    on_deadlock: OnDeadlock,
}

struct Query {
    id: u64,
    purpose: Purpose,
    /// The contacts that have yet to answer.
    awaited: Vec<usize>,
    reply: QueryReply,
    deadline: Instant,
}

#[derive(Clone, Copy, PartialEq, Eq)]
enum Purpose {
    Answer { contact: usize, id: u64 },
    Proof,
    DeadlockReport,
    TimeLimitReport,
}

impl Queries {
    pub fn new(on_deadlock: OnDeadlock) -> Self {
        let next_proof = Instant::now() + PROOF_INTERVAL;
        Self {
            open: Vec::new(),
            ids_given: 0,
            detector: DeadlockDetector::default(),
            next_proof,
            on_deadlock,
        }
    }

    pub fn deadline(&self, is_root: bool) -> Option<Instant> {
        let proof = (is_root && !self.is_proving()).then_some(self.next_proof);
        self.open.iter().map(|it| it.deadline).chain(proof).min()
    }

    /// Drops the queries of `contact`, which has disconnected, and stops waiting for its replies.
    pub fn forget(&mut self, contact: usize) {
        self.open.retain(
            |it| !matches!(it.purpose, Purpose::Answer { contact: asker, .. } if asker == contact),
        );
        self.open.iter_mut().for_each(|it| it.awaited.retain(|&other| other != contact));
    }

    /// Whether a query for a deadlock is open. Such a query counts only if it begins after the last has
    /// ended.
    fn is_proving(&self) -> bool {
        self.open.iter().any(|it| it.purpose == Purpose::Proof)
    }
}

impl MonitorThread {
    pub(crate) fn answer(&mut self, contact: usize, id: u64, kind: QueryKind, timeout: Duration) {
        self.query(kind, Purpose::Answer { contact, id }, timeout.min(QUERY_TIMEOUT));
    }

    pub(crate) fn take_answer(&mut self, contact: usize, id: u64, reply: QueryReply) {
        self.contacts[contact].unanswered = self.contacts[contact].unanswered.saturating_sub(1);
        if let Some(query) = self.queries.open.iter_mut().find(|it| it.id == id) {
            query.awaited.retain(|&other| other != contact);
            query.reply.report.statuses.extend(reply.report.statuses);
            query.reply.quiescent.extend(reply.quiescent);
        }
    }

    pub(crate) fn meet_time_limit(&mut self) {
        if !std::mem::replace(&mut self.is_ending, true) && self.is_root() {
            self.query(QueryKind::Activities, Purpose::TimeLimitReport, time_limit::HOLD * 3 / 4);
        }
    }

    pub(crate) fn advance_queries(&mut self) {
        let now = Instant::now();
        if self.is_root() && !self.queries.is_proving() && self.queries.next_proof <= now {
            self.queries.next_proof = now + PROOF_INTERVAL;
            self.query(QueryKind::Quiescence, Purpose::Proof, QUERY_TIMEOUT);
        }
        let has_ended = |it: &Query| it.awaited.is_empty() || it.deadline <= now;
        while let Some(at) = self.queries.open.iter().position(has_ended) {
            let Query { purpose, reply, .. } = self.queries.open.swap_remove(at);
            self.conclude(purpose, reply);
        }
    }

    fn query(&mut self, kind: QueryKind, purpose: Purpose, timeout: Duration) {
        self.queries.ids_given += 1;
        let (id, rank, deadline) =
            (self.queries.ids_given, self.manager.rank(), Instant::now() + timeout);
        let is_for_proof = kind == QueryKind::Quiescence;
        let quiescent =
            (is_for_proof && !self.is_ending).then(|| self.monitored.quiescence()).flatten();
        let mut awaited = Vec::new();
        if kind == QueryKind::Activities || quiescent.is_some() {
            // Each rank on the way must time out before the rank that has asked it.
            let ask = MonitorMessage::Ask { id, kind, timeout: timeout * 3 / 4 };
            for (key, contact) in &mut self.contacts {
                let has_asked =
                    matches!(purpose, Purpose::Answer { contact, .. } if contact == key);
                if contact.role.rank().is_some()
                    && !has_asked
                    && contact.unanswered < MAX_UNANSWERED
                {
                    contact.channel.send(&ask);
                    contact.unanswered += 1;
                    awaited.push(key);
                }
            }
        }
        let statuses = Vec::from_iter((!is_for_proof).then(|| self.status()));
        let report =
            StatusReport { size: self.manager.size(), statuses, lost: self.lost_ranks.ranks() };
        let reply =
            QueryReply { report, quiescent: Vec::from_iter(quiescent.map(|it| (rank, it))) };
        self.queries.open.push(Query { id, purpose, awaited, reply, deadline });
    }

    fn status(&self) -> RankStatus {
        let activity = match self.monitored.activity() {
            Activity::Outside if self.is_ending => Activity::NotWaiting,
            activity => activity,
        };
        RankStatus { rank: self.manager.rank(), host: host_name(), activity }
    }

    fn conclude(&mut self, purpose: Purpose, reply: QueryReply) {
        match purpose {
            Purpose::Answer { contact, id } => {
                self.contacts[contact].channel.send(&MonitorMessage::Answer { id, reply });
            }
            Purpose::Proof => {
                let living = self.manager.size() as usize - reply.report.lost.len();
                if self.queries.detector.check(reply.quiescent, living) {
                    self.query(QueryKind::Activities, Purpose::DeadlockReport, QUERY_TIMEOUT);
                }
            }
            Purpose::DeadlockReport => {
                say(reply.report.of_deadlock());
                if self.queries.on_deadlock == OnDeadlock::End {
                    self.end_job(1, None);
                }
            }
            Purpose::TimeLimitReport => say(format_args!(
                "the job is being ended by SIGTERM, as at SLURM's time limit. Its ranks were:{}",
                reply.report
            )),
        }
    }
}
