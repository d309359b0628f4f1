//! The kinds of value that a setting can hold.

use std::path::{self, Path, PathBuf};
use std::sync::{Arc, OnceLock};
use std::time::Duration;

use bytesize::ByteSize;

use crate::TextFile;

pub(crate) trait Value: Sized {
    /// Reads trimmed, lower-case text.
    fn parse(text: &str) -> Option<Self>;

    /// Reads trimmed text in any case. A type for which case matters overrides this.
    fn read(text: &str) -> Option<Self> {
        Self::parse(&text.to_ascii_lowercase())
    }

    /// Describes the accepted values, in words that finish the sentence "use ...".
    fn accepted() -> String;
}

impl Value for bool {
    fn parse(text: &str) -> Option<Self> {
        match text {
            "on" | "1" | "yes" | "y" | "true" => Some(true),
            "off" | "0" | "no" | "n" | "false" => Some(false),
            _ => None,
        }
    }

    fn accepted() -> String {
        "on or off".into()
    }
}

impl Value for u64 {
    fn parse(text: &str) -> Option<Self> {
        text.parse().ok()
    }

    fn accepted() -> String {
        "a whole number".into()
    }
}

impl Value for ByteSize {
    fn parse(text: &str) -> Option<Self> {
        // In HPC, 4K and 4KB mean 4096 bytes.
        let bare = text.trim_end_matches('b');
        let binary = if bare.ends_with(['k', 'm', 'g']) { &format!("{bare}ib") } else { text };
        binary.parse().ok()
    }

    fn accepted() -> String {
        "a size such as 512, 8KiB or 64MiB".into()
    }
}

/// A device's name, whose case matters.
impl Value for String {
    fn parse(text: &str) -> Option<Self> {
        Some(text.into())
    }

    fn read(text: &str) -> Option<Self> {
        Self::parse(text)
    }

    fn accepted() -> String {
        "a name such as mlx5_0 or eth0".into()
    }
}

/// A PCI address, in the kernel's form. `nvidia-smi` writes the domain with eight digits, and `lspci` leaves it out.
#[derive(Clone, Debug, PartialEq, Eq)]
pub struct PciAddress(pub String);

impl Value for PciAddress {
    fn parse(text: &str) -> Option<Self> {
        let numbers = text.split([':', '.']).map(|it| u32::from_str_radix(it, 16).ok());
        let (domain, [bus, device, function]) = match numbers.collect::<Option<Vec<_>>>()?[..] {
            [bus, device, function] => (0, [bus, device, function]),
            [domain, bus, device, function] => (domain, [bus, device, function]),
            _ => return None,
        };
        Some(Self(format!("{domain:04x}:{bus:02x}:{device:02x}.{function:x}")))
    }

    fn accepted() -> String {
        "a PCI address such as 0000:3b:00.0".into()
    }
}

impl Value for PathBuf {
    fn parse(text: &str) -> Option<Self> {
        Some(text.into())
    }

    fn read(text: &str) -> Option<Self> {
        Self::parse(text)
    }

    fn accepted() -> String {
        "a path".into()
    }
}

/// A duration. `None` means unlimited.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub struct Period(pub Option<Duration>);

impl Value for Period {
    fn parse(text: &str) -> Option<Self> {
        if text == "unlimited" {
            return Some(Self(None));
        }
        let seconds = text.trim_end_matches('s').trim_end().parse().ok();
        seconds
            .filter(|it| (0.0..=1e9).contains(it))
            .map(|it| Self(Some(Duration::from_secs_f64(it))))
    }

    fn accepted() -> String {
        "a number of seconds, or unlimited".into()
    }
}

/// The most of something, from 1 up. `None` means unlimited.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub struct Limit(pub Option<usize>);

impl Value for Limit {
    fn parse(text: &str) -> Option<Self> {
        if text == "unlimited" {
            return Some(Self(None));
        }
        text.parse().ok().filter(|&it| it > 0).map(|it| Self(Some(it)))
    }

    fn accepted() -> String {
        "a number from 1 up, or unlimited".into()
    }
}

/// How many of something. `None` leaves that to weft.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub struct Count(pub Option<usize>);

impl Value for Count {
    fn parse(text: &str) -> Option<Self> {
        if text == "auto" { Some(Self(None)) } else { text.parse().ok().map(Some).map(Self) }
    }

    fn accepted() -> String {
        "a number, or auto".into()
    }
}

/// A file to write, if any.
#[derive(Clone, Debug, PartialEq, Eq)]
pub struct Output(pub Option<PathBuf>);

impl Value for Output {
    fn parse(text: &str) -> Option<Self> {
        Some(Self((!text.eq_ignore_ascii_case("off")).then(|| text.into())))
    }

    fn read(text: &str) -> Option<Self> {
        Self::parse(text)
    }

    fn accepted() -> String {
        "off or a path".into()
    }
}

/// A text file to read, if any. It is read once, so this value and its clones always give the same text.
#[derive(Clone, Debug, Default, PartialEq, Eq)]
pub struct Input {
    path: Option<PathBuf>,
    file: Arc<OnceLock<Result<TextFile, String>>>,
}

impl Input {
    /// The file's path.
    pub fn path(&self) -> Option<&Path> {
        self.path.as_deref()
    }

    /// The file's text. `kind` is what the user calls such a file.
    pub fn file(&self, kind: &str) -> Result<Option<&TextFile>, String> {
        let read = |path| self.file.get_or_init(|| TextFile::read(kind, path)).as_ref();
        self.path().map(read).transpose().map_err(String::clone)
    }
}

impl Value for Input {
    fn parse(text: &str) -> Option<Self> {
        // Ranks may run in different folders, so messages give the whole path.
        let path = Output::parse(text)?.0.map(|path| path::absolute(&path).unwrap_or(path));
        Some(Self { path, ..Self::default() })
    }

    fn read(text: &str) -> Option<Self> {
        Self::parse(text)
    }

    fn accepted() -> String {
        Output::accepted()
    }
}

/// A program and any arguments.
#[derive(Clone, Debug, PartialEq, Eq)]
pub struct Command(pub Vec<String>);

impl Value for Command {
    fn parse(text: &str) -> Option<Self> {
        shlex::split(text).filter(|words| !words.is_empty()).map(Self)
    }

    fn read(text: &str) -> Option<Self> {
        Self::parse(text)
    }

    fn accepted() -> String {
        "a command, quoted as for a shell".into()
    }
}

/// A list of `name=value` pairs.
pub type Assignments = Vec<(String, String)>;

impl Value for Assignments {
    fn parse(text: &str) -> Option<Self> {
        let assignment = |text: &str| {
            text.split_once(['=', ':']).map(|(name, word)| (name.trim().into(), word.trim().into()))
        };
        text.split(',').filter(|text| !text.trim().is_empty()).map(assignment).collect()
    }

    fn accepted() -> String {
        "a list such as bcast=binomial,allgather=ring".into()
    }
}

/// `None` leaves the choice to weft.
impl<T: Value> Value for Option<T> {
    fn parse(text: &str) -> Option<Self> {
        Self::read(text)
    }

    fn read(text: &str) -> Option<Self> {
        if text.eq_ignore_ascii_case("auto") { Some(None) } else { T::read(text).map(Some) }
    }

    fn accepted() -> String {
        format!("auto or {}", T::accepted())
    }
}

/// Declares an enum whose variants a user names by the given words.
macro_rules! choice {
    ($(#[$doc:meta])* $name:ident { $($(#[$variant_doc:meta])* $variant:ident = $word:literal,)* }) => {
        $(#[$doc])*
        #[derive(Clone, Copy, Debug, PartialEq, Eq)]
        pub enum $name {
            $($(#[$variant_doc])* $variant,)*
        }

        impl std::fmt::Display for $name {
            fn fmt(&self, f: &mut std::fmt::Formatter<'_>) -> std::fmt::Result {
                f.write_str(match self {
                    $(Self::$variant => $word,)*
                })
            }
        }

        impl Value for $name {
            fn parse(text: &str) -> Option<Self> {
                match text {
                    $($word => Some(Self::$variant),)*
                    _ => None,
                }
            }

            fn accepted() -> String {
                format!("one of {}", [$($word),*].join(", "))
            }
        }
    };
}
pub(crate) use choice;
