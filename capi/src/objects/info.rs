//! Info objects.

use std::collections::{BTreeMap, VecDeque};
use std::ffi::{CStr, CString, OsString};
use std::os::unix::ffi::OsStringExt;
use std::sync::{Arc, LazyLock};

use parking_lot::Mutex;
use weft_comm::{Result, host_name};

use crate::abi::abi;
use crate::handles::{HandleKind, LockedTable, Object};
use crate::process;

pub static INFOS: LockedTable<Info> = LockedTable::new();

/// `MPI_INFO_ENV`.
static ENVIRONMENT: LazyLock<Info> = LazyLock::new(|| {
    let size = process::joined().map(|it| it.world.size());
    Info::new(Hints::of_environment(&command_line(), size).into())
});

/// The kinds of memory that may be passed to weft, as a key and its value. A GPU's is not among them.
pub const MEMORY_KINDS: (&str, &str) = ("mpi_memory_alloc_kinds", "mpi,system");

pub type Info = Arc<Mutex<Hints>>;

impl Object for Info {
    const KIND: HandleKind = HandleKind::Info;
}

/// Keys and their values, in the order in which they were first set.
#[derive(Clone, Default)]
pub struct Hints {
    entries: VecDeque<(CString, CString)>,
    /// One for each entry. They rise, so an entry is found by bisection.
    serials: VecDeque<u64>,
    serial_of: BTreeMap<CString, u64>,
}

impl Hints {
    /// Of keys and values that have no zero byte.
    pub fn of<K: Into<Vec<u8>>, V: Into<Vec<u8>>>(
        entries: impl IntoIterator<Item = (K, V)>,
    ) -> Self {
        let text = |bytes: Vec<u8>| CString::new(bytes).unwrap_or_default();
        let mut hints = Self::default();
        entries.into_iter().for_each(|(key, it)| hints.set(&text(key.into()), &text(it.into())));
        hints
    }

    /// How this process was started, given the `words` of its command line.
    pub fn of_environment(words: &[Vec<u8>], size: Option<u32>) -> Self {
        let directory = std::env::current_dir().ok();
        let entries = [
            ("command", words.first().cloned()),
            ("argv", words.get(1..).filter(|it| !it.is_empty()).map(|it| it.join(&b' '))),
            ("maxprocs", size.map(|it| it.to_string().into())),
            ("host", Some(host_name().into())),
            ("arch", Some(std::env::consts::ARCH.into())),
            ("wdir", directory.map(|it| it.into_os_string().into_vec())),
        ];
        // Programs read values into buffers of this size.
        let fits = |value: &Vec<u8>| value.len() < abi().MAX_INFO_VAL as usize;
        Self::of(entries.into_iter().filter_map(|(key, value)| Some((key, value.filter(fits)?))))
    }

    /// Gives the program an info object of these, and returns its handle.
    pub fn new_handle(self) -> Result<usize> {
        INFOS.insert(Info::new(self.into()))
    }

    pub fn get(&self, key: &CStr) -> Option<&CStr> {
        self.position_of(key).map(|at| &*self.entries[at].1)
    }

    /// A key that is too long for the ABI is left out, since a program could list it but not read it.
    pub fn set(&mut self, key: &CStr, value: &CStr) {
        if key.count_bytes() > abi().family.longest_info_key {
            return;
        }
        if let Some(at) = self.position_of(key) {
            self.entries[at].1 = value.into();
            return;
        }
        let serial = self.serials.back().map_or(0, |last| last + 1);
        self.entries.push_back((key.into(), value.into()));
        self.serials.push_back(serial);
        self.serial_of.insert(key.into(), serial);
    }

    /// Returns whether it was there.
    pub fn remove(&mut self, key: &CStr) -> bool {
        let Some(at) = self.position_of(key) else { return false };
        self.entries.remove(at);
        self.serials.remove(at);
        self.serial_of.remove(key);
        true
    }

    pub fn entries(&self) -> &VecDeque<(CString, CString)> {
        &self.entries
    }

    fn position_of(&self, key: &CStr) -> Option<usize> {
        self.serials.binary_search(self.serial_of.get(key)?).ok()
    }
}

pub fn find(handle: usize) -> Option<Info> {
    if handle == abi().INFO_ENV { Some(ENVIRONMENT.clone()) } else { INFOS.get(handle) }
}

/// The words that this process was started with.
pub fn command_line() -> Vec<Vec<u8>> {
    std::env::args_os().map(OsString::into_vec).collect()
}
