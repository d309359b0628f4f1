//! The operations of reductions.

use weft_comm::{Builtin, Class, Reducer, Result, error};

use crate::abi::abi;
use crate::arguments::{Arg, Flag, HandleInOut, HandleOut, Reduction};
use crate::objects::operations::{OPERATIONS, Operation, UserFunction};

pub fn op_create(function: UserFunction, commutes: bool, op: HandleOut) -> Result<()> {
    OPERATIONS.insert(Operation::User { function, commutes }).map(|handle| op.set(handle))
}

pub fn op_free(op: HandleInOut) -> Result<()> {
    OPERATIONS.remove(op.handle.get()).ok_or_else(|| op.refuse_predefined(Class::Op, "MPI_Op"))?;
    op.variable.set(abi().OP_NULL);
    Ok(())
}

pub fn op_commutative(op: Operation, flag: Flag) -> Result<()> {
    flag.set(match op {
        Operation::Builtin(builtin) => !matches!(builtin, Builtin::Replace | Builtin::NoOp),
        Operation::User { commutes, .. } => commutes,
    });
    Ok(())
}

pub fn reduce_local(data: Reduction<Arg<i64>>) -> Result<()> {
    let count = data.count.count()?;
    let (left, right, op) = data.operands(count, count)?;
    let left = left.ok_or_else(|| error!(Buffer, "inbuf is MPI_IN_PLACE: pass a real buffer"))?;
    Reducer::new(op, left.datatype())?.combine(&left, &right, &right)
}
