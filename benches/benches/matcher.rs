//! The cost of one match, as the queues grow deeper.

use std::hint::black_box;

use criterion::{BenchmarkId, Criterion, Throughput};
use weft_core::matching::{Posted, Unexpected};
use weft_core::{ANY_SOURCE, Envelope, Rank};

fn envelope(source: Rank, tag: i32) -> Envelope {
    black_box(Envelope { context: 0, source, tag })
}

/// Each round fills a queue and empties it from the far end, the worst order for a list.
fn main() {
    let mut criterion = Criterion::default().configure_from_args();
    let mut group = criterion.benchmark_group("matcher");
    for depth in [1, 64, 4096, 65_536] {
        group.throughput(Throughput::Elements(depth as u64));
        for (kind, source) in [("exact", 1), ("any-source", ANY_SOURCE)] {
            group.bench_function(BenchmarkId::new(format!("posted/{kind}"), depth), |bencher| {
                let mut posted = Posted::default();
                bencher.iter(|| {
                    (0..depth).for_each(|tag| _ = posted.post(envelope(source, tag), tag));
                    (0..depth)
                        .rev()
                        .for_each(|tag| assert_eq!(posted.take(envelope(1, tag)), Some(tag)));
                });
            });
            group.bench_function(
                BenchmarkId::new(format!("unexpected/{kind}"), depth),
                |bencher| {
                    let mut unexpected = Unexpected::default();
                    bencher.iter(|| {
                        (0..depth).for_each(|tag| _ = unexpected.push(envelope(1, tag), tag));
                        for tag in (0..depth).rev() {
                            let ticket =
                                unexpected.find(envelope(source, tag)).expect("it was pushed");
                            assert_eq!(unexpected.remove(ticket).message, tag);
                        }
                    });
                },
            );
        }
    }
    group.finish();
    criterion.final_summary();
}
