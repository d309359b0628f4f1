//! The messages between the launcher and a proxy. A relay between them sends and receives the same.
//!
//! Output and input move one chunk at a time, and each chunk is asked for. So both ends can always read the
//! stream, and a slow reader never holds up a signal or the report of a failure.

use std::ffi::OsString;
use std::io::{self, BufRead, ErrorKind, Write};
use std::path::PathBuf;

use serde::{Deserialize, Serialize};
use weft_pmi::JOB_NAME_PREFIX;
use weft_topology::{BindingRule, HostMap, Ranges};

use crate::failure::Failure;
use crate::job::{Piece, Placement};
use crate::pmi_relay::PmiUpdate;
use crate::tree::Sibling;
use crate::{Field, JobSpec, Program};

/// The most output or input in one message.
pub(crate) const CHUNK_BYTES: usize = 64 * 1024;

/// How much a login's scripts may print before the proxy's greeting.
const MAX_BANNER_BYTES: u64 = 1 << 20;
/// The line with which a proxy starts. Its version follows.
const GREETING: &str = "weft proxy, version ";

/// What a proxy is to run.
#[derive(Clone, Debug, Default, Serialize, Deserialize)]
pub(crate) struct HostPlan {
    pub job_id: u64,
    pub size: u32,
    pub universe: u32,
    /// Which ranks share a host, as PMI has it.
    pub mapping: String,
    pub programs: Vec<Program>,
    /// This host's number in the mapping.
    pub host: u32,
    /// The ranks of this host, each with the index of its program.
    pub ranks: Vec<(u32, u32)>,
    /// The launcher's environment, if the proxy does not inherit it.
    pub environment: Vec<(OsString, OsString)>,
    pub directory: PathBuf,
    pub binding: BindingRule,
    /// The ranks that get standard input.
    pub readers: Ranges,
    /// The ranks whose output is kept.
    pub writers: Ranges,
    /// Whether each rank's standard error is its standard output.
    pub merges_output: bool,
    pub reports_exits: bool,
    /// Whether the job goes on if a host is lost.
    pub recovers: bool,
    pub reports_pids: bool,
    /// Which MPI the programs get. By default weft, in the ABI that each asks for.
    pub abi: Option<crate::Abi>,
}

impl HostPlan {
    pub fn job_name(&self) -> String {
        format!("{JOB_NAME_PREFIX}{:016x}", self.job_id)
    }

    /// What the plans of all hosts have in common.
    pub fn common(job: &JobSpec, placement: &Placement) -> Result<Self, Failure> {
        let hosts: Vec<_> = placement.ranks.iter().map(|&(host, _)| host).collect();
        let mut tag = job.output.tag.iter().flat_map(|tag| &tag.0);
        let mut common = Self {
            job_id: getrandom::u64().map_err(Failure::of_host)?,
            size: hosts.len() as u32,
            universe: placement.universe,
            mapping: HostMap::mapping_of(&hosts),
            programs: job.programs.iter().map(|it| Program { hosts: None, ..it.clone() }).collect(),
            directory: std::env::current_dir().unwrap_or(".".into()),
            binding: job.binding.clone(),
            readers: job.readers(),
            writers: job.output.writers.clone().unwrap_or(Ranges::all()),
            merges_output: job.output.is_merged,
            reports_exits: job.reports_exits,
            reports_pids: tag.any(|piece| matches!(piece, Piece::Field(Field::Pid))),
            abi: job.abi,
            ..Self::default()
        };
        if job.rank_file.is_some() {
            common.binding.pins.clear();
        }
        Ok(common)
    }
}

/// A message from the launcher to a proxy.
#[derive(Debug, PartialEq, Serialize, Deserialize)]
pub(crate) enum ProxyCommand {
    /// Send the next chunk from this pipe. The first chunk is sent unasked.
    Resume {
        host: u32,
        pipe: Pipe,
    },
    /// A chunk of standard input for the ranks that read it. It is empty at the end of the input.
    Input(#[serde(with = "serde_bytes")] Vec<u8>),
    PmiUpdate(PmiUpdate),
    /// Where the parent's relays listen. Only they get it.
    Siblings(Vec<Sibling>),
    /// Pass this signal to the ranks.
    Signal(i32),
    /// Pass this signal to the ranks, and start no more of them.
    End(i32),
    /// Say what the job's ranks are doing. It goes to the host of rank 0.
    Report {
        host: u32,
    },
    /// The launcher is still there. Only proxies on other hosts get it.
    Heartbeat,
    /// Kill everything. Closing the link means the same.
    Kill,
}

/// A message from a proxy to the launcher.
#[derive(Debug, Serialize, Deserialize)]
pub(crate) enum ProxyEvent {
    /// What a rank wrote. Empty if the pipe has ended in the middle of a line.
    Output(Pipe, #[serde(with = "serde_bytes")] Vec<u8>),
    /// A line of the proxy's own, for the user.
    Remark(String),
    PmiUpdate(PmiUpdate),
    /// Where a relay listens for its siblings. It goes no further than the parent.
    Listening(Sibling),
    /// A rank and its process id, if the plan asks for them.
    Started(u32, u32),
    /// There is room for more input, or no rank of this host reads it any more.
    InputTaken {
        wants_more: bool,
    },
    Failed(Failure),
    /// What the ranks are doing, unless they are not running MPI.
    Report(Option<String>),
    /// No process is left and all output has been sent. A proxy that holds keys answers lookups until its link
    /// closes.
    Finished {
        holds_keys: bool,
    },
}

/// One of a rank's two outputs.
#[derive(Clone, Copy, Debug, PartialEq, Eq, PartialOrd, Ord, Hash, Serialize, Deserialize)]
pub(crate) struct Pipe {
    pub rank: u32,
    pub stream: Stream,
}

#[derive(Clone, Copy, Debug, PartialEq, Eq, PartialOrd, Ord, Hash, Serialize, Deserialize)]
pub(crate) enum Stream {
    Out,
    Err,
}

impl Stream {
    pub const BOTH: [Self; 2] = [Self::Out, Self::Err];
}

/// `detail` is a word for the reader, or empty.
pub(crate) fn greet(mut link: impl Write, detail: &str) -> io::Result<()> {
    link.write_all(format!("\n{GREETING}{} {detail}\n", env!("CARGO_PKG_VERSION")).as_bytes())
}

/// Reads past the greeting, and whatever comes before it. Returns its detail.
pub(crate) fn await_greeting(link: impl BufRead) -> io::Result<String> {
    for line in link.take(MAX_BANNER_BYTES).split(b'\n') {
        let line = line?;
        let line = String::from_utf8_lossy(&line);
        match line.strip_prefix(GREETING).map(|rest| rest.split_once(' ').ok_or(rest)) {
            Some(Ok((env!("CARGO_PKG_VERSION"), detail))) => return Ok(detail.into()),
            Some(Ok((version, _)) | Err(version)) => {
                return Err(io::Error::other(format!("its weft is another, of version {version}")));
            }
            None => {}
        }
    }
    Err(ErrorKind::UnexpectedEof.into())
}

#[cfg(test)]
mod tests {
    use weft_monitor::frame::{receive, send};
    use weft_transport::sim::seeds;

    use super::*;

    #[test]
    fn messages_arrive_whole_and_a_cut_one_is_an_error() {
        for seed in seeds(200) {
            let mut random = fastrand::Rng::with_seed(seed);
            let input = (0..random.usize(..1000)).map(|_| random.u8(..)).collect();
            let commands =
                [ProxyCommand::Input(input), ProxyCommand::End(random.i32(..)), ProxyCommand::Kill];
            let mut bytes = Vec::new();
            commands.iter().for_each(|command| send(&mut bytes, command).unwrap());

            let mut link = &bytes[..];
            assert_eq!([(); 3].map(|()| receive::<ProxyCommand>(&mut link).unwrap()), commands);
            let mut cut = &bytes[..random.usize(..bytes.len())];
            let whole =
                std::iter::from_fn(|| receive::<ProxyCommand>(&mut cut).ok()).collect::<Vec<_>>();
            assert!(whole.len() < 3 && commands.starts_with(&whole), "seed {seed}");
        }
    }

    #[test]
    fn what_a_login_prints_before_the_greeting_is_passed_over() {
        let mut bytes = b"Welcome\n\xff no newline".to_vec();
        assert_eq!(await_greeting(&bytes[..]).unwrap_err().kind(), ErrorKind::UnexpectedEof);
        greet(&mut bytes, "detail").and_then(|()| send(&mut bytes, &ProxyCommand::Kill)).unwrap();
        let mut link = &bytes[..];
        assert_eq!(await_greeting(&mut link).unwrap(), "detail");
        assert_eq!(receive::<ProxyCommand>(link).unwrap(), ProxyCommand::Kill);
    }

    #[test]
    fn text_on_the_link_is_refused_at_once() {
        let error = receive::<ProxyEvent>(&b"Welcome to the cluster\n"[..]).unwrap_err();
        assert_eq!(error.kind(), ErrorKind::InvalidData);
    }
}
