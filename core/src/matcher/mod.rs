//! Pairs messages with receives in MPI's order, at a cost that does not grow with either queue.
//!
//! Both sides keep one first-in, first-out chain for each envelope, in a hash table. A message can
//! match four envelopes: its own, and the three with wildcards in them.

mod chains;
mod posted;
mod unexpected;

pub use posted::Posted;
pub use unexpected::{Removed, Unexpected};

use crate::{ANY_SOURCE, ANY_TAG, Envelope};

/// Names an entry for as long as it is in its queue.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub struct Ticket(u32);

impl Ticket {
    const NONE: Self = Self(u32::MAX);

    #[inline]
    fn index(self) -> usize {
        self.0 as usize
    }
}

/// Which wildcards an envelope holds: bit 0 for the source, bit 1 for the tag.
type Shape = usize;

const EXACT: Shape = 0;
const SHAPES: usize = 4;

#[inline]
fn shape_of(envelope: Envelope) -> Shape {
    usize::from(envelope.source == ANY_SOURCE) | usize::from(envelope.tag == ANY_TAG) << 1
}

/// The envelope of the given shape that a message's `envelope` matches.
#[inline]
fn in_shape(envelope: Envelope, shape: Shape) -> Envelope {
    Envelope {
        context: envelope.context,
        source: if shape & 1 == 0 { envelope.source } else { ANY_SOURCE },
        tag: if shape & 2 == 0 { envelope.tag } else { ANY_TAG },
    }
}
