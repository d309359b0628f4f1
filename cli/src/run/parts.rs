//! Gathers a job's options from the environment, the command line and files of programs.

use std::ffi::{OsStr, OsString};
use std::path::Path;

use clap::error::ErrorKind;
use clap::{CommandFactory, FromArgMatches};
use weft_launcher::TextFile;

use super::Args;
use super::spelling::NormalizedArgs;

const MAX_PROGRAMS_IN_A_FILE: usize = 1 << 14;

/// Other launchers' variables, each with its option. Of two for one option, the later counts.
const VARIABLES: &[(&str, &str)] = &[
    ("MPIEXEC_UNIVERSE_SIZE", "--usize"),
    ("MPIEXEC_TIMEOUT", "--timeout"),
    ("I_MPI_JOB_TIMEOUT", "--timeout"),
    ("OMPI_MCA_orte_default_hostfile", "--default-hostfile"),
    ("PRTE_MCA_prte_default_hostfile", "--default-hostfile"),
    ("OMPI_MCA_plm_rsh_args", "--launcher-exec-args"),
    ("PRTE_MCA_plm_ssh_args", "--launcher-exec-args"),
    ("I_MPI_HYDRA_BRANCH_COUNT", "--branch-count"),
    ("HYDRA_HOST_FILE", "--default-hostfile"),
    ("I_MPI_HYDRA_HOST_FILE", "--default-hostfile"),
    ("HYDRA_BOOTSTRAP", "--launcher"),
    ("HYDRA_LAUNCHER", "--launcher"),
    ("I_MPI_HYDRA_BOOTSTRAP", "--launcher"),
    ("HYDRA_BOOTSTRAP_EXEC", "--launcher-exec"),
    ("HYDRA_LAUNCHER_EXEC", "--launcher-exec"),
    ("I_MPI_HYDRA_BOOTSTRAP_EXEC", "--launcher-exec"),
];

/// Reads the parts of a job. One that has no program holds for all programs.
pub(super) struct Parts {
    grammar: clap::Command,
    name: OsString,
    pub parts: Vec<Args>,
    pub warnings: Vec<String>,
}

impl Parts {
    /// `name` is what the command is called in its help.
    pub fn read(name: &str, words: &[OsString]) -> Result<Self, clap::Error> {
        let mut grammar =
            Args::command().bin_name(name).mut_arg("command", |it| it.required(false));
        grammar.build();
        let mut all = Self { grammar, name: name.into(), parts: Vec::new(), warnings: Vec::new() };
        // A script that joins its parts in a loop leaves a colon at the end.
        let words = match words {
            [parts @ .., last] if last == ":" && !parts.is_empty() => parts,
            _ => words,
        };
        // A lone colon cannot begin a part, so there it is the program's name.
        for words in words.split(|word| word == ":" && words.len() > 1) {
            let mut part = all.parse(words)?;
            let file = part.configfile.take();
            if file.is_some() && !part.command.is_empty() {
                all.warnings.push(format!(
                    "{:?} is ignored: the programs are in the file",
                    part.command[0]
                ));
                part.command.clear();
            } else if file.is_none() && part.command.is_empty() && !part.info {
                return Err(all
                    .grammar
                    .error(ErrorKind::MissingRequiredArgument, "a <PROGRAM> is missing"));
            }
            all.parts.push(part);
            file.iter().try_for_each(|path| all.read_file(path)).map_err(super::mistake)?;
        }
        let defaults = all.read_variables().map_err(super::mistake)?;
        all.parts.splice(..0, defaults);
        Ok(all)
    }

    fn parse(&mut self, words: &[OsString]) -> Result<Args, clap::Error> {
        let normalized = NormalizedArgs::new(&self.grammar, words).map_err(super::mistake)?;
        let words = [&*self.name].into_iter().chain(normalized.words());
        let mut matches = self.grammar.try_get_matches_from_mut(words)?;
        self.warnings.extend(normalized.warnings);
        Args::from_arg_matches_mut(&mut matches)
    }

    fn read_variables(&mut self) -> Result<Vec<Args>, String> {
        let mut parts = Vec::new();
        for (name, option) in VARIABLES {
            // To Hydra, a negative time limit is none.
            let is_negative = |it: &OsString| it.as_encoded_bytes().starts_with(b"-");
            let is_set =
                |it: &OsString| !(it.is_empty() || *option == "--timeout" && is_negative(it));
            let Some(value) = std::env::var_os(name).filter(is_set) else { continue };
            let word = [OsStr::new(option), &value].join("=".as_ref());
            let part = self.parse(&[word]).map_err(|error| {
                let remedy =
                    std::error::Error::source(&error).map_or(gist(&error), |it| it.to_string());
                format!("{name}={value:?} is not a good value: {remedy}")
            })?;
            parts.push(part);
        }
        Ok(parts)
    }

    /// Reads Open MPI's application file, or Hydra's configuration file.
    fn read_file(&mut self, path: &Path) -> Result<(), String> {
        let (file, before) = (TextFile::read("file of programs", path)?, self.parts.len());
        let mut commands = Vec::new();
        for command in file.commands() {
            let (line, words) = command?;
            let parts = words.split(|word| word == ":").filter(|it| !it.is_empty());
            commands.extend(
                parts.map(|words| (line, Vec::from_iter(words.iter().map(OsString::from)))),
            );
            if commands.len() > MAX_PROGRAMS_IN_A_FILE {
                return Err(
                    file.error(format_args!("has more than {MAX_PROGRAMS_IN_A_FILE} programs"))
                );
            }
        }
        for (line, words) in commands {
            let part = self.parse(&words).map_err(|error| file.mistake(line, gist(&error)))?;
            // Intel MPI's files may start with the options of all programs.
            let is_heading =
                part.ranks.is_none() && self.parts[before..].iter().all(|it| it.command.is_empty());
            if part.configfile.is_some() {
                return Err(file.mistake(line, "it names another file of programs"));
            } else if part.command.is_empty() && !is_heading {
                return Err(file.mistake(line, "it names no program"));
            }
            self.parts.push(part);
        }
        let has_programs = self.parts[before..].iter().any(|it| !it.command.is_empty());
        has_programs.then_some(()).ok_or_else(|| file.error("names no program"))
    }
}

/// The first line of clap's message, without its label.
fn gist(error: &clap::Error) -> String {
    if !error.use_stderr() {
        return "it asks for help or a version".into();
    }
    error.to_string().lines().next().unwrap_or_default().trim_start_matches("error: ").into()
}
