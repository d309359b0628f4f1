//! Where a message goes, and which one a receive wants.

use weft_comm::{ANY_SOURCE, ANY_TAG, MAX_TAG, Mode, PROC_NULL, Rank, error};

use crate::Result;

/// A message's label, from 0 to 2³¹ − 1. Where none is given it is 0.
pub type Tag = u32;

/// In a [`Source`], stands for every rank or every tag. In a reduction, says whether any truth value is true.
#[derive(Clone, Copy, Debug)]
pub struct Any;

/// Where a send goes: a rank, or `(rank, tag)`.
///
/// The rank may be an `Option`; a send to `None` does nothing. Wrap the whole in [`Synchronous`] or
/// [`Buffered`] to change when the send completes.
#[derive(Clone, Copy, Debug)]
pub struct Destination {
    rank: Option<usize>,
    tag: Tag,
    mode: Mode,
}

/// A send to this [`Destination`] completes only once a receive has matched it.
#[derive(Clone, Copy, Debug)]
pub struct Synchronous<D>(pub D);

/// A send to this [`Destination`] completes at once, by way of a copy.
#[derive(Clone, Copy, Debug)]
pub struct Buffered<D>(pub D);

/// Which message a receive wants: one from a rank, or `(rank, tag)`. Either may be [`Any`].
///
/// The rank may be an `Option`; a receive from `None` completes at once, with no elements.
#[derive(Clone, Copy, Debug)]
pub struct Source {
    rank: Wanted<Option<usize>>,
    tag: Wanted<Tag>,
}

#[derive(Clone, Copy, Debug)]
enum Wanted<T> {
    Any,
    Only(T),
}

impl Destination {
    #[inline]
    pub(crate) fn resolve(self) -> Result<(Rank, weft_comm::Tag, Mode)> {
        Ok((self.rank.map_or(Ok(PROC_NULL), narrow_rank)?, narrow_tag(self.tag)?, self.mode))
    }
}

impl Source {
    #[inline]
    pub(crate) fn resolve(self) -> Result<(Rank, weft_comm::Tag)> {
        let rank = match self.rank {
            Wanted::Any => ANY_SOURCE,
            Wanted::Only(rank) => rank.map_or(Ok(PROC_NULL), narrow_rank)?,
        };
        match self.tag {
            Wanted::Any => Ok((rank, ANY_TAG)),
            Wanted::Only(tag) => Ok((rank, narrow_tag(tag)?)),
        }
    }
}

/// Converts a rank. A huge number must not pass for a small one or for a wildcard, so it is an error.
#[inline]
pub(crate) fn narrow_rank(rank: usize) -> Result<Rank> {
    let narrow = i32::try_from(rank).map(i32::cast_unsigned);
    narrow.map_err(|_| error!(Rank, "there is no rank {rank}: use one below the size"))
}

#[inline]
pub(crate) fn narrow_tag(tag: Tag) -> Result<weft_comm::Tag> {
    tag.try_into().map_err(|_| error!(Tag, "the tag is {tag}: use one from 0 to {MAX_TAG}"))
}

macro_rules! conversions {
    ($Target:ident { $($From:ty => |$from:pat_param| $target:expr,)* }) => {$(
        impl From<$From> for $Target {
            #[inline]
            fn from($from: $From) -> Self {
                $target
            }
        }
    )*};
}

conversions!(Destination {
    usize => |rank| (rank, 0).into(),
    Option<usize> => |rank| (rank, 0).into(),
    (usize, Tag) => |(rank, tag)| (Some(rank), tag).into(),
    (Option<usize>, Tag) => |(rank, tag)| Self { rank, tag, mode: Mode::Standard },
});

conversions!(Source {
    usize => |rank| (rank, 0).into(),
    Option<usize> => |rank| (rank, 0).into(),
    Any => |rank| (rank, 0).into(),
    (usize, Tag) => |(rank, tag)| (Some(rank), tag).into(),
    (usize, Any) => |(rank, tag)| (Some(rank), tag).into(),
    (Option<usize>, Tag) => |(rank, tag)| Self { rank: Wanted::Only(rank), tag: Wanted::Only(tag) },
    (Option<usize>, Any) => |(rank, _)| Self { rank: Wanted::Only(rank), tag: Wanted::Any },
    (Any, Tag) => |(_, tag)| Self { rank: Wanted::Any, tag: Wanted::Only(tag) },
    (Any, Any) => |_| Self { rank: Wanted::Any, tag: Wanted::Any },
});

impl<D: Into<Self>> From<Synchronous<D>> for Destination {
    fn from(Synchronous(to): Synchronous<D>) -> Self {
        Self { mode: Mode::Synchronous, ..to.into() }
    }
}

impl<D: Into<Self>> From<Buffered<D>> for Destination {
    fn from(Buffered(to): Buffered<D>) -> Self {
        Self { mode: Mode::Buffered, ..to.into() }
    }
}
