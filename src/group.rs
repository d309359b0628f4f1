//! Groups.

use weft_comm::Rank;

use crate::address::narrow_rank;
use crate::{Result, Similarity};

/// An ordered set of processes. No method of a group sends a message.
///
/// ```
/// # weft::with_ranks(4, |world| {
/// let workers = world.group().exclude([0])?;
/// match world.create(&workers)? {
///     Some(workers) => assert_eq!(workers.rank(), world.rank() - 1),
///     None => assert_eq!(world.rank(), 0),
/// }
/// # Ok(()) })?;
/// # Ok::<(), weft::Error>(())
/// ```
#[derive(Clone, Debug)]
pub struct Group(pub(crate) weft_comm::Group);

impl Group {
    /// How many processes the group has.
    pub fn size(&self) -> usize {
        self.0.size() as usize
    }

    /// This process's rank, if it is a member.
    pub fn rank(&self) -> Option<usize> {
        self.0.rank().map(|rank| rank as usize)
    }

    /// The processes that have `ranks`, in that order.
    pub fn include(&self, ranks: impl IntoIterator<Item = usize>) -> Result<Self> {
        self.0.include(&self.narrow(ranks)?).map(Self)
    }

    /// The processes that do not have `ranks`.
    pub fn exclude(&self, ranks: impl IntoIterator<Item = usize>) -> Result<Self> {
        self.0.exclude(&self.narrow(ranks)?).map(Self)
    }

    /// This group's processes, and then the other processes of `other`.
    #[must_use]
    pub fn union(&self, other: &Self) -> Self {
        Self(self.0.union(&other.0))
    }

    /// This group's processes that are in `other`.
    #[must_use]
    pub fn intersection(&self, other: &Self) -> Self {
        Self(self.0.intersection(&other.0))
    }

    /// This group's processes that are not in `other`.
    #[must_use]
    pub fn difference(&self, other: &Self) -> Self {
        Self(self.0.difference(&other.0))
    }

    /// For each of this group's processes, the rank that it has in `other`.
    pub fn ranks_in(&self, other: &Self) -> Vec<Option<usize>> {
        let all: Vec<_> = (0..self.0.size()).collect();
        let found = self.0.translate(&all, &other.0).expect("they are its own ranks");
        found.into_iter().map(|rank| Some(rank? as usize)).collect()
    }

    /// How alike this group and `other` are.
    pub fn compare(&self, other: &Self) -> Similarity {
        self.0.compare(&other.0)
    }

    /// Converts `ranks`. A list that is longer than the group is sure to be refused, so no more is read, and an
    /// endless list ends too.
    fn narrow(&self, ranks: impl IntoIterator<Item = usize>) -> Result<Vec<Rank>> {
        ranks.into_iter().take(self.size() + 1).map(narrow_rank).collect()
    }
}
