//! The functions' bodies. Each module serves the file of the same name in `table/functions/`.

pub mod attributes;
pub mod collectives;
pub mod communicators;
pub mod datatypes;
pub mod environment;
pub mod errors;
pub mod groups;
pub mod info;
pub mod operations;
pub mod packing;
pub mod point_to_point;
pub mod processes;
pub mod requests;
pub mod topologies;
pub mod type_constructors;
