//! Measures between every two hosts of a job, or in a job on one host, between every two ranks.

use indicatif::ProgressBar;
use weft::{Comm, Level, Result};
use weft_job::Member;

use super::Args;
use super::channel::Mpi;
use super::pair::{Pair, Pattern};
use super::report::Unit;
use super::report::links::{End, Link, Links};

const LATENCY_BYTES: usize = 8;

/// All ranks call it. The report is complete on rank 0.
pub fn measure(member: &mut Member, args: &Args, progress: &ProgressBar) -> Result<Links> {
    member.settings.transport = args.transports().pop().unwrap_or(member.settings.transport);
    let job = member.open()?;
    let world = weft::world_of(&job);
    let leads_host = world.split_by(Level::Host)?.is_some_and(|host| host.rank() == 0);
    let plays = leads_host || member.manager.hosts().host_count() == 1;
    let (mut ends, mut links) = (Vec::new(), Vec::new());
    if let Some(players) = world.split_some(plays.then_some(0), 0)? {
        let mine = (world.rank(), weft::host_name(), tournament(&players, args, progress)?);
        let sending = (players.rank() > 0).then(|| players.send_value(0, &mine)).transpose()?;
        let others = (1..players.size()).filter(|_| sending.is_none());
        for player in [Ok(mine)].into_iter().chain(others.map(|it| players.recv_value(it))) {
            let (rank, host, from_it): (_, _, Vec<Link>) = player?;
            ends.push(End { rank, host });
            links.extend(from_it);
        }
    }
    job.close()?;
    Ok(Links::new(args.sizes()[0], args.check, ends, links))
}

/// Returns the links from this player. In each round all play at once, so the time grows with the
/// number of hosts and not with its square.
fn tournament(players: &Comm, args: &Args, progress: &ProgressBar) -> Result<Vec<Link>> {
    let (me, bytes, mut links) = (players.rank(), args.sizes()[0], Vec::new());
    progress.set_length(rounds(players.size()) as u64);
    for round in 0..rounds(players.size()) {
        players.barrier()?;
        if let Some(peer) = opponent(me, round, players.size()) {
            let mut channel = Mpi::new(players, peer);
            for leads in [me < peer, me > peer] {
                let mut play = |pattern, bytes| {
                    let pair = Pair::new(&mut channel, pattern, bytes, args.check)?;
                    if leads {
                        pair.lead(args.time()).map(Some)
                    } else {
                        pair.follow().map(|()| None)
                    }
                };
                let both =
                    play(Pattern::PingPong, LATENCY_BYTES)?.zip(play(Pattern::Stream, bytes)?);
                links.extend(both.map(|(latency, stream)| Link {
                    from: me,
                    to: peer,
                    microseconds: Unit::Microseconds.of(LATENCY_BYTES, latency.median),
                    megabytes_per_second: Unit::Megabytes.of(bytes, stream.median),
                }));
            }
        }
        progress.inc(1);
    }
    links.sort_by_key(|link| link.to);
    Ok(links)
}

fn rounds(players: usize) -> usize {
    (players - 1) | 1
}

/// Two players meet in the round that is their sum, modulo an odd number. One who would meet himself
/// rests, or plays the one whom that number leaves out.
fn opponent(player: usize, round: usize, players: usize) -> Option<usize> {
    let odd = rounds(players);
    let plain = |player: usize| (round + odd - player) % odd;
    match player {
        _ if player == odd => (0..odd).find(|&other| plain(other) == other),
        _ if plain(player) == player => (odd < players).then_some(odd),
        _ => Some(plain(player)),
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn every_two_players_meet_once_and_agree_on_when() {
        for players in 2..12 {
            for me in 0..players {
                let meet = |round| {
                    let other = opponent(me, round, players)?;
                    assert_eq!(opponent(other, round, players), Some(me));
                    Some(other)
                };
                let mut met: Vec<_> = (0..rounds(players)).filter_map(meet).collect();
                met.sort_unstable();
                assert_eq!(met, Vec::from_iter((0..players).filter(|&it| it != me)));
            }
        }
    }
}
