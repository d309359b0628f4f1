//! Applies a user's rule for binding to a host's CPUs.

use std::num::NonZero;

use super::Topology;
use crate::{BindingRule, Level};

impl Topology {
    /// The CPUs of each rank. It is empty if they are not to be bound.
    pub(crate) fn bindings(&self, ranks: usize, rule: &BindingRule) -> Vec<Vec<usize>> {
        let Some(level) = rule.to.or(rule.width.map(|_| Level::Core)) else {
            return self.spread(self.shares(ranks).unwrap_or_default(), rule.across);
        };
        let (parts, width) = (self.parts_at(level), rule.width.map_or(1, NonZero::get) as usize);
        let places = match self.shares(ranks) {
            // Ranks share a part that is larger than a core, and each lies where its share does.
            Some(shares) if level < Level::Core && rule.width.is_none() && ranks > parts.len() => {
                let around =
                    |share: Vec<usize>| parts.iter().find(|it| it.contains(&share[0])).cloned();
                shares.into_iter().filter_map(around).collect()
            }
            _ => parts.chunks(width).map(<[_]>::concat).collect(),
        };
        self.spread(places, rule.across).into_iter().cycle().take(ranks).collect()
    }

    /// Reorders `places` so that they go round the parts at a level.
    fn spread(
        &self,
        places: Vec<Vec<usize>>,
        across: Option<(Level, NonZero<u32>)>,
    ) -> Vec<Vec<usize>> {
        let Some((level, at_a_time)) = across else { return places };
        let parts = self.parts_at(level);
        let mut taken = vec![0; parts.len()];
        let turn = |place: Vec<usize>| {
            let part = parts.iter().position(|part| part.contains(&place[0])).unwrap_or(0);
            taken[part] += 1;
            ((taken[part] - 1) / at_a_time.get(), part, place)
        };
        let mut turns: Vec<_> = places.into_iter().map(turn).collect();
        turns.sort();
        turns.into_iter().map(|(.., place)| place).collect()
    }

    /// The CPUs of each part at `level`. A host that lacks the level is one part.
    pub fn parts_at(&self, level: Level) -> &[Vec<usize>] {
        match &self.parts[level as usize][..] {
            [] => std::slice::from_ref(&self.cpus),
            parts => parts,
        }
    }
}
