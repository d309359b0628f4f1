//! The key exchange between the hosts' PMI servers, as one node of the tree sees it. It does no I/O.
//!
//! What weft's ranks put stays on their host. A lookup goes up the tree and then down to that host, and each
//! node on the way keeps the answer. PMI-1 itself does not say who put a key, so what other MPIs put goes up to
//! the launcher and down to every host.

use std::collections::{HashMap, HashSet};

use serde::{Deserialize, Serialize};

/// A cache that has grown to this size is emptied.
const MAX_CACHE_BYTES: usize = 16 << 20;

/// A message between the servers.
#[derive(Clone, Debug, PartialEq, Eq, Serialize, Deserialize)]
pub(crate) enum PmiUpdate {
    /// Pairs for all hosts.
    Put(Vec<(String, String)>),
    /// Upward: all ranks of the subtree are in the barrier. Downward: all ranks of the job are.
    Arrived,
    Departed(u32),
    Lookup(HostKey),
    Answer(HostKey, Option<String>),
}

/// A key, and the host that keeps its value.
#[derive(Clone, Debug, PartialEq, Eq, Hash, Serialize, Deserialize)]
pub(crate) struct HostKey {
    pub host: u32,
    pub key: String,
}

#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub(crate) enum Destination {
    Parent,
    Child(usize),
    Children,
}

/// The values that have been fetched from other hosts, and who waits for those that are being fetched.
pub(crate) struct Lookups<Asker> {
    cache: HashMap<HostKey, String>,
    cache_bytes: usize,
    askers: HashMap<HostKey, Vec<Asker>>,
}

impl<Asker> Lookups<Asker> {
    pub fn new() -> Self {
        Self { cache: HashMap::new(), cache_bytes: 0, askers: HashMap::new() }
    }

    pub fn cached(&self, key: &HostKey) -> Option<&String> {
        self.cache.get(key)
    }

    /// Has `asker` wait for `key`. Returns whether it is the first, so that the lookup must be sent on.
    pub fn wait(&mut self, key: &HostKey, asker: Asker) -> bool {
        let is_first = !self.askers.contains_key(key);
        self.askers.entry(key.clone()).or_default().push(asker);
        is_first
    }

    /// Returns whether `asker` was waiting. Its lookup stays open, and the answer will be kept.
    pub fn stop_waiting(&mut self, asker: &Asker) -> bool
    where
        Asker: PartialEq,
    {
        self.askers.values_mut().any(|askers| askers.extract_if(.., |it| it == asker).count() > 0)
    }

    /// Keeps an answer, and returns those who wait for it.
    pub fn answer(&mut self, key: &HostKey, value: Option<&String>) -> Vec<Asker> {
        if self.cache_bytes > MAX_CACHE_BYTES {
            self.clear_cache();
        }
        if let Some(value) = value {
            self.cache_bytes += size_of::<(HostKey, String)>() + key.key.len() + value.len();
            self.cache.insert(key.clone(), value.clone());
        }
        self.askers.remove(key).unwrap_or_default()
    }

    /// This is due at the end of each barrier, since a script's next program puts the same keys again.
    pub fn clear_cache(&mut self) {
        (self.cache, self.cache_bytes) = Default::default();
    }
}

pub(crate) struct PmiRelay {
    children: usize,
    is_root: bool,
    arrivals: usize,
    has_departures: bool,
    lookups: Lookups<Destination>,
    /// The child that each open lookup was sent to, if it went down.
    asked: HashMap<HostKey, usize>,
    /// The children that have finished with no value to keep.
    keyless: HashSet<usize>,
    updates: Vec<(Destination, PmiUpdate)>,
}

impl PmiRelay {
    pub fn new(children: usize, is_root: bool) -> Self {
        let (arrivals, has_departures, asked, keyless, updates) = Default::default();
        Self {
            children,
            is_root,
            arrivals,
            has_departures,
            lookups: Lookups::new(),
            asked,
            keyless,
            updates,
        }
    }

    /// `child_of_host` has the hosts below this node.
    pub fn accept_from_child(
        &mut self,
        child: usize,
        update: PmiUpdate,
        child_of_host: &HashMap<u32, usize>,
    ) {
        let is_for_all = match update {
            PmiUpdate::Lookup(key) => {
                return self.look_up(key, Destination::Child(child), child_of_host);
            }
            PmiUpdate::Answer(key, value) => return self.answer(&key, value.as_ref()),
            PmiUpdate::Put(_) => true,
            PmiUpdate::Arrived => {
                self.arrivals = (self.arrivals + 1) % self.children;
                self.arrivals == 0
            }
            PmiUpdate::Departed(_) => !std::mem::replace(&mut self.has_departures, true),
        };
        if is_for_all && self.is_root {
            self.accept_from_parent(update, child_of_host);
        } else if is_for_all {
            self.updates.push((Destination::Parent, update));
        }
    }

    pub fn accept_from_parent(&mut self, update: PmiUpdate, child_of_host: &HashMap<u32, usize>) {
        match update {
            PmiUpdate::Lookup(key) => return self.look_up(key, Destination::Parent, child_of_host),
            PmiUpdate::Answer(key, value) => return self.answer(&key, value.as_ref()),
            PmiUpdate::Arrived => self.lookups.clear_cache(),
            PmiUpdate::Put(_) | PmiUpdate::Departed(_) => {}
        }
        self.updates.push((Destination::Children, update));
    }

    /// Takes note that `child` has no value and will answer no lookup.
    pub fn note_keyless(&mut self, child: usize) {
        self.keyless.insert(child);
        let open = Vec::from_iter(self.asked.extract_if(|_, asked| *asked == child));
        open.iter().for_each(|(key, _)| self.answer(key, None));
    }

    /// The updates that are now to be sent.
    pub fn take_updates(&mut self) -> Vec<(Destination, PmiUpdate)> {
        std::mem::take(&mut self.updates)
    }

    fn look_up(&mut self, key: HostKey, asker: Destination, child_of_host: &HashMap<u32, usize>) {
        if let Some(value) = self.lookups.cached(&key).cloned() {
            self.updates.push((asker, PmiUpdate::Answer(key, Some(value))));
        } else if self.lookups.wait(&key, asker) {
            match child_of_host.get(&key.host) {
                Some(&child) if !self.keyless.contains(&child) => {
                    self.asked.insert(key.clone(), child);
                    self.updates.push((Destination::Child(child), PmiUpdate::Lookup(key)));
                }
                None if !self.is_root => {
                    self.updates.push((Destination::Parent, PmiUpdate::Lookup(key)))
                }
                _ => self.answer(&key, None),
            }
        }
    }

    fn answer(&mut self, key: &HostKey, value: Option<&String>) {
        self.asked.remove(key);
        for asker in self.lookups.answer(key, value) {
            self.updates.push((asker, PmiUpdate::Answer(key.clone(), value.cloned())));
        }
    }
}

#[cfg(test)]
mod tests {
    use super::Destination::{Child, Children, Parent};
    use super::PmiUpdate::{Answer, Arrived, Departed, Lookup, Put};
    use super::*;

    fn key(host: u32) -> HostKey {
        HostKey { host, key: "k".into() }
    }

    /// Host 0 is below child 0, and host 1 below child 1.
    fn give(
        relay: &mut PmiRelay,
        from: Destination,
        update: PmiUpdate,
    ) -> Vec<(Destination, PmiUpdate)> {
        let hosts = HashMap::from([(0, 0), (1, 1)]);
        match from {
            Child(child) => relay.accept_from_child(child, update, &hosts),
            _ => relay.accept_from_parent(update, &hosts),
        }
        relay.take_updates()
    }

    #[test]
    fn every_put_the_last_arrival_and_the_first_departure_are_passed_on() {
        for (is_root, next) in [(true, Children), (false, Parent)] {
            let relay = &mut PmiRelay::new(2, is_root);
            let updates = [Put(vec![]), Arrived, Arrived, Arrived, Departed(1), Departed(0)];
            let passed = updates.into_iter().flat_map(|update| give(relay, Child(0), update));
            assert_eq!(
                Vec::from_iter(passed),
                [Put(vec![]), Arrived, Departed(1)].map(|it| (next, it))
            );
        }
    }

    #[test]
    fn value_is_fetched_once_between_two_barriers() {
        let (relay, answer) = (&mut PmiRelay::new(2, false), Answer(key(7), Some("v".into())));
        assert_eq!(give(relay, Child(0), Lookup(key(7))), [(Parent, Lookup(key(7)))]);
        assert_eq!(give(relay, Child(1), Lookup(key(7))), []);
        assert_eq!(
            give(relay, Parent, answer.clone()),
            [0, 1].map(|it| (Child(it), answer.clone()))
        );
        assert_eq!(give(relay, Child(1), Lookup(key(7))), [(Child(1), answer)]);
        give(relay, Parent, Arrived);
        assert_eq!(give(relay, Child(1), Lookup(key(7))), [(Parent, Lookup(key(7)))]);
    }

    #[test]
    fn lookup_that_no_host_will_answer_finds_nothing() {
        let relay = &mut PmiRelay::new(2, true);
        assert_eq!(give(relay, Child(0), Lookup(key(7))), [(Child(0), Answer(key(7), None))]);
        assert_eq!(give(relay, Child(0), Lookup(key(1))), [(Child(1), Lookup(key(1)))]);
        relay.note_keyless(1);
        assert_eq!(relay.take_updates(), [(Child(0), Answer(key(1), None))]);
        assert_eq!(give(relay, Child(0), Lookup(key(1))), [(Child(0), Answer(key(1), None))]);
    }
}
