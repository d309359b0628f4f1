//! Calls that every rank of a communicator makes together.

mod derived_counts;
mod moving;
#[cfg(feature = "gpu")]
mod on_device;
mod plan;
mod reducing;

use std::panic::{AssertUnwindSafe, catch_unwind, resume_unwind};

use weft_comm::{BlockBounds, Blocks, CallKind, Data, Sizes, error};

#[cfg(feature = "gpu")]
pub use self::on_device::OnDevice;
pub use self::plan::{Plan, Planner};
use crate::element::{lend, lend_mut, units_in, whole_datatype};
use crate::{Communicator, Element, Result};

/// The process that gives or gets the data of a collective. Within one group, pass its rank.
///
/// Between two groups, the root passes `Here`, the rest of its group pass `Beside`, and the other
/// group passes the root's rank.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum Root {
    /// The peer with this rank.
    Rank(usize),
    /// This process.
    Here,
    /// Another process of this group.
    Beside,
}

/// How a slice divides into consecutive shares, one for each peer. All ranks pass the same variant. Where only the
/// root has the slice, the other ranks' counts are ignored.
#[derive(Clone, Copy, Debug)]
pub enum Shares<'a> {
    /// Every share has the same length.
    Even,
    /// The shares have these numbers of elements, which add up to the slice's length.
    Counts(&'a [usize]),
}

impl Communicator {
    /// As [`call`](Self::call), for a collective call of some `kind`. If it fails, no other rank is left waiting.
    #[inline(always)]
    pub(crate) fn collective<T>(
        &self,
        kind: CallKind,
        call: &'static str,
        body: impl FnOnce() -> Result<T>,
    ) -> Result<T> {
        // The program's own code, such as a serializer, may panic, and the program may catch that.
        let mut panic = None;
        let body = || {
            catch_unwind(AssertUnwindSafe(body)).unwrap_or_else(|payload| {
                panic = Some(payload);
                Err(error!(Other, "the program's code has panicked"))
            })
        };
        let outcome = self.call(call, || self.inner.collective_call(kind, body));
        panic.map_or(outcome, |payload| resume_unwind(payload))
    }

    /// A [`collective`](Self::collective) call that is one operation.
    #[inline(always)]
    pub(crate) fn operation<T>(
        &self,
        call: &'static str,
        body: impl FnOnce() -> Result<T>,
    ) -> Result<T> {
        self.collective(CallKind::Operation, call, body)
    }

    /// A [`collective`](Self::collective) call that makes a communicator.
    pub(crate) fn construct<T>(
        &self,
        call: &'static str,
        body: impl Future<Output = Result<T>>,
    ) -> Result<T> {
        self.collective(CallKind::Construction, call, || self.runtime().block_on(body))
    }
}

impl From<usize> for Root {
    #[inline]
    fn from(rank: usize) -> Self {
        Self::Rank(rank)
    }
}

impl Root {
    /// What a process passes if the root is `rank` of its own group, between two groups.
    pub fn local(comm: &crate::Intercomm, rank: usize) -> Self {
        if comm.rank() == rank { Self::Here } else { Self::Beside }
    }

    #[inline]
    pub(crate) fn resolve(self) -> weft_comm::Root {
        match self {
            Self::Rank(rank) => weft_comm::Root::Rank(rank),
            Self::Here => weft_comm::Root::Here,
            Self::Beside => weft_comm::Root::Beside,
        }
    }
}

impl Shares<'_> {
    fn sizes(self) -> Sizes {
        if matches!(self, Self::Even) { Sizes::Equal } else { Sizes::Varying }
    }

    /// How many elements `peers` shares have in all. With `Even`, one share has `each`.
    fn total(self, each: usize, peers: usize) -> usize {
        match self {
            Self::Even => each.saturating_mul(peers),
            Self::Counts(counts) => {
                counts.iter().fold(0, |total, &count| total.saturating_add(count))
            }
        }
    }

    /// Fails unless the shares divide `len` elements among `peers`.
    fn check(self, len: usize, peers: usize) -> Result<()> {
        match self {
            Self::Even if !len.is_multiple_of(peers) => Err(error!(
                Count,
                "{len} elements do not divide evenly among {peers} ranks: pass a multiple, or counts"
            )),
            Self::Counts(counts) if counts.len() != peers || self.total(0, peers) != len => {
                Err(error!(
                    Count,
                    "{} counts that add up to {} cannot share {len} elements among {peers} ranks: pass \
                 one for each rank, with that sum",
                    counts.len(),
                    self.total(0, peers)
                ))
            }
            _ => Ok(()),
        }
    }

    /// How many of `len` elements are the share of `rank`, if they divide among `peers`.
    fn of(self, rank: usize, len: usize, peers: usize) -> Result<usize> {
        self.check(len, peers).map(|()| match self {
            Self::Even => len / peers,
            Self::Counts(counts) => counts[rank],
        })
    }
}

/// A slice that a collective operation borrows, with its type erased.
pub(crate) struct BorrowedSlice {
    pub data: Data,
    len: usize,
    /// How many elements of `data` make one element of the slice, which may be an array.
    units: usize,
}

impl BorrowedSlice {
    /// # Safety
    /// As for [`lend`].
    #[inline]
    pub unsafe fn shared<T: Element>(slice: &[T]) -> Self {
        // SAFETY: the caller makes the same promise.
        Self { len: slice.len(), units: units_in::<T>(), data: unsafe { lend(slice) } }
    }

    /// # Safety
    /// As for [`lend`].
    #[inline]
    pub unsafe fn exclusive<T: Element>(slice: &mut [T]) -> Self {
        // SAFETY: the caller makes the same promise.
        Self { len: slice.len(), units: units_in::<T>(), data: unsafe { lend_mut(slice) } }
    }

    /// # Safety
    /// As for [`lend`].
    pub unsafe fn from_raw<T: Element>(slice: *mut [T]) -> Self {
        // SAFETY: the caller makes the same promise.
        Self { len: slice.len(), units: units_in::<T>(), data: unsafe { lend(slice) } }
    }

    /// The same slice, described in whole `T`s, so that no algorithm splits an array between two calls of a user's
    /// function.
    fn whole<T: Element>(self) -> Self {
        // SAFETY: they are the same bytes.
        let data = unsafe { Data::from_raw(self.data.start(), self.len, whole_datatype::<T>()) };
        Self { data: data.expect("a slice exists").typed(self.data.element()), units: 1, ..self }
    }

    fn cuts(&self, shares: Shares<'_>, peers: usize) -> Result<BlockBounds> {
        shares.check(self.len, peers).map(|()| match shares {
            Shares::Even => BlockBounds::Even {
                blocks: peers,
                each: self.data.count() / peers.max(1),
                remainder: 0,
            },
            Shares::Counts(counts) => {
                BlockBounds::of_lengths(counts.iter().map(|count| count * self.units))
            }
        })
    }

    pub fn blocks(self, shares: Shares<'_>, peers: usize) -> Result<Blocks> {
        self.cuts(shares, peers).map(|cuts| Blocks::Adjacent(self.data, cuts))
    }
}
