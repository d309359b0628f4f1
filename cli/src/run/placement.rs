//! The options that say on which hosts and CPUs the ranks run.

use std::num::NonZero;
use std::path::{Path, PathBuf};

use weft_launcher::{Hosts, JobSpec, Listing, RankFile, Ranking};
use weft_topology::Level;

use super::directives::{self, Directive, Directives, RankOrder};
use super::{ignored, parse_count};

#[derive(clap::Args)]
#[group(skip)]
#[command(next_help_heading = "Placement")]
pub(super) struct Args {
    /// The hosts, such as a:2,b:4 [default: the scheduler's allocation, or this host]
    #[arg(short = 'H', long, visible_alias = "hosts", aliases = ["hostlist", "machines", "machinelist"], value_name = "HOST,...")]
    #[arg(allow_hyphen_values = true, value_parser = parse_hosts)]
    host: Vec<List>,

    #[arg(long, hide = true, value_parser = Hosts::from_ranges)]
    hosts_group: Option<Hosts>,

    /// A file of hosts, with lines such as `a slots=2` or `b:4`
    #[arg(
        short = 'f',
        long,
        visible_alias = "machinefile",
        alias = "machine",
        value_name = "FILE"
    )]
    hostfile: Option<PathBuf>,

    #[arg(long, hide = true)]
    default_hostfile: Option<PathBuf>,

    /// How many ranks each host gets in turn
    #[arg(short = 'N', long, aliases = ["N", "npernode", "perhost", "grr"], value_name = "RANKS")]
    #[arg(value_parser = parse_count, allow_negative_numbers = true)]
    ppn: Option<NonZero<u32>>,

    /// Start no rank on the launcher's host
    #[arg(long, alias = "skip-launch-node")]
    nolocal: bool,

    /// What consecutive ranks go round: slot, node, socket, numa, l3cache or ppr:N:node, then any :PE=N
    #[arg(long, alias = "mapby", value_name = "RULE", value_parser = directives::parse_mapping)]
    map_by: Vec<Directives>,

    /// How the ranks are then numbered: by slot, node, fill, span or socket
    #[arg(long, alias = "rankby", value_name = "ORDER", value_parser = directives::parse_ranking)]
    rank_by: Option<Directives>,

    /// none, hwthread, core, l3cache, numa, socket or user:0+1,2+3 [default: an even share of the CPUs]
    #[arg(long, alias = "bindto", value_name = "PART", value_parser = directives::parse_binding)]
    bind_to: Option<Directives>,

    /// Use only these cores of each host, such as 0,2-5
    #[arg(long, aliases = ["cpu-list", "slot-list"], value_name = "CORES", value_parser = directives::parse_cpu_set)]
    cpu_set: Option<Directives>,

    /// A file with each rank's place, in lines such as `rank 0=a slot=0-3`
    #[arg(long, alias = "rf", value_name = "FILE")]
    rankfile: Option<PathBuf>,

    #[arg(long, hide = true, value_parser = RankFile::from_host_indices)]
    rankmap: Option<RankFile>,

    /// The NUMA nodes of the ranks' memory: bind:NODES or interleave:NODES
    #[arg(long, value_name = "POLICY", value_parser = directives::parse_memory)]
    membind: Option<Directives>,

    /// Show each rank only so many GPUs, those nearest to its CPUs
    #[arg(long, value_name = "GPUS", value_parser = parse_count, allow_negative_numbers = true)]
    gpus_per_proc: Option<NonZero<u32>>,

    /// Let ranks be bound to the same cores. Ranks that are not bound may always outnumber them
    #[arg(long)]
    oversubscribe: bool,

    /// Count slots, cores and :PE=N in hardware threads
    #[arg(long)]
    use_hwthread_cpus: bool,

    /// Print the CPUs of each rank
    #[arg(long)]
    report_bindings: bool,

    /// Print the map, allocation, bindings or topo first
    #[arg(long, value_name = "WHAT,...", value_parser = directives::parse_display)]
    display: Vec<Directives>,

    #[arg(long, hide = true)]
    print_rank_map: bool,

    /// Print the map, and start nothing
    #[arg(long)]
    do_not_launch: bool,
}

#[derive(Clone)]
struct List {
    hosts: Hosts,
    has_slots: bool,
}

fn parse_hosts(text: &str) -> Result<List, String> {
    Ok(List { hosts: text.parse()?, has_slots: text.contains([':', '=']) })
}

fn read_hosts(path: &Path, warnings: &mut Vec<String>) -> Result<Hosts, String> {
    let (hosts, ignored_keys) = Hosts::read_with_ignored_keys(path)?;
    let warning =
        |[key, why]: [&str; 2]| ignored::warning(format!("{key} in {}", path.display()), why);
    warnings.extend(ignored_keys.into_iter().map(warning));
    Ok(hosts)
}

impl Args {
    /// The hosts that this part of the command line lists, and those of its host file.
    pub fn hosts(
        &self,
        warnings: &mut Vec<String>,
    ) -> Result<(Option<Hosts>, Option<Hosts>), String> {
        let file = self.hostfile.as_deref().map(|it| read_hosts(it, warnings)).transpose()?;
        let lists = self.host.iter().map(|it| it.hosts.clone()).chain(self.hosts_group.clone());
        Ok(match (lists.reduce(Hosts::and), file) {
            (Some(list), Some(file)) if !self.host.iter().any(|it| it.has_slots) => {
                (Some(list.with_slots_of(&file)), Some(file))
            }
            both => both,
        })
    }

    /// The hosts for a job that names none.
    pub fn default_hosts(&self, warnings: &mut Vec<String>) -> Option<Result<Hosts, String>> {
        self.default_hostfile.as_deref().map(|it| read_hosts(it, warnings))
    }

    fn directives(&self) -> impl Iterator<Item = Directive> {
        let options = [&self.rank_by, &self.cpu_set, &self.bind_to, &self.membind];
        let values = self.map_by.iter().chain(options.into_iter().flatten()).chain(&self.display);
        let switches = [
            (self.nolocal, Directive::NoLocal),
            (self.oversubscribe, Directive::Overload),
            (self.use_hwthread_cpus, Directive::CountHwThreads(true)),
            (self.report_bindings, Directive::ReportBindings),
            (self.print_rank_map, Directive::List(Listing::RanksOfHosts)),
            (self.do_not_launch, Directive::DryRun),
        ];
        let rank_file =
            self.rankfile.iter().flat_map(|it| [Directive::RankFile, Directive::File(it.clone())]);
        let switches = switches.into_iter().filter_map(|(is_on, it)| is_on.then_some(it));
        values.flat_map(|it| it.0.clone()).chain(rank_file).chain(switches)
    }
}

/// The directives whose effect depends on others.
#[derive(Default)]
struct Policy {
    round: Option<Level>,
    per_part: Option<NonZero<u32>>,
    cpus_per_rank: Option<NonZero<u32>>,
    spans: bool,
    order: Option<RankOrder>,
    has_rank_file: bool,
    file: Option<PathBuf>,
}

/// Applies the options of all parts of the command line, which hold for the whole job. Returns warnings.
pub(super) fn apply<'a>(
    parts: impl Iterator<Item = &'a Args>,
    job: &mut JobSpec,
) -> Result<Vec<String>, String> {
    let (mut policy, mut warnings) = (Policy::default(), Vec::new());
    let parts = Vec::from_iter(parts);
    warnings.extend(disagreement(&parts, "-ppn", |it| it.ppn));
    warnings.extend(disagreement(&parts, "--map-by", |it| {
        (!it.map_by.is_empty()).then_some(&it.map_by)
    }));
    warnings.extend(disagreement(&parts, "--rank-by", |it| it.rank_by.as_ref()));
    warnings.extend(disagreement(&parts, "--bind-to", |it| it.bind_to.as_ref()));
    warnings.extend(disagreement(&parts, "--cpu-set", |it| it.cpu_set.as_ref()));
    warnings.extend(disagreement(&parts, "--gpus-per-proc", |it| it.gpus_per_proc));
    for part in parts {
        warnings.extend(part.directives().filter_map(|it| policy.note(it, job)));
        job.ranks_per_host = part.ppn.or(job.ranks_per_host);
        job.binding.gpus = part.gpus_per_proc.or(job.binding.gpus);
        job.rank_file = part.rankmap.clone().or(job.rank_file.take());
    }
    policy.read_file(job)?;
    policy.map(job)?;
    policy.rank(job)?;
    policy.bind(job);
    job.ranks_that_fit = policy.ranks_that_fit(job)?;
    Ok(warnings)
}

/// A warning if programs give `option` different values.
fn disagreement<'a, T: PartialEq>(
    parts: &[&'a Args],
    option: &str,
    value: impl Fn(&'a Args) -> Option<T>,
) -> Option<String> {
    let values = Vec::from_iter(parts.iter().copied().filter_map(value));
    let differ = values.windows(2).any(|pair| pair[0] != pair[1]);
    differ.then(|| format!("{option} holds for all programs, so the last one is used for each"))
}

impl Policy {
    /// Returns a warning if the directive is one.
    fn note(&mut self, directive: Directive, job: &mut JobSpec) -> Option<String> {
        let binding = &mut job.binding;
        match directive {
            Directive::MapBy(level) => (self.round, self.per_part) = (level, None),
            Directive::PerPart(ranks) => self.per_part = Some(ranks),
            Directive::Stride(parts) => binding.stride = Some(parts).filter(|it| it.get() > 1),
            Directive::CpusPerRank(cpus) => self.cpus_per_rank = Some(cpus),
            Directive::Span => self.spans = true,
            Directive::Sequential => job.is_sequential = true,
            Directive::RankFile => self.has_rank_file = true,
            Directive::File(path) => self.file = Some(path),
            Directive::Within(cpus) => binding.within = Some(cpus),
            Directive::Ordered => binding.is_ordered = true,
            Directive::Overload => (binding.may_overload, job.keeps_to_slots) = (true, false),
            Directive::KeepToSlots => job.keeps_to_slots = true,
            Directive::NoLocal => job.skips_this_host = true,
            Directive::CountHwThreads(does) => binding.counts_hwthreads = does,
            Directive::BindTo(level, width) => (binding.to, binding.width) = (Some(level), width),
            Directive::Pins(pins) => binding.pins = pins,
            Directive::RankBy(order) => self.order = Some(order),
            Directive::Memory(policy) => binding.memory = policy,
            Directive::List(listing) if job.listings.contains(&listing) => {}
            Directive::List(listing) => job.listings.push(listing),
            Directive::ReportBindings => binding.is_reported = true,
            Directive::DryRun => job.is_dry_run = true,
            Directive::Warning(warning) => return Some(warning),
        }
        None
    }

    fn read_file(&self, job: &mut JobSpec) -> Result<(), String> {
        match &self.file {
            Some(path) if self.has_rank_file => job.rank_file = Some(RankFile::read(path)?),
            Some(path) if job.is_sequential => job.hosts = Some(Hosts::read(path)?),
            Some(_) => return Err("--map-by takes :FILE= only after rankfile or seq".into()),
            None if self.has_rank_file => return Err("write --map-by rankfile:FILE=NAME".into()),
            None => {}
        }
        Ok(())
    }

    fn map(&self, job: &mut JobSpec) -> Result<(), String> {
        let Some(level) = self.round else { return Ok(()) };
        job.binding.across = Some((level, self.per_part.unwrap_or(NonZero::<u32>::MIN)));
        if let Some(ranks) = self.per_part {
            if job.ranks_per_host.is_none() {
                let parts = parts(job, level)?;
                job.ranks_per_host = Some(ranks.saturating_mul(parts));
                job.binding.assumed_parts = (!job.is_quiet).then_some((level, parts));
            }
            // Several ranks for each core is a wish to share them.
            job.binding.may_overload |=
                level >= Level::Core && ranks.get() > 1 && self.cpus_per_rank.is_none();
        } else if level == Level::Host || self.spans {
            job.at_a_time = Some(parts(job, level)?);
        }
        Ok(())
    }

    fn rank(&self, job: &mut JobSpec) -> Result<(), String> {
        let Some(order) = self.order else { return Ok(()) };
        let (ranking, level) = match order {
            RankOrder::Slot => (Ranking::ByHost, None),
            RankOrder::Node => (Ranking::Round(NonZero::<u32>::MIN), None),
            RankOrder::Parts(level) => (Ranking::ByHost, Some(level)),
            RankOrder::Span(level) => {
                let level = level.or(self.round).unwrap_or(Level::Core);
                (Ranking::Round(parts(job, level)?), Some(level))
            }
        };
        (job.ranking, job.binding.ranking) = (Some(ranking), level);
        Ok(())
    }

    fn bind(&self, job: &mut JobSpec) {
        let binding = &mut job.binding;
        if self.cpus_per_rank.is_some() && binding.width.is_none() {
            binding.width = self.cpus_per_rank;
            // `PE` counts CPUs, even where the binding names a larger part.
            let unit = if binding.counts_hwthreads { Level::HwThread } else { Level::Core };
            if binding.to != Some(Level::Host) {
                binding.to =
                    binding.to.map(|it| it.max(unit)).or(binding.counts_hwthreads.then_some(unit));
            }
        }
        // Unless another option binds the ranks, each may use the whole list.
        if binding.within.is_some() && binding.width.is_none() {
            binding.to.get_or_insert(Level::Host);
        }
    }

    /// How many ranks the launcher's host can bind under `:PE=N`.
    fn ranks_that_fit(&self, job: &JobSpec) -> Result<Option<NonZero<u32>>, String> {
        let unit = job.binding.to.unwrap_or(Level::Core);
        let Some(width) = self.cpus_per_rank.filter(|_| unit != Level::Host) else {
            return Ok(None);
        };
        // No rank straddles two of the parts that the ranks go round.
        let groups = parts(job, self.round.filter(|it| *it < Level::Core).unwrap_or(Level::Host))?;
        Ok(NonZero::new(parts(job, unit)?.get() / groups / width * groups.get()))
    }
}

/// How many parts at `level` the job may use on the launcher's host, which stands for all of them.
fn parts(job: &JobSpec, level: Level) -> Result<NonZero<u32>, String> {
    Ok(NonZero::new(job.binding.parts_here(level)? as u32).unwrap_or(NonZero::<u32>::MIN))
}
