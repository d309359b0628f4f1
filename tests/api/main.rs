//! The Rust API, as its users call it.

mod buffer_checks;
mod collective_errors;
mod collectives;
mod communicators;
mod data;
mod dropped_requests;
mod failed_epochs;
mod file_errors;
mod files;
mod futures;
mod info;
mod numerics;
mod point_to_point;
mod racing_accesses;
mod sessions;
mod windows;
