//! The variables that make the loader take weft's library for MPICH's.

use std::env;
use std::ffi::{OsStr, OsString};
use std::path::{Path, PathBuf};

/// Only preloading beats a program's rpath.
///
/// MPICH's and Intel's wrappers link the Fortran or C++ library to programs that never call it. Those
/// import MPICH's private symbols and would not load, so empty ones of the same names go first.
const PRELOADED: [&str; 5] = [
    "libmpi.so.12",
    "empty/libmpifort.so.12",
    "empty/libmpichfort.so.12",
    "empty/libmpicxx.so.12",
    "empty/libmpichcxx.so.12",
];

/// The loader splits or expands its variables at these, and has no way to quote them.
const UNQUOTABLE: [char; 4] = [' ', ':', ';', '$'];

/// The `lib/mpich` of an installed weft.
pub(crate) struct Swap {
    folder: PathBuf,
}

impl Swap {
    /// That of the running command. The loader passes over a preload that it cannot find, and the
    /// program would then run on its own MPI, so anything amiss is an error here.
    pub fn locate() -> Result<Self, String> {
        let command = env::current_exe().map_err(|cause| format!("weft has no path: {cause}"))?;
        let folder = command.ancestors().nth(2).unwrap_or(Path::new("/")).join("lib/mpich");
        if let Some(missing) = PRELOADED.iter().map(|it| folder.join(it)).find(|it| !it.is_file()) {
            return Err(format!(
                "--abi mpich needs {}, which is missing; `make install` builds the C libraries, \
                 and `cargo install` does not",
                missing.display()
            ));
        }
        match folder.to_string_lossy().chars().find(|it| UNQUOTABLE.contains(it)) {
            Some(character) => Err(format!(
                "--abi mpich cannot preload from {folder:?}, since LD_PRELOAD and LD_LIBRARY_PATH \
                 cannot quote its {character:?}; move weft to a path without one"
            )),
            None => Ok(Self { folder }),
        }
    }

    /// The user's preloads stay first, so that a profiling library sees the calls before weft does.
    pub fn preload(&self, users: Option<OsString>) -> (&'static str, OsString) {
        let ours = PRELOADED.map(|name| self.folder.join(name).into());
        ("LD_PRELOAD", path_list(users.into_iter().chain(ours)))
    }

    /// It serves the names that differ from the preloaded library's: Debian's, and that for `dlopen`.
    pub fn library_path(&self, users: Option<OsString>) -> (&'static str, OsString) {
        ("LD_LIBRARY_PATH", path_list([self.folder.clone().into()].into_iter().chain(users)))
    }
}

/// An empty part would stand for the working directory.
fn path_list(parts: impl Iterator<Item = OsString>) -> OsString {
    Vec::from_iter(parts.filter(|part| !part.is_empty())).join(OsStr::new(":"))
}
