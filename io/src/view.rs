//! File views: which bytes of a file a rank sees.
//!
//! The bytes are never listed. The filetype answers each question by division, so a view's cost
//! does not grow with its length.

use std::ops::{ControlFlow, Range};

use weft_core::datatype::Stripe;
use weft_core::{Buffer, Datatype, Result, error};

/// The bytes of a filetype, repeated from a displacement on. Each repetition is a *tile*. A
/// *position* counts etypes in the view, and an *offset* counts bytes in the file.
#[derive(Clone, Debug)]
pub struct View {
    displacement: u64,
    etype_bytes: usize,
    filetype: Datatype,
    /// Whether each byte of a tile lies after the one before.
    tile_ascends: bool,
}

/// Consecutive bytes of a view, all at offsets that a file can have.
#[derive(Clone)]
pub struct Region {
    view: View,
    bytes: Range<usize>,
}

impl View {
    /// Every byte, as a file is seen at first.
    pub const BYTES: Self =
        Self { displacement: 0, etype_bytes: 1, filetype: Datatype::BYTE, tile_ascends: true };

    /// Checks and makes a view. The types have the sizes and displacements of the file's data
    /// representation.
    pub fn new(displacement: i64, etype: &Datatype, filetype: Datatype) -> Result<Self> {
        let displacement = u64::try_from(displacement)
            .map_err(|_| error!(Arg, "the displacement is {displacement}: use 0 or more"))?;
        let (etype_bytes, bytes) = (etype.size(), filetype.size());
        let (first, extent) = (filetype.true_bounds().0, filetype.extent());
        if etype_bytes == 0 {
            return Err(error!(Type, "the etype has no bytes: pass a type that holds data"));
        } else if !bytes.is_multiple_of(etype_bytes) {
            return Err(error!(
                Type,
                "the filetype has {bytes} bytes and the etype {etype_bytes}: make it of whole etypes"
            ));
        } else if first < 0 || extent < 0 {
            return Err(error!(
                Type,
                "the filetype starts at byte {first} and has the extent {extent}: use 0 or more"
            ));
        }
        Ok(Self { displacement, etype_bytes, tile_ascends: filetype.ascends(), filetype })
    }

    /// The offset at which the first tile lies.
    pub fn displacement(&self) -> i64 {
        self.displacement.cast_signed()
    }

    /// The offset of the etype at `position`.
    pub fn offset_at(&self, position: i64) -> Result<i64> {
        if self.filetype.size() == 0 && position >= 0 {
            return Ok(self.displacement());
        }
        Ok(self.region(position, 1)?.offset_of(0).cast_signed())
    }

    pub(crate) fn displaced_to(self, offset: i64) -> Self {
        Self { displacement: offset.cast_unsigned(), ..self }
    }

    pub(crate) fn require_ascending(&self) -> Result<()> {
        if self.tile_ascends { Ok(()) } else { Err(not_ascending()) }
    }

    /// How many etypes an access of `bytes` covers. Fails unless they are whole.
    pub(crate) fn etypes_in(&self, bytes: usize) -> Result<i64> {
        let each = self.etype_bytes;
        if !bytes.is_multiple_of(each) {
            return Err(error!(
                Type,
                "the data takes {bytes} bytes in the file and an etype {each}: pass whole etypes"
            ));
        } else if bytes > 0 && self.filetype.size() == 0 {
            return Err(error!(
                Type,
                "the view is empty, but the data has {bytes} bytes: pass none"
            ));
        }
        Ok((bytes / each) as i64)
    }

    /// The `len` bytes from `position` on. Unless `len` is 0, the view must not be empty.
    pub(crate) fn region(&self, position: i64, len: usize) -> Result<Region> {
        let etypes = usize::try_from(position)
            .map_err(|_| error!(Arg, "the offset is {position}: use 0 or more"))?;
        let start = etypes.saturating_mul(self.etype_bytes);
        let bytes = if len == 0 { 0..0 } else { start..start.saturating_add(len) };
        if bytes.end > self.capacity() {
            return Err(error!(
                Arg,
                "{len} bytes at offset {position} lie past the end of any file: check the offset"
            ));
        }
        Ok(Region { view: self.clone(), bytes })
    }

    /// The position of the first etype that starts at or after the end of a file of `size`.
    pub(crate) fn end(&self, size: u64) -> i64 {
        let tile = self.filetype.size();
        let len =
            if self.filetype.extent() == 0 { tile.min(self.capacity()) } else { self.capacity() };
        let whole = Region { view: self.clone(), bytes: 0..len };
        whole.bytes_before(size).div_ceil(self.etype_bytes) as i64
    }

    /// How many bytes the view has in the tiles that end before the largest file offset.
    fn capacity(&self) -> usize {
        const MOST: u64 = i64::MAX as u64;
        let (tile, (first, reach)) = (self.filetype.size() as u64, self.filetype.true_bounds());
        let Some(room) = (MOST - self.displacement).checked_sub((first + reach) as u64) else {
            return 0;
        };
        let tiles = room.checked_div(self.filetype.extent() as u64).map_or(MOST, |more| more + 1);
        (tiles.min(MOST / tile.max(1)) * tile) as usize
    }
}

impl Region {
    pub fn len(&self) -> usize {
        self.bytes.len()
    }

    pub fn part(&self, bytes: Range<usize>) -> Self {
        let start = self.bytes.start;
        Self { view: self.view.clone(), bytes: start + bytes.start..start + bytes.end }
    }

    /// Whether each byte lies after the one before.
    pub fn ascends(&self) -> bool {
        let View { filetype, tile_ascends, .. } = &self.view;
        let tiles_overlap = filetype.extent() < filetype.true_bounds().1;
        self.bytes.is_empty() || (*tile_ascends && !(tiles_overlap && self.tiles().len() > 1))
    }

    pub fn require_ascending(&self) -> Result<()> {
        if self.ascends() { Ok(()) } else { Err(not_ascending()) }
    }

    /// A range of offsets that encloses the region. The range is tight if the region ascends.
    pub fn span(&self) -> Range<u64> {
        if self.bytes.is_empty() {
            return 0..0;
        } else if self.ascends() {
            return self.offset_of(0)..self.offset_of(self.len() - 1) + 1;
        }
        let (View { displacement, filetype, .. }, tiles) = (&self.view, self.tiles());
        let (first, reach) = filetype.true_bounds();
        let start_of =
            |tile: usize| displacement + (tile as isize * filetype.extent() + first) as u64;
        start_of(tiles.start)..start_of(tiles.end - 1) + reach as u64
    }

    /// The file offset of the region's byte with index `byte`.
    pub fn offset_of(&self, byte: usize) -> u64 {
        let (byte, mut offset) = (self.bytes.start + byte, 0);
        self.view.filetype.walk(byte..byte + 1, |stripe| offset = stripe.offset);
        self.view.displacement + offset as u64
    }

    /// How many of the region's bytes lie before `offset`. The region must ascend.
    pub fn bytes_before(&self, offset: u64) -> usize {
        if self.bytes.is_empty() || self.offset_of(self.len() - 1) < offset {
            return self.len();
        }
        let (mut low, mut high) = (0, self.len());
        while low < high {
            let middle = low.midpoint(high);
            if self.offset_of(middle) < offset { low = middle + 1 } else { high = middle }
        }
        low
    }

    /// Visits the region's stripes in order, with offsets from `origin`.
    pub fn walk(&self, origin: u64, mut visit: impl FnMut(Stripe)) {
        let shift = self.view.displacement as isize - origin as isize;
        self.view.filetype.walk(self.bytes.clone(), |stripe| {
            visit(Stripe { offset: stripe.offset + shift, ..stripe });
        });
    }

    /// The region must ascend.
    pub fn has_gaps(&self) -> bool {
        let span = self.span();
        span.end - span.start > self.len() as u64
    }

    /// Whether its blocks are so many that `bytes_per_block` for each would cover its span. The region must ascend.
    pub fn is_dense(&self, bytes_per_block: u64) -> bool {
        let (span, mut blocks) = (self.span(), 0);
        let needed = (span.end - span.start).div_ceil(bytes_per_block).max(3);
        // Where the blocks are many, a short part holds enough of them.
        let mut counted = 0..self.len().min(bytes_per_block as usize / 8);
        while blocks < needed && !counted.is_empty() {
            self.part(counted.clone()).walk(0, |stripe| blocks += stripe.count as u64);
            counted = counted.end..self.len().min(4 * counted.end);
        }
        blocks >= needed && self.has_gaps()
    }

    /// The region as a buffer, in a copy or a mapping of its span that begins at `start`.
    ///
    /// # Safety
    /// As for [`Buffer::from_raw`], over the span.
    pub unsafe fn within(&self, start: *mut u8) -> Buffer {
        let (filetype, tiles) = (&self.view.filetype, self.tiles());
        let first_tile = self.view.displacement as isize + tiles.start as isize * filetype.extent();
        let origin = start.wrapping_offset(first_tile - self.span().start as isize);
        let skipped = tiles.start * filetype.size();
        // SAFETY: only the region's bytes are left in the buffer, and the caller vouches for those.
        unsafe {
            Buffer::of_type(origin, filetype, self.bytes.start - skipped..self.bytes.end - skipped)
        }
    }

    /// Visits in order the longest runs that have no gap. `visit` gets a run's file offset, and the
    /// range of the region's bytes that lie there.
    pub fn try_for_each_run<B>(
        &self,
        mut visit: impl FnMut(u64, Range<usize>) -> ControlFlow<B>,
    ) -> ControlFlow<B> {
        let (mut start, mut run, mut flow) = (0, 0..0, ControlFlow::Continue(()));
        self.walk(0, |stripe| {
            for offset in stripe.offsets().map(|offset| offset as u64) {
                if flow.is_break() {
                    return;
                } else if offset != start + run.len() as u64 {
                    if !run.is_empty() {
                        flow = visit(start, run.clone());
                    }
                    (start, run.start) = (offset, run.end);
                }
                run.end += stripe.len;
            }
        });
        flow?;
        if run.is_empty() { ControlFlow::Continue(()) } else { visit(start, run) }
    }

    /// The tiles that the region touches. The region must not be empty.
    fn tiles(&self) -> Range<usize> {
        let tile = self.view.filetype.size();
        self.bytes.start / tile..self.bytes.end.div_ceil(tile)
    }
}

fn not_ascending() -> weft_core::Error {
    error!(
        Type,
        "the view goes back or overlaps itself, so it cannot be written: put the filetype's blocks \
         in ascending order, within its extent"
    )
}
