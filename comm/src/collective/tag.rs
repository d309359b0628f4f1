//! The tags that keep a communicator's collectives apart.
//!
//! A tag has three fields: the call's form, its operation, and the low bits of its serial number.
//! So a persistent call, which keeps its tag for good, never matches a later call of another form
//! when the numbers wrap. And ranks that call different operations by mistake do not take each
//! other's data.

use weft_collectives::Kind;
use weft_core::{SERIAL_BITS, Tag};

const KIND_BITS: u32 = 4;

/// How a collective operation is called.
#[derive(Clone, Copy, PartialEq, Eq, serde::Serialize, serde::Deserialize)]
pub enum Form {
    /// As `MPI_Bcast`.
    Blocking,
    /// As `MPI_Ibcast`.
    Nonblocking,
    /// As `MPI_Bcast_init`.
    Persistent,
    /// By weft itself, as a step in making a communicator.
    Constructing,
}

#[inline(always)]
pub fn tag(form: Form, kind: Kind, serial: u64) -> Tag {
    ((form as Tag) << KIND_BITS | kind as Tag) << SERIAL_BITS | (serial % (1 << SERIAL_BITS)) as Tag
}

/// What a message with `tag` is part of, as in "a nonblocking broadcast".
pub fn in_words(tag: Tag) -> String {
    let (form, kind) = (tag >> (SERIAL_BITS + KIND_BITS), (tag >> SERIAL_BITS) % (1 << KIND_BITS));
    match (
        ["blocking", "nonblocking", "persistent"].get(form as usize),
        Kind::NAMES.get(kind as usize),
    ) {
        (Some(form), Some(kind)) => format!("a {form} {kind}"),
        _ => "a collective call".into(),
    }
}
