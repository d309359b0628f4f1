//! Waiting for another rank's flag.
//!
//! A blocking call polls for a while. After that, and at once in a nonblocking call, the rank notes in the segment
//! what it needs, and receives an empty message that the flag's writer then sends. So a long wait is a wait for a
//! message: it sleeps, fails with an abort or a loss, and shows in the deadlock report.

use std::future::poll_fn;
use std::sync::atomic::Ordering::{Relaxed, SeqCst};
use std::sync::atomic::fence;
use std::task::Poll;

use weft_core::{Buffer, Result, Tag};

use super::Channel;
use super::segment::Stamp;
use super::state::State;
use crate::Coll;

impl Channel<'_> {
    /// Waits until `is_ready`, which `writer` brings about by the time that it reaches `stamp`.
    #[inline(always)]
    pub(super) async fn wait_for(
        &mut self,
        writer: usize,
        stamp: Stamp,
        is_ready: impl Fn(&Self) -> bool + Send,
    ) -> Result<()> {
        self.state_mut().last_awaited = writer;
        self.wake_sleepers().await?;
        if self.coll.is_blocking() && self.coll.worker().poll_briefly(|| is_ready(self)) {
            return Ok(());
        }
        Box::pin(self.sleep(writer, stamp, is_ready)).await
    }

    #[cold]
    async fn sleep(
        &mut self,
        writer: usize,
        stamp: Stamp,
        is_ready: impl Fn(&Self) -> bool + Send,
    ) -> Result<()> {
        let (coll, own) = (self.coll, self.coll.rank());
        if let Some(cpu) = self.cpu {
            let poll = move |task: &mut std::task::Context| {
                if is_ready(self) {
                    return Poll::Ready(Ok(()));
                }
                cpu.watch(coll.peer_of(writer), task.waker());
                Poll::Pending
            };
            return poll_fn(poll).await;
        }
        let wake_ups = coll.for_wake_ups(coll.tag());
        while !is_ready(self) {
            let segment = &self.state().segment;
            segment.sleeper(own).until.store(stamp, SeqCst);
            segment.sleeper(own).waker.store(waker_word(writer, coll.tag()), SeqCst);
            segment.common().sleepers.0.fetch_add(1, SeqCst);
            fence(SeqCst);
            // Whoever clears the word decides whether there is a message.
            let withdraw =
                |channel: &Self| channel.state().segment.sleeper(own).waker.swap(0, SeqCst) != 0;
            let needs_no_message = is_ready(self) && withdraw(self);
            let outcome =
                if needs_no_message { Ok(()) } else { wake_ups.recv(writer, Buffer::EMPTY).await };
            withdraw(self);
            self.state().segment.common().sleepers.0.fetch_sub(1, SeqCst);
            outcome?;
        }
        Ok(())
    }

    /// Wakes the ranks that sleep until this one has got as far as it now has.
    #[inline(always)]
    pub async fn wake_sleepers(&mut self) -> Result<()> {
        if std::mem::take(&mut self.owes_wake_up) && has_sleepers(self.state()) {
            return Box::pin(send_wake_ups(self.coll, self.state())).await;
        }
        Ok(())
    }

    /// The ranks, starting with the one that this rank last had to wait for. Where ranks take turns on a CPU,
    /// that one is likely to be late again, and the others' flags need no look until it has come.
    #[inline(always)]
    pub fn latest_first(&self) -> impl Iterator<Item = usize> + use<> {
        let first = self.state().last_awaited;
        (first..self.coll.size()).chain(0..first)
    }
}

/// Follows the writing of a flag. Either this rank sees a sleeper, or the sleeper sees the flag.
#[inline(always)]
pub fn has_sleepers(state: &State) -> bool {
    fence(SeqCst);
    state.segment.common().sleepers.0.load(SeqCst) > 0
}

#[cold]
pub async fn send_wake_ups(coll: &Coll<'_>, state: &State) -> Result<()> {
    let mut outcome = Ok(());
    for rank in 0..coll.size() {
        let sleeper = state.segment.sleeper(rank);
        let word = sleeper.waker.load(SeqCst);
        let tag = word as Tag;
        if word == waker_word(coll.rank(), tag)
            && sleeper.until.load(SeqCst) <= state.reached
            && sleeper.waker.compare_exchange(word, 0, SeqCst, Relaxed).is_ok()
        {
            // The sleeper may be in another call, whose abort must not fail this one.
            let wake_ups = coll.for_wake_ups(tag);
            let sent = wake_ups.send(rank, Buffer::EMPTY).await;
            outcome = outcome.and(if tag == coll.tag() { sent } else { Ok(()) });
        }
    }
    outcome
}

fn waker_word(writer: usize, tag: Tag) -> u64 {
    (writer as u64 + 1) << Tag::BITS | u64::from(tag.cast_unsigned())
}
