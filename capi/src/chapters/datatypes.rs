//! Datatypes.

use weft_comm::{Datatype, Result};

use crate::abi::{Abi, Layout};
use crate::check::{CountOut, Width};

pub fn type_size<A: Abi>(datatype: &Datatype, size: CountOut<A, impl Width>) -> Result<()> {
    size.set(datatype.size());
    Ok(())
}

pub fn get_count<A: Abi>(
    status: &A::Status,
    datatype: &Datatype,
    count: CountOut<A, impl Width>,
) -> Result<()> {
    let (bytes, size) = (status.bytes(), datatype.size());
    count.set(bytes.is_multiple_of(size).then(|| bytes.checked_div(size).unwrap_or(0)));
    Ok(())
}
