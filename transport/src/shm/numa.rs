//! Puts a segment's pages on the NUMA node of its owner, which polls them.
//!
//! Senders touch most pages first, so Linux would otherwise put them on the senders' nodes.

use std::{io, ptr};

use super::segment::Segment;

const MAX_NODES: usize = 1024;

/// To be called before any page is touched. It does nothing on a host with one node.
pub fn place_near_this_thread(segment: &Segment) {
    let nodes = std::fs::read_to_string("/sys/devices/system/node/has_memory");
    let has_several = nodes.is_ok_and(|list| list.contains([',', '-']));
    // Containers often refuse `mbind`. The first touch then places all but the bulk ring, which
    // is never polled.
    if has_several && prefer_own_node(segment).is_err() {
        segment.prefault_cells_and_lanes();
    }
}

/// The policy belongs to the file, so it holds whichever process touches a page. Returns the node.
fn prefer_own_node(segment: &Segment) -> io::Result<usize> {
    let mut node: libc::c_uint = 0;
    let nowhere = ptr::null_mut::<libc::c_void>();
    // SAFETY: the call writes only `node`.
    if unsafe { libc::syscall(libc::SYS_getcpu, nowhere, &raw mut node, nowhere) } != 0 {
        return Err(io::Error::last_os_error());
    }
    let (node, mut mask) = (node as usize % MAX_NODES, [0_u64; MAX_NODES / 64]);
    mask[node / 64] = 1 << (node % 64);
    let (start, len) = (segment.memory().cast::<u8>(), segment.memory().len());
    let (policy, mask) = (libc::MPOL_PREFERRED as usize, mask.as_ptr());
    // SAFETY: the call reads only the mask, of one bit less than it is told, and changes no byte.
    match unsafe { libc::syscall(libc::SYS_mbind, start, len, policy, mask, MAX_NODES + 1, 0) } {
        0 => Ok(node),
        _ => Err(io::Error::last_os_error()),
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn sender_faults_pages_in_under_the_owners_policy_unless_mbind_is_refused() {
        let (owners, file) = Segment::create().unwrap();
        let senders = Segment::map(&file).unwrap();
        let node = match prefer_own_node(&owners) {
            Ok(node) => node,
            Err(cause) => {
                return assert!(matches!(cause.raw_os_error(), Some(libc::EPERM | libc::ENOSYS)));
            }
        };
        let start = format!("{:x} ", senders.memory().addr());
        let maps = std::fs::read_to_string("/proc/self/numa_maps").unwrap();
        let line = maps.lines().find(|line| line.starts_with(&start)).unwrap();
        assert!(line.contains(&format!(" prefer:{node} ")), "{line}");
    }
}
