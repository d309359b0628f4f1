//! One rank's use of a segment during one algorithm: posting, fetching and releasing.
//!
//! All ranks number an algorithm's steps alike, and a rank posts at most once in a step. A post is found by its
//! [`Stamp`], so a rank that has skipped an aborted call is in step again with the next. A rank posts and releases
//! in the order of the steps.

use std::sync::atomic::Ordering::{Acquire, Relaxed, Release};

use weft_core::sim::{SimulatedCpu, Work, hollow};
use weft_core::{Buffer, Result};

use super::Turn;
use super::segment::{INLINE_BYTES, RING_BYTES, Slot, Stamp};
use super::setup;
use super::state::State;
use crate::mismatch::disagreement;
use crate::select::Algorithm;
use crate::{Coll, Composed};

/// A nonblocking call is woken by messages, and so gains nothing from shared memory unless it has this much data.
const LEAST_NONBLOCKING_BYTES: usize = 64 << 10;

/// A step of an algorithm, with the length of all the data that its posts are pieces of.
#[derive(Clone, Copy)]
pub struct Step {
    pub number: usize,
    pub total_bytes: usize,
}

pub struct Channel<'a> {
    pub(super) coll: &'a Coll<'a>,
    turn: Turn<'a>,
    /// It is `None` only while the channel is dropped.
    state: Option<Box<State>>,
    /// The stamp of step 0.
    first: Stamp,
    rings: *mut u8,
    /// How much of its ring the rank cycles through.
    window: usize,
    /// Whether a flag has been written since the sleepers were last looked for.
    pub(super) owes_wake_up: bool,
    /// Set in a timed simulation.
    pub(super) cpu: Option<&'a SimulatedCpu>,
}

// SAFETY: `rings` points into the segment, which any thread may use.
unsafe impl Send for Channel<'_> {}

impl<'a> Channel<'a> {
    /// The longest post that lies in the cache line of its flag.
    pub const INLINE_BYTES: usize = INLINE_BYTES;
    /// The longest post.
    pub const MOST_POST_BYTES: usize = RING_BYTES / 4;

    /// The channel for an algorithm of `A` that has this many `steps` and `bytes` of data. It is `None` on all
    /// ranks if the call is to use messages.
    #[inline(always)]
    pub async fn open<A: Algorithm>(
        coll: &'a Coll<'a>,
        steps: usize,
        bytes: usize,
    ) -> Result<Option<Self>> {
        let turn = coll.turn().expect("the algorithm was chosen because there is a stream");
        let cpu = coll.worker().simulated_cpu().filter(|cpu| cpu.is_timed());
        let is_forced = || coll.config().algorithms.forces_shared_memory::<A>();
        if !coll.is_blocking() {
            if bytes < LEAST_NONBLOCKING_BYTES && cpu.is_none() && !is_forced() {
                return Ok(None);
            }
            turn.come().await;
        }
        let mut state = turn.stream.state.lock().take();
        let is_due =
            || setup::is_due(turn.serial, bytes, coll.config().locality.is_oversubscribed());
        if state.is_none() && (is_due() || is_forced()) {
            set_up(coll, turn).await?;
            state = turn.stream.state.lock().take();
        }
        let Some(mut state) = state else { return Ok(None) };

        let (first, fits) = state.first_stamp(turn.serial, steps);
        if fits {
            state.next = first + steps as u64;
        }
        let rings = state.segment.rings();
        let (state, window) = (Some(state), RING_BYTES);
        let mut channel =
            Self { coll, turn, state, first, rings, window, owes_wake_up: false, cpu };
        // Other ranks may wait for the release of a call that this one has skipped.
        Ok(fits.then(|| channel.release(0)).map(|()| channel))
    }

    /// Has long posts cycle through about `bytes` of the ring. `sample` is the address of the call's data.
    #[inline(always)]
    pub fn prepare_ring(&mut self, bytes: usize, sample: *const u8) {
        self.window = bytes;
        if self.cpu.is_some() && hollow::holds(sample) {
            self.rings = hollow::allocate(self.coll.size() * RING_BYTES);
        }
    }

    #[inline(always)]
    pub(super) fn state(&self) -> &State {
        self.state.as_deref().expect("the channel is open")
    }

    #[inline(always)]
    pub(super) fn state_mut(&mut self) -> &mut State {
        self.state.as_deref_mut().expect("the channel is open")
    }

    #[inline(always)]
    pub(super) fn stamp(&self, step: usize) -> Stamp {
        self.first + step as u64
    }

    #[inline(always)]
    pub(super) fn slot(&self, rank: usize, step: usize) -> &Slot {
        self.state().slot(rank, self.stamp(step))
    }

    /// Whether `rank` has posted in `step`. A post of another kind of call never counts.
    #[inline(always)]
    pub fn has_post(&self, rank: usize, step: usize) -> bool {
        self.slot(rank, step).has_post(self.stamp(step), self.coll.tag())
    }

    /// Waits for room, and returns the `len` bytes of this rank's post in `step`, for it to fill and
    /// [`publish`](Self::publish).
    #[inline(always)]
    pub async fn reserve(&mut self, step: usize, len: usize) -> Result<Buffer> {
        let (own, stamp, window) = (self.coll.rank(), self.stamp(step), self.window);
        let mut previous = self.slot(own, step).stamp.load(Relaxed);
        let mut offset = 0;
        if len > INLINE_BYTES {
            assert!(len <= Self::MOST_POST_BYTES);
            let State { ring, released, .. } = self.state_mut();
            let (start, overwritten) = ring.allocate((stamp, len), window, *released);
            (offset, previous) = (start, previous.max(overwritten));
        }
        if previous >= self.state().all_released {
            self.await_release(previous).await?;
        }
        if len > INLINE_BYTES {
            // SAFETY: the slot is this rank's, and no rank reads its last post any more.
            unsafe { self.slot(own, step).payload.get().cast::<usize>().write(offset) };
        }
        Ok(self.bytes_of(own, step, len))
    }

    /// Waits until every rank has released `stamp`.
    async fn await_release(&mut self, stamp: Stamp) -> Result<()> {
        let mut lowest = Stamp::MAX;
        for rank in 0..self.coll.size() {
            let released =
                move |channel: &Self| channel.state().segment.released(rank).load(Acquire);
            if released(self) <= stamp {
                self.wait_for(rank, stamp + 1, |channel| released(channel) > stamp).await?;
                self.note_read(self.state().segment.released(rank).as_ptr().addr(), rank);
            }
            lowest = lowest.min(released(self));
        }
        self.state_mut().all_released = lowest;
        Ok(())
    }

    /// Shows the other ranks the post that was [reserved](Self::reserve) for `step`.
    #[inline(always)]
    pub async fn publish(&mut self, Step { number, total_bytes }: Step) -> Result<()> {
        let (slot, stamp) = (self.slot(self.coll.rank(), number), self.stamp(number));
        slot.publish(stamp, self.coll.tag(), (total_bytes, self.coll.element()));
        self.note_write(slot.stamp.as_ptr().addr(), stamp);
        self.wake_sleepers().await
    }

    /// Posts a copy of `data`, which `last_user` has last had in its cache.
    #[inline(always)]
    pub async fn post(&mut self, step: Step, data: &Buffer, last_user: usize) -> Result<()> {
        let room = self.reserve(step.number, data.len()).await?;
        self.copy(&room, data, last_user);
        self.publish(step).await
    }

    /// Posts the `len` bytes of this rank's last long post, which was in the step `earlier`, where they lie.
    pub async fn post_again(&mut self, earlier: usize, step: Step, len: usize) -> Result<()> {
        let (own, stamp) = (self.coll.rank(), self.stamp(step.number));
        self.reserve(step.number, 0).await?;
        // SAFETY: both slots are this rank's. No rank reads the later, and none writes the earlier any more.
        let offset = unsafe {
            let payload = self.slot(own, step.number).payload.get();
            payload.write(self.slot(own, earlier).payload.get().read());
            payload.cast::<usize>().read()
        };
        if len > INLINE_BYTES {
            self.state_mut().ring.hold(offset, (stamp, len));
        }
        self.publish(step).await
    }

    /// Waits for the post of `rank` in `step`, and returns its `len` bytes. They hold until they are released.
    #[inline(always)]
    pub async fn fetch(&mut self, rank: usize, step: Step, len: usize) -> Result<Buffer> {
        if !self.has_post(rank, step.number) {
            self.await_post(rank, step.number).await?;
        }
        self.take(rank, step, len)
    }

    #[inline(always)]
    pub async fn await_post(&mut self, rank: usize, step: usize) -> Result<()> {
        self.wait_for(rank, self.stamp(step), |channel| channel.has_post(rank, step)).await
    }

    /// As [`fetch`](Self::fetch), for a post that is there.
    #[inline(always)]
    pub fn take(&self, rank: usize, step: Step, len: usize) -> Result<Buffer> {
        let slot = self.slot(rank, step.number);
        self.note_read(slot.stamp.as_ptr().addr(), rank);
        if !slot.agrees_with((step.total_bytes, self.coll.element())) {
            let bytes = slot.total_bytes.load(Relaxed) as usize;
            let error = disagreement(self.coll.team_rank(rank), bytes, step.total_bytes);
            self.coll.abort(&error);
            return Err(error);
        }
        Ok(self.bytes_of(rank, step.number, len))
    }

    #[inline(always)]
    fn bytes_of(&self, rank: usize, step: usize, len: usize) -> Buffer {
        let payload = self.slot(rank, step).payload.get().cast::<u8>();
        // SAFETY: the post is this rank's to write, or else complete and not yet released. The offset is kept
        // within the ring, so that ranks whose types differ by mistake read only wrong data.
        unsafe {
            let offset = || payload.cast::<usize>().read().min(RING_BYTES - len);
            let is_inline = len <= INLINE_BYTES;
            let start =
                if is_inline { payload } else { self.rings.add(rank * RING_BYTES + offset()) };
            Buffer::from_raw(start, len)
        }
    }

    /// Copies `from` into `to`. One of them is a post, which `last_user` has last had in its cache.
    #[inline(always)]
    pub fn copy(&self, to: &Buffer, from: &Buffer, last_user: usize) {
        self.note_work(Work::Copy, from.len(), last_user);
        to.copy_from(from);
    }

    /// This rank reads no more posts of the steps before `step`.
    #[inline(always)]
    pub fn release(&mut self, step: usize) {
        let (own, stamp) = (self.coll.rank(), self.stamp(step));
        let state = self.state_mut();
        if stamp > state.released {
            state.released = stamp;
            let flag = state.segment.released(own);
            flag.store(stamp, Release);
            let address = flag.as_ptr().addr();
            self.note_write(address, stamp);
        }
    }

    /// Releases all the algorithm's posts, and passes on its `outcome`.
    #[inline(always)]
    pub async fn close(mut self, outcome: Result<()>) -> Result<()> {
        self.release((self.state().next - self.first) as usize);
        let woken = self.wake_sleepers().await;
        if self.state_mut().count_use() && self.coll.is_blocking() {
            self.coll.worker().progress();
        }
        outcome.and(woken)
    }

    /// The last rank that has said with [`finish`](Self::finish) that it has posted a result.
    #[inline(always)]
    pub fn finisher(&self) -> usize {
        self.state().segment.common().finisher.0.load(Relaxed) as usize
    }

    #[inline(always)]
    pub fn finish(&self) {
        self.state().segment.common().finisher.0.store(self.coll.rank() as u32, Relaxed);
    }

    #[inline(always)]
    fn note_write(&mut self, address: usize, stamp: Stamp) {
        self.owes_wake_up = true;
        let state = self.state_mut();
        state.reached = state.reached.max(stamp);
        self.cpu.inspect(|cpu| cpu.wrote(&self.state().segment.memory, address));
    }

    #[inline(always)]
    fn note_read(&self, address: usize, writer: usize) {
        let memory = &self.state().segment.memory;
        self.cpu.inspect(|cpu| cpu.read(memory, address, self.coll.peer_of(writer)));
    }

    /// Tells a timed simulation of `work` that follows.
    #[inline(always)]
    pub fn note_work(&self, work: Work, bytes: usize, last_user: usize) {
        self.cpu.inspect(|cpu| cpu.work(work, bytes, self.coll.peer_of(last_user)));
    }
}

impl Drop for Channel<'_> {
    #[inline(always)]
    fn drop(&mut self) {
        *self.turn.stream.state.lock() = self.state.take();
    }
}

/// Tries to give the stream a segment, unless this call has tried before.
#[cold]
fn set_up<'a>(coll: &'a Coll<'_>, Turn { stream, serial }: Turn<'a>) -> Composed<'a> {
    Box::pin(async move {
        if stream.last_attempt.lock().replace(serial) == Some(serial) {
            return Ok(());
        }
        let (made, outcome) = setup::run(coll).await;
        *stream.state.lock() = made.map(|made| Box::new(State::new(made, coll.rank())));
        outcome
    })
}
