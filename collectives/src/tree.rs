//! The binomial tree of the operations that have a root.

use std::ops::Range;

use smallvec::SmallVec;
use weft_core::{Buffer, Data, Result};

use crate::{Blocks, Coll, Scratch};

/// One rank's position in a tree that is built by halving the ranks repeatedly. The rank that is responsible
/// for a range of ranks keeps the half that it is in, and hands the other half to that half's first rank.
///
/// So whatever the root, a subtree is a range of consecutive ranks: its blocks are adjacent, and its
/// reduction is in rank order. The depth is ceil(log2 p).
pub struct Tree {
    /// `None` at the root.
    pub parent: Option<usize>,
    /// The ranks of this rank's subtree.
    pub span: Range<usize>,
    /// The subtree of each child, largest first. The child is the first rank of its range.
    pub children: SmallVec<[Range<usize>; 6]>,
}

impl Tree {
    #[inline]
    pub fn new(coll: &Coll<'_>, root: usize) -> Self {
        let (me, mut holder, mut held) = (coll.rank(), root, 0..coll.size());
        let mut tree = Self { parent: None, span: held.clone(), children: SmallVec::new() };
        while held.len() > 1 {
            let middle = held.start + held.len().div_ceil(2);
            let (low, high) = (held.start..middle, middle..held.end);
            let (kept, given) = if holder < middle { (low, high) } else { (high, low) };
            if holder == me {
                tree.children.push(given);
                held = kept;
            } else if kept.contains(&me) {
                held = kept;
            } else {
                (tree.parent, tree.span) = (Some(holder), given.clone());
                (holder, held) = (given.start, given);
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
