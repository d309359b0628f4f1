//! The attributes of one communicator, datatype or window, and MPI's rules for deleting and copying them.
//!
//! A face chooses the types of keys and values, and passes the program's callbacks as closures. No lock is held
//! while a callback runs, so a callback may make any call, even on the same object.

use std::collections::{BTreeMap, BTreeSet};

use parking_lot::Mutex;

/// Values of type `V` under keys of type `K`. Dropping the attributes runs no callback.
pub struct Attributes<K, V>(Mutex<List<K, V>>);

/// Each attribute has a serial number, which records the order in which they were set.
struct List<K, V> {
    by_serial: BTreeMap<u64, Attribute<K, V>>,
    /// A key has several serials only while all but one are being deleted.
    by_key: BTreeSet<(K, u64)>,
    next_serial: u64,
}

struct Attribute<K, V> {
    key: K,
    value: V,
    /// The delete callback is running, and must not be run a second time.
    is_being_deleted: bool,
}

impl<K, V> Default for Attributes<K, V> {
    fn default() -> Self {
        Self(Mutex::new(List {
            by_serial: BTreeMap::new(),
            by_key: BTreeSet::new(),
            next_serial: 0,
        }))
    }
}

impl<K: Copy + Ord, V: Clone> Attributes<K, V> {
    /// The value under `key`. A value stays visible while its delete callback runs.
    pub fn get(&self, key: K) -> Option<V> {
        self.0.lock().under(key).next_back().map(|(_, attribute)| attribute.value.clone())
    }

    /// Sets the value under `key`, after deleting the old value as [`delete`](Self::delete) does.
    pub fn set<E>(
        &self,
        key: K,
        value: V,
        on_delete: impl Fn(&V) -> Result<(), E>,
    ) -> Result<(), E> {
        // While the old value's callback runs, another thread may set a new value.
        loop {
            self.delete(key, &on_delete)?;
            let mut list = self.0.lock();
            if list.live_serial(key).is_none() {
                list.push(key, value);
                return Ok(());
            }
        }
    }

    /// Sets the value under a `key` that has no delete callback, and returns the old value.
    pub fn replace(&self, key: K, value: V) -> Option<V> {
        let mut list = self.0.lock();
        let old = list.live_serial(key).and_then(|serial| list.remove(key, serial));
        list.push(key, value);
        old
    }

    /// Runs `on_delete` on the value under `key`, if there is one, and removes it. If the callback fails, the
    /// value stays.
    pub fn delete<E>(&self, key: K, on_delete: impl Fn(&V) -> Result<(), E>) -> Result<(), E> {
        let mut list = self.0.lock();
        let Some(serial) = list.live_serial(key) else { return Ok(()) };
        let value = list.mark(serial, true).clone();
        drop(list);

        let outcome = on_delete(&value);
        let mut list = self.0.lock();
        list.mark(serial, false);
        let removed = outcome.is_ok().then(|| list.remove(key, serial));
        // A value's destructor is the face's code, so it too runs outside the lock.
        drop((list, removed));
        outcome
    }

    /// Deletes every attribute, the newest first. Stops at the first callback that fails.
    pub fn delete_all<E>(&self, on_delete: impl Fn(&V) -> Result<(), E>) -> Result<(), E> {
        let newest =
            || self.0.lock().by_serial.values().rfind(|it| !it.is_being_deleted).map(|it| it.key);
        std::iter::from_fn(newest).try_for_each(|key| self.delete(key, &on_delete))
    }

    /// Gives `duplicate` the values that `on_copy` returns, the oldest first. Stops at the first callback that
    /// fails, and leaves `duplicate` with the earlier copies.
    pub fn copy_to<E>(
        &self,
        duplicate: &Self,
        on_copy: impl Fn(V) -> Result<Option<V>, E>,
    ) -> Result<(), E> {
        let all =
            Vec::from_iter(self.0.lock().by_serial.values().map(|it| (it.key, it.value.clone())));
        for (key, value) in all {
            if let Some(copy) = on_copy(value)? {
                duplicate.0.lock().push(key, copy);
            }
        }
        Ok(())
    }
}

impl<K: Copy + Ord, V> List<K, V> {
    fn push(&mut self, key: K, value: V) {
        self.by_key.insert((key, self.next_serial));
        self.by_serial.insert(self.next_serial, Attribute { key, value, is_being_deleted: false });
        self.next_serial += 1;
    }

    fn remove(&mut self, key: K, serial: u64) -> Option<V> {
        self.by_key.remove(&(key, serial));
        self.by_serial.remove(&serial).map(|attribute| attribute.value)
    }

    fn mark(&mut self, serial: u64, is_being_deleted: bool) -> &V {
        let attribute =
            self.by_serial.get_mut(&serial).expect("only its deleter removes an attribute");
        attribute.is_being_deleted = is_being_deleted;
        &attribute.value
    }

    /// The attributes that have `key`, oldest first, with their serials.
    fn under(&self, key: K) -> impl DoubleEndedIterator<Item = (u64, &Attribute<K, V>)> {
        let serials = self.by_key.range((key, 0)..=(key, u64::MAX));
        serials.map(|&(_, serial)| (serial, &self.by_serial[&serial]))
    }

    /// The serial of the attribute under `key` that is not being deleted.
    fn live_serial(&self, key: K) -> Option<u64> {
        self.under(key).find(|(_, it)| !it.is_being_deleted).map(|(serial, _)| serial)
    }
}
