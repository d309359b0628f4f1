//! Why a program cannot run as it is asked to, in words for the user.

use std::path::Path;

use super::Abi;
use super::linkage::{Linkage, Reference};

/// The libraries of the C++ bindings, which weft has only so that programs load.
const CXX_LIBRARIES: [&str; 3] = ["libmpicxx.so.12", "libmpichcxx.so.12", "libmpi_cxx.so.40"];

/// The members, constant members and virtual tables of the namespace `MPI`.
const CXX_SYMBOLS: [&str; 3] = ["_ZN3MPI", "_ZNK3MPI", "_ZTVN3MPI"];

/// The refusal for a program that needs libraries which this weft lacks, for the reason `why`.
///
/// A program of the standard ABI is not refused, since it may have been built with an installed weft and
/// find that.
pub(super) fn no_libraries(linkage: &Linkage, why: &str) -> Option<String> {
    let is_foreign = |name: &&String| Abi::of_library(name).is_some_and(|it| it != Abi::Standard);
    let library = linkage.libraries.iter().find(is_foreign)?;
    Some(format!(
        "it is linked to {library}, and to take that one's place weft {why}; or pass --abi own to \
         keep the program on its own MPI"
    ))
}

pub(super) fn other_abi(linkage: &Linkage, abi: Abi) -> Option<String> {
    linkage.libraries.iter().find_map(|library| {
        let other = Abi::of_library(library).filter(|&it| it != abi)?;
        Some(format!(
            "it is built for another ABI ({library}); use {}, or leave the option out",
            other.option()
        ))
    })
}

pub(super) fn may_call_cxx(linkage: &Linkage) -> bool {
    linkage.libraries.iter().any(|it| CXX_LIBRARIES.contains(&it.as_str()))
}

/// The refusal for a program that calls the C++ bindings. `linkage` was traced with weft's libraries in
/// place.
pub(super) fn calls_cxx(linkage: &Linkage) -> Option<String> {
    let is_cxx = |it: &&Reference| CXX_SYMBOLS.iter().any(|start| it.symbol.starts_with(start));
    let Reference { symbol, file } = linkage.unresolved.iter().find(is_cxx)?;
    Some(format!(
        "{} needs {symbol}, and weft has no C++ bindings, which MPI 3.0 removed; call MPI's C \
         functions instead, or pass --abi own to keep the program on its own MPI",
        Path::new(file).file_name()?.display()
    ))
}
