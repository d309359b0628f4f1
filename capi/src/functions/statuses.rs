//! Reading and filling in a status.

use std::ffi::c_int;

use weft_comm::{Class, Datatype, Result};

use crate::abi::{Number, StatusRef};
use crate::arguments::{Arg, CountOut, Flag, Out};

/// Implements `MPI_Get_count` and `MPI_Get_count_c`.
pub fn get_count(
    status: StatusRef,
    datatype: &Datatype,
    count: CountOut<impl Number>,
) -> Result<()> {
    count.set(datatype.count_in(status.length()));
    Ok(())
}

/// Implements `MPI_Get_elements`, `MPI_Get_elements_c` and `MPI_Get_elements_x`.
pub fn get_elements(
    status: StatusRef,
    datatype: &Datatype,
    count: CountOut<impl Number>,
) -> Result<()> {
    count.set(datatype.basics_in(status.length()));
    Ok(())
}

/// Implements `MPI_Test_cancelled`.
pub fn test_cancelled(status: StatusRef, flag: Flag) -> Result<()> {
    flag.set(status.cancelled());
    Ok(())
}

/// Implements `MPI_Status_get_source`, `MPI_Status_get_tag` and `MPI_Status_get_error`.
pub fn get(status: StatusRef, value: Out<c_int>, field: fn(StatusRef) -> c_int) -> Result<()> {
    value.set(field(status));
    Ok(())
}

/// Implements `MPI_Status_set_elements`, `MPI_Status_set_elements_c` and `MPI_Status_set_elements_x`.
pub fn status_set_elements(
    status: StatusRef,
    datatype: &Datatype,
    count: Arg<impl Number>,
) -> Result<()> {
    let too_many = || count.refuse(Class::Count, "a status cannot count so many elements");
    let length = datatype.length_of(count.count()?).ok_or_else(too_many)?;
    status.set(status.source(), status.tag(), length, status.cancelled());
    Ok(())
}

/// Implements `MPI_Status_set_cancelled`.
pub fn status_set_cancelled(status: StatusRef, is_cancelled: bool) -> Result<()> {
    status.set(status.source(), status.tag(), status.length(), is_cancelled);
    Ok(())
}

/// Implements `MPI_Status_set_source`.
pub fn status_set_source(status: StatusRef, source: c_int) -> Result<()> {
    status.set(source, status.tag(), status.length(), status.cancelled());
    Ok(())
}

/// Implements `MPI_Status_set_tag`.
pub fn status_set_tag(status: StatusRef, tag: c_int) -> Result<()> {
    status.set(status.source(), tag, status.length(), status.cancelled());
    Ok(())
}

/// Implements `MPI_Status_set_error`.
pub fn status_set_error(status: StatusRef, code: c_int) -> Result<()> {
    status.set_error(code);
    Ok(())
}

/// Implements `MPI_Status_c2f`, `MPI_Status_f2c`, `MPI_Status_c2f08`, `MPI_Status_f082c`, `MPI_Status_f2f08` and
/// `MPI_Status_f082f`.
pub fn copy(from: StatusRef, to: StatusRef) -> Result<()> {
    from.copy_to(to);
    Ok(())
}
