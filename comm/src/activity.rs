//! Describes what a rank's threads wait for, for `weft status` and the report of a deadlock.

use std::sync::Weak;

use weft_core::{ANY_TAG, Engine, Envelope, PeerId, Pending, SlowWait, UnexpectedMessage};
use weft_monitor::{Clause, Wait};

use crate::Runtime;
use crate::collective::in_words;
use crate::context::Contexts;

const MAX_NEAR_MISSES: usize = 3;

impl Runtime {
    /// What a thread of this rank waits for, with the messages that it might have meant.
    pub fn explain(&self, wait: &SlowWait) -> Wait {
        let (missed, mut notes) = self.workers[wait.worker.0 as usize].visit(|engine| {
            // A wait for a nonblocking collective is reported as a wait for one of that collective's
            // messages.
            let has_a_peer = |it: &Pending| !matches!(it, Pending::Receive(None, _));
            let fallback = || engine.pending().find(has_a_peer).filter(|_| wait.naps > 0);
            let missed = wait.missed.or_else(fallback);
            let notes = missed.map(|it| self.near_misses(engine, it));
            (missed, notes.unwrap_or_default())
        });
        let mut object = missed.map(|it| self.clause_for(it));
        for entry in self.registry.of_windows() {
            let Some(window) = entry.window.as_ref().and_then(Weak::upgrade) else { continue };
            let clause = |before, rank, duty: &str| {
                self.clause(before, entry.members.get(rank), format!("{duty} in {}", entry.label()))
            };
            let awaited = match missed {
                Some(Pending::Receive(_, it))
                    if Contexts::from_word(it.context) == entry.contexts =>
                {
                    Some(it)
                }
                _ => None,
            };
            if let Some(rank) =
                window.awaited_lock().filter(|_| awaited.is_some() || wait.missed.is_none())
            {
                // The lock's holder is not known, so the search for a cycle must not take `rank` for it.
                let clause = clause("for the lock of ", rank, "");
                let rank = clause.peer.map(|it| format!("rank {it}")).unwrap_or_default();
                object = Some(Clause { before: clause.before + &rank, peer: None, ..clause });
            } else if let Some(it) =
                awaited.filter(|it| !entry.contexts.of_all_ranks().contains(&it.context))
            {
                object = Some(clause("for ", it.source, &format!(" {}", window.duty(it.tag))));
            }
            let held = window.held_locks().into_iter().take(MAX_NEAR_MISSES);
            notes.extend(held.map(|rank| clause("holds the lock of ", rank, "")));
        }
        Wait { call: wait.call.into(), duration: wait.since.elapsed(), object, notes }
    }

    fn clause_for(&self, pending: Pending) -> Clause {
        match pending {
            Pending::Transfer(peer) => {
                self.clause("for a transfer with ", Some(peer), String::new())
            }
            Pending::Send(peer, envelope) if is_point_to_point(envelope) => {
                self.clause("for ", Some(peer), format!(" to receive {}", self.describe(envelope)))
            }
            Pending::Receive(peer, envelope) | Pending::Probe(peer, envelope)
                if is_point_to_point(envelope) =>
            {
                self.clause("for ", peer, format!(" to send {}", self.describe(envelope)))
            }
            Pending::Send(peer, envelope) => self.collective_clause(Some(peer), envelope),
            Pending::Receive(peer, envelope) | Pending::Probe(peer, envelope) => {
                self.collective_clause(peer, envelope)
            }
        }
    }

    fn collective_clause(&self, peer: Option<PeerId>, envelope: Envelope) -> Clause {
        self.clause(
            "for ",
            peer,
            format!(" to take part on {}", self.registry.label_of(envelope.context)),
        )
    }

    /// The unexpected messages that the peer or the program may have meant for this wait.
    fn near_misses(&self, engine: &Engine, missed: Pending) -> Vec<Clause> {
        let (peer, wanted, may_be_anothers) = match missed {
            Pending::Send(peer, envelope) => (Some(peer), envelope, false),
            Pending::Receive(peer, it) | Pending::Probe(peer, it) => {
                (peer, it, is_point_to_point(it))
            }
            Pending::Transfer(_) => return Vec::new(),
        };
        let similarity = |&UnexpectedMessage { peer: sender, envelope, .. }: &UnexpectedMessage| {
            let is_from_the_peer = peer.map_or(is_point_to_point(envelope), |it| it == sender);
            let has_the_tag = [envelope.tag, ANY_TAG].contains(&wanted.tag);
            match (is_from_the_peer, envelope.context == wanted.context, has_the_tag) {
                (true, true, _) | (true, _, true) => 2,
                (false, true, true) if may_be_anothers => 2,
                (is_from_the_peer, ..) => u8::from(is_from_the_peer),
            }
        };
        let mut near = Vec::from_iter(engine.unexpected_messages().filter(|it| similarity(it) > 0));
        near.sort_by_key(|it| (std::cmp::Reverse(similarity(it)), it.peer));
        near.dedup_by_key(|it| (it.peer, it.envelope));
        let note = |it: &UnexpectedMessage| {
            self.clause(
                "not received: from ",
                Some(it.peer),
                format!(", {}", self.describe(it.envelope)),
            )
        };
        near.iter().take(MAX_NEAR_MISSES).map(note).collect()
    }

    /// Describes a message, as in "a message with tag 7 on MPI_COMM_WORLD".
    pub fn describe(&self, envelope @ Envelope { context, tag, .. }: Envelope) -> String {
        let contexts = Contexts::from_word(context);
        if contexts == Contexts::FINALIZE {
            return "word that it is finalizing".into();
        }
        let kind = match tag {
            ANY_TAG => "with any tag".into(),
            _ if is_point_to_point(envelope) => format!("with tag {tag}"),
            _ if contexts.of_all_ranks().contains(&context) && context != contexts.checks() => {
                format!("of {}", in_words(tag))
            }
            _ => "of a collective call".into(),
        };
        format!("a message {kind} on {}", self.registry.label_of(context))
    }

    fn clause(&self, before: &str, peer: Option<PeerId>, after: String) -> Clause {
        let who = match peer {
            None => "any rank",
            Some(peer) if peer >= self.job_size() => "a process of another job",
            Some(_) => "",
        };
        Clause { before: format!("{before}{who}"), peer: peer.filter(|_| who.is_empty()), after }
    }
}

/// Whether a message is on a communicator's context for sends and receives.
pub fn is_point_to_point(Envelope { context, .. }: Envelope) -> bool {
    Contexts::from_word(context).point_to_point() == context
}
