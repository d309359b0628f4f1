//! The two halves join, and split off one server in the first and some clients, in reverse order,
//! in the second. Each client sends the server its number, and gets one of the server's array.

use weft_exercises::{input, inputs, pass, ranks};

fn main() -> weft::Result<()> {
    let world = weft::init()?;
    let (rank, half) = (world.rank(), world.size() / 2);
    let (server, mut clients) = (2, ranks(&world, |rank| rank >= half && rank % 3 != 0));
    clients.reverse();

    let ours = world.split(rank / half, 0)?;
    assert_eq!(ours.rank(), rank % half);
    let both = ours.join(&world, if rank < half { half } else { 0 })?;

    let is_chosen = rank == server || clients.contains(&rank);
    match both.split(is_chosen.then_some(1), -(rank as isize))? {
        None => assert!(!is_chosen),
        Some(chosen) if rank == server => {
            let mut numbers = Vec::<i32>::new();
            for client in 0..chosen.remote_size() {
                numbers.push(chosen.recv(client)?);
                chosen.send(client, &(1000 + client))?;
            }
            assert_eq!(numbers, inputs(&clients));
        }
        Some(chosen) => {
            assert_eq!(clients[chosen.rank()], rank);
            chosen.send(0, &input(rank))?;
            assert_eq!(chosen.recv::<usize>(0)?, 1000 + chosen.rank());
        }
    }
    pass(&world)
}
