//! Hints, as keys and values.

use std::fmt;

/// Hints for a [`File`](crate::File::set_info), a [`Window`](crate::Window::set_info) or a
/// [`Program`](crate::Program::info), under the same keys as in C's `MPI_Info`. A key that an object does not
/// know is ignored.
///
/// ```
/// let mut info = weft::Info::new().with("cb_nodes", 2).with("collective_buffering", true);
/// info.set("cb_nodes", 4);
/// assert_eq!(Vec::from_iter(info.iter()), [("cb_nodes", "4"), ("collective_buffering", "true")]);
/// assert!(info.remove("cb_nodes"));
/// assert_eq!(info.get("cb_nodes"), None);
/// ```
#[derive(Clone, Default)]
pub struct Info(pub(crate) weft_comm::Info);

impl Info {
    /// No hints.
    pub fn new() -> Self {
        Self::default()
    }

    /// The same hints, with `key` [set](Self::set).
    #[must_use]
    pub fn with(mut self, key: &str, value: impl fmt::Display) -> Self {
        self.set(key, value);
        self
    }

    /// Sets `key` to the text of `value`.
    pub fn set(&mut self, key: &str, value: impl fmt::Display) {
        self.0.set(key, value.to_string());
    }

    /// The value of `key`. A value that is not UTF-8, as a file's name may be, counts as absent.
    pub fn get(&self, key: &str) -> Option<&str> {
        str::from_utf8(self.0.get(key)?).ok()
    }

    /// Removes `key`, and returns whether it was set.
    pub fn remove(&mut self, key: &str) -> bool {
        self.0.remove(key)
    }

    /// Each key with its value, in the order in which the keys were first set.
    pub fn iter(&self) -> impl Iterator<Item = (&str, &str)> {
        self.0
            .iter()
            .filter_map(|(key, value)| str::from_utf8(key).ok().zip(str::from_utf8(value).ok()))
    }
}

impl fmt::Debug for Info {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        f.debug_map().entries(self.iter()).finish()
    }
}
