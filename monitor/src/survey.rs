//! Questions that go out through the tree from any rank, and whose answers are merged on the way back.

use std::time::{Duration, Instant};

use serde::{Deserialize, Serialize};
use weft_process::say;
use weft_settings::OnDeadlock;
use weft_topology::host_name;

use crate::line::Message;
use crate::sentinel::Sentinel;
use crate::{Activity, Prover, Quiescence, Report, Standing, time_limit};

/// How often the root looks whether its own rank is still, and if so asks the others.
const PROOF_INTERVAL: Duration = Duration::from_millis(500);
pub const PATIENCE: Duration = Duration::from_secs(2);
/// A neighbour that owes more answers is suspended, and must not be sent more than its kernel takes.
const MAX_DEBTS: usize = 16;

#[derive(Clone, Copy, Debug, PartialEq, Eq, Serialize, Deserialize)]
pub enum Question {
    OwnActivity,
    Activities,
    /// A rank that is not still settles it, and asks no further.
    Quiescence,
}

#[derive(Clone, Debug, Default, Serialize, Deserialize)]
pub struct Findings {
    pub report: Report,
    still: Vec<(u32, Quiescence)>,
}

pub struct Surveys {
    open: Vec<Survey>,
    ids_given: u64,
    prover: Prover,
    next_proof: Instant,
    on_deadlock: OnDeadlock,
}

struct Survey {
    id: u64,
    purpose: Purpose,
    /// The contacts that have yet to answer.
    awaited: Vec<usize>,
    findings: Findings,
    deadline: Instant,
}

#[derive(Clone, Copy, PartialEq, Eq)]
enum Purpose {
    Answer { contact: usize, id: u64 },
    Proof,
    DeadlockReport,
    TimeLimitReport,
}

impl Surveys {
    pub fn new(on_deadlock: OnDeadlock) -> Self {
        let next_proof = Instant::now() + PROOF_INTERVAL;
        Self { open: Vec::new(), ids_given: 0, prover: Prover::default(), next_proof, on_deadlock }
    }

    pub fn deadline(&self, is_root: bool) -> Option<Instant> {
        let proof = (is_root && !self.is_proving()).then_some(self.next_proof);
        self.open.iter().map(|it| it.deadline).chain(proof).min()
    }

    /// `contact` has gone.
    pub fn forget(&mut self, contact: usize) {
        self.open.retain(
            |it| !matches!(it.purpose, Purpose::Answer { contact: asker, .. } if asker == contact),
        );
        self.open.iter_mut().for_each(|it| it.awaited.retain(|&other| other != contact));
    }

    /// A survey counts for a proof only if it began after the last had ended.
    fn is_proving(&self) -> bool {
        self.open.iter().any(|it| it.purpose == Purpose::Proof)
    }
}

impl Sentinel {
    pub(crate) fn answer(
        &mut self,
        contact: usize,
        id: u64,
        question: Question,
        patience: Duration,
    ) {
        self.survey(question, Purpose::Answer { contact, id }, patience.min(PATIENCE));
    }

    pub(crate) fn take_answer(&mut self, contact: usize, id: u64, findings: Findings) {
        self.contacts[contact].debts = self.contacts[contact].debts.saturating_sub(1);
        if let Some(survey) = self.surveys.open.iter_mut().find(|it| it.id == id) {
            survey.awaited.retain(|&other| other != contact);
            survey.findings.report.standings.extend(findings.report.standings);
            survey.findings.still.extend(findings.still);
        }
    }

    pub(crate) fn meet_time_limit(&mut self) {
        if !std::mem::replace(&mut self.is_ending, true) && self.is_root() {
            self.survey(Question::Activities, Purpose::TimeLimitReport, time_limit::HOLD * 3 / 4);
        }
    }

    pub(crate) fn tend_surveys(&mut self) {
        let now = Instant::now();
        if self.is_root() && !self.surveys.is_proving() && self.surveys.next_proof <= now {
            self.surveys.next_proof = now + PROOF_INTERVAL;
            self.survey(Question::Quiescence, Purpose::Proof, PATIENCE);
        }
        let has_ended = |it: &Survey| it.awaited.is_empty() || it.deadline <= now;
        while let Some(at) = self.surveys.open.iter().position(has_ended) {
            let Survey { purpose, findings, .. } = self.surveys.open.swap_remove(at);
            self.conclude(purpose, findings);
        }
    }

    fn survey(&mut self, question: Question, purpose: Purpose, patience: Duration) {
        self.surveys.ids_given += 1;
        let (id, rank, deadline) =
            (self.surveys.ids_given, self.manager.rank(), Instant::now() + patience);
        let is_for_proof = question == Question::Quiescence;
        let still = (is_for_proof && !self.is_ending).then(|| self.ward.stillness()).flatten();
        let mut awaited = Vec::new();
        if question == Question::Activities || still.is_some() {
            // Each rank on the way must give up before the one that has asked it.
            let ask = Message::Ask { id, question, patience: patience * 3 / 4 };
            for (key, contact) in &mut self.contacts {
                let has_asked =
                    matches!(purpose, Purpose::Answer { contact, .. } if contact == key);
                if contact.role.rank().is_some() && !has_asked && contact.debts < MAX_DEBTS {
                    contact.line.send(&ask);
                    contact.debts += 1;
                    awaited.push(key);
                }
            }
        }
        let standings = Vec::from_iter((!is_for_proof).then(|| self.standing()));
        let report = Report { size: self.manager.size(), standings, lost: self.losses.ranks() };
        let findings = Findings { report, still: Vec::from_iter(still.map(|it| (rank, it))) };
        self.surveys.open.push(Survey { id, purpose, awaited, findings, deadline });
    }

    fn standing(&self) -> Standing {
        let activity = match self.ward.activity() {
            Activity::Outside if self.is_ending => Activity::NotWaiting,
            activity => activity,
        };
        Standing { rank: self.manager.rank(), host: host_name(), activity }
    }

    fn conclude(&mut self, purpose: Purpose, findings: Findings) {
        match purpose {
            Purpose::Answer { contact, id } => {
                self.contacts[contact].line.send(&Message::Answer { id, findings });
            }
            Purpose::Proof => {
                let living = self.manager.size() as usize - findings.report.lost.len();
                if self.surveys.prover.weigh(findings.still, living) {
                    self.survey(Question::Activities, Purpose::DeadlockReport, PATIENCE);
                }
            }
            Purpose::DeadlockReport => {
                say(findings.report.of_deadlock());
                if self.surveys.on_deadlock == OnDeadlock::End {
                    self.end_job(1, None);
                }
            }
            Purpose::TimeLimitReport => say(format_args!(
                "the job is being ended by SIGTERM, as at SLURM's time limit. Its ranks were:{}",
                findings.report
            )),
        }
    }
}
