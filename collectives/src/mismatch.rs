//! The errors of ranks that disagree about a collective's data.

use weft_core::{Class, Completion, Error, Result, Status, error};

const REMEDY: &str = "pass matching counts and types on all ranks";

/// The error for a failed receive that expected `expected_bytes`. A message of another element type stays in
/// the queue unreceived, so `refused` probes for it to learn its sender and length.
pub fn mismatch(
    Completion { status, error }: Completion,
    expected_bytes: usize,
    refused: impl FnOnce() -> Result<Option<Status>>,
) -> Error {
    match error {
        None => wrong_length(status, expected_bytes),
        Some(error) if error.class() == Class::Truncate && status != Status::EMPTY => {
            let source = status.source;
            error!(
                Truncate,
                "rank {source} sent more than the {expected_bytes} bytes that were due: {REMEDY}"
            )
        }
        Some(error) if error.class() == Class::Type => match refused() {
            Ok(Some(status)) if status.length.bytes() != expected_bytes => {
                wrong_length(status, expected_bytes)
            }
            Ok(Some(Status { source, .. })) => {
                error!(Type, "rank {source} sent elements of another type: {REMEDY}")
            }
            Ok(None) => error,
            Err(aborted) => aborted,
        },
        Some(error) => error,
    }
}

fn wrong_length(Status { source, length, .. }: Status, expected_bytes: usize) -> Error {
    let bytes = length.bytes();
    let class = if bytes > expected_bytes { Class::Truncate } else { Class::Count };
    Error::new(
        class,
        format_args!("rank {source} sent {bytes} bytes where {expected_bytes} were due: {REMEDY}"),
    )
}
