//! Lists the kernel's network devices, and says which of them UCX uses.

use std::path::Path;

use bytesize::ByteSize;
use rustix::process::{Resource, getrlimit};
use weft_transport::nic::{attribute, names_in};

use super::Section;
use super::transports::Library;

/// `classes` is where sysfs lists devices by kind.
pub fn section(classes: &Path, ucx: &Library) -> Section {
    let mut section = Section::new("Devices");
    let rdma = classes.join("infiniband");
    for device in names_in(&rdma) {
        let ports = rdma.join(&device).join("ports");
        for port in names_in(&ports) {
            let name = format!("{device}:{port}");
            section.add(&name, rdma_port(&name, &ports.join(port), ucx));
        }
    }
    for nic in names_in(&classes.join("cxi")) {
        section.add(nic, "Slingshot; usable if libfabric lists it under its cxi provider");
    }
    if section.facts.is_empty() {
        section.add("RDMA", "none: the kernel has no such device, so hosts would talk over TCP");
    } else {
        let limit = getrlimit(Resource::Memlock).current;
        let limit = limit.map_or("unlimited".into(), |bytes| ByteSize(bytes).to_string());
        section.add("ulimit -l", format!("{limit}, for the memory that RDMA registers"));
    }

    let interfaces = classes.join("net");
    for name in names_in(&interfaces) {
        // Files that are not interfaces lie there too.
        let state = attribute(&interfaces.join(&name), "operstate");
        if !state.is_empty() {
            let fault = state.ends_with("down").then(|| "it is down".into());
            let verdict = verdict(&name, fault, ucx, "it has an IP address");
            section.add(name, format!("network interface; {verdict}"));
        }
    }
    section
}

fn rdma_port(name: &str, port: &Path, ucx: &Library) -> String {
    let [link, rate, state] = ["link_layer", "rate", "state"].map(|name| attribute(port, name));
    // The state reads like `4: ACTIVE`.
    let state = state.rsplit(' ').next().unwrap_or_default();
    let fault = (state != "ACTIVE").then(|| {
        format!("the port is {state}; check its cable and, on InfiniBand, the subnet manager")
    });
    let verdict =
        verdict(name, fault, ucx, "its driver is installed (ibverbs-providers on Debian)");
    format!("RDMA over {link}, {rate}; {verdict}")
}

/// Whether UCX uses the device. If not, the `fault` is why, or else perhaps the unmet `condition`.
fn verdict(name: &str, fault: Option<String>, ucx: &Library, condition: &str) -> String {
    let Library::Usable { transports, .. } = ucx else {
        return format!("unusable: {}", fault.as_deref().unwrap_or("it needs the ucx transport"));
    };
    let users = transports.iter().filter(|(_, devices)| devices.iter().any(|it| it == name));
    let users: Vec<&str> = users.map(|(transport, _)| transport.as_str()).collect();
    match fault {
        _ if !users.is_empty() => format!("usable by {}", users.join(", ")),
        Some(fault) => format!("unusable: {fault}"),
        None => format!(
            "unusable: UCX passes it over\n\
             check that {condition}, and that UCX_NET_DEVICES and UCX_TLS allow it"
        ),
    }
}

#[cfg(test)]
mod tests {
    use std::fs;

    use super::*;

    #[test]
    fn each_unusable_device_gets_its_own_reason() {
        let classes = tempfile::tempdir().unwrap();
        let put = |path: &str, text: &str| {
            let path = classes.path().join(path);
            fs::create_dir_all(path.parent().unwrap()).unwrap();
            fs::write(path, format!("{text}\n")).unwrap();
        };
        for (port, state) in [(1, "4: ACTIVE"), (2, "2: INIT"), (3, "4: ACTIVE")] {
            put(&format!("infiniband/mlx5_0/ports/{port}/state"), state);
            put(&format!("infiniband/mlx5_0/ports/{port}/link_layer"), "InfiniBand");
            put(&format!("infiniband/mlx5_0/ports/{port}/rate"), "100 Gb/sec (4X EDR)");
        }
        put("cxi/cxi0/dev", "234:0");
        put("net/eth0/operstate", "down");
        put("net/bonding_masters", "");

        let transports = vec![("rc_mlx5".into(), vec!["mlx5_0:1".into()])];
        let ucx = Library::Usable { version: String::new(), transports };
        let facts = section(classes.path(), &ucx).facts;
        let expected = [
            ("mlx5_0:1", "RDMA over InfiniBand, 100 Gb/sec (4X EDR); usable by rc_mlx5"),
            ("mlx5_0:2", "unusable: the port is INIT"),
            ("mlx5_0:3", "ibverbs-providers"),
            ("cxi0", "Slingshot"),
            ("ulimit -l", "registers"),
            ("eth0", "unusable: it is down"),
        ];
        assert_eq!(facts.len(), expected.len(), "{facts:?}");
        for ((label, fact), (name, words)) in facts.iter().zip(expected) {
            assert!(label == name && fact.contains(words), "{label}: {fact}");
        }

        let facts = section(classes.path(), &Library::Unusable(String::new())).facts;
        assert!(facts[0].1.ends_with("unusable: it needs the ucx transport"), "{facts:?}");
    }
}
