//! The errors of ranks that disagree about a collective's data.

use weft_core::{Class, Completion, Error, Rank, Result, Status, error};

pub const REMEDY: &str = "pass matching counts and types on all ranks";

/// The error for a failed receive that expected `expected_bytes`. A message of another element type stays in
/// the queue unreceived, so `refused` probes for it to learn its sender and length. With `accepts_less`, a shorter
/// message is no mistake.
pub fn mismatch(
    Completion { status, error }: Completion,
    (expected_bytes, accepts_less): (usize, bool),
    refused: impl FnOnce() -> Result<Option<Status>>,
) -> Error {
    match error {
        None => wrong_length(status.source as usize, status.length.bytes(), expected_bytes),
        Some(error) if error.class() == Class::Truncate && status != Status::EMPTY => {
            too_long(status.source as usize, expected_bytes)
        }
        Some(error) if error.class() == Class::Type => match refused() {
            Ok(Some(Status { source, length, .. })) => {
                let due =
                    if accepts_less { expected_bytes.min(length.bytes()) } else { expected_bytes };
                disagreement(source, length.bytes(), due)
            }
            Ok(None) => error,
            Err(aborted) => aborted,
        },
        Some(error) => error,
    }
}

/// The error for `bytes` from `source` that are not what was expected: in their length, or else in their type.
#[cold]
pub fn disagreement(source: Rank, bytes: usize, expected_bytes: usize) -> Error {
    if bytes == expected_bytes {
        return error!(Type, "rank {source} sent elements of another type: {REMEDY}");
    }
    wrong_length(source as usize, bytes, expected_bytes)
}

pub fn too_long(source: usize, expected_bytes: usize) -> Error {
    error!(
        Truncate,
        "rank {source} sent more than the {expected_bytes} bytes that were due: {REMEDY}"
    )
}

pub fn wrong_length(source: usize, bytes: usize, expected_bytes: usize) -> Error {
    let class = if bytes > expected_bytes { Class::Truncate } else { Class::Count };
    Error::new(
        class,
        format_args!("rank {source} sent {bytes} bytes where {expected_bytes} were due: {REMEDY}"),
    )
}
