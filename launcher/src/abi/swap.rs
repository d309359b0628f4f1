//! The variables that make the loader take weft's library for another MPI's.

use std::ffi::{OsStr, OsString};
use std::path::{Path, PathBuf};
use std::{env, fs};

use weft_settings::Settings;

use super::linkage::Linkage;
use super::{Abi, obstacle};
use crate::spawn::weft_command;

/// The two builds of `launcher/auditor`. Only the first gives programs weft's libraries.
const SWAP_AUDITOR: &str = "lib/weft/libweft_swap.so";
const OWN_AUDITOR: &str = "lib/weft/libweft_own.so";
const SUPPRESSIONS: &str = "lib/weft/valgrind.supp";

/// The loader passes over an auditor with a longer path, and says nothing.
const LONGEST_AUDITOR_BYTES: usize = 254;

/// Open MPI fails in `MPI_Init` if it lacks a component that it is asked for, and prints the name.
const NO_OPEN_MPI: &str = "none: Open MPI cannot see weft's launcher and would run each rank as a job of one; \
    rebuild the program with weft's mpicc or set WEFT_TASK_FARM=on";

/// A change to a rank's environment. `None` removes the variable.
pub(crate) type Change = (&'static str, Option<OsString>);

/// Looks up the value that the user has given a program for a variable.
pub(crate) type Given<'a> = &'a dyn Fn(&str) -> Option<OsString>;

/// How this host gives programs their MPI.
pub(crate) enum Swap {
    /// The loader asks an auditor of the weft at `prefix` about each library.
    Audited { prefix: PathBuf, keeps_own: bool },
    /// The libraries of one ABI come before the program's. Only preloading beats an rpath.
    Preloaded { abi: Abi, folder: PathBuf, libraries: Vec<PathBuf> },
    /// This weft has no auditor that the loader would take. `why` follows the word "weft".
    Unavailable { why: String, keeps_own: bool },
}

impl Swap {
    /// Finds weft's libraries. Anything amiss with a named ABI is an error, since the loader skips a preload
    /// that it cannot find, and the program would then run on its own MPI.
    pub fn locate(abi: Option<Abi>) -> Result<Self, String> {
        let command = weft_command();
        let command = command.is_absolute().then(|| command.canonicalize().ok()).flatten();
        let prefix = command.as_deref().and_then(|it| it.ancestors().nth(2));
        let prefix = prefix.unwrap_or(Path::new("/"));
        let (abi, main) = match abi {
            Some(abi @ Abi::Mpich) => (abi, "lib/mpich/libmpi.so.12"),
            Some(abi @ Abi::OpenMpi) => (abi, "lib/openmpi/libmpi.so.40"),
            Some(abi @ Abi::Standard) => (abi, "lib/libmpi_abi.so.1"),
            None | Some(Abi::Own) => return Ok(Self::audited(prefix, abi.is_some())),
        };
        let main = prefix.join(main);
        check(&main, " :;$").map_err(|why| format!("{} {why}", abi.option()))?;
        let folder = main.parent().expect("it has a folder").to_owned();
        // `lib` may hold other people's libraries too.
        let others = (abi != Abi::Standard).then(|| fs::read_dir(&folder).ok()).flatten();
        let others = others.into_iter().flatten().flatten();
        let others = others.filter(|it| it.file_type().is_ok_and(|it| it.is_file()));
        let mut libraries = Vec::from_iter(others.map(|it| it.path()).filter(|it| *it != main));
        libraries.retain(|it| Abi::of_library(&file_name(it)).is_some());
        libraries.sort();
        libraries.insert(0, main);
        Ok(Self::Preloaded { abi, folder, libraries })
    }

    fn audited(prefix: &Path, keeps_own: bool) -> Self {
        let auditor = prefix.join(SWAP_AUDITOR);
        let why = check(&auditor, ":").err().or_else(|| {
            (auditor.as_os_str().len() > LONGEST_AUDITOR_BYTES).then(|| {
                format!(
                    "needs {auditor:?}, which is too long for LD_AUDIT; move weft to a shorter path"
                )
            })
        });
        match why {
            Some(why) => Self::Unavailable { why, keeps_own },
            None => Self::Audited { prefix: prefix.into(), keeps_own },
        }
    }

    /// The changes to a rank's environment. The user's own entries stay first, so that a profiling library
    /// sees the calls before weft does.
    pub fn variables(&self, given: Given<'_>) -> Vec<Change> {
        let (ours, users) = auditors(given);
        let audit = |ours| ("LD_AUDIT", list(users.iter().cloned().chain(ours), ":"));
        match self {
            Self::Audited { prefix, keeps_own } => {
                // What a job on its own MPI spawns, or launches, stays on it.
                let keeps_own = *keeps_own || ours.iter().any(|it| it.ends_with(OWN_AUDITOR));
                let auditor = prefix.join(if keeps_own { OWN_AUDITOR } else { SWAP_AUDITOR });
                let suppressions = suppressions(prefix, given("VALGRIND_OPTS"));
                [audit(Some(auditor.into()))].into_iter().chain(suppressions).collect()
            }
            Self::Preloaded { folder, libraries, .. } => {
                let preloads =
                    given("LD_PRELOAD").into_iter().chain(libraries.iter().map(Into::into));
                // The folder serves the libraries' other names: Debian's, and the one for `dlopen`.
                let folders = [folder.into()].into_iter().chain(given("LD_LIBRARY_PATH"));
                vec![
                    audit(None),
                    ("LD_PRELOAD", list(preloads, ":")),
                    ("LD_LIBRARY_PATH", list(folders, ":")),
                ]
            }
            Self::Unavailable { keeps_own: true, .. } => vec![audit(None)],
            Self::Unavailable { keeps_own: false, .. } => Vec::new(),
        }
    }

    /// Why `program` cannot run in `directory`, as far as its file tells.
    pub fn obstacle(&self, program: &Path, directory: &Path, given: Given<'_>) -> Option<String> {
        let listed = Linkage::listed_by(program);
        let obstacle = match self {
            Self::Audited { keeps_own: false, .. } => None,
            Self::Preloaded { abi, .. } => obstacle::other_abi(&listed, *abi),
            // A module, or the launcher of a spawning job, may have brought an auditor.
            Self::Unavailable { why, keeps_own: false } if auditors(given).0.is_empty() => {
                return obstacle::no_libraries(&listed, why);
            }
            _ => return None,
        };
        obstacle.or_else(|| {
            // The user's preloads are left out: a profiler may wrap calls that are never made.
            let given = |name: &str| given(name).filter(|_| name != "LD_PRELOAD");
            let users = ["LD_PRELOAD", "LD_LIBRARY_PATH"].map(|name| (name, given(name)));
            let variables = users.into_iter().chain(self.variables(&given));
            let traced = || Linkage::traced(program, directory, variables);
            obstacle::calls_cxx(&obstacle::may_call_cxx(&listed).then(traced)?)
        })
    }
}

/// The variables by which an MPI that cannot see the launcher fails, in a job of `size` ranks.
///
/// The auditor reads the first, and names the library. The second reaches an Open MPI that the auditor does
/// not see, such as one that is linked statically.
pub(crate) fn lone_rank_guards(size: u32, given: Given<'_>) -> Vec<Change> {
    let farm = given("WEFT_TASK_FARM").map(|value| ("WEFT_TASK_FARM".into(), value));
    let is_farm = Settings::from_vars(farm).is_ok_and(|(settings, _)| settings.task_farm);
    let has_peers = size > 1 && !is_farm;
    let users = given("OMPI_MCA_op").filter(|it| it != NO_OPEN_MPI);
    vec![
        ("_WEFT_HAS_PEERS", has_peers.then(|| "1".into())),
        ("OMPI_MCA_op", has_peers.then(|| NO_OPEN_MPI.into()).or(users)),
    ]
}

/// Why the loader could not be given `file` in a variable that it splits or expands at `unquotable`.
fn check(file: &Path, unquotable: &str) -> Result<(), String> {
    if !file.is_file() {
        return Err(format!(
            "needs {}, which is missing; `make install` builds the C libraries, and `cargo install` \
             does not",
            file.display()
        ));
    }
    file.to_string_lossy().chars().find(|&it| unquotable.contains(it)).map_or(Ok(()), |character| {
        Err(format!(
            "needs {file:?}, and the loader's variables cannot quote its {character:?}; move weft \
             to a path without one"
        ))
    })
}

/// The auditors in `LD_AUDIT`: those of any weft, and the user's own.
fn auditors(given: Given<'_>) -> (Vec<PathBuf>, Vec<OsString>) {
    let all = given("LD_AUDIT").unwrap_or_default();
    let is_ours = |it: &PathBuf| it.ends_with(SWAP_AUDITOR) || it.ends_with(OWN_AUDITOR);
    let (ours, users): (Vec<_>, Vec<_>) = env::split_paths(&all).partition(is_ours);
    (ours, users.into_iter().map(Into::into).collect())
}

/// Keeps valgrind from reporting the loader's work for the auditor. valgrind splits its variable at white
/// space, so a path with a space needs another option.
fn suppressions(prefix: &Path, users: Option<OsString>) -> Option<Change> {
    let mut option = OsString::from("--suppressions=");
    option.push(prefix.join(SUPPRESSIONS));
    let has_space = option.as_encoded_bytes().iter().any(u8::is_ascii_whitespace);
    let option = if has_space { "--run-libc-freeres=no".into() } else { option };
    let is_there = users.iter().any(|it| it.to_string_lossy().contains(&*option.to_string_lossy()));
    (!is_there).then(|| ("VALGRIND_OPTS", list([option].into_iter().chain(users), " ")))
}

fn file_name(path: &Path) -> String {
    path.file_name().unwrap_or_default().to_string_lossy().into()
}

/// Joins `parts`. Empty parts are dropped, since in a search path they stand for the working directory.
fn list(parts: impl Iterator<Item = OsString>, separator: &str) -> Option<OsString> {
    let text = Vec::from_iter(parts.filter(|part| !part.is_empty())).join(OsStr::new(separator));
    (!text.is_empty()).then_some(text)
}
