//! Starts the processes of a job.
//!
//! A [`JobSpec`] is run by a tree of processes, which talk over their standard streams:
//!
//! - the *launcher* faces the user. It owns the terminal and the signals, and decides when the job
//!   ends and with what exit code;
//! - a *proxy* owns each host. It starts and binds the ranks, serves them PMI-1, and stays until
//!   they and all that they started have gone, even if the launcher is killed;
//! - in a job of many hosts, *relays* between those two start the proxies and merge what they report.

mod abi;
mod failure;
mod job;
mod job_signals;
mod launcher;
mod pmi_relay;
mod pmi_server;
mod proxy;
mod proxy_protocol;
mod spawn;
mod tree;

pub use abi::Abi;
pub use job::{
    Agent, Field, Hosts, JobSpec, Listing, Output, Pattern, Program, RankFile, Ranking, Remote,
    TextFile,
};
pub use launcher::SPAWN_SUBCOMMAND;
pub use proxy::gpus::GPUS_SUBCOMMAND;
pub use spawn::{SpawnError, await_children_at_exit, release_children};
pub use tree::{PROXY_SUBCOMMAND, STEP_SUBCOMMAND, serve_as_proxy, serve_in_step};
