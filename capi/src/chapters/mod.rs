//! The functions' bodies. Each module serves the file of the same name in `table/functions/`.

pub mod collectives;
pub mod communicators;
pub mod datatypes;
pub mod environment;
pub mod errors;
pub mod point_to_point;
pub mod requests;
