//! Windows, and the arguments of RMA operations.

use std::ffi::{c_int, c_void};
use std::sync::Arc;

use weft_comm::{Builtin, Class, Data, Error, Result, error};
use weft_rma::{Lock, TargetBuffer};

use super::{Arg, Check, HandleInOut, HandleOut};
use crate::abi::{Handle, Number, StoredHandle, abi};
use crate::error::handlers::Errhandler;
use crate::handles::{Borrowed, HandleKind};
use crate::objects::Window;
use crate::objects::operations::Operation;

/// The window of an RMA operation. It is checked last, so that its error can describe the operation.
pub struct RmaWindow(Arg<Handle>);

/// The origin buffer of a fetching accumulate. With `MPI_NO_OP` its arguments may hold anything.
pub struct Operand<N>(Arg<*const c_void>, Arg<N>, Arg<Handle>);

/// The arguments of a compare and swap.
pub struct Swap {
    pub new: Data,
    pub expected: Data,
    pub found: Data,
    pub target: TargetBuffer,
}

impl RmaWindow {
    #[inline(always)]
    pub fn check(self, target: &TargetBuffer) -> Result<Borrowed<Window>> {
        Check::win(self.0).map_err(|error| within_access(error, target))
    }
}

#[cold]
#[inline(never)]
fn within_access(
    error: Error,
    TargetBuffer { rank, displacement, count, datatype }: &TargetBuffer,
) -> Error {
    let (bytes, rank) = (count.saturating_mul(datatype.size()), rank.cast_signed());
    error.within(format_args!(
        "in the access to {bytes} bytes at displacement {displacement} of rank {rank}"
    ))
}

impl<N: Number> Operand<N> {
    #[inline(always)]
    pub fn check(self, op: Builtin) -> Result<Data> {
        if op == Builtin::NoOp {
            Ok(Data::EMPTY)
        } else {
            // SAFETY: see the module's comment.
            unsafe { Check::outgoing(self.0, self.1, self.2) }
        }
    }
}

#[expect(clippy::undocumented_unsafe_blocks, reason = "each rests on the module's comment")]
impl Check {
    #[inline(always)]
    pub fn win(win: Arg<Handle>) -> Result<Borrowed<Window>> {
        win.find(Window::find, Class::Win, "MPI_Win")
    }

    pub fn win_or_null(win: Arg<Handle>) -> Result<Option<Borrowed<Window>>> {
        (win.value.word() != abi().WIN_NULL).then(|| Self::win(win)).transpose()
    }

    pub unsafe fn win_inout(win: Arg<*mut StoredHandle>) -> Result<(Arc<Window>, HandleOut)> {
        let HandleInOut { handle, variable } = unsafe { Self::handle_inout(win, Ok) }?;
        Ok((
            handle.map(Handle::from_word).find(Window::find_owned, Class::Win, "MPI_Win")?,
            variable,
        ))
    }

    #[inline(always)]
    pub fn accessed(win: Arg<Handle>) -> Result<RmaWindow> {
        Ok(RmaWindow(win))
    }

    pub fn win_handler(handler: Arg<Handle>) -> Result<Errhandler> {
        Self::handler_for(handler, HandleKind::Win, "MPI_Win_create_errhandler")
    }

    pub fn disp_unit(unit: Arg<impl Number>) -> Result<usize> {
        let bytes = usize::try_from(unit.value.wide()).ok().filter(|&bytes| bytes > 0);
        bytes.ok_or_else(|| unit.refuse(Class::Disp, "use 1 or more"))
    }

    #[inline(always)]
    pub unsafe fn operand<N>(
        buf: Arg<*const c_void>,
        count: Arg<N>,
        datatype: Arg<Handle>,
    ) -> Result<Operand<N>> {
        Ok(Operand(buf, count, datatype))
    }

    #[inline(always)]
    pub fn target(
        rank: Arg<c_int>,
        displacement: Arg<isize>,
        count: Arg<impl Number>,
        datatype: Arg<Handle>,
    ) -> Result<TargetBuffer> {
        let (rank, displacement, count) = (Self::dest(rank)?, displacement.value, count.count()?);
        Ok(TargetBuffer {
            rank,
            displacement,
            count,
            datatype: Self::committed_for(count, datatype)?,
        })
    }

    /// The operand, the result buffer and the target of `MPI_Fetch_and_op`. Each is one element.
    #[inline(always)]
    pub unsafe fn fetch(
        origin: Arg<*const c_void>,
        result: Arg<*mut c_void>,
        datatype: Arg<Handle>,
        rank: Arg<c_int>,
        displacement: Arg<isize>,
    ) -> Result<(Operand<c_int>, Data, TargetBuffer)> {
        let one = Arg::new("count", 1);
        let fetched = unsafe { Self::incoming(result, one, datatype) }?;
        Ok((
            Operand(origin, one, datatype),
            fetched,
            Self::target(rank, displacement, one, datatype)?,
        ))
    }

    #[inline(always)]
    pub unsafe fn swap(
        origin: Arg<*const c_void>,
        compare: Arg<*const c_void>,
        result: Arg<*mut c_void>,
        datatype: Arg<Handle>,
        rank: Arg<c_int>,
        displacement: Arg<isize>,
    ) -> Result<Swap> {
        let (new, found, target) =
            unsafe { Self::fetch(origin, result, datatype, rank, displacement) }?;
        let expected = unsafe { Self::outgoing(compare, new.1, datatype) }?;
        Ok(Swap { new: new.check(Builtin::Replace)?, expected, found, target })
    }

    #[inline(always)]
    pub fn builtin(op: Arg<Handle>) -> Result<Builtin> {
        match Self::op(op)? {
            Operation::Builtin(builtin) => Ok(builtin),
            Operation::User { .. } => {
                Err(error!(Op, "op is the program's own: an access takes only predefined ones"))
            }
        }
    }

    pub fn assert(assertions: Arg<c_int>) -> Result<c_int> {
        let known = abi().MODE_NOCHECK
            | abi().MODE_NOSTORE
            | abi().MODE_NOPUT
            | abi().MODE_NOPRECEDE
            | abi().MODE_NOSUCCEED;
        let advice = "use 0, or the MPI_MODE_NO constants";
        (assertions.value & !known == 0)
            .then_some(assertions.value)
            .ok_or_else(|| assertions.refuse(Class::Assert, advice))
    }

    pub fn lock_type(lock: Arg<c_int>) -> Result<Lock> {
        match lock.value {
            it if it == abi().LOCK_SHARED => Ok(Lock::Shared),
            it if it == abi().LOCK_EXCLUSIVE => Ok(Lock::Exclusive),
            _ => Err(lock.refuse(Class::Locktype, "use MPI_LOCK_SHARED or MPI_LOCK_EXCLUSIVE")),
        }
    }
}
