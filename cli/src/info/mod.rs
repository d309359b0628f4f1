//! `weft info`: what this build can use on this host and, for what it cannot, why.

mod devices;
pub mod gpus;
mod transports;

use std::io::{self, Write};
use std::path::Path;
use std::process::ExitCode;
use std::{env, fmt};

use weft_comm::select::{AlgorithmSettings, Operation};
use weft_settings::{Setting, Settings, TABLE};

use crate::CommandError;

/// Prints the report. A transport or device that is unusable is a finding, not a failure.
pub fn run() -> Result<ExitCode, CommandError> {
    let (settings, unknown_names) = Settings::from_env()?;
    for name in unknown_names {
        eprintln!("weft: warning: {name}");
    }
    let [transports, devices] = network(&settings);
    let choices = AlgorithmSettings::new(&settings)?;
    let (algorithms, tuning) = (algorithms(&choices), tuning(&settings, &choices));
    let sections = [
        build(),
        transports,
        devices,
        gpus::section(&settings),
        topology(),
        algorithms,
        tuning,
        settings_section(),
    ];
    let sections = sections.map(|section| section.to_string());
    io::stdout().write_all(sections.join("\n").as_bytes())?;
    Ok(ExitCode::SUCCESS)
}

/// The sections on transports and on devices. It loads both libraries.
pub fn network(settings: &Settings) -> [Section; 2] {
    let ucx = transports::Library::ucx();
    let transports = transports::section(settings, &ucx, &transports::Library::ofi());
    [transports, devices::section(Path::new("/sys/class"), &ucx)]
}

/// A title over labelled facts.
pub struct Section {
    title: &'static str,
    facts: Vec<(String, String)>,
}

impl Section {
    pub fn new(title: &'static str) -> Self {
        Self { title, facts: Vec::new() }
    }

    /// Adds a fact, which may have several lines.
    pub fn add(&mut self, label: impl fmt::Display, fact: impl fmt::Display) {
        self.facts.push((label.to_string(), fact.to_string()));
    }
}

impl fmt::Display for Section {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        writeln!(f, "{}", self.title)?;
        let width = self.facts.iter().map(|(label, _)| label.len()).max().unwrap_or(0);
        for (label, fact) in &self.facts {
            for (index, line) in fact.lines().enumerate() {
                writeln!(f, "  {:width$}  {line}", if index == 0 { label } else { "" })?;
            }
        }
        Ok(())
    }
}

pub fn build() -> Section {
    let mut section = Section::new("Build");
    section.add("version", env!("CARGO_PKG_VERSION"));
    if let Some(commit) = option_env!("BUILD_COMMIT") {
        section.add("commit", commit);
    }
    section.add("profile", env!("BUILD_PROFILE"));
    section.add("target", env!("BUILD_TARGET"));
    section.add("compiler", env!("BUILD_COMPILER"));
    section
}

fn topology() -> Section {
    let mut section = Section::new("Topology");
    section.add("host", weft_topology::host_name());
    match weft_topology::Topology::load() {
        Ok(topology) => section.add("allowed", topology),
        Err(error) => section.add("hwloc", format!("unusable: {error}")),
    }
    section
}

fn algorithms(choices: &AlgorithmSettings) -> Section {
    let mut section = Section::new("Collective algorithms, by the first rule that holds");
    for operation in Operation::ALL {
        let forced =
            choices.forced(operation).map(|it| (it, "wherever it applies (forced)".into()));
        let width = operation.algorithms.iter().map(|name| name.len()).max().unwrap_or(0);
        let rules = forced.into_iter().chain(operation.rules());
        let lines: Vec<_> = rules.map(|(name, when)| format!("{name:width$}  {when}")).collect();
        section.add(operation.name, lines.join("\n"));
    }
    section
}

fn tuning(settings: &Settings, choices: &AlgorithmSettings) -> Section {
    let mut section =
        Section::new("Tuning table, whose rules come before those that are not forced");
    let Some((path, tuning)) = settings.tuning.path().zip(choices.tuning()) else {
        section.add("file", "none: `weft tune` writes one, and WEFT_TUNING loads it");
        return section;
    };
    section.add("file", path.display());
    section.add("checksum", format!("{:08x}", tuning.checksum()));
    if settings.reproducible {
        section.add("ignored", "the rules for reductions, because WEFT_REPRODUCIBLE is on");
    }
    section.add("rules", tuning);
    section
}

fn settings_section() -> Section {
    let mut section = Section::new("Settings");
    for setting @ Setting { name, default, help, .. } in TABLE {
        let value = match env::var(name).unwrap_or_default().trim() {
            "" => format!("{default} (the default)"),
            value => format!("{value} (set; the default is {default})"),
        };
        section.add(name, format!("{value}\n{help}\nUse {}.", setting.accepted()));
    }
    section
}
