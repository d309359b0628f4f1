//! `weft tune`: times the collective algorithms in a job, and writes a tuning table.

mod race;
mod sweep;
mod table_file;
mod workload;

use std::env;
use std::io::{self, Write};
use std::path::PathBuf;
use std::process::ExitCode;
use std::time::Duration;

use weft_comm::select::tuning::Shape;
use weft_job::Member;

use self::table_file::TableFile;
use crate::CommandError;

/// Time the collective algorithms on a job's shape, and write a table for WEFT_TUNING
///
/// Start it as you start your program, under mpiexec or srun, with the same ranks, hosts and binding.
/// Started alone, it runs the ranks that `mpiexec` would run without -n.
#[derive(clap::Args)]
pub struct Args {
    /// The table to write
    #[arg(default_value = "weft-tuning.txt")]
    file: PathBuf,

    /// Replace the file if it exists
    #[arg(long)]
    force: bool,

    /// About how many seconds to measure for, at most. Sizes that do not fit keep their defaults
    #[arg(long, value_name = "SECONDS", default_value = "120", value_parser = seconds)]
    #[arg(allow_hyphen_values = true)]
    time: Duration,

    /// Memory for each rank's buffers. The largest size that is measured is an eighth of it
    #[arg(long, value_name = "SIZE", default_value = "128MiB", value_parser = memory)]
    #[arg(allow_hyphen_values = true)]
    memory: usize,
}

fn seconds(text: &str) -> Result<Duration, &'static str> {
    let seconds = text.parse().ok().filter(|it| (0.001..=1e6).contains(it));
    seconds.map(Duration::from_secs_f64).ok_or("use a number of seconds from 0.001 to 1000000")
}

fn memory(text: &str) -> Result<usize, &'static str> {
    let bytes = weft_settings::parse_size(text).filter(|it| (1 << 10..=8 << 30).contains(it));
    bytes.map(|it| it as usize).ok_or("use a size from 1KiB to 8GiB, such as 256MiB")
}

pub fn run(args: Args) -> Result<ExitCode, CommandError> {
    if !weft_pmi::started_by_a_manager() {
        let tune = weft_launcher::Program::new(env::current_exe()?, env::args_os().skip(1));
        return Ok(weft_launcher::JobSpec::of(tune).run());
    }
    let mut member = Member::join("tune")?;
    // The table is measured against the defaults, and WEFT_TUNING may already name the file to come.
    let settings = &mut member.settings;
    (settings.algorithm, settings.tuning, settings.reproducible) = Default::default();
    // The checker's own collectives would be taken for those that are timed.
    settings.check = false;
    let job = member.open().map_err(|error| error.at(member.manager.rank(), "tune"))?;
    let world = weft::world_of(&job);
    let is_first = world.rank() == 0;
    let file = is_first.then(|| match world.size() {
        1 => Err("`weft tune` needs two ranks or more: start it as you start your program".into()),
        _ => TableFile::check(&args.file, args.force),
    });
    let is_refused = world.all_reduce(u8::from(matches!(file, Some(Err(_)))), weft::Max)? > 0;

    let shape = Shape::of(job.world.team()).expect("a world is of one job");
    // A closed pipe must not cost the measurements.
    let say = |line: &str| _ = is_first.then(|| writeln!(io::stdout(), "{line}"));
    let hosts = if shape.hosts == 1 { "1 host".into() } else { format!("{} hosts", shape.hosts) };
    let scope = format!("{} ranks on {hosts}", world.size());
    let findings = (!is_refused).then(|| {
        say(&format!("Tuning {scope}, for at most about {} s", args.time.as_secs_f64()));
        sweep::measure(&world, job.runtime().algorithms(), &args, say)
    });
    let findings = findings.transpose()?;
    job.close()?;
    member.manager.finalize()?;

    if let Some((file, findings)) = file.transpose()?.zip(findings) {
        let rules = findings.rules();
        let text = table_file::text(&scope, shape, &rules);
        // The table is shown, so that a full disk does not cost the measurements either.
        let path = file.write(&text).inspect_err(|_| say(&text))?;
        if findings.unmeasured > 0 {
            let count = findings.unmeasured;
            say(&format!(
                "{count} cases did not fit the time, and keep their defaults: raise --time"
            ));
        }
        let (count, path) = (rules.len(), path.display());
        say(&format!("Rules written: {count}. To use them, set WEFT_TUNING={path}"));
    }
    Ok(ExitCode::SUCCESS)
}
