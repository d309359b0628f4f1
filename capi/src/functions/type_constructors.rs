//! Making datatypes.

#![expect(clippy::too_many_arguments, reason = "a body has its C function's parameters")]

use std::ffi::c_int;
use std::sync::Arc;

use weft_comm::datatype::{Axis, Distribution, Order};
use weft_comm::{Class, Datatype, Result};

use crate::abi::{Number, NumberType, StoredHandle, abi};
use crate::arguments::{Arg, Array, Check, HandleOut, TypeHandle};
use crate::error::Failure;
use crate::objects::attributes::HasAttributes;
use crate::objects::datatypes::{self, Contents, TypeDefinition, TypeMetadata};

type Old = Arc<TypeDefinition>;

/// What a constructor's strides and displacements count.
#[derive(Clone, Copy)]
pub enum Unit {
    Extents,
    Bytes,
}

impl Unit {
    pub(super) fn bytes(self, distance: impl Number, old: &Datatype) -> Result<isize> {
        match self {
            Self::Extents => old.extents(distance.wide()),
            Self::Bytes => Ok(distance.wide() as isize),
        }
    }

    fn pick(self, in_extents: c_int, in_bytes: c_int) -> c_int {
        if matches!(self, Self::Extents) { in_extents } else { in_bytes }
    }
}

impl Contents {
    fn new(combiner: c_int, parts: impl Into<Vec<Old>>) -> Self {
        let mut contents = Self::default();
        (contents.combiner, contents.datatypes) = (combiner, parts.into());
        contents
    }

    fn with<N: Number>(mut self, arguments: &[N]) -> Self {
        let wide = arguments.iter().map(|it| it.wide());
        match N::TYPE {
            NumberType::Int => self.integers.extend(wide.map(c_int::wrapping)),
            NumberType::Aint => self.addresses.extend(wide.map(isize::wrapping)),
            NumberType::Count => self.large_counts.extend(wide),
        }
        self
    }

    /// Gives the program the type that these arguments have made.
    fn store_type(self, made: Datatype, new: &HandleOut) -> Result<()> {
        TypeDefinition::made(made, self).new_handle(false).map(|handle| new.set(handle))
    }
}

/// Implements `MPI_Type_dup`.
pub fn type_dup(TypeHandle(handle): TypeHandle, new: HandleOut) -> Result<(), Failure> {
    let found = datatypes::find(handle).zip(TypeDefinition::find(handle));
    let ((datatype, is_committed), old) = found.expect("its handle was checked");
    let copy = TypeDefinition::made(datatype, Contents::new(abi().COMBINER_DUP, [old]))
        .new_handle(is_committed)?;
    if let Some(metadata) = TypeMetadata::find(handle)
        && let Err(error) = metadata.copy_attributes(&TypeMetadata::of(copy))
    {
        return datatypes::free(copy).and(Err(error));
    }
    new.set(copy);
    Ok(())
}

/// Implements `MPI_Type_contiguous` and `MPI_Type_contiguous_c`.
pub fn type_contiguous(count: Arg<impl Number>, old: Old, new: HandleOut) -> Result<()> {
    let made = old.contiguous(count.count()?)?;
    Contents::new(abi().COMBINER_CONTIGUOUS, [old]).with(&[count.get()]).store_type(made, &new)
}

/// Implements `MPI_Type_create_resized` and `MPI_Type_create_resized_c`.
pub fn type_create_resized<N: Number>(
    old: Old,
    lower: Arg<N>,
    extent: Arg<N>,
    new: HandleOut,
) -> Result<()> {
    let bounds = [lower.get(), extent.get()];
    let made = old.resized(bounds[0].wide() as isize, bounds[1].wide() as isize)?;
    Contents::new(abi().COMBINER_RESIZED, [old]).with(&bounds).store_type(made, &new)
}

/// Implements `MPI_Type_vector`, `MPI_Type_vector_c`, `MPI_Type_create_hvector`, `MPI_Type_create_hvector_c` and
/// `MPI_Type_hvector`.
pub fn vector<N: Number>(
    count: Arg<N>,
    length: Arg<N>,
    stride: Arg<impl Number>,
    old: Old,
    new: HandleOut,
    unit: Unit,
) -> Result<()> {
    let made = old.strided(
        count.count()?,
        length.non_negative(Class::Arg)?,
        unit.bytes(stride.get(), &old)?,
    )?;
    let contents = Contents::new(unit.pick(abi().COMBINER_VECTOR, abi().COMBINER_HVECTOR), [old]);
    contents.with(&[count.get(), length.get()]).with(&[stride.get()]).store_type(made, &new)
}

/// Implements `MPI_Type_indexed`, `MPI_Type_indexed_c`, `MPI_Type_create_hindexed`, `MPI_Type_create_hindexed_c`
/// and `MPI_Type_hindexed`.
pub fn indexed<N: Number>(
    count: Arg<N>,
    lengths: Array<N>,
    displacements: Array<impl Number>,
    old: Old,
    new: HandleOut,
    unit: Unit,
) -> Result<()> {
    let blocks = count.count()?;
    let offsets = displacements.each(blocks, |it| unit.bytes(it.get(), &old))?;
    let made = old.indexed(
        lengths.each(blocks, |it| it.non_negative(Class::Arg))?.into_iter().zip(offsets),
    )?;
    let contents = Contents::new(unit.pick(abi().COMBINER_INDEXED, abi().COMBINER_HINDEXED), [old]);
    let contents = contents.with(&[count.get()]).with(lengths.values(blocks)?);
    contents.with(displacements.values(blocks)?).store_type(made, &new)
}

/// Implements `MPI_Type_create_indexed_block`, `MPI_Type_create_indexed_block_c`, `MPI_Type_create_hindexed_block`
/// and `MPI_Type_create_hindexed_block_c`.
pub fn indexed_block<N: Number>(
    count: Arg<N>,
    length: Arg<N>,
    displacements: Array<impl Number>,
    old: Old,
    new: HandleOut,
    unit: Unit,
) -> Result<()> {
    let (blocks, each) = (count.count()?, length.non_negative(Class::Arg)?);
    let made =
        old.indexed(displacements.each(blocks, |it| Ok((each, unit.bytes(it.get(), &old)?)))?)?;
    let combiner = unit.pick(abi().COMBINER_INDEXED_BLOCK, abi().COMBINER_HINDEXED_BLOCK);
    let contents = Contents::new(combiner, [old]).with(&[count.get(), length.get()]);
    contents.with(displacements.values(blocks)?).store_type(made, &new)
}

/// Implements `MPI_Type_create_struct`, `MPI_Type_create_struct_c` and `MPI_Type_struct`.
pub fn type_create_struct<N: Number>(
    count: Arg<N>,
    lengths: Array<N>,
    displacements: Array<impl Number>,
    types: Array<StoredHandle>,
    new: HandleOut,
) -> Result<()> {
    let fields = count.count()?;
    let (types, offsets) = (types.handles(fields, Check::oldtype)?, displacements.values(fields)?);
    let counts = lengths.each(fields, |it| it.non_negative(Class::Arg))?;
    let field = |at: usize| (counts[at], offsets[at].wide() as isize, &**types[at]);
    let made = Datatype::structure((0..fields).map(field))?;
    drop(counts);
    let contents = Contents::new(abi().COMBINER_STRUCT, types).with(&[count.get()]);
    contents.with(lengths.values(fields)?).with(offsets).store_type(made, &new)
}

/// Implements `MPI_Type_create_subarray` and `MPI_Type_create_subarray_c`.
pub fn type_create_subarray<N: Number>(
    dimensions: Arg<c_int>,
    sizes: Array<N>,
    lengths: Array<N>,
    starts: Array<N>,
    (order, c_order): (Order, c_int),
    old: Old,
    new: HandleOut,
) -> Result<()> {
    let count = dimensions.non_negative(Class::Arg)?;
    let read = |array: Array<N>| array.each(count, |it| it.non_negative(Class::Arg));
    let ranges = read(starts)?.into_iter().zip(read(lengths)?).map(|(at, length)| at..at + length);
    let made = old.subarray(&read(sizes)?.into_iter().zip(ranges).collect::<Vec<_>>(), order)?;
    let contents = Contents::new(abi().COMBINER_SUBARRAY, [old]).with(&[dimensions.get()]);
    let contents = contents.with(sizes.values(count)?).with(lengths.values(count)?);
    contents.with(starts.values(count)?).with(&[c_order]).store_type(made, &new)
}

/// Implements `MPI_Type_create_darray` and `MPI_Type_create_darray_c`.
pub fn type_create_darray(
    size: Arg<c_int>,
    rank: Arg<c_int>,
    dimensions: Arg<c_int>,
    sizes: Array<impl Number>,
    distributions: Array<c_int>,
    lengths: Array<c_int>,
    processes: Array<c_int>,
    (order, c_order): (Order, c_int),
    old: Old,
    new: HandleOut,
) -> Result<()> {
    let count = dimensions.non_negative(Class::Arg)?;
    let (kinds, blocks) = (distributions.each(count, Ok)?, lengths.each(count, Ok)?);
    let (whole, grid) = (
        sizes.each(count, |it| it.non_negative(Class::Arg))?,
        processes.each(count, |it| it.non_negative(Class::Arg))?,
    );
    let axis = |at: usize| {
        let distribution = distribution(kinds[at], blocks[at])?;
        Ok(Axis { size: whole[at], processes: grid[at], distribution })
    };
    let axes = (0..count).map(axis).collect::<Result<Vec<_>>>()?;
    let made =
        old.darray(size.non_negative(Class::Arg)?, rank.non_negative(Class::Rank)?, &axes, order)?;
    let contents = Contents::new(abi().COMBINER_DARRAY, [old]);
    let contents =
        contents.with(&[size, rank, dimensions].map(Arg::get)).with(sizes.values(count)?);
    let contents = contents.with(distributions.values(count)?).with(lengths.values(count)?);
    contents.with(processes.values(count)?).with(&[c_order]).store_type(made, &new)
}

pub(super) fn distribution(kind: Arg<c_int>, length: Arg<c_int>) -> Result<Distribution> {
    let length = || {
        (length.get() != abi().DISTRIBUTE_DFLT_DARG)
            .then(|| length.non_negative(Class::Arg))
            .transpose()
    };
    match kind.get() {
        it if it == abi().DISTRIBUTE_NONE => Ok(Distribution::Whole),
        it if it == abi().DISTRIBUTE_BLOCK => Ok(Distribution::Block(length()?)),
        it if it == abi().DISTRIBUTE_CYCLIC => Ok(Distribution::Cyclic(length()?.unwrap_or(1))),
        _ => Err(kind.refuse(Class::Arg, "use MPI_DISTRIBUTE_BLOCK, _CYCLIC or _NONE")),
    }
}
