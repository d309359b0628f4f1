//! A collective access, and its choice between two-phase I/O and each rank moving its own bytes.

use std::ops::Range;

use serde::{Deserialize, Serialize};
use weft_collectives::Coll;
use weft_core::{Error, Result};

use crate::access::Transfer;
use crate::agreement::{FileCall, agree_on, begin_call};
use crate::independent::LONGEST_GAP_TO_READ;
use crate::two_phase::TwoPhase;
use crate::{File, IoDirection};

/// Domains are made so short that an aggregator serves about this many ranks at once, or up to twice as many.
const RANKS_PER_DOMAIN: u64 = 256;
const LEAST_DOMAIN_BYTES: u64 = 4 << 10;
/// Reading this many times one's own bytes from a local file's cached pages takes no longer than two-phase I/O.
const MOST_SIEVED_RATIO: u64 = 4;

/// What some ranks tell the others before any byte moves.
#[derive(Serialize, Deserialize)]
struct AccessExtent {
    /// The range of file offsets that encloses their bytes.
    span: Option<Range<u64>>,
    /// The same for those of the ranks whose bytes have gaps.
    span_with_gaps: Option<Range<u64>>,
    /// Whether the range of a rank that has gaps may overlap that of another. Only then does two-phase I/O pay.
    interleave: bool,
    /// In a read, the greatest size of the file that any of them sees.
    file_end: u64,
    /// The hints of the first rank. No aggregators means that some rank cannot use two-phase I/O.
    buffer_bytes: u64,
    aggregators: usize,
}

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
        let (all, transfer) =
            (begin_call(coll, call, extent, AccessExtent::merge).await?, transfer?);
        let Transfer { region, staged, .. } = &transfer;

        let moved = if all.aggregators > 0 && all.interleave {
            let region = region.part(0..region.bytes_before(all.file_end));
            let striping = self.hints().striping;
            let aggregators = striping.aggregators(all.aggregators);
            let two_phase = TwoPhase {
                coll,
                storage: &self.0.storage,
                direction,
                aggregators,
                aggregator: &|index| {
                    self.0.aggregators.rank(self.0.comm.team().subgroup(), index, aggregators)
                },
                domain_bytes: striping.domain_bytes(all.domain_bytes(coll.size()) as usize) as u64,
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
        let sieves = *direction == IoDirection::Read
            && self.0.storage.is_local()
            && span.end - span.start
                <= (MOST_SIEVED_RATIO * region.len() as u64).max(LONGEST_GAP_TO_READ as u64);
        let has_gaps = region.has_gaps() && !(sieves && region.ascends());
        let file_end = match direction {
            // Only two-phase I/O needs the size, and then a rank that has gaps tells it.
            IoDirection::Read if !has_gaps && self.0.storage.has_common_size() => Some(0),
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
            span: (region.len() > 0).then(|| span.clone()),
            span_with_gaps: has_gaps.then_some(span),
            interleave: false,
            file_end: file_end.unwrap_or_default(),
            buffer_bytes: hints.buffer_bytes as u64,
            aggregators: if collective_buffering { hints.aggregators } else { 0 },
        })
    }
}

impl AccessExtent {
    fn merge(self, upper: Self) -> Self {
        let overlap = |a: &Option<Range<u64>>, b: &Option<Range<u64>>| {
            a.as_ref().zip(b.as_ref()).is_some_and(|(a, b)| a.start < b.end && b.start < a.end)
        };
        let enclose = |a: Option<Range<u64>>, b| {
            a.into_iter().chain(b).reduce(|a, b| a.start.min(b.start)..a.end.max(b.end))
        };
        Self {
            interleave: self.interleave
                || upper.interleave
                || overlap(&self.span, &upper.span_with_gaps)
                || overlap(&self.span_with_gaps, &upper.span),
            span: enclose(self.span, upper.span),
            span_with_gaps: enclose(self.span_with_gaps, upper.span_with_gaps),
            file_end: self.file_end.max(upper.file_end),
            buffer_bytes: self.buffer_bytes,
            aggregators: if upper.aggregators > 0 { self.aggregators } else { 0 },
        }
    }

    /// A domain is a whole buffer, unless that would hold the pieces of very many `ranks` while other
    /// aggregators are idle.
    fn domain_bytes(&self, ranks: usize) -> u64 {
        let bytes = self.span.as_ref().map_or(0, |span| span.end - span.start);
        match (ranks as u64 / RANKS_PER_DOMAIN).min(self.aggregators as u64) {
            ..=1 => self.buffer_bytes,
            domains => {
                (bytes / domains).next_power_of_two().max(LEAST_DOMAIN_BYTES).min(self.buffer_bytes)
            }
        }
    }
}
