//! Info objects.

use std::ffi::{CStr, CString};
use std::sync::{Arc, LazyLock};

use parking_lot::Mutex;

use super::registry::Registry;
use super::table::{Kind, Object};
use crate::abi::Abi;

pub static INFOS: Registry<Info> = Registry::new();

/// `MPI_INFO_ENV`.
static ENVIRONMENT: LazyLock<Info> = LazyLock::new(Info::default);

pub type Info = Arc<Mutex<Hints>>;

impl Object for Info {
    const KIND: Kind = Kind::Info;
}

/// Keys and their values, in the order in which they were first set.
#[derive(Clone, Default)]
pub struct Hints(Vec<(CString, CString)>);

impl Hints {
    pub fn get(&self, key: &CStr) -> Option<&CStr> {
        self.0.iter().find(|(known, _)| **known == *key).map(|(_, value)| &**value)
    }

    pub fn set(&mut self, key: &CStr, value: &CStr) {
        match self.0.iter_mut().find(|(known, _)| **known == *key) {
            Some(entry) => entry.1 = value.into(),
            None => self.0.push((key.into(), value.into())),
        }
    }

    /// Returns whether it was there.
    pub fn remove(&mut self, key: &CStr) -> bool {
        self.0.extract_if(.., |(known, _)| **known == *key).count() > 0
    }

    pub fn entries(&self) -> &[(CString, CString)] {
        &self.0
    }
}

pub fn find<A: Abi>(handle: usize) -> Option<Info> {
    if handle == A::INFO_ENV { Some(ENVIRONMENT.clone()) } else { INFOS.get::<A>(handle) }
}
