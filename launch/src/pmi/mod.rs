//! PMI-1 and PMIx, the protocols between a process and its manager.

pub(crate) mod client;
pub(crate) mod pmix;
pub(crate) mod server;
pub(crate) mod wire;

/// The key under which a manager says which ranks share a host.
pub(crate) const PROCESS_MAPPING: &str = "PMI_process_mapping";
