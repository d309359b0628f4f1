//! The process that the user starts. It handles the terminal, and leaves the ranks to a proxy on each host.

mod console;
mod display;
mod files;
mod input;
mod lines;
mod losses;
mod slingshot;
mod supervisor;
mod tags;

use std::io::{self, Write};
use std::process::ExitCode;
use std::sync::Arc;

use weft_monitor::frame;
use weft_process::make_room_for_peers;
use weft_settings::Settings;
use weft_topology::Level;

use self::slingshot::VniStep;
use crate::JobSpec;
use crate::failure::Failure;
use crate::job::{Allocation, Placement};
use crate::proxy_protocol::HostPlan;
use crate::tree::{AgentCommand, HostShare, Subtree};

/// The one argument with which a rank starts `weft` to run a job that it spawns.
pub const SPAWN_SUBCOMMAND: &str = "run-spawned";

/// What the launcher's threads tell the supervisor.
enum SupervisorEvent {
    Signal(i32),
    Failed(Failure),
    Report(Option<String>),
    ProxiesGone,
    /// A writer has written all that it was given before a flush.
    Flushed,
}

/// What the launcher's standard input is.
#[derive(Clone, Copy, PartialEq, Eq)]
enum StdinRole {
    ForRanks,
    /// A pipe from the rank that spawned the job. It closes only when that rank has gone.
    ParentPipe,
}

impl JobSpec {
    /// Runs the job to its end and gives its exit code. A failure is explained on standard error.
    ///
    /// The job gets this process's standard streams and signals for good, so exit after this call.
    /// The running executable is started again as each host's proxy: given
    /// [`PROXY_SUBCOMMAND`](crate::PROXY_SUBCOMMAND), it must call
    /// [`serve_as_proxy`](crate::serve_as_proxy), and given [`STEP_SUBCOMMAND`](crate::STEP_SUBCOMMAND),
    /// [`serve_in_step`](crate::serve_in_step).
    pub fn run(self) -> ExitCode {
        conclude(self.launch(StdinRole::ForRanks))
    }

    /// As [`run`](Self::run), for the job that a rank has written to standard input.
    pub fn run_spawned() -> ExitCode {
        conclude(
            frame::receive::<Self>(io::stdin())
                .map_err(Into::into)
                .and_then(|it| it.launch(StdinRole::ParentPipe)),
        )
    }

    fn launch(mut self, input: StdinRole) -> Result<u8, Box<dyn std::error::Error>> {
        // Rank 0 warns of misspelt settings, as it does under any launcher.
        let given = self.programs.iter().take(1).flat_map(|it| it.variables.iter().cloned());
        let (settings, _unknown) = Settings::from_vars(std::env::vars_os().chain(given))?;
        if !settings.bind {
            self.binding.to.get_or_insert(Level::Host);
        }
        // An allocation that cannot be read stops only a job that needs its hosts.
        let needs_hosts = input == StdinRole::ForRanks && self.hosts.is_none();
        let allocation =
            Allocation::from_env().or_else(|it| if needs_hosts { Err(it) } else { Ok(None) })?;
        let default = allocation.as_ref().filter(|_| needs_hosts).map(|it| &it.hosts);
        let placement = Arc::new(Placement::new(&self, default)?);
        let size = placement.ranks.len();
        for (ranks, role) in
            [(&self.readers, "take the input"), (&self.output.writers, "give the output")]
        {
            if let Some(Err(rank)) = ranks.as_ref().map(|it| it.below(size)) {
                return Err(
                    format!("rank {rank} cannot {role}: the job's last is {}", size - 1).into()
                );
            }
        }
        if !self.listings.is_empty() {
            display::print(&self, &placement).map_err(|it| Failure::Output(it.to_string()))?;
        }
        if self.is_dry_run {
            return Ok(0);
        }
        // A spawned job must talk to its parents, so a VNI of its own would be of no use.
        let slurm = allocation.as_ref().filter(|_| input == StdinRole::ForRanks);
        let vni = VniStep::start(&placement.hosts, slurm)?;
        let weft = std::env::current_exe()?;
        let hosts = HostShare::of_each_host(&self, &placement).into_iter().map(|mut host| {
            host.variables.extend_from_slice(
                vni.as_ref().map_or(&[], |it| it.variables(host.index as usize)),
            );
            let (allocation, ssh) = (allocation.as_ref(), &settings.ssh.0);
            (AgentCommand::to(&mut host.name, allocation, &self.remote, ssh, &weft), host)
        });
        let width = settings.launch_width.0;
        let common =
            HostPlan { recovers: settings.recovery, ..HostPlan::common(&self, &placement)? };
        let subtrees = Subtree::of_job(&common, width, hosts);
        make_room_for_peers(subtrees.len());
        Ok(supervisor::supervise(&self, &placement, subtrees, input, &settings)?)
    }
}

fn conclude(status: Result<u8, Box<dyn std::error::Error>>) -> ExitCode {
    let explain = |error| {
        _ = writeln!(io::stderr(), "weft: {error}");
        1
    };
    status.unwrap_or_else(explain).into()
}
