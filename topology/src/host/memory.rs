//! Says from which NUMA nodes the ranks' memory comes.

use std::io;

use serde::{Deserialize, Serialize};

use crate::Ranges;

/// The most NUMA nodes that Linux can have.
const MAX_NODES: usize = 1024;

/// A policy for new pages, with the kernel's numbers of its NUMA nodes.
#[derive(Clone, Debug, PartialEq, Eq, Serialize, Deserialize)]
pub enum MemoryPolicy {
    /// Only these nodes.
    Bind(Ranges),
    /// These nodes in turn.
    Interleave(Ranges),
}

impl MemoryPolicy {
    /// Sets the policy for this thread, and so for the processes that the thread starts.
    pub fn apply(&self) -> Result<(), String> {
        let (mode, nodes) = match self {
            Self::Bind(nodes) => (libc::MPOL_BIND, nodes),
            Self::Interleave(nodes) => (libc::MPOL_INTERLEAVE, nodes),
        };
        let mut mask = [0_u64; MAX_NODES / 64];
        for node in nodes.below(MAX_NODES).map_err(|node| format!("it has no NUMA node {node}"))? {
            let exists =
                std::path::Path::new(&format!("/sys/devices/system/node/node{node}")).exists();
            if !exists && !nodes.is_all() {
                return Err(format!("it has no NUMA node {node}"));
            }
            mask[node / 64] |= u64::from(exists) << (node % 64);
        }
        // SAFETY: the kernel reads one bit fewer than it is told, which is all of `mask`.
        match unsafe { libc::syscall(libc::SYS_set_mempolicy, mode, mask.as_ptr(), MAX_NODES + 1) }
        {
            0 => Ok(()),
            _ => {
                Err(format!("its kernel refuses the memory policy: {}", io::Error::last_os_error()))
            }
        }
    }
}
