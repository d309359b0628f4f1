//! Sessions.

use weft::{Any, Buffered, Class, ProcessSet, Session, Sum, with_ranks};

#[test]
fn sessions_make_communicators_whose_messages_do_not_mix() {
    with_ranks(3, |world| {
        let sessions = [Session::beside(&world)?, Session::beside(&world)?];
        let all = sessions[0].group(ProcessSet::World);
        let [first, second] =
            [&sessions[0], &sessions[1]].map(|it| it.communicator(&all, "tag").unwrap());
        first.send(Buffered(first.next_rank()), &1_u8)?;
        second.send(Buffered(second.next_rank()), &2_u8)?;
        assert_eq!((second.recv::<u8>(Any)?, first.recv::<u8>(Any)?), (2, 1));

        let pair = sessions[0].communicator(&all.include([2, 0])?, "pair");
        match world.rank() {
            1 => assert_eq!(pair.unwrap_err().class(), Class::Group),
            _ => assert_eq!(pair?.all_gather(&world.rank())?, [2, 0]),
        }
        let alone = sessions[1].communicator(&sessions[1].group(ProcessSet::Alone), "alone")?;
        assert_eq!(alone.all_reduce(world.rank(), Sum)?, world.rank());
        drop((first, second, alone));
        sessions.into_iter().try_for_each(Session::finalize)
    })
    .unwrap();
}

#[test]
fn session_cannot_be_finalized_while_anything_made_from_it_is_in_use() {
    with_ranks(2, |world| {
        let session = Session::beside(&world)?;
        let comm = session.communicator(&world.group(), "tag")?;
        let mut window = comm.split(0, 0)?.window::<u8>(1)?;
        drop(comm);
        assert_eq!(session.finalize().unwrap_err().class(), Class::Session);
        window.fence(|epoch| epoch.put((world.next_rank(), 0), &7))?;
        assert_eq!(window.local()?, [7]);
        Ok(())
    })
    .unwrap();
}

#[test]
fn dropped_sends_arrive_though_their_session_is_dropped() {
    with_ranks(2, |world| {
        let session = Session::beside(&world)?;
        let comm = session.communicator(&world.group(), "tag")?;
        drop(comm.isend(comm.next_rank(), vec![1_u8; 1 << 20])?);
        drop(session);
        drop(comm.isend(comm.next_rank(), vec![2_u8; 1 << 20])?);
        for value in [1, 2] {
            assert!(comm.recv::<Vec<u8>>(comm.prev_rank())? == vec![value; 1 << 20]);
        }
        Ok(())
    })
    .unwrap();
}
