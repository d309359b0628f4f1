//! The k-nomial tree of the operations that have a root.

use std::ops::Range;

use smallvec::SmallVec;
use weft_core::{Buffer, Data, Result};

use crate::{Blocks, Coll, Scratch};

/// The radix of the algorithms for short data between hosts. A message's flight takes several times as long as
/// sending it, so a rank sends several in each round, and there are fewer rounds.
pub const RADIX: usize = 8;

/// One rank's position in a tree that is built by dividing the ranks into k parts repeatedly. The rank that is
/// responsible for a range of ranks keeps the part that it is in, and hands each other part to that part's first
/// rank. With k = 2 it is the binomial tree.
///
/// So whatever the root, a subtree is a range of consecutive ranks: its blocks are adjacent, and its
/// reduction is in rank order. The depth is ceil(log_k p).
pub struct Tree {
    /// `None` at the root.
    pub parent: Option<usize>,
    /// The ranks of this rank's subtree.
    pub span: Range<usize>,
    /// The subtree of each child, which is the first rank of its range. The largest come first, and each is
    /// next to the ranks of those after it and this rank.
    pub children: SmallVec<[Range<usize>; 6]>,
}

impl Tree {
    #[inline]
    pub fn new<const K: usize>(coll: &Coll<'_>, root: usize) -> Self {
        let (me, mut holder, mut held) = (coll.rank(), root, 0..coll.size());
        let mut tree = Self { parent: None, span: held.clone(), children: SmallVec::new() };
        while held.len() > 1 {
            let parts = divide::<K>(held.clone());
            held = part_of::<K>(held, me);
            if holder == me {
                for part in parts.clone().take_while(|it| it.end <= me) {
                    tree.children.push(part);
                }
                for part in parts.rev().take_while(|it| it.start > me) {
                    tree.children.push(part);
                }
            } else if !held.contains(&holder) {
                (tree.parent, tree.span, holder) = (Some(holder), held.clone(), held.start);
            }
        }
        tree
    }

    /// Allocates scratch with one block like `model` for each rank of the subtree.
    pub fn stage(&self, model: &Data) -> Result<(Scratch, Blocks)> {
        let (blocks, each) = (self.span.len(), model.count());
        let scratch = Scratch::packed(model.datatype(), blocks.saturating_mul(each))?;
        let subtree = Blocks::equal(scratch.clone(), blocks, each);
        Ok((scratch, subtree))
    }

    /// Each child's rank, with the blocks of `subtree` that belong to that child's subtree.
    pub fn child_blocks(&self, subtree: &Blocks) -> impl Iterator<Item = (usize, Buffer)> {
        let first = self.span.start;
        let share = move |it: &Range<usize>| subtree.span(it.start - first..it.end - first);
        self.children.iter().map(move |child| (child.start, share(child).buffer()))
    }
}

/// Divides `ranks` as evenly as possible into `K` parts, or into single ranks if there are fewer.
#[inline(always)]
pub fn divide<const K: usize>(
    ranks: Range<usize>,
) -> impl DoubleEndedIterator<Item = Range<usize>> + ExactSizeIterator + Clone {
    let (first, len) = (ranks.start, ranks.len());
    let start = move |part: usize| first + part * (len / K) + part.min(len % K);
    (0..K.min(len)).map(move |part| start(part)..start(part + 1))
}

/// The part of `ranks` that [`divide`] puts `rank` in.
#[inline(always)]
pub fn part_of<const K: usize>(ranks: Range<usize>, rank: usize) -> Range<usize> {
    divide::<K>(ranks).find(|part| rank < part.end).expect("the rank is among the ranks")
}
