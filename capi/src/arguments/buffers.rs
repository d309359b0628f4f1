//! The buffers of sends, receives and packing.

use std::ffi::{c_char, c_int, c_void};
use std::ptr::NonNull;

use weft_comm::{Buffer, Capacity, Class, Data, Datatype, Result, error};

use super::{Arg, Check, Out};
use crate::abi::{Handle, Number, abi};
use crate::objects::sections;

/// `void *`, with or without `const`.
pub trait Pointer {
    fn constant(self) -> *const c_void;
}

impl Pointer for *const c_void {
    #[inline(always)]
    fn constant(self) -> Self {
        self
    }
}

impl Pointer for *mut c_void {
    #[inline(always)]
    fn constant(self) -> *const c_void {
        self
    }
}

/// A buffer of packed data, and the program's position in it.
pub struct Packed<N> {
    /// What lies after the position.
    pub rest: Buffer,
    at: usize,
    position: Out<N>,
}

impl<N: Number> Packed<N> {
    /// Moves the program's position forward by `bytes`.
    pub fn advance(self, bytes: usize) {
        self.position.set(N::wrapping((self.at + bytes) as i64));
    }
}

/// Where a Fortran `LOGICAL` goes, of a size that a body knows.
pub struct LogicalOut(NonNull<u8>);

impl LogicalOut {
    pub fn set(&self, bytes: &[u8]) {
        // SAFETY: see the module's comment.
        unsafe { self.0.as_ptr().copy_from_nonoverlapping(bytes.as_ptr(), bytes.len()) }
    }
}

impl Check {
    #[inline(always)]
    pub unsafe fn outgoing(
        buf: Arg<*const c_void>,
        count: Arg<impl Number>,
        datatype: Arg<Handle>,
    ) -> Result<Data> {
        let count = count.count()?;
        // SAFETY: see the module's comment.
        unsafe { Self::data(buf, count, Self::committed_for(count, datatype)?) }
    }

    #[inline(always)]
    pub(super) unsafe fn data(
        buf: Arg<*const c_void>,
        count: usize,
        datatype: Datatype,
    ) -> Result<Data> {
        if buf.value.addr() == abi().IN_PLACE {
            std::hint::cold_path();
            refuse_in_place(buf.name, count)?;
        }
        // SAFETY: see the module's comment.
        unsafe { Data::from_raw(buf.value.cast(), count, datatype) }
    }

    #[inline(always)]
    pub unsafe fn incoming(
        buf: Arg<*mut c_void>,
        count: Arg<impl Number>,
        datatype: Arg<Handle>,
    ) -> Result<Data> {
        // SAFETY: see the module's comment.
        unsafe { Self::outgoing(buf.map(<*mut _>::cast_const), count, datatype) }
    }

    pub unsafe fn packed<N: Number>(
        buf: Arg<impl Pointer>,
        size: Arg<N>,
        position: Arg<*mut N>,
    ) -> Result<Packed<N>> {
        let name = buf.name;
        // SAFETY: see the module's comment.
        let (whole, (at, variable)) = unsafe {
            (
                Self::data(buf.map(Pointer::constant), size.count()?, Datatype::BYTE)?,
                Self::inout(position)?,
            )
        };
        sections::require_inside(name, whole.start().addr(), &whole)?;
        let within = at.non_negative(Class::Arg).ok().filter(|&at| at <= whole.count());
        let at =
            within.ok_or_else(|| at.refuse(Class::Arg, &format!("use 0 to {}", whole.count())))?;
        Ok(Packed { rest: whole.slice(at..whole.count()).located()?, at, position: variable })
    }

    /// The data of all partitions together, and how many partitions there are.
    pub unsafe fn partitioned(
        buf: Arg<impl Pointer>,
        partitions: Arg<c_int>,
        count: Arg<i64>,
        datatype: Arg<Handle>,
    ) -> Result<(Data, usize)> {
        let partitions = partitions.non_negative(Class::Arg)?;
        let (count, datatype) = (times(count.count()?, partitions)?, Self::committed(datatype)?);
        // SAFETY: see the module's comment.
        Ok((unsafe { Self::data(buf.map(Pointer::constant), count, datatype) }?, partitions))
    }

    pub unsafe fn logical_out(logical: Arg<*mut c_void>) -> Result<LogicalOut> {
        logical.non_null().map(|start| LogicalOut(start.cast()))
    }

    /// Room for buffered sends.
    pub fn send_buffer(
        buffer: Arg<*mut c_void>,
        size: Arg<impl Number>,
    ) -> Result<(*mut c_void, Capacity)> {
        if buffer.value.addr() == abi().BUFFER_AUTOMATIC {
            return Ok((buffer.value, Capacity::Automatic));
        }
        match size.count()? {
            1.. if buffer.value.is_null() => {
                Err(buffer.map(|_| "NULL").refuse(Class::Buffer, "pass a real buffer"))
            }
            bytes => Ok((buffer.value, Capacity::Bytes(bytes))),
        }
    }

    /// weft takes nothing from the command line.
    pub fn command_line(_: Arg<*mut c_int>, _: Arg<*mut *mut *mut c_char>) -> Result<()> {
        Ok(())
    }
}

/// `count` elements for each of `peers`.
pub fn times(count: usize, peers: usize) -> Result<usize> {
    count.checked_mul(peers).ok_or_else(|| {
        error!(
            Count,
            "{peers} blocks of {count} elements are more than memory can hold: check the count"
        )
    })
}

/// Refuses `MPI_IN_PLACE` where it has no meaning. Programs pass any address with a count of zero, so that is
/// allowed.
#[cold]
#[inline(never)]
fn refuse_in_place(name: &'static str, count: usize) -> Result<()> {
    match count {
        0 => Ok(()),
        _ => Err(Arg::new(name, "MPI_IN_PLACE").refuse(Class::Buffer, "pass a real buffer")),
    }
}
