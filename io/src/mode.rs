//! How a file is opened.

use weft_core::{Result, error};

/// MPI's `amode`: what may be done with a file, and what happens as it is opened and closed.
#[derive(Clone, Copy, Debug, Default)]
pub struct AccessMode {
    /// The file may be read.
    pub reads: bool,
    /// The file may be written.
    pub writes: bool,
    /// The file is created if it does not exist.
    pub creates: bool,
    /// With `creates`, the file must not exist.
    pub is_exclusive: bool,
    /// The file is emptied as it is opened.
    pub truncates: bool,
    /// All file pointers start at the end of the file.
    pub starts_at_end: bool,
    /// Only the shared pointer is used.
    pub is_sequential: bool,
    /// The file is removed as it is closed.
    pub deletes_on_close: bool,
    /// The program promises that nothing else has the file open meanwhile.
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

    /// The mode for the ranks that open the file after rank 0 has created or emptied it.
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
