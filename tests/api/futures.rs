//! Requests under `.await`, those that the program completes, and partitioned ones.

use std::future::poll_fn;
use std::pin::pin;
use std::time::Duration;

use tokio::runtime::{Builder, Runtime};
use tokio::time::{sleep, timeout};
use weft::{Class, Commutative, with_ranks};

fn executor() -> Runtime {
    Builder::new_multi_thread().worker_threads(2).enable_time().build().unwrap()
}

#[test]
fn spawned_tasks_await_messages_and_collectives() {
    with_ranks(3, |world| {
        executor().block_on(async {
            let exchange = |tag: u32| {
                let (world, len) = (world.clone(), 1 << tag);
                tokio::spawn(async move {
                    let receiving = world.irecv((world.prev_rank(), tag), vec![0; len])?;
                    world.isend((world.next_rank(), tag), vec![world.rank(); len])?.await?;
                    assert_eq!(receiving.await?.data, vec![world.prev_rank(); len]);
                    weft::Result::Ok(())
                })
            };
            let tasks = Vec::from_iter((0..18).map(exchange));
            // A function of the program's own does not run on the progress thread.
            assert_eq!(
                world
                    .plan()
                    .all_reduce(&[world.rank()], Commutative(|a, b| a + b))?
                    .start()?
                    .await?,
                [3]
            );
            let mut barrier = world.plan().barrier()?.persist();
            barrier.start()?;
            barrier.ended().await?;
            for task in tasks {
                task.await.unwrap()?;
            }
            Ok(())
        })
    })
    .unwrap();
}

#[test]
fn future_is_polled_only_when_its_request_has_ended() {
    with_ranks(2, |world| {
        executor().block_on(async {
            if world.rank() == 0 {
                world.recv::<u8>(1)?;
                sleep(Duration::from_millis(50)).await;
                return world.send(1, &1_u8);
            }
            let (mut receiving, mut polls) = (pin!(world.irecv(0, vec![0_u8])?.into_future()), 0);
            let counted = poll_fn(|context| {
                let state = receiving.as_mut().poll(context);
                polls += 1;
                if polls == 1 {
                    world.send(0, &0_u8).unwrap();
                }
                state
            });
            assert_eq!(counted.await?.data, [1]);
            assert_eq!(polls, 2);
            Ok(())
        })
    })
    .unwrap();
}

#[test]
fn futures_that_time_out_lose_no_message() {
    with_ranks(2, |world| {
        executor().block_on(async {
            for number in 0..60_usize {
                let len = 1 + number % 3 * 40_000;
                if world.rank() == 0 {
                    sleep(Duration::from_micros(number as u64 % 4 * 700)).await;
                    drop(timeout(Duration::ZERO, world.isend(1, vec![number; len])?).await);
                    continue;
                }
                let got = loop {
                    if let Ok(got) =
                        timeout(Duration::from_micros(200), world.irecv(0, vec![0; len])?).await
                    {
                        break got?;
                    }
                };
                assert_eq!(got.data, vec![number; len]);
            }
            world.barrier()
        })
    })
    .unwrap();
}

#[test]
fn promise_ends_its_request_and_fails_it_if_dropped() {
    with_ranks(1, |world| {
        let ((kept, promise), (broken, dropped)) = (world.promise(), world.promise());
        let mut requests = vec![kept, broken];
        std::thread::spawn(move || promise.keep("done"));
        assert_eq!(weft::wait_any(&mut requests), Some((0, Ok("done"))));
        drop(dropped);
        assert!(
            executor()
                .block_on(requests.remove(0).into_future())
                .unwrap_err()
                .to_string()
                .contains("dropped")
        );
        let (unwanted, promise) = world.promise();
        drop(unwanted);
        promise.keep(1);
        Ok(())
    })
    .unwrap();
}

#[test]
fn partition_arrives_before_the_others_are_sent() {
    const PART: usize = 30_000;
    with_ranks(2, |world| {
        let refusal = world.partitioned_send(1, vec![0_u8; 5], 2).map(drop).unwrap_err();
        assert_eq!(refusal.class(), Class::Count);
        if world.rank() == 0 {
            let mut send = world.partitioned_send(1, vec![0; 4 * PART], 4)?;
            return (1..4_usize).try_for_each(|round| {
                send.round(|mut parts| {
                    parts.iter_mut().for_each(|part| part.fill(round));
                    parts.drain(2..).try_for_each(weft::Partition::send)?;
                    world.recv::<u8>(1).map(drop)
                })?
            });
        }
        let mut receive = world.partitioned_recv(0, vec![0; 4 * PART], 2)?;
        for round in 1..4_usize {
            receive.round(|parts| {
                while parts.get(1)?.is_none() {}
                assert_eq!((parts.get(0)?, parts.get(1)?), (None, Some(&[round; 2 * PART][..])));
                assert!(parts.get(2).is_err());
                world.send(0, &0_u8)
            })??;
            assert_eq!(receive.data()?, vec![round; 4 * PART]);
        }
        Ok(())
    })
    .unwrap();
}

#[test]
fn partition_that_has_failed_is_an_error_and_not_old_data() {
    with_ranks(2, |world| {
        if world.rank() == 0 {
            return world.partitioned_send(1, vec![1_u8; 8], 2)?.round(|_| {});
        }
        let outcome = world.partitioned_recv(0, vec![9_u8; 4], 2)?.round(|parts| {
            let first = std::iter::repeat_with(|| parts.get(0)).find_map(Result::transpose);
            assert_eq!(first.unwrap().unwrap_err().class(), Class::Truncate);
        });
        assert_eq!(outcome.unwrap_err().class(), Class::Truncate);
        Ok(())
    })
    .unwrap();
}
