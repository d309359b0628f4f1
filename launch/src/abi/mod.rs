//! Programs that were built for another MPI: weft takes its place, and refuses what it cannot serve.

mod linkage;
mod swap;

use std::path::Path;

pub(crate) use self::linkage::Linkage;
use self::linkage::Reference;
pub(crate) use self::swap::Swap;

/// A binary interface in which weft can take another library's place.
#[derive(Clone, Copy, Debug, PartialEq, Eq, serde::Serialize, serde::Deserialize)]
pub enum Abi {
    /// That of MPICH and Intel MPI.
    Mpich,
    /// That of MPI 5.
    Standard,
}

impl Abi {
    fn option(self) -> &'static str {
        match self {
            Self::Mpich => "--abi mpich",
            Self::Standard => "--abi standard",
        }
    }

    /// The names by which programs ask for its library.
    fn libraries(self) -> &'static [&'static str] {
        match self {
            Self::Mpich => &["libmpi.so.12", "libmpich.so.12"],
            Self::Standard => &["libmpi_abi.so.1"],
        }
    }
}

/// How the names of Open MPI's libraries end: from its version 3 on, and in version 2.
const OPEN_MPI_ENDINGS: [&str; 2] = [".so.40", ".so.20"];

/// Why no job of weft's can run a program.
///
/// Open MPI would not see the launcher, and each rank would run as a job of one.
pub(crate) fn obstacle(linkage: &Linkage) -> Option<String> {
    let is_open_mpis = |name: &&String| {
        name.starts_with("libmpi") && OPEN_MPI_ENDINGS.iter().any(|ending| name.ends_with(ending))
    };
    linkage.libraries.iter().find(is_open_mpis).map(|library| {
        format!(
            "it is linked to Open MPI ({library}), whose ABI weft does not have; rebuild it with \
             weft's mpicc, or start it with Open MPI's mpirun"
        )
    })
}

/// Why weft cannot serve a program in `abi`, given its `linkage` after the [`Swap`].
pub(crate) fn obstacle_to_swap(abi: Abi, linkage: &Linkage) -> Option<String> {
    let other = if abi == Abi::Mpich { Abi::Standard } else { Abi::Mpich };
    if let Some(library) =
        linkage.libraries.iter().find(|it| other.libraries().contains(&it.as_str()))
    {
        return Some(format!("it is built for another ABI ({library}); use {}", other.option()));
    }
    let lacks_bindings = |Reference { symbol, file }: &Reference| {
        let (language, file) = (language_of(symbol)?, Path::new(file).file_name()?.display());
        Some(format!(
            "{file} needs MPICH's {language} library for {symbol}, and weft has no {language} \
             bindings; call MPI's C functions instead, or leave out --abi to run it on its own MPI"
        ))
    };
    obstacle(linkage).or_else(|| linkage.unresolved.iter().find_map(lacks_bindings))
}

/// Whose MPI bindings have `symbol`, if not C's.
fn language_of(symbol: &str) -> Option<&'static str> {
    // The members, constant members and virtual tables of the namespace `MPI`.
    const OF_CXX: [&str; 3] = ["_ZN3MPI", "_ZNK3MPI", "_ZTVN3MPI"];
    if symbol.trim_start_matches('_').starts_with("mpi_") {
        Some("Fortran")
    } else {
        OF_CXX.iter().any(|start| symbol.starts_with(start)).then_some("C++")
    }
}
