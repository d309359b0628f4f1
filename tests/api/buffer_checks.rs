//! The faults of buffers that `WEFT_CHECK` finds. Each test runs again in a process that has that setting.

use std::process::Command;

use weft::{Class, Error, Layout, with_ranks};

/// Runs `test` here if the checks are on, and otherwise in a new process.
fn checked(test: impl FnOnce() -> weft::Result<Vec<()>>) {
    if std::env::var_os("WEFT_CHECK").is_some_and(|it| it == "on") {
        test().unwrap();
        return;
    }
    let mut again = Command::new(std::env::current_exe().unwrap());
    again.args(["--exact", std::thread::current().name().unwrap()]).env("WEFT_CHECK", "on");
    let output = again.output().unwrap();
    let said = String::from_utf8_lossy(&output.stdout);
    assert!(output.status.success() && said.contains("1 passed"), "{said}");
}

#[track_caller]
fn assert_found(error: Error, words: &str) {
    assert!(error.class() == Class::Buffer && error.to_string().contains(words), "{error}");
}

#[test]
fn receive_whose_layout_overlaps_itself_is_refused_and_leaves_the_message() {
    checked(|| {
        with_ranks(1, |world| {
            let (layout, mut buffer) = (Layout::ranges([0..3, 2..5])?, [0_u8; 5]);
            let sending = world.isend((0, 7), vec![1_u8; 6])?;
            let error = world.recv_into((0, 7), &mut layout.of_mut(&mut buffer)?).unwrap_err();
            assert_found(error, "the buffer of the recv_into from rank 0 with tag 7 overlaps");
            let mut view = layout.of_mut(&mut buffer)?;
            let error =
                world.scope(|scope| scope.irecv_into((0, 7), &mut view)?.wait()).unwrap_err();
            assert_found(error, "the buffer of the irecv from rank 0 with tag 7 overlaps");
            assert_eq!(world.recv::<Vec<u8>>((0, 7))?, [1; 6]);
            sending.wait().map(drop)
        })
    });
}

/// A rank can reach the memory of a shared window by a pointer, which no borrow protects.
#[test]
fn send_buffer_that_another_rank_changes_in_flight_is_found() {
    checked(|| {
        with_ranks(2, |world| {
            let window = world.shared_window::<u64>(4)?;
            if world.rank() == 1 {
                world.recv::<Vec<u64>>((0, 7))?;
                // SAFETY: rank 0 does not load its elements until this rank's next message has come.
                unsafe { window.memory_of(0)?.unwrap().cast::<u64>().write_volatile(5) };
                return world.send(0, &0_u8);
            }
            let elements = window.local()?;
            let outcome = world.scope(|scope| {
                _ = scope.isend((1, 7), elements)?;
                world.recv::<u8>(1)
            });
            assert_found(
                outcome.unwrap_err(),
                "the isend to rank 1 with tag 7 was changed in flight",
            );
            Ok(())
        })
    });
}

#[test]
fn receive_into_the_buffer_of_an_active_one_is_found() {
    checked(|| {
        with_ranks(1, |world| {
            let mut buffer = vec![0_u8; 8];
            let alias = std::ptr::slice_from_raw_parts_mut(buffer.as_mut_ptr(), 2);
            let mut persistent = world.recv_init((0, 1), buffer)?;
            persistent.start()?;
            // SAFETY: no message is sent to the other receive, so nothing else touches these bytes.
            let error = world.recv_into((0, 2), unsafe { &mut *alias }).unwrap_err();
            assert_found(error, "overlaps that of the recv_init from rank 0 with tag 1");
            Ok(())
        })
    });
}

#[test]
fn buffer_is_free_again_however_its_receive_has_ended() {
    checked(|| {
        with_ranks(1, |world| {
            let send = |value: u8| world.send(weft::Buffered(0), &[value; 4]);
            let weft::Cancellation::Cancelled(it) = world.irecv(0, vec![0_u8; 4])?.cancel()? else {
                panic!("nothing was sent");
            };
            send(1)?;
            let mut buffer = world.irecv(0, it.data)?.wait()?.data;
            let failed = world.scope(|scope| scope.irecv(0, &mut buffer).and(world.send(9, &0_u8)));
            assert_eq!(failed.unwrap_err().class(), Class::Rank);
            let mut persistent = world.recv_init(0, buffer)?;
            for round in 2..5 {
                send(round).and(persistent.start()).and(persistent.wait())?;
                assert_eq!(persistent.result()?, [round; 4]);
            }
            Ok(())
        })
    });
}
