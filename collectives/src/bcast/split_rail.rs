//! Pipelined broadcast in which every rank of a host carries a part of the data between hosts.

use weft_core::datatype::Representation;
use weft_core::{Data, Datatype, Result, TypeHash};

use crate::forest::{Forest, messages};
use crate::mismatch::wrong_length;
use crate::{Coll, Composed, Scratch, allgather};

/// The root broadcasts a segment within its group. Each piece then goes down its tree of the [`Forest`], and each
/// other group allgathers the segment. The stages of different segments overlap.
///
/// The ranks' datatypes need not agree on any place to cut. So the data travels as the root's bytes, and a rank
/// that stores it otherwise unpacks it at the end.
///
/// Cost: a short broadcast, and then about n bytes enter and leave each group, in s + d + 1 steps for s segments
/// and trees of depth d. Data with gaps takes n bytes of scratch.
pub fn run<'a>(coll: &'a Coll<'_>, data: &'a Data, root: usize) -> Composed<'a> {
    Box::pin(async move {
        let (len, format) = agree_on_format(coll, data, root).await?;
        let is_native = format == data.datatype().representation();
        if let Some(start) = data.buffer().memory().filter(|_| is_native).map(|it| it as *const u8)
        {
            // SAFETY: they are the bytes of `data`.
            let bytes = unsafe { Data::from_raw(start, len, Datatype::BYTE) };
            return pipeline(coll, &bytes?, root).await;
        }
        let packed = Scratch::packed(&Datatype::BYTE, len)?;
        if coll.rank() == root {
            data.pack(format, &packed.buffer())?;
            return pipeline(coll, &packed, root).await;
        }
        pipeline(coll, &packed, root).await?;
        data.unpack(format, &packed.buffer()).map(drop)
    })
}

async fn pipeline(coll: &Coll<'_>, bytes: &Data, root: usize) -> Result<()> {
    let (hierarchy, inner, _) = coll.hierarchy();
    let (root_group, root_index) = hierarchy.locate(root);
    let forest = Forest::new(hierarchy, bytes.count(), Some(root_group));
    let (piece, first_allgather) = (|piece| forest.piece(bytes, piece), 1 + forest.depth);
    for step in 0..first_allgather + forest.segments {
        let within_group = async {
            let is_roots = hierarchy.group == root_group;
            let first_step = if is_roots { 0 } else { first_allgather };
            let Some(segment) = forest.segment_in(step, first_step) else { return Ok(()) };
            let shares = forest.shares(bytes, segment);
            match is_roots {
                true => super::run(&inner, &shares.span(0..inner.size()), root_index).await,
                false => allgather::run(&inner, &shares.get(inner.rank()), &shares).await,
            }
        };
        let down = forest.down(step, 1);
        let crossing =
            coll.exchange(messages(&down.to_children, piece), messages(&down.to_parents, piece));
        coll.overlap(crossing, within_group).await?;
    }
    Ok(())
}

/// Returns the length of the root's data and how it is stored. Fails if this rank's data has another length.
async fn agree_on_format(
    coll: &Coll<'_>,
    data: &Data,
    root: usize,
) -> Result<(usize, Representation)> {
    let mut header = [data.datatype().representation().to_bits(); 9];
    header[1..].copy_from_slice(&(data.bytes() as u64).to_le_bytes());
    // SAFETY: the array outlives the broadcast.
    let lent = unsafe { Data::from_raw(header.as_mut_ptr(), header.len(), Datatype::BYTE) }?;
    // The hash of the elements depends on the length, so it would report a wrong length as a wrong type.
    super::hierarchical::run(&coll.typed(TypeHash::UNTYPED, false), &lent, root).await?;
    let [format, len @ ..] = header;
    let (len, format) = (u64::from_le_bytes(len) as usize, Representation::from_bits(format));
    match data.count() * data.datatype().size_in(format) {
        due if due == len => Ok((len, format)),
        due => Err(wrong_length(root, len, due)),
    }
}
