//! What a rank costs grows with the peers that it talks to, and not with its job.

mod cost;
mod typical;

use weft_comm::Comm;

use self::cost::cost_of;
use self::typical::{assert_growth_is_logarithmic, shift};

#[test]
fn ring_costs_a_rank_the_same_among_sixteen_times_the_ranks() {
    let ring = async |world: &Comm| {
        let neighbors = [world.size() - 1, 1].map(|it| (world.rank() + it) % world.size());
        shift(&world.dup(), neighbors).await
    };
    let [small, large] = [256, 4096].map(|ranks| cost_of(ring, ranks, 1).heap_bytes[0]);
    assert!(large <= small + 64, "{small} bytes have grown to {large}");
}

#[test]
fn typical_program_grows_with_the_logarithm() {
    assert_growth_is_logarithmic(&[256, 1024], 16);
}
