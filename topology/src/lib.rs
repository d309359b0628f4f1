//! Where processes run: which ranks share a host, how hwloc arranges a host's CPUs, and which CPUs
//! each rank is bound to.

mod host;
mod host_map;
mod locality;
mod ranges;

pub use host::{BindingRule, Cpus, MemoryPolicy, Topology, cpu_list};
pub use host_map::{HostMap, HostPattern};
pub use locality::{CpuLocation, DeviceLocality, Level, Locality, Machine, deal_devices};
pub use ranges::Ranges;
pub use weft_process::CpuSet;

/// The result of a query of hwloc.
pub type Result<T, E = Error> = std::result::Result<T, E>;

/// hwloc or the kernel would not describe the host.
#[derive(Clone, Debug, PartialEq, Eq, thiserror::Error)]
#[error("cannot read this host's topology: {0}; to do without it, give -n and set WEFT_BIND=off")]
pub struct Error(String);

/// The name of this host.
pub fn host_name() -> String {
    rustix::system::uname().nodename().to_string_lossy().into_owned()
}
