//! Takes a query of the ranks' activities around a suspended rank, which would hide all the ranks behind it.
//!
//! A monitor acknowledges such a query at once. If a neighbour does not, the asker opens a channel to each of
//! that neighbour's other neighbours, a *detour*, and asks them itself. Only one rank in a row is passed by.

use std::time::{Duration, Instant};

use crate::StatusReport;
use crate::channel::MonitorMessage;
use crate::monitor_thread::{MonitorThread, Role};
use crate::query::{Query, QueryKind};

/// The most detours of one query. They are enough to pass by the first rank of a host of 128.
const MAX_DETOURS: usize = 160;

/// The detours of one query.
pub struct Detours {
    /// When to open them.
    pub due: Option<Instant>,
    /// The neighbours that have not acknowledged the query.
    pub silent: Vec<u32>,
    open: Vec<Detour>,
}

struct Detour {
    /// `None` once the channel has closed.
    contact: Option<usize>,
    around: u32,
    /// It counts only if the rank that is passed by never answers.
    report: StatusReport,
}

impl Detours {
    pub fn new(due: Option<Instant>) -> Self {
        Self { due, silent: Vec::new(), open: Vec::new() }
    }

    /// Where the reply of `contact` goes, if that is a detour.
    pub fn report_of(&mut self, contact: usize) -> Option<&mut StatusReport> {
        self.open.iter_mut().find(|it| it.contact == Some(contact)).map(|it| &mut it.report)
    }

    pub fn forget(&mut self, contact: usize) {
        self.open.iter_mut().for_each(|it| _ = it.contact.take_if(|it| *it == contact));
    }

    /// Drops the detours around `rank`, which has answered after all. Returns their contacts.
    pub fn cancel(&mut self, rank: u32) -> Vec<usize> {
        self.open.extract_if(.., |it| it.around == rank).filter_map(|it| it.contact).collect()
    }
}

impl MonitorThread {
    pub(crate) fn open_detours(&mut self, query: &mut Query) {
        let QueryKind::Activities { except, .. } = &query.kind else { return };
        let (tree, own) = (self.tree(), self.manager.rank());
        let mut ways = Vec::new();
        for &around in &query.detours.silent {
            let neighbours = tree.parent_of(around).into_iter().chain(tree.children_of(around));
            let is_needed = |&it: &u32| {
                it != own && !(except.contains(&it) && tree.parent_of(it) == Some(around))
            };
            ways.extend(neighbours.filter(is_needed).map(|rank| (rank, around)));
        }
        let mut unreachable_host = None;
        for (rank, around) in ways.into_iter().take(MAX_DETOURS) {
            let left = || query.deadline.saturating_duration_since(Instant::now());
            let host = Some(self.manager.hosts().host_of(rank));
            if host == unreachable_host || left().is_zero() {
                continue;
            }
            let Some(key) = self.open_detour(rank, left() / 4) else {
                unreachable_host = host;
                continue;
            };
            self.contacts[key].channel.send(&query.ask(left(), Some(around)));
            query.awaited.push(key);
            let report = StatusReport::default();
            query.detours.open.push(Detour { contact: Some(key), around, report });
        }
    }

    fn open_detour(&mut self, rank: u32, timeout: Duration) -> Option<usize> {
        if !self.is_on_this_host(rank) && !self.monitored.finds_address_within(rank, timeout) {
            return None;
        }
        let (mut channel, _) = self.connect_within(rank, timeout).ok()?;
        channel.send(&MonitorMessage::Detour { secret: self.secret });
        self.add(channel, Role::Detour, None).ok()
    }

    /// Closes the detours of a query that has ended, and adds what they have brought to its reply.
    pub(crate) fn close_detours(&mut self, query: &mut Query) {
        for Detour { contact, report, .. } in query.detours.open.drain(..) {
            contact.into_iter().for_each(|key| _ = self.remove_contact(key));
            query.reply.report.merge(report);
        }
    }
}
