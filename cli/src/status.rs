//! `weft status`: shows what the ranks of a running job are doing.

use std::io::Write;
use std::process::ExitCode;

use weft_monitor::RunningJob;

use crate::CommandError;

/// Show what the ranks of a running job are doing
///
/// Run it as the job's user, on any host where the job has a rank.
#[derive(clap::Args)]
pub struct Args {
    /// A job's name as this command shows it, or its SLURM id [default: all of yours]
    job: Option<String>,
}

pub fn run(Args { job }: Args) -> Result<ExitCode, CommandError> {
    let all = RunningJob::all().map_err(|cause| format!("the jobs cannot be listed: {cause}"))?;
    let chosen =
        Vec::from_iter(all.iter().filter(|it| job.as_ref().is_none_or(|name| it.is_called(name))));
    if chosen.is_empty() {
        let which = job.map_or("of yours".into(), |name| format!("called {name:?}"));
        return Err(format!(
            "no job {which} is between MPI_Init and MPI_Finalize on {}: run this on a host that has \
             one of its ranks",
            weft_topology::host_name()
        )
        .into());
    }
    for job in chosen {
        let (program, report) = (job.program().unwrap_or_default(), job.report());
        let plural = if report.size == 1 { "" } else { "s" };
        writeln!(
            std::io::stdout(),
            "job {}: {program}, {} rank{plural}{report}",
            job.name,
            report.size
        )?;
    }
    Ok(ExitCode::SUCCESS)
}
