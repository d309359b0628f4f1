//! A race's figures and ratios, as Markdown (`Display`) and as JSON (`Serialize`).

use std::{env, fmt};

use comfy_table::{CellAlignment, Table, presets};
use serde::Serialize;

use crate::contender::{Contender, Row, WEFT};
use crate::course::Course;
use crate::machine::Machine;
use crate::method::{Results, Rounds, TOLERANCE, median};
use crate::native::{self, Reference};

#[derive(Serialize)]
pub struct Report<'a> {
    course: Course,
    machine: &'a Machine,
    usual_trip_ns: f64,
    repeated_runs: usize,
    libraries: Vec<Library<'a>>,
    /// The `WEFT_*` variables that were set. A race that counts has none.
    weft_settings: Vec<String>,
    /// The network library's own benchmark, and its figure for its one row.
    reference: Option<Figure<'a>>,
    rows: Vec<Line<'a>>,
    /// Of the rows' ratios, whole jobs left out.
    geometric_mean: Option<f64>,
}

#[derive(Serialize)]
struct Library<'a> {
    name: &'a str,
    version: &'a str,
}

#[derive(Serialize)]
struct Line<'a> {
    name: &'a str,
    unit: Unit,
    figures: Vec<Figure<'a>>,
    best_peer: &'a str,
    /// weft's time over the best peer's.
    ratio: Option<f64>,
}

#[derive(Clone, Copy, PartialEq, Eq, Serialize)]
enum Unit {
    #[serde(rename = "us")]
    MicrosecondsEach,
    #[serde(rename = "ms")]
    MillisecondsForTheJob,
    #[serde(rename = "MiB")]
    MebibytesEach,
}

#[derive(Serialize)]
struct Figure<'a> {
    library: &'a str,
    median: f64,
    rounds: Vec<f64>,
    steady: bool,
}

impl<'a> Figure<'a> {
    fn new(library: &'a str, Rounds { costs, steady }: Rounds) -> Self {
        Self { library, median: median(&costs), rounds: costs, steady }
    }
}

impl<'a> Line<'a> {
    fn new(name: &'a str, unit: Unit, figures: Vec<Figure<'a>>) -> Self {
        let peers = figures.iter().filter(|figure| figure.library != WEFT);
        let best = peers.min_by(|a, b| a.median.total_cmp(&b.median)).expect("a race has a peer");
        let weft = figures.iter().find(|figure| figure.library == WEFT);
        let (best_peer, ratio) = (best.library, weft.map(|weft| weft.median / best.median));
        Self { name, unit, figures, best_peer, ratio }
    }

    fn cells(&self) -> Vec<String> {
        let unit = match self.unit {
            Unit::MicrosecondsEach => "",
            Unit::MillisecondsForTheJob => " (ms)",
            Unit::MebibytesEach => " (MiB)",
        };
        let mut cells = vec![format!("`{}`{unit}", self.name)];
        cells.extend(self.figures.iter().map(|figure| {
            let strong = if figure.library == self.best_peer { "**" } else { "" };
            let mark = if figure.steady { "" } else { " †" };
            format!("{strong}{}{strong}{mark}", three_digits(figure.median))
        }));
        cells.extend(self.ratio.map(|ratio| format!("{ratio:.2}")));
        cells
    }
}

impl<'a> Report<'a> {
    pub fn new(
        course: Course,
        machine: &'a Machine,
        contenders: &'a [Contender],
        reference: Option<&Reference>,
        rows: &'a [Row],
        results: &Results,
    ) -> Self {
        let line = |(row_index, row): (usize, &'a Row)| {
            let figures = contenders.iter().enumerate().map(|(index, contender)| {
                Figure::new(&contender.name, results.rounds(row_index, index))
            });
            let unit = if row.is_whole_job() {
                Unit::MillisecondsForTheJob
            } else if row.name.starts_with("memory") {
                Unit::MebibytesEach
            } else {
                Unit::MicrosecondsEach
            };
            Line::new(&row.name, unit, figures.collect())
        };
        let reference = (reference.zip(rows.iter().position(|row| row.name == native::ROW)))
            .map(|(it, row)| Figure::new(it.name(), results.rounds(row, contenders.len())));
        let rows: Vec<Line> = rows.iter().enumerate().map(line).collect();
        let variables =
            env::vars_os().map(|(name, value)| format!("{}={}", name.display(), value.display()));
        Self {
            course,
            reference,
            machine,
            usual_trip_ns: results.usual_trip_ns(),
            repeated_runs: results.repeats(),
            libraries: contenders
                .iter()
                .map(|contender| Library { name: &contender.name, version: &contender.library })
                .collect(),
            weft_settings: variables.filter(|variable| variable.starts_with("WEFT_")).collect(),
            geometric_mean: geometric_mean(&rows),
            rows,
        }
    }

    /// Each row that counts for the mean, with its ratio.
    pub fn ratios(&self) -> Vec<(&'a str, f64)> {
        counted_ratios(&self.rows).collect()
    }

    fn table(&self) -> Table {
        let mut header = vec!["Row"];
        header.extend(self.libraries.iter().map(|library| library.name));
        header.extend(self.rows[0].ratio.map(|_| "Ratio"));
        let mut table = Table::new();
        table.load_style(presets::ASCII_MARKDOWN).set_header(header);
        table.add_rows(self.rows.iter().map(Line::cells));
        for column in table.column_iter_mut().skip(1) {
            column.set_cell_alignment(CellAlignment::Right);
        }
        table
    }
}

impl fmt::Display for Report<'_> {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        let rounds = self.rows[0].figures[0].rounds.len();
        write!(f, "Course `{}`. ", self.course.name())?;
        writeln!(f, "Microseconds, the median of {rounds} round(s). The best peer is in bold.\n")?;
        writeln!(f, "{}\n", self.table())?;
        if let Some(Figure { library, median, .. }) = self.reference {
            writeln!(
                f,
                "`{}` by `{library}`, with no MPI: {}\n",
                native::ROW,
                three_digits(median)
            )?;
        }
        if let Some(mean) = self.geometric_mean {
            writeln!(f, "Geometric mean of weft's time over the best peer's: **{mean:.2}**\n")?;
        }
        if self.rows.iter().flat_map(|line| &line.figures).any(|figure| !figure.steady) {
            writeln!(f, "† In some round the trip never came within {TOLERANCE}× of the usual.\n")?;
        }
        let Machine { processor, caches, kernel, cpus: [first, second] } = self.machine;
        writeln!(f, "- Processor: {processor}, CPUs {first} and {second}")?;
        writeln!(f, "- Data caches: {}", caches.join(", "))?;
        let (trip, repeats) = (self.usual_trip_ns, self.repeated_runs);
        writeln!(f, "- A cache line's usual trip: {trip:.0} ns; runs repeated for it: {repeats}")?;
        writeln!(f, "- Linux: {kernel}")?;
        for Library { name, version } in &self.libraries {
            writeln!(f, "- {name}: {version}")?;
        }
        if !self.weft_settings.is_empty() {
            writeln!(f, "- Not weft's defaults: `{}`", self.weft_settings.join(" "))?;
        }
        Ok(())
    }
}

fn geometric_mean(lines: &[Line]) -> Option<f64> {
    let logarithms: Vec<f64> = counted_ratios(lines).map(|(_, ratio)| ratio.ln()).collect();
    let count = logarithms.len() as f64;
    (count > 0.0).then(|| (logarithms.iter().sum::<f64>() / count).exp())
}

fn counted_ratios<'a>(lines: &[Line<'a>]) -> impl Iterator<Item = (&'a str, f64)> {
    let counted = lines.iter().filter(|line| line.unit == Unit::MicrosecondsEach);
    counted.filter_map(|line| Some((line.name, line.ratio?)))
}

fn three_digits(value: f64) -> String {
    let decimals = (2.0 - value.log10().floor()).clamp(0.0, 3.0) as usize;
    format!("{value:.decimals$}")
}

#[cfg(test)]
mod tests {
    use super::*;

    fn line(unit: Unit, figures: &[(&'static str, &[f64])]) -> Line<'static> {
        let figure = |&(library, costs): &(_, &[f64])| {
            Figure::new(library, Rounds { costs: costs.to_vec(), steady: library != "shaky" })
        };
        Line::new("row", unit, figures.iter().map(figure).collect())
    }

    #[test]
    fn ratio_is_weft_over_the_peer_with_the_best_median() {
        let line = line(
            Unit::MicrosecondsEach,
            &[(WEFT, &[9.0, 0.5, 0.4]), ("shaky", &[0.1, 1234.0, 5000.0]), ("b", &[2.0, 1.0, 3.0])],
        );
        assert_eq!(line.cells(), ["`row`", "0.500", "1234 †", "**2.00**", "0.25"]);
    }

    #[test]
    fn geometric_mean_leaves_out_start() {
        let lines = [
            line(Unit::MicrosecondsEach, &[(WEFT, &[1.0]), ("peer", &[8.0])]),
            line(Unit::MicrosecondsEach, &[(WEFT, &[6.0]), ("peer", &[3.0])]),
            line(Unit::MillisecondsForTheJob, &[(WEFT, &[3.0]), ("peer", &[300.0])]),
        ];
        assert!((geometric_mean(&lines).unwrap() - 0.5).abs() < 1e-12);
        assert_eq!(geometric_mean(&lines[2..]), None);
    }
}
