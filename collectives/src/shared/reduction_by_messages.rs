//! The reductions of [`reduction`](super::reduction), by messages, for a call that has no segment. They combine the
//! same values in the same order, so a result never depends on whether there was a segment.

use std::ops::Range;

use smallvec::SmallVec;
use weft_core::{Buffer, Data, Result};

use super::reduction::Recipients;
use super::slices::{Pieces, Slices, overlap};
use crate::op::Reducer;
use crate::{Coll, Scratch, bcast};

type Messages = SmallVec<[(usize, Buffer); 2]>;

/// Some elements of a partial result.
struct Partial {
    elements: Range<usize>,
    data: Data,
    _memory: Option<Scratch>,
}

impl Partial {
    fn part(&self, wanted: &Range<usize>) -> Data {
        let common = overlap(&self.elements, wanted);
        let start = if common.is_empty() { 0 } else { common.start - self.elements.start };
        self.data.slice(start..start + common.len())
    }
}

/// Cost: for each piece and level, an owner exchanges a message with about one owner of each child.
pub async fn run(
    coll: &Coll<'_>,
    operands: (&Data, &Data, &Reducer),
    recipients: Recipients<'_>,
) -> Result<()> {
    let (coll, mine) = (&coll.by_messages(), operands.0);
    let pieces = Pieces::new(coll.levels(), mine.count(), mine.datatype().extent().cast_unsigned());
    for index in 0..pieces.count {
        reduce_piece(coll, operands, recipients, (pieces, pieces.get(index))).await?;
    }
    Ok(())
}

async fn reduce_piece(
    coll: &Coll<'_>,
    (mine, result, reducer): (&Data, &Data, &Reducer),
    recipients: Recipients<'_>,
    (pieces, all): (Pieces<'_>, Range<usize>),
) -> Result<()> {
    let (levels, own, extent) =
        (pieces.levels, coll.rank(), mine.datatype().extent().cast_unsigned());
    let position = levels.position_of(own);
    let room_for = |elements: Range<usize>| -> Result<Partial> {
        let memory = Scratch::like(&mine.slice(elements.clone()))?;
        Ok(Partial { elements, data: memory.clone(), _memory: Some(memory) })
    };
    // The messages between `partial` and the other owners among `slices` that have some of it.
    let messages = |slices: &Slices, partial: &Partial| -> Messages {
        let owners = slices.owners_of(&partial.elements).map(|index| slices.owner(index));
        let others = owners.filter(|owner| owner.0 != position);
        others.map(|(at, owned)| (levels.rank_at(at), partial.part(&owned).buffer())).collect()
    };

    let data = mine.slice(all.clone());
    let mut held = Some(Partial { elements: all.clone(), data, _memory: None });
    for (level, group) in levels.groups().enumerate() {
        let slices = Slices::new(group.positions(), &all, extent);
        let sends = held.iter().flat_map(|held| messages(&slices, held));
        let Some(slice) = slices.owned_by(position) else {
            coll.exchange(sends, []).await?;
            held = None;
            continue;
        };
        let operands = (0..group.child_count()).map(|_| room_for(slice.clone()));
        let mut operands = operands.collect::<Result<Vec<_>>>()?;
        let receives = operands.iter().enumerate().flat_map(|(child, operand)| {
            messages(&Slices::new(group.child(child), &all, extent), operand)
        });
        let exchange = coll.exchange(sends, receives);
        if let Some((held, child)) = held.as_ref().zip(group.child_with(position)) {
            operands[child].part(&held.elements).copy_from(&held.part(&slice));
        }
        exchange.await?;
        if pieces.are_accumulated && level == 0 {
            operands.rotate_left(position + 1 - group.positions().start);
        }
        let total = &operands[0].data;
        operands[1..].iter().try_for_each(|next| reducer.combine(total, &next.data, total))?;
        held = Some(operands.swap_remove(0));
    }

    let slices = Slices::new(0..coll.size(), &all, extent);
    let elements = recipients.elements_of(own, mine.count());
    let ours = Partial { data: result.slice(0..elements.len()), elements, _memory: None };
    let ours =
        Partial { data: ours.part(&all), elements: overlap(&ours.elements, &all), _memory: None };
    if let Some(held) = &held {
        ours.part(&held.elements).copy_from(&held.part(&ours.elements));
    }
    if slices.owners == 1 && matches!(recipients, Recipients::All) {
        return bcast::run(coll, &ours.data, levels.rank_at(0)).await;
    }
    let sends = held.iter().flat_map(|held| {
        let part_for = |rank| held.part(&recipients.elements_of(rank, mine.count())).buffer();
        let others = (1..coll.size()).map(|distance| coll.after(distance));
        others
            .map(move |rank| (rank, part_for(rank)))
            .filter(|it| !it.1.is_empty() || all.is_empty())
    });
    coll.exchange(sends, messages(&slices, &ours)).await
}
