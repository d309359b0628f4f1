//! Pipelined scan.

use weft_core::{Data, Result};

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
    let longest = mine.slice(bounds.of(0..1));
    let (theirs, apart) = (Scratch::like(&longest)?, Scratch::like(&longest)?);
    let pass_on =
        |total: &Data| coll.exchange((me + 1 < coll.size()).then(|| (me + 1, total.buffer())), []);
    for elements in (0..segments).map(|segment| bounds.of(segment..segment + 1)) {
        let mine = mine.slice(elements.clone());
        if me == 0 {
            if *is_inclusive {
                result.slice(elements).copy_from(&mine);
            }
            pass_on(&mine).await?;
            continue;
        }
        let (theirs, result) = (theirs.slice(0..mine.count()), result.slice(elements));
        let total = if *is_inclusive { result.clone() } else { apart.slice(0..mine.count()) };
        coll.recv(me - 1, theirs.buffer()).await?;
        reducer.combine(&theirs, &mine, &total)?;
        if !is_inclusive {
            result.copy_from(&theirs);
        }
        pass_on(&total).await?;
    }
    Ok(())
}
