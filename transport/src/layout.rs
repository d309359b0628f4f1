//! What the transports are told about the job when they start.

use crate::nic::NicChoice;

/// The size of a job and where it runs. The default value is a job of one rank.
#[derive(Clone, Debug, PartialEq, Eq)]
pub struct JobLayout {
    /// The number of ranks in the job.
    pub ranks: usize,
    /// How many of them are on this host.
    pub ranks_on_host: usize,
    /// The NICs by which this rank reaches the other hosts. `None` in a job on one host.
    pub between_hosts: Option<NicChoice>,
}

impl JobLayout {
    /// A job whose `ranks` are all on this host.
    pub fn on_one_host(ranks: usize) -> Self {
        Self { ranks, ranks_on_host: ranks, between_hosts: None }
    }
}

impl Default for JobLayout {
    fn default() -> Self {
        Self::on_one_host(1)
    }
}
