//! What a tuning table changes, and what it must not.

use fastrand::Rng;
use weft_comm::select::Operation;
use weft_comm::sim::{Model, seeds};
use weft_comm::{Builtin, Op};
use weft_settings::Settings;

use crate::algorithms::{Case, check, sum_bits};
use crate::rig::{Cluster, lend, perform};

/// Gives `cluster` a table of these `lines`.
fn tuned(mut cluster: Cluster, lines: &str) -> Cluster {
    let file = tempfile::NamedTempFile::new().unwrap();
    std::fs::write(&file, format!("version 1\n{lines}")).unwrap();
    let variable = ("WEFT_TUNING".as_ref(), file.path().as_os_str());
    cluster.settings.tuning = Settings::from_vars([variable]).unwrap().0.tuning;
    cluster.settings.tuning.file("table").unwrap();
    cluster
}

/// Rules for every shape, which change each operation's algorithm at many sizes, whatever it needs.
fn random_rules(random: &mut Rng) -> String {
    let mut lines = String::from("shape\n");
    for Operation { name, algorithms, .. } in Operation::ALL {
        for power in 2..18 {
            let algorithm = random.choice(*algorithms).unwrap();
            lines += &format!("{name} ..{} {algorithm}\n", 1 << power);
        }
    }
    lines
}

#[test]
fn any_table_gives_the_results_of_the_reference() {
    for seed in seeds(18) {
        let cluster = Cluster::random(1 + (seed as usize * 7) % 18, seed);
        tuned(cluster, &random_rules(&mut Rng::with_seed(seed))).run(async |world, _| {
            let mut random = Rng::with_seed(seed);
            for operation in Operation::ALL.iter().filter(|it| it.name != "barrier") {
                for _ in 0..2 {
                    let case = Case::random(&mut random, world.size() as usize);
                    check(operation.name, world, &case).await?;
                }
            }
            Ok(())
        });
    }
}

#[test]
fn rules_apply_to_their_shapes_and_sizes_unless_an_algorithm_is_forced() {
    // Only in the linear allreduce does rank 0 hear from all 8 ranks of the other hosts.
    let is_linear = |lines: &str, forced: Option<&str>| {
        let model = Model { hosts: (0..12).map(|rank| rank / 4).collect(), ..Model::calm() };
        let mut cluster = tuned(Cluster::new(model, 12, 0), lines);
        cluster.settings.algorithm = forced.map(|it| vec![("allreduce".into(), it.into())]);
        let arrivals = cluster.run(async |world, process| {
            let sum = Op::Builtin(Builtin::Sum);
            perform(world, world.allreduce(None, lend(&mut [1; 4]), sum)?).await?;
            Ok(process.network.traffic_to(process.rank).remote_packets)
        });
        arrivals[0] == 8
    };
    for (lines, applies) in [
        ("shape hosts=3 ranks_per_host=3..5 placement=hosts\nallreduce 16 linear", true),
        ("shape hosts=4..\nallreduce linear", false),
        ("shape ranks_per_host=5..\nallreduce linear", false),
        ("shape placement=flat\nallreduce linear", false),
        ("shape\nallreduce ..15 linear\nallreduce 17.. linear\nbarrier linear", false),
        ("shape hosts=1\nshape hosts=3\nallreduce linear", true),
        ("shape hosts=3\nshape\nallreduce linear", false),
    ] {
        assert_eq!(is_linear(lines, None), applies, "{lines}");
    }
    assert!(!is_linear("shape\nallreduce linear", Some("recursive_doubling")));
}

#[test]
fn no_table_changes_the_bits_of_a_reproducible_sum() {
    for reproducible in [false, true] {
        let bits = |mut cluster: Cluster| {
            cluster.settings.reproducible = reproducible;
            sum_bits(&cluster, 50)
        };
        let cluster = || Cluster::new(Model::calm(), 11, 0);
        let is_same = bits(cluster()) == bits(tuned(cluster(), "shape\nallreduce linear"));
        assert_eq!(is_same, reproducible);
    }
}
