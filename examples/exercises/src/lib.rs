//! What the exercises share. Each is a program in `src/bin` that checks its own results, and runs on
//! any multiple of 12 ranks. Those from 15 on spawn copies of themselves, and need only an even number:
//!
//! ```sh
//! cargo build -p weft-exercises && weft run -n 12 target/debug/inter01
//! ```
//!
//! A rank's input follows from its rank in the world, so every rank knows what it should receive.

use weft::{Comm, Element, Intercomm, Program, Result};

/// The number that `rank` is given.
pub fn input(rank: usize) -> i32 {
    (rank as i32 * 37 + 11) % 101 - 50
}

/// The numbers that `ranks` are given.
pub fn inputs(ranks: &[usize]) -> Vec<i32> {
    ranks.iter().copied().map(input).collect()
}

/// An element of the array that `rank` is given.
pub fn element(rank: usize, index: usize) -> f64 {
    f64::from(input(7 * rank + index)) / 4.0
}

/// Spawns `ranks` more copies of this program and merges with them. In a spawned copy, merges with the
/// parents instead.
pub fn grown_by(world: &Comm, ranks: usize) -> Result<Comm> {
    match weft::parents()? {
        Some(parents) => parents.merge(true),
        None => world.spawn(&Program::current()?.ranks(ranks))?.merge(false),
    }
}

/// The ranks of the world that `picks` accepts.
pub fn ranks(world: &Comm, picks: impl Fn(usize) -> bool) -> Vec<usize> {
    (0..world.size()).filter(|&rank| picks(rank)).collect()
}

/// Sends `mine` to the remote process of the same rank, and returns what that one sends.
pub fn swap<T: Element>(both: &Intercomm, mine: T) -> Result<T> {
    both.send_recv(both.rank(), &mine, both.rank())
}

/// Sends `mine` to every remote process, and returns what each sends.
pub fn swap_with_all(both: &Intercomm, mine: i32) -> Result<Vec<i32>> {
    both.scope(|scope| {
        (0..both.remote_size()).try_for_each(|to| scope.isend(to, &mine).map(drop))?;
        (0..both.remote_size()).map(|from| both.recv(from)).collect()
    })
}

/// Two groups of unequal size, which leave some ranks out.
pub struct Teams {
    /// The intercommunicator between them.
    pub both: Intercomm,
    /// Whether this process is in the first team, which rank 0 leads.
    pub is_first: bool,
    /// The world rank of each process of the other team.
    pub others: Vec<usize>,
}

/// The team of `rank`: 1 or 2, or 0 for none. The middle rank is the first of team 2.
pub fn team_of(world: &Comm, rank: usize) -> usize {
    match rank {
        _ if rank % 4 == 1 => 0,
        _ if rank == world.size() / 2 || (rank > world.size() / 2 && rank % 4 > 1) => 2,
        _ => 1,
    }
}

/// Splits the world by [`team_of`], and joins the two teams.
pub fn teams(world: &Comm) -> Result<Option<Teams>> {
    let team = team_of(world, world.rank());
    let Some(ours) = world.split_some((team > 0).then_some(team), 0)? else { return Ok(None) };
    assert_eq!(ranks(world, |rank| team_of(world, rank) == team)[ours.rank()], world.rank());
    let others = ranks(world, |rank| team_of(world, rank) == 3 - team);
    Ok(Some(Teams { both: ours.join(world, others[0])?, is_first: team == 1, others }))
}

/// Says, once all ranks have got here, that the exercise passed.
pub fn pass(world: &Comm) -> Result<()> {
    world.barrier()?;
    if world.rank() == 0 && weft::parents()?.is_none() {
        println!("passed on {} ranks", world.size());
    }
    Ok(())
}
