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
    /// The best RDMA ports, which are equally fast and near.
    pub rdma: Vec<String>,
    /// The best interface for TCP.
    pub interface: Option<String>,
    /// Why the host's RDMA ports cannot be used, if it has some and none can.
    pub why_no_rdma: Option<String>,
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

    /// Chooses NICs for a rank of this host. `distance` says how far each NIC is from that rank's CPUs.
    pub fn choose(&self, others: &[Self], distance: impl Fn(&Nic) -> usize) -> NicChoice {
        let start = |other: &Self| {
            let interfaces = other.nics.iter().filter(|nic| !nic.is_rdma());
            let addresses = interfaces.flat_map(|nic| nic.addresses.iter().copied());
            other.port.map(|port| Probe::start(addresses, port, PROBE_TIMEOUT))
        };
        let probes = LazyCell::new(|| Vec::from_iter(others.iter().filter_map(start)));
        let has_choice = self.nics.iter().filter(|nic| nic.kind != Kind::Loopback).count() > 1;
        self.choose_by(others, distance, |nic| {
            has_choice && probes.iter().all(|probe| probe.succeeds_from(&nic.addresses))
        })
    }

    fn choose_by(
        &self,
        others: &[Self],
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
        // Keep to the subnet of the best port. Ranks whose nearest ports are on separate networks could not
        // talk.
        let best = ports.iter().copied().find(is_useful);
        let is_as_good = |port: &&Nic| {
            best.is_some_and(|it| it.preference() == port.preference() && it.subnet == port.subnet)
        };
        let equals: Vec<_> = ports.iter().copied().filter(is_as_good).filter(is_useful).collect();
        let least = equals.iter().map(|port| distance(port)).min();
        let nearest = equals.iter().filter(|port| Some(distance(port)) == least);

        let why_no_rdma =
            ports.first().filter(|_| best.is_none()).map(|port| match lacking(port) {
                Some(other) => format!("{} has no active port of its kind", other.host),
                None => "its address does not lead to the other hosts".into(),
            });
        let interface = reaching.or(interfaces.first()).map(|nic| nic.name.clone());
        NicChoice { rdma: nearest.map(|port| port.name.clone()).collect(), interface, why_no_rdma }
    }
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
        host(ours).choose_by(&[host(ours), host(theirs)], distance, |nic| is_in(reaching, nic))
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
    fn rdma_ports_are_the_nearest_that_the_other_host_can_be_reached_by() {
        let all = ["i0", "i1", "i2", "r0", "r1", "e0"];
        assert_eq!(nic_choice(&all, &all, &["i1", "i2", "r0"], &["e0"]).rdma, ["i1", "i2"]);
        assert_eq!(nic_choice(&all, &["r0"], &["r0"], &["e0", "r1"]).rdma, ["r1"]);
        assert_eq!(nic_choice(&all, &["r0"], &["r0"], &[]).rdma, ["r0"]);
        assert_eq!(nic_choice(&["i0", "i1'"], &all, &["i1'"], &[]).rdma, ["i0"]);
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
