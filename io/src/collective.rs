//! A collective access, and its choice between two-phase I/O and each rank moving its own bytes.

use weft_collectives::Coll;
use weft_core::{Error, Result};

use crate::access::Transfer;
use crate::agreement::{FileCall, agree_on, begin_call};
use crate::two_phase::TwoPhase;
use crate::{File, IoDirection};

/// What a rank tells the others before any byte moves.
#[derive(Clone, Copy, bytemuck::Pod, bytemuck::Zeroable)]
#[repr(C)]
struct AccessExtent {
    /// The range of file offsets that encloses the rank's bytes.
    start: u64,
    end: u64,
    bytes: u64,
    /// In a read, the size of the file as this rank sees it.
    file_end: u64,
    buffer_bytes: u64,
    /// How many aggregators the rank asks for. Zero says that it cannot use two-phase I/O.
    aggregators: u64,
}

type Words = [u64; size_of::<AccessExtent>() / size_of::<u64>()];

impl File {
    /// Moves the data of all ranks, and returns how many bytes of the program's data this rank
    /// moved.
    pub(crate) async fn transfer_together(
        &self,
        coll: &Coll<'_>,
        direction: IoDirection,
        transfer: Result<Transfer>,
    ) -> Result<usize> {
        let extent = transfer.as_ref().map_err(Error::clone).and_then(|it| self.extent(it));
        let call = if direction == IoDirection::Read { FileCall::Read } else { FileCall::Write };
        let all = begin_call(coll, call, extent.map(bytemuck::cast::<_, Words>)).await?;
        let (all, transfer): (&[AccessExtent], _) = (bytemuck::cast_slice(&all), transfer?);
        let Transfer { region, staged, .. } = &transfer;

        let moved = if all.iter().all(|it| it.aggregators > 0) && interleave(all) {
            let file_end = all.iter().map(|it| it.file_end).max().unwrap_or_default();
            let region = region.part(0..region.bytes_before(file_end));
            let two_phase = TwoPhase {
                coll,
                storage: &self.0.storage,
                direction,
                aggregators: self.0.aggregators.first(all[0].aggregators as usize),
                buffer_bytes: all[0].buffer_bytes,
            };
            two_phase.run(&region, &staged.bytes).await?;
            Ok(region.len())
        } else {
            self.transfer_alone(&transfer).await
        };
        agree_on(coll, moved.and_then(|len| staged.finish(direction, len))).await
    }

    fn extent(&self, Transfer { direction, region, .. }: &Transfer) -> Result<AccessExtent> {
        let (span, hints) = (region.span(), self.hints());
        let file_end = match direction {
            IoDirection::Read => self.0.storage.end()?,
            IoDirection::Write => Some(u64::MAX),
        };
        // An atomic access must lock all its bytes at once, which the rounds of two-phase I/O do
        // not.
        let collective_buffering = hints.collective_buffering
            && !self.is_atomic()
            && region.ascends()
            && file_end.is_some();
        Ok(AccessExtent {
            start: span.start,
            end: span.end,
            bytes: region.len() as u64,
            file_end: file_end.unwrap_or_default(),
            buffer_bytes: hints.buffer_bytes as u64,
            aggregators: if collective_buffering { hints.aggregators as u64 } else { 0 },
        })
    }
}

/// Whether the range of a rank that has gaps overlaps the range of another. Only then does
/// two-phase I/O pay.
fn interleave(all: &[AccessExtent]) -> bool {
    let mut sorted: Vec<_> = all.iter().filter(|it| it.bytes > 0).collect();
    sorted.sort_by_key(|it| it.start);
    let (mut reach, mut reach_with_gaps) = (0, 0);
    sorted.into_iter().any(|it| {
        let has_gaps = it.end - it.start > it.bytes;
        let overlaps = it.start < if has_gaps { reach } else { reach_with_gaps };
        reach = reach.max(it.end);
        reach_with_gaps = reach_with_gaps.max(if has_gaps { it.end } else { 0 });
        overlaps
    })
}
