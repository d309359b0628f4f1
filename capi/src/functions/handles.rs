//! Handles as integers.

use std::ffi::c_int;

use crate::abi::Handle;
use crate::handles::{HandleKind, numbering};

/// Implements `MPI_Comm_toint`, `MPI_Comm_c2f`, `MPI_Errhandler_toint`, `MPI_Errhandler_c2f`, `MPI_Group_toint`,
/// `MPI_Group_c2f`, `MPI_Info_toint`, `MPI_Info_c2f`, `MPI_Message_toint`, `MPI_Message_c2f`, `MPI_Op_toint`,
/// `MPI_Op_c2f`, `MPI_Request_toint`, `MPI_Request_c2f`, `MPI_Session_toint`, `MPI_Session_c2f`, `MPI_Type_toint`,
/// `MPI_Type_c2f`, `MPI_Win_toint` and `MPI_Win_c2f`.
pub fn to_int(handle: Handle, kind: HandleKind) -> c_int {
    numbering::to_number(kind, handle.word())
}

/// Implements `MPI_Comm_fromint`, `MPI_Comm_f2c`, `MPI_Errhandler_fromint`, `MPI_Errhandler_f2c`,
/// `MPI_Group_fromint`, `MPI_Group_f2c`, `MPI_Info_fromint`, `MPI_Info_f2c`, `MPI_Message_fromint`,
/// `MPI_Message_f2c`, `MPI_Op_fromint`, `MPI_Op_f2c`, `MPI_Request_fromint`, `MPI_Request_f2c`,
/// `MPI_Session_fromint`, `MPI_Session_f2c`, `MPI_Type_fromint`, `MPI_Type_f2c`, `MPI_Win_fromint` and
/// `MPI_Win_f2c`.
pub fn from_int(number: c_int, kind: HandleKind) -> Handle {
    Handle::from_word(numbering::to_handle(kind, number))
}

/// Implements `MPI_File_toint` and `MPI_File_c2f`.
///
/// A file's handle is a pointer in every ABI.
pub fn file_to_int(handle: usize) -> c_int {
    numbering::to_number(HandleKind::File, handle)
}

/// Implements `MPI_File_fromint` and `MPI_File_f2c`.
pub fn file_from_int(number: c_int) -> usize {
    numbering::to_handle(HandleKind::File, number)
}
