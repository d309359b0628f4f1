//! MPI's C and Fortran functions, compiled once for all ABIs. This layer only translates.
//!
//! A row of `table/functions/` becomes an entry, which passes each argument through its kind's
//! method in `arguments`, calls a body in `functions`, and gives any error to a handler. The entry of
//! `MPI_Send` is exported as `weft_MPI_Send`. The libraries that programs link, which `table/libraries/`
//! describes, choose an ABI as they load and jump to the entries. Those are `extern "C"`, so a panic ends the
//! process with its message and never unwinds into the caller.

mod abi;
mod arguments;
mod call;
mod entries;
mod error;
mod extensions;
mod fortran;
mod functions;
mod handles;
mod load;
mod objects;
mod process;
mod tools;
