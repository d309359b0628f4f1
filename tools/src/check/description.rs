//! The arguments of one step of a collective call, in a form that can travel to the rank that
//! compares them.

use serde::{Deserialize, Serialize};
use weft_collectives::{Kind, Root};
use weft_core::Data;
use weft_core::datatype::Outline;

use weft_comm::hooks::{CollectiveArguments, CollectiveStep, Form, PeerData};

#[derive(PartialEq, Eq, Serialize, Deserialize)]
pub struct StepDescription {
    pub(crate) kind: StepKind,
    pub(crate) root: Option<RootArgument>,
    pub(crate) op: Option<String>,
    pub(crate) sends: Signatures,
    pub(crate) receives: Signatures,
    pub(crate) counts: Option<Vec<usize>>,
}

#[derive(Clone, Copy, PartialEq, Eq, Serialize, Deserialize)]
pub(crate) enum StepKind {
    /// A collective operation, with the index of its [`Kind`].
    Operation(Form, u8),
    Exchange,
    Construction,
}

/// A [`Root`] that can be serialized.
#[derive(Clone, Copy, PartialEq, Eq, Serialize, Deserialize)]
pub(crate) enum RootArgument {
    Rank(usize),
    Here,
    Beside,
}

/// The type signatures of a rank's data: none, one for all peers, or one for each.
#[derive(PartialEq, Eq, Serialize, Deserialize)]
pub(crate) struct Signatures(pub Vec<Outline>);

impl StepDescription {
    pub fn new(step: CollectiveStep<'_>) -> Self {
        match step {
            CollectiveStep::Operation(form, kind, arguments) => {
                Self::of_operation(form, kind, arguments)
            }
            CollectiveStep::Exchange => Self::of_step(StepKind::Exchange),
            CollectiveStep::Construction => Self::of_step(StepKind::Construction),
        }
    }

    fn of_step(kind: StepKind) -> Self {
        let nothing = || Signatures(Vec::new());
        Self { kind, root: None, op: None, sends: nothing(), receives: nothing(), counts: None }
    }

    fn of_operation(form: Form, kind: Kind, arguments: &CollectiveArguments<'_>) -> Self {
        let root = arguments.root.map(|root| match root {
            Root::Rank(rank) => RootArgument::Rank(rank),
            Root::Here => RootArgument::Here,
            Root::Beside => RootArgument::Beside,
        });
        Self {
            kind: StepKind::Operation(form, kind as u8),
            root,
            op: arguments.op.map(Into::into),
            sends: Signatures::of(arguments.sends),
            receives: Signatures::of(arguments.receives),
            counts: arguments
                .bounds
                .map(|bounds| (0..bounds.blocks()).map(|it| bounds.of(it..it + 1).len()).collect()),
        }
    }
}

impl Signatures {
    fn of(share: PeerData<'_>) -> Self {
        let blocks: Vec<Data> = match share {
            PeerData::Nothing => Vec::new(),
            PeerData::WithAll(data) => vec![data.clone()],
            PeerData::WithEach(blocks) => (0..blocks.count()).map(|it| blocks.get(it)).collect(),
        };
        let mut outlines =
            Vec::from_iter(blocks.iter().map(|it| Outline::of(it.count(), it.datatype())));
        if outlines.iter().all(|it| *it == outlines[0]) {
            outlines.truncate(1);
        }
        Self(outlines)
    }

    pub fn for_peer(&self, rank: usize) -> Option<&Outline> {
        self.0.get(if self.0.len() == 1 { 0 } else { rank })
    }
}
