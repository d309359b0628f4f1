//! The choice of algorithm. It depends only on what all ranks agree on: the canonical size of the
//! data, the number of ranks, their placement and the `table`.

mod rule;
pub(crate) mod table;

use weft_core::{Result, error};
use weft_settings::Settings;

pub(crate) use self::rule::{Case, Placement};
use self::rule::{Needs, When};
use self::table::OPERATIONS;

/// The algorithms of one operation.
pub(crate) trait Algorithm: Copy + 'static {
    /// The operation's place in [`OPERATIONS`].
    const OPERATION: usize;
    /// Each, with what it cannot do without.
    const ALL: &[(Self, Needs)];
    /// The first rule that holds, and whose algorithm has what it needs, decides.
    const RULES: &[(When, Self)];

    fn needs(self) -> Needs;
}

/// One operation's part of the table, for people.
pub struct Operation {
    /// What `WEFT_ALGORITHM` calls it.
    pub name: &'static str,
    /// The names of its algorithms.
    pub algorithms: &'static [&'static str],
    rules: fn() -> Vec<(usize, String)>,
}

impl Operation {
    /// Every operation that has a choice.
    pub const ALL: &[Self] = OPERATIONS;

    /// In order, the name of each rule's algorithm, and when the rule holds.
    pub fn rules(&self) -> impl Iterator<Item = (&'static str, String)> {
        (self.rules)().into_iter().map(|(algorithm, when)| (self.algorithms[algorithm], when))
    }
}

/// What a user's settings change in the table.
#[derive(Clone, Default)]
pub struct AlgorithmSettings {
    forced: [Option<u8>; OPERATIONS.len()],
    is_reproducible: bool,
}

impl AlgorithmSettings {
    /// Fails if the settings name an operation or an algorithm that does not exist.
    pub fn new(settings: &Settings) -> Result<Self> {
        let mut choices = Self { is_reproducible: settings.reproducible, ..Self::default() };
        for (operation, algorithm) in settings.algorithm.iter().flatten() {
            let names: Vec<_> = OPERATIONS.iter().map(|operation| operation.name).collect();
            let at = find(operation, &names, "collective")?;
            let found =
                find(algorithm, OPERATIONS[at].algorithms, &format!("{operation} algorithm"));
            choices.forced[at] = Some(found? as u8);
        }
        Ok(choices)
    }

    /// The name of the algorithm that is forced on `operation`, if one is.
    pub fn forced(&self, operation: &Operation) -> Option<&'static str> {
        let at = OPERATIONS.iter().position(|known| known.name == operation.name)?;
        self.forced[at].map(|algorithm| operation.algorithms[usize::from(algorithm)])
    }

    /// A forced algorithm gives way to the rules where it lacks what it needs.
    #[inline(always)]
    pub(crate) fn choose<A: Algorithm>(&self, case: Case) -> A {
        if let Some(forced) = self.forced[A::OPERATION]
            && let (algorithm, needs) = A::ALL[usize::from(forced)]
            && needs.are_met(case)
        {
            return algorithm;
        }
        let fits =
            |(when, algorithm): &&(When, A)| when.holds(case) && algorithm.needs().are_met(case);
        A::RULES.iter().find(fits).expect("the last rule always holds").1
    }

    #[inline(always)]
    pub(crate) fn choose_to_reduce<A: Algorithm>(&self, mut case: Case) -> A {
        if self.is_reproducible {
            (case.placement, case.has_hierarchy) = (Placement::Flat, false);
        }
        self.choose(case)
    }
}

fn find(name: &str, names: &[&str], what: &str) -> Result<usize> {
    names.iter().position(|known| *known == name.replace('-', "_")).ok_or_else(|| {
        error!(Arg, "WEFT_ALGORITHM names {name:?}, which is no {what}: use {}", names.join(", "))
    })
}
