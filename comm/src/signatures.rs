//! The type signatures that messages carry under `WEFT_CHECK`.
//!
//! Data that Rust has typed always carries its element type, and is left as it is.

use weft_core::{Data, TypeHash};

use crate::{Comm, Runtime};

impl Runtime {
    /// The type that a receive into `data` demands of its message.
    pub(crate) fn expected_signature(&self, data: &Data) -> TypeHash {
        match data.element() {
            TypeHash::UNTYPED if self.settings().check => {
                let findings = self.findings();
                let site = if findings.is_lenient() { findings.site() } else { 0 };
                self.worker.with(|it| it.expect(data.datatype(), site))
            }
            element => element,
        }
    }
}

impl Comm {
    /// `data`, with a digest of its signature if sends are checked.
    pub(crate) fn with_signature(&self, data: Data) -> Data {
        match data.element() {
            TypeHash::UNTYPED if self.is_checked() => {
                let digest = TypeHash::mark(&data);
                data.typed(digest)
            }
            _ => data,
        }
    }
}
