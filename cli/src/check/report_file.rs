//! The report's file. It is always a new one, and is rewritten as the check goes on.

use std::fs::File;
use std::io::{self, ErrorKind};
use std::os::unix::fs::FileExt;
use std::path::{self, Path, PathBuf};

pub struct ReportFile {
    pub path: PathBuf,
    file: File,
}

impl ReportFile {
    /// Creates the file that the user has `chosen`, or else the first default name that is free.
    pub fn create(chosen: Option<&Path>) -> Result<Self, String> {
        let mut path = chosen.unwrap_or(Path::new("weft-network.txt")).to_owned();
        let mut number = 1;
        loop {
            match File::create_new(&path) {
                Ok(file) => return Ok(Self { path: path::absolute(&path).unwrap_or(path), file }),
                Err(cause) if cause.kind() == ErrorKind::AlreadyExists && chosen.is_none() => {
                    number += 1;
                    path = format!("weft-network-{number}.txt").into();
                }
                Err(cause) => {
                    return Err(format!(
                        "cannot create {} on {}: {cause}; name a new file with --report",
                        path.display(),
                        weft::host_name()
                    ));
                }
            }
        }
    }

    pub fn replace(&self, text: &str) -> io::Result<()> {
        self.file.write_all_at(text.as_bytes(), 0)?;
        self.file.set_len(text.len() as u64)
    }
}
