//! What a program is linked to, learnt without running it.

use std::fs::File;
use std::path::Path;
use std::process::{Command, Stdio};

use elf::abi::{DT_NEEDED, SHT_DYNAMIC};
use elf::endian::AnyEndian;
use elf::{ElfStream, ParseError};

use super::swap::Change;

/// A program's libraries and unresolved symbols. Both are empty for a script, a static program or a file
/// that cannot be read.
#[derive(Debug, Default)]
pub(super) struct Linkage {
    /// The libraries, by the names under which the program asks for them.
    pub libraries: Vec<String>,
    pub unresolved: Vec<Reference>,
}

/// A file's use of a symbol.
#[derive(Debug)]
pub(super) struct Reference {
    pub symbol: String,
    pub file: String,
}

impl Linkage {
    /// Only the libraries that `program` itself names. It is quick enough for every job.
    pub fn listed_by(program: &Path) -> Self {
        Self { libraries: needed_by(program).unwrap_or_default(), unresolved: Vec::new() }
    }

    /// Only the symbols that the loader cannot find for `program`, in `directory` and under `variables`.
    pub fn traced(
        program: &Path,
        directory: &Path,
        variables: impl Iterator<Item = Change>,
    ) -> Self {
        let trace = program.canonicalize().and_then(|file| {
            // `$ORIGIN` is the folder of the file, but ldd would take that of a link to it.
            let mut ldd = Command::new("ldd");
            ldd.arg("--function-relocs").arg(file).current_dir(directory);
            // To the loader an empty variable is as good as none.
            ldd.envs(variables.map(|(name, value)| (name, value.unwrap_or_default())));
            ldd.env("LC_ALL", "C").stdin(Stdio::null()).output()
        });
        let text = trace.map(|output| [output.stdout, output.stderr].concat()).unwrap_or_default();
        Self::of_trace(&String::from_utf8_lossy(&text))
    }

    fn of_trace(text: &str) -> Self {
        let reference = |line: &str| {
            let (symbol, file) = line.strip_prefix("undefined symbol: ")?.split_once("\t(")?;
            Some(Reference { symbol: symbol.into(), file: file.strip_suffix(')')?.into() })
        };
        Self { libraries: Vec::new(), unresolved: text.lines().filter_map(reference).collect() }
    }
}

fn needed_by(program: &Path) -> Result<Vec<String>, ParseError> {
    let mut elf = ElfStream::<AnyEndian, _>::open_stream(File::open(program)?)?;
    let sections = elf.section_headers();
    let dynamic = sections.iter().find(|section| section.sh_type == SHT_DYNAMIC);
    let Some(&names) = dynamic.and_then(|section| sections.get(section.sh_link as usize)) else {
        return Ok(Vec::new());
    };
    let needed = elf.dynamic()?.into_iter().flatten().filter(|entry| entry.d_tag == DT_NEEDED);
    let offsets: Vec<_> = needed.map(|entry| entry.d_val() as usize).collect();
    let names = elf.section_data_as_strtab(&names)?;
    offsets.into_iter().map(|offset| names.get(offset).map(String::from)).collect()
}
