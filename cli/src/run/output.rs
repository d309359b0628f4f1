//! The options for the ranks' output and input.

use std::ffi::{OsStr, OsString};
use std::os::unix::ffi::OsStrExt;

use clap::ValueHint;
use weft_launcher::{Field, JobSpec, Pattern};
use weft_topology::{Ranges, host_name};

use super::ignored;
use super::spelling::keyword;

#[derive(clap::Args)]
#[group(skip)]
#[command(next_help_heading = "Output and input")]
pub(super) struct Args {
    /// Start each line with [RANK]
    #[arg(short = 'l', long)]
    prepend_rank: bool,

    /// Start each line with this, where %r is the rank and %h the host
    #[arg(long, value_name = "PATTERN", allow_hyphen_values = true)]
    prepend_pattern: Option<OsString>,

    #[arg(long, hide = true)]
    prepend_timestamp: bool,

    /// Start each line with [1,RANK]<STREAM>:
    #[arg(long)]
    tag_output: bool,

    /// Start each line with the time
    #[arg(long)]
    timestamp_output: bool,

    /// Make each rank's standard error its standard output
    #[arg(long)]
    merge_stderr_to_stdout: bool,

    /// Also write each rank's output to DIR/1/rank.RANK/stdout and stderr
    #[arg(long, value_name = "DIR[:nocopy]", value_hint = ValueHint::DirPath)]
    output_filename: Option<OsString>,

    #[arg(long, hide = true)]
    output_directory: Option<OsString>,

    /// Any of tag, rank, timestamp, merge, dir=DIR and file=NAME, the last two perhaps with :nocopy
    #[arg(long, value_name = "DIRECTIVE,...")]
    output: Vec<OsString>,

    /// Write standard output to these files instead, such as out.%r
    #[arg(long, alias = "outfile", value_name = "PATTERN", value_hint = ValueHint::FilePath)]
    outfile_pattern: Option<OsString>,

    /// The same for standard error
    #[arg(long, alias = "errfile", value_name = "PATTERN", value_hint = ValueHint::FilePath)]
    errfile_pattern: Option<OsString>,

    /// Drop the output of all other ranks
    #[arg(long, value_name = "RANKS")]
    output_from: Option<Ranges>,

    /// The ranks that get standard input, or all, or none [default: 0]
    #[arg(long, value_name = "RANKS", value_parser = parse_readers)]
    stdin: Option<Ranges>,

    /// Print no warnings, and nothing about a rank that fails
    #[arg(short, long, alias = "silent-abort")]
    quiet: bool,

    /// End with the exit codes of each host's ranks
    #[arg(long)]
    print_all_exitcodes: bool,
}

/// What the options ask of each line's tag.
#[derive(Default)]
struct Tag {
    /// Open MPI's part of the tag, which names the rank. The stream's name follows it.
    source: Option<Pattern>,
    has_date: bool,
    /// Hydra's pattern, which is the whole tag.
    pattern: Option<Pattern>,
    has_numeric_date: bool,
}

/// Applies the options of all parts of the command line, which hold for the whole job. Returns warnings.
pub(super) fn apply<'a>(
    parts: impl Iterator<Item = &'a Args>,
    job: &mut JobSpec,
) -> Result<Vec<String>, String> {
    let (mut tag, mut warnings) = (Tag::default(), Vec::new());
    for part in parts {
        for directive in part.directives() {
            warnings.extend(follow(&directive, &mut tag, job)?);
        }
        part.apply_to(&mut tag, job)?;
    }
    job.output.tag = tag.into_pattern();
    Ok(warnings)
}

impl Args {
    /// The directives of `--output`, and of the options that stand for one.
    fn directives(&self) -> impl Iterator<Item = OsString> {
        let switches = [
            ("tag", self.tag_output),
            ("timestamp", self.timestamp_output),
            ("merge", self.merge_stderr_to_stdout),
        ];
        let switches = switches.into_iter().filter(|it| it.1).map(|it| it.0.into());
        let directory =
            self.output_directory.iter().map(|it| ["dir=".as_ref(), &**it].into_iter().collect());
        let listed = self.output.iter().flat_map(|it| it.as_bytes().split(|&byte| byte == b','));
        switches.chain(directory).chain(listed.map(|it| OsStr::from_bytes(it).into()))
    }

    fn apply_to(&self, tag: &mut Tag, job: &mut JobSpec) -> Result<(), String> {
        let pattern =
            self.prepend_pattern.as_deref().or(self.prepend_rank.then_some("[%r] ".as_ref()));
        tag.pattern = pattern.map(parse_pattern).transpose()?.or(tag.pattern.take());
        tag.has_numeric_date |= self.prepend_timestamp;
        if let Some(value) = &self.output_filename {
            let (folder, qualifiers) = split_qualifiers(value);
            let job_name = if qualifiers.contains(&"nojobid") { "" } else { "/1" };
            write_under(named("--output-filename", folder)?.text(job_name), &qualifiers, job);
        }
        let patterns = [&self.outfile_pattern, &self.errfile_pattern];
        for (stream, pattern) in patterns.into_iter().enumerate() {
            let Some(pattern) = pattern else { continue };
            if job.output.makes_folders {
                return Err("give either Hydra's patterns of files, or Open MPI's option".into());
            }
            job.output.files[stream] = Some(parse_pattern(pattern)?);
        }
        job.output.writers = self.output_from.clone().or(job.output.writers.take());
        job.readers = self.stdin.clone().or(job.readers.take());
        job.is_quiet |= self.quiet;
        job.reports_exits |= self.print_all_exitcodes;
        Ok(())
    }
}

/// Applies one directive of `--output`, or returns a warning.
fn follow(directive: &OsStr, tag: &mut Tag, job: &mut JobSpec) -> Result<Option<String>, String> {
    const WORDS: &str = "tag tag-detailed tag-fullname rank timestamp xml merge-stderr-to-stdout \
                         directory filename nocopy raw";
    let (directive, qualifiers) = split_qualifiers(directive);
    let mut halves = directive.as_bytes().splitn(2, |&byte| byte == b'=').map(OsStr::from_bytes);
    let (name, value) = (halves.next().unwrap_or_default(), halves.next().unwrap_or_default());
    let rank_after = |start: &str| Pattern::default().text(start).field(Field::Rank).text("]");
    // Each run has files of its own.
    let job_name = format!("weft-{}-{}@1", host_name(), std::process::id());
    match keyword(&name.to_string_lossy(), WORDS) {
        Some("tag") => tag.source = Some(rank_after("[1,")),
        Some("tag-detailed") => {
            let process =
                rank_after("[1,").text("[").field(Field::Host).text(":").field(Field::Pid);
            tag.source = Some(process.text("]"));
        }
        Some("tag-fullname") => tag.source = Some(rank_after(&format!("[{job_name},"))),
        Some("rank") => tag.source = Some(rank_after("[")),
        Some("timestamp") => tag.has_date = true,
        Some("merge-stderr-to-stdout") => job.output.is_merged = true,
        Some("directory") => {
            write_under(named("--output dir=", value)?.text("/").text(job_name), &qualifiers, job)
        }
        Some("filename") => {
            let stem = named("--output file=", value)?
                .text(format!(".{job_name}."))
                .field(Field::PaddedRank);
            write_to([".out", ".err"].map(|it| stem.clone().text(it)), &qualifiers, job);
        }
        Some("nocopy") => job.output.is_copied = false,
        Some("xml") => return Ok(Some(ignored::warning("--output xml", "output is plain text"))),
        None if !name.is_empty() => {
            return Err(format!(
                "--output has no directive {name:?}: use tag, rank, timestamp, merge, dir=DIR or file=NAME"
            ));
        }
        _ => {}
    }
    let is_raw = qualifiers.contains(&"raw") || name.eq_ignore_ascii_case("raw");
    Ok(is_raw.then(|| ignored::warning("--output raw", "the ranks' lines are kept whole")))
}

/// Takes Open MPI's qualifiers off the end. Any other colon is part of a name.
fn split_qualifiers(text: &OsStr) -> (&OsStr, Vec<&'static str>) {
    let (mut text, mut qualifiers) = (text.as_bytes(), Vec::new());
    let known = |word: &[u8]| {
        ["nocopy", "copy", "nojobid", "raw"]
            .into_iter()
            .find(|it| it.as_bytes().eq_ignore_ascii_case(word))
    };
    while let Some(colon) = text.iter().rposition(|&byte| byte == b':')
        && let Some(words) =
            text[colon + 1..].split(|&byte| byte == b',').map(known).collect::<Option<Vec<_>>>()
    {
        qualifiers.extend(words);
        text = &text[..colon];
    }
    (OsStr::from_bytes(text), qualifiers)
}

fn named(option: &str, path: &OsStr) -> Result<Pattern, String> {
    if path.is_empty() {
        Err(format!("{option} needs a name"))
    } else {
        Ok(Pattern::default().text(path))
    }
}

fn write_under(folder: Pattern, qualifiers: &[&str], job: &mut JobSpec) {
    let file = folder.text("/rank.").field(Field::PaddedRank).text("/").field(Field::Stream);
    write_to([file.clone(), file], qualifiers, job);
}

fn write_to(files: [Pattern; 2], qualifiers: &[&str], job: &mut JobSpec) {
    job.output.files = files.map(Some);
    (job.output.makes_folders, job.output.is_copied) = (true, !qualifiers.contains(&"nocopy"));
}

impl Tag {
    fn into_pattern(self) -> Option<Pattern> {
        let mut date = Pattern::default();
        if self.source.is_some() || self.has_date {
            if self.has_date {
                date = date.text("[").field(Field::Date).text("]");
            }
            return Some(
                date.and(self.source.or(self.pattern)).text("<").field(Field::Stream).text(">: "),
            );
        }
        match self.has_numeric_date {
            true => Some(date.field(Field::NumericDate).text(" : ").and(self.pattern)),
            false => self.pattern,
        }
    }
}

/// Reads one of Hydra's patterns.
fn parse_pattern(text: &OsStr) -> Result<Pattern, String> {
    let (mut pattern, mut rest) = (Pattern::default(), text.as_bytes());
    while let Some(percent) = rest.iter().position(|&byte| byte == b'%') {
        pattern = pattern.text(OsStr::from_bytes(&rest[..percent]));
        pattern = match rest.get(percent + 1) {
            Some(b'r') => pattern.field(Field::Rank),
            Some(b'h') => pattern.field(Field::Host),
            Some(b'p') => pattern.field(Field::HostIndex),
            Some(b't') => pattern.field(Field::Seconds),
            // The group of the ranks that the launcher has started.
            Some(b'g') => pattern.text("0"),
            Some(b'%') => pattern.text("%"),
            _ => {
                return Err(format!(
                    "the pattern {text:?} has a % that is not %r, %h, %p, %g, %t or %%"
                ));
            }
        };
        rest = &rest[percent + 2..];
    }
    Ok(pattern.text(OsStr::from_bytes(rest)))
}

pub(super) fn parse_readers(text: &str) -> Result<Ranges, &'static str> {
    match &*text.to_ascii_lowercase() {
        "all" => Ok(Ranges::all()),
        "none" => Ok(Ranges::default()),
        _ => text.parse().map_err(|_| "use all, none, or ranks such as 0,2-5"),
    }
}
