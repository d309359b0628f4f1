//! Starts the processes of a job.
//!
//! A [`JobSpec`] is run by two kinds of process, which talk over the second's standard streams:
//!
//! - the *launcher* faces the user. It owns the terminal and the signals, and decides when the job
//!   ends and with what exit code;
//! - a *proxy* owns each host. It starts and binds the ranks, serves them PMI-1, and stays until
//!   they and all that they started have gone, even if the launcher is killed.

mod abi;
mod failure;
mod job;
mod job_signals;
mod launcher;
mod pmi_server;
mod proxy;
mod proxy_protocol;
mod spawn;

pub use abi::Abi;
pub use job::{
    Agent, Field, Hosts, JobSpec, Listing, Output, Pattern, Program, RankFile, Ranking, Remote,
    TextFile,
};
pub use launcher::SPAWN_SUBCOMMAND;
pub use proxy::{PROXY_SUBCOMMAND, serve_as_proxy};
pub use spawn::{SpawnError, await_children_at_exit, release_children};
