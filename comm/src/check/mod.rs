//! What `WEFT_CHECK` adds: ranks compare their collective calls, messages carry their signatures, and
//! none may be left at the end.

mod hearing;
mod messages;
mod part;
mod terms;
mod verdict;

pub(crate) use self::hearing::Hearing;
pub use self::part::Collective;
pub(crate) use self::terms::Terms;
