//! The UCX settings that weft applies by itself, unless the user has made the same setting.

use std::path::PathBuf;
use std::{env, fs};

use weft_settings::Settings;

use super::describe::Resources;
use super::library::Version;
use crate::network::{devices, locked};
use crate::nic::{self, NicChoice, RdmaPort};

/// A setting's name, without `UCX_`, and its value.
pub type Tuning<'a> = (&'a str, &'a str);

/// The locked memory that is kept free for each transport on each RDMA port. On soft-RoCE the two transports
/// together take about 77 MiB, or about 5 MiB with short queues. An mlx5 port has five or more.
const USUAL_BUFFER_BYTES: usize = 64 << 20;
const SHORT_BUFFER_BYTES: usize = 7 << 19;
/// Each further rail is opened only if this much more memory can be locked.
const RAIL_BYTES: usize = 10 * USUAL_BUFFER_BYTES;
/// A rank opens at least the first and at most the second number of equally fast ports, if the host has them.
const RAILS: [usize; 2] = [2, 4];
const SHORT_QUEUES: [Tuning<'static>; 3] =
    [("IB_RX_QUEUE_LEN", "128"), ("IB_RX_BUFS_GROW", "160"), ("IB_TX_BUFS_GROW", "80")];

/// A TCP segment of this size holds the longest packet with all its headers.
const TCP_SEGMENTS: [Tuning<'static>; 2] =
    [("TCP_TX_SEG_SIZE", "132k"), ("TCP_RX_SEG_SIZE", "132k")];

/// In UCX's shared memory, a segment of this size holds a packet of 16 KiB, and an element of the queue a short one of
/// 200 bytes.
pub const SHM_SEGMENTS: [Tuning<'static>; 2] =
    [("MM_SEG_SIZE", "16448"), ("MM_FIFO_ELEM_SIZE", "256")];

/// UCX 1.13 aborts if a TCP connection breaks while it holds a message of its wireup handshake. It starts
/// that handshake for any send that does not use its `short` protocol, so these settings make every packet
/// use that one.
pub const WITHOUT_WIREUP: [Tuning<'static>; 4] = [
    ("TLS", "tcp"),
    ("RESOLVE_REMOTE_EP_ID", "off"),
    ("ZCOPY_THRESH", "inf"),
    ("RNDV_THRESH", "inf"),
];

/// How much locked memory to leave to UCX for `resources` on RDMA ports under `limit`, and the settings for that.
pub fn for_locked_memory(resources: usize, limit: usize) -> (usize, &'static [Tuning<'static>]) {
    match limit < 2 * resources * USUAL_BUFFER_BYTES {
        true => (resources * SHORT_BUFFER_BYTES, &SHORT_QUEUES),
        false => (resources * USUAL_BUFFER_BYTES, &[]),
    }
}

/// Keeps RC in a job of more than 256 `ranks`, if no better transport has RDMA. UCX would take UD, on which it only
/// emulates gets and puts.
pub fn for_job_size(ranks: usize, resources: &Resources) -> Option<Tuning<'static>> {
    (ranks > 256 && resources.on_rdma() > 0 && !resources.have_scalable_rdma())
        .then_some(("NUM_EPS", "256"))
}

/// What this host and weft's own settings call for.
pub fn wanted(settings: &Settings, version: Version, rails: usize) -> Vec<Tuning<'static>> {
    // Otherwise the first packet that does not use UCX's `short` protocol waits for a handshake of its own.
    let mut wanted = vec![("RESOLVE_REMOTE_EP_ID", "on")];
    if devices::has_soft_roce() {
        // Otherwise UCX discards every datagram from this device, and connecting hangs.
        wanted.push(("UD_ETH_DGID_CHECK", "n"));
        // Gets and puts can otherwise fail on this device. weft never fences, so it gives up nothing.
        if version >= [1, 15, 0] {
            wanted.push(("FENCE_MODE", "weak"));
        }
    }
    // Otherwise each round of the keepalive looks at 128 peers, and a loss takes longer to notice in a larger job.
    wanted.push(("KEEPALIVE_NUM_EPS", "inf"));
    // Otherwise a get or a put uses one rail. Older versions accept this setting or not, but never stripe.
    if version >= [1, 16, 0] && rails > 1 {
        wanted.push(("MAX_RMA_RAILS", ["2", "3", "4"][rails.min(RAILS[1]) - 2]));
    }
    // weft chooses the interface, and a bridge may be the only one that leads anywhere.
    if version >= [1, 15, 0] {
        wanted.push(("TCP_BRIDGE_ENABLE", "y"));
    }
    // Otherwise UCX keeps reading `/proc/net`, and aborts once that has gone with the program's main thread.
    wanted.push((if version >= [1, 15, 0] { "TCP_PREFER_DEFAULT" } else { "PREFER_DEFAULT" }, "n"));
    // Otherwise a long packet takes a system call for each 8 KiB. A peer's receive segment must hold what
    // this rank sends, so set both sizes or neither.
    if !TCP_SEGMENTS.iter().any(|(name, _)| user_has_set(&format!("UCX_{name}"))) {
        // Older versions accept a transport's settings only without the transport's prefix.
        let prefix = if version >= [1, 15, 0] { "" } else { "TCP_" };
        wanted.extend(TCP_SEGMENTS.map(|(name, value)| (&name[prefix.len()..], value)));
    }
    // `cma` and `posix` reach a peer's memory by its pid, and UCX aborts if the kernel refuses that. `sysv`
    // works between containers and under `ulimit -f`, and leaves nothing behind.
    let refused = if settings.cross_memory { "^cma,posix" } else { "^cma,posix,knem,xpmem" };
    wanted.push(("TLS", refused));
    wanted
}

/// Whether a worker that has only TCP should use [`WITHOUT_WIREUP`]. That works only if the user has changed
/// none of the settings involved.
pub fn must_avoid_wireup(version: Version) -> bool {
    let others = ["BCOPY_THRESH", "PROTO_ENABLE"];
    let mut names = WITHOUT_WIREUP.iter().chain(&TCP_SEGMENTS).map(|(name, _)| name).chain(&others);
    let is_changed = |name: &&str| {
        let is_same = *name == "TLS" && env::var_os("UCX_TLS").is_some_and(|it| it == "tcp");
        user_has_set(&format!("UCX_{name}")) && !is_same
    };
    version < [1, 14, 0] && !names.any(is_changed)
}

/// The RDMA ports to open, if the process may lock `locked_limit` bytes.
pub fn rails(nic_choice: &NicChoice, locked_limit: Option<usize>) -> Vec<&RdmaPort> {
    let nearest = nic_choice.rdma.iter().filter(|port| port.is_nearest).count();
    let affordable = locked_limit.map_or(usize::MAX, |limit| (limit / RAIL_BYTES).max(1));
    nic_choice.rails(nearest.clamp(RAILS[0], RAILS[1]).min(affordable))
}

/// The value for `UCX_NET_DEVICES`. It includes the chosen TCP interface, in case RDMA does not work.
pub fn devices(settings: &Settings, nic_choice: Option<&NicChoice>) -> Option<String> {
    match &settings.device {
        // UCX's name of an RDMA device ends in a port.
        Some(device) => nic::port_of(device).or_else(|| Some(device.clone())),
        None => {
            let ports = rails(nic_choice?, locked::limit()).into_iter().map(|port| &port.name);
            let names: Vec<_> = ports.chain(&nic_choice?.interface).cloned().collect();
            (!names.is_empty()).then(|| names.join(","))
        }
    }
}

/// Makes UCX pair RoCE ports by subnet. It would otherwise pair any two, and hang if they cannot talk.
pub fn reachability(nic_choice: Option<&NicChoice>) -> Option<Tuning<'static>> {
    nic_choice?.has_separate_subnets.then_some(("IB_ROCE_LOCAL_SUBNET", "y"))
}

/// Makes TCP use IPv6 if only that reaches the other hosts. UCX would prefer an interface's IPv4 address.
pub fn address_family(nic_choice: Option<&NicChoice>, version: Version) -> Option<Tuning<'static>> {
    let name = if version >= [1, 15, 0] { "TCP_AF_PRIO" } else { "AF_PRIO" };
    nic_choice?.address?.is_ipv6().then_some((name, "inet6"))
}

/// Whether the environment or a `ucx.conf` gives `variable` a value.
pub fn user_has_set(variable: &str) -> bool {
    let folders = [Some("/etc/ucx".into()), env::var_os("HOME"), env::var_os("UCX_CONFIG_DIR")];
    let folders = folders.into_iter().flatten().map(PathBuf::from).chain([".".into()]);
    let mut files = folders.filter_map(|folder| fs::read(folder.join("ucx.conf")).ok());
    env::vars_os().any(|(name, _)| same_setting(&name.to_string_lossy(), variable))
        || files.any(|file| file_sets(&String::from_utf8_lossy(&file), variable))
}

fn file_sets(file: &str, variable: &str) -> bool {
    let lines = file.trim_start_matches('\u{feff}').lines();
    let mut names = lines.filter_map(|line| Some(line.split_once(['=', ':'])?.0.trim()));
    names.any(|name| same_setting(name, variable))
}

/// Whether `name` sets `variable`. A setting can also be made for some transports only, as in
/// `UCX_RC_RX_QUEUE_LEN`.
fn same_setting(name: &str, variable: &str) -> bool {
    let field =
        ["UCX", "_UD", "_IB", "_MM"].iter().fold(variable, |rest, it| rest.trim_start_matches(it));
    name.starts_with("UCX_") && name.ends_with(field)
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn rank_opens_its_nearest_ports_as_far_as_locked_memory_allows() {
        let opened = |ports: usize, nearest: usize, limit| {
            let port = |index| RdmaPort {
                name: format!("mlx5_{index}:1"),
                subnet: "one".into(),
                is_nearest: index < nearest,
            };
            let choice = NicChoice { rdma: (0..ports).map(port).collect(), ..Default::default() };
            rails(&choice, limit).len()
        };
        assert_eq!(
            [opened(1, 1, None), opened(2, 1, None), opened(8, 4, None), opened(8, 8, None)],
            [1, 2, 4, 4]
        );
        assert_eq!([opened(8, 4, Some(64 << 20)), opened(8, 4, Some(2 << 30))], [1, 3]);
    }

    #[test]
    fn large_job_keeps_rc_unless_the_device_has_dc() {
        let is_capped = |ranks, transports: &[&str]| {
            let on_port = |name: &&str| (name.to_string(), vec!["dev0:1".into()]);
            for_job_size(ranks, &Resources(transports.iter().map(on_port).collect())).is_some()
        };
        assert!(is_capped(257, &["rc_verbs", "ud_verbs"]));
        assert!(!is_capped(256, &["rc_verbs", "ud_verbs"]));
        assert!(!is_capped(100_000, &["dc_mlx5", "rc_mlx5", "ud_mlx5"]));
    }

    #[test]
    fn port_with_more_transports_needs_more_locked_memory() {
        let (soft_roce, mlx5) = (2, 5);
        assert!(for_locked_memory(soft_roce, 8 << 20).0 < 8 << 20);
        assert!(for_locked_memory(mlx5, 8 << 20).0 > 8 << 20);
        assert!(for_locked_memory(soft_roce, 256 << 20).1.is_empty());
        assert_eq!(for_locked_memory(mlx5, 256 << 20).1, SHORT_QUEUES);
    }

    #[test]
    fn a_file_sets_only_what_it_assigns() {
        let file = "\u{feff}UCX_TLS = rc\r\n# UCX_FENCE_MODE=weak\r\n[Site]\r\n\
                    UCX_UD_VERBS_ETH_DGID_CHECK=y\r\nUCX_LOG_FILE_SIZE=1m\r\n";
        assert!(file_sets(file, "UCX_TLS"));
        assert!(file_sets(file, "UCX_UD_ETH_DGID_CHECK"));
        assert!(!file_sets(file, "UCX_FENCE_MODE"));
        assert!(!file_sets(file, "UCX_LOG_FILE"));
    }
}
