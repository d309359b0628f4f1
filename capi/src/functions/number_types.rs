//! Finding the predefined type for a kind of number.

use std::ffi::c_int;

use weft_comm::Predefined::{self, *};
use weft_comm::datatype::Pair;
use weft_comm::{Class, Datatype, Result, error};

use crate::abi::abi;
use crate::arguments::{Arg, HandleOut};
use crate::objects::datatypes;

/// Fortran's integers, each with its range in decimal digits.
const INTEGERS: [(Predefined, c_int); 5] =
    [(Integer1, 2), (Integer2, 4), (Integer4, 9), (Integer8, 18), (Integer16, 38)];

/// Fortran's real and complex numbers, with their precision and their exponent's range in decimal.
const REALS: &[([Predefined; 2], c_int, c_int)] = &[
    ([Real4, Complex8], 6, 37),
    ([Real8, Complex16], 15, 307),
    #[cfg(target_arch = "x86_64")]
    ([LongDouble, CLongDoubleComplex], 18, 4931),
    ([Real16, Complex32], 33, 4931),
];

/// Implements `MPI_Type_match_size`.
pub fn type_match_size(class: Arg<c_int>, size: Arg<c_int>, found: HandleOut) -> Result<()> {
    let candidates: &[Predefined] = match class.get() {
        it if it == abi().TYPECLASS_INTEGER => &INTEGERS.map(|(integer, _)| integer),
        it if it == abi().TYPECLASS_REAL => &[Real2, Real4, Real8, Real16],
        it if it == abi().TYPECLASS_COMPLEX => &[Complex4, Complex8, Complex16, Complex32],
        _ => return Err(class.refuse(Class::Arg, "use MPI_TYPECLASS_INTEGER, _REAL or _COMPLEX")),
    };
    let Some(basic) = candidates.iter().find(|it| it.size() as c_int == size.get()) else {
        let sizes: Vec<_> = candidates.iter().map(|it| it.size()).collect();
        return Err(size.refuse(Class::Arg, &format!("use one of {sizes:?}")));
    };
    found.set(abi().handle_of(basic.name()));
    Ok(())
}

/// Implements `MPI_Type_get_value_index`.
///
/// Only the pairs that have a name are found.
pub fn type_get_value_index(value: &Datatype, index: &Datatype, found: HandleOut) -> Result<()> {
    let wanted = [value, index].map(Datatype::predefined);
    let pair = Pair::ALL.iter().find(|pair| pair.members().map(Some) == wanted);
    found.set(pair.map_or(abi().DATATYPE_NULL, |pair| abi().handle_of(pair.name())));
    Ok(())
}

/// Implements `MPI_Type_create_f90_integer`.
pub fn type_create_f90_integer(range: c_int, new: HandleOut) -> Result<()> {
    let found = INTEGERS.iter().find(|&&(_, most)| range != abi().UNDEFINED && range <= most);
    let (basic, _) = found.ok_or_else(|| error!(Arg, "r is {range}: use at most 38"))?;
    store_type(*basic, abi().COMBINER_F90_INTEGER, &[range], &new)
}

/// Implements `MPI_Type_create_f90_real`.
pub fn type_create_f90_real(precision: c_int, range: c_int, new: HandleOut) -> Result<()> {
    let [real, _] = reals(precision, range)?;
    store_type(real, abi().COMBINER_F90_REAL, &[precision, range], &new)
}

/// Implements `MPI_Type_create_f90_complex`.
pub fn type_create_f90_complex(precision: c_int, range: c_int, new: HandleOut) -> Result<()> {
    let [_, complex] = reals(precision, range)?;
    store_type(complex, abi().COMBINER_F90_COMPLEX, &[precision, range], &new)
}

/// The smallest real and complex types with this precision and range. `MPI_UNDEFINED` is negative, so it asks for
/// nothing.
fn reals(precision: c_int, range: c_int) -> Result<[Predefined; 2]> {
    if [precision, range] == [abi().UNDEFINED; 2] {
        return Err(error!(Arg, "p and r are both MPI_UNDEFINED: give at least one"));
    }
    let found =
        REALS.iter().find(|&&(_, digits, exponent)| precision <= digits && range <= exponent);
    found
        .map(|&(types, ..)| types)
        .ok_or_else(|| error!(Arg, "p is {precision} and r is {range}: use at most 33 and 4931"))
}

fn store_type(
    basic: Predefined,
    combiner: c_int,
    arguments: &[c_int],
    new: &HandleOut,
) -> Result<()> {
    datatypes::unnamed(Datatype::new(basic), combiner, arguments).map(|handle| new.set(handle))
}
