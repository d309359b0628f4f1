//! Tests the choice of NICs on made-up machines, each of which is a sysfs tree and a list of addresses.

use std::fs;
use std::net::IpAddr;

use super::roce_probe::Reach;
use super::sysfs::{self, InterfaceAddress};
use super::{HostNics, NativeFabric, Nic, NicChoice, RdmaPort};

struct Machine {
    classes: tempfile::TempDir,
    addresses: Vec<InterfaceAddress>,
}

impl Machine {
    /// A machine with loopback, and a card for logins.
    fn new() -> Self {
        let machine = Self { classes: tempfile::tempdir().unwrap(), addresses: Vec::new() };
        machine.address("lo", "127.0.0.1/8").card("eno1", 1, "192.0.2.1/24")
    }

    fn put(self, path: &str, text: &str) -> Self {
        let path = self.classes.path().join(path);
        fs::create_dir_all(path.parent().unwrap()).unwrap();
        fs::write(path, format!("{text}\n")).unwrap();
        self
    }

    fn address(mut self, interface: &str, address: &str) -> Self {
        let (ip, bits) = address.split_once('/').unwrap();
        let (ip, prefix_bits) = (ip.parse().unwrap(), bits.parse().unwrap());
        self.addresses.push(InterfaceAddress { interface: interface.into(), ip, prefix_bits });
        self
    }

    fn card(self, name: &str, gigabits: u32, address: &str) -> Self {
        self.put(&format!("net/{name}/device"), "")
            .put(&format!("net/{name}/speed"), &format!("{gigabits}000"))
            .address(name, address)
    }

    fn port(self, device: &str, attribute: &str, text: &str) -> Self {
        self.put(&format!("infiniband/{device}/ports/1/{attribute}"), text)
    }

    fn verbs(self, device: &str, driver: &str, link_layer: &str, gigabits: u32) -> Self {
        let folder = self.classes.path().join("infiniband").join(device).join("device");
        fs::create_dir_all(&folder).unwrap();
        std::os::unix::fs::symlink(
            format!("../../bus/pci/drivers/{driver}"),
            folder.join("driver"),
        )
        .unwrap();
        self.port(device, "state", "4: ACTIVE")
            .port(device, "link_layer", link_layer)
            .port(device, "rate", &format!("{gigabits} Gb/sec (4X HDR)"))
            .port(device, "gids/0", "fe80:0000:0000:0000:0c42:a103:0017:1234")
    }

    /// `manager` is the LID of the subnet manager.
    fn infiniband(self, device: &str, gigabits: u32, manager: u32) -> Self {
        let lid = format!("{manager:#x}");
        self.verbs(device, "mlx5_core", "InfiniBand", gigabits).port(device, "sm_lid", &lid)
    }

    fn roce(self, device: &str, gigabits: u32, interface: &str) -> Self {
        self.verbs(device, "mlx5_core", "Ethernet", gigabits).port(
            device,
            "gid_attrs/ndevs/0",
            interface,
        )
    }

    fn down(self, device: &str) -> Self {
        self.port(device, "state", "1: DOWN")
    }

    fn named(&self, host: &str) -> HostNics {
        HostNics {
            host: host.into(),
            nics: sysfs::list(self.classes.path(), &self.addresses),
            port: None,
            unrouted: Vec::new(),
        }
    }

    /// The choice of an unbound rank 0, on a network in which only the `faulty` ports reach less than all.
    fn beside(&self, other: &Self, faulty: &[(&str, Reach)]) -> NicChoice {
        let reach = |port: &Nic| {
            faulty.iter().find(|it| it.0 == port.name).map_or(Reach::AllHosts, |it| it.1)
        };
        self.named("here").choose_by(&[other.named("far")], 0, |_| 0, |_| true, reach)
    }

    /// The choice of a rank to which the devices `near` are nearer than the rest.
    fn of_rank(&self, local_rank: usize, near: &[&str]) -> NicChoice {
        let (host, distance) =
            (self.named("here"), |nic: &Nic| usize::from(!near.contains(&nic.device())));
        host.choose_by(&[self.named("far")], local_rank, distance, |_| true, |_| Reach::AllHosts)
    }
}

fn names<'a>(ports: impl IntoIterator<Item = &'a RdmaPort>) -> String {
    Vec::from_iter(ports.into_iter().map(|port| port.name.trim_end_matches(":1"))).join(" ")
}

/// Eight ports for computing, and a slower InfiniBand port and a RoCE port for storage.
fn dgx() -> Machine {
    let machine = (0..8).fold(Machine::new(), |it, n| it.infiniband(&format!("mlx5_{n}"), 400, 1));
    machine.infiniband("mlx5_8", 200, 7).roce("mlx5_9", 400, "ens9").card(
        "ens9",
        400,
        "10.9.0.1/24",
    )
}

fn dual_rail_roce(addresses: [&str; 2]) -> Machine {
    let cards = Machine::new().card("ens0", 100, addresses[0]).card("ens1", 100, addresses[1]);
    cards.roce("mlx5_0", 100, "ens0").roce("mlx5_1", 100, "ens1")
}

fn cray() -> Machine {
    (0..4).fold(Machine::new(), |it, n| {
        it.put(&format!("cxi/cxi{n}/device/net/hsn{n}/operstate"), "up")
            .put(&format!("cxi/cxi{n}/device/net/hsn{n}/speed"), "200000")
            .card(&format!("hsn{n}"), 200, &format!("10.150.0.{n}/16"))
    })
}

#[test]
fn rdma_comes_first_then_cards_by_speed_then_what_a_container_adds() {
    let machine =
        (Machine::new().roce("mlx5_0", 25, "bond0").infiniband("mlx5_1", 400, 1).down("mlx5_1"))
            .infiniband("mlx5_2", 2, 1)
            .infiniband("mlx5_3", 100, 1)
            .put("net/bond0/lower_eth1", "")
            .put("net/bond0/speed", "25000")
            .put("net/veth7/speed", "100000")
            .put("net/docker0/bridge", "")
            .put("net/docker0/lower_veth8", "")
            .address("docker0", "172.17.0.1/16")
            .address("veth7", "10.7.0.1/24")
            .address("eno1", "192.0.2.2/24")
            .address("bond0", "10.0.1.5/23");
    let nics = machine.named("here").nics;
    let names = Vec::from_iter(nics.up.iter().map(|nic| &*nic.name)).join(" ");
    assert_eq!(names, "mlx5_3:1 mlx5_2:1 mlx5_0:1 bond0 eno1 veth7 docker0 lo");
    assert_eq!(nics.down, ["mlx5_1:1"]);
    assert_eq!(
        (&*nics.up[2].subnet, &*nics.up[2].addresses),
        ("10.0.0.0", &[[10, 0, 1, 5].into()][..])
    );
    assert_eq!(nics.up[4].addresses.len(), 2);
}

#[test]
fn interface_is_the_best_that_reaches_or_else_the_best() {
    let machine = Machine::new().card("e0", 10, "10.0.0.1/24").card("e1", 10, "10.1.0.1/24");
    let host =
        machine.address("e1", "fd00::1/64").put("net/br0/bridge", "").address("br0", "10.2.0.1/24");
    let host = host.named("here");
    let all = "10.0.0.1 10.1.0.1 fd00::1 10.2.0.1 127.0.0.1";
    for (near, reaching, best, address) in [
        ("", all, "e0", "10.0.0.1"),
        ("e1 br0", all, "e1", "10.1.0.1"),
        ("e0", "10.1.0.1 10.2.0.1", "e1", "10.1.0.1"),
        ("", "fd00::1 10.2.0.1", "e1", "fd00::1"),
        ("", "10.2.0.1 127.0.0.1", "br0", "10.2.0.1"),
        ("", "127.0.0.1", "lo", "127.0.0.1"),
        ("", "", "e0", ""),
    ] {
        let distance = |nic: &Nic| usize::from(!near.contains(&nic.name));
        let reaches = |from: IpAddr| reaching.split(' ').any(|it| it.parse() == Ok(from));
        let choice = host.choose_by(&[], 0, distance, reaches, |_| Reach::Unknown);
        assert_eq!(
            (choice.interface.as_deref(), choice.address),
            (Some(best), address.parse().ok())
        );
    }
}

#[test]
fn ranks_of_a_dgx_each_take_another_port_of_their_own_package() {
    let (machine, devices) = (dgx(), Vec::from_iter((0..8).map(|n| format!("mlx5_{n}"))));
    let devices = Vec::from_iter(devices.iter().map(String::as_str));
    // The ranks fill one package and then the other, or are dealt to the two in turn.
    for package_of in [|rank| rank / 4, |rank| rank % 2] as [fn(usize) -> usize; 2] {
        let own = |rank| {
            let near = &devices[4 * package_of(rank)..][..4];
            let choice = machine.of_rank(rank, near);
            assert_eq!((choice.rdma.len(), choice.rails(2).len()), (8, 2));
            assert_eq!((choice.native, &choice.unused_port), (None, &None));
            assert!(choice.rdma.iter().all(|it| it.is_nearest == near.contains(&&*names([it]))));
            assert!(choice.rdma[..4].iter().all(|port| port.is_nearest));
            names(&choice.rdma[..1])
        };
        let mut taken = Vec::from_iter((0..8).map(own));
        taken.sort();
        assert_eq!(taken, devices);
    }
}

#[test]
fn ranks_on_different_rails_still_have_a_subnet_in_common() {
    let on_infiniband = Machine::new().infiniband("mlx5_0", 100, 1).infiniband("mlx5_1", 100, 2);
    let [ipv4, ipv6] =
        [["10.0.0.1/24", "10.1.0.1/24"], ["fd00::1/64", "fd01::1/64"]].map(dual_rail_roce);
    let both = ["mlx5_0 mlx5_1", "mlx5_1 mlx5_0"];
    // The two InfiniBand fabrics have the same prefix, so UCX would pair a port of one with a port of the other.
    for (machine, opened) in [(on_infiniband, ["mlx5_0"; 2]), (ipv4, both), (ipv6, both)] {
        let mut choices = [0, 1].map(|rank| machine.of_rank(rank, &[]));
        choices.iter_mut().for_each(|it| it.has_separate_subnets = !it.rdma[0].is_infiniband());
        let [first, second] = choices;
        assert_eq!([names(first.rails(2)), names(second.rails(2))], opened);
        assert_eq!([names(first.rails(1)), names(second.rails(1))], ["mlx5_0"; 2]);
        assert_eq!(RdmaPort::pairs(&first.rdma, &second.rdma), [(0, 1), (1, 0)]);
        assert_eq!(RdmaPort::pairs(&second.rdma, &first.rdma[..1]), [(1, 0)]);
    }
}

#[test]
fn routed_rails_pair_by_name() {
    let ours = dual_rail_roce(["10.0.0.0/31", "10.1.0.0/31"]).of_rank(0, &[]).rdma;
    let theirs = dual_rail_roce(["10.0.0.2/31", "10.1.0.2/31"]).of_rank(1, &[]).rdma;
    assert_eq!(RdmaPort::pairs(&ours, &theirs), [(0, 1), (1, 0)]);
    assert_eq!(RdmaPort::pairs(&ours[..1], &theirs[..1]), [(0, 0)]);
}

#[test]
fn roce_port_that_passes_no_tcp_serves_unless_an_equal_one_does_better() {
    let machine = dual_rail_roce(["10.0.0.1/24", "10.1.0.1/24"]).roce("mlx5_2", 1, "eno1");
    let with =
        |first, second| machine.beside(&machine, &[("mlx5_0:1", first), ("mlx5_1:1", second)]);
    assert_eq!(names(&with(Reach::NextHop, Reach::NextHop).rdma), "mlx5_0 mlx5_1");
    assert_eq!(names(&with(Reach::NextHop, Reach::AllHosts).rdma), "mlx5_1");
    let slow = with(Reach::Nowhere, Reach::Nowhere);
    assert_eq!(names(&slow.rdma), "mlx5_2");
    let why =
        "here has the RDMA port mlx5_0:1, but the job does not use it: its address does not lead";
    assert!(slow.unused_port.unwrap().starts_with(why));

    let host = machine.named("here");
    let behind_firewall =
        host.choose_by(std::slice::from_ref(&host), 1, |_| 0, |_| false, |_| Reach::Nowhere);
    assert_eq!(names(&behind_firewall.rdma), "mlx5_0");
}

#[test]
fn bond_is_one_port_and_a_faster_port_with_no_address_is_passed_over() {
    let machine = Machine::new().put("net/bond0/lower_ens0", "").put("net/bond0/speed", "200000");
    let machine = machine.address("bond0", "10.0.0.1/24").roce("mlx5_bond_0", 100, "bond0");
    let choice = machine.of_rank(1, &[]);
    assert_eq!(
        (&*names(&choice.rdma), choice.interface.as_deref()),
        ("mlx5_bond_0", Some("bond0"))
    );
    let choice = machine.roce("mlx5_2", 200, "ens2").of_rank(0, &[]);
    assert_eq!(names(&choice.rdma), "mlx5_bond_0");
    assert!(choice.unused_port.unwrap().ends_with("it has no IP address"));
}

#[test]
fn port_that_is_down_is_left_out_and_reported_if_it_is_up_elsewhere() {
    let (sound, damaged) = (dgx(), dgx().down("mlx5_0"));
    let choice = damaged.beside(&sound, &[]);
    assert_eq!((choice.rdma.len(), &*choice.rdma[0].name), (7, "mlx5_1:1"));
    assert!(choice.unused_port.unwrap().ends_with("it is down, though it is up on far"));
    assert_eq!(damaged.beside(&damaged, &[]).unused_port, None);

    let rails = || Machine::new().infiniband("mlx5_0", 100, 1).infiniband("mlx5_1", 100, 2);
    let choice = rails().beside(&rails().down("mlx5_0"), &[]);
    assert_eq!(names(&choice.rdma), "mlx5_1");
    assert!(choice.unused_port.unwrap().ends_with("not on the same subnet as the other hosts"));
}

#[test]
fn rdma_that_is_of_no_use_comes_with_the_reason() {
    let (infiniband, roce) =
        (Machine::new().infiniband("i", 100, 1), Machine::new().roce("r", 1, "eno1"));
    let why = |ours: &Machine, theirs| ours.beside(theirs, &[("r:1", Reach::Nowhere)]).why_no_rdma;
    assert_eq!(why(&infiniband, &roce).unwrap(), "far has no active port of its kind");
    assert_eq!(why(&roce, &roce).unwrap(), "its address does not lead to the other hosts");
    assert_eq!([why(&Machine::new(), &infiniband), why(&infiniband, &infiniband)], [None, None]);
    let down = Machine::new().infiniband("i", 100, 1).down("i");
    assert_eq!(why(&down, &roce).unwrap(), "i:1 is down");
    assert_eq!(names(&dgx().beside(&roce, &[]).rdma), "mlx5_9");
}

#[test]
fn ranks_on_aws_spread_over_the_efa_devices() {
    for count in [4, 32] {
        let add =
            |it: Machine, n| it.verbs(&format!("rdmap{}s0", 79 + n), "efa", "Unspecified", 100);
        let machine = (0..count).fold(Machine::new(), add);
        let choices = Vec::from_iter((0..count).map(|rank| machine.of_rank(rank, &[])));
        assert!(
            choices.iter().all(|it| it.native == Some(NativeFabric::Efa) && it.rails(2).len() == 2)
        );
        let own: std::collections::HashSet<_> = choices.iter().map(|it| &it.rdma[0].name).collect();
        assert_eq!(own.len(), count);
    }
}

#[test]
fn rank_on_a_cray_takes_the_nearest_slingshot_nic_that_is_up() {
    let choice = cray().roce("rxe0", 2, "hsn0").of_rank(0, &["hsn2"]);
    assert_eq!((choice.native, &*choice.rdma[0].name), (Some(NativeFabric::Slingshot), "cxi2"));
    assert_eq!((choice.rdma.len(), choice.interface.as_deref()), (4, Some("hsn2")));
    let damaged = cray().put("cxi/cxi0/device/net/hsn0/operstate", "down");
    assert_eq!(names(&damaged.beside(&cray(), &[]).rdma), "cxi1 cxi2 cxi3");
}

#[test]
fn omni_path_is_not_taken_for_infiniband() {
    let machine =
        Machine::new().verbs("hfi1_0", "hfi1", "InfiniBand", 100).infiniband("mlx4_0", 56, 1);
    let choice = machine.of_rank(0, &[]);
    assert_eq!((choice.native, &*names(&choice.rdma)), (Some(NativeFabric::OmniPath), "hfi1_0"));
    let named = |device| machine.named("here").choose_named(device).native;
    assert_eq!([named("hfi1_0"), named("mlx4_0")], [Some(NativeFabric::OmniPath), None]);
    assert_eq!(machine.infiniband("mlx5_0", 200, 1).of_rank(0, &[]).native, None);
}
