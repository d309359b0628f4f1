//! The errors of ranks that disagree about a collective's data.

use weft_core::{Class, Completion, Error, Rank, Result, Status, error};

const REMEDY: &str = "pass matching counts and types on all ranks";

/// The error for a failed receive that expected `expected_bytes`. A message of another element type stays in
/// the queue unreceived, so `refused` probes for it to learn its sender and length.
pub fn mismatch(
    Completion { status, error }: Completion,
    expected_bytes: usize,
    refused: impl FnOnce() -> Result<Option<Status>>,
) -> Error {
    match error {
        None => disagreement(status.source, status.length.bytes(), expected_bytes),
        Some(error) if error.class() == Class::Truncate && status != Status::EMPTY => {
            let source = status.source;
            error!(
                Truncate,
                "rank {source} sent more than the {expected_bytes} bytes that were due: {REMEDY}"
            )
        }
        Some(error) if error.class() == Class::Type => match refused() {
            Ok(Some(status)) => disagreement(status.source, status.length.bytes(), expected_bytes),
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
    let class = if bytes > expected_bytes { Class::Truncate } else { Class::Count };
    Error::new(
        class,
        format_args!("rank {source} sent {bytes} bytes where {expected_bytes} were due: {REMEDY}"),
    )
}
