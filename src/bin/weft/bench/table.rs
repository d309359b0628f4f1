//! Shows measurements to people, a row as each is made.

use std::io::{self, Write};

use clap::ValueEnum;

use super::Benchmark;
use super::measure::Measurement;

pub struct Table<W> {
    out: W,
    benchmark: Benchmark,
}

impl<W: Write> Table<W> {
    /// Writes the heading. `scope` says which ranks take part.
    pub fn begin(mut out: W, benchmark: Benchmark, scope: &str) -> io::Result<Self> {
        let name = benchmark.to_possible_value().expect("every benchmark has a name");
        let (title, unit) = match benchmark {
            Benchmark::Latency => ("Latency", "microseconds"),
            Benchmark::Bandwidth => ("Bandwidth", "MB/s"),
            Benchmark::Rate => ("Message rate", "messages/s"),
            _ => (&*format!("One {}", name.get_name()), "microseconds"),
        };
        writeln!(out, "{title} {scope}")?;
        writeln!(out, "{:>10}  {unit:>14}", "bytes")?;
        Ok(Self { out, benchmark })
    }

    pub fn add(&mut self, measurement: &Measurement) -> io::Result<()> {
        let (bytes, seconds) = (measurement.bytes, measurement.median_seconds());
        let (figure, decimals) = match self.benchmark {
            Benchmark::Bandwidth => (bytes as f64 / seconds / 1e6, 2),
            Benchmark::Rate => (seconds.recip(), 0),
            _ => (seconds * 1e6, 3),
        };
        writeln!(self.out, "{bytes:>10}  {figure:>14.decimals$}")
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn figure_is_the_median_in_the_unit_of_its_column() {
        let measurement = Measurement { bytes: 1000, seconds: vec![1e-6, 2e-6, 9e-6] };
        for (benchmark, unit, figure) in [
            (Benchmark::Latency, "microseconds", "2.000"),
            (Benchmark::Bandwidth, "MB/s", "500.00"),
            (Benchmark::Rate, "messages/s", "500000"),
        ] {
            let mut table = Table::begin(Vec::new(), benchmark, "here").unwrap();
            table.add(&measurement).unwrap();
            let text = String::from_utf8(table.out).unwrap();
            let cells: Vec<_> = text.lines().skip(1).flat_map(str::split_whitespace).collect();
            assert_eq!(cells, ["bytes", unit, "1000", figure]);
        }
    }
}
