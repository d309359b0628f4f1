//! A host's network devices, and which of them a rank should use.

mod choice;
pub mod probe;

use std::fs;
use std::net::Ipv4Addr;
use std::path::Path;

use if_addrs::{IfAddr, Ifv4Addr};
use serde::{Deserialize, Serialize};

pub use self::choice::{HostNics, NicChoice, RdmaPort};

/// A network interface, or a port of an RDMA device, that is up.
#[derive(Clone, Debug, PartialEq, Eq, Serialize, Deserialize)]
pub struct Nic {
    /// Such as `eth0` or `mlx5_0:1`.
    name: String,
    kind: Kind,
    /// The speed, or 0 if the driver does not report it.
    megabits: u32,
    /// For a RoCE port, these are the addresses of the interfaces that it runs on.
    addresses: Vec<Ipv4Addr>,
    /// Identifies an RDMA port's network. It is equal for two ports that are known to be on the same network.
    subnet: String,
}

/// The kinds of NIC, in order of preference.
#[derive(Clone, Copy, Debug, PartialEq, Eq, PartialOrd, Ord, Serialize, Deserialize)]
enum Kind {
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
    /// The kernel's name of the device, without a port number.
    pub fn device(&self) -> &str {
        without_port(&self.name)
    }

    fn is_rdma(&self) -> bool {
        self.kind <= Kind::Roce
    }

    /// A key for sorting NICs, in which the preferred one is lowest.
    fn preference(&self) -> impl Ord + use<> {
        (self.kind, std::cmp::Reverse(self.megabits))
    }
}

pub(crate) fn without_port(name: &str) -> &str {
    name.split_once(':').map_or(name, |(device, _)| device)
}

/// The name of the best active port of an RDMA `device`.
#[cfg(feature = "ucx")]
pub(crate) fn port_of(device: &str) -> Option<String> {
    of_this_host().into_iter().find(|nic| nic.is_rdma() && nic.device() == device).map(|it| it.name)
}

/// The addresses at which other hosts may reach this one, best first.
pub fn outward_addresses() -> impl Iterator<Item = Ipv4Addr> {
    let interfaces =
        of_this_host().into_iter().filter(|it| !it.is_rdma() && it.kind != Kind::Loopback);
    interfaces.flat_map(|nic| nic.addresses)
}

/// The NICs of this host, best first.
fn of_this_host() -> Vec<Nic> {
    let interfaces = if_addrs::get_if_addrs().unwrap_or_default();
    let running = interfaces.iter().filter(|it| it.is_oper_up() || it.is_loopback());
    list(
        Path::new("/sys/class"),
        &running.map(|it| (&*it.name, it.addr.clone())).collect::<Vec<_>>(),
    )
}

/// Lists the NICs, best first. `classes` is `/sys/class`, and `addresses` has each running interface's
/// addresses.
fn list(classes: &Path, addresses: &[(&str, IfAddr)]) -> Vec<Nic> {
    let addresses_of = |interface: &str| -> Vec<Ifv4Addr> {
        let ipv4 = |(name, address): &(&str, IfAddr)| match address {
            IfAddr::V4(address) if without_port(name) == interface => Some(address.clone()),
            _ => None,
        };
        addresses.iter().filter_map(ipv4).collect()
    };
    let mut nics = Vec::new();
    for device in names_in(&classes.join("infiniband")) {
        let ports = classes.join("infiniband").join(&device).join("ports");
        for number in names_in(&ports) {
            nics.extend(rdma_port(format!("{device}:{number}"), &ports.join(number), addresses_of));
        }
    }
    // An alias, such as `eth0:1`, is only one more address.
    for name in addresses.iter().map(|(name, _)| without_port(name)) {
        let folder = classes.join("net").join(name);
        let megabits = attribute(&folder, "speed").parse().unwrap_or(0);
        let kind = kind_of_interface(&folder);
        let addresses = addresses_of(name).iter().map(|it| it.ip).collect();
        nics.push(Nic { name: name.into(), kind, megabits, addresses, subnet: String::new() });
    }
    nics.sort_by_cached_key(|nic| (nic.preference(), nic.addresses.is_empty(), nic.name.clone()));
    nics.dedup();
    nics
}

fn rdma_port(
    name: String,
    port: &Path,
    addresses_of: impl Fn(&str) -> Vec<Ifv4Addr>,
) -> Option<Nic> {
    // The attributes look like `4: ACTIVE` and `2.5 Gb/sec (1X SDR)`.
    attribute(port, "state").ends_with(" ACTIVE").then_some(())?;
    let gigabits: f32 = attribute(port, "rate").split(' ').next()?.parse().unwrap_or(0.0);
    let is_infiniband = attribute(port, "link_layer") == "InfiniBand";
    let links = port.join("gid_attrs/ndevs");
    let mut interfaces: Vec<_> = names_in(&links).iter().map(|it| attribute(&links, it)).collect();
    interfaces.sort();
    interfaces.dedup();
    let addresses: Vec<_> = interfaces.iter().flat_map(|it| addresses_of(it)).collect();
    // Two InfiniBand fabrics may both have the default subnet prefix, so the subnet manager's LID is compared
    // too.
    let subnet = match addresses.first() {
        Some(address) if !is_infiniband => (address.ip & address.netmask).to_string(),
        _ => format!("{:.19} {}", attribute(port, "gids/0"), attribute(port, "sm_lid")),
    };
    Some(Nic {
        subnet,
        name,
        kind: if is_infiniband { Kind::InfiniBand } else { Kind::Roce },
        megabits: (gigabits * 1e3) as u32,
        addresses: addresses.iter().map(|it| it.ip).collect(),
    })
}

fn kind_of_interface(folder: &Path) -> Kind {
    let is_stacked = || names_in(folder).iter().any(|name| name.starts_with("lower_"));
    if folder.ends_with("lo") {
        Kind::Loopback
    } else if folder.join("bridge").exists() {
        Kind::Bridge
    } else if folder.join("device").exists() || is_stacked() {
        Kind::Hardware
    } else {
        Kind::Virtual
    }
}

/// The sorted names in a folder of sysfs. The list is empty if the folder is missing.
pub fn names_in(folder: &Path) -> Vec<String> {
    let entries = fs::read_dir(folder).into_iter().flatten().flatten();
    let mut names: Vec<_> = entries.map(|entry| entry.file_name().display().to_string()).collect();
    names.sort();
    names
}

/// The text of an attribute in sysfs, which is empty if it cannot be read.
pub fn attribute(folder: &Path, name: &str) -> String {
    fs::read_to_string(folder.join(name)).unwrap_or_default().trim().to_owned()
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn rdma_comes_first_then_cards_by_speed_then_what_a_container_adds() {
        let classes = tempfile::tempdir().unwrap();
        let put = |path: String, text: &str| {
            let path = classes.path().join(path);
            fs::create_dir_all(path.parent().unwrap()).unwrap();
            fs::write(path, format!("{text}\n")).unwrap();
        };
        for (port, state, layer, rate) in [
            ("mlx5_0/ports/1", "4: ACTIVE", "Ethernet", "25 Gb/sec (1X EDR)"),
            ("mlx5_1/ports/1", "1: DOWN", "InfiniBand", "400 Gb/sec (4X NDR)"),
            ("mlx5_1/ports/2", "4: ACTIVE", "InfiniBand", "2.5 Gb/sec (1X SDR)"),
            ("mlx5_2/ports/1", "4: ACTIVE", "InfiniBand", "100 Gb/sec (4X EDR)"),
        ] {
            put(format!("infiniband/{port}/state"), state);
            put(format!("infiniband/{port}/link_layer"), layer);
            put(format!("infiniband/{port}/rate"), rate);
        }
        put("infiniband/mlx5_0/ports/1/gid_attrs/ndevs/0".into(), "bond0");
        put("infiniband/mlx5_0/ports/1/gid_attrs/ndevs/1".into(), "bond0");
        for (path, text) in [
            ("eth0/device", ""),
            ("eth0/speed", "1000"),
            ("bond0/lower_eth1", ""),
            ("bond0/speed", "25000"),
            ("veth7/speed", "100000"),
            ("docker0/bridge", ""),
            ("docker0/lower_veth8", ""),
        ] {
            put(format!("net/{path}"), text);
        }
        let interfaces = ["lo", "docker0", "veth7", "eth0", "eth0:1", "bond0"];
        let address = |it| {
            let (ip, netmask) = ([192, 0, 2, it].into(), [255, 255, 255, 0].into());
            IfAddr::V4(Ifv4Addr { ip, netmask, prefixlen: 24, broadcast: None })
        };
        let addresses: Vec<_> = interfaces.into_iter().zip((0..).map(address)).collect();

        let nics = list(classes.path(), &addresses);
        let names: Vec<_> = nics.iter().map(|nic| &*nic.name).collect();
        let rdma = ["mlx5_2:1", "mlx5_1:2", "mlx5_0:1"];
        assert_eq!(names, [&rdma[..], &["bond0", "eth0", "veth7", "docker0", "lo"]].concat());
        assert_eq!(nics[2].addresses, [Ipv4Addr::new(192, 0, 2, 5)]);
        assert_eq!(nics[2].subnet, "192.0.2.0");
        assert_eq!(nics[4].addresses.len(), 2);
    }
}
