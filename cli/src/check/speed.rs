//! Measures latency and bandwidth between two hosts, with the rounds of `weft bench`.

use std::time::Duration;

use weft::Result;
use weft_pmi::Manager;

use super::finding::{Finding, Layer, Speed};
use crate::bench::channel::Channel;
use crate::bench::links::each_way;

const TIME: Duration = Duration::from_millis(100);

/// Both ranks call it. Only the first ranks of their hosts measure, so that they have the NICs to themselves.
pub fn measure(
    manager: &Manager,
    channel: &mut impl Channel,
    layer: Layer,
    peer: u32,
    bytes: usize,
    found: &mut Vec<Finding>,
) -> Result<()> {
    if manager.leads_host() {
        let goes_first = manager.rank() < peer;
        let (microseconds, megabytes_per_second) =
            each_way(channel, goes_first, bytes, TIME, false)?;
        found.push(Finding::Speed(layer, Speed { microseconds, megabytes_per_second }));
    }
    Ok(())
}
