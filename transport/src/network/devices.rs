//! What the kernel says of this host's network devices, and what a user should hear of them.

use std::env;
use std::path::Path;

use super::locked;
use crate::{Error, nic};

const RDMA: &str = "/sys/class/infiniband";

/// The names of the RDMA devices.
pub fn rdma() -> Vec<String> {
    nic::names_in(Path::new(RDMA))
}

/// Only a software RDMA device names the network interface that it runs on.
pub fn is_soft_roce(device: &str) -> bool {
    Path::new(RDMA).join(device).join("parent").exists()
}

pub fn has_soft_roce() -> bool {
    rdma().iter().any(|device| is_soft_roce(device))
}

/// The warning for a job that uses TCP, if this host has an RDMA device. `settings` are those that
/// could have ruled the device out, and `otherwise` is why it is not used if none is set.
pub fn unused_rdma(settings: &[&str], otherwise: &str) -> Option<String> {
    let device = rdma().into_iter().next()?;
    let given =
        |name: &&str| Some(format!("{name}={}", env::var(name).ok().filter(|it| !it.is_empty())?));
    let given: Vec<_> = settings.iter().chain(&["WEFT_DEVICE"]).filter_map(given).collect();
    let why = if given.is_empty() {
        otherwise
    } else {
        &format!("it is run with {}", given.join(" and "))
    };
    let host = rustix::system::uname().nodename().to_string_lossy().into_owned();
    Some(format!("{host} has the RDMA device {device}, but the job uses TCP there: {why}"))
}

/// The error for a transport that cannot start. `remedy` gives way to that for the limit.
pub fn unavailable(transport: &'static str, cause: String, remedy: &str) -> Error {
    let remedy = locked::remedy(&cause).unwrap_or_else(|| remedy.into());
    Error::Unavailable { transport, cause, remedy }
}
