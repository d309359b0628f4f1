//! `weft check-network`: checks the network between the hosts of a job, and writes a report.

mod data;
mod finding;
pub mod host;
mod log;
mod report;
mod report_file;
mod ring;
mod speed;
mod steps;

use std::path::PathBuf;
use std::process::ExitCode;
use std::sync::Arc;
use std::time::Duration;

use weft_job::Member;
use weft_pmi::Manager;

use self::data::Link;
use self::finding::{Finding, Layer};
use self::log::Log;
use self::report::Report;
use self::report_file::ReportFile;
use self::steps::{Scope, Steps};
use crate::CommandError;
use crate::bench::{raw, sizes};

const NEEDS_HOSTS: &str =
    "`weft check-network` checks the network between hosts, and this job has \
only one host. Start it on two or more:
  srun -N2 --mpi=pmix weft check-network
  mpiexec -H host1,host2 weft check-network
On one host, `weft info` shows the devices and `weft bench` measures the transports.";

/// The steps of [`check`] that are not among [`data::CHECKS`].
const OTHER_STEPS: usize = 9;

/// Check the network between the hosts of a job, and write a report
///
/// Start it on two or more hosts, as in `srun -N2 weft check-network`. Each host works with the
/// host before it and the one after it. It shows which library and device they use, sends data by
/// every protocol and checks each byte, and measures weft beside the raw transport. The report is
/// plain text, to attach to a bug report. The exit code is 0 only if every step passes.
#[derive(clap::Args)]
pub struct Args {
    /// The report's file, which must not exist [default: weft-network.txt, or the next free number]
    #[arg(long, value_name = "FILE")]
    report: Option<PathBuf>,

    /// The size of the long messages, and of those that measure the bandwidth
    #[arg(long, default_value = "1M", value_parser = parse_long_size, allow_hyphen_values = true)]
    size: usize,

    /// After how many seconds a step between two ranks counts as hung
    #[arg(long, value_name = "SECONDS", default_value_t = 30)]
    #[arg(value_parser = clap::value_parser!(u64).range(1..=86_400))]
    timeout: u64,
}

fn parse_long_size(text: &str) -> Result<usize, String> {
    let bytes = sizes::parse_size(text)?;
    if bytes == 0 { Err("use a size above 0".into()) } else { Ok(bytes) }
}

pub fn run(args: Args) -> Result<ExitCode, CommandError> {
    let log = Log::install()?;
    let mut member = Member::join("check-network")?;
    let manager = Arc::clone(&member.manager);
    let begin = || match manager.hosts().host_count() {
        1 => Err(NEEDS_HOSTS.into()),
        _ => ReportFile::create(args.report.as_deref()),
    };
    let file = (manager.rank() == 0).then(begin).transpose();
    let file = file.inspect_err(|refusal| eprintln!("weft: {refusal}"));
    if !steps::first_rank_says(&manager, "check-begins", file.is_ok(), || ())? {
        manager.exit_with(1, "");
    }

    let total = data::CHECKS.len() + OTHER_STEPS;
    let report = file?.map(|file| Report::new(file, job_in_words(&manager, &args), total));
    let steps = Steps::new(&manager, report, log, Duration::from_secs(args.timeout))?;
    check(&mut member, &steps, args.size);
    steps.finish()
}

fn job_in_words(manager: &Manager, args: &Args) -> String {
    let launcher = match (manager.is_weft(), manager.is_slurm()) {
        (true, _) => "weft's launcher",
        (_, true) => "srun",
        _ => "another launcher",
    };
    let protocol = if manager.socket().is_some() { "PMI-1" } else { "PMIx" };
    let (ranks, hosts) = (manager.size(), manager.hosts().host_count());
    format!(
        "{ranks} ranks on {hosts} hosts, started by {launcher} through {protocol}, with --size {} \
         --timeout {}",
        args.size, args.timeout
    )
}

/// Runs every step. One that fails or hangs ends the job.
fn check(member: &mut Member, steps: &Steps, size: usize) {
    let manager = Arc::clone(&member.manager);
    steps.on_every_rank("describe the hosts", Scope::Rank, |found| {
        found.extend(manager.leads_host().then(host::describe));
        if !ring::partners(&manager).any(|partner| partner.is_some()) {
            let note = "a rank with no counterpart on a neighbouring host is only started";
            found.push(Finding::Detail(note.into()));
        }
        Ok(())
    });
    steps.on_every_rank("start the transports", Scope::Rank, |found| {
        let fabric = member.prepare_fabric()?;
        found.push(Finding::Detail(fabric.summary()));
        found.extend(fabric.unused_rdma().map(Finding::Warning));
        Ok(())
    });
    through_mpi(member, steps, size);
    on_the_transport(member, steps, size);
}

fn through_mpi(member: &mut Member, steps: &Steps, size: usize) {
    let job = steps.on_every_rank("start MPI", Scope::Job, |_| member.open());
    let (world, manager) = (weft::world_of(&job), &member.manager);
    let progress = |_: &mut Vec<_>| _ = job.runtime().worker().progress();

    let mut links = Vec::new();
    steps.in_pairs("connect", &mut links, progress, |links, peer, found| {
        Link::connect(&job, peer, size, found).map(|link| links.push(link))
    });
    for (title, check) in data::CHECKS {
        steps.in_pairs(title, &mut links, progress, |links, peer, found| {
            let link = links.iter().find(|link| link.peer == peer);
            check(link.expect("each partner is connected"), found)
        });
    }
    steps.in_pairs("measure weft", &mut links, progress, |_, peer, found| {
        let mut channel = crate::bench::channel::Mpi::new(&world, peer as usize);
        speed::measure(manager, &mut channel, Layer::Mpi, peer, size, found)
    });
    drop(links);
    steps.on_every_rank("close MPI", Scope::Job, |_| job.close());
}

fn on_the_transport(member: &mut Member, steps: &Steps, size: usize) {
    let (mut fabric, mut addresses) =
        steps.on_every_rank("start the raw transport", Scope::Job, |_| member.start_fabric());
    let (manager, is_oversubscribed) = (&member.manager, member.cpu_sharing().is_oversubscribed);
    steps.in_pairs("measure the raw transport", &mut fabric, raw::drain, |fabric, peer, found| {
        let mut channel =
            raw::Raw::connect(fabric, &mut addresses, is_oversubscribed, peer, false)?;
        speed::measure(manager, &mut channel, Layer::Raw, peer, size, found)?;
        channel.unload()
    });
    steps.on_every_rank("close the raw transport", Scope::Job, |_| {
        let closed = fabric.shut_down(|idle| manager.fence(idle));
        closed.map_err(|cause| weft_comm::error!(Other, "{cause}"))
    });
}
