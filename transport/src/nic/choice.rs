//! Chooses a rank's NICs, by comparing those of its own host with those of neighbouring hosts.

use std::cell::LazyCell;
use std::net::Ipv4Addr;
use std::os::fd::OwnedFd;
use std::time::Duration;

use serde::{Deserialize, Serialize};

use super::probe::{self, Probe};
use super::{Kind, Nic};

/// Long enough for a TCP handshake whose first packet is lost.
const PROBE_TIMEOUT: Duration = Duration::from_millis(1500);

/// The NICs of one host. One rank of the host lists them, for its other ranks and for the ranks of other
/// hosts.
#[derive(Clone, Debug, Serialize, Deserialize)]
pub struct HostNics {
    host: String,
    /// Sorted with the preferred NIC first.
    nics: Vec<Nic>,
    /// The TCP port on which the host answers probes.
    port: Option<u16>,
}

/// The NICs that a rank should use to reach other hosts. The default value lets the network library choose.
#[derive(Clone, Debug, Default, PartialEq, Eq)]
pub struct NicChoice {
    /// The fastest RDMA ports that reach the other hosts, on whatever subnet. The first is the rank's own.
    /// Nearer ports come first, and the ranks of a host start at different ones among equally near ports.
    pub rdma: Vec<RdmaPort>,
    /// The best interface for TCP.
    pub interface: Option<String>,
    /// Why the host's RDMA ports cannot be used, if it has some and none can.
    pub why_no_rdma: Option<String>,
}

/// A port that a rank may use.
#[derive(Clone, Debug, PartialEq, Eq, Serialize, Deserialize)]
pub struct RdmaPort {
    /// Such as `mlx5_0:1`.
    pub name: String,
    /// Equal for two ports, of any hosts, that are known to be on the same network.
    pub subnet: String,
    /// Whether no port is nearer to the rank's CPUs.
    pub is_nearest: bool,
}

impl NicChoice {
    /// The ports to open: the first `count`, and then the first of each subnet that those lack. So the rank
    /// can be reached from any peer's own port.
    pub fn rails(&self, count: usize) -> Vec<&RdmaPort> {
        let mut rails = Vec::<&RdmaPort>::new();
        for port in &self.rdma {
            if rails.len() < count || rails.iter().all(|it| it.subnet != port.subnet) {
                rails.push(port);
            }
        }
        rails
    }
}

impl RdmaPort {
    /// Pairs this rank's ports with a peer's, as indices into `ours` and `theirs`, in the order of `ours`.
    /// No port is in two pairs, and there is a pair unless a list is empty.
    ///
    /// Ports of one subnet are paired in order. If the ranks share no subnet the network is routed, perhaps
    /// only within each rail, so ports of the same name are paired, or failing that, the first by name.
    pub fn pairs(ours: &[Self], theirs: &[Self]) -> Vec<(usize, usize)> {
        let pair_by = |key: fn(&Self) -> &String| {
            let mut free = Vec::from_iter(0..theirs.len());
            let pair = |(index, port)| {
                let at = free.iter().position(|&it| key(&theirs[it]) == key(port))?;
                Some((index, free.remove(at)))
            };
            Some(Vec::from_iter(ours.iter().enumerate().filter_map(pair)))
                .filter(|it| !it.is_empty())
        };
        let first = |ports: &[Self]| (0..ports.len()).min_by_key(|&it| &ports[it].name);
        let pairs = pair_by(|port| &port.subnet).or_else(|| pair_by(|port| &port.name));
        pairs.unwrap_or_else(|| Vec::from_iter(first(ours).zip(first(theirs))))
    }
}

impl HostNics {
    /// Lists this host's NICs. The host answers other hosts' probes for as long as the returned socket is
    /// open.
    pub fn discover(host: String) -> (Self, Option<OwnedFd>) {
        let note = |error: &_| weft_log::info!("other hosts cannot probe this one: {error}");
        let (socket, port) = probe::listen(Ipv4Addr::UNSPECIFIED).inspect_err(note).ok().unzip();
        (Self { host, nics: super::of_this_host(), port: port.map(|it| it.port()) }, socket)
    }

    /// Lists this host's NICs, and opens no port for probes.
    pub(crate) fn without_listener() -> Self {
        Self { host: String::new(), nics: super::of_this_host(), port: None }
    }

    /// The NICs whose kind and speed equal another's, so that distance decides between them.
    pub fn tied_nics(&self) -> impl Iterator<Item = &Nic> {
        let equals = self.nics.chunk_by(|a, b| a.preference() == b.preference());
        equals.filter(|equals| equals.len() > 1).flatten()
    }

    /// Chooses NICs for the rank of this host that has the index `local_rank` there. `distance` says how far
    /// each NIC is from that rank's CPUs.
    pub fn choose(
        &self,
        others: &[Self],
        local_rank: usize,
        distance: impl Fn(&Nic) -> usize,
    ) -> NicChoice {
        let start = |other: &Self| {
            let interfaces = other.nics.iter().filter(|nic| !nic.is_rdma());
            let addresses = interfaces.flat_map(|nic| nic.addresses.iter().copied());
            other.port.map(|port| Probe::start(addresses, port, PROBE_TIMEOUT))
        };
        let probes = LazyCell::new(|| Vec::from_iter(others.iter().filter_map(start)));
        let has_choice = self.nics.iter().filter(|nic| nic.kind != Kind::Loopback).count() > 1;
        self.choose_by(others, local_rank, distance, |nic| {
            has_choice && probes.iter().all(|probe| probe.succeeds_from(&nic.addresses))
        })
    }

    fn choose_by(
        &self,
        others: &[Self],
        local_rank: usize,
        distance: impl Fn(&Nic) -> usize,
        reaches: impl Fn(&Nic) -> bool,
    ) -> NicChoice {
        let (ports, mut interfaces): (Vec<_>, Vec<_>) =
            self.nics.iter().partition(|it| it.is_rdma());
        interfaces.sort_by_key(|nic| (nic.preference(), distance(nic)));
        let reaching = interfaces.iter().find(|nic| reaches(nic));

        let lacking =
            |port: &Nic| others.iter().find(|it| it.nics.iter().all(|it| it.kind != port.kind));
        // If no probe succeeds at all, a firewall is in the way, so a failed probe rules nothing out.
        let may_reach =
            |port: &Nic| reaching.is_none() || port.addresses.is_empty() || reaches(port);
        let is_useful = |port: &&Nic| lacking(port).is_none() && may_reach(port);
        // Among InfiniBand ports, which are not probed, one counts as confirmed if the others have its subnet.
        let is_confirmed = |port: &&Nic| match port.addresses.is_empty() {
            true => others.iter().all(|it| it.nics.iter().any(|it| it.subnet == port.subnet)),
            false => reaches(port),
        };
        let best = ports.iter().copied().find(is_useful);
        let is_as_good = |port: &&Nic| best.is_some_and(|it| it.preference() == port.preference());
        let mut equals: Vec<_> =
            ports.iter().copied().filter(is_as_good).filter(is_useful).collect();
        if equals.iter().any(is_confirmed) {
            equals.retain(is_confirmed);
        } else {
            // Nothing is known of the other subnets, and they may lead nowhere.
            equals.retain(|port| best.is_some_and(|it| it.subnet == port.subnet));
        }

        let why_no_rdma =
            ports.first().filter(|_| best.is_none()).map(|port| match lacking(port) {
                Some(other) => format!("{} has no active port of its kind", other.host),
                None => "its address does not lead to the other hosts".into(),
            });
        let interface = reaching.or(interfaces.first()).map(|nic| nic.name.clone());
        NicChoice { rdma: spread(equals, local_rank, distance), interface, why_no_rdma }
    }
}

/// Orders equally fast `ports` by distance, and rotates the equally near ones by `local_rank`.
fn spread(
    mut ports: Vec<&Nic>,
    local_rank: usize,
    distance: impl Fn(&Nic) -> usize,
) -> Vec<RdmaPort> {
    ports.sort_by_key(|port| distance(port));
    let (count, least) = (ports.len(), ports.first().map(|port| distance(port)));
    for equals in ports.chunk_by_mut(|a, b| distance(a) == distance(b)) {
        // If ranks are dealt to the host's packages in turn, those of one package are `packages` apart, and
        // their remainders alone would miss some ports. One more step after each period reaches them all.
        let packages = count / equals.len();
        let mut multiples = (1..).map(|factor| factor * packages);
        let period = multiples.find(|it| it % equals.len() == 0).expect("the product is one");
        equals.rotate_left((local_rank + local_rank / period) % equals.len());
    }
    let port = |nic: &Nic| RdmaPort {
        name: nic.name.clone(),
        subnet: nic.subnet.clone(),
        is_nearest: Some(distance(nic)) == least,
    };
    ports.into_iter().map(port).collect()
}

#[cfg(test)]
mod tests {
    use super::*;

    /// The first letter of a name gives its kind, and a prime puts it on another subnet.
    fn host(names: &[&str]) -> HostNics {
        let nic = |name: &&str| {
            let kind = match &name[..1] {
                "i" => Kind::InfiniBand,
                "r" => Kind::Roce,
                "e" => Kind::Hardware,
                "b" => Kind::Bridge,
                _ => Kind::Loopback,
            };
            let addresses = (kind != Kind::InfiniBand).then_some([192, 0, 2, 1].into());
            let (addresses, subnet) = (Vec::from_iter(addresses), name.contains("'").to_string());
            Nic { name: name.to_string(), kind, megabits: 1, addresses, subnet }
        };
        HostNics { host: "far".into(), nics: names.iter().map(nic).collect(), port: None }
    }

    fn nic_choice(ours: &[&str], theirs: &[&str], near: &[&str], reaching: &[&str]) -> NicChoice {
        let is_in = |names: &[&str], nic: &Nic| names.contains(&&*nic.name);
        let distance = |nic: &Nic| usize::from(!is_in(near, nic));
        host(ours).choose_by(&[host(ours), host(theirs)], 0, distance, |nic| is_in(reaching, nic))
    }

    #[test]
    fn interface_is_the_best_that_reaches_or_else_the_best() {
        let all = ["e0", "e1", "br0", "lo"];
        for (near, reaching, best) in [
            (&[][..], &all[..], "e0"),
            (&["e1", "br0"], &all, "e1"),
            (&["e0"], &["e1", "br0"], "e1"),
            (&[], &["br0", "lo"], "br0"),
            (&[], &["lo"], "lo"),
            (&[], &[], "e0"),
        ] {
            assert_eq!(nic_choice(&all, &all, near, reaching).interface.unwrap(), best);
        }
    }

    #[test]
    fn rdma_ports_are_those_that_reach_the_other_host_with_the_nearest_first() {
        let all = ["i0", "i1", "i2", "r0", "r1", "e0"];
        let names = |choice: NicChoice| Vec::from_iter(choice.rdma.into_iter().map(|it| it.name));
        assert_eq!(names(nic_choice(&all, &all, &["i1", "i2", "r0"], &["e0"])), ["i1", "i2", "i0"]);
        assert_eq!(names(nic_choice(&all, &["r0"], &["r0"], &["e0", "r1"])), ["r1"]);
        assert_eq!(names(nic_choice(&all, &["r0"], &["r0"], &[])), ["r0", "r1"]);
        assert_eq!(names(nic_choice(&["i0", "i1'"], &all, &["i1'"], &[])), ["i0"]);
        assert_eq!(names(nic_choice(&["i0", "i1'"], &["i0", "i1'"], &["i1'"], &[])), ["i1'", "i0"]);
        assert_eq!(nic_choice(&all, &all, &[], &[]).why_no_rdma, None);
    }

    #[test]
    fn rdma_that_is_of_no_use_comes_with_the_reason() {
        let why =
            |ours: &[&str], theirs: &[&str]| nic_choice(ours, theirs, &[], &["e0"]).why_no_rdma;
        assert_eq!(why(&["i0", "e0"], &["r0"]).unwrap(), "far has no active port of its kind");
        assert_eq!(
            why(&["r0", "e0"], &["r0"]).unwrap(),
            "its address does not lead to the other hosts"
        );
        assert_eq!(why(&["e0"], &["i0"]), None);
    }
}
