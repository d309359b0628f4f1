//! The limit on locked memory (`ulimit -l`). All memory that is registered with an RDMA device counts against
//! it.

use std::sync::Once;

use rustix::process::{Resource, getrlimit};
use rustix::thread::{CapabilitySet, capabilities};

use super::devices;
use crate::{Error, Result};

/// The limit in bytes. `None` if this process has no limit, or the host has no RDMA device.
pub fn limit() -> Option<usize> {
    let is_exempt =
        capabilities(None).is_ok_and(|it| it.effective.contains(CapabilitySet::IPC_LOCK));
    let limit = getrlimit(Resource::Memlock).current.filter(|_| !is_exempt)?;
    (!devices::rdma().is_empty()).then_some(limit as usize)
}

/// Advice to raise the limit, if a library's error message `cause` may be due to it. The kernel reports an
/// exceeded limit as a lack of memory.
pub fn remedy(cause: &str) -> Option<String> {
    cause.contains("Cannot allocate memory").then(limit).flatten().map(how_to_raise)
}

fn how_to_raise(limit: usize) -> String {
    format!(
        "this process may lock only {} KiB of memory: raise `ulimit -l` (memlock in \
         /etc/security/limits.conf), and under SLURM check it inside a job",
        limit >> 10
    )
}

/// The error for a registration or a transfer that failed for `cause`.
pub fn refusal(cause: String) -> Error {
    remedy(&cause).iter().for_each(|remedy| warn_once(remedy));
    Error::Refused(cause)
}

fn warn_once(remedy: &str) {
    static WARNING: Once = Once::new();
    WARNING.call_once(|| {
        weft_log::warn!("long messages are copied, not sent by RDMA, since {remedy}")
    });
}

/// How much of the limit is left for the program's buffers.
///
/// The libraries register their own buffers when they first need them, and hang if that fails. So their part
/// of the limit is kept free.
#[derive(Default)]
pub struct LockedBudget {
    /// The bytes that are left, and the limit. `None` if there is no limit.
    left: Option<(usize, usize)>,
}

impl LockedBudget {
    /// The budget of a `transport` whose library needs `own_bytes` for itself.
    pub fn new(transport: &'static str, own_bytes: usize) -> Result<Self> {
        Self::share(transport, own_bytes, 1)
    }

    /// As [`new`](Self::new), for one of `shares` endpoints that divide the limit equally.
    pub fn share(transport: &'static str, own_bytes: usize, shares: usize) -> Result<Self> {
        let Some(limit) = limit() else { return Ok(Self::default()) };
        let left = (limit / shares).checked_sub(own_bytes).ok_or_else(|| Error::Unavailable {
            transport,
            cause: format!("on an RDMA device it needs {} KiB of locked memory", own_bytes >> 10),
            remedy: how_to_raise(limit),
        })?;
        Ok(Self { left: Some((left, limit)) })
    }

    /// Runs `register` if there is room for `bytes`, and counts them if it succeeds.
    pub fn spend<T>(&mut self, bytes: usize, register: impl FnOnce() -> Result<T>) -> Result<T> {
        let Some((left, limit)) = &mut self.left else { return register() };
        let Some(rest) = left.checked_sub(bytes) else {
            let remedy = how_to_raise(*limit);
            warn_once(&remedy);
            return Err(Error::Refused(format!(
                "{bytes} more bytes cannot be registered, since {remedy}"
            )));
        };
        register().inspect(|_| *left = rest)
    }

    /// Permanently sets `bytes` aside for the library itself. The error is the advice to raise the limit.
    #[cfg(feature = "ofi")]
    pub fn reserve(&mut self, bytes: usize) -> Result<(), String> {
        let Some((left, limit)) = &mut self.left else { return Ok(()) };
        left.checked_sub(bytes).map(|rest| *left = rest).ok_or_else(|| how_to_raise(*limit))
    }

    pub fn refund(&mut self, bytes: usize) {
        self.left.iter_mut().for_each(|(left, _)| *left += bytes);
    }
}
