//! Chooses a rank's NICs, by comparing those of its own host with those of neighbouring hosts.

use std::cell::LazyCell;
use std::collections::HashMap;
use std::net::IpAddr;
use std::os::fd::OwnedFd;
use std::time::Duration;

use serde::{Deserialize, Serialize};

use super::port::{RdmaPort, spread};
use super::probe::{self, Probe};
use super::roce_probe::{Reach, RoceProbe};
use super::sysfs::{self, InterfaceAddress, Inventory};
use super::{Kind, NativeFabric, Nic, routes, without_port};

/// Long enough for a TCP handshake whose first packet is lost.
const PROBE_TIMEOUT: Duration = Duration::from_millis(1500);

/// The NICs of one host. One rank of the host lists them, for its other ranks and for the ranks of other
/// hosts.
#[derive(Clone, Debug, Serialize, Deserialize)]
pub struct HostNics {
    pub(super) host: String,
    pub(super) nics: Inventory,
    /// The TCP port on which the host answers probes.
    pub(super) port: Option<u16>,
    /// The RoCE ports that lead to no router, and so only to their own subnet.
    pub(super) unrouted: Vec<String>,
}

/// The NICs that a rank should use to reach other hosts. The default value lets the network library choose.
#[derive(Clone, Debug, Default, PartialEq, Eq)]
pub struct NicChoice {
    /// The fastest RDMA ports that reach the other hosts, on whatever subnet. The first is the rank's own.
    /// Nearer ports come first, and the ranks of a host start at different ones among equally near ports.
    pub rdma: Vec<RdmaPort>,
    /// Whether those are RoCE ports on several subnets that no router joins.
    pub has_separate_subnets: bool,
    /// The fabric of those ports, if libfabric is its own library.
    pub native: Option<NativeFabric>,
    /// The best interface for TCP.
    pub interface: Option<String>,
    /// The address of that interface that is known to reach the other hosts.
    pub address: Option<IpAddr>,
    /// Why the host's RDMA ports cannot be used, if it has some and none can.
    pub why_no_rdma: Option<String>,
    /// A warning about a port that is left out, though it is at least as fast as those in `rdma`.
    pub unused_port: Option<String>,
}

impl NicChoice {
    /// At most `count` ports for a library that pairs them with a peer's by itself, and can tell networks apart only by
    /// their prefixes. Among separate networks, one port is on the network that every rank opens.
    pub fn rails(&self, count: usize) -> Vec<&RdmaPort> {
        let Some(common) = self.rdma.iter().min_by_key(|port| &port.subnet) else {
            return Vec::new();
        };
        let is_common = |port: &&RdmaPort| port.subnet == common.subnet;
        let is_mistakable = |port: &RdmaPort| {
            self.rdma.iter().any(|it| it.subnet != port.subnet && it.prefix() == port.prefix())
        };
        let ports = self.rdma.iter().filter(|port| is_common(port) || !is_mistakable(port));
        let mut rails = Vec::from_iter(ports.take(count));
        if (self.has_separate_subnets || common.is_infiniband()) && !rails.iter().any(is_common) {
            rails.pop();
            rails.push(common);
        }
        rails
    }
}

impl HostNics {
    /// Lists this host's NICs. The host answers other hosts' probes for as long as the returned socket is
    /// open.
    pub fn discover(host: String) -> (Self, Option<OwnedFd>) {
        let note = |error: &_| weft_log::info!("other hosts cannot probe this one: {error}");
        let (socket, port) = probe::listen_everywhere().inspect_err(note).ok().unzip();
        (Self { host, port, ..Self::without_listener() }, socket)
    }

    /// Lists this host's NICs, and opens no port for probes.
    pub(crate) fn without_listener() -> Self {
        let (nics, addresses) = (sysfs::of_this_host(), InterfaceAddress::all());
        let gateways = [false, true].map(|is_ipv6| {
            LazyCell::new(move || routes::interfaces_with_a_gateway(is_ipv6).unwrap_or_default())
        });
        let is_unrouted = |port: &&Nic| {
            let address = addresses.iter().find(|it| port.addresses.first() == Some(&it.ip));
            address
                .is_some_and(|it| !gateways[usize::from(it.ip.is_ipv6())].contains(&it.interface))
        };
        let unrouted = nics.up.iter().filter(|nic| nic.is_rdma()).filter(is_unrouted);
        let unrouted = unrouted.map(|port| port.name.clone()).collect();
        Self { host: super::this_host(), nics, port: None, unrouted }
    }

    /// The NICs whose kind and speed equal another's, so that distance decides between them.
    pub fn tied_nics(&self) -> impl Iterator<Item = &Nic> {
        let equals = self.nics.up.chunk_by(|a, b| a.preference() == b.preference());
        equals.filter(|equals| equals.len() > 1).flatten()
    }

    /// The choice for a rank whose user has named `device`. It tells only which library the device needs.
    pub fn choose_named(&self, device: &str) -> NicChoice {
        let named = self.nics.up.iter().find(|nic| without_port(&nic.name) == without_port(device));
        NicChoice { native: named.and_then(native_fabric), ..NicChoice::default() }
    }

    /// Chooses NICs for the rank of this host that has the index `local_rank` there. `distance` says how far
    /// each NIC is from that rank's CPUs, or from its GPU.
    pub fn choose(
        &self,
        others: &[Self],
        local_rank: usize,
        distance: impl Fn(&Nic) -> usize,
    ) -> NicChoice {
        let outward = self.nics.up.iter().filter(|nic| nic.kind != Kind::Loopback);
        let has_choice = outward.map(|nic| nic.addresses.len().max(1)).sum::<usize>() > 1;
        let listening = others.iter().filter(|_| has_choice);
        let listening = Vec::from_iter(listening.filter_map(|it| Some((&it.nics.up, it.port?))));
        // All probes start before any is awaited, so that their timeouts overlap.
        let probes = Vec::from_iter(listening.iter().map(|&(nics, port)| {
            let interfaces = nics.iter().filter(|nic| !nic.is_rdma());
            Probe::start(
                interfaces.flat_map(|nic| nic.addresses.iter().copied()),
                port,
                PROBE_TIMEOUT,
            )
        }));
        let addresses = InterfaceAddress::all();
        let start = |nic| {
            let to_each = listening.iter();
            Vec::from_iter(
                to_each.map(|it| RoceProbe::start(nic, &addresses, it.0, it.1, PROBE_TIMEOUT)),
            )
        };
        let roce = self.nics.up.iter().filter(|nic| nic.kind == Kind::Roce);
        let roce = Vec::from_iter(roce.map(|nic| (&nic.name, start(nic))));
        let finish = |probes: Vec<RoceProbe>| probes.into_iter().map(RoceProbe::finish).min();
        let roce: HashMap<_, _> =
            roce.into_iter().map(|(name, probes)| (name, finish(probes))).collect();
        let reaches = |from| !probes.is_empty() && probes.iter().all(|it| it.succeeds_from(from));
        let probe_port = |port: &Nic| roce[&port.name].unwrap_or(Reach::Unknown);
        self.choose_by(others, local_rank, distance, reaches, probe_port)
    }

    /// `reaches` says whether TCP from an address reaches all `others`, and `probe_port` how far a RoCE
    /// port gets.
    pub(super) fn choose_by(
        &self,
        others: &[Self],
        local_rank: usize,
        distance: impl Fn(&Nic) -> usize,
        reaches: impl Fn(IpAddr) -> bool,
        probe_port: impl Fn(&Nic) -> Reach,
    ) -> NicChoice {
        let (ports, mut interfaces): (Vec<_>, Vec<_>) =
            self.nics.up.iter().partition(|it| it.is_rdma());
        interfaces.sort_by_key(|nic| (nic.preference(), distance(nic)));
        let with_address =
            |nic: &&Nic| Some((nic.name.clone(), *nic.addresses.iter().find(|&&it| reaches(it))?));
        let (reaching, address) = interfaces.iter().find_map(with_address).unzip();

        let reach = |port: &Nic| match port.kind {
            _ if lacking(others, port).is_some() => Reach::Nowhere,
            Kind::Roce if port.addresses.is_empty() => Reach::Unknown,
            // If no probe succeeds at all, a firewall is in the way, so a failed probe rules nothing out.
            Kind::Roce if reaching.is_none() => probe_port(port).max(Reach::Unknown),
            Kind::Roce => probe_port(port),
            _ if others.iter().all(|it| it.has_subnet_of(port)) => Reach::AllHosts,
            _ => Reach::Unknown,
        };
        let ports = Vec::from_iter(ports.into_iter().map(|port| (port, reach(port))));
        let chosen = best_ports(&ports);
        let why_left_out = |port: &Nic| match lacking(others, port) {
            Some(other) => format!("{} has no active port of its kind", other.host),
            None if port.kind != Kind::Roce && reach(port) != Reach::AllHosts => {
                "it is not on the same subnet as the other hosts".into()
            }
            None if port.kind == Kind::Roce && port.addresses.is_empty() => {
                "it has no IP address".into()
            }
            None if reach(port) == Reach::AllHosts => {
                "weft prefers the other kind of port; WEFT_DEVICE overrides that".into()
            }
            None => "its address does not lead to the other hosts".to_owned(),
        };
        let unused_port = chosen.first().and_then(|best| {
            let is_fast = |port: &&Nic| {
                port.megabits > best.megabits || port.preference() == best.preference()
            };
            let mut active = ports.iter().map(|(port, _)| *port).filter(is_fast);
            let active =
                active.find(|port| !chosen.contains(port)).map(|it| (&it.name, why_left_out(it)));
            // Many hosts have a spare port with no cable, so only one that is up on another host counts.
            let down = others.iter().find_map(|other| {
                let mut fast = other.nics.up.iter().filter(is_fast);
                let port = fast.find(|port| self.nics.down.contains(&port.name))?;
                Some((&port.name, format!("it is down, though it is up on {}", other.host)))
            });
            let (name, why) = active.or(down)?;
            Some(format!(
                "{} has the RDMA port {name}, but the job does not use it: {why}",
                self.host
            ))
        });
        let why_no_rdma = match ports.first() {
            Some((port, _)) => chosen.is_empty().then(|| why_left_out(port)),
            None => self.nics.down.first().map(|name| format!("{name} is down")),
        };
        NicChoice {
            has_separate_subnets: chosen.iter().any(|port| port.subnet != chosen[0].subnet)
                && chosen.iter().any(|port| self.unrouted.contains(&port.name)),
            native: chosen.first().and_then(|port| native_fabric(port)),
            rdma: spread(chosen, local_rank, distance),
            interface: reaching.clone().or(interfaces.first().map(|nic| nic.name.clone())),
            address,
            why_no_rdma,
            unused_port,
        }
    }

    fn has_subnet_of(&self, port: &Nic) -> bool {
        self.nics.up.iter().any(|it| it.kind == port.kind && it.subnet == port.subnet)
    }
}

/// The first of `hosts` that has no active port of the same kind as `port`.
fn lacking<'a>(hosts: &'a [HostNics], port: &Nic) -> Option<&'a HostNics> {
    hosts.iter().find(|host| host.nics.up.iter().all(|it| it.kind != port.kind))
}

fn native_fabric(port: &Nic) -> Option<NativeFabric> {
    if let Kind::Native(fabric) = port.kind { Some(fabric) } else { None }
}

/// The preferred ports among those that may reach the other hosts. `ports` has the preferred one first.
fn best_ports<'a>(ports: &[(&'a Nic, Reach)]) -> Vec<&'a Nic> {
    let is_plausible = |&&(port, reach): &&(&Nic, Reach)| match reach {
        Reach::Nowhere => false,
        Reach::Unknown => ports.iter().all(|it| it.0.kind != port.kind || it.1 <= Reach::Unknown),
        Reach::NextHop | Reach::AllHosts => true,
    };
    let plausible = ports.iter().filter(is_plausible);
    let Some(&(best, _)) = plausible.clone().next() else { return Vec::new() };
    let equals = plausible.filter(|(port, _)| port.preference() == best.preference());
    let farthest = equals.clone().map(|(_, reach)| *reach).max();
    // Where nothing is known, keep to one subnet, since the others may lead nowhere.
    let is_kept = |&&(port, reach): &&(&Nic, Reach)| {
        Some(reach) == farthest && (reach > Reach::Unknown || port.subnet == best.subnet)
    };
    equals.filter(is_kept).map(|(port, _)| *port).collect()
}
