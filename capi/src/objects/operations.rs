//! The operations of reductions.

use std::ffi::{c_int, c_void};
use std::sync::Arc;

use weft_comm::{Builtin, Data, Op};

use super::datatypes::DatatypeRef;
use crate::abi::{Language, StoredHandle};
use crate::handles::{HandleKind, LockedTable, Object, numbering, predefined};

pub static OPERATIONS: LockedTable<Operation> = LockedTable::new();

/// A program's function, which takes two buffers, and the addresses of a count and of a datatype.
pub type UserFn<Count> = unsafe extern "C" fn(*mut c_void, *mut c_void, *mut Count, *mut c_void);

#[derive(Clone, Copy)]
pub struct UserFunction {
    pub callback: CountWidth,
    pub language: Language,
}

#[derive(Clone, Copy)]
pub enum CountWidth {
    Narrow(UserFn<c_int>),
    Wide(UserFn<i64>),
}

#[derive(Clone, Copy)]
pub enum Operation {
    Builtin(Builtin),
    User { function: UserFunction, commutes: bool },
}

impl Object for Operation {
    const KIND: HandleKind = HandleKind::Op;
}

impl Operation {
    #[inline(always)]
    pub fn find(handle: usize) -> Option<Self> {
        predefined::operation(handle).map(Self::Builtin).or_else(|| OPERATIONS.get(handle))
    }

    /// The operation for elements of the type that has the handle `datatype`, which a program's function is given.
    #[inline(always)]
    pub fn on(self, datatype: usize) -> Op {
        match self {
            Self::Builtin(builtin) => Op::Builtin(builtin),
            Self::User { function, commutes } => function.on(datatype, commutes),
        }
    }
}

impl UserFunction {
    #[inline(never)]
    fn on(self, datatype: usize, commutes: bool) -> Op {
        const MOST_AT_ONCE: usize = c_int::MAX as usize;
        let datatype = DatatypeRef::new(datatype);
        let function = Arc::new(move |left: &Data, right: &Data| {
            for first in (0..left.count()).step_by(MOST_AT_ONCE) {
                let elements = first..left.count().min(first + MOST_AT_ONCE);
                self.call(&left.slice(elements.clone()), &right.slice(elements), datatype.handle());
            }
            Ok(())
        });
        Op::User { function, commutes }
    }

    fn call(self, left: &Data, right: &Data, datatype: usize) {
        let (mut in_c, mut in_fortran) =
            (StoredHandle::new(datatype), numbering::to_number(HandleKind::Datatype, datatype));
        let datatype = match self.language {
            Language::C => (&raw mut in_c).cast(),
            Language::Fortran => (&raw mut in_fortran).cast(),
        };
        let (count, left, right) = (left.count(), left.start().cast(), right.start().cast());
        // SAFETY: the program gave this function for elements of this type, which the data has.
        unsafe {
            match self.callback {
                CountWidth::Narrow(function) => {
                    function(left, right, &mut (count as c_int), datatype)
                }
                CountWidth::Wide(function) => function(left, right, &mut (count as i64), datatype),
            }
        }
    }
}
