//! Ranks, tags, sizes and codes. `weft_comm` checks whether a rank is in its communicator.

use std::ffi::c_int;

use weft_comm::datatype::Order;
use weft_comm::{ANY_SOURCE, ANY_TAG, Class, PROC_NULL, Rank, Result, Root, Tag};

use super::{Arg, Check};
use crate::abi::{Number, SUCCESS, abi};
use crate::error::codes::Code;

impl<N: Number> Arg<N> {
    #[inline(always)]
    pub fn count(self) -> Result<usize> {
        self.non_negative(Class::Count)
    }

    /// Fails with `class` if the number is negative.
    #[inline(always)]
    pub fn non_negative(self, class: Class) -> Result<usize> {
        usize::try_from(self.value.wide()).map_err(|_| self.refuse(class, "use 0 or more"))
    }
}

/// The four thread levels, each with its name.
pub fn thread_levels() -> [(c_int, &'static str); 4] {
    [
        (abi().THREAD_SINGLE, "MPI_THREAD_SINGLE"),
        (abi().THREAD_FUNNELED, "MPI_THREAD_FUNNELED"),
        (abi().THREAD_SERIALIZED, "MPI_THREAD_SERIALIZED"),
        (abi().THREAD_MULTIPLE, "MPI_THREAD_MULTIPLE"),
    ]
}

impl Check {
    /// An argument that needs no check.
    pub fn plain<T>(value: Arg<T>) -> Result<T> {
        Ok(value.value)
    }

    pub fn logical(value: Arg<c_int>) -> Result<bool> {
        Ok(value.value != 0)
    }

    /// A number whose range the body checks.
    pub fn number<N: Number>(value: Arg<N>) -> Result<Arg<N>> {
        Ok(value)
    }

    pub fn size(size: Arg<isize>) -> Result<usize> {
        size.non_negative(Class::Size)
    }

    pub fn rank(rank: Arg<c_int>) -> Result<Rank> {
        rank.non_negative(Class::Rank).map(|rank| rank as Rank)
    }

    pub fn color(color: Arg<c_int>) -> Result<Option<u32>> {
        match color.value {
            value @ 0.. => Ok(Some(value.cast_unsigned())),
            value if value == abi().UNDEFINED => Ok(None),
            _ => Err(color.refuse(Class::Arg, "use 0 or more, or MPI_UNDEFINED")),
        }
    }

    /// The order of an array, and the program's number for it.
    pub fn order(order: Arg<c_int>) -> Result<(Order, c_int)> {
        match order.value {
            value if value == abi().ORDER_C => Ok((Order::C, value)),
            value if value == abi().ORDER_FORTRAN => Ok((Order::Fortran, value)),
            _ => Err(order.refuse(Class::Arg, "use MPI_ORDER_C or MPI_ORDER_FORTRAN")),
        }
    }

    #[inline(always)]
    pub fn dest(dest: Arg<c_int>) -> Result<Rank> {
        if let rank @ 0.. = dest.value {
            return Ok(rank.cast_unsigned());
        }
        std::hint::cold_path();
        match dest.value {
            rank if rank == abi().PROC_NULL => Ok(PROC_NULL),
            rank if rank == abi().ANY_SOURCE => {
                Err(dest.map(|_| "MPI_ANY_SOURCE").refuse(Class::Rank, "a send must name a rank"))
            }
            _ => Err(dest.refuse(Class::Rank, "use a rank or MPI_PROC_NULL")),
        }
    }

    #[inline(always)]
    pub fn source(source: Arg<c_int>) -> Result<Rank> {
        if let rank @ 0.. = source.value {
            return Ok(rank.cast_unsigned());
        }
        std::hint::cold_path();
        match source.value {
            rank if rank == abi().ANY_SOURCE => Ok(ANY_SOURCE),
            rank if rank == abi().PROC_NULL => Ok(PROC_NULL),
            _ => Err(source.refuse(Class::Rank, "use a rank, MPI_ANY_SOURCE or MPI_PROC_NULL")),
        }
    }

    #[inline(always)]
    pub fn root(root: Arg<c_int>) -> Result<Root> {
        match root.value {
            rank @ 0.. => Ok(Root::Rank(rank as usize)),
            rank if rank == abi().ROOT => Ok(Root::Here),
            rank if rank == abi().PROC_NULL => Ok(Root::Beside),
            _ => Err(root.refuse(Class::Root, "use a rank")),
        }
    }

    #[inline(always)]
    pub fn tag(tag: Arg<c_int>) -> Result<Tag> {
        match tag.value {
            value @ 0.. => Ok(value),
            value if value == abi().ANY_TAG => {
                Err(tag.map(|_| "MPI_ANY_TAG").refuse(Class::Tag, "a send must name a tag"))
            }
            _ => Err(tag.refuse(Class::Tag, "use 0 or more")),
        }
    }

    #[inline(always)]
    pub fn tag_or_any(tag: Arg<c_int>) -> Result<Tag> {
        match tag.value {
            value @ 0.. => Ok(value),
            value if value == abi().ANY_TAG => {
                std::hint::cold_path();
                Ok(ANY_TAG)
            }
            _ => Err(tag.refuse(Class::Tag, "use 0 or more, or MPI_ANY_TAG")),
        }
    }

    pub fn thread_level(level: Arg<c_int>) -> Result<c_int> {
        let advice = "use MPI_THREAD_SINGLE, _FUNNELED, _SERIALIZED or _MULTIPLE";
        let is_known = thread_levels().iter().any(|&(it, _)| it == level.value);
        is_known.then_some(level.value).ok_or_else(|| level.refuse(Class::Arg, advice))
    }

    pub fn error_class(class: Arg<c_int>) -> Result<c_int> {
        let found = Code::find(class.value).map(|code| code.class);
        let found = found.filter(|&it| it == class.value && it != SUCCESS);
        found.ok_or_else(|| class.refuse(Class::Arg, "pass an error class"))
    }

    pub fn error_code(code: Arg<c_int>) -> Result<Code> {
        let advice = "pass an error class, or a code that a call returned";
        Code::find(code.value).ok_or_else(|| code.refuse(Class::Arg, advice))
    }
}
