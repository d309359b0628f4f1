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
    /// The operation's index in [`OPERATIONS`].
    const OPERATION: usize;
    /// Each algorithm, with its requirements.
    const ALL: &[(Self, Needs)];
    /// The selection rules. The first rule that holds, and whose algorithm's requirements are met, decides.
    const RULES: &[(When, Self)];

    fn needs(self) -> Needs;
}

/// One operation's part of the table, as `weft info` shows it.
pub struct Operation {
    /// The operation's name in `WEFT_ALGORITHM`.
    pub name: &'static str,
    /// The names of the operation's algorithms.
    pub algorithms: &'static [&'static str],
    rules: fn() -> Vec<(usize, String)>,
}

impl Operation {
    /// Every operation that has several algorithms.
    pub const ALL: &[Self] = OPERATIONS;

    /// For each rule in order, the name of its algorithm and its condition in words.
    pub fn rules(&self) -> impl Iterator<Item = (&'static str, String)> {
        (self.rules)().into_iter().map(|(algorithm, when)| (self.algorithms[algorithm], when))
    }
}

/// The settings that override the table: `WEFT_ALGORITHM` and `WEFT_REPRODUCIBLE`.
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

    /// The name of the algorithm that `WEFT_ALGORITHM` forces for `operation`, if any.
    pub fn forced(&self, operation: &Operation) -> Option<&'static str> {
        let at = OPERATIONS.iter().position(|known| known.name == operation.name)?;
        self.forced[at].map(|algorithm| operation.algorithms[usize::from(algorithm)])
    }

    /// Returns the forced algorithm if there is one and its requirements are met. Otherwise the rules decide.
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
