//! How near a network device is to a set of CPUs.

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
    /// Finds each of `devices` by the kernel's name for it. This scans the PCI buses.
    pub fn of_each(devices: &[&str]) -> Result<Vec<Self>> {
        Self::find(this_host()?, devices)
    }

    fn find(builder: TopologyBuilder, devices: &[&str]) -> Result<Vec<Self>> {
        let builder = builder.with_flags(BuildFlags::INCLUDE_DISALLOWED).map_err(unreadable)?;
        let builder = builder.with_io_type_filter(TypeFilter::KeepImportant).map_err(unreadable)?;
        let hwloc = builder.build().map_err(unreadable)?;
        let cpus_of = |part: Option<&TopologyObject>| match part.and_then(TopologyObject::cpuset) {
            Some(cpus) => cpus.iter_set().map(usize::from).collect(),
            None => CpuSet::default(),
        };
        let locality = |name: &&str| {
            let is_named =
                |it: &&TopologyObject| it.name().is_some_and(|it| it.to_str() == Ok(name));
            let device = hwloc.os_devices().find(is_named);
            Self([
                cpus_of(device.and_then(TopologyObject::first_non_io_ancestor)),
                cpus_of(device.and_then(|it| it.first_ancestor_with_type(ObjectType::Package))),
            ])
        };
        Ok(devices.iter().map(locality).collect())
    }

    /// The distance of a device that is in no known place.
    pub const FAR: usize = 2;

    /// How far the device is from a process with `binding`: 0 in its own part, 1 in its package, and
    /// otherwise [`FAR`](Self::FAR).
    pub fn distance(&self, binding: &CpuSet) -> usize {
        self.0.iter().position(|cpus| cpus.holds(binding)).unwrap_or(Self::FAR)
    }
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
}
