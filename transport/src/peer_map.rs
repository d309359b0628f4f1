//! A map from peers to values. A lookup costs two loads, and pages are allocated only for the peers in the
//! map.

use crate::PeerId;

const PAGE_PEERS: usize = 64;

type Page<T> = [Option<Box<T>>; PAGE_PEERS];

/// Values by [`PeerId`].
pub struct PeerMap<T> {
    pages: Vec<Option<Box<Page<T>>>>,
}

impl<T> Default for PeerMap<T> {
    fn default() -> Self {
        Self { pages: Vec::new() }
    }
}

impl<T> PeerMap<T> {
    /// The value for `peer`, if it has one.
    #[inline]
    pub fn get(&self, peer: PeerId) -> Option<&T> {
        let peer = peer as usize;
        self.pages.get(peer / PAGE_PEERS)?.as_ref()?[peer % PAGE_PEERS].as_deref()
    }

    /// The value for `peer`, if it has one.
    #[inline]
    pub fn get_mut(&mut self, peer: PeerId) -> Option<&mut T> {
        let peer = peer as usize;
        self.pages.get_mut(peer / PAGE_PEERS)?.as_mut()?[peer % PAGE_PEERS].as_deref_mut()
    }

    /// The value for `peer`, made by `make` if it has none.
    #[inline(always)]
    pub fn get_or_insert_with(&mut self, peer: PeerId, make: impl FnOnce() -> T) -> &mut T {
        if self.get(peer).is_none() {
            self.insert(peer, make);
        }
        self.get_mut(peer).expect("the peer has a value")
    }

    #[cold]
    fn insert(&mut self, peer: PeerId, make: impl FnOnce() -> T) {
        let (page, slot) = (peer as usize / PAGE_PEERS, peer as usize % PAGE_PEERS);
        if page >= self.pages.len() {
            self.pages.resize_with(page + 1, || None);
        }
        let page = self.pages[page].get_or_insert_with(|| Box::new([const { None }; PAGE_PEERS]));
        page[slot] = Some(Box::new(make()));
    }

    /// Drops the value for `peer`.
    pub fn remove(&mut self, peer: PeerId) {
        let Some(page) = self.pages.get_mut(peer as usize / PAGE_PEERS) else { return };
        page.iter_mut().for_each(|page| page[peer as usize % PAGE_PEERS] = None);
        page.take_if(|page| page.iter().all(Option::is_none));
    }

    /// The peers that have values, in rising order.
    pub fn peers(&self) -> impl Iterator<Item = PeerId> {
        let pages = self.pages.iter().enumerate().filter(|(_, page)| page.is_some());
        pages
            .flat_map(|(page, _)| page * PAGE_PEERS..(page + 1) * PAGE_PEERS)
            .map(|peer| peer as PeerId)
            .filter(|&peer| self.get(peer).is_some())
    }
}
