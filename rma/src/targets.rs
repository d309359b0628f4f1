//! What an origin knows of the ranks of a window: all about those of its host, and about others only once it
//! has addressed them.

use std::collections::BTreeMap;
use std::sync::atomic::AtomicU8;
use std::sync::{Arc, OnceLock};

use parking_lot::Mutex;
use serde::{Deserialize, Serialize};
use weft_core::{Keys, Rank};
use weft_transport::Key;

use crate::{MappedControl, MappedPart};

/// What an origin knows of one rank's part of a window.
#[derive(Default)]
pub struct Target {
    pub size: PartSize,
    /// Whether `size` was known when the window was made. It always is if the part is mapped.
    pub has_size: bool,
    pub mapped: Option<MappedPart>,
    /// Present if this process maps the target's locks, whether or not it maps its memory.
    pub control: Option<MappedControl>,
    /// It is chosen at the first access that is not a load or a store.
    pub path: OnceLock<Path>,
    /// As `mapped`, if atomic accesses are loads and stores too. Every access then completes at once.
    pub mapped_for_atomics: Option<MappedPart>,
    /// A rank of another host is asked for it by the first access that needs it.
    pub description: OnceLock<Description>,
    /// A [`TargetAccess`](crate::epoch::TargetAccess), for this target alone.
    pub target_access: AtomicU8,
}

/// Which accesses to a target go by its stream.
#[derive(Clone, Copy, PartialEq, Eq)]
pub enum Path {
    /// All.
    Stream,
    /// Those that the network's gets and puts cannot make.
    TransfersFirst,
    /// None.
    Server,
}

/// The size of a part.
#[derive(Clone, Copy, Default, PartialEq, Eq, Serialize, Deserialize)]
pub struct PartSize {
    pub bytes: usize,
    pub unit_bytes: usize,
}

/// What a rank tells an origin about its part.
#[derive(Clone, Serialize, Deserialize)]
pub struct Description {
    pub size: PartSize,
    pub keys: Keys,
    /// The key for the NIC's atomics. It is empty if the window does not use them.
    pub atomic_key: Key,
}

impl Target {
    /// The part's size, if it is known by now.
    pub fn known_size(&self) -> Option<PartSize> {
        let described = || self.description.get().map(|it| it.size);
        self.has_size.then_some(self.size).or_else(described)
    }
}

/// The targets by rank.
pub struct Targets {
    /// Those of this host, for as long as their ranks count up from 0. On one host that is all.
    first: Box<[Target]>,
    /// The others of this host, in the order of their ranks.
    near: Box<[(Rank, Target)]>,
    /// Those of other hosts that have been addressed. None is ever removed.
    far: Mutex<BTreeMap<Rank, Arc<Target>>>,
    /// The size of every part, if they are all alike.
    common_size: Option<PartSize>,
}

impl Targets {
    /// `near` has the targets of this host, in the order of their ranks.
    pub fn new(mut near: Vec<(Rank, Target)>, common_size: Option<PartSize>) -> Self {
        let count = (0..).zip(&near).take_while(|(index, (rank, _))| index == rank).count();
        let first = near.drain(..count).map(|(_, target)| target).collect();
        Self { first, near: near.into(), far: Mutex::default(), common_size }
    }

    /// The target `rank`, if it can be found by its index alone.
    #[inline(always)]
    pub fn by_index(&self, rank: Rank) -> Option<&Target> {
        self.first.get(rank as usize)
    }

    /// The target `rank`, if it is on this host.
    pub fn on_host(&self, rank: Rank) -> Option<&Target> {
        let search = || self.near.binary_search_by_key(&rank, |it| it.0).ok();
        self.by_index(rank).or_else(|| Some(&self.near[search()?].1))
    }

    /// The targets of this host, in the order of their ranks.
    pub fn all_on_host(&self) -> impl Iterator<Item = (Rank, &Target)> {
        (0..).zip(&self.first).chain(self.near.iter().map(|(rank, target)| (*rank, target)))
    }

    /// The ranks whose locks this rank holds.
    pub fn locked(&self) -> Vec<Rank> {
        let far = self.far.lock();
        let all = self.all_on_host().chain(far.iter().map(|(rank, target)| (*rank, &**target)));
        all.filter(|(_, target)| target.is_locked()).map(|(rank, _)| rank).collect()
    }

    /// The target `rank`, which is a rank of the window.
    pub fn get(&self, rank: Rank) -> &Target {
        self.on_host(rank).unwrap_or_else(|| {
            let new = || {
                Arc::new(Target {
                    size: self.common_size.unwrap_or_default(),
                    has_size: self.common_size.is_some(),
                    ..Target::default()
                })
            };
            let target = Arc::as_ptr(self.far.lock().entry(rank).or_insert_with(new));
            // SAFETY: the map keeps the target alive, and in its place, as long as `self` lasts.
            unsafe { &*target }
        })
    }
}
