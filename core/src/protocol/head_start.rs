//! What a sender has learnt of whether a peer has use for head starts.

/// After so many are wasted in a row, only one message in `RETRY_EVERY` has one.
const WASTE_TOLERATED: u32 = 2;
const RETRY_EVERY: u32 = 16;

#[derive(Default)]
pub struct HeadStarts {
    /// Bit `n` invites messages of 2^`n` bytes, or up to twice that.
    invitations: u64,
    /// How many messages could have had one since the peer last kept one.
    since_kept: u32,
}

impl HeadStarts {
    pub fn is_invited(&self, len: usize) -> bool {
        self.invitations & bit_for(len) != 0
    }

    /// Decides for a message that could have one.
    pub fn grant(&mut self) -> bool {
        self.since_kept = self.since_kept.wrapping_add(1);
        self.since_kept <= WASTE_TOLERATED || self.since_kept.is_multiple_of(RETRY_EVERY)
    }

    /// The peer has asked for a message of `len` bytes in fragments.
    pub fn hear_answer(&mut self, len: usize, keeps_early: bool, invites: bool) {
        self.invitations &= !bit_for(len);
        if invites {
            self.invitations |= bit_for(len);
        }
        if keeps_early {
            self.since_kept = 0;
        }
    }
}

fn bit_for(len: usize) -> u64 {
    len.checked_ilog2().map_or(0, |log2| 1 << log2)
}
