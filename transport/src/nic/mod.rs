//! A host's network devices, and which of them a rank should use.

mod choice;
#[cfg(test)]
mod machines;
mod native;
mod port;
pub mod probe;
mod roce_probe;
mod routes;
mod sysfs;

use std::net::IpAddr;

use serde::{Deserialize, Serialize};

pub use self::choice::{HostNics, NicChoice};
pub use self::native::NativeFabric;
pub use self::port::RdmaPort;
pub use self::sysfs::{attribute, names_in};

/// A network interface, or a port of an RDMA device.
#[derive(Clone, Debug, PartialEq, Eq, Serialize, Deserialize)]
pub struct Nic {
    /// Such as `eth0`, `mlx5_0:1` or `cxi0`.
    name: String,
    kind: Kind,
    /// The speed, or 0 if the driver does not report it.
    megabits: u32,
    /// IPv4 addresses come first. A RoCE port has the addresses of the interfaces that it runs on.
    addresses: Vec<IpAddr>,
    /// Identifies an RDMA port's network. It is equal for two ports that are known to be on the same network.
    subnet: String,
    /// The Ethernet interface of a Slingshot NIC.
    interface: Option<String>,
}

/// The kinds of NIC, in order of preference. Speed comes first among those before `Roce`.
#[derive(Clone, Copy, Debug, PartialEq, Eq, PartialOrd, Ord, Serialize, Deserialize)]
enum Kind {
    Native(NativeFabric),
    InfiniBand,
    /// RoCE, or another kind of RDMA over Ethernet.
    Roce,
    /// A card, or a bond or VLAN.
    Hardware,
    /// A veth or a tunnel.
    Virtual,
    Bridge,
    Loopback,
}

impl Nic {
    /// The name by which hwloc knows the device.
    pub fn device(&self) -> &str {
        self.interface.as_deref().unwrap_or(without_port(&self.name))
    }

    fn is_rdma(&self) -> bool {
        self.kind <= Kind::Roce
    }

    /// A key for sorting NICs, in which the preferred one is lowest.
    fn preference(&self) -> impl Ord + use<> {
        (self.kind.max(Kind::InfiniBand), std::cmp::Reverse(self.megabits), self.kind)
    }
}

pub(crate) fn without_port(name: &str) -> &str {
    name.split_once(':').map_or(name, |(device, _)| device)
}

/// The name of the best active port of an RDMA `device`.
#[cfg(feature = "ucx")]
pub(crate) fn port_of(device: &str) -> Option<String> {
    let ports = sysfs::of_this_host().up.into_iter().filter(Nic::is_rdma);
    ports.map(|port| port.name).find(|name| without_port(name) == device)
}

/// The addresses at which other hosts may reach this one: IPv4 before IPv6, and then the best first.
pub fn outward_addresses() -> impl Iterator<Item = IpAddr> {
    let interfaces = sysfs::of_this_host()
        .up
        .into_iter()
        .filter(|it| !it.is_rdma() && it.kind != Kind::Loopback);
    let mut addresses = Vec::from_iter(interfaces.flat_map(|nic| nic.addresses));
    addresses.sort_by_key(IpAddr::is_ipv6);
    addresses.into_iter()
}

/// This host's name, for a warning about its NICs.
pub(crate) fn this_host() -> String {
    rustix::system::uname().nodename().to_string_lossy().into_owned()
}
