//! The bodies of MPI's functions. Each module serves the file of the same name in `table/functions/`, and each
//! body's comment lists the functions that it implements.

pub mod abi_queries;
pub mod attributes;
pub mod collectives;
pub mod communicators;
pub mod datatypes;
pub mod environment;
pub mod errors;
pub mod files;
pub mod groups;
pub mod handles;
pub mod info;
pub mod number_types;
pub mod one_sided;
pub mod operations;
pub mod packing;
pub mod partitioned;
pub mod point_to_point;
pub mod processes;
pub mod recovery;
pub mod requests;
pub mod send_buffers;
pub mod sessions;
pub mod statuses;
pub mod tool_events;
pub mod tool_variables;
pub mod tools;
pub mod topologies;
pub mod type_constructors;
pub mod windows;
