//! Finds the port of an RDMA device that a libfabric entry is on. libfabric names only the device, and lists
//! it once for each IP address.

use std::fs;
use std::net::IpAddr;
use std::path::Path;

use super::info::Info;
use crate::nic::{names_in, without_port};

/// Whether `info`, which is on the device of `nic`, is on the port that `nic` names, if it names one.
pub fn agrees(info: &Info, nic: &str) -> bool {
    let Some((device, port)) = nic.split_once(':') else { return true };
    let interface = || info.source_ip().and_then(interface_with);
    may_be_port(Path::new("/sys/class"), device, port, interface)
}

fn interface_with(ip: IpAddr) -> Option<String> {
    let all = if_addrs::get_if_addrs().ok()?;
    all.iter().find(|it| it.ip() == ip).map(|it| without_port(&it.name).into())
}

/// Whether `interface` runs on `port` of `device`. `classes` is `/sys/class`.
fn may_be_port(
    classes: &Path,
    device: &str,
    port: &str,
    interface: impl FnOnce() -> Option<String>,
) -> bool {
    let folder = classes.join("infiniband").join(device).join("ports");
    let ports = names_in(&folder);
    if ports.len() < 2 {
        return ports.iter().all(|it| it == port);
    }
    let Some(interface) = interface() else { return false };
    let read = |path: &Path| fs::read_to_string(path).unwrap_or_default().trim().to_owned();
    // A RoCE port lists its interfaces. An IPoIB interface has its port's number, counted from 0.
    let lists_it = |port: &&String| {
        let links = folder.join(port).join("gid_attrs/ndevs");
        names_in(&links).iter().any(|link| read(&links.join(link)) == interface)
    };
    if let Some(found) = ports.iter().find(lists_it) {
        return found == port;
    }
    let index = read(&classes.join("net").join(&interface).join("dev_port"));
    index.parse().is_ok_and(|index: u32| (index + 1).to_string() == port)
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn an_interface_leads_to_its_own_port() {
        let classes = tempfile::tempdir().unwrap();
        for (path, text) in [
            ("infiniband/mlx4_0/ports/1/state", ""),
            ("infiniband/mlx4_0/ports/2/state", ""),
            ("infiniband/mlx4_1/ports/1/gid_attrs/ndevs/0", "eth0\n"),
            ("infiniband/mlx4_1/ports/2/gid_attrs/ndevs/2", "eth1.7\n"),
            ("infiniband/mlx5_0/ports/1/state", ""),
            ("net/ib1/dev_port", "1\n"),
            ("net/eth1.7/dev_port", "0\n"),
        ] {
            let path = classes.path().join(path);
            fs::create_dir_all(path.parent().unwrap()).unwrap();
            fs::write(path, text).unwrap();
        }
        let ports = |device, interface: Option<&str>| {
            ["1", "2"]
                .map(|it| may_be_port(classes.path(), device, it, || interface.map(Into::into)))
        };
        assert_eq!(ports("mlx4_0", Some("ib1")), [false, true]);
        assert_eq!(ports("mlx4_1", Some("eth1.7")), [false, true]);
        assert_eq!(ports("mlx4_1", Some("eth0")), [true, false]);
        assert_eq!(ports("mlx4_1", None), [false, false]);
        assert_eq!(ports("mlx5_0", None), [true, false]);
    }
}
