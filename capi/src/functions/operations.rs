//! The operations of reductions.

use weft_comm::{Builtin, Class, Reducer, Result, error};

use crate::abi::abi;
use crate::arguments::{Arg, Flag, HandleInOut, HandleOut, Reduction};
use crate::objects::operations::{OPERATIONS, Operation, UserFunction};

/// Implements `MPI_Op_create` and `MPI_Op_create_c`.
pub fn op_create(function: UserFunction, commutes: bool, op: HandleOut) -> Result<()> {
    OPERATIONS.insert(Operation::User { function, commutes }).map(|handle| op.set(handle))
}

/// Implements `MPI_Op_free`.
pub fn op_free(op: HandleInOut) -> Result<()> {
    OPERATIONS.remove(op.handle.get()).ok_or_else(|| op.refuse_predefined(Class::Op, "MPI_Op"))?;
    op.variable.set(abi().OP_NULL);
    Ok(())
}

/// Implements `MPI_Op_commutative`.
pub fn op_commutative(op: Operation, flag: Flag) -> Result<()> {
    flag.set(match op {
        Operation::Builtin(builtin) => !matches!(builtin, Builtin::Replace | Builtin::NoOp),
        Operation::User { commutes, .. } => commutes,
    });
    Ok(())
}

/// Implements `MPI_Reduce_local` and `MPI_Reduce_local_c`.
pub fn reduce_local(data: Reduction<Arg<i64>>) -> Result<()> {
    let count = data.count.count()?;
    let (left, right, op) = data.operands(count, count)?;
    let left = left.ok_or_else(|| error!(Buffer, "inbuf is MPI_IN_PLACE: pass a real buffer"))?;
    weft_comm::reduce_locally(&Reducer::new(op, left.datatype())?, &left, &right)
}
