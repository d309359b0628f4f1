//! All-to-all in which short blocks are gathered by host.

use std::iter::successors;

use weft_core::Result;

use super::direct::{self, Peers};
use crate::bundle::{Bundle, Record, deliver};
use crate::subgroup::Hierarchy;
use crate::{Blocks, Coll};

/// A longer block costs a NIC more in bytes than in its message.
const SHORT_BYTES: u16 = 256;
/// How many other groups a rank sends to in a round, if its group is of the mean size.
const GROUPS_PER_RANK: usize = 8;

/// The ranks of a group share out the other groups. Each collects its group's short blocks for those, and sends
/// them in one bundle to each. The rank that receives a bundle hands out its blocks within its own group. If there
/// are too many groups for one round, a block's way is a hop for each digit of the distance, as in Bruck's algorithm.
///
/// Long blocks then go straight to their ranks. `outgoing` is `None` for `MPI_IN_PLACE`.
///
/// Cost: for h groups of g, ceil(log_8g h) rounds in which a rank sends g - 1 bundles within its group and up to 8
/// outside. Then it sends g - 1 more, and a message for each long block.
pub async fn run(coll: &Coll<'_>, outgoing: Option<&Blocks>, incoming: &Blocks) -> Result<()> {
    let ((hierarchy, inner, _), me, p) = (coll.hierarchy(), coll.rank(), coll.size());
    let (mut own, blocks) = (Bundle::default(), outgoing.unwrap_or(incoming));
    let add = |to| to != me && own.add((me, to), &blocks.get(to), SHORT_BYTES);
    let long_destinations = Vec::from_iter((0..p).map(add));

    let (mut held, groups) = (vec![own], hierarchy.group_count());
    let radix = GROUPS_PER_RANK * (p / groups) + 1;
    for stride in successors(Some(1), |it| Some(it * radix)).take_while(|&it| it < groups) {
        let round = Round::new(hierarchy, stride, radix);
        let carrier = |record: Record<'_>| match round.channel_of(record) {
            Some(channel) => channel % inner.size(),
            None => inner.rank(),
        };
        held = round.cross(coll, within_group(&inner, held, carrier).await?).await?;
    }
    held = within_group(&inner, held, |record| hierarchy.locate(record.destination()).1).await?;

    let long_sources = deliver(coll, &held, 0..p, |source| incoming.get(source))?;
    let peers = Peers(Some([&long_destinations, &long_sources]));
    match outgoing {
        Some(outgoing) => direct::run(coll, outgoing, incoming, peers).await,
        None => direct::in_place(coll, incoming, peers).await,
    }
}

/// Passes each record to the rank of the group that `next` gives, and returns those that are now here.
async fn within_group(
    inner: &Coll<'_>,
    held: Vec<Bundle>,
    next: impl Fn(Record<'_>) -> usize,
) -> Result<Vec<Bundle>> {
    let mut sends = Vec::from_iter((0..inner.size()).map(|rank| (rank, Bundle::default())));
    held.into_iter().for_each(|it| it.records().for_each(|it| sends[next(it)].1.push(it)));
    sends.rotate_left(inner.rank());
    let (_, kept) = sends.remove(0);
    let sources = Vec::from_iter((1..inner.size()).map(|distance| inner.before(distance)));
    let mut held = Bundle::exchange(inner, sends, &sources).await?;
    held.push(kept);
    Ok(held)
}

/// One round between the groups. A *channel* carries one bundle out of each group, and its ranks take the
/// channels in turn.
struct Round<'a> {
    hierarchy: &'a Hierarchy,
    /// Blocks move by a multiple of `stride` groups: their distance's digit, from 1 to `hops`.
    stride: usize,
    radix: usize,
    hops: usize,
    /// How many channels share a hop, so that few groups still keep all their ranks busy.
    width: usize,
}

impl<'a> Round<'a> {
    fn new(hierarchy: &'a Hierarchy, stride: usize, radix: usize) -> Self {
        let groups = hierarchy.group_count();
        let hops = (groups.div_ceil(stride)).min(radix) - 1;
        let width = (hierarchy.greatest_size / (groups - 1)).max(1);
        Self { hierarchy, stride, radix, hops, width }
    }

    /// `None` if the record stays in this group for the round.
    fn channel_of(&self, record: Record<'_>) -> Option<usize> {
        let (group, index) = self.hierarchy.locate(record.destination());
        let groups = self.hierarchy.group_count();
        let distance = (group + groups - self.hierarchy.group) % groups;
        Some(
            (distance / self.stride % self.radix).checked_sub(1)? * self.width + index % self.width,
        )
    }

    /// The channel whose rank also receives `channel`. In a single round it leads to the group that `channel` comes
    /// from, so that one connection serves both.
    fn opposite(&self, channel: usize) -> usize {
        (self.hops - 1 - channel / self.width) * self.width + channel % self.width
    }

    /// Sends on the records that move in this round, and returns those that are now here.
    async fn cross(&self, coll: &Coll<'_>, held: Vec<Bundle>) -> Result<Vec<Bundle>> {
        let Self { hierarchy, stride, hops, width, .. } = *self;
        let (groups, ranks) = (hierarchy.group_count(), hierarchy.inner.size);
        let distance = |channel| (channel / width + 1) * stride;
        let rank_of = |distance, channel| {
            let group = (hierarchy.group + distance) % groups;
            hierarchy.rank_at(group, channel % hierarchy.group_size(group))
        };
        let ours = (hierarchy.inner.rank..hops * width).step_by(ranks);
        let bundle =
            |channel| (rank_of(distance(channel), self.opposite(channel)), Bundle::default());
        let (mut sends, mut kept) = (Vec::from_iter(ours.clone().map(bundle)), Bundle::default());
        for record in held.iter().flat_map(Bundle::records) {
            self.channel_of(record).map_or(&mut kept, |it| &mut sends[it / ranks].1).push(record);
        }
        drop(held);
        let source = |channel| rank_of(groups - distance(channel), channel);
        let sources = Vec::from_iter(ours.map(|channel| source(self.opposite(channel))));
        let mut held = Bundle::exchange(coll, sends, &sources).await?;
        held.push(kept);
        Ok(held)
    }
}
