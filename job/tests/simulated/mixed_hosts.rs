//! Ranks whose hosts store numbers in different ways.
//!
//! A simulated rank keeps its memory as its kind of host would. The numbers are written here from
//! the formats' definitions, and a rank that is unlike this machine does its own adding.

use std::sync::Arc;

use weft_comm::datatype::ByteOrder::{Big, Little};
use weft_comm::datatype::{ByteOrder, LongDouble, Representation};
use weft_comm::select::Operation;
use weft_comm::sim::seeds;
use weft_comm::{
    Blocks, Builtin, Class, Comm, Data, Datatype, Mode, Op, Predefined, Result, Root, Sizes,
};

use crate::rig::{Cluster, lend_as, perform};

#[derive(Clone, Copy)]
struct Host(ByteOrder, usize, LongDouble);

/// Those of x86-64, AArch64, s390x, i386, 32-bit PowerPC and 64-bit Windows.
const HOSTS: [Host; 6] = [
    Host(Little, 8, LongDouble::X87),
    Host(Little, 8, LongDouble::Quad),
    Host(Big, 8, LongDouble::Quad),
    Host(Little, 4, LongDouble::ShortX87),
    Host(Big, 4, LongDouble::Double),
    Host(Little, 4, LongDouble::Double),
];

const FIELDS: [Predefined; 5] = [
    Predefined::Char,
    Predefined::Long,
    Predefined::Short,
    Predefined::LongDouble,
    Predefined::Double,
];

impl Host {
    fn representation(self) -> Representation {
        Representation::new(self.0, self.1, self.2)
    }

    fn datatype(self, basic: Predefined) -> Datatype {
        Datatype::stored_as(basic, self.representation())
    }

    /// A small whole number, as a `basic`.
    fn bytes(self, basic: Predefined, value: i64) -> Vec<u8> {
        let double = u128::from((value as f64).to_bits());
        let (sign, fraction) = (double >> 63, double % (1 << 52));
        let exponent = if value == 0 { 0 } else { (double >> 52) % 2048 + 16383 - 1023 };
        let x87 = sign << 79 | exponent << 64 | u128::from(value != 0) << 63 | fraction << 11;
        let (bits, size) = match (basic, self.2) {
            (Predefined::Char, _) => (value as u128, 1),
            (Predefined::Short, _) => (value as u128, 2),
            (Predefined::Long, _) => (value as u128, self.1),
            (Predefined::Double, _) | (_, LongDouble::Double) => (double, 8),
            (_, LongDouble::Quad) => (sign << 127 | exponent << 112 | fraction << 60, 16),
            (_, LongDouble::X87) => (x87, 16),
            (_, LongDouble::ShortX87) => (x87, 12),
        };
        let mut bytes = bits.to_le_bytes()[..size].to_vec();
        if self.0 == Big {
            bytes.reverse();
        }
        bytes
    }

    /// A struct of the fields, each `spacing` bytes after the last.
    fn record(self, spacing: usize) -> Datatype {
        let (types, mut end) = (FIELDS.map(|basic| self.datatype(basic)), 0);
        let fields = types.each_ref().map(|datatype| {
            end += datatype.size() + spacing;
            (1, (end - datatype.size() - spacing) as isize, datatype)
        });
        Datatype::structure(fields).unwrap().resized(0, end as isize).unwrap()
    }

    /// The memory of `count` such structs, as rank `owner` fills them.
    fn records(self, spacing: usize, owner: usize, count: usize) -> Vec<u8> {
        let field = |(index, &basic)| {
            [self.bytes(basic, (index * 7 + owner * 31) as i64 % 3001 - 1500), vec![0; spacing]]
        };
        FIELDS
            .iter()
            .cycle()
            .take(count * FIELDS.len())
            .enumerate()
            .flat_map(field)
            .flatten()
            .collect()
    }

    /// Addition of `basic`, for the values from -64 to 64.
    fn sum(self, basic: Predefined) -> Op {
        if self.representation() == Representation::NATIVE {
            return Op::Builtin(Builtin::Sum);
        }
        let table: Vec<_> = (-64..=64).map(|value| self.bytes(basic, value)).collect();
        let function = Arc::new(move |left: &Data, right: &Data| {
            for at in 0..left.count() {
                let [left, right] = [left, right].map(|data| data.slice(at..at + 1).buffer());
                let [a, b] = [&left, &right].map(|buffer| {
                    let mut bytes = vec![0; buffer.len()];
                    buffer.read(0, &mut bytes);
                    table.iter().position(|known| *known == bytes).expect("it is a small number")
                });
                right.write(0, &table[a + b - 64]);
            }
            Ok(())
        });
        Op::User { function, commutes: true }
    }
}

/// Each kind of host in turn, from one that the seed picks.
fn mixed(ranks: usize, seed: u64) -> (Cluster, Vec<Host>) {
    let mut cluster = Cluster::random(ranks, seed);
    let hosts: Vec<_> = HOSTS.into_iter().cycle().skip(seed as usize % 6).take(ranks).collect();
    cluster.kinds = hosts.iter().map(|host| host.representation()).collect();
    // The other kinds add with an operation of the test's own, so they choose other algorithms within a host.
    for (host, &kind) in cluster.model.hosts.iter_mut().zip(&cluster.kinds) {
        *host = 2 * *host + u32::from(kind == Representation::NATIVE);
    }
    (cluster, hosts)
}

#[test]
fn structs_pass_between_any_two_kinds_of_host_and_are_counted_before_and_after() {
    for seed in seeds(60) {
        let ((cluster, hosts), count) = (mixed(6, seed), [1, 3, 150][seed as usize / 6 % 3]);
        cluster.run(async |world, process| {
            let (me, runtime, spacing) =
                (world.rank() as usize, world.runtime(), world.rank() as usize % 2);
            let (host, record) = (hosts[me], hosts[me].record(spacing));
            let mut mine = host.records(spacing, me, count);
            let send = |to| world.isend(&lend_as(&mut mine, count, &record), to, 0, Mode::Standard);
            let sends = (0..6).map(send).collect::<Result<Vec<_>>>()?;
            // Half the messages find their receives posted, and half are probed first.
            for from in 0..6 {
                if from % 2 == 1 {
                    process.pause(100_000_000).await;
                    assert_eq!(
                        record.count_in(world.iprobe(from, 0)?.unwrap().length),
                        Some(count)
                    );
                }
                let mut theirs = vec![0; (count + 1) * record.extent() as usize];
                let receiving = world.irecv(&lend_as(&mut theirs, count + 1, &record), from, 0)?;
                let status = runtime.completion(receiving).await.result()?;
                assert_eq!(record.count_in(status.length), Some(count));
                assert!(theirs.starts_with(&host.records(spacing, from as usize, count)));
            }
            for sending in sends {
                runtime.completion(sending).await.result()?;
            }
            Ok(())
        });
    }
}

#[test]
fn what_cannot_be_converted_is_an_error() {
    for (basic, sent, room, class) in [
        (Predefined::Long, 1_i64 << 31, 300, Class::Conversion),
        (Predefined::Packed, 1, 300, Class::Conversion),
        (Predefined::Long, 1, 1, Class::Truncate),
    ] {
        for (seed, count) in seeds(10).zip([2, 300].into_iter().cycle()) {
            let (mut cluster, hosts) = (Cluster::random(2, seed), [HOSTS[0], HOSTS[4]]);
            cluster.kinds = hosts.map(Host::representation).into();
            let errors = cluster.run(async |world, _| {
                let (mut values, datatype) =
                    ([sent; 300], hosts[world.rank() as usize].datatype(basic));
                let request = match world.rank() {
                    0 => world.isend(
                        &lend_as(&mut values, count, &datatype),
                        1,
                        0,
                        Mode::Standard,
                    )?,
                    _ => world.irecv(&lend_as(&mut values, room, &datatype), 0, 0)?,
                };
                Ok(world.runtime().completion(request).await.error.map(|error| error.class()))
            });
            assert_eq!(errors, [None, Some(class)]);
        }
    }
}

async fn move_records(world: &Comm, host: Host, count: usize) -> Result<()> {
    let (me, size, spacing) =
        (world.rank() as usize, world.size() as usize, world.rank() as usize % 2);
    let (record, root) = (host.record(spacing), Root::Rank(size - 1));
    let of = |owner| host.records(spacing, owner, count);
    let one = |memory: &mut [u8]| lend_as(memory, count, &record);
    let all =
        |memory: &mut [u8]| Blocks::equal(lend_as(memory, size * count, &record), size, count);
    let (mut mine, mut got, everyones) =
        (of(me), of(me), (0..size).flat_map(of).collect::<Vec<_>>());

    perform(world, world.bcast(one(&mut got), root)?).await?;
    assert!(got == of(size - 1));
    let mut gathered = vec![0; everyones.len()];
    perform(world, world.gather(Some(one(&mut mine)), all(&mut gathered), Sizes::Equal, root)?)
        .await?;
    perform(world, world.scatter(all(&mut gathered), Some(one(&mut got)), Sizes::Equal, root)?)
        .await?;
    assert!(got == mine && (me < size - 1 || gathered == everyones));
    gathered.fill(0);
    perform(world, world.allgather(Some(one(&mut mine)), all(&mut gathered))?).await?;
    assert!(gathered == everyones);
    perform(world, world.alltoall(None, all(&mut gathered), Sizes::Equal)?).await?;
    assert!(gathered == mine.repeat(size));
    Ok(())
}

async fn add_up(world: &Comm, host: Host, basic: Predefined, count: usize) -> Result<()> {
    let (me, size) = (i64::from(world.rank()), i64::from(world.size()));
    let total = |ranks: std::ops::Range<i64>| -> Vec<u8> {
        let sum = |at| ranks.clone().map(|rank| (rank * 3 + at) % 11 - 5).sum();
        (0..count as i64).flat_map(|at| host.bytes(basic, sum(at))).collect()
    };
    let (mut mine, mut result) = (total(me..me + 1), total(0..0));
    let [given, room] =
        [&mut mine, &mut result].map(|it| lend_as(it, count, &host.datatype(basic)));

    perform(
        world,
        world.reduce(Some(given.clone()), room.clone(), host.sum(basic), Root::Rank(1))?,
    )
    .await?;
    assert!(me != 1 || result == total(0..size));
    perform(world, world.scan(Some(given.clone()), room.clone(), host.sum(basic), true)?).await?;
    assert!(result == total(0..me + 1));
    perform(world, world.allreduce(Some(given), room, host.sum(basic))?).await?;
    assert!(result == total(0..size));
    Ok(())
}

#[test]
fn every_algorithm_works_among_all_kinds_of_host() {
    for seed in seeds(48) {
        let ((mut cluster, hosts), turn) = (mixed(6 + seed as usize % 5, seed), seed as usize);
        let forced =
            |it: &Operation| (it.name.into(), it.algorithms[turn % it.algorithms.len()].into());
        cluster.settings.algorithm = Some(Operation::ALL.iter().map(forced).collect());
        cluster.run(async |world, _| {
            let (host, count) = (hosts[world.rank() as usize], [2, 90][turn / 12 % 2]);
            move_records(world, host, count).await?;
            for basic in [Predefined::Long, Predefined::LongDouble, Predefined::Double] {
                add_up(world, host, basic, count).await?;
            }
            Ok(())
        });
    }
}
