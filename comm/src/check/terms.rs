//! What a rank tells the judge about one collective call.

use serde::{Deserialize, Serialize};
use weft_collectives::{Kind, Root};
use weft_core::Data;
use weft_core::datatype::Outline;

use super::part::{Part, Share};
use crate::collective::Form;

#[derive(Serialize, Deserialize)]
pub struct Terms {
    pub(super) step: Step,
    pub(super) root: Option<Claim>,
    pub(super) op: Option<String>,
    pub(super) gives: Outlines,
    pub(super) takes: Outlines,
    pub(super) counts: Option<Vec<usize>>,
}

#[derive(Clone, Copy, PartialEq, Eq, Serialize, Deserialize)]
pub(super) enum Step {
    /// With its [`Kind`].
    Operation(Form, u8),
    Talking,
    Making,
}

/// A [`Root`] that can travel.
#[derive(Clone, Copy, PartialEq, Eq, Serialize, Deserialize)]
pub(super) enum Claim {
    Rank(usize),
    Here,
    Beside,
}

/// The signature for each peer: none, one for all, or one each.
#[derive(PartialEq, Eq, Serialize, Deserialize)]
pub(super) struct Outlines(pub Vec<Outline>);

impl Terms {
    /// A step in which the ranks tell each other what some other call needs.
    pub const TALKING: fn() -> Self = || Self::of_step(Step::Talking);
    /// One in which they make a communicator.
    pub const MAKING: fn() -> Self = || Self::of_step(Step::Making);

    fn of_step(step: Step) -> Self {
        let nothing = || Outlines(Vec::new());
        Self { step, root: None, op: None, gives: nothing(), takes: nothing(), counts: None }
    }

    pub fn of_operation(form: Form, kind: Kind, part: &Part<'_>) -> Self {
        let root = part.root.map(|root| match root {
            Root::Rank(rank) => Claim::Rank(rank),
            Root::Here => Claim::Here,
            Root::Beside => Claim::Beside,
        });
        Self {
            step: Step::Operation(form, kind as u8),
            root,
            op: part.op.map(Into::into),
            gives: Outlines::of(part.gives),
            takes: Outlines::of(part.takes),
            counts: part
                .bounds
                .map(|bounds| (0..bounds.blocks()).map(|it| bounds.of(it..it + 1).len()).collect()),
        }
    }
}

impl Outlines {
    fn of(share: Share<'_>) -> Self {
        let blocks: Vec<Data> = match share {
            Share::Nothing => Vec::new(),
            Share::WithAll(data) => vec![data.clone()],
            Share::WithEach(blocks) => (0..blocks.count()).map(|it| blocks.get(it)).collect(),
        };
        let mut outlines = Vec::from_iter(blocks.iter().map(Outline::of));
        if outlines.iter().all(|it| *it == outlines[0]) {
            outlines.truncate(1);
        }
        Self(outlines)
    }

    pub fn for_peer(&self, rank: usize) -> Option<&Outline> {
        self.0.get(if self.0.len() == 1 { 0 } else { rank })
    }
}
