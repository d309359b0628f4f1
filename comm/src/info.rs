//! Info objects: the keys and values with which a program gives hints.

use std::collections::{BTreeMap, VecDeque};
use std::os::unix::ffi::OsStringExt;
use std::str::FromStr;

use parking_lot::Mutex;

/// Keys and their values, in the order in which the keys were first set. Both are bytes in any encoding.
#[derive(Clone, Default)]
pub struct Info {
    entries: VecDeque<Entry>,
    serial_of: BTreeMap<Vec<u8>, u64>,
}

#[derive(Clone)]
struct Entry {
    /// Serials rise from entry to entry, so a key's entry is found by bisection.
    serial: u64,
    key: Vec<u8>,
    value: Vec<u8>,
}

impl Info {
    /// Adds the key that lists the kinds of memory which weft accepts.
    #[must_use]
    pub fn with_memory_kinds(mut self) -> Self {
        let of_gpus = weft_core::gpu::available_vendor().map(|vendor| vendor.memory_kinds);
        let kinds = Vec::from_iter(["mpi", "system"].into_iter().chain(of_gpus));
        self.set("mpi_memory_alloc_kinds", kinds.join(","));
        self
    }

    /// The contents of `MPI_INFO_ENV`, which describe how a process was started.
    pub fn of_environment(command_line: &[Vec<u8>], job_size: Option<u32>) -> Self {
        let directory = std::env::current_dir().ok();
        let entries = [
            ("command", command_line.first().cloned()),
            ("argv", command_line.get(1..).filter(|it| !it.is_empty()).map(|it| it.join(&b' '))),
            ("maxprocs", job_size.map(|it| it.to_string().into())),
            ("host", Some(crate::host_name().into())),
            ("arch", Some(std::env::consts::ARCH.into())),
            ("wdir", directory.map(|it| it.into_os_string().into_vec())),
        ];
        entries.into_iter().filter_map(|(key, value)| Some((key, value?))).collect()
    }

    /// The value of `key`.
    pub fn get(&self, key: impl AsRef<[u8]>) -> Option<&[u8]> {
        self.position_of(key.as_ref()).map(|at| &*self.entries[at].value)
    }

    /// The value of `key` as a `T`, ignoring blanks around it. `None` if it is absent or is no `T`.
    pub fn parse<T: FromStr>(&self, key: &str) -> Option<T> {
        str::from_utf8(self.get(key)?).ok()?.trim().parse().ok()
    }

    /// Sets `key`. A key that was set before keeps its position.
    pub fn set(&mut self, key: impl AsRef<[u8]>, value: impl AsRef<[u8]>) {
        let (key, value) = (key.as_ref(), value.as_ref().to_vec());
        if let Some(at) = self.position_of(key) {
            self.entries[at].value = value;
            return;
        }
        let serial = self.entries.back().map_or(0, |last| last.serial + 1);
        self.entries.push_back(Entry { serial, key: key.into(), value });
        self.serial_of.insert(key.into(), serial);
    }

    /// Removes `key`, and returns whether it was set.
    pub fn remove(&mut self, key: impl AsRef<[u8]>) -> bool {
        let Some(at) = self.position_of(key.as_ref()) else { return false };
        self.entries.remove(at);
        self.serial_of.remove(key.as_ref());
        true
    }

    /// The key at position `index`.
    pub fn nth_key(&self, index: usize) -> Option<&[u8]> {
        self.entries.get(index).map(|entry| &*entry.key)
    }

    /// Each key with its value, in order.
    pub fn iter(&self) -> impl ExactSizeIterator<Item = (&[u8], &[u8])> {
        self.entries.iter().map(|entry| (&*entry.key, &*entry.value))
    }

    fn position_of(&self, key: &[u8]) -> Option<usize> {
        self.entries.binary_search_by_key(self.serial_of.get(key)?, |entry| entry.serial).ok()
    }
}

impl<K: AsRef<[u8]>, V: AsRef<[u8]>> Extend<(K, V)> for Info {
    fn extend<I: IntoIterator<Item = (K, V)>>(&mut self, entries: I) {
        entries.into_iter().for_each(|(key, value)| self.set(key, value));
    }
}

impl<K: AsRef<[u8]>, V: AsRef<[u8]>> FromIterator<(K, V)> for Info {
    fn from_iter<I: IntoIterator<Item = (K, V)>>(entries: I) -> Self {
        let mut info = Self::default();
        info.extend(entries);
        info
    }
}

/// The hints of a communicator or a window. They are kept here only for the program to read back.
pub struct ObjectHints {
    /// The keys that a program may set, with their defaults.
    defaults: &'static [(&'static str, &'static str)],
    changed: Mutex<Info>,
}

impl ObjectHints {
    /// The hints of a new communicator.
    pub fn of_communicator() -> Self {
        let defaults = &[
            ("mpi_assert_no_any_tag", "false"),
            ("mpi_assert_no_any_source", "false"),
            ("mpi_assert_exact_length", "false"),
            ("mpi_assert_allow_overtaking", "false"),
            ("mpi_assert_strict_persistent_collective_ordering", "false"),
        ];
        Self { defaults, changed: Mutex::default() }
    }

    /// The hints of a new window.
    pub fn of_window() -> Self {
        let defaults = &[
            ("no_locks", "false"),
            ("accumulate_ordering", "rar,raw,war,waw"),
            ("accumulate_ops", "same_op_no_op"),
            ("mpi_accumulate_granularity", "0"),
            ("same_size", "false"),
            ("same_disp_unit", "false"),
            ("alloc_shared_noncontig", "false"),
        ];
        Self { defaults, changed: Mutex::default() }
    }

    /// Takes the keys of `info` that the standard defines for this kind of object, and ignores the others.
    pub fn set(&self, info: &Info) {
        let known = self.defaults.iter().filter_map(|(key, _)| Some((key, info.get(key)?)));
        self.changed.lock().extend(known);
    }

    /// Adds a key that the library reports and that the program cannot set.
    pub fn report(&self, key: &str, value: &str) {
        self.changed.lock().set(key, value);
    }

    /// Every hint, with its current value.
    pub fn get(&self) -> Info {
        let mut info = Info::from_iter(self.defaults.iter().copied()).with_memory_kinds();
        info.extend(self.changed.lock().iter());
        info
    }
}
