//! Ranks, tags, sizes and codes. Whether a rank is in its communicator is the layer below's to say.

use std::ffi::c_int;

use weft_comm::{ANY_SOURCE, ANY_TAG, Class, PROC_NULL, Rank, Result, Tag};

use super::{Arg, Check};
use crate::abi::Abi;
use crate::error::codes::Code;

impl<A: Abi> Check<A> {
    pub fn int(value: Arg<c_int>) -> Result<c_int> {
        Ok(value.value)
    }

    pub fn size(size: Arg<isize>) -> Result<usize> {
        usize::try_from(size.value).map_err(|_| size.refuse(Class::Size, "use 0 or more"))
    }

    #[inline(always)]
    pub(super) fn count(count: Arg<impl Into<i64>>) -> Result<usize> {
        let count = count.map(Into::into);
        usize::try_from(count.value).map_err(|_| count.refuse(Class::Count, "use 0 or more"))
    }

    #[inline(always)]
    pub fn dest(dest: Arg<c_int>) -> Result<Rank> {
        match dest.value {
            rank @ 0.. => Ok(rank.cast_unsigned()),
            rank if rank == A::PROC_NULL => Ok(PROC_NULL),
            rank if rank == A::ANY_SOURCE => {
                Err(dest.map(|_| "MPI_ANY_SOURCE").refuse(Class::Rank, "a send must name a rank"))
            }
            _ => Err(dest.refuse(Class::Rank, "use a rank or MPI_PROC_NULL")),
        }
    }

    #[inline(always)]
    pub fn source(source: Arg<c_int>) -> Result<Rank> {
        match source.value {
            rank @ 0.. => Ok(rank.cast_unsigned()),
            rank if rank == A::ANY_SOURCE => Ok(ANY_SOURCE),
            rank if rank == A::PROC_NULL => Ok(PROC_NULL),
            _ => Err(source.refuse(Class::Rank, "use a rank, MPI_ANY_SOURCE or MPI_PROC_NULL")),
        }
    }

    #[inline(always)]
    pub fn root(root: Arg<c_int>) -> Result<Rank> {
        Rank::try_from(root.value).map_err(|_| root.refuse(Class::Root, "use a rank"))
    }

    #[inline(always)]
    pub fn tag(tag: Arg<c_int>) -> Result<Tag> {
        match tag.value {
            value @ 0.. => Ok(value),
            value if value == A::ANY_TAG => {
                Err(tag.map(|_| "MPI_ANY_TAG").refuse(Class::Tag, "a send must name a tag"))
            }
            _ => Err(tag.refuse(Class::Tag, "use 0 or more")),
        }
    }

    #[inline(always)]
    pub fn tag_or_any(tag: Arg<c_int>) -> Result<Tag> {
        match tag.value {
            value @ 0.. => Ok(value),
            value if value == A::ANY_TAG => Ok(ANY_TAG),
            _ => Err(tag.refuse(Class::Tag, "use 0 or more, or MPI_ANY_TAG")),
        }
    }

    pub fn thread_level(level: Arg<c_int>) -> Result<c_int> {
        let levels =
            [A::THREAD_SINGLE, A::THREAD_FUNNELED, A::THREAD_SERIALIZED, A::THREAD_MULTIPLE];
        let advice = "use MPI_THREAD_SINGLE, _FUNNELED, _SERIALIZED or _MULTIPLE";
        levels
            .into_iter()
            .find(|&it| it == level.value)
            .ok_or_else(|| level.refuse(Class::Arg, advice))
    }

    pub fn error_code(code: Arg<c_int>) -> Result<Code> {
        let advice = "pass an error class, or a code that a call returned";
        Code::find::<A>(code.value).ok_or_else(|| code.refuse(Class::Arg, advice))
    }
}
