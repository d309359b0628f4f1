//! A rank's part in each collective operation, in a form that is the same for all of them.

use weft_collectives::allgather::Allgather;
use weft_collectives::allreduce::Allreduce;
use weft_collectives::alltoall::Alltoall;
use weft_collectives::barrier::Barrier;
use weft_collectives::bcast::Bcast;
use weft_collectives::gather::Gather;
use weft_collectives::neighbor::{Exchange, Outgoing};
use weft_collectives::reduce::{Reduce, Reduction};
use weft_collectives::reduce_scatter::ReduceScatter;
use weft_collectives::scan::Scan;
use weft_collectives::scatter::Scatter;
use weft_collectives::{BlockBounds, Blocks, Root};
use weft_core::Data;

use crate::{Comm, Role};

/// A collective operation with its arguments.
pub trait Collective: weft_collectives::Collective {
    #[doc(hidden)]
    fn part(&self, comm: &Comm) -> Part<'_>;
}

/// The arguments that count on one rank.
#[derive(Default)]
pub struct Part<'a> {
    pub(super) root: Option<Root>,
    pub(super) op: Option<&'static str>,
    pub(super) gives: Share<'a>,
    pub(super) takes: Share<'a>,
    /// How the result is dealt out in this rank's group.
    pub(super) bounds: Option<&'a BlockBounds>,
    /// What goes to neighbours, which is not compared.
    unmatched_bytes: usize,
}

/// What a rank gives to, or takes from, its peers.
#[derive(Clone, Copy, Default)]
pub(super) enum Share<'a> {
    #[default]
    Nothing,
    WithAll(&'a Data),
    WithEach(&'a Blocks),
}

impl Part<'_> {
    /// The size of what the rank gives, or if that is nothing, of what it takes.
    pub(crate) fn bytes(&self) -> usize {
        self.gives.bytes().or(self.takes.bytes()).unwrap_or(self.unmatched_bytes)
    }
}

impl<'a> Share<'a> {
    fn bytes(self) -> Option<usize> {
        match self {
            Self::Nothing => None,
            Self::WithAll(data) => Some(data.bytes()),
            Self::WithEach(blocks) => {
                Some((0..blocks.count()).map(|it| blocks.get(it).bytes()).sum())
            }
        }
    }

    fn only_if(self, counts: bool) -> Self {
        if counts { self } else { Self::Nothing }
    }
}

fn role(comm: &Comm, root: Root) -> Role {
    comm.role(root).expect("the root was checked")
}

/// From the root to the leaves.
fn outward<'a>(comm: &Comm, root: Root, of_root: Share<'a>, of_leaf: &'a Data) -> Part<'a> {
    let Role { is_root, is_leaf } = role(comm, root);
    let (gives, takes) =
        (of_root.only_if(is_root), Share::WithAll(of_leaf).only_if(is_leaf && !is_root));
    Part { root: Some(root), gives, takes, ..Part::default() }
}

/// From the leaves to the root.
fn inward<'a>(comm: &Comm, root: Root, of_leaf: &'a Data, of_root: Share<'a>) -> Part<'a> {
    let Role { is_root, is_leaf } = role(comm, root);
    let (gives, takes) = (Share::WithAll(of_leaf).only_if(is_leaf), of_root.only_if(is_root));
    Part { root: Some(root), gives, takes, ..Part::default() }
}

fn among_all(Reduction { mine, reducer, .. }: &Reduction) -> Part<'_> {
    let share = Share::WithAll(mine);
    Part { op: Some(reducer.name()), gives: share, takes: share, ..Part::default() }
}

impl Collective for Barrier {
    fn part(&self, _: &Comm) -> Part<'_> {
        Part::default()
    }
}

impl Collective for Bcast {
    fn part(&self, comm: &Comm) -> Part<'_> {
        outward(comm, self.root, Share::WithAll(&self.data), &self.data)
    }
}

impl Collective for Scatter {
    fn part(&self, comm: &Comm) -> Part<'_> {
        let part = outward(comm, self.root, Share::WithEach(&self.all), &self.mine);
        Part { takes: Share::WithAll(&self.mine).only_if(role(comm, self.root).is_leaf), ..part }
    }
}

impl Collective for Gather {
    fn part(&self, comm: &Comm) -> Part<'_> {
        inward(comm, self.root, &self.mine, Share::WithEach(&self.all))
    }
}

impl Collective for Allgather {
    fn part(&self, _: &Comm) -> Part<'_> {
        Part {
            gives: Share::WithAll(&self.mine),
            takes: Share::WithEach(&self.all),
            ..Part::default()
        }
    }
}

impl Collective for Alltoall {
    fn part(&self, _: &Comm) -> Part<'_> {
        let gives = Share::WithEach(self.outgoing.as_ref().unwrap_or(&self.incoming));
        Part { gives, takes: Share::WithEach(&self.incoming), ..Part::default() }
    }
}

impl Collective for Reduce {
    fn part(&self, comm: &Comm) -> Part<'_> {
        let Reduction { mine, result, reducer } = &self.reduction;
        let op = (self.root != Root::Beside).then(|| reducer.name());
        Part { op, ..inward(comm, self.root, mine, Share::WithAll(result)) }
    }
}

impl Collective for Allreduce {
    fn part(&self, _: &Comm) -> Part<'_> {
        among_all(&self.0)
    }
}

impl Collective for ReduceScatter {
    fn part(&self, _: &Comm) -> Part<'_> {
        Part { bounds: Some(&self.bounds), ..among_all(&self.reduction) }
    }
}

impl Collective for Scan {
    fn part(&self, _: &Comm) -> Part<'_> {
        among_all(&self.reduction)
    }
}

impl Collective for Exchange {
    fn part(&self, _: &Comm) -> Part<'_> {
        let share = match &self.outgoing {
            Outgoing::Same(data) => Share::WithAll(data),
            Outgoing::Each(blocks) => Share::WithEach(blocks),
        };
        Part { unmatched_bytes: share.bytes().unwrap_or(0), ..Part::default() }
    }
}
