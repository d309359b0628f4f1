//! What a handle is: the tables that give handles out, and the lookups of predefined handles.

mod guarded;
mod locked;
pub mod numbering;
pub mod predefined;
mod table;

pub use guarded::{Borrowed, Callers, GuardedTable, InGuardedTable};
pub use locked::LockedTable;
pub use table::{HandleKind, HandleTable, Object, SPARE_INDEX};
