//! The results of a sweep over sizes.

use std::io::{self, Write};

use serde::Serialize;

use super::{JSON_VERSION, Report, Unit, plot};
use crate::CommandError;
use crate::bench::benchmark::Benchmark;
use crate::bench::measure::Measurement;

const COLUMN: usize = 12;

#[derive(Serialize)]
pub struct Sweep {
    version: u32,
    benchmark: String,
    pub(super) title: String,
    pub(super) unit: Unit,
    checked: bool,
    pub(super) series: Vec<Series>,
}

#[derive(Serialize)]
pub struct Series {
    pub transport: String,
    pub layer: Layer,
    pub memory: Option<Memory>,
    /// What carried the messages, and its limits.
    pub route: Option<String>,
    pub points: Vec<Point>,
}

#[derive(Clone, Copy, Debug, PartialEq, Eq, Serialize)]
#[serde(rename_all = "lowercase")]
pub enum Layer {
    Mpi,
    Raw,
}

/// Which memory a series is about, if not the usual.
#[derive(Clone, Copy, Debug, PartialEq, Eq, Serialize)]
#[serde(rename_all = "lowercase")]
pub enum Memory {
    /// A new mapping each time, which no cache of registrations can know.
    New,
    /// One buffer, again and again.
    Reused,
    /// A GPU's.
    Device,
    /// Pinned host memory, to which a GPU copies.
    Pinned,
}

/// The figures for one size. The percentiles are of the slow end, whatever the unit.
#[derive(Serialize)]
pub struct Point {
    pub(super) bytes: usize,
    protocol: Option<&'static str>,
    samples: u64,
    pub(super) median: f64,
    pub(super) p99: Option<f64>,
    p99_9: Option<f64>,
    worst: Option<f64>,
}

impl Point {
    pub fn new(measurement: Measurement, protocol: Option<&'static str>, unit: Unit) -> Self {
        let Measurement { bytes, samples, median, tail } = measurement;
        let [p99, p99_9, worst] = [0, 1, 2].map(|it| tail.map(|tail| unit.of(bytes, tail[it])));
        Self { bytes, protocol, samples, median: unit.of(bytes, median), p99, p99_9, worst }
    }

    fn figures(&self) -> impl Iterator<Item = (&'static str, f64)> {
        let all = [Some(self.median), self.p99, self.p99_9, self.worst];
        ["median", "99%", "99.9%", "worst"].into_iter().zip(all.into_iter().flatten())
    }
}

impl Series {
    pub fn label(&self) -> String {
        let kind = match (self.memory, self.layer) {
            (Some(Memory::New), _) => "new memory",
            (Some(Memory::Reused), _) => "reused memory",
            (Some(Memory::Device), Layer::Mpi) => "MPI on the GPU",
            (Some(Memory::Device), Layer::Raw) => "device copy",
            (Some(Memory::Pinned), _) => "pinned copy",
            (None, Layer::Mpi) => "MPI",
            (None, Layer::Raw) => "raw",
        };
        if self.transport == "auto" { kind.into() } else { format!("{} {kind}", self.transport) }
    }

    /// The protocol of a point, if the one before has another.
    pub(super) fn new_protocol_at(&self, index: usize) -> Option<&'static str> {
        let before = index.checked_sub(1).and_then(|it| self.points[it].protocol);
        self.points[index].protocol.filter(|&it| Some(it) != before)
    }
}

impl Sweep {
    pub fn new(benchmark: Benchmark, scope: String, checked: bool, series: Vec<Series>) -> Self {
        let (title, unit) = (format!("{} {scope}", benchmark.title()), benchmark.unit());
        Self { version: JSON_VERSION, benchmark: benchmark.name(), title, unit, checked, series }
    }

    /// Side by side, there is room for only two figures of each series.
    fn cells(&self, row: usize) -> impl Iterator<Item = (&'static str, f64)> {
        let most = if self.series.len() == 1 { usize::MAX } else { 2 };
        self.series.iter().flat_map(move |series| series.points[row].figures().take(most))
    }

    fn protocol_changes(&self, row: usize) -> String {
        let change = |series: &Series| {
            let whose = if self.series.len() == 1 { "".into() } else { series.label() + ": " };
            Some(whose + series.new_protocol_at(row)?)
        };
        let changes: Vec<_> = self.series.iter().filter_map(change).collect();
        if changes.is_empty() { "".into() } else { format!("  <- {}", changes.join(", ")) }
    }
}

impl Report for Sweep {
    fn table(&self, out: &mut dyn Write) -> io::Result<()> {
        let checked = if self.checked { ", with the data checked" } else { "" };
        writeln!(out, "{}, in {}{checked}", self.title, self.unit.name())?;
        if self.series.len() > 1 {
            let width = COLUMN * self.cells(0).count() / self.series.len();
            let labels = self.series.iter().map(|series| format!("{:>width$}", series.label()));
            writeln!(out, "{:10}{}", "", String::from_iter(labels))?;
        }
        let names = self.cells(0).map(|(name, _)| format!("{name:>COLUMN$}"));
        writeln!(out, "{:>10}{}", "bytes", String::from_iter(names))?;
        for (row, Point { bytes, .. }) in self.series[0].points.iter().enumerate() {
            let cell = |(_, figure)| format!(" {:>1$}", self.unit.show(figure), COLUMN - 1);
            let cells = String::from_iter(self.cells(row).map(cell));
            writeln!(out, "{bytes:>10}{cells}{}", self.protocol_changes(row))?;
        }
        // The first series of a transport has the limits that MPI uses.
        let transports = self.series.chunk_by(|a, b| a.transport == b.transport);
        let mut routes = transports.filter_map(|series| series[0].route.as_ref());
        routes.try_for_each(|route| writeln!(out, "By {route}"))
    }

    fn json(&self) -> serde_json::Result<String> {
        serde_json::to_string_pretty(self)
    }

    fn csv(&self, out: &mut csv::Writer<&mut dyn Write>) -> csv::Result<()> {
        #[derive(Serialize)]
        struct Context<'a> {
            benchmark: &'a str,
            transport: &'a str,
            layer: Layer,
            memory: Option<Memory>,
            unit: Unit,
        }
        for &Series { ref transport, layer, memory, ref points, .. } in &self.series {
            let context =
                Context { benchmark: &self.benchmark, transport, layer, memory, unit: self.unit };
            points.iter().try_for_each(|point| out.serialize((&context, point)))?;
        }
        Ok(())
    }

    fn svg(&self) -> Result<String, CommandError> {
        plot::curves(self)
    }
}

#[cfg(test)]
mod tests {
    use super::super::Format;
    use super::*;

    fn shown(benchmark: Benchmark, layers: &[Layer], format: Format) -> String {
        let tail = Some([4e-6, 8e-6, 1e-5]);
        let point = |(bytes, protocol)| {
            Point::new(
                Measurement { bytes, samples: 9, median: 2e-6, tail },
                protocol,
                benchmark.unit(),
            )
        };
        let series = |&layer| {
            let long = if layer == Layer::Mpi { "rendezvous" } else { "eager" };
            let points = [(1000, Some("eager")), (2000, Some(long))].map(point).into();
            Series { transport: "ucx".into(), layer, memory: None, route: None, points }
        };
        let sweep =
            Sweep::new(benchmark, "here".into(), false, layers.iter().map(series).collect());
        let mut text = Vec::new();
        sweep.write(format, &mut text).unwrap();
        String::from_utf8(text).unwrap()
    }

    fn lines(text: &str) -> Vec<String> {
        text.lines().map(|line| Vec::from_iter(line.split_whitespace()).join(" ")).collect()
    }

    #[test]
    fn figures_are_in_the_unit_of_the_benchmark() {
        for (benchmark, title, row) in [
            (Benchmark::Latency, "Latency here, in microseconds", "2.000 4.000 8.000 10.000"),
            (Benchmark::Bandwidth, "Bandwidth here, in MB/s", "500.00 250.00 125.00 100.00"),
            (Benchmark::Rate, "Message rate here, in messages/s", "500000 250000 125000 100000"),
        ] {
            let lines = lines(&shown(benchmark, &[Layer::Mpi], Format::Table));
            let row = format!("1000 {row} <- eager");
            assert_eq!(lines[..3], [title, "bytes median 99% 99.9% worst", &row]);
        }
    }

    #[test]
    fn series_stand_side_by_side_with_their_changes_of_protocol() {
        let lines = lines(&shown(Benchmark::Latency, &[Layer::Mpi, Layer::Raw], Format::Table));
        assert_eq!(lines[1..3], ["ucx MPI ucx raw", "bytes median 99% median 99%"]);
        assert_eq!(lines[4], "2000 2.000 4.000 2.000 4.000 <- ucx MPI: rendezvous");
    }

    #[test]
    fn csv_has_a_row_for_each_point() {
        assert_eq!(
            shown(Benchmark::Latency, &[Layer::Mpi], Format::Csv),
            "benchmark,transport,layer,memory,unit,bytes,protocol,samples,median,p99,p99_9,worst\n\
             latency,ucx,mpi,,microseconds,1000,eager,9,2.0,4.0,8.0,10.0\n\
             latency,ucx,mpi,,microseconds,2000,rendezvous,9,2.0,4.0,8.0,10.0\n"
        );
    }
}
