//! How near the long collectives come to the least time that the NICs allow.

use weft_comm::sim::Hardware;

use crate::rig::Cluster;
use crate::timing::{Timed, Timing};

/// Times 16 MiB on `hosts` hosts of `ranks` ranks and `nics` NICs. Copies are free, since with 128 ranks a host's
/// memory would otherwise set a bound far above that of its NICs.
pub fn assert_is_near(collective: Timed, (hosts, ranks, nics): (u32, u32, u32)) {
    let hardware = Hardware::epyc_128(nics).with_packet_trains().with_free_copies();
    let Timing { ns, nic_bound_ns, .. } =
        Cluster::on(hardware, hosts, ranks).time(collective, 16 << 20);
    let ratio = ns as f64 / nic_bound_ns as f64;
    let shape = format!("{collective:?} on {hosts} hosts of {ranks} ranks and {nics} NICs");
    println!("simulated: {shape}: {} us, {ratio:.2} times the bound", ns / 1000);
    assert!((1.0..=1.3).contains(&ratio), "{shape} takes {ratio} times the bound");
}
