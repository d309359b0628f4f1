//! Measures between every two hosts of a job, or in a job on one host, between every two ranks.

use std::time::Duration;

use indicatif::ProgressBar;
use weft::{Comm, Level, Result};
use weft_job::Member;

use super::Args;
use super::channel::{Channel, Mpi};
use super::pair::{Pair, Pattern};
use super::report::Unit;
use super::report::links::{LinkEnd, LinkResult, Links};

const LATENCY_BYTES: usize = 8;

/// All ranks call it. The report is complete on rank 0.
pub fn measure(member: &mut Member, args: &Args, progress: &ProgressBar) -> Result<Links> {
    member.settings.transport = args.transports().pop().unwrap_or(member.settings.transport);
    let job = member.open()?;
    let world = weft::world_of(&job);
    let leads_host = world.split_by(Level::Host)?.is_some_and(|host| host.rank() == 0);
    let takes_part = leads_host || member.manager.hosts().host_count() == 1;
    let (mut ends, mut links) = (Vec::new(), Vec::new());
    if let Some(ranks) = world.split_some(takes_part.then_some(0), 0)? {
        let mine = (world.rank(), weft::host_name(), measure_all_pairs(&ranks, args, progress)?);
        let sending = (ranks.rank() > 0).then(|| ranks.send_value(0, &mine)).transpose()?;
        let others = (1..ranks.size()).filter(|_| sending.is_none());
        for rank in [Ok(mine)].into_iter().chain(others.map(|it| ranks.recv_value(it))) {
            let (rank, host, from_it): (_, _, Vec<LinkResult>) = rank?;
            ends.push(LinkEnd { rank, host });
            links.extend(from_it);
        }
    }
    job.close()?;
    Ok(Links::new(args.sizes()[0], args.check, ends, links))
}

/// Returns the links from this rank. The ranks pair off as in a round-robin tournament, with all pairs of a
/// round measuring at once, so the time grows with the number of hosts and not with its square.
fn measure_all_pairs(ranks: &Comm, args: &Args, progress: &ProgressBar) -> Result<Vec<LinkResult>> {
    let (me, bytes, mut links) = (ranks.rank(), args.sizes()[0], Vec::new());
    progress.set_length(rounds(ranks.size()) as u64);
    for round in 0..rounds(ranks.size()) {
        ranks.barrier()?;
        if let Some(peer) = partner(me, round, ranks.size()) {
            let mut channel = Mpi::new(ranks, peer);
            let (microseconds, megabytes_per_second) =
                each_way(&mut channel, me < peer, bytes, args.time(), args.check)?;
            links.push(LinkResult { from: me, to: peer, microseconds, megabytes_per_second });
        }
        progress.inc(1);
    }
    links.sort_by_key(|link| link.to);
    Ok(links)
}

/// Measures from each end of `channel` in turn. Returns the microseconds of a short message from this end, and
/// the MB/s of its messages of `bytes`.
pub fn each_way(
    channel: &mut impl Channel,
    goes_first: bool,
    bytes: usize,
    time: Duration,
    is_checked: bool,
) -> Result<(f64, f64)> {
    let mut median = |pattern, bytes| -> Result<f64> {
        if !goes_first {
            Pair::new(channel, pattern, bytes, is_checked)?.follow()?;
        }
        let measurement = Pair::new(channel, pattern, bytes, is_checked)?.lead(time)?;
        if goes_first {
            Pair::new(channel, pattern, bytes, is_checked)?.follow()?;
        }
        Ok(measurement.median)
    };
    let latency = Unit::Microseconds.of(LATENCY_BYTES, median(Pattern::PingPong, LATENCY_BYTES)?);
    Ok((latency, Unit::Megabytes.of(bytes, median(Pattern::Stream, bytes)?)))
}

fn rounds(ranks: usize) -> usize {
    (ranks - 1) | 1
}

/// The partner of `rank` in `round`. Two ranks meet in the round that is their sum, modulo an odd number. A
/// rank that would meet itself rests, or meets the rank that the odd number leaves out.
fn partner(rank: usize, round: usize, ranks: usize) -> Option<usize> {
    let odd = rounds(ranks);
    let plain = |rank: usize| (round + odd - rank) % odd;
    match rank {
        _ if rank == odd => (0..odd).find(|&other| plain(other) == other),
        _ if plain(rank) == rank => (odd < ranks).then_some(odd),
        _ => Some(plain(rank)),
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn every_two_ranks_meet_once_and_agree_on_when() {
        for ranks in 2..12 {
            for me in 0..ranks {
                let meet = |round| {
                    let other = partner(me, round, ranks)?;
                    assert_eq!(partner(other, round, ranks), Some(me));
                    Some(other)
                };
                let mut met: Vec<_> = (0..rounds(ranks)).filter_map(meet).collect();
                met.sort_unstable();
                assert_eq!(met, Vec::from_iter((0..ranks).filter(|&it| it != me)));
            }
        }
    }
}
