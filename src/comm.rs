//! Communicators of one group, and making others from them.

use weft_comm::{Bridge, Sharing};

use crate::address::{narrow_rank, narrow_tag};
use crate::communicator::kind;
use crate::{Communicator, Group, Intercomm, Level, Result, Tag};

kind! {
    /// A [`Communicator`] of one group. The calls that make another are collective.
    Comm: Communicator
}

impl Comm {
    /// The rank after this one, round a ring.
    pub fn next_rank(&self) -> usize {
        (self.rank() + 1) % self.size()
    }

    /// The rank before this one, round a ring.
    pub fn prev_rank(&self) -> usize {
        (self.rank() + self.size() - 1) % self.size()
    }

    /// A communicator of the ranks that pass the same `color`, in the order of their keys and then
    /// of their ranks here.
    ///
    /// ```
    /// # weft::with_ranks(4, |world| {
    /// let half = world.split(world.rank() % 2, 0)?;
    /// assert_eq!((half.rank(), half.size()), (world.rank() / 2, 2));
    /// # Ok(()) })?;
    /// # Ok::<(), weft::Error>(())
    /// ```
    pub fn split(&self, color: usize, key: isize) -> Result<Self> {
        Ok(self.split_some(Some(color), key)?.expect("a rank with a colour has a group"))
    }

    /// As [`split`](Self::split), but a rank that passes `None` is left out.
    pub fn split_some(&self, color: Option<usize>, key: isize) -> Result<Option<Self>> {
        Ok(self.split_inner(color, key)?.map(Self::new))
    }

    /// A communicator of the ranks that share this one's host, or its part of the host at `level`.
    /// A rank that is not bound inside one such part is left out.
    pub fn split_by(&self, level: Level) -> Result<Option<Self>> {
        let found = self.construct("split_by", self.inner.split_by(Some(Sharing::At(level)), 0))?;
        Ok(found.map(|(inner, _)| Self::new(inner)))
    }

    /// A communicator of `group`, for its members. Ranks may pass different groups if those have no
    /// process in common.
    pub fn create(&self, group: &Group) -> Result<Option<Self>> {
        Ok(self.construct("create", self.inner.create(&group.0))?.map(Self::new))
    }

    /// As [`create`](Self::create), but only the members call. Calls that run at the same time, in
    /// several threads, need different tags.
    pub fn create_among(&self, group: &Group, tag: Tag) -> Result<Option<Self>> {
        let making = async { self.inner.create_group(&group.0, narrow_tag(tag)?).await };
        Ok(self.wait_for("create_among", making)?.map(Self::new))
    }

    /// Makes an intercommunicator between this group and another, which makes the same call. Rank 0 of each group is
    /// its leader, and the other group's leader is `remote_leader` in `bridge`. Only the leaders look at the
    /// arguments.
    ///
    /// ```
    /// # weft::with_ranks(4, |world| {
    /// let side = world.rank() % 2;
    /// let both = world.split(side, 0)?.join(&world, 1 - side)?;
    /// let opposite: usize = both.send_recv(both.rank(), &world.rank(), both.rank())?;
    /// assert_eq!(opposite, world.rank() ^ 1);
    /// # Ok(()) })?;
    /// # Ok::<(), weft::Error>(())
    /// ```
    pub fn join(&self, bridge: &Communicator, remote_leader: usize) -> Result<Intercomm> {
        let bridge = || {
            Ok(Bridge { comm: &bridge.inner, remote_leader: narrow_rank(remote_leader)?, tag: 0 })
        };
        self.construct("join", self.inner.join(0, bridge)).map(Intercomm::new)
    }
}

impl Communicator {
    pub(crate) fn split_inner(
        &self,
        color: Option<usize>,
        key: isize,
    ) -> Result<Option<weft_comm::Comm>> {
        let narrow = |color: usize| {
            let most = u32::MAX;
            color
                .try_into()
                .map_err(|_| weft_comm::error!(Arg, "the colour is {color}: use 0 to {most}"))
        };
        self.construct("split", async {
            self.inner.split(color.map(narrow).transpose()?, key as i64).await
        })
    }
}
