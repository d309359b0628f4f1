//! Going on after a process has failed.

use crate::{Comm, Communicator, Group, Intercomm, Result};

impl Communicator {
    /// Makes every send, receive and collective on the communicator fail with [`Class::Revoked`](crate::Class::Revoked),
    /// on all ranks, now and later. A rank that has seen a failure calls it, so that no other waits for that rank.
    pub fn revoke(&self) {
        self.runtime().call("revoke", || self.inner.revoke());
    }

    /// Whether this rank has heard that the communicator is revoked.
    pub fn is_revoked(&self) -> bool {
        self.runtime().call("is_revoked", || self.inner.is_revoked())
    }

    /// The members that this rank knows to have failed, in the order in which it learnt of them.
    pub fn failed(&self) -> Group {
        Group(self.inner.failed_group())
    }

    /// Acknowledges the failures that this rank knows of, and returns those members. They then no longer fail a receive
    /// from [`Any`](crate::Any) source, nor an agreement once all ranks have acknowledged them.
    pub fn acknowledge_failures(&self) -> Group {
        self.inner.acknowledge_failures(usize::MAX);
        Group(self.inner.acknowledged_group())
    }

    /// Whether all living peers pass `true`. Every survivor gets the same answer, whoever fails meanwhile, and also on
    /// a revoked communicator. If a member has failed and some rank has not acknowledged that, all get the same error.
    ///
    /// ```
    /// # weft::with_ranks(3, |world| {
    /// assert!(!world.agree(world.rank() != 1)?);
    /// # Ok(()) })?;
    /// # Ok::<(), weft::Error>(())
    /// ```
    pub fn agree(&self, value: bool) -> Result<bool> {
        self.wait_for("agree", async {
            let agreed = self.inner.agree(value.into()).await?;
            agreed.failure.map_or(Ok(agreed.flags & 1 == 1), Err)
        })
    }
}

impl Comm {
    /// A communicator of the survivors, in their old order. They all call it, and it works on a revoked communicator.
    ///
    /// ```
    /// # weft::with_ranks(3, |world| {
    /// let first = world.duplicate();
    /// if world.rank() == 0 {
    ///     first.revoke();
    /// }
    /// assert_eq!(first.recv::<u8>(0).unwrap_err().class(), weft::Class::Revoked);
    /// assert_eq!(first.shrink()?.all_reduce(1, weft::Sum)?, 3);
    /// # Ok(()) })?;
    /// # Ok::<(), weft::Error>(())
    /// ```
    pub fn shrink(&self) -> Result<Self> {
        self.wait_for("shrink", async { self.inner.shrink().await.map(Self::new) })
    }
}

impl Intercomm {
    /// As [`Comm::shrink`]. It fails if no process of the other group is left.
    pub fn shrink(&self) -> Result<Self> {
        self.wait_for("shrink", async { self.inner.shrink().await.map(Self::new) })
    }
}
