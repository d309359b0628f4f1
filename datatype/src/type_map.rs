//! The standard's type map, kept in the size of its description, and the four ways to build one.

use crate::layout::{Layout, LayoutBuilder};
use crate::signature::{Sequence, Signature};
use crate::{Error, Result, error};
use crate::{Predefined, Representation};

/// Walking a type and dropping it go down the stack by this much.
const MAX_DEPTH: usize = 1000;

#[derive(Clone, Debug)]
pub struct TypeMap {
    pub layout: Layout,
    pub signature: Signature,
    pub size: usize,
    /// The first byte of data and the one past the last, if there are any.
    data: Option<Span>,
    /// The span of the data, and of the padding of the types that this one is made of.
    reach: Option<Span>,
    marks: Marks,
    alignment: usize,
    depth: usize,
}

/// The lower and the upper bound, where resizing or a marker has set them. Such a bound ignores the data.
type Marks = [Option<isize>; 2];

/// A lower and an upper bound. Marks may be in either order.
#[derive(Clone, Copy, Debug, Default)]
pub struct Span {
    pub lower: isize,
    pub extent: isize,
}

impl Span {
    fn new(lower: i128, upper: i128) -> Result<Self> {
        let narrow = |bound| isize::try_from(bound).map_err(|_| overflow());
        narrow(upper)?;
        Ok(Self { lower: narrow(lower)?, extent: narrow(upper - lower)? })
    }

    fn ends(self) -> (i128, i128) {
        (self.lower as i128, self.lower as i128 + self.extent as i128)
    }

    /// What its copies cover, at shifts from `least` to `most`.
    fn swept(self, least: i128, most: i128) -> Result<Self> {
        let (lower, upper) = self.ends();
        Self::new(lower + least, upper + most)
    }

    fn union(ours: Option<Self>, theirs: Option<Self>) -> Result<Option<Self>> {
        let (Some(a), Some(b)) = (ours.map(Self::ends), theirs.map(Self::ends)) else {
            return Ok(ours.or(theirs));
        };
        Self::new(a.0.min(b.0), a.1.max(b.1)).map(Some)
    }
}

impl TypeMap {
    pub fn empty() -> Self {
        let (layout, signature) = (Layout::block(0), Signature::EMPTY);
        Self {
            layout,
            signature,
            size: 0,
            data: None,
            reach: None,
            marks: [None; 2],
            alignment: 1,
            depth: 0,
        }
    }

    pub fn basic(basic: Predefined, representation: Representation) -> Self {
        let size = basic.size_in(representation);
        let data = Some(Span { lower: 0, extent: size as isize });
        Self {
            layout: Layout::block(size),
            signature: Signature::of(basic),
            size,
            data,
            reach: data,
            alignment: 1 << representation.size_of(basic.scalar()).trailing_zeros(),
            ..Self::empty()
        }
    }

    /// The same values with nothing between them.
    pub fn packed(&self) -> Self {
        let span = Some(Span { lower: 0, extent: self.size as isize });
        Self {
            layout: Layout::block(self.size),
            data: span,
            marks: [Some(0), Some(self.size as isize)],
            ..self.clone()
        }
    }

    /// What the data covers.
    pub fn true_bounds(&self) -> Span {
        self.data.unwrap_or_default()
    }

    /// Its bounds, and itself as a part of other types.
    ///
    /// The bounds are the marks, or else its reach, padded as a C struct would be. The standard pads
    /// only the data, which differs if that is misaligned. But other libraries leave room for the
    /// whole extent of each part, and programs count on it.
    pub fn bounded(self) -> Result<(Span, Self)> {
        let (first, end) = self.reach.unwrap_or_default().ends();
        let lower = self.marks[0].map_or(first, |mark| mark as i128);
        let padded = || {
            lower + ((end - lower).max(0) as u128).next_multiple_of(self.alignment as u128) as i128
        };
        let bounds = Span::new(lower, self.marks[1].map_or_else(padded, |mark| mark as i128))?;
        let reach = match self.marks {
            [None, None] => self.reach.and(Some(bounds)),
            [Some(_), Some(_)] => None,
            _ => self.reach,
        };
        Ok((bounds, Self { reach, ..self }))
    }

    pub fn resized(self, lower: isize, extent: isize) -> Result<Self> {
        Ok(Self {
            marks: [Some(lower), Some(lower.checked_add(extent).ok_or_else(overflow)?)],
            ..self
        })
    }

    /// No data, and one bound.
    pub fn marker(is_upper: bool) -> Self {
        let marks = if is_upper { [None, Some(0)] } else { [Some(0), None] };
        Self { reach: Some(Span::default()), marks, ..Self::empty() }
    }

    pub fn shifted(self, by: isize) -> Result<Self> {
        let ([data, reach], marks) = self.swept(by as i128, by as i128)?;
        Ok(Self { layout: self.layout.shifted(by), data, reach, marks, ..self })
    }

    /// `count` copies, `stride` bytes apart.
    pub fn repeated(&self, count: usize, stride: isize) -> Result<Self> {
        match count {
            0 => return Ok(Self::empty()),
            1 => return Ok(self.clone()),
            _ => {}
        }
        let size = checked_size(self.size.checked_mul(count))?;
        let last = (count as i128 - 1) * stride as i128;
        let ([data, reach], marks) = self.swept(last.min(0), last.max(0))?;
        let (layout, signature) =
            (self.layout.repeated(count, stride), self.signature.repeated(count));
        Self { layout, signature, size, data, reach, marks, ..*self }.nested()
    }

    /// One part after another.
    pub fn joined(parts: impl IntoIterator<Item = Result<Self>>) -> Result<Self> {
        let (mut whole, mut layouts) = (Self::empty(), LayoutBuilder::default());
        let mut signatures = Sequence::default();
        for part in parts {
            let part = part?;
            whole.size = checked_size(whole.size.checked_add(part.size))?;
            whole.data = Span::union(whole.data, part.data)?;
            whole.reach = Span::union(whole.reach, part.reach)?;
            let [lower, upper] = [0, 1].map(|at| whole.marks[at].into_iter().chain(part.marks[at]));
            whole.marks = [lower.min(), upper.max()];
            whole.alignment = whole.alignment.max(part.alignment);
            whole.depth = whole.depth.max(part.depth);
            layouts.push(part.layout);
            signatures.push(part.signature)?;
        }
        let (layout, signature) = (layouts.finish(), signatures.finish());
        Self { layout, signature, ..whole }.nested()
    }

    fn swept(&self, least: i128, most: i128) -> Result<([Option<Span>; 2], Marks)> {
        let sweep = |span: Option<Span>| span.map(|it| it.swept(least, most)).transpose();
        let shift = |mark: Option<isize>, by| {
            mark.map(|it| isize::try_from(it as i128 + by).map_err(|_| overflow())).transpose()
        };
        let marks = [shift(self.marks[0], least)?, shift(self.marks[1], most)?];
        Ok(([sweep(self.data)?, sweep(self.reach)?], marks))
    }

    fn nested(self) -> Result<Self> {
        if self.depth == MAX_DEPTH {
            let remedy = "put the parts side by side in one struct";
            return Err(error!(Type, "the type would be over {MAX_DEPTH} levels deep: {remedy}"));
        }
        Ok(Self { depth: self.depth + 1, ..self })
    }
}

fn checked_size(size: Option<usize>) -> Result<usize> {
    size.filter(|&size| size <= isize::MAX as usize).ok_or_else(overflow)
}

#[cold]
pub fn overflow() -> Error {
    error!(
        Count,
        "the type's size or extent would not fit in 63 bits: check its counts and displacements"
    )
}
