//! The work that the shared-memory queue adds to a packet. One thread plays both ends, so no cache
//! line travels.

use criterion::{BenchmarkId, Criterion};
use weft_settings::Settings;
use weft_transport::shm::Shm;
use weft_transport::{Error, HEADER_BYTES, Header, PeerId, Result, Sink, Transport};

struct CopyOut(Vec<u8>);

impl Sink for CopyOut {
    fn packet(&mut self, _: PeerId, _: &Header, payload: &[u8]) {
        self.0.copy_from_slice(payload);
    }

    fn transferred(&mut self, _: u64, _: Result<()>) {}

    fn lost(&mut self, _: PeerId, _: Error) {}
}

fn send_and_poll(bencher: &mut criterion::Bencher<'_>, len: usize, silent_peers: u32) {
    let mut shm = Shm::start(&Settings::default()).expect("shared memory starts");
    let (payload, mut sink) = (vec![1; len], CopyOut(vec![0; len]));
    let mut connect = |peer| shm.connect(peer, peer, &shm.address()).expect("it attaches").0;
    let links: Vec<_> = (0..=silent_peers).map(&mut connect).collect();
    let mut pass = |link| {
        let fill = |to: &mut [u8]| to.copy_from_slice(&payload);
        shm.send(link, &[0; HEADER_BYTES], len, fill).expect("the queue is empty");
        assert!(shm.poll(&mut sink));
    };
    links.iter().copied().for_each(&mut pass);
    bencher.iter(|| pass(links[0]));
}

fn main() {
    let mut criterion = Criterion::default().configure_from_args();
    let mut group = criterion.benchmark_group("queue");
    for len in [8, 256, 1024, 32 << 10] {
        group.bench_function(BenchmarkId::new("bytes", len), |it| send_and_poll(it, len, 0));
    }
    for peers in [4, 1000] {
        group.bench_function(BenchmarkId::new("silent-peers", peers), |it| {
            send_and_poll(it, 8, peers)
        });
    }
    group.finish();
    criterion.final_summary();
}
