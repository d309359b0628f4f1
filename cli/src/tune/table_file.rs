//! The table's file. It appears whole or not at all.

use std::fs::{self, Permissions};
use std::io::{self, Write};
use std::os::unix::fs::PermissionsExt;
use std::path::{self, Path, PathBuf};

use tempfile::NamedTempFile;
use weft_comm::select::tuning::{Shape, TunedRule, Tuning};

pub struct TableFile {
    path: PathBuf,
    may_replace: bool,
}

impl TableFile {
    /// Fails now, and not after the measuring, if the file cannot be written. It leaves no file behind.
    pub fn check(path: &Path, may_replace: bool) -> Result<Self, String> {
        // A link is followed, so that the table that it names is the one replaced.
        let whole = fs::canonicalize(path).or_else(|_| path::absolute(path));
        let file = Self { path: whole.unwrap_or_else(|_| path.into()), may_replace };
        let is_folder = path.as_os_str().as_encoded_bytes().ends_with(b"/");
        match fs::symlink_metadata(&file.path).ok() {
            found if is_folder || found.as_ref().is_some_and(|it| !it.is_file()) => {
                Err(format!("{} is not a plain file: name one", path.display()))
            }
            Some(_) if !may_replace => {
                Err(format!("{} exists: name another file, or pass --force", path.display()))
            }
            _ => file.temporary().map(drop).map_err(|cause| file.error(&cause)).map(|()| file),
        }
    }

    /// Returns the file's whole path.
    pub fn write(&self, text: &str) -> Result<&Path, String> {
        let write = || {
            let mut file = self.temporary()?;
            file.write_all(text.as_bytes())?;
            file.as_file().sync_all()?;
            match self.may_replace {
                true => file.persist(&self.path)?,
                false => file.persist_noclobber(&self.path)?,
            };
            Ok(&*self.path)
        };
        write().map_err(|cause| self.error(&cause))
    }

    fn temporary(&self) -> io::Result<NamedTempFile> {
        let folder = self.path.parent().unwrap_or(Path::new("."));
        let permissions = Permissions::from_mode(0o666);
        tempfile::Builder::new()
            .prefix(".weft-tuning-")
            .permissions(permissions)
            .tempfile_in(folder)
    }

    fn error(&self, cause: &io::Error) -> String {
        let (path, host, cause) = (self.path.display(), weft::host_name(), cause.kind());
        format!("cannot write {path} on {host}: {cause}; name another file")
    }
}

/// The table of `rules`, each under the races that it rests on. `scope` is the job in words.
pub fn text(scope: &str, shape: Shape, rules: &[(TunedRule, Vec<String>)]) -> String {
    let mut text = format!(
        "# Collective algorithms for WEFT_TUNING, measured by weft {} with {scope}.\n\
         # A communicator uses the rules under the first `shape` that it has. A rule is a collective, a\n\
         # range of sizes and an algorithm. Where no rule holds, the defaults do; `weft info` lists them.\n\
         version {}\n\n{}\n",
        env!("CARGO_PKG_VERSION"),
        Tuning::VERSION,
        shape.and_alike()
    );
    for (rule, races) in rules {
        text.push('\n');
        text.extend(races.iter().map(|race| format!("# {race}\n")));
        text.push_str(&format!("{rule}\n"));
    }
    text
}
