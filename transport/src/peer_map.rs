//! A map from peers to values. Its memory follows the peers in it, and not how high their ids are.
//!
//! It is a hash table with linear probing. A general one takes several times the instructions for a lookup, and
//! each send and receive makes one.

use crate::PeerId;

/// 2³² over the golden ratio. Multiplying by it spreads evenly spaced ids evenly.
const SPREAD: u32 = 0x9e37_79b9;
const LEAST_HOMES_PER_PEER: usize = 4;

/// Values by [`PeerId`].
pub struct PeerMap<T> {
    /// A peer is in its home slot or a later one, with no empty slot in between. Probing does not wrap, so there
    /// may be more slots than homes.
    slots: Vec<Option<Box<(PeerId, T)>>>,
    homes: usize,
    /// The peers that have values, in rising order.
    peers: Vec<PeerId>,
}

impl<T> Default for PeerMap<T> {
    fn default() -> Self {
        Self { slots: Vec::new(), homes: 0, peers: Vec::new() }
    }
}

impl<T> PeerMap<T> {
    /// The value for `peer`, if it has one.
    #[inline(always)]
    pub fn get(&self, peer: PeerId) -> Option<&T> {
        self.slots[self.find(peer)?].as_deref().map(|(_, value)| value)
    }

    /// The value for `peer`, if it has one.
    #[inline(always)]
    pub fn get_mut(&mut self, peer: PeerId) -> Option<&mut T> {
        let at = self.find(peer)?;
        self.slots[at].as_deref_mut().map(|(_, value)| value)
    }

    /// The value for `peer`, made by `make` if it has none.
    #[inline(always)]
    pub fn get_or_insert_with(&mut self, peer: PeerId, make: impl FnOnce() -> T) -> &mut T {
        match self.find(peer) {
            Some(at) => &mut self.slots[at].as_deref_mut().expect("the peer is there").1,
            None => self.insert(peer, make),
        }
    }

    /// Drops the value for `peer`.
    pub fn remove(&mut self, peer: PeerId) {
        let Some(mut at) = self.find(peer) else { return };
        self.slots[at] = None;
        self.peers.retain(|&it| it != peer);
        // The empty slot must hide none of the entries after it.
        while let Some(entry) = self.slots.get_mut(at + 1).and_then(Option::take) {
            self.place(entry);
            at += 1;
        }
    }

    /// The peers that have values, in rising order.
    pub fn peers(&self) -> impl Iterator<Item = PeerId> {
        self.peers.iter().copied()
    }

    #[inline(always)]
    fn home(&self, peer: PeerId) -> usize {
        ((u64::from(peer.wrapping_mul(SPREAD)) * self.homes as u64) >> u32::BITS) as usize
    }

    #[inline(always)]
    fn find(&self, peer: PeerId) -> Option<usize> {
        let mut at = self.home(peer);
        while self.slots.get(at)?.as_ref()?.0 != peer {
            std::hint::cold_path();
            at += 1;
        }
        Some(at)
    }

    #[cold]
    fn insert(&mut self, peer: PeerId, make: impl FnOnce() -> T) -> &mut T {
        let entry = Box::new((peer, make()));
        self.peers.insert(self.peers.partition_point(|&it| it < peer), peer);
        if self.homes < LEAST_HOMES_PER_PEER * self.peers.len() {
            self.homes = 2 * LEAST_HOMES_PER_PEER * self.peers.len();
            let empty = std::iter::repeat_with(|| None).take(self.homes).collect();
            for entry in std::mem::replace(&mut self.slots, empty).into_iter().flatten() {
                self.place(entry);
            }
        }
        self.place(entry)
    }

    fn place(&mut self, entry: Box<(PeerId, T)>) -> &mut T {
        let home = self.home(entry.0);
        let at = home + self.slots[home..].iter().take_while(|it| it.is_some()).count();
        if at == self.slots.len() {
            self.slots.push(None);
        }
        &mut self.slots[at].insert(entry).1
    }
}

#[cfg(test)]
mod tests {
    use std::collections::BTreeMap;

    use super::*;

    #[test]
    fn it_answers_as_a_tree_does() {
        for seed in 0..200 {
            let mut random = fastrand::Rng::with_seed(seed);
            let ids = Vec::from_iter((0..=seed % 40).map(|_| random.u32(..)));
            let (mut map, mut tree) = (PeerMap::default(), BTreeMap::new());
            for step in 0..100 {
                let peer = ids[random.usize(..ids.len())];
                if random.u8(..3) == 0 {
                    map.remove(peer);
                    tree.remove(&peer);
                } else {
                    assert_eq!(
                        map.get_or_insert_with(peer, || step),
                        tree.entry(peer).or_insert(step)
                    );
                }
                assert!(ids.iter().all(|&it| map.get(it) == tree.get(&it)), "seed {seed}");
                assert!(map.peers().eq(tree.keys().copied()));
            }
        }
    }
}
