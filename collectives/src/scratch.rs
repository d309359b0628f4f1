//! Memory that an operation needs only while it runs.

use std::mem::MaybeUninit;

use weft_core::sim::hollow;
use weft_core::{Data, Datatype, Result, error};

type Chunk = MaybeUninit<u128>;

/// An uninitialized buffer of elements, which must be written before they are read.
pub struct Scratch {
    data: Data,
    _memory: Vec<Chunk>,
}

impl Scratch {
    /// Room for as many elements as `model` has, laid out and aligned as a user's function expects.
    pub fn like(model: &Data) -> Result<Self> {
        Self::new(model.datatype().clone(), model.count())
    }

    /// As [`like`](Self::like), for `count` elements.
    pub(crate) fn like_with_count(model: &Data, count: usize) -> Result<Self> {
        Self::new(model.datatype().clone(), count)
    }

    /// Room for the values of `count` elements of `datatype`, with no gaps.
    pub(crate) fn packed(datatype: &Datatype, count: usize) -> Result<Self> {
        Self::new(datatype.packed(), count)
    }

    /// A copy of the values of `data`, with no gaps.
    pub fn copy_of(data: &Data) -> Result<Self> {
        let mut copy = Self::packed(data.datatype(), data.count())?;
        copy.data = copy.data.typed(data.element());
        copy.buffer().copy_across(&data.located()?).map(|()| copy)
    }

    fn new(datatype: Datatype, count: usize) -> Result<Self> {
        let ((first, reach), extent) = (datatype.true_bounds(), datatype.extent() as i128);
        let last = (count.max(1) as i128 - 1) * extent;
        // A user's function may copy an element whole, so allocate its padding too.
        let (start, end) = (first as i128, first as i128 + reach as i128);
        let (lower, upper) =
            (datatype.lower_bound() as i128, datatype.lower_bound() as i128 + extent);
        let is_padded = lower <= start && end <= upper;
        let (start, end) = if is_padded { (lower, upper) } else { (start, end) };
        let lowest = (start + last.min(0)) & -(size_of::<Chunk>() as i128);
        let bytes = end + last.max(0) - lowest;
        let mut memory = Vec::<Chunk>::new();
        let chunks =
            usize::try_from(bytes).map_or(usize::MAX, |it| it.div_ceil(size_of::<Chunk>()));
        let hollow = hollow::scratch(chunks.saturating_mul(size_of::<Chunk>()));
        (memory.try_reserve_exact(if hollow.is_some() { 0 } else { chunks }))
            .map_err(|_| error!(NoMem, "no memory is left for {bytes} bytes of scratch space"))?;
        let start = hollow.unwrap_or(memory.as_mut_ptr().cast()).wrapping_offset(-lowest as isize);
        // SAFETY: the memory covers the elements and never moves. Every transfer on it ends before the
        // `Scratch` is dropped, since no future is dropped with a transfer in flight.
        let data = unsafe { Data::from_raw(start, count, datatype) }?;
        Ok(Self { data, _memory: memory })
    }
}

impl std::ops::Deref for Scratch {
    type Target = Data;

    fn deref(&self) -> &Data {
        &self.data
    }
}
