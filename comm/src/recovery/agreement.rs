//! One agreement, as one process sees it. The protocol is the early returning agreement of Herault and others (2015).
//!
//! ```text
//!   child                parent
//!   Vote ------------->  once the child has its own vote, and those of all its children
//!   <--------- Decision  the root decides once it has them all
//! ```
//!
//! When a parent dies, its children turn to their new one: with their votes again, or with the decision if they have it.
//! So a new root cannot decide before it has heard of an earlier decision that any survivor knows. That is why a process
//! keeps a decision after it has returned, and why it ignores what comes from a process that it knows to be dead.
//!
//! Cost for p processes with no death: 2 log₄ p steps, and five messages from each process at most.

use std::collections::BTreeSet;

use rangemap::RangeSet;
use serde::{Deserialize, Serialize};

use super::tree::Tree;

/// The merged votes of some processes. A vote may be merged any number of times.
#[derive(Clone, Debug, Serialize, Deserialize)]
pub struct Ballot {
    /// For each group, the bits that all of its voters have set.
    pub flags: [u32; 2],
    /// The indices that any voter knows to be dead. Each process that has not voted is among them.
    pub dead: RangeSet<u32>,
    /// The indices whose failure every voter has acknowledged.
    pub acknowledged: RangeSet<u32>,
    /// Every voter has the decisions of the agreements before this one, so those can be forgotten.
    pub oldest_open: u64,
}

#[derive(Clone, Serialize, Deserialize)]
pub enum Message {
    Vote(Ballot),
    Decision(Ballot),
}

#[derive(Default)]
pub struct Agreement {
    merged: Option<Ballot>,
    has_voted: bool,
    /// The processes whose votes have come, and that have not been given the decision.
    voters: BTreeSet<u32>,
    /// The parent that has this process's vote, or knows its decision.
    informed_parent: Option<u32>,
    decision: Option<Ballot>,
}

impl Agreement {
    pub fn decision(&self) -> Option<&Ballot> {
        self.decision.as_ref()
    }

    pub fn vote(&mut self, ballot: Ballot) {
        self.has_voted = true;
        self.merge(ballot);
    }

    pub fn accept(&mut self, from: u32, message: Message) {
        match message {
            Message::Vote(ballot) => {
                self.voters.insert(from);
                self.merge(ballot);
            }
            Message::Decision(ballot) => _ = self.decision.get_or_insert(ballot),
        }
    }

    fn merge(&mut self, other: Ballot) {
        let Some(merged) = &mut self.merged else { return self.merged = Some(other) };
        merged.flags = [0, 1].map(|group| merged.flags[group] & other.flags[group]);
        merged.acknowledged = merged.acknowledged.intersection(&other.acknowledged).collect();
        merged.dead.extend(other.dead);
        merged.oldest_open = merged.oldest_open.min(other.oldest_open);
    }

    /// Sends what follows from the votes so far, and from the deaths that `tree` knows.
    pub fn advance(&mut self, tree: &Tree<'_>, mut send: impl FnMut(u32, Message)) {
        let parent = tree.parent();
        if self.decision.is_none()
            && let Some(merged) = self.merged.as_mut().filter(|_| self.has_voted)
            && tree.children().iter().all(|child| self.voters.contains(child))
        {
            merged.dead.extend(tree.dead.iter().cloned());
            match parent {
                None => self.decision = Some(merged.clone()),
                Some(parent) if self.informed_parent.replace(parent) != Some(parent) => {
                    send(parent, Message::Vote(merged.clone()));
                }
                Some(_) => {}
            }
        }
        if let Some(decision) = &self.decision {
            let new_parent = parent.filter(|&it| self.informed_parent.replace(it) != Some(it));
            for index in std::mem::take(&mut self.voters).into_iter().chain(new_parent) {
                send(index, Message::Decision(decision.clone()));
            }
        }
    }
}
