//! One rank spawns a server, and some others a client each. The server gathers the clients' numbers
//! through a port, and sends them to its parent.

use weft::{Comm, Intercomm, Program, Root, Synchronous};
use weft_exercises::{input, inputs, pass, ranks};

const SERVERS_PARENT: usize = 1;

fn main() -> weft::Result<()> {
    let world = weft::init()?;
    match (weft::parents()?, std::env::args().nth(1).as_deref()) {
        (Some(parents), Some("server")) => return serve(&world, &parents),
        (Some(parents), _) => return report(&world, &parents),
        (None, _) => {}
    }
    let (rank, number) = (world.rank(), input(world.rank()));
    let senders = ranks(&world, |rank| rank % 3 == 0);
    let is_server = rank == SERVERS_PARENT;
    let group =
        world.split_some((is_server || senders.contains(&rank)).then_some(is_server.into()), 0)?;
    let role = Program::current()?.args([if is_server { "server" } else { "client" }]);
    let children = group.map(|group| group.spawn(&role.ranks(group.size()))).transpose()?;

    // The server receives only once it has published, and the clients look it up only once they have.
    if let Some(server) = children.as_ref().filter(|_| is_server) {
        server.send(Synchronous(0), &number)?;
    }
    world.barrier()?;
    match children {
        Some(server) if is_server => assert_eq!(server.recv::<Vec<i32>>(0)?, inputs(&senders)),
        Some(clients) => clients.send(clients.rank(), &number)?,
        None => {}
    }
    pass(&world)
}

fn serve(world: &Comm, parent: &Intercomm) -> weft::Result<()> {
    let mut port = world.open_port()?;
    port.publish("collector")?;
    assert_eq!(parent.recv::<i32>(0)?, input(SERVERS_PARENT));
    parent.send(0, &world.accept(&port)?.gather(Root::Here, &0_i32)?)
}

fn report(world: &Comm, parents: &Intercomm) -> weft::Result<()> {
    let number: i32 = parents.recv(world.rank())?;
    world.connect(&world.lookup("collector")?)?.gather(0, &number).map(drop)
}
