//! Times messages between two ranks. Knows nothing of how the figures are shown.
//!
//! One rank leads: it holds the clock, and tells the other how many rounds each batch has. So the
//! work is sized by time, and a sweep takes as long on a slow network as on shared memory.

use std::time::{Duration, Instant};

use weft::{Comm, Result};

/// How many batches the time for one size is meant to hold.
const BATCHES: u32 = 25;
/// A stream has this many messages in flight, or as many as fit in `WINDOW_BYTES`, but two at least.
const WINDOW: usize = 64;
const WINDOW_BYTES: usize = 4 << 20;

/// What one round does.
#[derive(Clone, Copy)]
pub enum Pattern {
    /// A message there and a message back.
    PingPong,
    /// A window of nonblocking sends, and an empty reply.
    Stream,
}

/// What one size took.
pub struct Measurement {
    pub bytes: usize,
    /// For each batch, the seconds of one message or call. There is at least one, and they rise.
    pub seconds: Vec<f64>,
}

impl Measurement {
    /// Warms up, then measures for about `time`. `time_batch` times that many rounds, each of which
    /// is `operations`.
    pub fn take(
        bytes: usize,
        operations: usize,
        time: Duration,
        mut time_batch: impl FnMut(u64) -> Result<Duration>,
    ) -> Result<Self> {
        // The first round connects, and touches the buffers.
        time_batch(1)?;
        let mut rounds = 1;
        while time_batch(rounds)? < time / BATCHES {
            rounds *= 2;
        }

        let (mut seconds, mut spent) = (Vec::new(), Duration::ZERO);
        while spent < time || seconds.len() < 3 {
            let took = time_batch(rounds)?;
            seconds.push(took.as_secs_f64() / (rounds as f64 * operations as f64));
            spent += took;
        }
        seconds.sort_by(f64::total_cmp);
        Ok(Self { bytes, seconds })
    }

    pub fn median_seconds(&self) -> f64 {
        self.seconds[self.seconds.len() / 2]
    }
}

/// One rank's end of a benchmark at one size.
pub struct Pair<'a> {
    world: &'a Comm,
    peer: usize,
    pattern: Pattern,
    outgoing: Vec<u8>,
    /// A buffer for each message that may be on its way here.
    incoming: Vec<Vec<u8>>,
}

impl<'a> Pair<'a> {
    pub fn new(world: &'a Comm, peer: usize, pattern: Pattern, bytes: usize) -> Self {
        let in_flight = match pattern {
            Pattern::PingPong => 1,
            Pattern::Stream => (WINDOW_BYTES / bytes.max(1)).clamp(2, WINDOW),
        };
        // Zeros that were never written would all be read from one page.
        let outgoing = vec![0xa5; bytes];
        let incoming = (0..in_flight).map(|_| vec![0; bytes]).collect();
        Self { world, peer, pattern, outgoing, incoming }
    }

    /// Measures for about `time`. The peer must [`follow`](Self::follow).
    pub fn lead(mut self, time: Duration) -> Result<Measurement> {
        let (bytes, messages) = (self.outgoing.len(), self.messages_in_a_round());
        let measurement = Measurement::take(bytes, messages, time, |it| self.time_batch(it))?;
        self.world.send(self.peer, &0_u64).map(|()| measurement)
    }

    /// Answers the leader's batches until it has had enough.
    pub fn follow(mut self) -> Result<()> {
        while let rounds @ 1.. = self.world.recv::<u64>(self.peer)? {
            self.world.send(self.peer, NOTHING)?;
            (0..rounds).try_for_each(|_| self.answer_round())?;
        }
        Ok(())
    }

    fn messages_in_a_round(&self) -> usize {
        match self.pattern {
            Pattern::PingPong => 2,
            Pattern::Stream => self.incoming.len(),
        }
    }

    fn time_batch(&mut self, rounds: u64) -> Result<Duration> {
        self.world.send(self.peer, &rounds)?;
        self.await_reply()?;
        let began = Instant::now();
        (0..rounds).try_for_each(|_| self.open_round())?;
        Ok(began.elapsed())
    }

    fn open_round(&mut self) -> Result<()> {
        let Self { world, peer, outgoing, incoming, .. } = self;
        match self.pattern {
            Pattern::PingPong => {
                world.send(*peer, outgoing)?;
                world.recv_into(*peer, &mut incoming[0]).map(drop)
            }
            Pattern::Stream => {
                world.scope(|scope| {
                    incoming.iter().try_for_each(|_| scope.isend(*peer, &*outgoing).map(drop))
                })?;
                self.await_reply()
            }
        }
    }

    fn answer_round(&mut self) -> Result<()> {
        let Self { world, peer, outgoing, incoming, .. } = self;
        match self.pattern {
            Pattern::PingPong => {
                world.recv_into(*peer, &mut incoming[0])?;
                world.send(*peer, outgoing)
            }
            Pattern::Stream => {
                world.scope(|scope| {
                    incoming.iter_mut().try_for_each(|buffer| scope.irecv(*peer, buffer).map(drop))
                })?;
                world.send(*peer, NOTHING)
            }
        }
    }

    fn await_reply(&self) -> Result<()> {
        self.world.recv_into(self.peer, &mut [0_u8; 0][..]).map(drop)
    }
}

const NOTHING: &[u8] = &[];

#[cfg(test)]
mod tests {
    use super::*;

    /// The follower counts by itself, so a figure that is off by a round or a window shows.
    #[test]
    fn a_round_moves_as_many_messages_as_its_time_is_divided_by() {
        for (pattern, bytes, there, back) in [
            (Pattern::PingPong, 100, 1, 1),
            (Pattern::Stream, 0, 64, 0),
            (Pattern::Stream, 1 << 20, 4, 0),
            (Pattern::Stream, 5 << 20, 2, 0),
        ] {
            weft::with_ranks(2, |world| {
                if world.rank() == 0 {
                    let mut pair = Pair::new(&world, 1, pattern, bytes);
                    assert_eq!(pair.messages_in_a_round(), there + back);
                    pair.open_round()?;
                    return world.send(1, &u64::MAX);
                }
                for _ in 0..there {
                    assert_eq!(world.recv::<Vec<u8>>(0)?.len(), bytes);
                }
                world.send(0, &vec![0_u8; back * bytes])?;
                assert_eq!(world.recv::<u64>(0)?, u64::MAX);
                Ok(())
            })
            .unwrap();
        }
    }
}
