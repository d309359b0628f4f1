//! The four envelopes that a message matches: its own, and the three with wildcards.

use crate::{ANY_SOURCE, ANY_TAG, Envelope};

/// Which wildcards an envelope holds: bit 0 for the source, bit 1 for the tag.
pub type Pattern = usize;

pub const EXACT: Pattern = 0;
pub const PATTERNS: usize = 4;

#[inline]
pub fn pattern_of(envelope: Envelope) -> Pattern {
    usize::from(envelope.source == ANY_SOURCE) | usize::from(envelope.tag == ANY_TAG) << 1
}

/// The envelope of the given pattern that a message's `envelope` matches.
#[inline]
pub fn with_pattern(envelope: Envelope, pattern: Pattern) -> Envelope {
    Envelope {
        context: envelope.context,
        source: if pattern & 1 == 0 { envelope.source } else { ANY_SOURCE },
        tag: if pattern & 2 == 0 { envelope.tag } else { ANY_TAG },
    }
}

impl Envelope {
    #[inline(always)]
    pub(crate) fn has_wildcard(self) -> bool {
        self.source == ANY_SOURCE || self.tag == ANY_TAG
    }

    /// Whether a receive with this envelope matches a `message`.
    #[inline(always)]
    pub(super) fn matches(self, message: Self) -> bool {
        self.context == message.context
            && (self.source == message.source || self.source == ANY_SOURCE)
            && (self.tag == message.tag || self.tag == ANY_TAG)
    }
}
