//! Packing and unpacking.

use weft_comm::datatype::Representation;
use weft_comm::{Data, Datatype, Result};

use crate::abi::Number;
use crate::arguments::{Arg, CountOut, Packed};
use crate::objects::Communicator;

/// Implements `MPI_Pack` and `MPI_Pack_c`.
pub fn pack(data: Data, packed: Packed<impl Number>, _: &Communicator) -> Result<()> {
    pack_external(Representation::NATIVE, data, packed)
}

/// Implements `MPI_Unpack` and `MPI_Unpack_c`.
pub fn unpack(packed: Packed<impl Number>, data: Data, _: &Communicator) -> Result<()> {
    unpack_external(Representation::NATIVE, packed, data)
}

/// Implements `MPI_Pack_size` and `MPI_Pack_size_c`.
pub fn pack_size(
    count: Arg<impl Number>,
    datatype: &Datatype,
    _: &Communicator,
    size: CountOut<impl Number>,
) -> Result<()> {
    pack_external_size(Representation::NATIVE, count, datatype, size)
}

/// Implements `MPI_Pack_external` and `MPI_Pack_external_c`.
pub fn pack_external(
    format: Representation,
    data: Data,
    packed: Packed<impl Number>,
) -> Result<()> {
    data.pack(format, &packed.rest).map(|bytes| packed.advance(bytes))
}

/// Implements `MPI_Unpack_external` and `MPI_Unpack_external_c`.
pub fn unpack_external(
    format: Representation,
    packed: Packed<impl Number>,
    data: Data,
) -> Result<()> {
    data.unpack(format, &packed.rest).map(|bytes| packed.advance(bytes))
}

/// Implements `MPI_Pack_external_size` and `MPI_Pack_external_size_c`.
pub fn pack_external_size(
    format: Representation,
    count: Arg<impl Number>,
    datatype: &Datatype,
    size: CountOut<impl Number>,
) -> Result<()> {
    size.set_size(count.count()?.checked_mul(datatype.size_in(format)))
}
