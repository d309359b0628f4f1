//! How a file is opened.

use weft_core::{Result, error};

/// What may be done with a file, and what happens as it is opened and closed.
#[derive(Clone, Copy, Debug, Default)]
pub struct AccessMode {
    /// It may be read.
    pub reads: bool,
    /// It may be written.
    pub writes: bool,
    /// It is made if it does not exist.
    pub creates: bool,
    /// If it is to be made, it must not exist.
    pub is_exclusive: bool,
    /// It is emptied.
    pub truncates: bool,
    /// All pointers start at its end.
    pub starts_at_end: bool,
    /// Only the shared pointer is used.
    pub is_sequential: bool,
    /// It is removed as it is closed.
    pub deletes_on_close: bool,
    /// The program promises that nothing else has it open meanwhile.
    pub is_unique: bool,
}

impl AccessMode {
    pub(crate) fn check(self) -> Result<()> {
        let advice = if !self.reads && !self.writes {
            "pass just one of MPI_MODE_RDONLY, _WRONLY and _RDWR, and only flags for files"
        } else if !self.writes && (self.creates || self.is_exclusive) {
            "with MPI_MODE_RDONLY, leave out MPI_MODE_CREATE and MPI_MODE_EXCL"
        } else if self.reads && self.writes && self.is_sequential {
            "with MPI_MODE_SEQUENTIAL, pass MPI_MODE_RDONLY or MPI_MODE_WRONLY"
        } else {
            return Ok(());
        };
        Err(error!(Amode, "no file can be opened in this mode: {advice}"))
    }

    /// That of a rank which opens the file after another has.
    pub(crate) fn for_other_ranks(self) -> Self {
        Self { creates: false, truncates: false, ..self }
    }

    pub(crate) fn to_word(self) -> u64 {
        let flags = [
            self.reads,
            self.writes,
            self.creates,
            self.is_exclusive,
            self.truncates,
            self.starts_at_end,
            self.is_sequential,
            self.deletes_on_close,
        ];
        flags.into_iter().fold(0, |word, flag| word << 1 | u64::from(flag))
    }
}
