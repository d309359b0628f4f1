//! Reductions through shared memory.
//!
//! Each group combines the results of its children from first to last, so the order of the operations depends only
//! on the [`Levels`]: not on the count, the root or who does the work. The data goes through in pieces, and the
//! ranks of a group each work on one slice of a piece.

use std::ops::Range;

use weft_core::sim::Work;
use weft_core::{Buffer, Data, Result};

use super::levels::Group;
use super::{Channel, Levels, Step, reduction_by_messages};
use crate::op::Reducer;
use crate::select::Algorithm;
use crate::{BlockBounds, Coll};

/// A piece stays in its writer's cache until it is read.
const PIECE_BYTES: usize = 128 << 10;
/// A shorter slice is not worth the flags that it takes.
const LEAST_SLICE_BYTES: usize = 4 << 10;
/// Up to this length, the ranks that need the result of a single group work it out themselves, which saves a step.
const MOST_UNSLICED_BYTES: usize = 2 << 10;
/// Where a step costs each rank a turn on a CPU, that pays for longer.
const MOST_UNSLICED_BYTES_IF_OVERSUBSCRIBED: usize = 16 << 10;

/// Who gets the result.
#[derive(Clone, Copy)]
pub enum Recipients<'a> {
    All,
    Root(usize),
    /// Each rank gets its block.
    Each(&'a BlockBounds),
}

impl Recipients<'_> {
    /// Which of `count` elements `rank` gets.
    #[inline(always)]
    pub(super) fn elements_of(self, rank: usize, count: usize) -> Range<usize> {
        match self {
            Self::Root(root) if root != rank => 0..0,
            Self::All | Self::Root(_) => 0..count,
            Self::Each(bounds) => bounds.of(rank..rank + 1),
        }
    }
}

/// How the ranks of a group divide a piece. The *owners* of the slices are spread evenly over the group.
#[derive(Clone)]
pub(super) struct Slices {
    positions: Range<usize>,
    elements: Range<usize>,
    /// How many elements a slice has. The last may have fewer.
    each: usize,
    pub owners: usize,
}

impl Slices {
    #[inline(always)]
    pub fn new(positions: Range<usize>, elements: &Range<usize>, extent: usize) -> Self {
        let (elements, bytes) = (elements.clone(), elements.len() * extent);
        if positions.len() == 1 || bytes < 2 * LEAST_SLICE_BYTES {
            return Self { positions, each: elements.len(), elements, owners: 1 };
        }
        let owners = positions.len().min(bytes / LEAST_SLICE_BYTES);
        let each = elements.len().div_ceil(owners).next_multiple_of(16);
        Self { positions, each, owners: elements.len().div_ceil(each), elements }
    }

    /// The position and the elements of an owner.
    #[inline(always)]
    pub fn owner(&self, index: usize) -> (usize, Range<usize>) {
        let start = self.elements.start + index * self.each;
        let step = if index == 0 { 0 } else { index * self.positions.len() / self.owners };
        (self.positions.start + step, start..self.elements.end.min(start + self.each))
    }

    /// The elements of the rank at `position`, if it is an owner.
    #[inline(always)]
    pub fn owned_by(&self, position: usize) -> Option<Range<usize>> {
        let step = position - self.positions.start;
        let index = match self.owners {
            1 => 0,
            owners => (step * owners).div_ceil(self.positions.len()),
        };
        let (found, elements) = (index < self.owners).then(|| self.owner(index))?;
        (found == position).then_some(elements)
    }

    /// The owners that have some of `wanted`. An empty piece has one owner, whose post shows that it is empty.
    #[inline(always)]
    pub fn owners_of(&self, wanted: &Range<usize>) -> Range<usize> {
        let Range { start, end } = overlap(wanted, &self.elements);
        match self.owners {
            1 => 0..usize::from(start < end || self.elements.is_empty()),
            _ if start == end => 0..0,
            _ => {
                (start - self.elements.start) / self.each
                    ..(end - self.elements.start).div_ceil(self.each)
            }
        }
    }
}

#[inline(always)]
pub(super) fn overlap(a: &Range<usize>, b: &Range<usize>) -> Range<usize> {
    let start = a.start.max(b.start);
    start..a.end.min(b.end).max(start)
}

/// Reduces `mine` with a predefined operation. `result` has the elements that this rank gets, and is either those
/// elements of `mine` or apart from it.
#[inline(always)]
pub async fn reduce<A: Algorithm>(
    coll: &Coll<'_>,
    (mine, result, reducer): (&Data, &Data, &Reducer),
    recipients: Recipients<'_>,
) -> Result<()> {
    let (levels, extent) = (coll.levels(), mine.datatype().extent().cast_unsigned());
    let (bytes, steps_per_piece) = (mine.count() * extent, levels.count() + 1);
    let per_piece = if bytes <= PIECE_BYTES { mine.count() } else { PIECE_BYTES / extent };
    let pieces = if bytes <= PIECE_BYTES { 1 } else { mine.count().div_ceil(per_piece) };
    let Some(mut channel) =
        Channel::open::<A>(coll, pieces * steps_per_piece, mine.bytes()).await?
    else {
        return Box::pin(reduction_by_messages::run(coll, (mine, result, reducer), recipients))
            .await;
    };
    let (own, wanted) = (coll.rank(), recipients.elements_of(coll.rank(), mine.count()));
    let work = Reducing { levels, own, mine, result, reducer, wanted, extent };
    let most_unsliced = match (levels.is_oversubscribed, recipients) {
        (true, Recipients::All) => MOST_UNSLICED_BYTES_IF_OVERSUBSCRIBED,
        (true, _) => usize::MAX,
        (false, Recipients::Each(_)) => PIECE_BYTES,
        (false, _) => MOST_UNSLICED_BYTES,
    };
    let piece = |index: usize| index * per_piece..mine.count().min((index + 1) * per_piece);
    let pieces = (0..pieces).map(|index| (index * steps_per_piece, piece(index)));
    // Ranks that need nothing back may run ahead, which takes more room.
    let posts_in_flight = if matches!(recipients, Recipients::Root(_)) { 32 } else { 2 };
    channel.prepare_ring(
        (posts_in_flight * per_piece * extent).clamp(32 << 10, 2 * PIECE_BYTES) + (16 << 10),
        mine.start(),
    );
    let outcome = match recipients {
        _ if levels.count() > 1 || bytes > most_unsliced => work.sliced(&mut channel, pieces).await,
        Recipients::All if levels.is_oversubscribed => work.by_first_to_finish(&mut channel).await,
        _ => work.unsliced(&mut channel, pieces).await,
    };
    channel.close(outcome).await
}

struct Reducing<'a> {
    levels: &'a Levels,
    own: usize,
    mine: &'a Data,
    result: &'a Data,
    reducer: &'a Reducer,
    /// The elements that this rank gets.
    wanted: Range<usize>,
    extent: usize,
}

/// A piece's first step, and its elements.
type Piece = (usize, Range<usize>);

impl Reducing<'_> {
    /// Level by level, the owners of a group's slices combine what the owners of its children have posted. A rank
    /// posts the next piece before it waits for the result, so it waits once for each piece.
    async fn sliced(
        &self,
        channel: &mut Channel<'_>,
        mut pieces: impl Iterator<Item = Piece>,
    ) -> Result<()> {
        let position = self.levels.position_of(self.own);
        let mut piece = pieces.next().expect("even no data is a piece");
        self.post_input(channel, &piece).await?;
        loop {
            let (first, elements) = &piece;
            for (step, group) in (*first..).zip(self.levels.groups()) {
                let slices = Slices::new(group.positions(), elements, self.extent);
                if let Some(slice) = slices.owned_by(position) {
                    let room = channel.reserve(step + 1, slice.len() * self.extent).await?;
                    self.combine(channel, (group, step), elements, &slice, &room).await?;
                    channel.publish(self.step(step + 1)).await?;
                }
                channel.release(step + 1);
            }
            let next = pieces.next();
            if let Some(next) = &next {
                self.post_input(channel, next).await?;
            }
            self.collect(channel, first + self.levels.count(), elements).await?;
            let Some(next) = next else { return Ok(()) };
            channel.release(next.0);
            piece = next;
        }
    }

    /// In a single group, each rank combines the elements that it gets, straight into its result.
    #[inline(always)]
    async fn unsliced(
        &self,
        channel: &mut Channel<'_>,
        pieces: impl Iterator<Item = Piece>,
    ) -> Result<()> {
        for piece in pieces {
            let ((step, elements), part) = (&piece, overlap(&self.wanted, &piece.1));
            self.post_input(channel, &piece).await?;
            if !part.is_empty() || self.mine.count() == 0 {
                for rank in channel.latest_first() {
                    if !channel.has_post(rank, *step) {
                        channel.await_post(rank, *step).await?;
                    }
                }
                let to = self
                    .result
                    .start()
                    .wrapping_add(part.start.saturating_sub(self.wanted.start) * self.extent);
                self.combine_inputs(channel, *step, elements, &part, to)?;
            }
            channel.release(step + 2);
        }
        Ok(())
    }

    /// Where ranks take turns on the CPUs, the first that finds all posts combines them, and the others copy its
    /// result. So no rank waits for a particular one to get a CPU a second time.
    #[inline(always)]
    async fn by_first_to_finish(&self, channel: &mut Channel<'_>) -> Result<()> {
        let (all, bytes) = (0..self.mine.count(), self.mine.count() * self.extent);
        self.post_input(channel, &(0, all.clone())).await?;
        for rank in channel.latest_first() {
            if !channel.has_post(rank, 0) {
                channel.await_post(rank, 0).await?;
            }
            let finisher = channel.finisher();
            if channel.has_post(finisher, 1) {
                let post = channel.take(finisher, self.step(1), bytes)?;
                self.copy_out(channel, &post, &all, &all, finisher);
                return Ok(());
            }
        }
        let room = channel.reserve(1, bytes).await?;
        self.combine_inputs(channel, 0, &all, &all, start_of(&room))?;
        channel.publish(self.step(1)).await?;
        channel.finish();
        self.copy_out(channel, &room, &all, &all, self.own);
        Ok(())
    }

    #[inline(always)]
    fn step(&self, number: usize) -> Step {
        Step { number, total_bytes: self.mine.bytes() }
    }

    #[inline(always)]
    async fn post_input(&self, channel: &mut Channel<'_>, (step, elements): &Piece) -> Result<()> {
        let room = channel.reserve(*step, elements.len() * self.extent).await?;
        let input = self.mine.slice(elements.clone());
        // SAFETY: the room holds as many elements.
        let posted = unsafe { input.relocated(start_of(&room)) };
        channel.copy(&posted.buffer(), &input.buffer(), self.own);
        channel.publish(self.step(*step)).await
    }

    /// Combines `slice` of what the children of `group` have posted in `step`, into `room`.
    async fn combine(
        &self,
        channel: &mut Channel<'_>,
        (group, step): (Group<'_>, usize),
        elements: &Range<usize>,
        slice: &Range<usize>,
        room: &Buffer,
    ) -> Result<()> {
        if group.child_count() == group.positions().len() && group.child_count() > 1 {
            for position in group.positions() {
                let rank = self.levels.rank_at(position);
                if !channel.has_post(rank, step) {
                    channel.await_post(rank, step).await?;
                }
            }
            return self.combine_ranks(
                channel,
                (group.positions(), step),
                elements,
                slice,
                start_of(room),
            );
        }
        for child in 0..group.child_count() {
            let slices = Slices::new(group.child(child), elements, self.extent);
            for (position, owned) in slices.owners_of(slice).map(|it| slices.owner(it)) {
                let (rank, part) = (self.levels.rank_at(position), overlap(&owned, slice));
                let post = channel.fetch(rank, self.step(step), owned.len() * self.extent).await?;
                let (from, to) = (self.part(&post, &owned, &part), self.part(room, slice, &part));
                if child == 0 {
                    channel.copy(&to, &from, rank);
                } else {
                    channel.note_work(Work::Reduce, to.len(), rank);
                    // SAFETY: both have the same number of elements.
                    unsafe {
                        self.reducer.apply(start_of(&to), start_of(&from), start_of(&to), to.len())
                    };
                }
            }
        }
        Ok(())
    }

    /// As [`combine_ranks`](Self::combine_ranks), for all ranks.
    #[inline(always)]
    fn combine_inputs(
        &self,
        channel: &Channel<'_>,
        step: usize,
        elements: &Range<usize>,
        part: &Range<usize>,
        to: *mut u8,
    ) -> Result<()> {
        self.combine_ranks(channel, (0..channel.coll.size(), step), elements, part, to)
    }

    /// Combines `part` of the `elements` that each rank at two or more `positions` has posted in `step`. The posts
    /// are all there, and `to` has room for the part.
    fn combine_ranks(
        &self,
        channel: &Channel<'_>,
        (positions, step): (Range<usize>, usize),
        elements: &Range<usize>,
        part: &Range<usize>,
        to: *mut u8,
    ) -> Result<()> {
        let (skipped, bytes) =
            ((part.start - elements.start) * self.extent, part.len() * self.extent);
        let operand = |rank| -> Result<*const u8> {
            let post = channel.take(rank, self.step(step), elements.len() * self.extent)?;
            Ok(start_of(&post).wrapping_add(skipped))
        };
        let mut left = operand(self.levels.rank_at(positions.start))?;
        for rank in (positions.start + 1..positions.end).map(|it| self.levels.rank_at(it)) {
            let right = operand(rank)?;
            channel.note_work(Work::Reduce, bytes, rank);
            // SAFETY: the part lies within each post, and the caller vouches for `to`.
            unsafe { self.reducer.apply(left, right, to, bytes) };
            left = to;
        }
        Ok(())
    }

    /// Copies what this rank gets of `elements` from the posts of the highest group.
    async fn collect(
        &self,
        channel: &mut Channel<'_>,
        step: usize,
        elements: &Range<usize>,
    ) -> Result<()> {
        let ranks = channel.coll.size();
        let slices = Slices::new(0..ranks, elements, self.extent);
        // The ranks start with different owners, so that they do not all read from one cache at once.
        let owners = slices.owners_of(&self.wanted);
        let first = owners.start + self.levels.position_of(self.own) * owners.len() / ranks;
        for index in (first..owners.end).chain(owners.start..first) {
            let (position, owned) = slices.owner(index);
            let rank = self.levels.rank_at(position);
            let post = channel.fetch(rank, self.step(step), owned.len() * self.extent).await?;
            self.copy_out(channel, &post, &owned, &overlap(&owned, &self.wanted), rank);
        }
        Ok(())
    }

    /// Copies `part` of the `elements` in the `post` of `rank` into the result.
    #[inline(always)]
    fn copy_out(
        &self,
        channel: &Channel<'_>,
        post: &Buffer,
        elements: &Range<usize>,
        part: &Range<usize>,
        rank: usize,
    ) {
        let to = self.result.slice(part.start - self.wanted.start..part.end - self.wanted.start);
        // SAFETY: the post holds as many elements there.
        let from = unsafe { to.relocated(start_of(&self.part(post, elements, part))) };
        channel.copy(&to.buffer(), &from.buffer(), rank);
    }

    /// The bytes of `part`, in a `post` that has `elements`.
    #[inline(always)]
    fn part(&self, post: &Buffer, elements: &Range<usize>, part: &Range<usize>) -> Buffer {
        let offset = |element: usize| (element - elements.start) * self.extent;
        post.slice(offset(part.start)..offset(part.end))
    }
}

#[inline(always)]
fn start_of(post: &Buffer) -> *mut u8 {
    post.memory().expect("a post has no gaps").cast()
}
