//! Lists a host's NICs, from sysfs and from the addresses of its interfaces.

use std::fs;
use std::net::IpAddr;
use std::path::Path;

use if_addrs::IfAddr;
use serde::{Deserialize, Serialize};

use super::{Kind, NativeFabric, Nic, without_port};

/// The NICs of one host.
#[derive(Clone, Debug, Default, Serialize, Deserialize)]
pub struct Inventory {
    /// Sorted with the preferred NIC first.
    pub up: Vec<Nic>,
    /// The names of the RDMA ports that are not active.
    pub down: Vec<String>,
}

/// One address of a running interface.
#[derive(Clone, Debug)]
pub struct InterfaceAddress {
    pub interface: String,
    pub ip: IpAddr,
    pub prefix_bits: u32,
}

impl InterfaceAddress {
    /// This host's addresses, with IPv4 first. IPv6's link-local addresses are left out: every interface
    /// has one, and the network libraries cannot use it between hosts.
    pub fn all() -> Vec<Self> {
        let interfaces = if_addrs::get_if_addrs().unwrap_or_default().into_iter();
        let running = interfaces.filter(|it| it.is_oper_up() || it.is_loopback());
        let mut all = Vec::from_iter(running.filter_map(|it| {
            let prefix_bits = match &it.addr {
                IfAddr::V4(address) => address.prefixlen.into(),
                IfAddr::V6(address) if address.ip.is_unicast_link_local() => return None,
                IfAddr::V6(address) => address.prefixlen.into(),
            };
            // An alias, such as `eth0:1`, is only one more address.
            Some(Self { interface: without_port(&it.name).into(), ip: it.ip(), prefix_bits })
        }));
        all.sort_by_key(|it| it.ip.is_ipv6());
        all
    }

    pub fn is_on_subnet_of(&self, other: IpAddr) -> bool {
        self.prefix_of(self.ip) == self.prefix_of(other)
    }

    fn prefix_of(&self, ip: IpAddr) -> IpAddr {
        let mask = !u128::MAX.unbounded_shr(self.prefix_bits);
        match ip {
            IpAddr::V4(ip) => IpAddr::V4((ip.to_bits() & (mask >> 96) as u32).into()),
            IpAddr::V6(ip) => IpAddr::V6((ip.to_bits() & mask).into()),
        }
    }
}

pub fn of_this_host() -> Inventory {
    list(Path::new("/sys/class"), &InterfaceAddress::all())
}

/// Lists the NICs. `classes` is `/sys/class`.
pub fn list(classes: &Path, addresses: &[InterfaceAddress]) -> Inventory {
    let mut ports = Vec::new();
    for device in names_in(&classes.join("infiniband")) {
        let folder = classes.join("infiniband").join(&device);
        for number in names_in(&folder.join("ports")) {
            ports.push(verbs_port(format!("{device}:{number}"), &folder, &number, addresses));
        }
    }
    let slingshot = names_in(&classes.join("cxi")).into_iter();
    ports.extend(slingshot.map(|name| slingshot_nic(name, classes)));

    let mut inventory = Inventory::default();
    for port in ports {
        match port {
            Ok(port) => inventory.up.push(port),
            Err(name) => inventory.down.push(name),
        }
    }
    for InterfaceAddress { interface: name, .. } in addresses {
        let folder = classes.join("net").join(name);
        let own = addresses.iter().filter(|it| it.interface == *name);
        inventory.up.push(Nic {
            name: name.clone(),
            kind: kind_of_interface(&folder),
            megabits: attribute(&folder, "speed").parse().unwrap_or(0),
            addresses: own.map(|it| it.ip).collect(),
            subnet: String::new(),
            interface: None,
        });
    }
    let nics = &mut inventory.up;
    nics.sort_by_cached_key(|nic| (nic.preference(), nic.addresses.is_empty(), nic.name.clone()));
    nics.dedup();
    inventory
}

/// Gives the name back if the port is not active.
fn verbs_port(
    name: String,
    device: &Path,
    number: &str,
    addresses: &[InterfaceAddress],
) -> Result<Nic, String> {
    let port = &device.join("ports").join(number);
    // The attributes look like `4: ACTIVE` and `2.5 Gb/sec (1X SDR)`.
    if !attribute(port, "state").ends_with(" ACTIVE") {
        return Err(name);
    }
    let rate = attribute(port, "rate");
    let gigabits: f32 = rate.split(' ').next().and_then(|it| it.parse().ok()).unwrap_or(0.0);
    // A device may be renamed, and Omni-Path reports InfiniBand's link layer, so only the driver tells.
    let kind = match fs::read_link(device.join("device/driver")).unwrap_or_default() {
        driver if driver.ends_with("efa") => Kind::Native(NativeFabric::Efa),
        driver if driver.ends_with("hfi1") => Kind::Native(NativeFabric::OmniPath),
        _ if attribute(port, "link_layer") == "InfiniBand" => Kind::InfiniBand,
        _ => Kind::Roce,
    };
    let links = port.join("gid_attrs/ndevs");
    let entries = if kind == Kind::Roce { names_in(&links) } else { Vec::new() };
    let interfaces = Vec::from_iter(entries.iter().map(|it| attribute(&links, it)));
    let own = Vec::from_iter(addresses.iter().filter(|it| interfaces.contains(&it.interface)));
    let subnet = match own.first() {
        Some(address) => address.prefix_of(address.ip).to_string(),
        // Two InfiniBand fabrics may both have the default subnet prefix, so the subnet manager's LID is
        // compared too.
        None => format!("{:.19} {}", attribute(port, "gids/0"), attribute(port, "sm_lid")),
    };
    let (megabits, addresses) = ((gigabits * 1e3) as u32, own.iter().map(|it| it.ip).collect());
    Ok(Nic { name, kind, megabits, addresses, subnet, interface: None })
}

/// Gives the name back if the link is down. The NIC's Ethernet interface has the link's state and speed. A
/// container may hide that interface, and the NIC then counts as up.
fn slingshot_nic(name: String, classes: &Path) -> Result<Nic, String> {
    let interfaces = classes.join("cxi").join(&name).join("device/net");
    let interface = names_in(&interfaces).into_iter().next();
    let read = |it| Some(attribute(&interfaces.join(interface.as_ref()?), it));
    if read("operstate").is_some_and(|state| state.ends_with("down")) {
        return Err(name);
    }
    Ok(Nic {
        name,
        kind: Kind::Native(NativeFabric::Slingshot),
        megabits: read("speed").and_then(|it| it.parse().ok()).unwrap_or(0),
        addresses: Vec::new(),
        subnet: "Slingshot".into(),
        interface,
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
