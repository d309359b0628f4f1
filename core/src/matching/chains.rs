//! The hash table under both queues. For each envelope it has the ends of a first-in, first-out chain of entries.

use crate::Envelope;

const MIN_SLOTS: usize = 64;

/// Names an entry for as long as the entry is in its queue.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub struct Ticket(pub(super) u32);

impl Ticket {
    pub(super) const NONE: Self = Self(u32::MAX);

    #[inline]
    pub(super) fn index(self) -> usize {
        self.0 as usize
    }
}

#[derive(Clone, Copy)]
pub struct Chain {
    key: Key,
    pub first: Ticket,
    /// Meaningless while `first` is none.
    pub last: Ticket,
}

/// A table with double hashing, at most half full. A lookup is one multiplication and one load,
/// which is a fraction of a general table's delay.
///
/// A chain that empties is left in place, since programs use the same envelopes again and again.
/// Empty chains are dropped when the table is rebuilt.
pub struct Chains {
    /// Their number is a power of two.
    slots: Vec<Chain>,
    /// How many more chains fit.
    room: usize,
}

/// An envelope as two words.
#[derive(Clone, Copy, PartialEq, Eq)]
struct Key(u64, u64);

impl Key {
    /// No message or receive has a tag below `ANY_TAG`.
    const VACANT: Self = Self(0, 1 << 63);

    #[inline(always)]
    fn of(Envelope { context, source, tag }: Envelope) -> Self {
        Self(context, u64::from(source) | u64::from(tag as u32) << 32)
    }

    /// Where a search starts. Neighbouring tags get neighbouring slots, which the CPU prefetches.
    #[inline(always)]
    fn home(self) -> usize {
        let (source, tag) = (self.1 as u32, self.1 >> 32);
        (mix(self.0 ^ u64::from(source) << 16) + tag) as usize
    }

    /// How far a search jumps. It is odd, so it reaches every slot.
    fn stride(self) -> usize {
        mix(mix(self.0) ^ self.1 ^ self.1 >> 32) as usize | 1
    }
}

/// 32 bits that depend on all of `word`.
#[inline(always)]
fn mix(word: u64) -> u64 {
    word.wrapping_mul(0x9e37_79b9_7f4a_7c15) >> 32
}

impl Default for Chains {
    fn default() -> Self {
        Self::with_slots(MIN_SLOTS)
    }
}

impl Chains {
    fn with_slots(slots: usize) -> Self {
        let vacant = Chain { key: Key::VACANT, first: Ticket::NONE, last: Ticket::NONE };
        Self { slots: vec![vacant; slots], room: slots / 2 }
    }

    /// The chain of `envelope`. If it never had one, the chain is empty and must stay so.
    #[inline(always)]
    pub fn get(&mut self, envelope: Envelope) -> &mut Chain {
        self.get_or(Key::of(envelope), Self::search)
    }

    /// The chain of `key` if it is in its home slot, and otherwise the one that `elsewhere` gives.
    #[inline(always)]
    fn get_or(
        &mut self,
        key: Key,
        elsewhere: impl FnOnce(&mut Self, Key) -> &mut Chain,
    ) -> &mut Chain {
        let home = key.home() & (self.slots.len() - 1);
        if self.slots[home].key == key { &mut self.slots[home] } else { elsewhere(self, key) }
    }

    #[inline(never)]
    fn search(&mut self, key: Key) -> &mut Chain {
        let slot = self.slot_of(key);
        &mut self.slots[slot]
    }

    #[inline(never)]
    fn search_or_add(&mut self, key: Key) -> &mut Chain {
        let mut slot = self.slot_of(key);
        if self.slots[slot].key != key {
            slot = self.add(Chain { key, first: Ticket::NONE, last: Ticket::NONE });
        }
        &mut self.slots[slot]
    }

    /// The first entry under `envelope`.
    #[inline(always)]
    pub fn first(&self, envelope: Envelope) -> Option<Ticket> {
        let first = self.slots[self.slot_of(Key::of(envelope))].first;
        (first != Ticket::NONE).then_some(first)
    }

    /// Makes `ticket` the last under `envelope`. Returns the entry before it, to be linked to it.
    #[inline(always)]
    pub fn append(&mut self, envelope: Envelope, ticket: Ticket) -> Ticket {
        let chain = self.get_or(Key::of(envelope), Self::search_or_add);
        let before = std::mem::replace(&mut chain.last, ticket);
        if chain.first == Ticket::NONE {
            chain.first = ticket;
            return Ticket::NONE;
        }
        before
    }

    /// The slot that has `key`, or else the vacant one where it belongs.
    #[inline(always)]
    fn slot_of(&self, key: Key) -> usize {
        let home = key.home() & (self.slots.len() - 1);
        if self.slots[home].key == key { home } else { self.search_from(home, key) }
    }

    #[inline(never)]
    fn search_from(&self, mut slot: usize, key: Key) -> usize {
        while self.slots[slot].key != key && self.slots[slot].key.1 != Key::VACANT.1 {
            slot = (slot + key.stride()) & (self.slots.len() - 1);
        }
        slot
    }

    /// Returns the slot of the new `chain`.
    fn add(&mut self, chain: Chain) -> usize {
        if self.room == 0 {
            self.rebuild();
        }
        self.room -= 1;
        let slot = self.slot_of(chain.key);
        self.slots[slot] = chain;
        slot
    }

    /// Leaves room for as many chains again as are in use, so a past peak does not keep it large.
    #[cold]
    fn rebuild(&mut self) {
        let mut chains = std::mem::take(&mut self.slots);
        chains.retain(|chain| chain.first != Ticket::NONE);
        *self = Self::with_slots((4 * chains.len()).next_power_of_two().max(MIN_SLOTS));
        chains.into_iter().for_each(|chain| _ = self.add(chain));
    }
}
