//! The protocols on a hostile simulated network, against a plain reference.

use weft_core::sim::{DeviceMemory, Job, Model, Process, SimulatedDevice, seeds};
use weft_core::{
    ANY_SOURCE, ANY_TAG, Buffer, Caller, Class, Completion, Counters, Datatype, Envelope, Rank,
    Request, Selector, SendDescriptor, Status, Tag, TypeHash,
};
use weft_settings::{Rendezvous, Settings};

const LONGEST: usize = 3000;

fn job(ranks: u32, seed: u64) -> Job {
    let protocols = [
        Rendezvous::Auto,
        Rendezvous::Get,
        Rendezvous::Split,
        Rendezvous::Fragments,
        Rendezvous::Put,
    ];
    let settings =
        Settings { rendezvous: protocols[seed as usize % protocols.len()], ..Settings::default() };
    Job::new(Model::hostile(seed), ranks, seed, &settings)
}

/// An operation together with its memory.
struct Operation {
    request: Request,
    bytes: Vec<u8>,
}

impl Operation {
    fn send(process: &Process, to: Rank, tag: Tag, bytes: Vec<u8>, synchronous: bool) -> Self {
        // SAFETY: every test finishes its operations.
        let data = unsafe { Buffer::from_raw(bytes.as_ptr(), bytes.len()) };
        let envelope = Envelope { context: 0, source: process.rank, tag };
        // It is only a hint, so it need not be true.
        let caller = if bytes.len() % 4 == 1 { Caller::GoesOn } else { Caller::Waits };
        let send =
            SendDescriptor { peer: to, envelope, element: TypeHash::UNTYPED, synchronous, data };
        Self { request: process.worker.send(send, caller), bytes }
    }

    fn receive(process: &Process, source: Rank, tag: Tag, capacity: usize) -> Self {
        let mut bytes = vec![0; capacity];
        // SAFETY: every test finishes its operations.
        let data = unsafe { Buffer::from_raw(bytes.as_mut_ptr(), capacity) };
        Self { request: process.worker.with(|it| it.receive(selector(source, tag), data)), bytes }
    }

    /// A send's memory is spoilt at once, so that a late read of it would show.
    async fn finish(mut self, process: &Process) -> (Completion, Vec<u8>) {
        let completion = process.worker.completion(self.request).await;
        let received = self.bytes[..completion.status.length.bytes()].to_vec();
        self.bytes.fill(0xee);
        (completion, received)
    }
}

fn selector(source: Rank, tag: Tag) -> Selector {
    let peer = (source != ANY_SOURCE).then_some(source);
    Selector { peer, envelope: Envelope { context: 0, source, tag }, element: TypeHash::UNTYPED }
}

#[derive(Clone, Debug, PartialEq)]
struct Sent {
    source: Rank,
    tag: Tag,
    bytes: Vec<u8>,
}

impl Sent {
    fn received((completion, bytes): (Completion, Vec<u8>)) -> Self {
        let Status { source, tag, .. } = completion.result().unwrap();
        Self { source, tag, bytes }
    }

    fn matches(&self, source: Rank, tag: Tag) -> bool {
        (source == ANY_SOURCE || source == self.source) && (tag == ANY_TAG || tag == self.tag)
    }
}

/// What `source` sends to `to`, in order.
fn messages(seed: u64, source: Rank, to: Rank) -> Vec<Sent> {
    let mut random = fastrand::Rng::with_seed(seed << 16 | u64::from(source << 8 | to));
    let message = |_| {
        let longest = [8, 100, LONGEST][random.usize(..3)];
        let mut bytes = vec![0; random.usize(..=longest)];
        random.fill(&mut bytes);
        Sent { source, tag: random.i32(0..3), bytes }
    };
    (0..12).map(message).collect()
}

/// The reference matcher: a list for each sender, searched from its start.
struct Reference(Vec<Vec<Sent>>);

impl Reference {
    /// The standard leaves open which sender a wildcard picks, and nothing else: a receive gets the
    /// earliest message of that sender which fits it and which no earlier receive got.
    fn check(&mut self, (source, tag): (Rank, Tag), got: &Sent) {
        assert!(got.matches(source, tag));
        let unreceived = &mut self.0[got.source as usize];
        let earliest = unreceived.iter().position(|message| message.matches(source, tag));
        assert!(unreceived.remove(earliest.expect("a message doubled")) == *got, "overtaken");
    }
}

#[test]
fn random_traffic_is_neither_lost_nor_doubled_nor_overtaken() {
    const RANKS: u32 = 3;
    for seed in seeds(1500) {
        let job = job(RANKS, seed);
        job.run(async |process| {
            let mut random = fastrand::Rng::with_seed(seed * 7 + u64::from(process.rank));
            let mut unsent: Vec<_> =
                (0..RANKS).map(|to| messages(seed, process.rank, to)).collect();
            let (mut sends, mut receives) = (Vec::new(), Vec::new());
            while unsent.iter().any(|messages| !messages.is_empty()) {
                let other = random.u32(..RANKS);
                if random.u8(..4) == 0 {
                    let source = if random.bool() { other } else { ANY_SOURCE };
                    let tag = if random.bool() { random.i32(0..3) } else { ANY_TAG };
                    receives
                        .push(((source, tag), Operation::receive(&process, source, tag, LONGEST)));
                } else if !unsent[other as usize].is_empty() {
                    let Sent { tag, bytes, .. } = unsent[other as usize].remove(0);
                    sends.push(Operation::send(&process, other, tag, bytes, random.u8(..5) == 0));
                }
                process.pause(random.u64(..3000)).await;
            }

            let mut reference =
                Reference((0..RANKS).map(|it| messages(seed, it, process.rank)).collect());
            // Some receives may want what is never sent. Cancelling races with late arrivals.
            process.pause(random.u64(..200_000)).await;
            for (_, receive) in &receives {
                process.worker.with(|engine| engine.cancel(&receive.request));
            }
            for (wanted, receive) in receives {
                let outcome = receive.finish(&process).await;
                if !outcome.0.status.is_cancelled() {
                    reference.check(wanted, &Sent::received(outcome));
                }
            }
            while let Some(known) = reference.0.iter().flatten().last().cloned() {
                let source = if random.bool() { known.source } else { ANY_SOURCE };
                let tag = if random.bool() { known.tag } else { ANY_TAG };
                let probed = process.until(|it| it.probe(selector(source, tag)).unwrap()).await;
                let receive = Operation::receive(&process, source, tag, probed.length.bytes());
                let outcome = receive.finish(&process).await;
                assert_eq!(outcome.0.status, probed);
                reference.check((source, tag), &Sent::received(outcome));
            }
            for send in sends {
                assert_eq!(send.finish(&process).await.0, Completion::EMPTY);
            }
            process.pause(10_000_000).await;
            process.worker.with(|engine| {
                assert_eq!(engine.probe(selector(ANY_SOURCE, ANY_TAG)), Ok(None));
                assert_eq!(engine.open_requests(), 0);
            });
        });
        assert_eq!(job.network.regions(), 0, "replay with WEFT_SEED={seed}");
    }
}

#[test]
fn a_send_is_either_cancelled_or_received() {
    for seed in seeds(600) {
        let outcomes = job(2, seed).run(async |process| {
            let mut random = fastrand::Rng::with_seed(seed + u64::from(process.rank));
            if process.rank == 0 {
                let send =
                    Operation::send(&process, 1, 0, vec![1; [8, LONGEST][random.usize(..2)]], true);
                process.pause(random.u64(..3000)).await;
                process.worker.with(|engine| engine.cancel(&send.request));
                let cancelled = send.finish(&process).await.0.result().unwrap().is_cancelled();
                _ = Operation::send(&process, 1, 1, Vec::new(), false).finish(&process).await;
                !cancelled
            } else {
                process.pause(random.u64(..6000)).await;
                let receive = Operation::receive(&process, 0, 0, LONGEST);
                _ = Operation::receive(&process, 0, 1, 0).finish(&process).await;
                process.worker.with(|engine| engine.cancel(&receive.request));
                !receive.finish(&process).await.0.result().unwrap().is_cancelled()
            }
        });
        assert_eq!(outcomes[0], outcomes[1], "replay with WEFT_SEED={seed}");
    }
}

#[test]
fn a_flood_stops_at_the_receivers_limit_and_then_all_arrives_in_order() {
    const MESSAGES: usize = 4000;
    const LIMIT: usize = 512 << 10;
    for seed in seeds(8) {
        let settings =
            Settings { unexpected_limit: bytesize::ByteSize(LIMIT as u64), ..Settings::default() };
        let model = Model { capabilities: Model::calm().capabilities, ..Model::hostile(seed) };
        let sent = std::cell::Cell::new(0);
        Job::new(model, 2, seed, &settings).run(async |process| {
            if process.rank == 0 {
                for index in 0..MESSAGES {
                    let send = Operation::send(&process, 1, 0, vec![index as u8; 1024], false);
                    send.finish(&process).await.0.result().unwrap();
                    sent.set(index + 1);
                }
            } else {
                process.pause(10_000_000_000).await;
                let (held, allowed) = (1024 * sent.get(), LIMIT + (256 << 10));
                assert!((allowed * 3 / 4..=allowed).contains(&held), "{held} bytes were buffered");
                for index in 0..MESSAGES {
                    let (_, bytes) =
                        Operation::receive(&process, 0, 0, 1024).finish(&process).await;
                    assert!(bytes == [index as u8; 1024]);
                }
            }
        });
    }
}

/// Past the limit they take no credit, and wait for an ACK.
#[test]
fn tiny_messages_past_the_limit_end_when_matched_cancelled_or_lost_in_any_order() {
    const MESSAGES: Tag = 1600;
    const CANCELLED: Tag = MESSAGES - 20;
    const UNRECEIVED: Tag = MESSAGES - 10;
    let bytes_of = |tag: Tag| vec![tag as u8; tag as usize % 33];
    for seed in seeds(8) {
        let settings = Settings { unexpected_limit: bytesize::ByteSize(0), ..Settings::default() };
        let model = Model { capabilities: Model::calm().capabilities, ..Model::hostile(seed) };
        Job::new(model, 2, seed, &settings).run(async |process| {
            if process.rank == 0 {
                let send = |tag| Operation::send(&process, 1, tag, bytes_of(tag), false);
                let mut sends = Vec::from_iter((0..MESSAGES).map(send));
                _ = Operation::receive(&process, 1, 0, 0).finish(&process).await;
                let unreceived = sends.remove(UNRECEIVED as usize);
                let cancelled = sends.remove(CANCELLED as usize);
                process.worker.with(|engine| engine.cancel(&cancelled.request));
                assert!(cancelled.finish(&process).await.0.status.is_cancelled());
                _ = send(MESSAGES).finish(&process).await;
                for send in sends {
                    assert_eq!(send.finish(&process).await.0, Completion::EMPTY);
                }
                process.worker.with(|engine| {
                    assert!(engine.is_sending(&unreceived.request));
                    assert_eq!(engine.pending().count(), 1);
                    engine.isolate(&weft_core::error!(ProcAborted, "lost"));
                });
                let error = unreceived.finish(&process).await.0.result().unwrap_err();
                assert_eq!(error.class(), Class::ProcAborted);
            } else {
                let receive = async |tag| {
                    let (_, bytes) =
                        Operation::receive(&process, 0, tag, 32).finish(&process).await;
                    assert_eq!(bytes, bytes_of(tag), "replay with WEFT_SEED={seed}");
                };
                receive(MESSAGES - 1).await;
                _ = Operation::send(&process, 0, 0, Vec::new(), false).finish(&process).await;
                receive(MESSAGES).await;
                let mut tags = Vec::from_iter(0..MESSAGES - 1);
                tags.retain(|tag| ![CANCELLED, UNRECEIVED].contains(tag));
                fastrand::Rng::with_seed(seed).shuffle(&mut tags);
                for tag in tags {
                    receive(tag).await;
                }
                // The last answers may still wait for room.
                while process.worker.with(|engine| engine.traffic_at_rest()).is_none() {
                    process.pause(1000).await;
                    process.worker.progress();
                }
                process.worker.with(|engine| {
                    assert_eq!(engine.probe(selector(0, CANCELLED)), Ok(None));
                    assert_eq!(engine.counters().eager, MESSAGES as u64 + 1);
                });
            }
        });
    }
}

#[test]
fn ranks_that_flood_each_other_are_buffered_for_as_long_as_the_limit_allows() {
    const MESSAGES: usize = 1500;
    for seed in seeds(20) {
        let model = Model { capabilities: Model::calm().capabilities, ..Model::hostile(seed) };
        Job::new(model, 2, seed, &Settings::default()).run(async |process| {
            let other = 1 - process.rank;
            for index in 0..=MESSAGES {
                let tag = Tag::from(index == MESSAGES);
                let send = Operation::send(&process, other, tag, vec![0; 1024], false);
                send.finish(&process).await.0.result().unwrap();
            }
            // The last comes only if none before it waits for a receive.
            let last = Operation::receive(&process, other, 1, 1024).finish(&process).await;
            assert_eq!(last.0.result().unwrap().length.bytes(), 1024);
        });
    }
}

/// Passes messages of the given lengths to and fro, and returns how long that took. A receive is posted
/// after a pause of up to `lateness_ns`.
async fn ping_pong(
    process: &Process,
    lengths: impl Iterator<Item = usize>,
    lateness_ns: u64,
) -> u64 {
    for (turn, len) in (0..).zip(lengths) {
        let (mut random, mut bytes) = (fastrand::Rng::with_seed(turn), vec![0; len]);
        random.fill(&mut bytes);
        let other = 1 - process.rank;
        if turn % 2 == u64::from(process.rank) {
            let send = Operation::send(process, other, 0, bytes, false);
            assert_eq!(send.finish(process).await.0, Completion::EMPTY);
        } else {
            process.pause(random.u64(..=lateness_ns)).await;
            process.worker.progress();
            let received = Operation::receive(process, other, 0, len).finish(process).await;
            assert!(Sent::received(received).bytes == bytes);
        }
    }
    process.network.now_ns()
}

#[test]
fn message_with_an_eager_prefix_arrives_whole_however_late_its_receive() {
    for seed in seeds(400) {
        let mut model = Model::hostile(seed);
        model.capabilities.prefix_bytes = LONGEST;
        Job::new(model, 2, seed, &Settings::default()).run(async |process| {
            let mut random = fastrand::Rng::with_seed(seed);
            ping_pong(&process, (0..40).map(|_| random.usize(1500..LONGEST)), seed % 5 * 3000).await
        });
    }
}

#[test]
fn eager_prefix_saves_the_handshake() {
    let time_ns = |len| {
        let mut model = Model::calm();
        model.capabilities.prefix_bytes = 64 << 10;
        let settings = Settings { rendezvous: Rendezvous::Fragments, ..Settings::default() };
        Job::new(model, 2, 0, &settings)
            .run(async |it| ping_pong(&it, std::iter::repeat_n(len, 100), 0).await)[0]
    };
    let (awaited, unawaited) = (time_ns(20_000), time_ns(20_001));
    assert!(awaited + 90 * Model::calm().remote_latency_ns < unawaited, "{awaited}, {unawaited}");
}

#[test]
fn prefixes_are_sent_only_while_the_pipeline_is_fastest() {
    let prefixes_kept = |packet_bytes| {
        let mut model = Model::calm();
        let can = &mut model.capabilities;
        (can.prefix_bytes, can.mover) = (64 << 10, weft_transport::Mover::Caller);
        (can.eager_bytes, can.packet_bytes) = (64, packet_bytes);
        Job::new(model, 2, 0, &Settings::default()).run(async |process| {
            ping_pong(&process, std::iter::repeat_n(20_000, 300), 0).await;
            process.worker.with(|engine| engine.counters()).prefixes_kept
        })[1]
    };
    let (in_few_packets, in_many) = (prefixes_kept(8 << 10), prefixes_kept(64));
    // Each rank receives 150 messages.
    assert!(in_few_packets > 120 && in_many < 15, "{in_few_packets}, {in_many}");
}

#[test]
fn prefix_is_kept_by_a_posted_receive_and_dropped_by_a_late_one() {
    let prefixes_kept = |lateness_ns| {
        let mut model = Model::calm();
        model.capabilities.prefix_bytes = 64 << 10;
        Job::new(model, 2, 0, &Settings::default()).run(async |process| {
            if process.rank == 1 {
                process.pause(lateness_ns).await;
                process.worker.progress();
            }
            ping_pong(&process, [20_000].into_iter(), 0).await;
            let counters = process.worker.with(|engine| engine.counters());
            (counters.prefixes_kept, counters.fragments)
        })[1]
    };
    assert_eq!([prefixes_kept(0), prefixes_kept(1_000_000)], [(1, 1), (0, 1)]);
}

#[test]
fn tagged_prefix_is_kept_by_a_posted_receive_and_discarded_without_one() {
    let outcome = |lateness_ns| {
        let mut model = Model::calm();
        model.capabilities.tagged_bytes = 64 << 10;
        Job::new(model, 2, 0, &Settings::default()).run(async |process| {
            for _ in 0..if process.rank == 1 { 4 } else { 0 } {
                process.pause(lateness_ns).await;
                process.worker.progress();
            }
            assert_eq!(process.network.unreceived_tagged(), 0);
            ping_pong(&process, [20_000].into_iter(), 0).await;
            let counters = process.worker.with(|engine| engine.counters());
            (counters.prefixes_kept, process.network.traffic_to(1).packets)
        })[1]
    };
    // The RTS comes alone, or is followed by three fragments.
    assert_eq!([outcome(0), outcome(1_000_000)], [(1, 1), (0, 4)]);
}

#[test]
fn truncation_writes_only_what_fits_and_completes_the_send() {
    for seed in seeds(200) {
        job(2, seed).run(async |process| {
            for message in
                messages(seed, 0, 1).into_iter().filter(|message| !message.bytes.is_empty())
            {
                if process.rank == 0 {
                    let send = Operation::send(&process, 1, 0, message.bytes, false);
                    assert_eq!(send.finish(&process).await.0, Completion::EMPTY);
                } else {
                    let capacity = message.bytes.len() / 2;
                    let (end, bytes) =
                        Operation::receive(&process, 0, 0, capacity).finish(&process).await;
                    assert_eq!(end.error.unwrap().class(), Class::Truncate);
                    assert!(bytes == message.bytes[..capacity]);
                }
            }
        });
    }
}

#[test]
fn every_operation_with_a_dead_peer_ends() {
    for seed in seeds(600) {
        job(2, seed).run(async |process| {
            let other = 1 - process.rank;
            let mut operations = Vec::new();
            for message in messages(seed, process.rank, other) {
                operations.push(Operation::send(
                    &process,
                    other,
                    0,
                    message.bytes,
                    message.tag == 0,
                ));
                operations.push(Operation::receive(&process, other, 0, LONGEST));
            }
            if process.rank == 1 {
                process.pause(fastrand::Rng::with_seed(seed).u64(..30_000)).await;
                process.die().await;
            }
            for operation in operations {
                let error = operation.finish(&process).await.0.error;
                assert!(error.is_none_or(|error| error.class() == Class::ProcAborted));
            }
            let error = Operation::receive(&process, other, 5, 0).finish(&process).await.0.error;
            assert!(error.unwrap().to_string().contains("rank 1"));
        });
    }
}

#[test]
fn long_message_uses_every_rail() {
    for rendezvous in [Rendezvous::Get, Rendezvous::Split, Rendezvous::Fragments] {
        let time_ns = |rails| {
            let mut model = Model::calm();
            model.capabilities.rails = rails;
            let job = Job::new(model, 2, 0, &Settings { rendezvous, ..Settings::default() });
            job.run(async |it| ping_pong(&it, std::iter::repeat_n(4 << 20, 2), 0).await)[0]
        };
        let (one, three) = (time_ns(1), time_ns(3));
        assert!(5 * three < 2 * one, "{rendezvous:?}: {one}, {three}");
    }
}

#[test]
fn fragments_that_overtake_each_other_are_not_copied_aside() {
    let mut model = Model { jitter_ns: 50_000, ..Model::calm() };
    model.capabilities.rails = 2;
    let settings = Settings { rendezvous: Rendezvous::Fragments, ..Settings::default() };
    let counters = Job::new(model, 2, 0, &settings).run(async |process| {
        ping_pong(&process, [1 << 20].into_iter(), 0).await;
        process.worker.with(|engine| engine.counters())
    });
    assert_eq!((counters[1].fragments, counters[1].out_of_order), (1, 0));
}

/// An operation on a buffer that is on the host or on the device, and holds every byte or every other.
struct Placed {
    request: Request,
    host: Vec<u8>,
    device: Option<DeviceMemory>,
    stride: usize,
}

impl Placed {
    const GAP: u8 = 0x77;

    fn start(
        (device, bytes): (&SimulatedDevice, &[u8]),
        random: &mut fastrand::Rng,
        start: impl FnOnce(Buffer) -> Request,
    ) -> Self {
        let stride = random.usize(1..=2);
        let mut host = vec![Self::GAP; stride * bytes.len()];
        host.iter_mut().step_by(stride).zip(bytes).for_each(|(to, from)| *to = *from);
        let datatype = Datatype::BYTE.resized(0, stride as isize).unwrap();
        let device = (random.u8(..4) > 0).then(|| device.allocate(&host));
        // SAFETY: the memory has that many elements, and every test finishes its operations.
        let data = unsafe {
            match &device {
                Some(device) => device.buffer(bytes.len(), datatype),
                None => weft_core::Data::from_raw(host.as_mut_ptr(), bytes.len(), datatype)
                    .unwrap()
                    .buffer(),
            }
        };
        Self { request: start(data), host, device, stride }
    }

    fn send(
        (process, device): (&Process, &SimulatedDevice),
        bytes: &[u8],
        random: &mut fastrand::Rng,
    ) -> Self {
        let envelope = Envelope { context: 0, source: process.rank, tag: 0 };
        let (peer, element, synchronous) = (1 - process.rank, TypeHash::UNTYPED, random.bool());
        let send = |data| SendDescriptor { peer, envelope, element, synchronous, data };
        Self::start((device, bytes), random, |data| process.worker.send(send(data), Caller::Waits))
    }

    fn receive(
        (process, device): (&Process, &SimulatedDevice),
        capacity: usize,
        random: &mut fastrand::Rng,
    ) -> Self {
        let receive = |data| process.worker.receive(selector(1 - process.rank, 0), data);
        Self::start((device, &vec![0; capacity]), random, receive)
    }

    /// Returns the memory too, so that a late copy to it can be seen.
    async fn finish(mut self, process: &Process) -> (Completion, Vec<u8>, Option<DeviceMemory>) {
        let completion = process.worker.completion(self.request).await;
        let memory = self.device.as_mut().map_or(self.host, DeviceMemory::take);
        assert!(memory.chunks(self.stride).all(|it| it[1..].iter().all(|&gap| gap == Self::GAP)));
        (completion, memory.into_iter().step_by(self.stride).collect(), self.device)
    }
}

/// Two ranks, on one host for every other seed.
fn job_with_devices(seed: u64) -> Job {
    let rendezvous = if seed % 7 == 6 { Rendezvous::Fragments } else { Rendezvous::Auto };
    let model = Model { hosts: vec![0, seed as u32 % 2], ..Model::hostile(seed) };
    Job::new(model, 2, seed, &Settings { rendezvous, ..Settings::default() })
}

#[test]
fn messages_from_and_to_a_device_arrive_whole_and_in_order() {
    let mut used = Counters::default();
    for seed in seeds(400) {
        let counters = job_with_devices(seed).run(async |process| {
            let mut random = fastrand::Rng::with_seed(2 * seed + u64::from(process.rank));
            let device = SimulatedDevice::new(&process);
            let mut started = Vec::new();
            for Sent { bytes, .. } in messages(seed, 0, 1) {
                let capacity = [bytes.len() / 2, bytes.len(), bytes.len() + 9][random.usize(..3)];
                let operation = match process.rank {
                    0 => Placed::send((&process, &device), &bytes, &mut random),
                    _ => Placed::receive((&process, &device), capacity, &mut random),
                };
                started.push((operation, bytes, capacity));
                process.pause(random.u64(..3000)).await;
            }
            for (operation, sent, capacity) in started {
                let (Completion { status, error }, received, _) = operation.finish(&process).await;
                let is_truncated = process.rank == 1 && capacity < sent.len();
                assert_eq!(error.map(|it| it.class()), is_truncated.then_some(Class::Truncate));
                if process.rank == 1 {
                    let len = capacity.min(sent.len());
                    assert_eq!(status.length.bytes(), len);
                    assert!(
                        received[..len] == sent[..len] && received[len..].iter().all(|&it| it == 0)
                    );
                }
            }
            process.worker.with(|engine| engine.counters())
        });
        used = used + counters[1];
    }
    let is_one_seed = seeds(400).count() == 1;
    assert!(
        is_one_seed || used.device_to_device > 0 && used.staged > 0 && used.get > 0,
        "{used:?}"
    );
}

#[test]
fn message_whose_device_fails_arrives_whole_or_fails_at_both_ends() {
    for seed in seeds(600) {
        let outcomes = job_with_devices(seed).run(async |process| {
            let mut random = fastrand::Rng::with_seed(2 * seed + u64::from(process.rank));
            let device = SimulatedDevice::new(&process);
            if u64::from(process.rank) == seed / 2 % 2 {
                device.fail_after(random.u64(..4));
            }
            let sent = Vec::from_iter((0..LONGEST).map(|it| (it % 251) as u8));
            let operation = match process.rank {
                0 => Placed::send((&process, &device), &sent, &mut random),
                _ => Placed::receive((&process, &device), LONGEST, &mut random),
            };
            let (completion, bytes, _) = operation.finish(&process).await;
            assert!(completion.error.is_some() || bytes == sent);
            completion.error.is_some()
        });
        assert!(outcomes != [true, false], "only the send has failed under seed {seed}");
    }
}

#[test]
fn device_has_finished_with_a_buffer_when_its_request_fails() {
    for seed in seeds(300) {
        job_with_devices(seed).run(async |process| {
            let mut random = fastrand::Rng::with_seed(2 * seed + u64::from(process.rank));
            let device = SimulatedDevice::new(&process);
            let mut operations = Vec::new();
            for Sent { bytes, .. } in messages(seed, process.rank, 1 - process.rank) {
                operations.push(Placed::receive((&process, &device), LONGEST, &mut random));
                operations.push(Placed::send((&process, &device), &bytes, &mut random));
            }
            if process.rank == 1 {
                process.pause(random.u64(..30_000)).await;
                process.die().await;
            }
            let mut finished = Vec::new();
            for operation in operations {
                finished.extend(operation.finish(&process).await.2);
            }
            // A further copy makes the device end any that is left.
            let mut last = device.allocate(&[1]);
            let envelope = Envelope { context: 1, source: 0, tag: 0 };
            // SAFETY: the send is waited for.
            let data = unsafe { last.buffer(1, Datatype::BYTE) };
            let send = SendDescriptor {
                peer: 0,
                envelope,
                element: TypeHash::UNTYPED,
                synchronous: false,
                data,
            };
            _ = process.worker.completion(process.worker.send(send, Caller::Waits)).await;
            assert_eq!(last.take(), [1]);
            assert!(finished.iter_mut().all(|it| it.take().iter().all(|&byte| byte == 0xee)));
        });
    }
}
