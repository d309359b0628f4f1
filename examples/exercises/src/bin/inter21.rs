//! A spawned server gets rank 0's number, and a spawned client that of each other rank. The clients
//! look the server up and connect, add its number to theirs, and send the sums home.

use weft::{Comm, Intercomm, Program};
use weft_exercises::{input, pass};

fn main() -> weft::Result<()> {
    let world = weft::init()?;
    match (weft::parents()?, std::env::args().nth(1).as_deref()) {
        (Some(parents), Some("server")) => return serve(&world, &parents),
        (Some(parents), _) => return ask(&world, &parents),
        (None, _) => {}
    }
    let (rank, number) = (world.rank(), input(world.rank()));
    let server = world.spawn(&Program::current()?.args(["server"]))?;
    // The name is published by now.
    server.barrier()?;
    let clients = world.spawn(&Program::current()?.ranks(world.size() - 1))?;
    if rank == 0 {
        server.send(0, &number)?;
    } else {
        assert_eq!(clients.send_recv::<i32>(rank - 1, &number, rank - 1)?, input(0) + number);
    }
    pass(&world)
}

fn serve(world: &Comm, parents: &Intercomm) -> weft::Result<()> {
    let mut port = world.open_port()?;
    port.publish("adder")?;
    parents.barrier()?;
    let (number, clients) = (parents.recv::<i32>(0)?, world.accept(&port)?);
    (0..clients.remote_size()).try_for_each(|client| clients.send(client, &number))?;
    clients.disconnect()
}

fn ask(world: &Comm, parents: &Intercomm) -> weft::Result<()> {
    let (parent, server) = (world.rank() + 1, world.connect(&world.lookup("adder")?)?);
    parents.send(parent, &(server.recv::<i32>(0)? + parents.recv::<i32>(parent)?))?;
    server.disconnect()
}
