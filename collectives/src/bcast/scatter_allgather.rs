//! Broadcast by a scatter and a ring allgather (van de Geijn's algorithm).

use std::ops::Range;

use weft_core::{Buffer, Data, Datatype, Result, error};

use crate::tree::Tree;
use crate::{BlockBounds, Coll};

/// The root scatters the data down a tree, one piece to each rank, and the pieces then go round a ring.
///
/// Cost: 2 ceil(log2 p) + p - 1 rounds, and under 2n bytes sent by any rank.
pub async fn run(coll: &Coll<'_>, data: &Data, root: usize) -> Result<()> {
    let (bounds, whole) = (agree_on_bounds(coll, data, root).await?, data.buffer());
    let pieces = |ranks: Range<usize>| whole.slice(bounds.of(ranks));
    let tree = Tree::new::<2>(coll, root);
    coll.exchange([], tree.parent.map(|parent| (parent, pieces(tree.span.clone())))).await?;
    for child in &tree.children {
        coll.exchange([(child.start, pieces(child.clone()))], []).await?;
    }
    // The root has every piece, and its buffer may be read-only.
    let piece = |rank, holder| if holder == root { Buffer::EMPTY } else { pieces(rank..rank + 1) };
    let (next, prev) = (coll.after(1), coll.before(1));
    for round in 1..coll.size() {
        let outgoing = piece(coll.before(round - 1), next);
        coll.exchange([(next, outgoing)], [(prev, piece(coll.before(round), coll.rank()))]).await?;
    }
    Ok(())
}

/// The root chooses where the pieces begin, and broadcasts that. A heterogeneous host can convert only whole
/// values, and only the root's datatype is sure to show where values end: another rank may pass `MPI_PACKED`.
async fn agree_on_bounds(coll: &Coll<'_>, data: &Data, root: usize) -> Result<BlockBounds> {
    let (p, bytes) = (coll.size(), data.canonical_bytes());
    let even = BlockBounds::even(bytes, p);
    let starts = (0..p).map(|rank| data.boundary_before(even.of(rank..p).start));
    let mut bounds: Vec<_> = starts.chain([bytes]).map(|cut| cut as u64).collect();
    bounds.iter_mut().for_each(|cut| *cut = cut.to_le());
    // SAFETY: the vector outlives the broadcast.
    let table = unsafe {
        Data::from_raw(bounds.as_mut_ptr().cast(), size_of_val(&*bounds), Datatype::BYTE)
    }?;
    super::knomial::run::<2>(coll, &table, root).await?;
    let bounds = bounds.into_iter().map(|cut| u64::from_le(cut) as usize);
    match bounds.clone().next_back() {
        Some(sent) if sent != bytes => Err(error!(
            Truncate,
            "the root sent {sent} bytes where {bytes} were due: pass matching counts and types on \
             all ranks"
        )),
        _ => Ok(BlockBounds::Listed(bounds.map(|cut| data.local_offset(cut)).collect())),
    }
}
