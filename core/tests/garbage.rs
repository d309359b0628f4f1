//! A peer that sends nonsense gets errors for it, and touches nothing that it was not given.

use weft_core::sim::{Job, Model, Process, seeds};
use weft_core::{
    ANY_SOURCE, ANY_TAG, Buffer, Caller, Envelope, Selector, SendDescriptor, TypeHash, error,
};
use weft_settings::Settings;
use weft_transport::{Header, Transport};

const ROOM: usize = 100;
const FENCE: u8 = 0x5a;

/// Each field is mostly near what a real peer would send, so that the packet gets far.
fn packet(number: u32, random: &mut fastrand::Rng) -> (Header, Vec<u8>) {
    let mut header = Header::default();
    header[0] = random.u8(..20);
    header[4..8].copy_from_slice(&number.to_le_bytes());
    let words = [0, 0, 0, 1, 2, u32::MAX, u32::MAX - 1];
    for at in [12, 20, 24] {
        header[at..at + 4].copy_from_slice(&words[random.usize(..words.len())].to_le_bytes());
    }
    while random.u8(..4) == 0 {
        header[random.usize(..header.len())] = random.u8(..);
    }
    let longest = [3, 12, 2 * ROOM][random.usize(..3)];
    let len = random.usize(..=longest);
    let byte = |_| if random.u8(..4) == 0 { random.u8(..) } else { random.u8(..6) };
    (header, (0..len).map(byte).collect())
}

async fn babble(process: Process, seed: u64) {
    let (mut random, mut transport) =
        (fastrand::Rng::with_seed(seed), process.network.transport(1));
    let (link, _) = transport.connect(0, 1, &process.network.transport(0).address()).unwrap();
    for number in 0..12 {
        let (header, payload) = packet(number, &mut random);
        _ = transport.send(link, &header, payload.len(), |to| to.copy_from_slice(&payload));
        process.pause(1000).await;
    }
}

/// Returns how many receives ended before the peer was given up.
async fn listen(process: Process) -> usize {
    let (mut memory, sent) = (vec![[FENCE; 3 * ROOM]; 8], [7; 20_000]);
    let mut requests = Vec::new();
    for (index, slot) in memory.iter_mut().enumerate() {
        let (source, tag) =
            [(1, 0), (ANY_SOURCE, 1), (1, ANY_TAG), (ANY_SOURCE, ANY_TAG)][index % 4];
        let envelope = Envelope { context: 0, source, tag };
        let selector =
            Selector { peer: (source == 1).then_some(1), envelope, element: TypeHash::UNTYPED };
        // SAFETY: the engine is isolated before the memory is looked at or freed.
        let data = unsafe { Buffer::from_raw(slot[ROOM..].as_mut_ptr(), ROOM) };
        requests.push(process.worker.with(|engine| engine.receive(selector, data)));
        let envelope = Envelope { context: 0, source: 0, tag: 0 };
        // SAFETY: as above.
        let data = unsafe { Buffer::from_raw(sent.as_ptr(), sent.len()) };
        let send = SendDescriptor {
            peer: 1,
            envelope,
            element: TypeHash::UNTYPED,
            synchronous: false,
            data,
        };
        process.worker.with(|engine| {
            let sending = engine.send(send, Caller::GoesOn);
            engine.detach(sending);
        });
        for _ in 0..10 {
            process.pause(500).await;
            process.worker.progress();
        }
    }
    let ended = process
        .worker
        .with(|it| requests.iter().filter(|request| it.peek(request).is_some()).count());
    process.worker.with(|engine| engine.isolate(&error!(Other, "enough")));
    assert!(memory.iter().all(|slot| [&slot[..ROOM], &slot[2 * ROOM..]] == [[FENCE; ROOM]; 2]));
    ended
}

#[test]
fn garbage_gives_errors_and_never_a_panic_or_a_stray_write() {
    let mut ended = 0;
    for seed in seeds(3000) {
        ended +=
            Job::new(Model::calm(), 2, seed, &Settings::default()).run(async |process: Process| {
                if process.rank == 0 {
                    return listen(process).await;
                }
                babble(process, seed).await;
                0
            })[0];
    }
    assert!(ended > 0);
}
