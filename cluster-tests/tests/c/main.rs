//! The C interface, as programs meet it in an installed weft.

mod failures;
mod installation;
mod netpipe;
mod processes;
mod programs;
