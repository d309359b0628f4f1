//! Pipelined scan.

use weft_core::Result;

use super::Scan;
use crate::reduce::Reduction;
use crate::{BlockBounds, Coll, Scratch};

/// A segment is long enough to be worth a message, and short enough to stay in a core's cache.
const SEGMENT_BYTES: usize = 16 << 10;

/// The running total passes from each rank to the next, a segment at a time.
///
/// Cost: each rank sends n bytes. With s segments there are s + p - 2 rounds.
pub async fn run(coll: &Coll<'_>, Scan { reduction, is_inclusive }: &Scan) -> Result<()> {
    let (Reduction { mine, result, reducer }, me) = (reduction, coll.rank());
    let segments = mine.canonical_bytes().div_ceil(SEGMENT_BYTES).min(mine.count()).max(1);
    let bounds = BlockBounds::even(mine.count(), segments);
    let longest = || Scratch::like_with_count(mine, bounds.of(0..1).len());
    let theirs = (me > 0).then(longest).transpose()?;
    let apart = (me > 0 && !is_inclusive).then(longest).transpose()?;
    for elements in (0..segments).map(|segment| bounds.of(segment..segment + 1)) {
        let mine = mine.slice(elements.clone());
        let total = match &theirs {
            None if *is_inclusive => {
                result.slice(elements).copy_from(&mine);
                mine
            }
            None => mine,
            Some(theirs) => {
                let (theirs, result) = (theirs.slice(0..mine.count()), result.slice(elements));
                let total = apart.as_ref().map_or(result.clone(), |it| it.slice(0..mine.count()));
                coll.recv(me - 1, theirs.buffer()).await?;
                reducer.combine(&theirs, &mine, &total)?;
                if !is_inclusive {
                    result.copy_from(&theirs);
                }
                total
            }
        };
        if me + 1 < coll.size() {
            coll.send(me + 1, total.buffer()).await?;
        }
    }
    Ok(())
}
