//! Collectives on 1,024 hosts of 128 ranks, which take minutes and gigabytes to simulate.
//! `make test-one-nic test-four-nics` runs them.

mod nic_bound;
#[expect(dead_code, reason = "the quick tests use the rest")]
mod rig;
#[expect(dead_code, reason = "the quick tests use the rest")]
mod timing;

use self::nic_bound::assert_is_near;
use self::timing::Timed;

#[test]
fn broadcast_is_near_the_bound_of_one_nic() {
    assert_is_near(Timed::Bcast, (1024, 128, 1));
}

#[test]
fn broadcast_is_near_the_bound_of_four_nics() {
    assert_is_near(Timed::Bcast, (1024, 128, 4));
}

#[test]
fn allreduce_is_near_the_bound_of_one_nic() {
    assert_is_near(Timed::Allreduce, (1024, 128, 1));
}

#[test]
fn allreduce_is_near_the_bound_of_four_nics() {
    assert_is_near(Timed::Allreduce, (1024, 128, 4));
}
