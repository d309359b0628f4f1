//! What weft knows of each provider beyond what `fi_getinfo` says: its rules, and how it moves data fastest.

use weft_libfabric_sys as sys;

use crate::network::TCP_EAGER_BYTES;
use crate::network::wire::PacketHeader;
use crate::{Capabilities, Mover};

/// With its header, a packet of this size fits in one buffer of rxm, and in one packet of EFA. Longer messages
/// take a slower protocol there.
const USUAL_PAYLOAD_BYTES: usize = 8 << 10;
/// On the shm provider, a longer message is faster by cross-memory attach than in packets.
const SHM_PREFIX_BYTES: usize = 20 << 10;
/// Over TCP, the handshake of a get is a small part of a longer message's time.
pub const TCP_TAGGED_BYTES: usize = 1 << 20;

/// The version of the API to ask a library of version `library` for.
///
/// Under 1.17, efa does not use the RDMA READ of the first two EFA parts. 1.18 has the same structures, and
/// later versions have longer ones.
pub fn api_version(library: u32) -> u32 {
    library.min(sys::API_VERSION + 1)
}

/// Whether weft can keep the rules of the fabric with this name.
///
/// `efa-direct` buffers no packet for which no receive is posted, and the target of a get must know the
/// initiator. The fabric `efa` has neither rule, on the same device.
pub fn is_usable(fabric: &str) -> bool {
    fabric != "efa-direct"
}

/// Whether to open the completion queue of `provider` with a file descriptor, on which a rank can sleep.
///
/// On cxi that costs interrupts and latency. psm2 and psm3 signal the descriptor only while they are polled,
/// and opx accepts the request but has none.
pub fn wants_descriptor(provider: &str) -> bool {
    !matches!(provider, "cxi" | "opx" | "psm2" | "psm3")
}

/// Whether a put of `len` bytes is sure to have been placed when it completes, without
/// `FI_DELIVERY_COMPLETE`. With that flag, shm has the target do the copying.
pub fn places_put_unasked(provider: &str, inject_bytes: usize, len: usize) -> bool {
    provider == "shm" && len > inject_bytes
}

/// What a link of `provider` can do. `limits` are the most bytes of an inject, and of any operation.
pub fn capabilities(provider: &str, limits: (usize, usize), spans_hosts: bool) -> Capabilities {
    let [inline_bytes, longest] =
        [limits.0, limits.1].map(|it| it.saturating_sub(size_of::<PacketHeader>()));
    let (packet_bytes, prefix_bytes, mover) = match provider {
        // Beyond an inject, shm copies a packet by a system call, which costs as much as a get.
        "shm" => (inline_bytes, SHM_PREFIX_BYTES, Mover::Caller),
        // This provider cannot be made to close a connection, so a get or a tagged message would never end if
        // its peer's host fell silent.
        "tcp" if spans_hosts => (TCP_EAGER_BYTES, 0, Mover::Peer),
        "tcp" => (TCP_EAGER_BYTES, 0, Mover::Device),
        _ => (USUAL_PAYLOAD_BYTES, 0, Mover::Device),
    };
    let packet_bytes = packet_bytes.min(longest);
    Capabilities {
        inline_bytes: inline_bytes.min(packet_bytes),
        eager_bytes: packet_bytes,
        prefix_bytes,
        tagged_bytes: if provider == "tcp" && !spans_hosts { TCP_TAGGED_BYTES } else { 0 },
        warm_up_bytes: 0,
        packet_bytes,
        transfer_bytes: limits.1.min(1 << 30),
        mover,
        rails: 1,
        reaches_devices: false,
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn api_is_the_newest_with_the_structures_of_the_headers() {
        let version = |(major, minor): (u32, u32)| major << 16 | minor;
        let asked = [(1, 17), (1, 18), (1, 22), (2, 6)].map(version).map(api_version);
        assert_eq!(asked, [(1, 17), (1, 18), (1, 18), (1, 18)].map(version));
    }

    #[test]
    fn efa_is_used_through_the_fabric_that_buffers_packets() {
        let listed = ["efa-direct", "efa", "cxi", "IB-0xfe80000000000000", "192.0.2.0/24"];
        assert_eq!(listed.map(is_usable), [false, true, true, true, true]);
    }

    #[test]
    fn only_providers_that_wake_a_sleeper_cheaply_get_a_descriptor() {
        let all = ["cxi", "efa", "opx", "psm2", "psm3", "tcp", "verbs;ofi_rxm"];
        let wanting = Vec::from_iter(all.into_iter().filter(|it| wants_descriptor(it)));
        assert_eq!(wanting, ["efa", "tcp", "verbs;ofi_rxm"]);
    }

    #[test]
    fn native_providers_get_long_messages_within_their_limits() {
        // The limits are those in the providers' sources.
        for (provider, inject, longest) in [
            ("cxi", 192, u32::MAX as usize),
            ("efa", 4096, usize::MAX),
            ("opx", 16, 1 << 31),
            ("psm2", 64, u32::MAX as usize & !0xfff),
            ("verbs;ofi_rxm", 192, 8 << 20),
        ] {
            let can = capabilities(provider, (inject, longest), true);
            assert_eq!((can.mover, can.eager_bytes), (Mover::Device, 8 << 10), "{provider}");
            assert!(can.inline_bytes < inject && (1..=longest).contains(&can.transfer_bytes));
            assert!(!places_put_unasked(provider, inject, 1 << 20), "{provider}");
        }
    }
}
