//! Reduction operations.

mod kernel;
mod merge;
mod number;

use std::sync::{Arc, OnceLock};

use weft_core::datatype::{Pair, Predefined, Representation};
use weft_core::{Data, Datatype, Error, Kernel, Result, error};

pub(crate) use self::merge::{Merge, Side};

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

impl Builtin {
    /// What applies it to elements of a predefined type, if it is defined for them.
    #[inline]
    pub fn kernel_for(self, element: Predefined) -> Option<Kernel> {
        type Kernels = [Option<Kernel>; Builtin::ALL.len()];
        static FOUND: [OnceLock<Kernels>; Predefined::ALL.len()] = [const { OnceLock::new() }; _];
        let find_all = || std::array::from_fn(|op| kernel::find(Self::ALL[op], element));
        FOUND[element as usize].get_or_init(find_all)[self as usize]
    }
}

/// Sets each element of its second argument to that of its first, combined with itself.
pub type Function = dyn Fn(&Data, &Data) -> Result<()> + Send + Sync;

/// An operation that reductions apply.
#[derive(Clone)]
pub enum Op {
    /// One of MPI's own.
    Builtin(Builtin),
    /// A user's, which is associative.
    User {
        /// What it does.
        function: Arc<Function>,
        /// Whether its operands may change places.
        commutes: bool,
    },
}

/// An operation, for elements of one type.
#[derive(Clone)]
pub struct Reducer {
    action: Action,
}

#[derive(Clone)]
enum Action {
    Kernel(Kernel, Builtin),
    User { function: Arc<Function>, commutes: bool },
}

impl Reducer {
    /// Fails if the standard does not define `op` for `datatype`.
    #[inline(always)]
    pub fn new(op: Op, datatype: &Datatype) -> Result<Self> {
        let action = match op {
            Op::User { function, commutes } => Action::User { function, commutes },
            Op::Builtin(op) => {
                let kernel = match datatype.predefined() {
                    _ if datatype.representation() != Representation::NATIVE => None,
                    Some(basic) => op.kernel_for(basic),
                    None => datatype.as_pair().and_then(|pair| kernel::find_for_pair(op, pair)),
                };
                Action::Kernel(kernel.ok_or_else(|| undefined(op, datatype))?, op)
            }
        };
        Ok(Self { action })
    }

    /// The operation, in words that are the same on every rank that passes it.
    pub fn name(&self) -> &'static str {
        match self.action {
            Action::Kernel(_, op) => op.name(),
            Action::User { commutes: true, .. } => "an operation of the program's",
            Action::User { commutes: false, .. } => {
                "an operation of the program's that does not commute"
            }
        }
    }

    #[inline(always)]
    pub(crate) fn commutes(&self) -> bool {
        !matches!(self.action, Action::User { commutes: false, .. })
    }

    /// Sets each element of `result` from those of `left` and `right`. All are of the reducer's
    /// type, and `result` either is one of the others or overlaps neither. If it is `left`, then
    /// `right` may be spoilt.
    #[inline(always)]
    pub fn combine(&self, left: &Data, right: &Data, result: &Data) -> Result<()> {
        assert!(left.count() == result.count() && right.count() == result.count());
        match &self.action {
            Action::Kernel(kernel, _) => {
                let bytes = result.count() * result.datatype().extent().cast_unsigned();
                // SAFETY: whoever made each `Data` vouched for its bytes.
                unsafe { kernel(left.start(), right.start(), result.start(), bytes) };
                Ok(())
            }
            Action::User { function, .. } => call(&**function, left, right, result),
        }
    }
}

#[inline(never)]
fn call(function: &Function, left: &Data, right: &Data, result: &Data) -> Result<()> {
    if result.count() == 0 {
        Ok(())
    } else if result.is(left) {
        function(left, right).map(|()| result.copy_from(right))
    } else {
        result.copy_from(right);
        function(left, result)
    }
}

#[cold]
fn undefined(op: Builtin, datatype: &Datatype) -> Error {
    let name = datatype.predefined().map(Predefined::name).or(datatype.as_pair().map(Pair::name));
    let (name, remedy) = name.map_or(
        ("a derived datatype", "use a predefined type, or an operation of your own"),
        |name| (name, "use an operation defined for it"),
    );
    error!(Op, "{} cannot reduce {name}: {remedy}", op.name())
}
