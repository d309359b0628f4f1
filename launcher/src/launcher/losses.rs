//! The ranks that a job which recovers has lost. They decide its exit code only if no rank is left.

use std::collections::BTreeSet;
use std::sync::Arc;

use crate::failure::Failure;
use crate::job::Placement;

pub(super) struct Losses {
    placement: Arc<Placement>,
    ranks: BTreeSet<u32>,
    first_status: Option<u8>,
}

impl Losses {
    pub fn new(placement: Arc<Placement>) -> Self {
        Self { placement, ranks: BTreeSet::new(), first_status: None }
    }

    /// If the other ranks can recover from `failure`, returns a rank that it has taken.
    pub fn note(&mut self, failure: &Failure) -> Option<u32> {
        let ranks = match failure {
            Failure::Rank { has_finalized: false, .. } => vec![failure.lost_rank()?],
            Failure::LostHost { indices, .. } => {
                let all = (0..).zip(&self.placement.ranks);
                all.filter(|(_, (host, _))| indices.contains(host)).map(|(rank, _)| rank).collect()
            }
            _ => return None,
        };
        self.first_status.get_or_insert(failure.status());
        self.ranks.extend(&ranks);
        ranks.first().copied()
    }

    pub fn status(&self) -> Option<u8> {
        self.first_status.filter(|_| self.ranks.len() == self.placement.ranks.len())
    }
}
