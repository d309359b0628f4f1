//! Reduction operations.

mod kernel;
mod number;

use weft_core::{Data, Datatype, Result, error};

use self::kernel::Kernel;

macro_rules! operations {
    ($($variant:ident $name:literal,)*) => {
        /// A predefined operation.
        #[derive(Clone, Copy, Debug, PartialEq, Eq)]
        pub enum Builtin {
            $(#[doc = concat!("`MPI_", $name, "`")] $variant,)*
        }

        impl Builtin {
            /// Every one.
            pub const ALL: &[Self] = &[$(Self::$variant,)*];

            /// Its name in C.
            pub const fn name(self) -> &'static str {
                match self { $(Self::$variant => concat!("MPI_", $name),)* }
            }
        }
    };
}

operations! {
    Sum "SUM",
    Prod "PROD",
    Min "MIN",
    Max "MAX",
    LogicalAnd "LAND",
    LogicalOr "LOR",
    LogicalXor "LXOR",
    BitAnd "BAND",
    BitOr "BOR",
    BitXor "BXOR",
    MinLoc "MINLOC",
    MaxLoc "MAXLOC",
    Replace "REPLACE",
    NoOp "NO_OP",
}

/// An operation that reductions apply.
#[derive(Clone)]
pub enum Op {
    /// One of MPI's own.
    Builtin(Builtin),
}

/// An operation, for elements of one type.
#[derive(Clone)]
pub struct Reducer {
    kernel: Kernel,
}

impl Reducer {
    /// Fails if the standard does not define `op` for `datatype`.
    #[inline]
    pub fn new(op: &Op, datatype: &Datatype) -> Result<Self> {
        let Op::Builtin(op) = *op;
        let predefined = datatype.predefined();
        let kernel = predefined.and_then(|element| kernel::find(op, element)).ok_or_else(|| {
            let name = predefined.map_or("a derived datatype", |element| element.name());
            error!(Op, "{} cannot reduce {name}: use an operation defined for it", op.name())
        })?;
        Ok(Self { kernel })
    }

    /// Sets each element of `result` from those of `left` and `right`. All are of the reducer's
    /// type, and `result` either is one of the others or overlaps neither.
    #[inline]
    pub(crate) fn combine(&self, left: &Data, right: &Data, result: &Data) {
        assert!(left.bytes() == result.bytes() && right.bytes() == result.bytes());
        // SAFETY: whoever made each `Data` vouched for its bytes.
        unsafe { (self.kernel)(left.start(), right.start(), result.start(), result.bytes()) }
    }
}
