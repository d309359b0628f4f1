//! Runs programs that were built for another MPI on weft's libraries, and refuses those that weft cannot
//! serve.

mod linkage;
mod obstacle;
mod swap;

pub(crate) use self::swap::{Swap, lone_rank_guards};

/// Which MPI the programs get, if the user names one.
#[derive(Clone, Copy, Debug, PartialEq, Eq, serde::Serialize, serde::Deserialize)]
pub enum Abi {
    /// weft's, preloaded in the binary interface of MPICH and Intel MPI.
    Mpich,
    /// weft's, preloaded in the binary interface of Open MPI 4 and 5.
    OpenMpi,
    /// weft's, preloaded in the standard binary interface of MPI 5.
    Standard,
    /// The MPI that the programs were built with.
    Own,
}

impl Abi {
    const OF_WEFT: [Self; 3] = [Self::Mpich, Self::OpenMpi, Self::Standard];

    fn option(self) -> &'static str {
        match self {
            Self::Mpich => "--abi mpich",
            Self::OpenMpi => "--abi openmpi",
            Self::Standard => "--abi standard",
            Self::Own => "--abi own",
        }
    }

    /// The ABI of the library that programs ask for as `name`, if weft has it.
    fn of_library(name: &str) -> Option<Self> {
        let is_of = |abi: &Self| match abi {
            Self::Mpich => name.starts_with("libmpi") && name.ends_with(".so.12"),
            Self::OpenMpi => name.starts_with("libmpi") && name.ends_with(".so.40"),
            _ => name == "libmpi_abi.so.1",
        };
        Self::OF_WEFT.into_iter().find(is_of)
    }
}
