//! Collectives through memory that the ranks of a host share.
//!
//! A rank *posts* data, any rank may *fetch* it, and each rank *releases* the posts that it has no more need of.
//! Every flag has one writer, and short data lies in its flag's cache line.
//!
//! | File | Job |
//! | --- | --- |
//! | `stream` | A sequence of calls that use one segment, and the order among them |
//! | `setup` | How the ranks agree to have a segment |
//! | `segment` | The layout of the memory |
//! | `state` | What a rank keeps between calls |
//! | `channel` | Posting, fetching and releasing |
//! | `at_once` | The same for one short post, with no wait |
//! | `wait` | Waiting for another rank's flag |
//! | `ring` | Where a rank puts its long posts |
//! | `levels` | The groups of ranks that share a cache, a NUMA node or a package |
//! | `slices` | How a reduction's data is divided |
//! | `reduction` | Reduce, allreduce and reduce-scatter, which differ only in who gets what |
//! | `reduction_by_messages` | The same sums, for a call that has no segment |

pub(crate) mod at_once;
mod channel;
mod levels;
mod reduction;
mod reduction_by_messages;
mod ring;
mod segment;
mod setup;
mod slices;
mod state;
mod stream;
mod wait;

pub(crate) use self::channel::{Channel, Step};
pub(crate) use self::levels::Levels;
pub(crate) use self::reduction::{Recipients, reduce};
pub use self::setup::SegmentBudget;
pub use self::stream::{Stream, Turn};
