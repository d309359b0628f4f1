//! Turns other launchers' ways to write an option into clap's.

use std::ffi::{OsStr, OsString};
use std::os::unix::ffi::OsStrExt;
use std::os::unix::fs::PermissionsExt;
use std::path::PathBuf;

use super::ignored::{self, Values};

/// Options that stand for others, or for nothing since that is always so. One whose meaning holds
/// `{}` takes a value, which goes there.
const SYNONYMS: &[(&str, &[&str])] = &[
    ("bynode", &["--map-by=node"]),
    ("byslot", &["--map-by=slot"]),
    ("bycore", &["--map-by=core"]),
    ("bysocket", &["--map-by=socket"]),
    ("pernode rr", &["--ppn=1"]),
    ("ppr", &["--map-by=ppr:{}"]),
    ("npersocket", &["--bind-to=socket", "--map-by=ppr:{}:socket"]),
    ("cpus-per-proc cpus-per-rank", &["--map-by=:PE={}"]),
    ("nooversubscribe", &["--map-by=:NOOVERSUBSCRIBE"]),
    ("bind-to-core", &["--bind-to=core"]),
    ("bind-to-socket", &["--bind-to=socket"]),
    ("bind-to-none", &["--bind-to=none"]),
    ("display-map display-devel-map display-diffable-map", &["--display=map"]),
    ("display-allocation display-devel-allocation", &["--display=allocation"]),
    ("display-topo", &["--display=topo"]),
    ("enable-recovery continuous", &["--disable-auto-cleanup"]),
    ("genvnone", &["--genvlist=,"]),
    ("envnone", &["--envlist=,"]),
    ("allow-run-as-root genvall envall noprefix disable-x ordered-output", &[]),
    ("fwd-environment enable-auto-cleanup disable-recovery report-state-on-timeout", &[]),
];

/// The options that set a parameter of Open MPI's.
const MCA_OPTIONS: &[&str] = &["mca", "gmca", "omca", "gomca", "prtemca", "pmixmca", "gpmixmca"];

/// The MCA parameters that are options under another name.
const PARAMETERS: &[(&str, &str)] = &[
    ("plm_rsh_agent plm_ssh_agent orte_rsh_agent", "--rsh={}"),
    ("plm_rsh_args plm_ssh_args", "--launcher-exec-args={}"),
    ("routed_radix", "--branch-count={}"),
    ("rmaps_base_mapping_policy rmaps_default_mapping_policy", "--map-by={}"),
    ("rmaps_base_ranking_policy rmaps_default_ranking_policy", "--rank-by={}"),
    ("hwloc_base_binding_policy hwloc_default_binding_policy", "--bind-to={}"),
    ("orte_default_hostfile prte_default_hostfile", "--default-hostfile={}"),
];

/// The MCA parameters that stand for an option when they have one of these values.
const SWITCHES: &[(&str, &str, &str)] = &[
    ("plm_rsh_no_tree_spawn plm_ssh_no_tree_spawn", "1 true yes", "--branch-count=0"),
    ("rmaps", "seq", "--map-by=seq"),
    ("rmaps_base_oversubscribe", "1 true yes", "--oversubscribe"),
    ("hwloc_base_use_hwthreads_as_cpus", "1 true yes", "--use-hwthread-cpus"),
    ("hwloc_base_report_bindings", "1 true yes", "--report-bindings"),
];

/// The options and the program of one part of a command line.
#[derive(Default)]
pub(super) struct NormalizedArgs {
    /// The options that synonyms stand for. They go first, so that an option under its own name overrides
    /// them.
    implied: Vec<OsString>,
    words: Vec<OsString>,
    pub warnings: Vec<String>,
}

impl NormalizedArgs {
    /// Turns `-np` into `--np`, `-env NAME VALUE` into `--env NAME=VALUE` and synonyms into their
    /// meaning, and drops what is ignored. `grammar` has been built.
    pub fn new(grammar: &clap::Command, mut words: &[OsString]) -> Result<Self, String> {
        let mut normalized = Self::default();
        while let Some(option) = words.first().and_then(|it| it.as_bytes().strip_prefix(b"-"))
            && !matches!(option, b"" | b"-")
        {
            words = &words[1 + normalized.add_option(grammar, &words[0], &words[1..])?..];
        }
        // Word processors and web pages turn hyphens into these.
        let dashes = ['\u{2010}', '\u{2011}', '\u{2013}', '\u{2014}', '\u{2212}'];
        if let Some(word) = words.first().and_then(|it| it.to_str())
            && word.starts_with(dashes)
        {
            return Err(format!("{word:?} starts with a typographic dash: type a plain - instead"));
        }
        normalized.words.extend_from_slice(words);
        Ok(normalized)
    }

    pub fn words(&self) -> impl Iterator<Item = &OsStr> {
        self.implied.iter().chain(&self.words).map(|it| &**it)
    }

    /// Returns how many of the words in `rest` belong to the option.
    fn add_option(
        &mut self,
        grammar: &clap::Command,
        word: &OsStr,
        rest: &[OsString],
    ) -> Result<usize, String> {
        let bare = word.as_bytes().strip_prefix(b"--").unwrap_or(&word.as_bytes()[1..]);
        let mut halves = bare.splitn(2, |&byte| byte == b'=').map(OsStr::from_bytes);
        let (name, attached) = (halves.next().unwrap_or_default().to_string_lossy(), halves.next());
        let next = attached.or(rest.first().map(|it| &**it));
        let precedes_option = next.is_none_or(|it| it.as_bytes().starts_with(b"-"));
        // Intel MPI writes one dash, and then the program may follow an option that has a value elsewhere.
        let has_one_dash = !word.as_bytes().starts_with(b"--");
        let has_no_value = || {
            precedes_option || has_one_dash && attached.is_none() && next.is_some_and(is_program)
        };
        let name = match &*name {
            // Intel MPI's `-s` takes ranks, and Open MPI's takes nothing.
            "s" if next
                .and_then(OsStr::to_str)
                .is_some_and(|it| super::output::parse_readers(it).is_ok()) =>
            {
                "stdin"
            }
            // Intel MPI's `-trace` takes no file.
            "trace" if has_one_dash && has_no_value() => "t",
            name => name,
        };
        // The values, and how many of `rest` they are.
        let take = |count: usize| {
            let values = attached.into_iter().chain(rest.iter().map(|it| &**it)).take(count);
            let values = Vec::from_iter(values);
            let needed = if count == 1 { "a value" } else { "two values" };
            (values.len() == count)
                .then(|| (values, count.saturating_sub(attached.iter().len())))
                .ok_or_else(|| format!("{} needs {needed}", word.display()))
        };

        if MCA_OPTIONS.contains(&name) {
            let (values, taken) = take(2)?;
            self.add_parameter(&values[0].to_string_lossy(), values[1]);
            return Ok(taken);
        }
        if let Some((_, meaning)) = SYNONYMS.iter().find(|(names, _)| has_word(names, name)) {
            let (values, taken) = take(meaning.iter().any(|it| it.contains("{}")).into())?;
            let value = values.first().copied().unwrap_or_default();
            self.implied.extend(meaning.iter().map(|option| filled(option, value)));
            return Ok(taken);
        }
        if let Some((why, values)) = ignored::find(name) {
            self.warnings.push(ignored::warning(word.display(), why));
            return take(match values {
                Values::Exactly(count) => count,
                Values::Optional => usize::from(!has_no_value()),
            })
            .map(|(_, taken)| taken);
        }

        let is_long = name.bytes().take_while(u8::is_ascii_alphabetic).count() > 1;
        let mut spelt = OsString::from(if is_long { format!("--{name}") } else { String::new() });
        match attached {
            _ if !is_long => spelt = word.into(),
            Some(value) => spelt.extend(["=".as_ref(), value]),
            None => {}
        }
        self.words.push(spelt);
        let mut taken =
            values_of(grammar, name).saturating_sub(attached.iter().len()).min(rest.len());
        self.words.extend_from_slice(&rest[..taken]);
        if let ("env" | "genv" | "set-env", Some(variable)) = (name, self.words.last_mut())
            && !variable.as_bytes().contains(&b'=')
            && let Some(value) = rest.get(taken)
        {
            variable.extend(["=".as_ref(), &**value]);
            taken += 1;
        }
        Ok(taken)
    }

    fn add_parameter(&mut self, name: &str, value: &OsStr) {
        let text = value.to_string_lossy().to_ascii_lowercase();
        let option = PARAMETERS.iter().find(|it| has_word(it.0, name)).map(|it| it.1);
        let switch =
            SWITCHES.iter().find(|it| has_word(it.0, name) && has_word(it.1, &text)).map(|it| it.2);
        match option.or(switch) {
            Some(option) => self.implied.push(filled(option, value)),
            None => {
                self.warnings.push(ignored::warning(format!("--mca {name}"), "it tunes Open MPI"))
            }
        }
    }
}

/// Whether `name` is an executable file, here or on `PATH`.
pub(super) fn is_program(name: &OsStr) -> bool {
    let path = std::env::var_os("PATH").unwrap_or_default();
    let mut files = std::env::split_paths(&path).chain([PathBuf::new()]).map(|it| it.join(name));
    files.any(|file| {
        file.metadata().is_ok_and(|it| it.is_file() && it.permissions().mode() & 0o111 != 0)
    })
}

/// Whether `word` is one of `words`, which have spaces between them.
pub(super) fn has_word(words: &str, word: &str) -> bool {
    words.split_whitespace().any(|it| it == word)
}

fn filled(option: &str, value: &OsStr) -> OsString {
    let Some((before, after)) = option.split_once("{}") else { return option.into() };
    [before.as_ref(), value, after.as_ref()].into_iter().collect()
}

/// How many values the option `name` takes.
fn values_of(grammar: &clap::Command, name: &str) -> usize {
    let is_named = |option: &&clap::Arg| {
        let mut longs = option.get_all_aliases().into_iter().flatten().chain(option.get_long());
        let mut shorts =
            option.get_all_short_aliases().into_iter().flatten().chain(option.get_short());
        longs.any(|long| long == name) || shorts.any(|short| name.chars().eq([short]))
    };
    let option = grammar.get_arguments().find(is_named);
    option.and_then(clap::Arg::get_num_args).map_or(0, |it| it.min_values())
}

/// The one of `keywords` that `word` is, or is the start of, in any case. Open MPI takes any such start.
pub(super) fn keyword(word: &str, keywords: &'static str) -> Option<&'static str> {
    let word = word.trim().to_ascii_lowercase();
    let started = Vec::from_iter(keywords.split_whitespace().filter(|it| it.starts_with(&word)));
    let only = started.first().filter(|_| started.len() == 1 && !word.is_empty());
    started.iter().find(|it| **it == word).or(only).copied()
}
