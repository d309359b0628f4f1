//! Gets one Slingshot VNI (virtual network identifier) for all the hosts of a job under SLURM.
//!
//! Slingshot carries packets only within a VNI. SLURM gives each step its own, and a step of one node
//! usually none, and the launcher's own host is in no step. One more step therefore spans all the hosts,
//! and idles until the job ends. The NICs admit any process of a step's user to its VNI, so the ranks need only
//! that step's variables.

use std::collections::HashMap;
use std::ffi::OsString;
use std::io::{BufRead, BufReader};
use std::os::unix::process::CommandExt;
use std::process::{Child, Command, Stdio};
use std::{env, fs};

use crate::failure::Failure;
use crate::job::{Allocation, Scheduler};
use crate::tree::{leave_step, node_list};

/// What libfabric's `cxi` provider reads. The last two differ from node to node.
const VARIABLES: [&str; 4] =
    ["SLINGSHOT_VNIS", "SLINGSHOT_TCS", "SLINGSHOT_DEVICES", "SLINGSHOT_SVC_IDS"];
const SRUN: &str = "--ntasks-per-node=1 --overlap --overcommit --mpi=none --cpu-bind=none --kill-on-bad-exit --quiet";
/// Starts each task's line, since a task's prolog may print too.
const MARK: &str = "weft-vni";

/// The idle step. Dropping it closes its input, which ends the step, and with that the VNI.
pub(super) struct VniStep {
    srun: Child,
    /// The variables of each host, in the order of the job's hosts.
    variables: Vec<Vec<(OsString, OsString)>>,
}

impl VniStep {
    /// Starts the step, if `hosts` are several nodes of SLURM's, and this host has Slingshot.
    pub fn start(
        hosts: &[String],
        allocation: Option<&Allocation>,
    ) -> Result<Option<Self>, Failure> {
        let has_slingshot = || {
            env::var_os(VARIABLES[0]).is_some()
                || fs::read_dir("/sys/class/cxi").is_ok_and(|mut nics| nics.next().is_some())
        };
        let slurm = allocation
            .filter(|it| it.scheduler == Scheduler::Slurm && hosts.len() > 1 && has_slingshot());
        let nodes = hosts.iter().map(|host| slurm?.name_of(host)).collect::<Option<Vec<_>>>();
        let Some(nodes) = nodes else { return Ok(None) };

        let values = VARIABLES.map(|name| format!("${name}")).join(" ");
        let mut srun = Command::new("srun");
        leave_step(&mut srun);
        VARIABLES.iter().for_each(|name| _ = srun.env_remove(name));
        srun.args(SRUN.split(' '))
            .args(["--nodes", "--ntasks"].map(|option| format!("{option}={}", nodes.len())))
            .arg(format!("--nodelist={}", node_list(nodes.iter().copied())))
            // The tasks end with their input, which also closes if the launcher is killed.
            .args([
                "/bin/sh",
                "-c",
                &format!(r#"echo "{MARK} $SLURMD_NODENAME {values}"; read _; true"#),
            ]);
        let failure = |node: &str, cause: String| Failure::Host {
            host: node.into(),
            cause: format!("the step that gets the job's Slingshot VNI cannot start ({cause})"),
        };
        // A Ctrl-C is for the ranks, which need the VNI until they have ended.
        let srun = srun.process_group(0).stdin(Stdio::piped()).stdout(Stdio::piped()).spawn();
        let srun = srun.map_err(|cause| failure(nodes[0], format!("srun: {cause}")))?;
        let mut step = Self { srun, variables: Vec::new() };

        let lines = BufReader::new(step.srun.stdout.as_mut().expect("piped"))
            .split(b'\n')
            .map_while(Result::ok);
        let mut by_node: HashMap<_, _> =
            lines.filter_map(|line| parse(&line)).take(nodes.len()).collect();
        for node in nodes {
            let variables =
                by_node.remove(node).ok_or_else(|| failure(node, "see srun's message".into()))?;
            step.variables.push(variables);
        }
        Ok(Some(step))
    }

    /// The variables for the ranks of the job's host number `host`. There are none if SLURM manages no VNIs.
    pub fn variables(&self, host: usize) -> &[(OsString, OsString)] {
        &self.variables[host]
    }
}

/// Reads a task's line as its node's name and variables.
fn parse(line: &[u8]) -> Option<(String, Vec<(OsString, OsString)>)> {
    let mut words = str::from_utf8(line).ok()?.strip_prefix(MARK)?.split(' ').skip(1);
    let node = words.next()?.into();
    let set = VARIABLES.iter().zip(words).filter(|(_, value)| !value.is_empty());
    Some((node, set.map(|(name, value)| (name.into(), value.into())).collect()))
}
