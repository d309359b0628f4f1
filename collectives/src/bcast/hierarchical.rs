//! Hierarchical broadcast.

use weft_core::Data;

use crate::{Coll, Composed};

/// The data goes to the leaders, and from each leader to its group, so it enters each group once.
///
/// Cost: a broadcast among the leaders and one within a group. If the root is not a leader, a broadcast
/// within its group comes first.
pub fn run<'a>(coll: &'a Coll<'_>, data: &'a Data, root: usize) -> Composed<'a> {
    Box::pin(async move {
        let (hierarchy, inner, leaders) = coll.hierarchy();
        let (roots_group, root_within) = hierarchy.locate(root);
        let goes_first = root_within != 0 && hierarchy.group == roots_group;
        if goes_first {
            super::run(&inner, data, root_within).await?;
        }
        if let Some(leaders) = leaders {
            super::run(&leaders, data, roots_group).await?;
        }
        if goes_first { Ok(()) } else { super::run(&inner, data, 0).await }
    })
}
