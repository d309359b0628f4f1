//! The hashed queues against lists that are searched from the start.

use weft_core::matching::{Posted, Unexpected};
use weft_core::sim::seeds;
use weft_core::{ANY_SOURCE, ANY_TAG, Envelope};

fn fits(receive: Envelope, message: Envelope) -> bool {
    receive.context == message.context
        && (receive.source == ANY_SOURCE || receive.source == message.source)
        && (receive.tag == ANY_TAG || receive.tag == message.tag)
}

#[test]
fn every_match_is_the_one_that_a_linear_search_finds() {
    for seed in seeds(200) {
        let mut random = fastrand::Rng::with_seed(seed);
        let (tags, wild_percent) = ([2, 300][random.usize(..2)], [0, 3, 40][random.usize(..3)]);
        let (mut posted, mut unexpected) = (Posted::default(), Unexpected::default());
        let (mut receives, mut messages) = (Vec::new(), Vec::new());
        for id in 0..2000 {
            let mut envelope = Envelope {
                context: random.u64(..2),
                source: random.u32(..3),
                tag: random.i32(0..tags),
            };
            match random.u8(..21) {
                0..10 => {
                    let found = receives.iter().position(|&(it, _, _)| fits(it, envelope));
                    let expected = found.map(|index| receives.remove(index).1);
                    assert_eq!(posted.take(envelope), expected, "replay with WEFT_SEED={seed}");
                    if expected.is_none() {
                        unexpected.push(envelope, id);
                        messages.push((envelope, id));
                    }
                }
                10..20 => {
                    if random.u8(..100) < wild_percent {
                        envelope.source = ANY_SOURCE;
                    }
                    if random.u8(..100) < wild_percent {
                        envelope.tag = ANY_TAG;
                    }
                    let expected = messages.iter().position(|&(it, _)| fits(envelope, it));
                    let found = unexpected.find(envelope).map(|ticket| unexpected.remove(ticket));
                    let found_id = found.as_ref().map(|it| it.message);
                    assert_eq!(
                        found_id,
                        expected.map(|at| messages[at].1),
                        "replay with WEFT_SEED={seed}"
                    );
                    match found.zip(expected) {
                        Some((found, _)) if random.u8(..20) == 0 => unexpected.put_back(found),
                        Some((_, index)) => _ = messages.remove(index),
                        None => receives.push((envelope, id, posted.post(envelope, id))),
                    }
                }
                _ if receives.is_empty() => {}
                _ => {
                    let (_, id, ticket) = receives.remove(random.usize(..receives.len()));
                    assert_eq!(posted.remove(ticket), id, "replay with WEFT_SEED={seed}");
                }
            }
        }
    }
}
