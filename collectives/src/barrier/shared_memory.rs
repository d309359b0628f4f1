//! Barrier through shared memory.

use weft_core::{Buffer, Result};

use crate::shared::{Channel, Levels, Step};
use crate::{Coll, Composed};

/// The first rank of each group posts once it has seen the posts of its children, and all ranks wait for the post
/// of the highest group. The ranks of a single group all look at each other's posts instead.
///
/// Cost: a cache line's trip for each level and one more, or for a single group, one.
#[inline(always)]
pub async fn run(coll: &Coll<'_>) -> Result<()> {
    let levels = coll.levels();
    let Some(mut channel) = Channel::open::<super::Algorithm>(coll, levels.count() + 1, 0).await?
    else {
        return by_messages(coll).await;
    };
    let outcome = match levels.count() {
        1 => in_one_group(&mut channel, coll.rank(), levels.is_oversubscribed).await,
        _ => up_the_levels(&mut channel, coll.rank(), levels).await,
    };
    channel.close(outcome).await
}

const fn step(number: usize) -> Step {
    Step { number, total_bytes: 0 }
}

/// Where ranks take turns on the CPUs, the first that has seen all posts says so, which spares the others the look.
#[inline(always)]
async fn in_one_group(channel: &mut Channel<'_>, own: usize, takes_turns: bool) -> Result<()> {
    channel.post(step(0), &Buffer::EMPTY, own).await?;
    for rank in channel.latest_first() {
        channel.fetch(rank, step(0), 0).await?;
        if takes_turns && channel.has_post(channel.finisher(), 1) {
            return Ok(());
        }
    }
    if takes_turns {
        channel.post(step(1), &Buffer::EMPTY, own).await?;
        channel.finish();
    }
    Ok(())
}

async fn up_the_levels(channel: &mut Channel<'_>, own: usize, levels: &Levels) -> Result<()> {
    report(channel, own, levels).await?;
    await_all_reports(channel, levels).await
}

/// The channel for [`around`], or `None` if the call is to use messages.
pub async fn open_around<'a>(coll: &'a Coll<'a>) -> Result<Option<Channel<'a>>> {
    match coll.choose(0) {
        super::Algorithm::SharedMemory => {
            Channel::open::<super::Algorithm>(coll, coll.levels().count() + 2, 0).await
        }
        _ => Ok(None),
    }
}

/// A barrier in which rank 0 runs `between` once all ranks have come, and before any leaves.
pub async fn around(
    coll: &Coll<'_>,
    mut channel: Channel<'_>,
    between: impl Future<Output = Result<()>>,
) -> Result<()> {
    let (own, levels) = (coll.rank(), coll.levels());
    let release = step(levels.count() + 1);
    let steps = async {
        report(&mut channel, own, levels).await?;
        if own > 0 {
            return channel.fetch(0, release, 0).await.map(drop);
        }
        await_all_reports(&mut channel, levels).await?;
        between.await?;
        channel.post(release, &Buffer::EMPTY, own).await
    };
    let outcome = steps.await;
    channel.close(outcome).await
}

/// Posts once every rank of the groups that this one is first in has come.
#[inline(always)]
async fn report(channel: &mut Channel<'_>, own: usize, levels: &Levels) -> Result<()> {
    let (position, mut level) = (levels.position_of(own), 0);
    for group in levels.groups().take_while(|group| group.positions().start == position) {
        for child in 1..group.child_count() {
            channel.fetch(levels.rank_at(group.child(child).start), step(level), 0).await?;
        }
        level += 1;
    }
    channel.post(step(level), &Buffer::EMPTY, own).await
}

#[inline(always)]
async fn await_all_reports(channel: &mut Channel<'_>, levels: &Levels) -> Result<()> {
    channel.fetch(levels.rank_at(0), step(levels.count()), 0).await.map(drop)
}

fn by_messages<'a>(coll: &'a Coll<'_>) -> Composed<'a> {
    Box::pin(async move { super::run(&coll.by_messages()).await })
}
