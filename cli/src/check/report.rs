//! Collects the findings of all ranks on the first, and writes them as text.
//!
//! The file is rewritten before each step, so a job that is killed leaves what it had found, and the step that
//! it was in. Hosts that have found the same share an entry.

use std::collections::{BTreeMap, BTreeSet};
use std::fmt::Write as _;
use std::io::{self, Write as _};

use super::finding::{Finding, Layer, Outcome, Speed};
use super::report_file::ReportFile;
use crate::info::Section;

/// How many lines of a list the terminal gets. The file has them all.
const LINES_SHOWN: usize = 16;
const ALL_HOSTS: &str = "all hosts";
const ADVICE: &str = "weft's docs/networks.md lists symptoms and their causes.";

pub struct Report {
    file: ReportFile,
    job: String,
    total_steps: usize,
    steps: Vec<Step>,
    has_ended_early: bool,
    host_of_rank: Vec<String>,
    failures: Vec<String>,
    warnings: ByHosts,
    routes: ByHosts,
    /// By the section's title.
    host_sections: BTreeMap<String, ByHosts>,
    /// For each sender and receiver, the figures of MPI and of the raw transport.
    speeds: BTreeMap<(u32, u32), [Option<Speed>; 2]>,
}

struct Step {
    title: &'static str,
    has_failed: bool,
    details: ByHosts,
}

/// Texts, each with the hosts that gave it.
#[derive(Default)]
struct ByHosts(BTreeMap<String, BTreeSet<String>>);

impl ByHosts {
    fn add(&mut self, text: &str, host: &str) {
        self.0.entry(text.into()).or_default().insert(host.into());
    }

    /// Each text, with its hosts in words.
    fn entries(&self, all_hosts: usize) -> impl Iterator<Item = (&str, String)> {
        self.0.iter().map(move |(text, hosts)| match hosts.len() == all_hosts {
            true => (&**text, ALL_HOSTS.into()),
            false => (&**text, Vec::from_iter(hosts.iter().map(|it| &**it)).join(", ")),
        })
    }
}

impl Report {
    pub fn new(file: ReportFile, job: String, total_steps: usize) -> Self {
        let (steps, host_of_rank, failures, warnings, routes, host_sections, speeds) =
            Default::default();
        Self {
            file,
            job,
            total_steps,
            steps,
            has_ended_early: false,
            host_of_rank,
            failures,
            warnings,
            routes,
            host_sections,
            speeds,
        }
    }

    /// Shows the step as progress, and saves what is known so far.
    pub fn begin_step(&mut self, title: &'static str) {
        self.steps.push(Step { title, has_failed: false, details: ByHosts::default() });
        let line = format!("[{:2}/{}] {title}\n", self.steps.len(), self.total_steps);
        _ = io::stderr().write_all(line.as_bytes());
        // `finish` reports a file that cannot be written.
        _ = self.save(&format!("UNFINISHED: the job was ended during the step `{title}`"), false);
    }

    /// Takes in a rank's outcome of the current step. The first outcomes come in the order of the ranks.
    pub fn add(&mut self, rank: u32, Outcome { host, peer, findings }: &Outcome) {
        if rank as usize == self.host_of_rank.len() {
            self.host_of_rank.push(host.clone());
        }
        for finding in findings {
            match finding {
                Finding::Host(sections) => sections.iter().for_each(|section| {
                    let (title, facts) = section.split_once('\n').unwrap_or((section, ""));
                    self.host_sections.entry(title.into()).or_default().add(facts, host);
                }),
                Finding::Route(route) => self.routes.add(route, host),
                Finding::Detail(detail) => self.current_step().details.add(detail, host),
                Finding::Speed(layer, speed) => {
                    let both = self.speeds.entry((rank, peer.unwrap_or(rank))).or_default();
                    both[usize::from(*layer == Layer::Raw)] = Some(*speed);
                }
                Finding::Warning(warning) => self.warnings.add(warning, host),
                Finding::WrongData(what) | Finding::Failure(what) => {
                    let with = |peer| format!(", with rank {peer} on {}", self.host(peer));
                    let with_peer = peer.map(with).unwrap_or_default();
                    self.fail(format!("rank {rank} on {host}{with_peer}: {what}"));
                    self.has_ended_early |= matches!(finding, Finding::Failure(_));
                }
            }
        }
    }

    /// Records a failure of the current step.
    pub fn fail(&mut self, what: String) {
        let step = self.current_step();
        step.has_failed = true;
        let title = step.title;
        self.failures.push(format!("{title}: {what}"));
    }

    pub fn can_go_on(&self) -> bool {
        !self.has_ended_early
    }

    /// Saves the report, and prints its results. Returns whether the check has passed and is saved.
    pub fn finish(&mut self) -> bool {
        let verdict = match (self.failures.is_empty(), self.warnings.0.is_empty()) {
            (true, true) => "PASSED".into(),
            (true, false) => "PASSED, with warnings".into(),
            (false, _) => {
                let failed = self.steps.iter().filter(|step| step.has_failed);
                format!("FAILED in `{}`", Vec::from_iter(failed.map(|it| it.title)).join("`, `"))
            }
        };
        let saved = self.save(&verdict, true);
        let (path, host) = (self.file.path.display(), weft::host_name());
        let results = self.results(LINES_SHOWN, true);
        let mut text = format!("{results}\nThe check has {verdict}.\n");
        if !self.failures.is_empty() {
            text += &format!("{ADVICE}\n");
        }
        match &saved {
            Ok(()) => text += &format!("The report is in {path} on {host}.\n"),
            Err(cause) => eprintln!("weft: cannot write {path} on {host}: {cause}"),
        }
        _ = io::stdout().write_all(text.as_bytes());
        self.failures.is_empty() && saved.is_ok()
    }

    fn save(&self, verdict: &str, is_final: bool) -> io::Result<()> {
        let results = self.results(usize::MAX, is_final);
        let mut text = format!("weft check-network: {verdict}\n{}\n{results}", self.job);
        for (title, variants) in &self.host_sections {
            for (facts, hosts) in variants.entries(self.host_count()) {
                _ = writeln!(text, "\n{title}, on {hosts}\n{facts}");
            }
        }
        text += &list("Hosts", self.hosts().into_iter().map(String::from), usize::MAX);
        self.file.replace(&text)
    }

    fn results(&self, most_lines: usize, is_final: bool) -> String {
        let mut steps = Section::new("Steps");
        let ended = self.steps.len() - usize::from(!is_final);
        for Step { title, has_failed, details } in &self.steps[..ended] {
            let details =
                details.entries(self.host_count()).take(most_lines).map(|(text, hosts)| {
                    if details.0.len() == 1 || hosts == ALL_HOSTS {
                        text.into()
                    } else {
                        format!("{text} (on {hosts})")
                    }
                });
            let details = Vec::from_iter(details).join("\n        ");
            let result = format!("{:8}{details}", if *has_failed { "FAILED" } else { "ok" });
            steps.add(title, result.trim_end());
        }
        [
            list("Routes", self.by_hosts(&self.routes), most_lines),
            format!("\n{steps}"),
            list("Speed", self.speed_table().into_iter(), most_lines),
            list("Warnings", self.by_hosts(&self.warnings), most_lines),
            list("Failures", self.failures.iter().cloned(), most_lines),
        ]
        .concat()
    }

    fn speed_table(&self) -> Vec<String> {
        let width = self.host_of_rank.iter().map(String::len).max().unwrap_or(0).max(4);
        let row = |from: &str, to: &str, [a, b, c, d]: [String; 4]| {
            format!("{from:width$}  {to:width$}  {a:>12}  {b:>12}  {c:>12}  {d:>12}")
        };
        let head = ["weft, us", "raw, us", "weft, MB/s", "raw, MB/s"].map(String::from);
        let rows = self.speeds.iter().map(|(&(from, to), both)| {
            let show = |figure: fn(Speed) -> f64| {
                both.map(|speed| speed.map_or("-".into(), |it| format!("{:.2}", figure(it))))
            };
            let ([a, b], [c, d]) = (show(|it| it.microseconds), show(|it| it.megabytes_per_second));
            row(self.host(from), self.host(to), [a, b, c, d])
        });
        (!self.speeds.is_empty()).then(|| row("from", "to", head)).into_iter().chain(rows).collect()
    }

    fn by_hosts<'a>(&self, texts: &'a ByHosts) -> impl Iterator<Item = String> + use<'a> {
        texts.entries(self.host_count()).map(|(text, hosts)| format!("{hosts}: {text}"))
    }

    fn current_step(&mut self) -> &mut Step {
        self.steps.last_mut().expect("a step has begun")
    }

    fn host(&self, rank: u32) -> &str {
        self.host_of_rank.get(rank as usize).map_or("another host", |host| host)
    }

    fn hosts(&self) -> BTreeSet<&str> {
        self.host_of_rank.iter().map(|host| &**host).collect()
    }

    fn host_count(&self) -> usize {
        self.hosts().len()
    }
}

/// The first `most` of the `lines` under a title, or nothing if there are none.
fn list(title: &str, mut lines: impl Iterator<Item = String>, most: usize) -> String {
    let shown: String = lines.by_ref().take(most).map(|line| format!("  {line}\n")).collect();
    match lines.count() {
        _ if shown.is_empty() => shown,
        0 => format!("\n{title}\n{shown}"),
        more => format!("\n{title}\n{shown}  and {more} more, in the report\n"),
    }
}
