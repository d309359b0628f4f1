//! A type signature in a few bytes, by which two ranks can compare theirs.

use std::fmt;

use serde::{Deserialize, Serialize};

use crate::signature::Signature;
use crate::{Datatype, Predefined, Representation};

/// How many runs of one type the words for a mixture name.
const NAMED_RUNS: usize = 4;

/// The signature of some data.
#[derive(Clone, Debug, PartialEq, Eq, Serialize, Deserialize)]
pub struct Outline {
    canonical_bytes: usize,
    digest: u64,
    is_untyped: bool,
    words: String,
}

impl Outline {
    /// The outline of `count` elements of `datatype`.
    pub fn of(count: usize, datatype: &Datatype) -> Self {
        let signature = datatype.signature();
        let basics = signature.tally().basics * count;
        Self {
            canonical_bytes: count * datatype.size_in(Representation::CANONICAL),
            digest: signature.digest(basics),
            is_untyped: signature.is_untyped(),
            words: signature.in_words(basics),
        }
    }

    /// Whether data of this signature may be received as `other`. Bytes and packed data may be anything.
    pub fn agrees_with(&self, other: &Self) -> bool {
        let is_unknown = self.is_untyped || other.is_untyped;
        self.digest == other.digest || is_unknown && self.canonical_bytes == other.canonical_bytes
    }
}

impl Datatype {
    /// The words for `count` elements of this type and for so many of `other`, if they differ as far as both reach.
    /// Bytes and packed data differ from nothing.
    pub fn clash_with(&self, count: usize, other: &Self, others: usize) -> Option<[String; 2]> {
        let (ours, theirs) = (self.signature(), other.signature());
        let basics = ours.tally().basics.saturating_mul(count);
        let basics = basics.min(theirs.tally().basics.saturating_mul(others));
        let is_unknown = basics == 0 || ours.is_untyped() || theirs.is_untyped();
        (!is_unknown && ours.digest(basics) != theirs.digest(basics))
            .then(|| [ours, theirs].map(|it| it.in_words(basics)))
    }
}

impl fmt::Display for Outline {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        f.write_str(&self.words)
    }
}

impl Signature {
    /// Whether the values are bytes or packed data, which agree with any type.
    pub fn is_untyped(&self) -> bool {
        matches!(self.uniform(), Some(Predefined::Byte | Predefined::Packed))
    }

    /// The first `basics` values, as in "2 MPI_INT, 1 MPI_DOUBLE".
    pub fn in_words(&self, basics: usize) -> String {
        let (mut runs, mut passed) = (Vec::<(Predefined, usize)>::new(), 0);
        while passed < basics && runs.len() < NAMED_RUNS {
            let (basic, run) = self.run_at(passed);
            runs.push((basic, run.min(basics - passed)));
            passed += run.min(basics - passed);
        }
        let mut words = Vec::from_iter(runs.iter().map(|(it, run)| format!("{run} {}", it.name())));
        words.extend((passed < basics).then(|| format!("and {} more", basics - passed)));
        if words.is_empty() { "nothing".into() } else { words.join(", ") }
    }

    /// How many values begin within the first `bytes`.
    pub fn begun_within(&self, bytes: usize, representation: Representation) -> usize {
        let whole = self.within(bytes, representation);
        whole.basics + usize::from(whole.bytes_in(representation) < bytes)
    }
}
