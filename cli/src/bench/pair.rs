//! The rounds of a benchmark between two ranks, on any channel.
//!
//! One rank leads: it keeps the time, and tells the other how many rounds each batch has.

use std::time::{Duration, Instant};

use weft::Result;
use weft_comm::error;
use weft_transport::Direction;

use super::channel::{Buffers, Channel};
use super::measure::{Measurement, Stopwatch};

/// A stream has this many messages in flight, or as many as fit in `WINDOW_BYTES`, but two at least.
const WINDOW: usize = 64;
const WINDOW_BYTES: usize = 4 << 20;

/// What one round does.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum Pattern {
    /// A message there and a message back.
    PingPong,
    /// A window of messages, and an empty reply.
    Stream,
    /// The same in both directions at once.
    BothWays,
    /// One get or put.
    Transfer(Direction),
    /// A window of gets or puts.
    Transfers(Direction),
}

/// One rank's end of a benchmark at one size.
pub struct Pair<'a, C> {
    channel: &'a mut C,
    pattern: Pattern,
    slots: usize,
    check: Option<Check>,
}

/// Gives each message bytes of its own, so that a stale one shows as well as a damaged one.
struct Check {
    sent: fastrand::Rng,
    due: fastrand::Rng,
    expected: Vec<u8>,
}

impl<'a, C: Channel> Pair<'a, C> {
    pub fn new(channel: &'a mut C, pattern: Pattern, bytes: usize, check: bool) -> Result<Self> {
        let slots = match pattern {
            Pattern::PingPong | Pattern::Transfer(_) => 1,
            _ => (WINDOW_BYTES / bytes.max(1)).clamp(2, WINDOW),
        };
        channel.load(Buffers::new(bytes, slots, check)?)?;
        let [sent, due] = [(); 2].map(|()| fastrand::Rng::with_seed(bytes as u64));
        let check = check.then(|| Check { sent, due, expected: vec![0; slots * bytes] });
        Ok(Self { channel, pattern, slots, check })
    }

    /// Measures for about `time`. The peer must [`follow`](Self::follow).
    pub fn lead(mut self, time: Duration) -> Result<Measurement> {
        let (bytes, operations) = (self.channel.buffers().bytes, self.operations_in_a_round());
        let measurement = Measurement::take(bytes, operations, time, |rounds, stopwatch| {
            self.channel.send_rounds(rounds)?;
            self.channel.await_ack()?;
            let began = Instant::now();
            stopwatch.batch(rounds, |stopwatch| self.open_round(stopwatch))?;
            Ok(began.elapsed())
        })?;
        self.channel.send_rounds(0).map(|()| measurement)
    }

    /// Answers the leader's batches until the leader asks for no more.
    pub fn follow(mut self) -> Result<()> {
        while let rounds @ 1.. = self.channel.await_rounds()? {
            self.channel.send_ack()?;
            (0..rounds).try_for_each(|_| self.answer_round())?;
        }
        Ok(())
    }

    fn operations_in_a_round(&self) -> usize {
        match self.pattern {
            Pattern::PingPong | Pattern::BothWays => 2 * self.slots,
            _ => self.slots,
        }
    }

    #[inline]
    fn open_round(&mut self, stopwatch: &mut Stopwatch) -> Result<()> {
        let slots = self.slots;
        match self.pattern {
            Pattern::PingPong => {
                self.exchange(1, 0)?;
                stopwatch.lap();
                self.exchange(0, 1)
            }
            Pattern::Stream => {
                self.exchange(slots, 0)?;
                stopwatch.lap();
                self.channel.await_ack()
            }
            Pattern::BothWays => {
                self.exchange(slots, slots)?;
                self.channel.send_ack()?;
                stopwatch.lap();
                self.channel.await_ack()
            }
            Pattern::Transfer(direction) | Pattern::Transfers(direction) => {
                stopwatch.lap();
                match direction {
                    _ if self.check.is_none() => self.channel.transfer(direction, slots),
                    Direction::Get => self.receive_checked(|it| it.transfer(direction, slots)),
                    Direction::Put => self.send_checked(|it| it.transfer(direction, slots)),
                }
            }
        }
    }

    #[inline]
    fn answer_round(&mut self) -> Result<()> {
        let slots = self.slots;
        match self.pattern {
            Pattern::PingPong => self.exchange(0, 1).and_then(|()| self.exchange(1, 0)),
            Pattern::Stream => self.exchange(0, slots).and_then(|()| self.channel.send_ack()),
            Pattern::BothWays => {
                self.exchange(slots, slots)?;
                self.channel.send_ack().and_then(|()| self.channel.await_ack())
            }
            Pattern::Transfer(direction) | Pattern::Transfers(direction) => match direction {
                _ if self.check.is_none() => Ok(()),
                Direction::Get => self.send_checked(|_| Ok(())),
                Direction::Put => self.receive_checked(|_| Ok(())),
            },
        }
    }

    #[inline]
    fn exchange(&mut self, sends: usize, receives: usize) -> Result<()> {
        if sends > 0 {
            self.fill_outgoing();
        }
        self.channel.exchange(sends, receives)?;
        if receives > 0 { self.verify() } else { Ok(()) }
    }

    /// Takes the side of a checked transfer from which the data leaves.
    fn send_checked(&mut self, put: impl FnOnce(&mut C) -> Result<()>) -> Result<()> {
        self.fill_outgoing();
        put(self.channel)?;
        self.channel.send_ack().and_then(|()| self.channel.await_ack())
    }

    fn receive_checked(&mut self, get: impl FnOnce(&mut C) -> Result<()>) -> Result<()> {
        self.channel.await_ack()?;
        get(self.channel)?;
        self.verify().and_then(|()| self.channel.send_ack())
    }

    #[inline]
    fn fill_outgoing(&mut self) {
        if let Some(check) = &mut self.check {
            check.sent.fill(&mut self.channel.buffers().outgoing);
        }
    }

    #[inline]
    fn verify(&mut self) -> Result<()> {
        let Some(Check { due, expected, .. }) = &mut self.check else { return Ok(()) };
        let Buffers { bytes, incoming, .. } = self.channel.buffers();
        due.fill(expected);
        if incoming == expected {
            return Ok(());
        }
        let at = incoming.iter().zip(&*expected).take_while(|(got, due)| got == due).count();
        let (offset, got, due) = (at % *bytes, incoming[at], expected[at]);
        Err(error!(
            Other,
            "wrong data: byte {offset} of a message of {bytes} is {got:#04x}, and was sent as \
             {due:#04x}; suspect the NIC, its firmware or the memory"
        ))
    }
}

#[cfg(test)]
mod tests {
    use super::super::channel::Mpi;
    use super::*;

    /// The follower counts by itself, so a figure that is off by a round or a window shows.
    #[test]
    fn a_round_moves_as_many_messages_as_its_time_is_divided_by() {
        for (pattern, bytes, there, back) in [
            (Pattern::PingPong, 100, 1, 1),
            (Pattern::Stream, 0, 64, 0),
            (Pattern::Stream, 1 << 20, 4, 0),
            (Pattern::Stream, 5 << 20, 2, 0),
            (Pattern::BothWays, 1 << 20, 4, 4),
        ] {
            weft::with_ranks(2, |world| {
                if world.rank() == 0 {
                    let mut channel = Mpi::new(&world, 1);
                    let mut pair = Pair::new(&mut channel, pattern, bytes, false)?;
                    assert_eq!(pair.operations_in_a_round(), there + back);
                    pair.open_round(&mut Stopwatch::new())?;
                    return world.send(1, &u64::MAX);
                }
                for _ in 0..there {
                    assert_eq!(world.recv::<Vec<u8>>(0)?.len(), bytes);
                }
                (0..back).try_for_each(|_| world.send(0, &vec![0_u8; bytes]))?;
                if pattern == Pattern::BothWays {
                    assert!(world.recv::<Vec<u8>>(0)?.is_empty());
                }
                if pattern != Pattern::PingPong {
                    world.send(0, &[0_u8; 0][..])?;
                }
                assert_eq!(world.recv::<u64>(0)?, u64::MAX);
                Ok(())
            })
            .unwrap();
        }
    }

    /// A plain echo passes the check, since both sides generate the same bytes.
    #[test]
    fn check_notices_one_wrong_bit_and_a_stale_message() {
        for (is_stale, words) in [(false, "byte 77 of a message of 100"), (true, "byte 0 ")] {
            let outcome = weft::with_ranks(2, |world| {
                if world.rank() == 1 {
                    let first: Vec<u8> = world.recv(0)?;
                    world.send(0, &first)?;
                    let mut second: Vec<u8> = world.recv(0)?;
                    second[77] ^= 4;
                    return world.send(0, if is_stale { &first } else { &second });
                }
                let mut channel = Mpi::new(&world, 1);
                let mut pair = Pair::new(&mut channel, Pattern::PingPong, 100, true)?;
                pair.open_round(&mut Stopwatch::new()).unwrap();
                pair.open_round(&mut Stopwatch::new())
            });
            let error = outcome.unwrap_err().to_string();
            assert!(error.contains(words), "{error}");
        }
    }
}
