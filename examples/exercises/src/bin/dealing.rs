//! Rank 0 deals six cards to ranks 1 to 3 and keeps none, in three ways. It needs 4 ranks.

use weft::Root;

fn main() -> weft::Result<()> {
    let world = weft::init()?;
    let is_dealer = world.rank() == 0;
    let cards: &[i32] = if is_dealer { &[1, 2, 3, 4, 5, 6] } else { &[] };

    // In one plain call.
    let hand = world.deal(0, cards, 1..4)?;
    assert_eq!(hand, [&[][..], &[1, 2], &[3, 4], &[5, 6]][world.rank()]);

    // As MPI_Scatterv does it, with a count for each rank.
    assert_eq!(world.scatter_v(0, cards, &[0, 2, 2, 2])?, hand);

    // By an even scatter, from the dealer's group to the players'.
    let table = world.split(usize::from(is_dealer), 0)?.join(&world, usize::from(is_dealer))?;
    let root = if is_dealer { Root::Here } else { Root::Rank(0) };
    assert_eq!(table.scatter(root, cards)?, hand);

    weft_exercises::pass(&world)
}
