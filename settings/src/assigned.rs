//! Values that the program gives its own settings before it starts MPI. They hold over the environment's.

use std::collections::BTreeMap;
use std::ffi::OsString;
use std::sync::{Mutex, MutexGuard, PoisonError};

use crate::{BadValue, Setting, Settings};

static ASSIGNED: Mutex<BTreeMap<&str, String>> = Mutex::new(BTreeMap::new());

fn assigned() -> MutexGuard<'static, BTreeMap<&'static str, String>> {
    ASSIGNED.lock().unwrap_or_else(PoisonError::into_inner)
}

/// The process's environment, with the assigned values in place of its own.
pub(crate) fn variables() -> Vec<(OsString, OsString)> {
    let assigned = assigned();
    let inherited = std::env::vars_os().filter(|(name, _)| !assigned.keys().any(|it| name == it));
    inherited.chain(assigned.iter().map(|(name, value)| (name.into(), value.into()))).collect()
}

impl Setting {
    /// The value as this process has it, in the words that set it.
    pub fn text(&self) -> String {
        let given = variables().into_iter().find(|(name, _)| name == self.name);
        let given = given.map(|(_, value)| value.to_string_lossy().trim().to_owned());
        given.filter(|it| !it.is_empty()).unwrap_or_else(|| self.default.into())
    }

    /// Gives the setting a value for later calls of [`Settings::from_env`].
    pub fn assign(&self, value: &str) -> Result<(), BadValue> {
        Settings::default().set(self, value)?;
        assigned().insert(self.name, value.into());
        Ok(())
    }
}
