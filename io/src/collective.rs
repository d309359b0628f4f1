//! Whether the ranks of a collective access gather their pieces, or each go straight to the file.

use weft_collectives::Coll;
use weft_core::{Error, Result};

use crate::access::Transfer;
use crate::confer::{Call, begin, share};
use crate::two_phase::TwoPhase;
use crate::{File, IoDirection};

/// What a rank tells the others before any byte moves.
#[derive(Clone, Copy, bytemuck::Pod, bytemuck::Zeroable)]
#[repr(C)]
struct Intent {
    /// The offsets that enclose its bytes.
    start: u64,
    end: u64,
    bytes: u64,
    /// Where it finds the file to end, if it reads.
    file_end: u64,
    window_bytes: u64,
    /// Zero if it must go straight to the file.
    aggregators: u64,
}

type Words = [u64; size_of::<Intent>() / size_of::<u64>()];

impl File {
    /// Returns how many bytes of the program's data it moved.
    pub(crate) async fn transfer_together(
        &self,
        coll: &Coll<'_>,
        direction: IoDirection,
        transfer: Result<Transfer>,
    ) -> Result<usize> {
        let intent = transfer.as_ref().map_err(Error::clone).and_then(|it| self.intent(it));
        let call = if direction == IoDirection::Read { Call::Read } else { Call::Write };
        let all = begin(coll, call, intent.map(bytemuck::cast::<_, Words>)).await?;
        let (all, transfer): (&[Intent], _) = (bytemuck::cast_slice(&all), transfer?);
        let Transfer { region, staged, .. } = &transfer;

        let moved = if all.iter().all(|it| it.aggregators > 0) && interleave(all) {
            let file_end = all.iter().map(|it| it.file_end).max().unwrap_or_default();
            let region = region.part(0..region.bytes_before(file_end));
            let two_phase = TwoPhase {
                coll,
                storage: &self.0.storage,
                direction,
                aggregators: self.0.aggregators.first(all[0].aggregators as usize),
                window_bytes: all[0].window_bytes,
            };
            two_phase.run(&region, &staged.bytes).await?;
            Ok(region.len())
        } else {
            self.transfer_alone(&transfer).await
        };
        share(coll, moved.and_then(|len| staged.finish(direction, len))).await
    }

    fn intent(&self, Transfer { direction, region, .. }: &Transfer) -> Result<Intent> {
        let (span, hints) = (region.span(), self.hints());
        let file_end = match direction {
            IoDirection::Read => self.0.storage.end()?,
            IoDirection::Write => Some(u64::MAX),
        };
        // An atomic access must hold all its bytes at once, which rounds do not.
        let gathers = hints.gathers && !self.is_atomic() && region.ascends() && file_end.is_some();
        Ok(Intent {
            start: span.start,
            end: span.end,
            bytes: region.len() as u64,
            file_end: file_end.unwrap_or_default(),
            window_bytes: hints.window_bytes as u64,
            aggregators: if gathers { hints.aggregators as u64 } else { 0 },
        })
    }
}

/// Whether the span of a rank that has gaps overlaps that of another.
fn interleave(all: &[Intent]) -> bool {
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
