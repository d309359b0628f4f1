//! The ends of a chain of entries, for each envelope.

use hashbrown::HashTable;

use super::Ticket;
use crate::Envelope;

/// Below this the table is not worth sweeping.
const MIN_SWEEP_LEN: usize = 64;

pub struct Chain {
    envelope: Envelope,
    pub first: Ticket,
    /// Meaningless while `first` is none.
    pub last: Ticket,
}

/// A chain that empties is left in place, since programs use the same envelopes again and again.
/// Empty chains are swept out when the table has doubled.
#[derive(Default)]
pub struct Chains {
    table: HashTable<Chain>,
    sweep_at_len: usize,
}

impl Chains {
    #[inline(always)]
    pub fn get(&mut self, envelope: Envelope) -> Option<&mut Chain> {
        self.table.find_mut(hash(envelope), |chain| chain.envelope == envelope)
    }

    /// The first entry under `envelope`.
    #[inline(always)]
    pub fn first(&self, envelope: Envelope) -> Option<Ticket> {
        let chain = self.table.find(hash(envelope), |chain| chain.envelope == envelope)?;
        (chain.first != Ticket::NONE).then_some(chain.first)
    }

    /// Makes `ticket` the last under `envelope`. Returns the entry before it, to be linked to it.
    #[inline(always)]
    pub fn append(&mut self, envelope: Envelope, ticket: Ticket) -> Ticket {
        let Some(chain) = self.get(envelope) else {
            self.add(Chain { envelope, first: ticket, last: ticket });
            return Ticket::NONE;
        };
        let before = std::mem::replace(&mut chain.last, ticket);
        if chain.first == Ticket::NONE {
            chain.first = ticket;
            return Ticket::NONE;
        }
        before
    }

    #[inline(never)]
    fn add(&mut self, chain: Chain) {
        if self.table.len() >= self.sweep_at_len {
            self.table.retain(|chain| chain.first != Ticket::NONE);
            self.sweep_at_len = MIN_SWEEP_LEN.max(2 * self.table.len());
            // A sweep reads the whole table, so a past peak must not leave it large.
            self.table.shrink_to(2 * self.sweep_at_len, |chain| hash(chain.envelope));
        }
        self.table.insert_unique(hash(chain.envelope), chain, |chain| hash(chain.envelope));
    }
}

/// One wide multiplication, folded, mixes all 128 bits into both ends of the result.
#[inline(always)]
fn hash(envelope: Envelope) -> u64 {
    let source_and_tag = u64::from(envelope.source) | u64::from(envelope.tag as u32) << 32;
    let product = u128::from(envelope.context ^ 0x9e37_79b9_7f4a_7c15)
        * u128::from(source_and_tag ^ 0xd1b5_4a32_d192_ed03);
    product as u64 ^ (product >> 64) as u64
}
