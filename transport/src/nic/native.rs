//! The fabrics whose own library is libfabric.

use std::fmt;

use serde::{Deserialize, Serialize};

/// A fabric that has a libfabric provider of its own. UCX drives it slowly, or not at all.
#[derive(Clone, Copy, Debug, PartialEq, Eq, PartialOrd, Ord, Serialize, Deserialize)]
pub enum NativeFabric {
    /// HPE's Slingshot 11 and later.
    Slingshot,
    /// Amazon's Elastic Fabric Adapter.
    Efa,
    /// Cornelis's, and formerly Intel's, Omni-Path.
    OmniPath,
}

impl NativeFabric {
    /// The names of its providers.
    pub fn providers(self) -> &'static [&'static str] {
        match self {
            Self::Slingshot => &["cxi"],
            Self::Efa => &["efa"],
            Self::OmniPath => &["opx", "psm2"],
        }
    }

    /// The warning for a job that does not use one of those providers.
    pub(crate) fn warning(self, why: &str) -> String {
        let (host, providers) = (super::this_host(), self.providers().join(" or "));
        format!(
            "{host} has {self}, but the job does not use libfabric's {providers} provider there: {why}"
        )
    }
}

impl fmt::Display for NativeFabric {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        f.write_str(match self {
            Self::Slingshot => "Slingshot",
            Self::Efa => "EFA",
            Self::OmniPath => "Omni-Path",
        })
    }
}
