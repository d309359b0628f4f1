//! Reading and filling in a status.

use std::ffi::c_int;

use weft_comm::{Class, Datatype, Result};

use crate::abi::{Number, StatusRef};
use crate::arguments::{Arg, CountOut, Flag, Out};

pub fn get_count(
    status: StatusRef,
    datatype: &Datatype,
    count: CountOut<impl Number>,
) -> Result<()> {
    count.set(datatype.count_in(status.length()));
    Ok(())
}

pub fn get_elements(
    status: StatusRef,
    datatype: &Datatype,
    count: CountOut<impl Number>,
) -> Result<()> {
    count.set(datatype.basics_in(status.length()));
    Ok(())
}

pub fn test_cancelled(status: StatusRef, flag: Flag) -> Result<()> {
    flag.set(status.cancelled());
    Ok(())
}

pub fn get(status: StatusRef, value: Out<c_int>, field: fn(StatusRef) -> c_int) -> Result<()> {
    value.set(field(status));
    Ok(())
}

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

pub fn status_set_cancelled(status: StatusRef, is_cancelled: bool) -> Result<()> {
    status.set(status.source(), status.tag(), status.length(), is_cancelled);
    Ok(())
}

pub fn status_set_source(status: StatusRef, source: c_int) -> Result<()> {
    status.set(source, status.tag(), status.length(), status.cancelled());
    Ok(())
}

pub fn status_set_tag(status: StatusRef, tag: c_int) -> Result<()> {
    status.set(status.source(), tag, status.length(), status.cancelled());
    Ok(())
}

pub fn status_set_error(status: StatusRef, code: c_int) -> Result<()> {
    status.set_error(code);
    Ok(())
}

pub fn copy(from: StatusRef, to: StatusRef) -> Result<()> {
    from.copy_to(to);
    Ok(())
}
