//! The standard's type map, kept in the size of its description, and the four ways to build one.

use super::layout::Layout;
use super::signature::Signature;
use super::{Predefined, Representation};
use crate::{Error, Result, error};

/// Walking a type and dropping it go down the stack by this much.
const MAX_DEPTH: usize = 1000;

#[derive(Clone, Debug)]
pub struct TypeMap {
    pub layout: Layout,
    pub signature: Signature,
    pub size: usize,
    /// The first byte of data and the one past the last, if there are any.
    data: Option<Span>,
    /// That, and the padding of the types that it is made of.
    reach: Option<Span>,
    /// The bounds that resizing has set. Where there are any, the data sets none.
    marks: Option<Span>,
    alignment: usize,
    depth: usize,
}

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
            marks: None,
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
        Self { layout: Layout::block(self.size), data: span, marks: span, ..self.clone() }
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
        if let Some(marks) = self.marks {
            return Ok((marks, Self { reach: None, ..self }));
        }
        let Span { lower, extent } = self.reach.unwrap_or_default();
        let padded = extent.cast_unsigned().next_multiple_of(self.alignment);
        let bounds = Span::new(lower as i128, lower as i128 + padded as i128)?;
        Ok((bounds, Self { reach: self.reach.and(Some(bounds)), ..self }))
    }

    pub fn resized(self, lower: isize, extent: isize) -> Result<Self> {
        Ok(Self { marks: Some(Span::new(lower as i128, lower as i128 + extent as i128)?), ..self })
    }

    pub fn shifted(self, by: isize) -> Result<Self> {
        let [data, reach, marks] = self.swept(by as i128, by as i128)?;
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
        let [data, reach, marks] = self.swept(last.min(0), last.max(0))?;
        let (layout, signature) =
            (self.layout.repeated(count, stride), self.signature.repeated(count));
        Self { layout, signature, size, data, reach, marks, ..*self }.nested()
    }

    /// One part after another.
    pub fn joined(parts: impl IntoIterator<Item = Result<Self>>) -> Result<Self> {
        let (mut whole, mut layouts, mut signatures) = (Self::empty(), Vec::new(), Vec::new());
        for part in parts {
            let part = part?;
            whole.size = checked_size(whole.size.checked_add(part.size))?;
            whole.data = Span::union(whole.data, part.data)?;
            whole.reach = Span::union(whole.reach, part.reach)?;
            whole.marks = Span::union(whole.marks, part.marks)?;
            whole.alignment = whole.alignment.max(part.alignment);
            whole.depth = whole.depth.max(part.depth);
            layouts.push(part.layout);
            signatures.push(part.signature);
        }
        let (layout, signature) = (Layout::joined(layouts), Signature::joined(signatures));
        Self { layout, signature, ..whole }.nested()
    }

    fn swept(&self, least: i128, most: i128) -> Result<[Option<Span>; 3]> {
        let sweep = |span: Option<Span>| span.map(|it| it.swept(least, most)).transpose();
        Ok([sweep(self.data)?, sweep(self.reach)?, sweep(self.marks)?])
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
