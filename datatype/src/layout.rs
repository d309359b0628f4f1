//! Where a datatype's bytes lie, whatever they mean: a short program of strided copies.
//!
//! The bytes in the order of the type map are the *packed* bytes. A walk can start and stop at any
//! of them, by division and bisection, so nothing is remembered between the fragments of a message.

use std::ops::Range;
use std::sync::{Arc, OnceLock};

use crate::run::{Run, Table};

/// A sequence notes where every so many parts begin, and a search steps over those between.
const PARTS_PER_MARK: usize = 16;

/// `count` copies of a unit, `stride` apart from `offset` on.
///
/// Offsets wrap, as addresses do. Whoever builds a layout checks that its bounds are real.
#[derive(Clone, Debug)]
pub struct Layout {
    offset: isize,
    count: usize,
    stride: isize,
    unit_bytes: usize,
    /// `None` if the unit has no gaps.
    sequence: Option<Arc<Sequence>>,
}

/// The parts of a unit.
#[derive(Debug)]
struct Sequence {
    parts: Box<[Layout]>,
    /// The packed offset at which each whole group of [`PARTS_PER_MARK`] parts ends.
    marks: Box<[usize]>,
    /// It is made at the first copy.
    table: OnceLock<Option<Table>>,
}

impl Sequence {
    fn table(&self, bytes: usize) -> Option<&Table> {
        let stripe = |it: &Layout| Stripe {
            offset: it.offset,
            len: it.unit_bytes,
            stride: it.stride,
            count: it.count,
        };
        let is_flat = || self.parts.iter().all(|part| part.sequence.is_none());
        self.table
            .get_or_init(|| is_flat().then(|| Table::of(self.parts.iter().map(stripe), bytes))?)
            .as_ref()
    }
}

/// Puts one part after another. Blocks that touch become one, and so do evenly spaced ones.
#[derive(Default)]
pub struct LayoutBuilder(Vec<Layout>);

impl LayoutBuilder {
    pub fn push(&mut self, part: Layout) {
        if part.bytes() > 0 && !self.0.last_mut().is_some_and(|last| last.absorb(&part)) {
            self.0.push(part);
        }
    }

    pub fn finish(mut self) -> Layout {
        match self.0.len() {
            0 | 1 => self.0.pop().unwrap_or(Layout::block(0)),
            _ => Layout::sequence(self.0),
        }
    }
}

/// `count` blocks of `len` bytes, `stride` apart from `offset` on.
#[derive(Clone, Copy, Debug, serde::Serialize, serde::Deserialize)]
#[expect(missing_docs, reason = "the sentence above says it all")]
pub struct Stripe {
    pub offset: isize,
    pub len: usize,
    pub stride: isize,
    pub count: usize,
}

impl Stripe {
    /// The offset of each block.
    pub fn offsets(self) -> impl Iterator<Item = isize> + Clone {
        (0..self.count as isize)
            .map(move |at| self.offset.wrapping_add(self.stride.wrapping_mul(at)))
    }
}

impl Layout {
    pub fn block(len: usize) -> Self {
        Self { offset: 0, count: 1, stride: 0, unit_bytes: len, sequence: None }
    }

    #[inline(always)]
    fn parts(&self) -> Option<&[Self]> {
        self.sequence.as_ref().map(|sequence| &*sequence.parts)
    }

    fn bytes(&self) -> usize {
        self.count * self.unit_bytes
    }

    pub fn shifted(self, by: isize) -> Self {
        Self { offset: self.offset.wrapping_add(by), ..self }
    }

    pub fn repeated(&self, count: usize, stride: isize) -> Self {
        let mut whole = self.clone();
        if count == 0 || self.bytes() == 0 {
            return Self::block(0);
        } else if count == 1 {
            return whole;
        } else if self.count == 1 {
            (whole.count, whole.stride) = (count, stride);
        } else if self.stride.checked_mul(self.count as isize) == Some(stride) {
            whole.count *= count;
        } else {
            return Self { count, stride, ..Self::sequence(vec![whole]) };
        }
        if whole.sequence.is_none() && whole.stride == whole.unit_bytes as isize {
            return Self::block(whole.bytes()).shifted(whole.offset);
        }
        whole
    }

    fn absorb(&mut self, next: &Self) -> bool {
        if self.sequence.is_some() || next.sequence.is_some() || next.count > 1 {
            return false;
        }
        let step = next.offset.wrapping_sub(self.offset_of(self.count - 1));
        if self.count == 1 && step == self.unit_bytes as isize {
            self.unit_bytes += next.unit_bytes;
        } else if self.unit_bytes == next.unit_bytes && (self.count == 1 || step == self.stride) {
            (self.count, self.stride) = (self.count + 1, step);
        } else {
            return false;
        }
        true
    }

    fn sequence(parts: Vec<Self>) -> Self {
        let bytes_of = |parts: &[Self]| parts.iter().map(Self::bytes).sum::<usize>();
        let ends = parts.chunks_exact(PARTS_PER_MARK).scan(0, |end, group| {
            *end += bytes_of(group);
            Some(*end)
        });
        let (marks, block) = (ends.collect(), Self::block(bytes_of(&parts)));
        Self {
            sequence: Some(Arc::new(Sequence {
                parts: parts.into(),
                marks,
                table: OnceLock::new(),
            })),
            ..block
        }
    }

    fn offset_of(&self, copy: usize) -> isize {
        self.offset.wrapping_add(self.stride.wrapping_mul(copy as isize))
    }

    /// Where the `packed` bytes begin, if they are seen to have no gap. The range is not empty.
    pub fn gapless(&self, packed: Range<usize>) -> Option<isize> {
        let (copy, start) = (packed.start / self.unit_bytes, packed.start % self.unit_bytes);
        let within = start..start + packed.len();
        if within.end > self.unit_bytes {
            return None;
        }
        let inner = match self.parts() {
            None => start as isize,
            Some([only]) => only.gapless(within)?,
            Some(_) => return None,
        };
        Some(self.offset_of(copy).wrapping_add(inner))
    }

    /// What its bytes span, if each lies after the one before.
    pub fn ascent(&self) -> Option<Range<isize>> {
        let unit = match self.parts() {
            Some([first, rest @ ..]) => rest.iter().try_fold(first.ascent()?, |span, part| {
                let next = part.ascent().filter(|next| next.start >= span.end)?;
                Some(span.start..next.end)
            })?,
            _ => 0..self.unit_bytes as isize,
        };
        (self.count == 1 || self.stride >= unit.end.wrapping_sub(unit.start)).then(|| {
            self.offset.wrapping_add(unit.start)
                ..self.offset_of(self.count - 1).wrapping_add(unit.end)
        })
    }

    /// Visits the runs that hold the `packed` bytes, in order, with offsets from `origin`. Without `TABLES`, all are stripes.
    pub fn walk<const TABLES: bool>(
        &self,
        origin: isize,
        packed: Range<usize>,
        visit: &mut impl FnMut(Run<'_>),
    ) {
        if packed.is_empty() {
            return;
        }
        let unit = self.unit_bytes;
        let (mut first, head) = (packed.start / unit, packed.start % unit);
        let (last, tail) = (packed.end / unit, packed.end % unit);
        if first == last {
            return self.walk_inside::<TABLES>(origin, first, head..tail, visit);
        }
        if head > 0 {
            self.walk_inside::<TABLES>(origin, first, head..unit, visit);
            first += 1;
        }
        if first < last {
            self.walk_copies::<TABLES>(origin, first..last, visit);
        }
        if tail > 0 {
            self.walk_inside::<TABLES>(origin, last, 0..tail, visit);
        }
    }

    /// Walks some of the bytes of one copy.
    fn walk_inside<const TABLES: bool>(
        &self,
        origin: isize,
        copy: usize,
        packed: Range<usize>,
        visit: &mut impl FnMut(Run<'_>),
    ) {
        let origin = origin.wrapping_add(self.offset_of(copy));
        let Some(sequence @ Sequence { parts, marks, .. }) = self.sequence.as_deref() else {
            let offset = origin.wrapping_add_unsigned(packed.start);
            return visit(Run::Stripe(Stripe { offset, len: packed.len(), stride: 0, count: 1 }));
        };
        if TABLES
            && let Some(&Table::Words { first, width, ref offsets }) =
                sequence.table(self.unit_bytes)
        {
            let (origin, whole) =
                (origin.wrapping_add(first), packed.start.div_ceil(width)..packed.end / width);
            let part_of_word = |bytes: Range<usize>| {
                let offset = offsets[bytes.start / width] as isize + (bytes.start % width) as isize;
                let offset = origin.wrapping_add(offset);
                Run::Stripe(Stripe { offset, len: bytes.len(), stride: 0, count: 1 })
            };
            if whole.start > whole.end {
                return visit(part_of_word(packed));
            } else if packed.start < whole.start * width {
                visit(part_of_word(packed.start..whole.start * width));
            }
            visit(Run::Words { offset: origin, width, offsets: &offsets[whole.clone()] });
            if whole.end * width < packed.end {
                visit(part_of_word(whole.end * width..packed.end));
            }
            return;
        }
        let groups = marks.partition_point(|&end| end <= packed.start);
        let mut end = marks[..groups].last().copied().unwrap_or(0);
        for part in &parts[groups * PARTS_PER_MARK..] {
            let start = end;
            end += part.bytes();
            if start >= packed.end {
                break;
            } else if packed.start <= start && end <= packed.end {
                part.walk_copies::<TABLES>(origin, 0..part.count, visit);
            } else if packed.start < end {
                let within = packed.start.max(start) - start..packed.end.min(end) - start;
                part.walk::<TABLES>(origin, within, visit);
            }
        }
    }

    /// Walks whole copies, which takes no division.
    #[inline(always)]
    fn walk_copies<const TABLES: bool>(
        &self,
        origin: isize,
        copies: Range<usize>,
        visit: &mut impl FnMut(Run<'_>),
    ) {
        match &self.sequence {
            Some(sequence) => self.walk_copies_of::<TABLES>(sequence, origin, copies, visit),
            None => visit(Run::Stripe(Stripe {
                offset: origin.wrapping_add(self.offset_of(copies.start)),
                len: self.unit_bytes,
                stride: self.stride,
                count: copies.len(),
            })),
        }
    }

    fn walk_copies_of<const TABLES: bool>(
        &self,
        sequence: &Sequence,
        origin: isize,
        copies: Range<usize>,
        visit: &mut impl FnMut(Run<'_>),
    ) {
        let origins = copies.clone().map(|copy| origin.wrapping_add(self.offset_of(copy)));
        match TABLES.then(|| sequence.table(self.unit_bytes)).flatten() {
            Some(Table::Fields(fields)) => visit(Run::Records {
                offset: origin.wrapping_add(self.offset_of(copies.start)),
                stride: self.stride,
                count: copies.len(),
                bytes: self.unit_bytes,
                fields,
            }),
            Some(&Table::Words { first, width, ref offsets }) => {
                origins.for_each(|it| {
                    visit(Run::Words { offset: it.wrapping_add(first), width, offsets })
                });
            }
            None => {
                for origin in origins {
                    sequence
                        .parts
                        .iter()
                        .for_each(|part| part.walk_copies::<TABLES>(origin, 0..part.count, visit));
                }
            }
        }
    }
}
