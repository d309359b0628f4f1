//! Finds out which interfaces lead to a router, from the kernel's routing tables.
//!
//! It asks by netlink, because `/proc/net/route` shows only the main table, and each rail of a routed fabric
//! usually has a table of its own.

use std::io;

use rustix::net::{self, AddressFamily, RecvFlags, SendFlags, SocketFlags, SocketType};

/// The sizes of `nlmsghdr` and `rtmsg`, which start each route.
const HEADER_BYTES: usize = 16;
const ROUTE_BYTES: usize = 12;
/// `RTA_VIA`: a gateway whose address is of the other family.
const VIA: u16 = 18;

/// The interfaces that have a route through a gateway, in any table for IPv6 or for IPv4.
pub fn interfaces_with_a_gateway(is_ipv6: bool) -> io::Result<Vec<String>> {
    let socket =
        net::socket_with(AddressFamily::NETLINK, SocketType::RAW, SocketFlags::CLOEXEC, None)?;
    let mut request = [0; HEADER_BYTES + ROUTE_BYTES];
    let (len, flags) = (request.len() as u32, (libc::NLM_F_REQUEST | libc::NLM_F_DUMP) as u16);
    request[..4].copy_from_slice(&len.to_ne_bytes());
    request[4..8].copy_from_slice([libc::RTM_GETROUTE, flags].map(u16::to_ne_bytes).as_flattened());
    request[HEADER_BYTES] = if is_ipv6 { libc::AF_INET6 } else { libc::AF_INET } as u8;
    net::send(&socket, &request, SendFlags::empty())?;

    let (mut indices, mut buffer) = (std::collections::BTreeSet::new(), vec![0; 32 << 10]);
    loop {
        let (len, _) =
            rustix::io::retry_on_intr(|| net::recv(&socket, &mut buffer[..], RecvFlags::empty()))?;
        for message in records(&buffer[..len], |it| u32_at(it, 0).map(|len| len as usize)) {
            if u16_at(message, 4) != Some(libc::RTM_NEWROUTE) {
                let name = |index| net::netdevice::index_to_name(&socket, index).ok();
                return Ok(indices.into_iter().filter_map(name).collect());
            }
            indices.extend(gateway_interfaces(
                message.get(HEADER_BYTES + ROUTE_BYTES..).unwrap_or_default(),
            ));
        }
    }
}

/// The indices of the interfaces by which the route with these `attributes` reaches a gateway.
fn gateway_interfaces(attributes: &[u8]) -> Vec<u32> {
    let len = |record: &[u8]| u16_at(record, 0).map(usize::from);
    let value = |kind| records(attributes, len).find(|it| u16_at(it, 2) == Some(kind))?.get(4..);
    match value(libc::RTA_MULTIPATH) {
        Some(hops) => records(hops, len).filter_map(|hop| u32_at(hop, 4)).collect(),
        None => {
            let interface = value(libc::RTA_GATEWAY).or(value(VIA)).and(value(libc::RTA_OIF));
            Vec::from_iter(interface.and_then(|it| u32_at(it, 0)))
        }
    }
}

/// Splits `bytes` into netlink's records, which start with their length and are aligned to 4 bytes.
fn records(mut bytes: &[u8], len: impl Fn(&[u8]) -> Option<usize>) -> impl Iterator<Item = &[u8]> {
    std::iter::from_fn(move || {
        let record = bytes.get(..len(bytes).filter(|&len| len >= 4)?)?;
        bytes = bytes.get(record.len().next_multiple_of(4)..).unwrap_or_default();
        Some(record)
    })
}

fn u16_at(bytes: &[u8], at: usize) -> Option<u16> {
    bytes.get(at..)?.first_chunk().copied().map(u16::from_ne_bytes)
}

fn u32_at(bytes: &[u8], at: usize) -> Option<u32> {
    bytes.get(at..)?.first_chunk().copied().map(u32::from_ne_bytes)
}
