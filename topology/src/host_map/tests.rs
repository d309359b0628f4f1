use std::collections::BTreeSet;

use fastrand::Rng;
use weft_transport::sim::seeds;

use super::HostMap;

/// Checks every answer of `map` against a plain table.
fn assert_places(map: &HostMap, table: &[u32], context: &str) {
    let hosts: BTreeSet<u32> = table.iter().copied().collect();
    assert_eq!(map.host_count() as usize, hosts.len(), "{context}");
    for (number, host) in (0..).zip(hosts) {
        let ranks: Vec<u32> = (0..).zip(table).filter(|r| *r.1 == host).map(|r| r.0).collect();
        assert_eq!(map.ranks_on(number).collect::<Vec<_>>(), ranks, "{context}");
        assert!(ranks.iter().all(|&rank| map.host_of(rank) == number), "{context}");
    }
    assert_eq!(map.ranks_on(map.host_count()).count(), 0, "{context}");
}

/// A mapping, and the hosts that one pass through it names.
fn random_mapping(random: &mut Rng) -> (String, Vec<u32>) {
    fn block(random: &mut Rng) -> (String, Vec<u32>) {
        let (first, hosts, each) = (random.u32(0..12), random.u32(0..4), random.usize(0..4));
        if random.bool() {
            return (first.to_string(), vec![first]);
        }
        let table = (first..first + hosts).flat_map(|host| vec![host; each]).collect();
        (format!("({first},{hosts},{each})"), table)
    }
    fn item(random: &mut Rng) -> (String, Vec<u32>) {
        if random.bool() {
            return block(random);
        }
        let ((text, table), times) = (list(random, block), random.usize(0..4));
        (format!("[{text}]x{times}"), table.repeat(times))
    }
    fn list(random: &mut Rng, element: fn(&mut Rng) -> (String, Vec<u32>)) -> (String, Vec<u32>) {
        let (texts, tables): (Vec<_>, Vec<_>) =
            (0..random.usize(1..4)).map(|_| element(random)).unzip();
        (texts.join(","), tables.concat())
    }
    let (text, table) = list(random, item);
    (format!("(vector,{text})"), table)
}

#[test]
fn mappings_as_managers_write_them() {
    for (text, table) in [
        ("(vector,(0,1,1))", &[0, 0, 0][..]),
        ("(vector,(0,2,2))", &[0, 0, 1, 1]),
        ("(vector,(0,2,1))", &[0, 1, 0, 1, 0]),
        ("(vector,(0,1,3),(1,2,1))", &[0, 0, 0, 1, 2]),
        (" ( vector, (0, 4, 2) ) ", &[0, 0, 1]),
        ("(vector,1,0,[(0,2,1)]x2,2)", &[1, 0, 0, 1, 0, 1, 2]),
    ] {
        assert_places(&HostMap::from_mapping(text, table.len() as u32).unwrap(), table, text);
    }
}

#[test]
fn malformed_mapping_is_unknown() {
    for text in [
        "",
        "(vector)",
        "(vector,(0,2,2)",
        "(vector,(0,2))",
        "(vector,(0,0,0))",
        "(vector,(0,1,-1))",
        "(vector,(0,1,4294967296))",
        "(vector,[[0]x2]x2)",
        "(vector,0)0",
    ] {
        assert!(HostMap::from_mapping(text, 4).is_none(), "{text}");
    }
}

#[test]
fn random_mappings_agree_with_their_expansion() {
    for seed in seeds(2000) {
        let mut random = Rng::with_seed(seed);
        let ((text, pass), ranks) = (random_mapping(&mut random), random.u32(1..80));
        let table: Vec<u32> = pass.into_iter().cycle().take(ranks as usize).collect();
        let context = format!("seed {seed}: {ranks} ranks by {text}");
        match HostMap::from_mapping(&text, ranks) {
            Some(map) => {
                assert_places(&map, &table, &context);
                assert_places(&HostMap::from_hosts(&table), &table, &context);
            }
            None => assert!(table.is_empty(), "{context}"),
        }
    }
}

#[test]
fn damaged_mapping_is_unknown_or_consistent() {
    for seed in seeds(5000) {
        let mut random = Rng::with_seed(seed);
        let (mut text, _) = random_mapping(&mut random);
        let at = random.usize(..text.len());
        let damage = ["", "4294967295", "429496729", "(", ")", "[", "]x", ",", "é"];
        text.replace_range(at..=at, random.choice(damage).unwrap());
        if let Some(map) = HostMap::from_mapping(&text, 50) {
            let table: Vec<u32> = (0..50).map(|rank| map.host_of(rank)).collect();
            assert_places(&map, &table, &format!("seed {seed}: {text}"));
        }
    }
}

#[test]
fn huge_job_needs_no_table() {
    let last = u32::MAX - 1;
    let blocks = HostMap::blocks(u32::MAX, 4);
    assert_eq!((blocks.host_count(), blocks.host_of(last)), (1 << 30, (1 << 30) - 1));
    assert_eq!(blocks.ranks_on((1 << 30) - 1).collect::<Vec<_>>(), [last - 2, last - 1, last]);

    let cyclic = HostMap::from_mapping("(vector,[(0,1000,1)]x4000000000)", u32::MAX).unwrap();
    assert_eq!((cyclic.host_count(), cyclic.host_of(last)), (1000, last % 1000));
}

#[test]
fn a_written_mapping_reads_back_as_its_placement() {
    assert_eq!(HostMap::mapping_of(&[0, 1, 2, 0, 1, 2, 0]), "(vector,(0,3,1))");
    for seed in seeds(500) {
        let mut random = fastrand::Rng::with_seed(seed);
        let mut hosts = vec![0];
        for _ in 0..random.usize(..12) {
            hosts.push(random.u32(..=hosts.iter().max().unwrap() + 1).min(2));
        }
        let map = HostMap::from_mapping(&HostMap::mapping_of(&hosts), hosts.len() as u32).unwrap();
        assert!((0..).zip(&hosts).all(|(rank, &host)| map.host_of(rank) == host), "seed {seed}");
    }
}
