//! The values of `--map-by`, `--bind-to`, `--rank-by`, `--membind` and `--display`.

use std::num::NonZero;
use std::path::PathBuf;

use weft_launcher::Listing;
use weft_topology::{Cpus, Level, MemoryPolicy};

use super::spelling::keyword;
use super::{ignored, parse_count};

/// The start of Hydra's and Open MPI's names for devices and caches that weft does not bind to.
const OTHER_OBJECTS: [&str; 10] =
    ["pci", "gpu", "ib", "en", "eth", "hfi", "hsn", "dist", "distance", "device"];

/// One thing that such a value asks for.
#[derive(Clone, PartialEq)]
pub(super) enum Directive {
    /// What ranks go round. `None` fills each host in turn.
    MapBy(Option<Level>),
    /// So many ranks for each part that they go round.
    PerPart(NonZero<u32>),
    Stride(NonZero<u32>),
    CpusPerRank(NonZero<u32>),
    Span,
    Sequential,
    RankFile,
    File(PathBuf),
    Within(Cpus),
    Ordered,
    Overload,
    KeepToSlots,
    NoLocal,
    CountHwThreads(bool),
    BindTo(Level, Option<NonZero<u32>>),
    Pins(Vec<Cpus>),
    RankBy(RankOrder),
    Memory(Option<MemoryPolicy>),
    List(Listing),
    ReportBindings,
    DryRun,
    Warning(String),
}

#[derive(Clone, Copy, PartialEq)]
pub(super) enum RankOrder {
    Slot,
    Node,
    /// Round the parts of each host.
    Parts(Level),
    /// Round the parts of all hosts: by default, those that the ranks were mapped by.
    Span(Option<Level>),
}

#[derive(Clone, PartialEq)]
pub(super) struct Directives(pub Vec<Directive>);

fn level(word: &str) -> Option<Level> {
    const NAMES: &str = "node package socket numa l3cache l2cache l1cache core hwthread";
    let word = word.trim().to_ascii_lowercase();
    // Hydra names a cache by its kind too.
    let cache = ["dcache", "icache", "ucache"].iter().find_map(|kind| word.strip_suffix(kind));
    let word = if word == "board" { "machine" } else { cache.unwrap_or(&word) };
    Level::from_name(word).or_else(|| Level::from_name(keyword(word, NAMES)?))
}

/// The warning for an object that is not a level, if another launcher knows it.
fn other_object(option: &str, text: &str) -> Option<Directives> {
    let name = text.split(':').next().unwrap_or_default().to_ascii_lowercase();
    let is_known = match name.trim_end_matches(|it: char| it.is_ascii_digit()) {
        name if name.ends_with("cache") => name.starts_with("l4") || name.starts_with("l5"),
        name => OTHER_OBJECTS.contains(&name),
    };
    let warning = ignored::warning(format!("{option} {text}"), "ranks get even shares of the CPUs");
    is_known.then(|| Directives(vec![Directive::Warning(warning)]))
}

pub(super) fn parse_mapping(text: &str) -> Result<Directives, String> {
    const ADVICE: &str = "use slot, node, socket, numa, l3cache, core, hwthread, seq, ppr:N:node, \
                          rankfile:FILE=F or pe-list=LIST, and then any :PE=N, :SPAN or :OVERSUBSCRIBE";
    const WORDS: &str = "slot seq sequential ppr rankfile span oversubscribe nooversubscribe nolocal \
                         hwtcpus corecpus inherit noinherit ordered donotlaunch display displayalloc";
    if let Some(warning) = other_object("--map-by", text) {
        return Ok(warning);
    }
    // Open MPI 4 also parts its modifiers by commas. A list or a path keeps them.
    let has_commas = |word: &str| {
        word.split_once('=')
            .is_some_and(|it| keyword(it.0, "pe-list file pe").is_some_and(|it| it != "pe"))
    };
    let mut words = text
        .split(':')
        .flat_map(|word| word.splitn(if has_commas(word) { 1 } else { usize::MAX }, ','));
    let mut all = Vec::new();
    while let Some(word) = words.next() {
        if let Some((key, value)) = word.split_once('=') {
            all.push(match keyword(key, "pe pe-list file").ok_or(ADVICE)? {
                "pe" => Directive::CpusPerRank(parse_count(value)?),
                "pe-list" => Directive::Within(Cpus::logical(value)?),
                _ => Directive::File(value.into()),
            });
            continue;
        }
        let directive = match (level(word), keyword(word, WORDS)) {
            (Some(level), _) => Directive::MapBy(Some(level)),
            (_, Some("slot")) => Directive::MapBy(None),
            (_, Some("seq" | "sequential")) => Directive::Sequential,
            (_, Some("ppr")) => {
                let ranks = parse_count(words.next().ok_or(ADVICE)?)?;
                all.push(Directive::MapBy(Some(words.next().and_then(level).ok_or(ADVICE)?)));
                Directive::PerPart(ranks)
            }
            (_, Some("rankfile")) => Directive::RankFile,
            (_, Some("span")) => Directive::Span,
            (_, Some("oversubscribe")) => Directive::Overload,
            (_, Some("nooversubscribe")) => Directive::KeepToSlots,
            (_, Some("nolocal")) => Directive::NoLocal,
            (_, Some(unit @ ("hwtcpus" | "corecpus"))) => {
                Directive::CountHwThreads(unit == "hwtcpus")
            }
            (_, Some("ordered")) => Directive::Ordered,
            (_, Some("donotlaunch")) => Directive::DryRun,
            (_, Some("display")) => Directive::List(Listing::Map),
            (_, Some("displayalloc")) => Directive::List(Listing::Allocation),
            (_, Some("inherit")) => {
                Directive::Warning(ignored::warning(":INHERIT", "spawned ranks are not bound"))
            }
            (_, Some(_)) => continue,
            _ if word.is_empty() => continue,
            // Hydra's modifier is a number of parts.
            _ if matches!(all[..], [Directive::MapBy(Some(level))] if level != Level::Host) => {
                Directive::Stride(parse_count(word).map_err(|_| ADVICE)?)
            }
            _ => return Err(ADVICE.into()),
        };
        all.push(directive);
    }
    Ok(Directives(all))
}

pub(super) fn parse_binding(text: &str) -> Result<Directives, String> {
    const ADVICE: &str = "use none, hwthread, core, l3cache, numa, socket or user:0+1,2+3, \
                          and then any :overload-allowed";
    if let Some(warning) = other_object("--bind-to", text) {
        return Ok(warning);
    }
    let (name, modifiers) = text.split_once(':').unwrap_or((text, ""));
    let mut all = match (keyword(name, "none slot user rr cpu-list cpulist"), level(name)) {
        (_, Some(level)) => vec![Directive::BindTo(level, parse_count(modifiers).ok())],
        (Some("none"), _) => vec![Directive::BindTo(Level::Host, None)],
        (Some("slot"), _) => vec![Directive::BindTo(Level::Core, None)],
        (Some("rr"), _) => {
            vec![Directive::Within(Cpus::all()), Directive::Ordered, Directive::Overload]
        }
        (Some("user"), _) => {
            let pins =
                modifiers.split(',').map(|it| it.replace('+', ",").parse().map(Cpus::of_kernel));
            return Ok(Directives(vec![Directive::Pins(pins.collect::<Result<_, _>>()?)]));
        }
        (Some(_), _) => Vec::new(),
        (None, None) => return Err(ADVICE.into()),
    };
    // Hydra's modifier is a number of parts, and Open MPI's are words.
    for word in
        modifiers.split([':', ',']).filter(|it| !it.is_empty() && parse_count(modifiers).is_err())
    {
        match keyword(word, "overload-allowed no-overload if-supported ordered report")
            .ok_or(ADVICE)?
        {
            // Binding is then a wish, which must not stop the job.
            "overload-allowed" | "if-supported" => all.push(Directive::Overload),
            "ordered" => all.push(Directive::Ordered),
            "report" => all.push(Directive::ReportBindings),
            _ => {}
        }
    }
    Ok(Directives(all))
}

pub(super) fn parse_ranking(text: &str) -> Result<Directives, String> {
    let (name, modifier) = text.split_once(':').unwrap_or((text, "fill"));
    let order = match (level(name), keyword(name, "slot fill span"), keyword(modifier, "fill span"))
    {
        (Some(Level::Host), _, Some(_)) => RankOrder::Node,
        (Some(level), _, Some("fill")) if text.contains(':') => {
            RankOrder::Parts(level.max(Level::Core))
        }
        (Some(level), _, Some("fill")) => RankOrder::Parts(level),
        (Some(level), _, Some(_)) => RankOrder::Span(Some(level)),
        (_, Some("slot"), Some(_)) => RankOrder::Slot,
        (_, Some("fill"), Some(_)) => RankOrder::Parts(Level::Core),
        (_, Some(_), Some(_)) => RankOrder::Span(None),
        _ => return Err("use slot, node, fill, span, or a part such as core or socket".into()),
    };
    Ok(Directives(vec![Directive::RankBy(order)]))
}

pub(super) fn parse_cpu_set(text: &str) -> Result<Directives, String> {
    Ok(Directives(vec![Directive::Within(Cpus::logical(text)?)]))
}

pub(super) fn parse_memory(text: &str) -> Result<Directives, String> {
    let (name, nodes) = text.split_once(':').unwrap_or((text, "*"));
    let directive = match keyword(name, "none firsttouch nexttouch bind interleave") {
        Some("bind") => Directive::Memory(Some(MemoryPolicy::Bind(nodes.parse()?))),
        Some("interleave") => Directive::Memory(Some(MemoryPolicy::Interleave(nodes.parse()?))),
        Some("nexttouch") => {
            Directive::Warning(ignored::warning("-membind nexttouch", "Linux has no such policy"))
        }
        Some(_) => Directive::Memory(None),
        None => return Err("use none, firsttouch, bind:NODES or interleave:NODES".into()),
    };
    Ok(Directives(vec![directive]))
}

pub(super) fn parse_display(text: &str) -> Result<Directives, String> {
    let directive = |item: &str| {
        let name = item.split(['=', ':']).next().unwrap_or_default();
        Ok(match keyword(name, "allocation bindings map map-devel topo cpus") {
            Some("allocation") => Directive::List(Listing::Allocation),
            Some("bindings") => Directive::ReportBindings,
            Some("map" | "map-devel") => Directive::List(Listing::Map),
            Some(_) => Directive::List(Listing::Topology),
            None => return Err("use map, allocation, bindings or topo".into()),
        })
    };
    text.split(',').map(directive).collect::<Result<_, _>>().map(Directives)
}
