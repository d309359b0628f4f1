//! PMI-1, the protocol between a process and its manager.

pub(crate) mod client;
pub(crate) mod server;
pub(crate) mod wire;

/// The key under which a manager says which ranks share a host.
pub(crate) const PROCESS_MAPPING: &str = "PMI_process_mapping";
