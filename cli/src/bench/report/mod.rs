//! Shows results: as a table for people, as JSON and CSV for scripts, and as a plot.

pub mod links;
mod plot;
pub mod sweep;

use std::io::{self, Write};

use clap::ValueEnum;
use serde::Serialize;

use crate::CommandError;

/// The version of the JSON. It rises only if a field changes its meaning or is removed.
const JSON_VERSION: u32 = 1;

#[derive(Clone, Copy, ValueEnum)]
pub enum Format {
    Table,
    Json,
    Csv,
}

pub trait Report {
    fn table(&self, out: &mut dyn Write) -> io::Result<()>;

    fn json(&self) -> serde_json::Result<String>;

    fn csv(&self, out: &mut csv::Writer<&mut dyn Write>) -> csv::Result<()>;

    fn svg(&self) -> Result<String, CommandError>;

    fn write(&self, format: Format, out: &mut dyn Write) -> Result<(), CommandError> {
        match format {
            Format::Table => self.table(out)?,
            Format::Json => writeln!(out, "{}", self.json()?)?,
            Format::Csv => {
                let mut out = csv::Writer::from_writer(out);
                self.csv(&mut out)?;
                out.flush()?;
            }
        }
        Ok(())
    }
}

#[derive(Clone, Copy, Debug, PartialEq, Eq, Serialize)]
pub enum Unit {
    #[serde(rename = "microseconds")]
    Microseconds,
    #[serde(rename = "MB/s")]
    Megabytes,
    #[serde(rename = "messages/s")]
    Messages,
}

impl Unit {
    /// The figure for an operation on `bytes` that takes `seconds`.
    pub fn of(self, bytes: usize, seconds: f64) -> f64 {
        let figure = match self {
            Self::Microseconds => seconds * 1e6,
            Self::Megabytes => bytes as f64 / seconds / 1e6,
            Self::Messages => seconds.recip(),
        };
        (figure * 1e4).round() / 1e4
    }

    fn name(self) -> &'static str {
        match self {
            Self::Microseconds => "microseconds",
            Self::Megabytes => "MB/s",
            Self::Messages => "messages/s",
        }
    }

    fn show(self, figure: f64) -> String {
        let decimals = match self {
            Self::Microseconds => 3,
            Self::Megabytes => 2,
            Self::Messages => 0,
        };
        format!("{figure:.decimals$}")
    }
}

/// Keeps a spreadsheet from taking `text` for a formula.
fn as_text(text: &str) -> String {
    let guard = if text.starts_with(['=', '+', '-', '@', '\t', '\r']) { "'" } else { "" };
    format!("{guard}{text}")
}
