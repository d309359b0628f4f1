//! The numbers by which jobs and hosts are told apart.

use std::sync::LazyLock;

use serde::{Deserialize, Serialize};
use weft_core::{Result, error};

use crate::context::hash;

/// What all the ranks of a job agree on at its start.
#[derive(Clone, Copy, Debug, Default, Serialize, Deserialize)]
pub struct JobIdentity {
    /// The job's id, which is random.
    pub job: u64,
    /// The id of the job that the user started: an ancestor by spawn, or else this job.
    pub family: u64,
    /// Whether collectives send messages for empty data, which finds a rank that passes none by mistake.
    /// Rust programs want that and C programs expect such calls to be free, so rank 0's language decides.
    pub sends_empty_data: bool,
}

impl JobIdentity {
    /// The identity of a new job, in a family of its own.
    pub fn new() -> Result<Self> {
        let job = u64::from_ne_bytes(random()?);
        Ok(Self { job, family: job, sends_empty_data: true })
    }
}

/// A number that is equal on processes that may be able to share memory, whatever their jobs. It hashes
/// the host's name, which two hosts may share, and the kernel's boot id, which two containers do share.
pub fn host_identity() -> u64 {
    static IDENTITY: LazyLock<u64> = LazyLock::new(|| {
        let boot = std::fs::read_to_string("/proc/sys/kernel/random/boot_id").unwrap_or_default();
        let processes = std::fs::read_link("/proc/self/ns/pid").unwrap_or_default();
        let (host, user) = (weft_topology::host_name(), rustix::process::geteuid().as_raw());
        hash(format!("{host} {boot} {} {user}", processes.display()).as_bytes())
    });
    *IDENTITY
}

/// Bytes from the system's random source, which are fit for secrets.
pub fn random<const N: usize>() -> Result<[u8; N]> {
    let mut bytes = [0; N];
    getrandom::fill(&mut bytes)
        .map_err(|cause| error!(Other, "there are no random numbers: {cause}"))?;
    Ok(bytes)
}
