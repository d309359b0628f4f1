//! The typical program in jobs that take minutes and gigabytes to simulate. `make test-scale` runs it.

mod cost;
mod typical;

#[test]
fn typical_program_grows_with_the_logarithm_up_to_131072_ranks() {
    typical::assert_growth_is_logarithmic(&[1024, 16_384, 131_072], 128);
}
