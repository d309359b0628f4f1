//! The processes of a communicator in one order, and their neighbours among those that live.

use rangemap::RangeSet;
use weft_core::{Members, PeerId};

use crate::registry::CommEntry;

/// How many children a process has in an agreement, while none has died.
const WIDTH: u32 = 4;

/// The processes of both groups. A process's *index* is its place among them, and is the same for all.
#[derive(Clone)]
pub struct Participants {
    first: Members,
    second: Option<Members>,
    pub own: u32,
}

/// What one process knows of who lives.
pub struct Tree<'a> {
    pub len: u32,
    pub own: u32,
    pub dead: &'a RangeSet<u32>,
}

impl Participants {
    pub fn of(entry: &CommEntry, own: PeerId) -> Self {
        let (first, second) = match entry.remote.clone() {
            Some(remote) if !entry.goes_first => (remote, Some(entry.members.clone())),
            remote => (entry.members.clone(), remote),
        };
        let all = Self { first, second, own: 0 };
        Self { own: all.index_of(own).expect("a process is in its group"), ..all }
    }

    pub fn len(&self) -> u32 {
        self.first.len() + self.second.as_ref().map_or(0, Members::len)
    }

    pub fn peer(&self, index: u32) -> Option<PeerId> {
        self.first.get(index).or_else(|| self.second.as_ref()?.get(index - self.first.len()))
    }

    pub fn index_of(&self, peer: PeerId) -> Option<u32> {
        let in_second = || Some(self.first.len() + self.second.as_ref()?.rank_of(peer)?);
        self.first.rank_of(peer).or_else(in_second)
    }
}

impl Tree<'_> {
    /// The first living process from `index` on. It is `len` if there is none.
    fn living_from(&self, index: u32) -> u32 {
        self.dead.get(&index).map_or(index, |run| run.end)
    }

    /// The nearest living ancestor, or else the root, which is the first living process.
    pub fn parent(&self) -> Option<u32> {
        let above = |index: &u32| Some(index.checked_sub(1)? / WIDTH);
        let mut ancestors = std::iter::successors(above(&self.own), above);
        let root = Some(self.living_from(0)).filter(|&root| root != self.own);
        ancestors.find(|it| !self.dead.contains(it)).or(root)
    }

    /// The processes whose parent this one is.
    pub fn children(&self) -> Vec<u32> {
        let top = if self.parent().is_some() { self.own } else { 0 };
        let (mut children, mut left) = (Vec::new(), vec![top]);
        while let Some(index) = left.pop() {
            if index == self.own || self.dead.contains(&index) {
                let first = index.saturating_mul(WIDTH).saturating_add(1);
                left.extend(first..self.len.min(first.saturating_add(WIDTH)));
            } else {
                children.push(index);
            }
        }
        children
    }

    /// The first living process at each distance that is a power of two. News that each process passes on to these
    /// reaches all in logarithmic steps, and round the ring whoever dies.
    pub fn followers(&self) -> impl Iterator<Item = u32> {
        let distances = std::iter::successors(Some(1_u32), |it| it.checked_mul(2));
        let living = |distance| match self.living_from((self.own + distance) % self.len) {
            found if found < self.len => found,
            _ => self.living_from(0),
        };
        distances.take_while(|&it| it < self.len).map(living).filter(|&it| it != self.own)
    }
}
