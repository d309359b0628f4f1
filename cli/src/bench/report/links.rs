//! The results of a run over all pairs, and which links and hosts stand out as slow.

use std::io::{self, Write};

use serde::{Deserialize, Serialize};

use super::{JSON_VERSION, Report, Unit, as_text, plot};
use crate::CommandError;

/// A link is slow if its latency or its bandwidth is this many times worse than a good link's.
const SLOW: f64 = 2.0;
/// With more links than this, the table shows only the slow ones.
const MOST_ROWS: usize = 60;

/// The rank that stands for a host.
#[derive(Serialize)]
pub struct LinkEnd {
    pub rank: usize,
    pub host: String,
}

/// One direction between two ends, which are given by their index.
#[derive(Clone, Copy, Serialize, Deserialize)]
pub struct LinkResult {
    pub from: usize,
    pub to: usize,
    pub microseconds: f64,
    pub megabytes_per_second: f64,
}

pub struct Links {
    pub(super) bytes: usize,
    checked: bool,
    pub(super) ends: Vec<LinkEnd>,
    pub(super) links: Vec<LinkResult>,
    /// The latency and bandwidth that a quarter of the links reach. A median would be slow itself in
    /// a small job with one slow host.
    pub(super) good: (f64, f64),
}

/// A link as JSON and CSV have it.
#[derive(Serialize)]
struct Row {
    from_rank: usize,
    from_host: String,
    to_rank: usize,
    to_host: String,
    microseconds: f64,
    megabytes_per_second: f64,
    slow: bool,
}

impl Links {
    pub fn new(bytes: usize, checked: bool, ends: Vec<LinkEnd>, links: Vec<LinkResult>) -> Self {
        let quartile = |cost: fn(&LinkResult) -> f64| {
            let mut costs: Vec<_> = links.iter().map(cost).collect();
            costs.sort_by(f64::total_cmp);
            costs.get(costs.len() / 4).map_or(0.0, |cost| cost.abs())
        };
        let good = (quartile(|it| it.microseconds), quartile(|it| -it.megabytes_per_second));
        Self { bytes, checked, ends, links, good }
    }

    pub(super) fn is_slow(&self, link: &LinkResult) -> bool {
        link.microseconds > self.good.0 * SLOW || link.megabytes_per_second < self.good.1 / SLOW
    }

    /// The ends that are slow to or from more than half of the other ends, and at least two.
    fn slow_ends(&self) -> Vec<usize> {
        let slow = self.links.iter().filter(|link| self.is_slow(link));
        let mut pairs: Vec<_> = slow.flat_map(|it| [(it.from, it.to), (it.to, it.from)]).collect();
        pairs.sort_unstable();
        pairs.dedup();
        let by_end = pairs.chunk_by(|a, b| a.0 == b.0);
        let many = ((self.ends.len() - 1) / 2).max(1);
        by_end.filter(|pairs| pairs.len() > many).map(|pairs| pairs[0].0).collect()
    }

    pub(super) fn name(&self, end: usize) -> String {
        let LinkEnd { rank, host } = &self.ends[end];
        let is_shared = self.ends.iter().filter(|other| other.host == *host).count() > 1;
        if is_shared { format!("rank {rank} on {host}") } else { host.clone() }
    }

    fn rows(&self, text: fn(&str) -> String) -> impl Iterator<Item = Row> {
        self.links.iter().map(move |link| {
            let (from, to) = (&self.ends[link.from], &self.ends[link.to]);
            Row {
                from_rank: from.rank,
                from_host: text(&from.host),
                to_rank: to.rank,
                to_host: text(&to.host),
                microseconds: link.microseconds,
                megabytes_per_second: link.megabytes_per_second,
                slow: self.is_slow(link),
            }
        })
    }

    fn verdicts(&self) -> Vec<String> {
        let (slow_ends, name) = (self.slow_ends(), |end| self.name(end));
        let is_explained =
            |it: &LinkResult| slow_ends.contains(&it.from) || slow_ends.contains(&it.to);
        let links = self.links.iter().filter(|link| self.is_slow(link) && !is_explained(link));
        let hosts = slow_ends.iter().map(|&end| format!("Slow host: {}", name(end)));
        let links = links.map(|it| format!("Slow link: from {} to {}", name(it.from), name(it.to)));
        let mut verdicts: Vec<_> = hosts.chain(links).collect();
        if verdicts.is_empty() {
            verdicts.push(format!("No link is {SLOW} times slower than that."));
        }
        verdicts
    }
}

impl Report for Links {
    fn table(&self, out: &mut dyn Write) -> io::Result<()> {
        let checked = if self.checked { ", with the data checked" } else { "" };
        writeln!(
            out,
            "Latency at 8 bytes and bandwidth at {}, on every link{checked}",
            self.bytes
        )?;
        let names: Vec<_> = (0..self.ends.len()).map(|end| self.name(end)).collect();
        let width = names.iter().map(|name| name.chars().count()).fold("from".len(), usize::max);
        let mut line = |from: &str, to: &str, latency: &str, bandwidth: &str, mark: &str| {
            writeln!(out, "{from:width$}  {to:width$}  {latency:>12}  {bandwidth:>10}{mark}")
        };
        line("from", "to", Unit::Microseconds.name(), Unit::Megabytes.name(), "")?;
        for link in self.links.iter().filter(|it| self.links.len() <= MOST_ROWS || self.is_slow(it))
        {
            let latency = Unit::Microseconds.show(link.microseconds);
            let bandwidth = Unit::Megabytes.show(link.megabytes_per_second);
            let mark = if self.is_slow(link) { "  <- slow" } else { "" };
            line(&names[link.from], &names[link.to], &latency, &bandwidth, mark)?;
        }
        let ((latency, bandwidth), links) = (self.good, self.links.len());
        writeln!(
            out,
            "A good one of these {links} links has {latency:.3} microseconds and {bandwidth:.2} MB/s."
        )?;
        self.verdicts().iter().try_for_each(|verdict| writeln!(out, "{verdict}"))
    }

    fn json(&self) -> serde_json::Result<String> {
        serde_json::to_string_pretty(&serde_json::json!({
            "version": JSON_VERSION,
            "benchmark": "links",
            "bytes": self.bytes,
            "checked": self.checked,
            "links": Vec::from_iter(self.rows(str::to_owned)),
            "slow_hosts": Vec::from_iter(self.slow_ends().into_iter().map(|end| &self.ends[end])),
        }))
    }

    fn csv(&self, out: &mut csv::Writer<&mut dyn Write>) -> csv::Result<()> {
        self.rows(as_text).try_for_each(|row| out.serialize(row))
    }

    fn svg(&self) -> Result<String, CommandError> {
        plot::matrix(self)
    }
}

#[cfg(test)]
mod tests {
    use super::super::Format;
    use super::*;

    /// `figures` has the latency and bandwidth from one host to another.
    fn links(hosts: &[&str], figures: impl Fn(usize, usize) -> (f64, f64)) -> Links {
        let ends =
            hosts.iter().enumerate().map(|(rank, &host)| LinkEnd { rank, host: host.into() });
        let pairs = (0..hosts.len()).flat_map(|from| (0..hosts.len()).map(move |to| (from, to)));
        let links = pairs.filter(|(from, to)| from != to).map(|(from, to)| {
            let (microseconds, megabytes_per_second) = figures(from, to);
            LinkResult { from, to, microseconds, megabytes_per_second }
        });
        Links::new(1 << 20, false, ends.collect(), links.collect())
    }

    #[test]
    fn a_slow_host_is_told_from_a_slow_link_and_from_noise() {
        for hosts in [&["a", "b", "c"][..], &["a", "b", "c", "d", "e", "f"]] {
            let noisy = |from, to| (1.0 + (from + to) as f64 / 10.0, 900.0 - 50.0 * to as f64);
            let verdicts = |is_slow: fn(usize, usize) -> bool, slow: (f64, f64)| {
                links(hosts, |a, b| if is_slow(a, b) { slow } else { noisy(a, b) }).verdicts()
            };
            assert!(verdicts(|_, _| false, (0.0, 0.0))[0].starts_with("No link"));
            assert_eq!(verdicts(|a, b| a == 2 || b == 2, (9.0, 900.0)), ["Slow host: c"]);
            assert_eq!(verdicts(|a, _| a == 1, (1.0, 90.0)), ["Slow host: b"]);
            assert_eq!(verdicts(|a, b| (a, b) == (2, 0), (1.0, 90.0)), ["Slow link: from c to a"]);
        }
    }

    #[test]
    fn a_hosts_name_stays_text() {
        let report = links(&["=1+1", "<b>,\"&"], |_, _| (1.0, 2.0));
        let mut csv = Vec::new();
        report.write(Format::Csv, &mut csv).unwrap();
        let csv = String::from_utf8(csv).unwrap();
        assert_eq!(csv.lines().nth(1), Some(r#"0,'=1+1,1,"<b>,""&",1.0,2.0,false"#));
        let svg = report.svg().unwrap();
        assert!(svg.contains("&lt;b&gt;,&quot;&amp;") && !svg.contains("<b>"), "{svg}");
    }
}
