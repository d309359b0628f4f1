//! This host's RDMA devices as sysfs lists them, and the warnings and errors about them.

use std::env;
use std::path::Path;

use weft_settings::{GpuDirect, Settings};

use super::locked;
use crate::{Error, nic};

const RDMA: &str = "/sys/class/infiniband";
/// One of these exists if the kernel lets RDMA devices register the memory of NVIDIA's GPUs.
const PEER_MEMORY: [&str; 2] = ["/sys/module/nvidia_peermem", "/sys/module/nv_peer_mem"];
const SLINGSHOT: &str = "/sys/class/cxi";

/// The names of the RDMA devices that libibverbs drives.
pub fn rdma() -> Vec<String> {
    nic::names_in(Path::new(RDMA))
}

/// Soft-RoCE is recognized by its `parent` attribute, which names the network interface that it runs on.
pub fn is_soft_roce(device: &str) -> bool {
    Path::new(RDMA).join(device).join("parent").exists()
}

pub fn has_soft_roce() -> bool {
    rdma().iter().any(|device| is_soft_roce(device))
}

/// Whether the NICs are to be given device memory. Without the kernel's help UCX accepts it too, but copies it more
/// slowly than weft does.
pub fn allows_gpu_direct(settings: &Settings) -> bool {
    let has_module = || PEER_MEMORY.iter().any(|it| Path::new(it).exists());
    settings.gpu
        && (settings.gpu_direct == GpuDirect::On
            || settings.gpu_direct == GpuDirect::Auto && has_module())
}

/// The warning for a job that uses TCP although this host has an RDMA device. `settings` are the variables
/// that could have ruled the device out. If none of them is set, `otherwise` is given as the reason.
pub fn unused_rdma(settings: &[&str], otherwise: &str) -> Option<String> {
    let device = nic::names_in(Path::new(SLINGSHOT)).into_iter().chain(rdma()).next()?;
    let given =
        |name: &&str| Some(format!("{name}={}", env::var(name).ok().filter(|it| !it.is_empty())?));
    let given: Vec<_> = settings.iter().chain(&["WEFT_DEVICE"]).filter_map(given).collect();
    let why = if given.is_empty() {
        otherwise
    } else {
        &format!("it is run with {}", given.join(" and "))
    };
    let host = nic::this_host();
    Some(format!("{host} has the RDMA device {device}, but the job uses TCP there: {why}"))
}

/// The error for a transport that cannot start. If the limit on locked memory may be the cause, the advice to
/// raise it replaces `remedy`.
pub fn unavailable(transport: &'static str, cause: String, remedy: &str) -> Error {
    let remedy = locked::remedy(&cause).unwrap_or_else(|| remedy.into());
    Error::Unavailable { transport, cause, remedy }
}
