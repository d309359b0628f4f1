//! Two-phase I/O: small pieces travel between ranks, and a few aggregators move large ones to or
//! from the file.
//!
//! The file is cut into *domains* of at most an aggregator's buffer, which are dealt to the
//! aggregators in turn. In a round each aggregator serves one domain. A round begins at the first
//! domain that still has a byte to move, so holes cost nothing.
//!
//! Cost of a round: a reduction of one word, a sparse all-to-all of descriptions, and each byte sent
//! once. An aggregator holds one domain and the list of its pieces. Other ranks hold only
//! descriptions.

use std::collections::BTreeMap;
use std::ops::Range;

use weft_collectives::Coll;
use weft_core::datatype::Stripe;
use weft_core::{Buffer, Data, Datatype, Result, error};

use crate::IoDirection;
use crate::agreement::summarize_or_fail;
use crate::independent::LONGEST_GAP_TO_READ;
use crate::storage::Storage;
use crate::view::Region;
use weft_comm::metadata::Metadata;

/// What a rank reports once it has no byte left to move.
const FINISHED: u64 = u64::MAX;

/// One collective access. All ranks have the same aggregators and the same size of domain.
pub struct TwoPhase<'a> {
    pub coll: &'a Coll<'a>,
    pub storage: &'a Storage,
    pub direction: IoDirection,
    /// How many aggregators there are.
    pub aggregators: usize,
    /// The rank of each aggregator.
    pub aggregator: &'a (dyn Fn(usize) -> usize + Sync),
    pub domain_bytes: u64,
}

/// The bytes of a domain that one rank moves.
struct RankPieces {
    rank: usize,
    /// The file offset of the domain.
    start: u64,
    stripes: Vec<Stripe>,
}

/// An aggregator's part in one round.
struct AggregatorRound {
    /// The file offset of the domain.
    start: u64,
    pieces: Vec<RankPieces>,
    /// The bytes of the domain that any rank moves, in order, with no gap inside a run.
    runs: Vec<Range<usize>>,
    has_overlaps: bool,
}

impl TwoPhase<'_> {
    /// Moves all of `region`, whose offsets ascend, from or to the start of `bytes`.
    pub async fn run(&self, region: &Region, bytes: &Buffer) -> Result<()> {
        let (mut done, mut buffer, mut served) = (0, Vec::new(), Ok(()));
        loop {
            let next = if done < region.len() { region.offset_of(done) } else { FINISHED };
            let first = match summarize_or_fail(self.coll, served.map(|()| next), u64::min).await? {
                FINISHED => return Ok(()),
                offset => offset / self.domain_bytes,
            };

            let (mut descriptions, mut shares) = (BTreeMap::new(), Vec::new());
            while done < region.len()
                && let index = region.offset_of(done) / self.domain_bytes
                && index - first < self.aggregators as u64
            {
                let aggregator = (self.aggregator)(index as usize % self.aggregators);
                let start = index * self.domain_bytes;
                let rest = region.part(done..region.len().min(done + self.domain_bytes as usize));
                let len = rest.bytes_before(start + self.domain_bytes);
                let description = RankPieces::describe(self.coll.rank(), &rest.part(0..len), start);
                descriptions.insert(aggregator, description);
                shares.push((aggregator, bytes.slice(done..done + len)));
                done += len;
            }

            let round = AggregatorRound::new(&Metadata::alltoall(self.coll, descriptions).await?);
            buffer.resize(buffer.len().max(round.runs.last().map_or(0, |run| run.end)), 0);
            served = match self.direction {
                IoDirection::Read => self.read(&round, &mut buffer, shares).await,
                IoDirection::Write => self.write(&round, &mut buffer, shares).await,
            };
        }
    }

    async fn read(
        &self,
        round: &AggregatorRound,
        buffer: &mut [u8],
        shares: Vec<(usize, Buffer)>,
    ) -> Result<()> {
        let mut runs = round.runs.clone();
        merge(&mut runs, LONGEST_GAP_TO_READ);
        let read = runs.into_iter().try_for_each(|run| {
            match self.storage.read(round.start + run.start as u64, &mut buffer[run.clone()])? {
                len if len == run.len() => Ok(()),
                _ => Err(error!(
                    Io,
                    "{} is shorter than it was as the read began: sync it after changing it",
                    self.storage.path().display()
                )),
            }
        });
        // SAFETY: the sends only read the buffer, and end before it is touched again.
        let buffers_of_ranks = unsafe { round.lend(buffer) };
        // The ranks wait for their bytes even if the read failed.
        read.and(self.coll.exchange(buffers_of_ranks, shares).await)
    }

    async fn write(
        &self,
        round: &AggregatorRound,
        buffer: &mut [u8],
        shares: Vec<(usize, Buffer)>,
    ) -> Result<()> {
        // SAFETY: the receives end before the buffer is touched again, and take turns if they
        // overlap.
        let buffers_of_ranks = unsafe { round.lend(buffer) };
        let sending = self.coll.exchange(shares, []);
        let mut received = Ok(());
        for some in buffers_of_ranks.chunks(if round.has_overlaps { 1 } else { usize::MAX }) {
            received = received.and(self.coll.exchange([], some.to_vec()).await);
        }
        received.and(sending.await)?;
        let write_run = |run: &Range<usize>| {
            self.storage.write(round.start + run.start as u64, &buffer[run.clone()])
        };
        round.runs.iter().try_for_each(write_run)
    }
}

impl RankPieces {
    /// The words that describe `region` to the aggregator of the domain that begins at `start`.
    fn describe(rank: usize, region: &Region, start: u64) -> Vec<u64> {
        let mut words = vec![rank as u64, start, 0];
        region.walk(start, |Stripe { offset, len, stride, count }| {
            words[2] += 1;
            words.extend([offset as u64, len as u64, stride as u64, count as u64]);
        });
        words
    }

    /// Takes the next description from `words`.
    fn parse(words: &mut impl Iterator<Item = u64>) -> Option<Self> {
        let mut next = || words.next().map(|word| word as usize);
        let (rank, start, count) = (next()?, next()? as u64, next()?);
        let stripe = |_| {
            let (offset, len, stride, count) = (next()?, next()?, next()?, next()?);
            Some(Stripe { offset: offset as isize, len, stride: stride as isize, count })
        };
        Some(Self { rank, start, stripes: (0..count).map(stripe).collect::<Option<_>>()? })
    }

    fn datatype(&self) -> Result<Datatype> {
        let blocks = |it: &Stripe| Datatype::BYTE.strided(it.count, it.len, it.stride);
        let blocks = self.stripes.iter().map(blocks).collect::<Result<Vec<_>>>()?;
        Datatype::structure(self.stripes.iter().zip(&blocks).map(|(it, of)| (1, it.offset, of)))
    }
}

impl AggregatorRound {
    fn new(descriptions: &Metadata) -> Self {
        let mut words = descriptions.iter();
        let pieces: Vec<_> = std::iter::from_fn(|| RankPieces::parse(&mut words)).collect();
        let blocks = |it: &Stripe| {
            let len = it.len;
            it.offsets().map(move |offset| offset as usize..offset as usize + len)
        };
        let mut runs: Vec<_> = pieces.iter().flat_map(|it| &it.stripes).flat_map(blocks).collect();
        // Each rank's pieces are in order already, which makes this stable sort cheap.
        runs.sort_by_key(|run| run.start);
        let has_overlaps = runs.windows(2).any(|pair| pair[1].start < pair[0].end);
        merge(&mut runs, 0);
        Self { start: pieces.first().map_or(0, |it| it.start), pieces, runs, has_overlaps }
    }

    /// Each rank, with its bytes of `buffer`.
    ///
    /// # Safety
    /// As for [`Buffer::from_raw`].
    unsafe fn lend(&self, buffer: &mut [u8]) -> Vec<(usize, Buffer)> {
        assert!(self.runs.last().is_none_or(|run| run.end <= buffer.len()));
        let start = buffer.as_mut_ptr();
        let lend = |of_rank: &RankPieces| {
            // SAFETY: the pieces lie in the runs, and so in the buffer. The caller vouches for the
            // rest.
            let data = of_rank.datatype().and_then(|it| unsafe { Data::from_raw(start, 1, it) });
            (of_rank.rank, data.expect("a domain is small").buffer())
        };
        self.pieces.iter().map(lend).collect()
    }
}

/// Joins those of the sorted `runs` that are at most `gap` apart.
fn merge(runs: &mut Vec<Range<usize>>, gap: usize) {
    runs.dedup_by(|next, last| {
        let joins = next.start <= last.end + gap;
        if joins {
            last.end = last.end.max(next.end);
        }
        joins
    });
}
