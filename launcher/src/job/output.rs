//! Where a job's output goes, and how its lines are marked.

use std::ffi::OsStr;
use std::os::unix::ffi::OsStrExt;

use serde::{Deserialize, Serialize};
use weft_topology::Ranges;

/// What becomes of the ranks' standard output and standard error.
#[derive(Clone, Debug, Default, Serialize, Deserialize)]
pub struct Output {
    /// The only ranks whose output is kept.
    pub writers: Option<Ranges>,
    /// What starts each line.
    pub tag: Option<Pattern>,
    /// The files for standard output and for standard error. Ranks may share one.
    pub files: [Option<Pattern>; 2],
    /// Whether the files' folders are made if they are missing.
    pub makes_folders: bool,
    /// Whether what goes to a file also goes to the launcher's own stream. Ranks must then share no file.
    pub is_copied: bool,
    /// Whether each rank's standard error is its standard output.
    pub is_merged: bool,
}

/// Text with fields that depend on the rank: a line's tag, or a file's name.
#[derive(Clone, Debug, Default, Serialize, Deserialize)]
pub struct Pattern(pub(crate) Vec<Piece>);

#[derive(Clone, Debug, Serialize, Deserialize)]
pub(crate) enum Piece {
    Text(Vec<u8>),
    Field(Field),
}

/// What a [`Pattern`] can hold besides text.
#[derive(Clone, Copy, Debug, Serialize, Deserialize)]
pub enum Field {
    /// The rank.
    Rank,
    /// The rank, with zeros to make it as wide as the job's size.
    PaddedRank,
    /// The name of the rank's host.
    Host,
    /// That host's number, in the order of the hosts' first ranks.
    HostIndex,
    /// The rank's process id. A file's name cannot hold it.
    Pid,
    /// Whole seconds since the job's start.
    Seconds,
    /// The local time, as in `Fri Jan  1 09:30:00 2027`.
    Date,
    /// The local time, as in `2027-01-01 09:30:00`.
    NumericDate,
    /// `stdout` or `stderr`.
    Stream,
}

impl Pattern {
    /// Adds text, in which no character is special.
    #[must_use]
    pub fn text(mut self, text: impl AsRef<OsStr>) -> Self {
        self.0.push(Piece::Text(text.as_ref().as_bytes().into()));
        self
    }

    /// Adds another pattern, if there is one.
    #[must_use]
    pub fn and(mut self, more: Option<Self>) -> Self {
        self.0.extend(more.into_iter().flat_map(|it| it.0));
        self
    }

    /// Adds a field.
    #[must_use]
    pub fn field(mut self, field: Field) -> Self {
        self.0.push(Piece::Field(field));
        self
    }
}
