//! Queries of the ranks' state. A query spreads through the tree from any rank, and the replies are merged
//! on the way back.

use std::collections::BTreeMap;
use std::time::{Duration, Instant};

use rangemap::RangeSet;
use serde::{Deserialize, Serialize};
use weft_process::say;
use weft_settings::{OnDeadlock, Settings};
use weft_topology::host_name;

use crate::channel::MonitorMessage;
use crate::deadlock::{DeadlockDetector, PastStates, Round, Tally};
use crate::detours::Detours;
use crate::monitor_thread::MonitorThread;
use crate::rank_group::RankGroup;
use crate::standstill::{Standstill, Standstills};
use crate::suspicion::Suspicion;
use crate::wait_graph::{Cycle, CycleSearch, EdgePage, SearchStep};
use crate::{Activity, StatusReport, time_limit};

/// How often the root checks whether its own rank is quiescent, and if so asks the others.
const PROOF_INTERVAL: Duration = Duration::from_millis(500);
pub const QUERY_TIMEOUT: Duration = Duration::from_secs(2);
/// A neighbour with more unanswered queries is suspended, and must not be sent more than its kernel buffers.
const MAX_UNANSWERED: usize = 16;

#[derive(Clone, Debug, Serialize, Deserialize)]
pub enum QueryKind {
    /// What the asked rank is doing.
    OwnActivity,
    /// What every rank is doing.
    Activities {
        /// Ranks that have answered already, and only pass the query on.
        except: RangeSet<u32>,
        /// Ranks that each get an entry of their own.
        apart: Vec<u32>,
    },
    /// Whether all ranks are quiescent. A rank that is not rules out a deadlock, and asks no further.
    Quiescence { round: Round, baseline: Option<Round> },
    /// How many ranks have stalled for this long. A rank that has not stalled at all asks no further.
    Stall(Duration),
    /// Which peers the ranks from this one on wait for.
    Edges(u32),
}

/// A query fills the one field that belongs to its kind.
#[derive(Clone, Debug, Default, Serialize, Deserialize)]
pub struct QueryReply {
    pub report: StatusReport,
    tally: Tally,
    stalled: usize,
    edges: EdgePage,
}

/// The queries whose replies this monitor awaits, and the search for a deadlock.
pub struct Queries {
    open: Vec<Query>,
    ids_given: u64,
    past_states: PastStates,
    detector: DeadlockDetector,
    standstills: Standstills,
    next_proof: Instant,
    on_deadlock: OnDeadlock,
    suspicion: Suspicion,
}

pub struct Query {
    id: u64,
    pub kind: QueryKind,
    purpose: Purpose,
    /// The contacts that have yet to answer.
    pub awaited: Vec<usize>,
    pub reply: QueryReply,
    pub deadline: Instant,
    pub detours: Detours,
}

enum Purpose {
    Answer {
        contact: usize,
        id: u64,
    },
    /// With what had been [heard](Standstills::heard) when the round began.
    Proof(Round, BTreeMap<u64, u64>),
    Suspicion(Duration),
    /// With a duration, these two are for a suspicion.
    CycleSearch(CycleSearch, Option<Duration>),
    DeadlockReport(Cycle, Option<Duration>),
    TimeLimitReport,
}

impl QueryKind {
    fn all_activities(apart: Vec<u32>) -> Self {
        Self::Activities { except: RangeSet::new(), apart }
    }
}

impl Query {
    /// The message that passes this query on when so much time is `left`.
    pub fn ask(&self, left: Duration, skipped: Option<u32>) -> MonitorMessage {
        // Each rank must time out before its asker, so that a partial reply arrives. A proof has no use for
        // one, and would run out of time in a deep tree.
        let is_proof = matches!(self.kind, QueryKind::Quiescence { .. } | QueryKind::Stall(_));
        let timeout = if is_proof { left } else { left * 4 / 5 };
        MonitorMessage::Ask { id: self.id, kind: self.kind.clone(), timeout, skipped }
    }

    fn is_for(&self, asker: usize) -> bool {
        matches!(self.purpose, Purpose::Answer { contact, .. } if contact == asker)
    }
}

impl Queries {
    pub fn new(settings: &Settings) -> Self {
        let next_proof = Instant::now() + PROOF_INTERVAL;
        Self {
            open: Vec::new(),
            ids_given: 0,
            past_states: PastStates::default(),
            detector: DeadlockDetector::default(),
            standstills: Standstills::default(),
            next_proof,
            on_deadlock: settings.deadlock,
            suspicion: Suspicion::new(settings.suspicion.0),
        }
    }

    pub fn deadline(&self, is_root: bool) -> Option<Instant> {
        let proof = (is_root && !self.is_proving()).then_some(self.next_proof);
        self.open
            .iter()
            .map(|it| it.detours.due.unwrap_or(it.deadline))
            .chain(proof)
            .chain(self.suspicion.deadline().filter(|_| is_root))
            .min()
    }

    /// Stops waiting for the replies of `contact`, which has disconnected. Returns the queries that were its own.
    pub fn forget(&mut self, contact: usize) -> Vec<Query> {
        for query in &mut self.open {
            query.awaited.retain(|&other| other != contact);
            query.detours.forget(contact);
        }
        self.open.extract_if(.., |it| it.is_for(contact)).collect()
    }

    /// Whether a query for a deadlock is open. Such a query counts only if it begins after the last has
    /// ended.
    fn is_proving(&self) -> bool {
        self.open.iter().any(|it| matches!(it.purpose, Purpose::Proof(..)))
    }
}

impl MonitorThread {
    /// Begins to answer a [`MonitorMessage::Ask`].
    pub(crate) fn answer(
        &mut self,
        contact: usize,
        id: u64,
        kind: QueryKind,
        timeout: Duration,
        skipped: Option<u32>,
    ) {
        let asker = &mut self.contacts[contact];
        if matches!(kind, QueryKind::Activities { .. }) && asker.role.rank().is_some() {
            asker.channel.send(&MonitorMessage::Asked { id });
        }
        self.query(kind, Purpose::Answer { contact, id }, timeout.min(QUERY_TIMEOUT), skipped);
    }

    pub(crate) fn take_acknowledgement(&mut self, contact: usize, id: u64) {
        if let Some(query) = self.queries.open.iter_mut().find(|it| it.id == id) {
            query.detours.silent.retain(|&it| Some(it) != self.contacts[contact].role.rank());
        }
    }

    pub(crate) fn take_answer(&mut self, contact: usize, id: u64, reply: QueryReply) {
        self.contacts[contact].unanswered = self.contacts[contact].unanswered.saturating_sub(1);
        let Some(query) = self.queries.open.iter_mut().find(|it| it.id == id) else { return };
        query.awaited.retain(|&other| other != contact);
        query.detours.report_of(contact).unwrap_or(&mut query.reply.report).merge(reply.report);
        query.reply.tally.merge(reply.tally);
        query.reply.stalled += reply.stalled;
        query.reply.edges.merge(reply.edges);
        let needless = self.contacts[contact].role.rank().map(|rank| query.detours.cancel(rank));
        needless.into_iter().flatten().for_each(|key| _ = self.remove_contact(key));
    }

    /// Passes on what is new of a job's standstill. At the root it may complete a proof.
    pub(crate) fn note_standstill(&mut self, it: Standstill, number: u64, from: Option<usize>) {
        if !self.queries.standstills.note(&it, number) {
            return;
        }
        let message = MonitorMessage::Standstill(it, number);
        self.flood(&message, from);
        self.tell_subscribers(&message);
        let since = self.queries.detector.baseline.filter(|_| self.is_root() && !self.is_ending);
        if since.is_some_and(|it| self.queries.standstills.prove_deadlock(it.number)) {
            self.report_deadlock();
        }
    }

    fn report_deadlock(&mut self) {
        if self.queries.detector.prove() {
            let purpose = Purpose::CycleSearch(CycleSearch::default(), None);
            self.query(QueryKind::Edges(0), purpose, QUERY_TIMEOUT, None);
        }
    }

    pub(crate) fn meet_time_limit(&mut self) {
        if !std::mem::replace(&mut self.is_ending, true) && self.is_root() {
            let (kind, timeout) = (QueryKind::all_activities(Vec::new()), time_limit::HOLD * 3 / 4);
            self.query(kind, Purpose::TimeLimitReport, timeout, None);
        }
    }

    pub(crate) fn advance_queries(&mut self) {
        let now = Instant::now();
        if self.is_root() && !self.queries.is_proving() && self.queries.next_proof <= now {
            self.queries.next_proof = now + PROOF_INTERVAL;
            let (root, number) = (self.manager.rank(), self.queries.ids_given);
            let round = Round { root, number, lost: self.lost_ranks.count() };
            let kind = QueryKind::Quiescence { round, baseline: self.queries.detector.baseline };
            self.query(
                kind,
                Purpose::Proof(round, self.queries.standstills.heard()),
                QUERY_TIMEOUT,
                None,
            );
        }
        if self.is_root()
            && let Some(period) = self.queries.suspicion.take_due(now)
        {
            self.query(QueryKind::Stall(period), Purpose::Suspicion(period), QUERY_TIMEOUT, None);
        }
        let is_due = |it: &mut Query| it.detours.due.take_if(|due| *due <= now).is_some();
        for mut query in Vec::from_iter(self.queries.open.extract_if(.., is_due)) {
            self.open_detours(&mut query);
            self.queries.open.push(query);
        }
        let has_ended = |it: &Query| it.awaited.is_empty() || it.deadline <= now;
        while let Some(at) = self.queries.open.iter().position(has_ended) {
            let mut query = self.queries.open.swap_remove(at);
            self.close_detours(&mut query);
            self.conclude(query.purpose, query.reply);
        }
    }

    /// Passes a query on to all neighbours but the asker and the `skipped` one, and adds this rank's reply.
    fn query(
        &mut self,
        kind: QueryKind,
        purpose: Purpose,
        timeout: Duration,
        skipped: Option<u32>,
    ) {
        self.queries.ids_given += 1;
        let (id, now, mut reply) = (self.queries.ids_given, Instant::now(), QueryReply::default());
        let spreads = match kind {
            QueryKind::OwnActivity => false,
            QueryKind::Quiescence { round, baseline } => {
                self.tally(round, baseline).map(|tally| reply.tally = tally).is_some()
            }
            QueryKind::Stall(period) => {
                let stall = self.monitored.stall().filter(|_| !self.is_ending);
                stall.map(|it| reply.stalled = usize::from(it >= period)).is_some()
            }
            QueryKind::Activities { .. } | QueryKind::Edges(_) => true,
        };
        let takes_detours = matches!(kind, QueryKind::Activities { .. });
        let detours = Detours::new(takes_detours.then(|| now + timeout / 3));
        let (awaited, deadline) = (Vec::new(), now + timeout);
        let mut query = Query { id, kind, purpose, awaited, reply, deadline, detours };
        let ask = query.ask(timeout, None);
        for (key, contact) in self.contacts.iter_mut().filter(|_| spreads) {
            let rank = contact.role.rank().filter(|&it| Some(it) != skipped && !query.is_for(key));
            let Some(rank) = rank else { continue };
            if contact.unanswered < MAX_UNANSWERED {
                contact.channel.send(&ask);
                contact.unanswered += 1;
            } else if !takes_detours {
                continue;
            }
            query.awaited.push(key);
            query.detours.silent.push(rank);
        }
        // This may take a while, so the neighbours were asked first.
        self.add_activity(&query.kind, &mut query.reply);
        self.queries.open.push(query);
    }

    /// This rank's reply to `round`, if it is quiescent and knows of as many losses as the root does.
    fn tally(&mut self, round: Round, baseline: Option<Round>) -> Option<Tally> {
        let may_reply = !self.is_ending && round.lost == self.lost_ranks.count();
        let now = may_reply.then(|| self.monitored.quiescence()).flatten()?;
        self.queries.past_states.reply(round, baseline, now)
    }

    fn add_activity(&self, kind: &QueryKind, reply: &mut QueryReply) {
        let rank = self.manager.rank();
        let stays_apart = match kind {
            QueryKind::OwnActivity => false,
            QueryKind::Activities { except, apart } if !except.contains(&rank) => {
                apart.contains(&rank)
            }
            QueryKind::Edges(first) if rank >= *first => {
                let activity = self.monitored.activity();
                let peer = activity.waits().iter().find_map(|it| it.object.as_ref()?.peer);
                return peer.into_iter().for_each(|peer| reply.edges.add(rank, peer));
            }
            _ => return,
        };
        let activity = match self.monitored.activity() {
            Activity::Outside if self.is_ending => Activity::NotWaiting,
            activity => activity,
        };
        let (report, host) = (&mut reply.report, self.manager.hosts().host_of(rank));
        (report.size, report.lost) = (self.manager.size(), self.lost_ranks.ranks().clone());
        report.add_rank(RankGroup::of(rank, host, host_name(), activity), stays_apart);
    }

    fn conclude(&mut self, purpose: Purpose, reply: QueryReply) {
        let size = self.manager.size();
        let (kind, purpose) = match purpose {
            Purpose::Answer { contact, id } => {
                return self.contacts[contact].channel.send(&MonitorMessage::Answer { id, reply });
            }
            Purpose::Proof(round, heard) => {
                if self.queries.detector.stands_still(round, &reply.tally, size) {
                    match self.queries.detector.standstill(reply.tally, heard) {
                        None => self.report_deadlock(),
                        Some(it) if self.queries.standstills.is_untold(&it) => {
                            self.note_standstill(it, round.number, None)
                        }
                        Some(_) => {}
                    }
                }
                return;
            }
            Purpose::Suspicion(period) => {
                let have_all_stalled = reply.stalled + self.lost_ranks.count() == size as usize;
                if !self.queries.suspicion.check(have_all_stalled)
                    || self.queries.detector.is_proved
                {
                    return;
                }
                (QueryKind::Edges(0), Purpose::CycleSearch(CycleSearch::default(), Some(period)))
            }
            Purpose::CycleSearch(mut search, stall) => match search.advance(reply.edges, size) {
                SearchStep::Fetch(first) => {
                    (QueryKind::Edges(first), Purpose::CycleSearch(search, stall))
                }
                SearchStep::Found(cycle) => (
                    QueryKind::all_activities(cycle.shown.clone()),
                    Purpose::DeadlockReport(cycle, stall),
                ),
            },
            Purpose::DeadlockReport(cycle, stall) => {
                say(reply.report.of_deadlock(&cycle, stall));
                if stall.is_none() && self.queries.on_deadlock == OnDeadlock::End {
                    self.end_job(1, None);
                }
                return;
            }
            Purpose::TimeLimitReport => {
                return say(format_args!(
                    "the job is being ended by SIGTERM, as at SLURM's time limit. Its ranks were:{}",
                    reply.report
                ));
            }
        };
        self.query(kind, purpose, QUERY_TIMEOUT, None);
    }
}
