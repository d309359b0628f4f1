//! Which ranks work together. The hosts form a ring, so the number of pairs grows only with the hosts.
//!
//! The pairs take turns in at most three rounds, in each of which a host has one partner. A rank's partner is
//! the rank with the same index on the partner host, so each NIC that the ranks choose is checked.

use weft_pmi::Manager;

/// This rank's partner in each round.
pub fn partners(manager: &Manager) -> impl Iterator<Item = Option<u32>> {
    let (hosts, rank) = (manager.hosts(), manager.rank());
    let (host, count) = (hosts.host_of(rank), hosts.host_count());
    let index = hosts.ranks_on(host).take_while(|&other| other != rank).count();
    (0..rounds(count)).map(move |round| hosts.ranks_on(partner(host, round, count)?).nth(index))
}

fn rounds(hosts: u32) -> u32 {
    if hosts == 2 { 1 } else { 2 + hosts % 2 }
}

fn partner(host: u32, round: u32, hosts: u32) -> Option<u32> {
    let meets_next_in = |host| if hosts % 2 == 1 && host == hosts - 1 { 2 } else { host % 2 };
    let (previous, next) = ((host + hosts - 1) % hosts, (host + 1) % hosts);
    let with_next = (meets_next_in(host) == round).then_some(next);
    with_next.or((meets_next_in(previous) == round).then_some(previous))
}

#[cfg(test)]
mod tests {
    use std::collections::BTreeSet;

    use super::*;

    #[test]
    fn each_host_meets_each_neighbour_once_and_agrees_on_when() {
        for hosts in 2..12 {
            for host in 0..hosts {
                let meet = |round| {
                    let other = partner(host, round, hosts)?;
                    assert_eq!(partner(other, round, hosts), Some(host));
                    Some(other)
                };
                let mut met: Vec<_> = (0..rounds(hosts)).filter_map(meet).collect();
                met.sort_unstable();
                let neighbours = BTreeSet::from([(host + 1) % hosts, (host + hosts - 1) % hosts]);
                assert_eq!(met, Vec::from_iter(neighbours));
            }
        }
    }
}
