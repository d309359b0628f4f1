//! The variables that make the loader take weft's library for another MPI's.

use std::env;
use std::ffi::{OsStr, OsString};
use std::path::{Path, PathBuf};

use super::Abi;

/// Only preloading beats a program's rpath.
///
/// MPICH's and Intel's wrappers link the Fortran or C++ library to programs that never call it. Those
/// import MPICH's private symbols and would not load, so empty ones of the same names go first.
const PRELOADED_FOR_MPICH: &[&str] = &[
    "libmpi.so.12",
    "empty/libmpifort.so.12",
    "empty/libmpichfort.so.12",
    "empty/libmpicxx.so.12",
    "empty/libmpichcxx.so.12",
];

/// The loader splits or expands its variables at these, and has no way to quote them.
const UNQUOTABLE: [char; 4] = [' ', ':', ';', '$'];

/// The libraries of an installed weft for one ABI.
pub(crate) struct Swap {
    pub abi: Abi,
    preloaded: &'static [&'static str],
    folder: PathBuf,
}

impl Swap {
    /// That of the running command. The loader passes over a preload that it cannot find, and the
    /// program would then run on its own MPI, so anything amiss is an error here.
    pub fn locate(abi: Abi) -> Result<Self, String> {
        let command = env::current_exe().map_err(|cause| format!("weft has no path: {cause}"))?;
        let (folder, preloaded) = match abi {
            Abi::Mpich => ("lib/mpich", PRELOADED_FOR_MPICH),
            Abi::Standard => ("lib", abi.libraries()),
        };
        let (folder, option) =
            (command.ancestors().nth(2).unwrap_or(Path::new("/")).join(folder), abi.option());
        if let Some(missing) = preloaded.iter().map(|it| folder.join(it)).find(|it| !it.is_file()) {
            return Err(format!(
                "{option} needs {}, which is missing; `make install` builds the C libraries, \
                 and `cargo install` does not",
                missing.display()
            ));
        }
        match folder.to_string_lossy().chars().find(|it| UNQUOTABLE.contains(it)) {
            Some(character) => Err(format!(
                "{option} cannot preload from {folder:?}, since LD_PRELOAD and LD_LIBRARY_PATH \
                 cannot quote its {character:?}; move weft to a path without one"
            )),
            None => Ok(Self { abi, preloaded, folder }),
        }
    }

    /// The user's preloads stay first, so that a profiling library sees the calls before weft does.
    pub fn preload(&self, users: Option<OsString>) -> (&'static str, OsString) {
        let ours = self.preloaded.iter().map(|name| self.folder.join(name).into());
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
