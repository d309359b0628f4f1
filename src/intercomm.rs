//! Communicators between two groups.

use crate::communicator::kind;
use crate::{Comm, Communicator, Group, Result};

kind! {
    /// A [`Communicator`] between two groups, made by [`Comm::join`].
    ///
    /// Sends and receives name ranks of the remote group. In a collective, what one group gives, the
    /// other gets; see [`Root`](crate::Root) for those that have one.
    Intercomm: Communicator
}

impl Intercomm {
    /// How many processes the other group has.
    pub fn remote_size(&self) -> usize {
        self.peers()
    }

    /// The other group.
    pub fn remote_group(&self) -> Group {
        Group(self.inner.remote_group().expect("it has two groups"))
    }

    /// An intercommunicator between the ranks of each side that pass the same `color`, in the order
    /// of their keys. A rank is left out if it passes `None`, or a colour that the other side lacks.
    pub fn split(&self, color: impl Into<Option<usize>>, key: isize) -> Result<Option<Self>> {
        Ok(self.split_inner(color.into(), key)?.map(Self::new))
    }

    /// An intercommunicator between the parts of their own groups that the two sides pass.
    pub fn create(&self, group: &Group) -> Result<Option<Self>> {
        Ok(self.construct("create", self.inner.create(&group.0))?.map(Self::new))
    }

    /// Merges the two groups into one. If exactly one side passes `true`, that side's ranks come last.
    pub fn merge(&self, comes_last: bool) -> Result<Comm> {
        self.construct("merge", self.inner.merge(comes_last)).map(Comm::new)
    }
}
