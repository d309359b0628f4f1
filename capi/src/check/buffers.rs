//! The program's memory.

use std::ffi::{c_char, c_int, c_void};

use weft_comm::{Capacity, Class, Data, Result};

use super::{Arg, Check};
use crate::abi::Abi;

/// The two buffers of a reduction.
pub struct Reduction {
    /// `None` for `MPI_IN_PLACE`.
    pub mine: Option<Data>,
    pub result: Data,
}

impl<A: Abi> Check<A> {
    #[inline(always)]
    pub unsafe fn outgoing(
        buf: Arg<*const c_void>,
        count: Arg<impl Into<i64>>,
        datatype: Arg<A::Handle>,
    ) -> Result<Data> {
        let (count, datatype) = (Self::count(count)?, Self::datatype(datatype)?);
        if buf.value.addr() == A::IN_PLACE {
            refuse_in_place(buf.name, count)?;
        }
        // SAFETY: see the module's comment.
        unsafe { Data::from_raw(buf.value.cast(), count, datatype) }
    }

    #[inline(always)]
    pub unsafe fn incoming(
        buf: Arg<*mut c_void>,
        count: Arg<impl Into<i64>>,
        datatype: Arg<A::Handle>,
    ) -> Result<Data> {
        // SAFETY: see the module's comment.
        unsafe { Self::outgoing(buf.map(<*mut _>::cast_const), count, datatype) }
    }

    #[inline(always)]
    pub unsafe fn reduction(
        sendbuf: Arg<*const c_void>,
        recvbuf: Arg<*mut c_void>,
        count: Arg<impl Into<i64> + Copy>,
        datatype: Arg<A::Handle>,
    ) -> Result<Reduction> {
        // SAFETY: see the module's comment.
        let result = unsafe { Self::incoming(recvbuf, count, datatype) }?;
        if sendbuf.value.addr() == A::IN_PLACE {
            return Ok(Reduction { mine: None, result });
        }
        if sendbuf.value.addr().abs_diff(recvbuf.value.addr()) < result.bytes() {
            let advice = "use separate buffers, or MPI_IN_PLACE";
            return Err(sendbuf.map(|_| "overlapped by the result").refuse(Class::Buffer, advice));
        }
        // SAFETY: see the module's comment.
        Ok(Reduction { mine: Some(unsafe { Self::outgoing(sendbuf, count, datatype) }?), result })
    }

    /// Room for buffered sends.
    pub fn send_buffer(
        buffer: Arg<*mut c_void>,
        size: Arg<impl Into<i64>>,
    ) -> Result<(*mut c_void, Capacity)> {
        if buffer.value.addr() == A::BUFFER_AUTOMATIC {
            return Ok((buffer.value, Capacity::Automatic));
        }
        match Self::count(size)? {
            1.. if buffer.value.is_null() => {
                Err(buffer.map(|_| "NULL").refuse(Class::Buffer, "pass a real buffer"))
            }
            bytes => Ok((buffer.value, Capacity::Bytes(bytes))),
        }
    }

    pub fn address(address: Arg<*mut c_void>) -> Result<*mut c_void> {
        Ok(address.value)
    }

    /// weft takes nothing from the command line.
    pub fn command_line(_: Arg<*mut c_int>, _: Arg<*mut *mut *mut c_char>) -> Result<()> {
        Ok(())
    }
}

/// Programs pass any address at all with a count of zero, so that is let through.
#[cold]
#[inline(never)]
fn refuse_in_place(name: &'static str, count: usize) -> Result<()> {
    match count {
        0 => Ok(()),
        _ => Err(Arg::new(name, "MPI_IN_PLACE").refuse(Class::Buffer, "pass a real buffer")),
    }
}
