//! Which ranks share a host.

mod mapping;

use std::ops::Range;
use std::sync::Arc;

/// The host of each rank. Its memory follows the placement's description, not the number of ranks.
///
/// Hosts are numbered from 0, and each has at least one rank.
#[derive(Clone, Debug)]
pub struct HostMap {
    ranks: u32,
    hosts: u32,
    /// The sections in order of rank. If they end before the ranks do, they repeat.
    sections: Arc<[Section]>,
}

/// The two regular ways to place ranks.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum HostPattern {
    /// The ranks of each host are consecutive. [`HostMap::run_of`] tells how many there are.
    Blocks,
    /// The hosts take turns, again and again.
    Cycle {
        /// How many consecutive ranks a host gets in its turn.
        ranks_per_turn: u32,
    },
}

/// Ranks that are placed by going through `blocks` again and again.
#[derive(Debug)]
struct Section {
    ranks: Range<u32>,
    blocks: Vec<Placed>,
}

/// A block, with the part of one pass through its section that it places.
#[derive(Debug)]
struct Placed {
    offsets: Range<u32>,
    first_host: u32,
    ranks_per_host: u32,
}

/// Consecutive hosts that get the same number of consecutive ranks.
#[derive(Clone, Copy, Debug)]
struct Block {
    first_host: u32,
    hosts: u32,
    ranks_per_host: u32,
}

/// Blocks, and how many times to go through them.
type Repeat = (Vec<Block>, u32);

impl HostMap {
    /// Fills each host with `ranks_per_host` consecutive ranks. Both numbers are at least 1.
    pub fn blocks(ranks: u32, ranks_per_host: u32) -> Self {
        let block = Block { first_host: 0, hosts: ranks, ranks_per_host };
        Self::new(ranks, [(vec![block], 1)]).expect("a job and its hosts have ranks")
    }

    /// Any placement of at least one rank. Gaps in the hosts' numbers are closed.
    pub fn from_hosts(host_of_each_rank: &[u32]) -> Self {
        Self::new(host_of_each_rank.len() as u32, [(Self::blocks_of(host_of_each_rank), 1)])
            .expect("there is a rank")
    }

    /// Formats a placement as a `PMI_process_mapping`.
    pub fn mapping_of(host_of_each_rank: &[u32]) -> String {
        // A mapping starts again until all ranks are placed, so a period of it is enough.
        let all = host_of_each_rank;
        let returns_to_first =
            (1..all.len()).filter(|&at| all[at] == all[0] && all[at - 1] != all[0]);
        let period = returns_to_first.take(8).find(|&at| all[at..] == all[..all.len() - at]);
        let blocks = Self::blocks_of(&all[..period.unwrap_or(all.len())]);
        let block = |it: &Block| format!(",({},{},{})", it.first_host, it.hosts, it.ranks_per_host);
        format!("(vector{})", String::from_iter(blocks.iter().map(block)))
    }

    fn blocks_of(host_of_each_rank: &[u32]) -> Vec<Block> {
        let mut blocks: Vec<Block> = Vec::new();
        for run in host_of_each_rank.chunk_by(|a, b| a == b) {
            let (host, ranks_per_host) = (run[0], run.len() as u32);
            match blocks.last_mut() {
                Some(last)
                    if last.first_host.checked_add(last.hosts) == Some(host)
                        && last.ranks_per_host == ranks_per_host =>
                {
                    last.hosts += 1;
                }
                _ => blocks.push(Block { first_host: host, hosts: 1, ranks_per_host }),
            }
        }
        blocks
    }

    /// Reads a `PMI_process_mapping`. `None` if it is empty or malformed, or places no rank.
    pub fn from_mapping(text: &str, ranks: u32) -> Option<Self> {
        Self::new(ranks, mapping::parse(text)?)
    }

    /// Keeps as much of the description as `ranks` need.
    fn new(ranks: u32, description: impl IntoIterator<Item = Repeat>) -> Option<Self> {
        let mut sections: Vec<Section> = Vec::new();
        for (blocks, times) in description {
            let start = sections.last().map_or(0, |last| last.ranks.end);
            sections.extend(Section::new(start..ranks, &blocks, times));
        }
        let hosts = close_gaps(sections.iter_mut().flat_map(|each| &mut each.blocks).collect());
        (hosts > 0).then(|| Self { ranks, hosts, sections: sections.into() })
    }

    /// The host that `rank` runs on.
    pub fn host_of(&self, rank: u32) -> u32 {
        let (block, offset) = self.block_of(rank);
        block.first_host + offset / block.ranks_per_host
    }

    /// The run of hosts with equal counts that `rank` is placed in: its ranks, and how many consecutive ones
    /// each host gets.
    pub fn run_of(&self, rank: u32) -> (Range<u32>, u32) {
        let (block, offset) = self.block_of(rank);
        let start = rank - offset;
        (start..self.ranks.min(start + block.offsets.len() as u32), block.ranks_per_host)
    }

    /// How the ranks are placed, if that is regular.
    pub fn pattern(&self) -> Option<HostPattern> {
        let blocks = || self.sections.iter().flat_map(|section| &section.blocks);
        let is_one_pass = |section: &Section| section.ranks.len() as u32 == section.period();
        let ends_in_one_pass =
            self.period() == self.ranks && self.sections.last().is_some_and(is_one_pass);
        if ends_in_one_pass
            && self.sections.iter().all(is_one_pass)
            && blocks().map(Placed::hosts).sum::<u32>() == self.hosts
        {
            return Some(HostPattern::Blocks);
        }
        let ranks_per_turn = blocks().next()?.ranks_per_host;
        let is_whole =
            |it: &Placed| Some(it.offsets.len() as u32) == self.hosts.checked_mul(ranks_per_turn);
        let is_cycle = blocks().all(|it| (it.first_host, it.ranks_per_host) == (0, ranks_per_turn))
            && blocks().rev().skip(ends_in_one_pass.into()).all(is_whole);
        is_cycle.then_some(HostPattern::Cycle { ranks_per_turn })
    }

    /// The block that places `rank`, and how many ranks it has placed before in that pass.
    fn block_of(&self, rank: u32) -> (&Placed, u32) {
        assert!(rank < self.ranks, "rank {rank} is not in a job of {}", self.ranks);
        let rank = rank % self.period();
        let section = &self.sections[self.sections.partition_point(|each| each.ranks.end <= rank)];
        let offset = (rank - section.ranks.start) % section.period();
        let index = section.blocks.partition_point(|each| each.offsets.end <= offset);
        let block = &section.blocks[index];
        (block, offset - block.offsets.start)
    }

    /// How many ranks the job has.
    pub fn ranks(&self) -> u32 {
        self.ranks
    }

    /// How many hosts the job has.
    pub fn host_count(&self) -> u32 {
        self.hosts
    }

    /// The ranks on `host`, in rising order.
    pub fn ranks_on(&self, host: u32) -> impl Iterator<Item = u32> {
        repeat_over(0..self.ranks, self.period(), move || {
            self.sections.iter().flat_map(move |section| {
                repeat_over(section.ranks.clone(), section.period(), move || {
                    section.blocks.iter().flat_map(move |block| block.offsets_on(host))
                })
            })
        })
    }

    /// The lowest rank on `host`.
    pub fn first_on(&self, host: u32) -> u32 {
        self.ranks_on(host).next().expect("every host has a rank")
    }

    fn period(&self) -> u32 {
        self.sections[self.sections.len() - 1].ranks.end
    }
}

impl Section {
    /// Places the first of the `unplaced` ranks. `None` if it would place none.
    fn new(unplaced: Range<u32>, blocks: &[Block], times: u32) -> Option<Self> {
        let room = unplaced.end - unplaced.start;
        let (mut placed, mut period) = (Vec::new(), 0);
        for &Block { first_host, hosts, ranks_per_host } in blocks {
            let count = hosts.saturating_mul(ranks_per_host).min(room - period);
            if count > 0 {
                placed.push(Placed { offsets: period..period + count, first_host, ranks_per_host });
                period += count;
            }
        }
        let count = period.saturating_mul(times).min(room);
        (count > 0).then(|| Self { ranks: unplaced.start..unplaced.start + count, blocks: placed })
    }

    fn period(&self) -> u32 {
        self.blocks[self.blocks.len() - 1].offsets.end
    }
}

impl Placed {
    fn hosts(&self) -> u32 {
        (self.offsets.end - self.offsets.start).div_ceil(self.ranks_per_host)
    }

    fn offsets_on(&self, host: u32) -> Range<u32> {
        let index = host.checked_sub(self.first_host).filter(|&index| index < self.hosts());
        index.map_or(0..0, |index| {
            let start = self.offsets.start + index * self.ranks_per_host;
            start..start.saturating_add(self.ranks_per_host).min(self.offsets.end)
        })
    }
}

/// Lays a pattern of rising offsets over `ranks`, once every `period`.
fn repeat_over<I: Iterator<Item = u32>>(
    ranks: Range<u32>,
    period: u32,
    pattern: impl Fn() -> I,
) -> impl Iterator<Item = u32> {
    let end = ranks.end;
    ranks.step_by(period as usize).flat_map(move |start| {
        pattern().take_while(move |&offset| offset < end - start).map(move |offset| start + offset)
    })
}

/// Renumbers the hosts in their order so that none is without ranks, and counts them.
fn close_gaps(mut blocks: Vec<&mut Placed>) -> u32 {
    blocks.sort_by_key(|block| block.first_host);
    let (mut count, mut skipped) = (0, 0);
    for block in blocks {
        skipped += (block.first_host - skipped).saturating_sub(count);
        block.first_host -= skipped;
        count = count.max(block.first_host + block.hosts());
    }
    count
}

#[cfg(test)]
mod tests;
