//! Committing, freeing and querying datatypes.

#![expect(clippy::too_many_arguments, reason = "a body has its C function's parameters")]

use std::ffi::{CStr, c_int, c_void};
use std::sync::Arc;

use weft_comm::{Class, Datatype, Result, error};

use crate::abi::{Number, StoredHandle, abi};
use crate::arguments::{Arg, ArrayOut, CountOut, HandleInOut, Out, TextOut, TypeHandle};
use crate::error::Failure;
use crate::handles::predefined;
use crate::objects::datatypes::{self, Contents, TypeDefinition, TypeMetadata, TypeOrigin};

/// Implements `MPI_Type_commit`.
pub fn type_commit(datatype: HandleInOut) -> Result<()> {
    datatypes::commit(datatype.handle.get());
    Ok(())
}

/// Implements `MPI_Type_free`.
pub fn type_free(datatype: HandleInOut) -> Result<(), Failure> {
    let found = TypeDefinition::find(datatype.handle.get());
    if found.is_some_and(|it| !matches!(it.origin, TypeOrigin::Made(_))) {
        return Err(datatype.refuse_predefined(Class::Type, "MPI_Datatype").into());
    }
    datatypes::free(datatype.handle.get()).map(|()| datatype.variable.set(abi().DATATYPE_NULL))
}

/// Implements `MPI_Type_set_name`.
pub fn type_set_name(datatype: TypeHandle, name: &CStr) -> Result<()> {
    *datatype.metadata().name.lock() = Some(name.into());
    Ok(())
}

/// Implements `MPI_Type_get_name`.
pub fn type_get_name(handle: usize, name: TextOut) -> Result<()> {
    let basic = predefined::basic(handle).and_then(Datatype::predefined);
    let default = basic
        .map(|basic| basic.name())
        .or_else(|| abi().names_of("MPI_Datatype", handle as i64).next());
    match TypeMetadata::find(handle).and_then(|metadata| metadata.name.lock().clone()) {
        Some(given) => name.set(given.to_bytes().trim_ascii_end()),
        None => name.set(default.unwrap_or_default()),
    }
    Ok(())
}

/// Implements `MPI_Type_size`, `MPI_Type_size_c` and `MPI_Type_size_x`.
pub fn type_size(datatype: &Datatype, size: CountOut<impl Number>) -> Result<()> {
    size.set(datatype.size());
    Ok(())
}

/// Implements `MPI_Type_get_extent`, `MPI_Type_get_extent_c` and `MPI_Type_get_extent_x`.
pub fn type_get_extent<N: Number>(
    datatype: &Datatype,
    lower: Out<N>,
    extent: Out<N>,
) -> Result<()> {
    lower.set(N::wrapping(datatype.lower_bound() as i64));
    extent.set(N::wrapping(datatype.extent() as i64));
    Ok(())
}

/// Implements `MPI_Type_get_true_extent`, `MPI_Type_get_true_extent_c` and `MPI_Type_get_true_extent_x`.
pub fn type_get_true_extent<N: Number>(
    datatype: &Datatype,
    lower: Out<N>,
    extent: Out<N>,
) -> Result<()> {
    lower.set(N::wrapping(datatype.true_bounds().0 as i64));
    extent.set(N::wrapping(datatype.true_bounds().1 as i64));
    Ok(())
}

/// Implements `MPI_Type_extent`, `MPI_Type_lb` and `MPI_Type_ub`.
pub fn measure(datatype: &Datatype, value: Out<isize>, of: fn(&Datatype) -> isize) -> Result<()> {
    value.set(of(datatype));
    Ok(())
}

/// Implements `MPI_Type_get_envelope`.
pub fn type_get_envelope(
    datatype: Arc<TypeDefinition>,
    integers: CountOut,
    addresses: CountOut,
    datatypes: CountOut,
    combiner: Out<c_int>,
) -> Result<()> {
    require_small(&datatype)?;
    let (kind, [numbers @ .., _, types]) = envelope(&datatype);
    [integers, addresses].iter().zip(numbers).for_each(|(out, count)| out.set(count));
    datatypes.set(types);
    combiner.set(kind);
    Ok(())
}

/// Implements `MPI_Type_get_envelope_c`.
pub fn type_get_envelope_c(
    datatype: Arc<TypeDefinition>,
    integers: CountOut<i64>,
    addresses: CountOut<i64>,
    large_counts: CountOut<i64>,
    datatypes: CountOut<i64>,
    combiner: Out<c_int>,
) -> Result<()> {
    let (kind, counts) = envelope(&datatype);
    [integers, addresses, large_counts, datatypes]
        .iter()
        .zip(counts)
        .for_each(|(out, it)| out.set(it));
    combiner.set(kind);
    Ok(())
}

fn envelope(datatype: &TypeDefinition) -> (c_int, [usize; 4]) {
    let Some(it) = datatype.contents() else { return (abi().COMBINER_NAMED, [0; 4]) };
    (
        it.combiner,
        [it.integers.len(), it.addresses.len(), it.large_counts.len(), it.datatypes.len()],
    )
}

/// Implements `MPI_Type_get_contents`.
pub fn type_get_contents(
    datatype: Arc<TypeDefinition>,
    max_integers: Arg<c_int>,
    max_addresses: Arg<c_int>,
    max_datatypes: Arg<c_int>,
    integers: ArrayOut<c_int>,
    addresses: ArrayOut<isize>,
    datatypes: ArrayOut<StoredHandle>,
) -> Result<()> {
    require_small(&datatype)?;
    let capacities = [max_integers, max_addresses, max_datatypes];
    store_contents(contents(&datatype)?, capacities, &integers, &addresses, &datatypes)
}

/// Implements `MPI_Type_get_contents_c`.
pub fn type_get_contents_c(
    datatype: Arc<TypeDefinition>,
    max_integers: Arg<i64>,
    max_addresses: Arg<i64>,
    max_large_counts: Arg<i64>,
    max_datatypes: Arg<i64>,
    integers: ArrayOut<c_int>,
    addresses: ArrayOut<isize>,
    large_counts: ArrayOut<i64>,
    datatypes: ArrayOut<StoredHandle>,
) -> Result<()> {
    let (contents, capacities) =
        (contents(&datatype)?, [max_integers, max_addresses, max_datatypes]);
    large_counts.require(contents.large_counts.len(), max_large_counts)?;
    store_contents(contents, capacities, &integers, &addresses, &datatypes)?;
    large_counts.fill(usize::MAX, contents.large_counts.iter().copied())
}

fn store_contents(
    contents: &Contents,
    capacities: [Arg<impl Number>; 3],
    integers: &ArrayOut<c_int>,
    addresses: &ArrayOut<isize>,
    datatypes: &ArrayOut<StoredHandle>,
) -> Result<()> {
    integers.require(contents.integers.len(), capacities[0])?;
    addresses.require(contents.addresses.len(), capacities[1])?;
    datatypes.require(contents.datatypes.len(), capacities[2])?;
    let new_handle = |part: &Arc<TypeDefinition>| Arc::clone(part).new_handle(true);
    datatypes
        .fill_handles(&contents.datatypes.iter().map(new_handle).collect::<Result<Vec<_>>>()?)?;
    integers.fill(usize::MAX, contents.integers.iter().copied())?;
    addresses.fill(usize::MAX, contents.addresses.iter().copied())
}

fn contents(datatype: &TypeDefinition) -> Result<&Contents> {
    let named = || error!(Type, "a predefined type has no contents: look at its envelope first");
    datatype.contents().ok_or_else(named)
}

fn require_small(datatype: &TypeDefinition) -> Result<()> {
    if contents(datatype).is_ok_and(|contents| !contents.large_counts.is_empty()) {
        return Err(error!(
            Type,
            "the type was made with large counts: use the function that ends in _c"
        ));
    }
    Ok(())
}

/// Implements `MPI_Get_address`.
pub fn get_address(location: *const c_void, address: Out<isize>) -> Result<()> {
    address.set(location.expose_provenance().cast_signed());
    Ok(())
}

/// Implements `MPI_Address`.
pub fn address(location: *mut c_void, address: Out<isize>) -> Result<()> {
    get_address(location, address)
}

/// Implements `MPI_Aint_add`.
pub fn aint_add(base: isize, displacement: isize) -> isize {
    base.wrapping_add(displacement)
}

/// Implements `MPI_Aint_diff`.
pub fn aint_diff(address: isize, base: isize) -> isize {
    address.wrapping_sub(base)
}
