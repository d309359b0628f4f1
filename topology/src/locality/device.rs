//! How near a NIC or a GPU is to a set of CPUs, and to another device.

use hwlocality::object::TopologyObject;
use hwlocality::object::types::ObjectType;
use hwlocality::topology::builder::{BuildFlags, TopologyBuilder, TypeFilter};
use serde::{Deserialize, Serialize};

use crate::host::{this_host, unreadable};
use crate::{CpuSet, Result};

/// Where a device is: the CPUs of the part of the host that it is attached to, and those of the package
/// around that part.
#[derive(Debug, Serialize, Deserialize)]
pub struct DeviceLocality([CpuSet; 2]);

impl DeviceLocality {
    /// Finds each of `devices` by the kernel's name for it, or by its PCI address. This scans the PCI buses.
    pub fn of_each(devices: &[&str]) -> Result<Vec<Self>> {
        Self::find(this_host()?, devices)
    }

    fn find(builder: TopologyBuilder, devices: &[&str]) -> Result<Vec<Self>> {
        let hwloc = with_devices(builder)?;
        let cpus_of = |part: Option<&TopologyObject>| match part.and_then(TopologyObject::cpuset) {
            Some(cpus) => cpus.iter_set().map(usize::from).collect(),
            None => CpuSet::default(),
        };
        let locality = |name: &&str| {
            let device = device_named(&hwloc, name);
            Self([
                cpus_of(device.and_then(TopologyObject::first_non_io_ancestor)),
                cpus_of(device.and_then(|it| it.first_ancestor_with_type(ObjectType::Package))),
            ])
        };
        Ok(devices.iter().map(locality).collect())
    }

    /// For each of `devices`, how many levels above `origin` the two first share a bridge or a part of the host.
    pub fn levels_from(origin: &str, devices: &[&str]) -> Result<Vec<usize>> {
        Self::find_levels(this_host()?, origin, devices)
    }

    fn find_levels(builder: TopologyBuilder, origin: &str, devices: &[&str]) -> Result<Vec<usize>> {
        let hwloc = with_devices(builder)?;
        let origin = device_named(&hwloc, origin)
            .ok_or_else(|| unreadable(format!("hwloc knows no device {origin:?}")))?;
        let levels = |name: &&str| {
            let device = device_named(&hwloc, name)?;
            origin.ancestors().position(|above| device.is_in_subtree(above))
        };
        Ok(devices.iter().map(|name| levels(name).unwrap_or(usize::MAX)).collect())
    }

    /// The distance of a device that is in no known place.
    pub const FAR: usize = 2;

    /// How far the device is from a process with `binding`: 0 in its own part, 1 in its package, and
    /// otherwise [`FAR`](Self::FAR).
    pub fn distance(&self, binding: &CpuSet) -> usize {
        self.0.iter().position(|cpus| cpus.holds(binding)).unwrap_or(Self::FAR)
    }
}

fn with_devices(builder: TopologyBuilder) -> Result<hwlocality::Topology> {
    let builder = builder.with_flags(BuildFlags::INCLUDE_DISALLOWED).map_err(unreadable)?;
    let builder = builder.with_io_type_filter(TypeFilter::KeepImportant).map_err(unreadable)?;
    builder.build().map_err(unreadable)
}

fn device_named<'a>(hwloc: &'a hwlocality::Topology, name: &str) -> Option<&'a TopologyObject> {
    let is_named = |it: &&TopologyObject| it.name().is_some_and(|it| it.to_str() == Ok(name));
    hwloc.os_devices().find(is_named).or_else(|| hwloc.pci_device_by_bus_id_string(name).ok()?)
}

/// Gives `each` of the `devices`, which are at least that many, to every process with one of the `bindings`.
///
/// In each round a device goes to one process, the nearest first. So none is idle while another is shared.
pub fn deal_devices(
    devices: &[DeviceLocality],
    bindings: &[CpuSet],
    each: usize,
) -> Vec<Vec<usize>> {
    assert!(each <= devices.len());
    let mut shares = vec![Vec::new(); bindings.len()];
    while shares.iter().any(|share| share.len() < each) {
        let mut free = Vec::from_iter(0..devices.len());
        for distance in 0..=DeviceLocality::FAR {
            for (share, binding) in shares.iter_mut().zip(bindings) {
                let suits =
                    |it: &usize| devices[*it].distance(binding) <= distance && !share.contains(it);
                let taken =
                    Vec::from_iter(free.iter().copied().filter(suits).take(each - share.len()));
                free.retain(|it| !taken.contains(it));
                share.extend(taken);
            }
        }
    }
    shares
}

#[cfg(test)]
mod tests {
    use super::*;

    /// An object of hwloc's XML that has the CPUs in `mask`.
    fn part(kind: &str, mask: u8, inside: &[String]) -> String {
        let cpus = format!(r#"cpuset="{mask:#x}" complete_cpuset="{mask:#x}""#);
        let index = mask.trailing_zeros();
        let nodes = r#"nodeset="0x1" complete_nodeset="0x1""#;
        format!(
            r#"<object type="{kind}" os_index="{index}" {cpus} {nodes}>{}</object>"#,
            inside.concat()
        )
    }

    #[test]
    fn device_is_nearest_to_its_own_part_and_then_to_its_package() {
        let cpu = |mask| part("PU", mask, &[]);
        let card = r#"<object type="OSDev" name="mlx5_0" osdev_type="3"/>"#.to_owned();
        let cores = [part("Core", 1, &[cpu(1), card]), part("Core", 2, &[cpu(2)])];
        let packages = [part("Package", 3, &cores), part("Package", 4, &[cpu(4)])];
        let machine = part("Machine", 7, &[part("NUMANode", 7, &[]), packages.concat()]);
        let xml = format!(r#"<?xml version="1.0"?><topology version="2.0">{machine}</topology>"#);

        let builder = TopologyBuilder::new().from_xml(&xml).unwrap();
        let found = DeviceLocality::find(builder, &["mlx5_0", "mlx5_1"]).unwrap();
        let bindings = [&[0][..], &[1], &[0, 1], &[2], &[0, 2]];
        let distances = |locality: &DeviceLocality| {
            bindings.map(|cpus| locality.distance(&cpus.iter().copied().collect()))
        };
        assert_eq!(distances(&found[0]), [0, 1, 1, 2, 2]);
        assert_eq!(distances(&found[1]), [DeviceLocality::FAR; 5]);
    }

    /// Two packages of two CPUs. Each has two switches, and each switch a GPU and a NIC. The first switches are in the
    /// second package.
    fn host_with_gpus() -> TopologyBuilder {
        let pci = |bus: u8, class: &str, inside: &str| {
            let kind = format!("{class} [10de:0000] [0000:0000] 00");
            format!(
                r#"<object type="PCIDev" pci_busid="0000:{bus:02x}:00.0" pci_type="{kind}">{inside}</object>"#
            )
        };
        let switch = |index: u8| {
            let (bus, nic) = (
                2 * index + 1,
                format!(r#"<object type="OSDev" name="mlx5_{index}" osdev_type="3"/>"#),
            );
            let devices = pci(bus, "0302", "") + &pci(bus + 1, "0207", &nic);
            let buses = format!("0000:[{bus:02x}-{:02x}]", bus + 1);
            format!(
                r#"<object type="Bridge" bridge_type="0-1" depth="0" bridge_pci="{buses}">{devices}</object>"#
            )
        };
        let package = |cpus: [u8; 2], first: u8| {
            let [a, b] = cpus.map(|mask| part("PU", mask, &[]));
            part("Package", cpus[0] | cpus[1], &[a, b, switch(first), switch(first + 1)])
        };
        let parts = [part("NUMANode", 15, &[]), package([1, 2], 2), package([4, 8], 0)];
        let machine = part("Machine", 15, &parts);
        let xml = format!(r#"<?xml version="1.0"?><topology version="2.0">{machine}</topology>"#);
        TopologyBuilder::new().from_xml(&xml).unwrap()
    }

    #[test]
    fn ranks_get_near_gpus_and_share_one_only_when_all_are_taken() {
        let addresses = ["0000:01:00.0", "0000:03:00.0", "0000:05:00.0", "0000:07:00.0"];
        let gpus = DeviceLocality::find(host_with_gpus(), &addresses).unwrap();
        let dealt = |cpus: &[usize], each| {
            deal_devices(
                &gpus,
                &Vec::from_iter(cpus.iter().map(|&it| CpuSet::from_iter([it]))),
                each,
            )
        };
        assert_eq!(dealt(&[0, 1, 2, 3], 1), [[2], [3], [0], [1]]);
        assert_eq!(dealt(&[0, 2], 2), [[2, 3], [0, 1]]);
        assert_eq!(dealt(&[0, 0, 1, 1, 2, 2, 3, 3], 1).concat(), [2, 3, 2, 3, 0, 1, 0, 1]);
        assert_eq!(dealt(&[0, 0, 1, 2], 1), [[2], [3], [1], [0]]);
        assert_eq!(dealt(&[0, 2], 3), [[2, 3, 0], [0, 1, 2]]);
    }

    #[test]
    fn nic_on_a_gpus_own_switch_is_nearer_than_one_in_its_package() {
        let nics = ["mlx5_0", "mlx5_1", "mlx5_2", "eth9"];
        let levels = DeviceLocality::find_levels(host_with_gpus(), "0000:03:00.0", &nics);
        assert_eq!(levels.unwrap(), [1, 0, 2, usize::MAX]);
        assert!(DeviceLocality::find_levels(host_with_gpus(), "0000:09:00.0", &nics).is_err());
    }
}
