use super::*;

fn synthetic(description: &str, allowed: impl Fn(usize) -> bool) -> Topology {
    Topology::build(TopologyBuilder::new().from_synthetic(description).unwrap(), &allowed).unwrap()
}

#[test]
fn shares_follow_packages_then_cores_then_threads() {
    let host = synthetic("package:2 core:2 pu:2", |_| true);
    let shares = |ranks| format!("{:?}", host.shares(ranks).unwrap());
    assert_eq!(shares(1), "[[0, 1, 2, 3, 4, 5, 6, 7]]");
    assert_eq!(shares(2), "[[0, 1, 2, 3], [4, 5, 6, 7]]");
    assert_eq!(shares(3), "[[0, 1], [2, 3], [4, 5, 6, 7]]");
    assert_eq!(shares(4), "[[0, 1], [2, 3], [4, 5], [6, 7]]");
    assert_eq!(shares(6), "[[0], [1], [2, 3], [4], [5], [6, 7]]");
    assert_eq!(host.shares(9), None);
}

#[test]
fn equal_cores_are_shared_evenly() {
    for cores in 1..=24_usize {
        let host = synthetic(&format!("core:{cores} pu:1"), |_| true);
        for ranks in 1..=cores {
            let even = cores / ranks..=cores.div_ceil(ranks);
            let shares = host.shares(ranks).unwrap();
            assert!(shares.iter().all(|share| even.contains(&share.len())), "{shares:?}");
        }
    }
}

#[test]
fn every_allowed_cpu_goes_to_one_rank_and_cores_are_split_last() {
    for seed in 0..100 {
        let mut random = fastrand::Rng::with_seed(seed);
        let [packages, caches, cores] = [(); 3].map(|()| random.usize(1..=3));
        let allowed: Vec<usize> =
            (0..packages * caches * cores * 2).filter(|&cpu| cpu == 0 || random.bool()).collect();
        let description = format!("package:{packages} l3:{caches} core:{cores} pu:2");
        let host = synthetic(&description, |cpu| allowed.contains(&cpu));
        for ranks in 1..=allowed.len() {
            let shares = host.shares(ranks).unwrap();
            let context = format!("seed {seed}: {shares:?}");
            assert_eq!((shares.len(), shares.concat()), (ranks, allowed.clone()), "{context}");
            assert!(shares.iter().all(|share| !share.is_empty()), "{context}");
            let split = |pair: &[Vec<usize>]| pair[0].last().unwrap() / 2 == pair[1][0] / 2;
            assert!(ranks > host.cores || !shares.windows(2).any(split), "{context}");
        }
    }
}

#[test]
fn description_counts_only_what_is_allowed() {
    let host = synthetic("package:2 [numa] l3:2 core:2 pu:2", |cpu| cpu < 3 || cpu == 5);
    assert_eq!(host.to_string(), "1 package, 1 NUMA node, 2 L3 caches, 3 cores, 4 CPUs (0-2,5)");
}

#[test]
fn a_users_rule_sets_the_size_and_the_order_of_the_shares() {
    let host = synthetic("package:2 core:2 pu:2", |_| true);
    let sockets = |ranks| Some(Level::Package).zip(std::num::NonZero::new(ranks));
    for (ranks, to, across, width, expected) in [
        (2, Some(Level::Core), None, 0, "0-1 2-3"),
        (5, Some(Level::Core), None, 0, "0-1 2-3 4-5 6-7 0-1"),
        (4, Some(Level::HwThread), sockets(2), 0, "0 1 4 5"),
        (3, Some(Level::Core), sockets(1), 0, "0-1 4-5 2-3"),
        (4, None, sockets(1), 0, "0-1 4-5 2-3 6-7"),
        (2, Some(Level::Package), None, 0, "0-3 4-7"),
        (4, Some(Level::Package), None, 0, "0-3 0-3 4-7 4-7"),
        (3, Some(Level::HwThread), None, 0, "0 1 2"),
        (1, None, None, 2, "0-3"),
        (2, Some(Level::L3Cache), None, 0, "0-7 0-7"),
    ] {
        let rule = crate::BindingRule {
            to,
            across,
            width: std::num::NonZero::new(width),
            may_overload: ranks == 5,
            ..Default::default()
        };
        assert_eq!(bound(&host, ranks, &rule), expected, "{rule:?}");
    }
}

/// Each rank's CPUs, or the refusal.
fn bound(host: &Topology, ranks: usize, rule: &crate::BindingRule) -> String {
    let lists =
        |shares: Vec<Vec<_>>| Vec::from_iter(shares.iter().map(|it| cpu_list(it))).join(" ");
    host.bindings(ranks, rule).map_or_else(|refusal| refusal, lists)
}

#[test]
fn ranks_get_all_the_cores_that_they_ask_for_or_a_refusal_with_the_numbers() {
    let host = synthetic("package:2 core:6 pu:1", |_| true);
    for (ranks, per_socket, width, may_overload, expected) in [
        (2, 1, 5, false, "0-4 6-10"),
        (3, 0, 4, false, "0-3 4-7 8-11"),
        (4, 0, 4, true, "0-3 4-7 8-11 0-3"),
        (13, 0, 0, false, "binding 13 ranks to 1 core each takes 13 cores, and this host has 12 "),
        (4, 2, 4, false, "binding 4 ranks to 4 cores each takes 16 cores, and this host has 12 "),
        (
            2,
            2,
            4,
            false,
            "binding 2 ranks to 4 cores each takes 8 cores in one socket, which has 6;",
        ),
        (
            3,
            1,
            4,
            false,
            "binding 2 ranks to 4 cores each takes 8 cores in one socket, which has 6;",
        ),
        (1, 0, 13, true, "binding 1 rank to 13 cores each takes 13 cores, and this host has 12 "),
    ] {
        let rule = crate::BindingRule {
            to: Some(Level::Core),
            across: Some(Level::Package).zip(std::num::NonZero::new(per_socket)),
            width: std::num::NonZero::new(width),
            may_overload,
            ..Default::default()
        };
        let got = bound(&host, ranks, &rule);
        assert!(got.starts_with(expected), "{rule:?}: {got}");
    }
}

#[test]
fn mapping_and_ranking_follow_open_mpis_and_hydras_examples() {
    use Level::{Core, HwThread, Package};
    let (host, some) = (synthetic("package:2 core:4 pu:1", |_| true), std::num::NonZero::new);
    // The last two are the stride and the width.
    for (ranks, to, across, ranking, [stride, width], expected) in [
        (4, Some(Core), (Package, 2), None, [0, 0], "0 1 4 5"),
        (4, Some(Core), (Package, 2), Some(Package), [0, 0], "0 4 1 5"),
        (4, Some(Core), (Package, 1), Some(Core), [0, 0], "0 1 4 5"),
        (4, Some(Package), (Package, 1), None, [0, 0], "0-3 4-7 0-3 4-7"),
        (4, Some(Package), (Package, 1), Some(HwThread), [0, 0], "0-3 0-3 4-7 4-7"),
        (2, Some(Package), (Package, 2), None, [0, 0], "0-3 0-3"),
        (2, None, (Package, 2), None, [0, 0], "0-1 2-3"),
        (5, Some(Package), (Core, 1), None, [0, 0], "0-3 0-3 0-3 0-3 4-7"),
        (4, Some(Core), (Package, 2), None, [0, 2], "0-1 2-3 4-5 6-7"),
        (3, Some(Core), (Core, 1), None, [4, 2], "0-1 4-5 0-1"),
    ] {
        let (across, stride, width) =
            (Some(across.0).zip(some(across.1)), some(stride), some(width));
        let rule = crate::BindingRule { to, across, ranking, stride, width, ..Default::default() };
        assert_eq!(bound(&host, ranks, &rule), expected, "{rule:?}");
    }
}

#[test]
fn named_cpus_are_counted_among_the_jobs_own() {
    let host = synthetic("package:2 core:3 pu:2", |cpu| cpu >= 2);
    for (list, counts_hwthreads, expected) in [
        ("0,3", false, "2-3,8-9"),
        ("0,3", true, "2,5"),
        ("1:0,2", false, "6-7,10-11"),
        ("0:1;1:0-1", false, "4-9"),
        ("0:*", false, "2-5"),
        ("1:1:1", false, "9"),
        ("2-5", false, "there is no core 5: this host has 5 cores for the job, counted from 0"),
        ("0:2", false, "there is no core 2: that socket has 2 cores for the job, counted from 0"),
    ] {
        let pins = vec![Cpus::logical(list).unwrap()];
        let rule = crate::BindingRule { pins, counts_hwthreads, ..Default::default() };
        assert_eq!(bound(&host, 1, &rule), expected, "{list}");
    }
    for (ranks, to, is_ordered, expected) in [
        (2, Some(Level::Host), false, "2-3,8-11 2-3,8-11"),
        (2, Some(Level::Core), false, "2-3 8-9"),
        (2, Some(Level::Package), false, "2-3 8-11"),
        (2, None, false, "2-3 8-11"),
        (3, None, true, "10-11 2-3 8-9"),
        (4, None, true, "binding 4 ranks in order takes 4 cores, and the list has 3"),
    ] {
        let within = Cpus::logical("4,0,3").ok();
        let rule = crate::BindingRule { within, to, is_ordered, ..Default::default() };
        assert_eq!(bound(&host, ranks, &rule), expected, "{rule:?}");
    }
}

#[test]
fn ranks_share_a_core_where_its_threads_are_counted() {
    let host = synthetic("core:2 pu:2", |_| true);
    let rule = crate::BindingRule { to: Some(Level::Core), ..Default::default() };
    let across = Some((Level::HwThread, std::num::NonZero::<u32>::MIN));
    assert_eq!(bound(&host, 3, &crate::BindingRule { across, ..rule.clone() }), "0-1 0-1 2-3");
    let rule = crate::BindingRule { counts_hwthreads: true, ..rule };
    assert_eq!(bound(&host, 4, &rule), "0-1 2-3 0-1 2-3");
    assert!(bound(&host, 5, &rule).starts_with("binding 5 ranks to 1 core each"));
}
