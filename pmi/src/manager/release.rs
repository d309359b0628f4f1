//! Tells the manager whether this process may exit.
//!
//! A process that has no use for MPI for now is *released*: it may end in any way, or resume its connection.

use std::os::linux::net::SocketAddrExt;
use std::os::unix::net::{SocketAddr, UnixDatagram};
use std::sync::atomic::Ordering::Relaxed;
use std::time::{Duration, Instant};

use super::finalizer::Finalizer;
use super::{Backend, Manager};
use crate::{Error, Result};

/// How long to wait for the other ranks of the host. The socket of a rank in another network namespace never
/// appears.
const RESTART_TIMEOUT: Duration = Duration::from_secs(30);

#[derive(Default)]
pub(super) struct Release {
    stage: Stage,
    finalizer: Option<Finalizer>,
}

#[derive(Clone, Copy, Default, PartialEq, Eq)]
enum Stage {
    #[default]
    Active,
    Released,
    Finalized,
}

impl Manager {
    /// Copies the values of this host's ranks, for each key that this rank has put, so that
    /// [`get`](Self::get) finds them after a release. PMIx does not give those values to a client that has
    /// finalized once.
    pub fn keep_values(&self) {
        let Backend::Pmix(pmix) = &self.backend else { return };
        for key in std::mem::take(&mut *self.unkept_keys.lock()) {
            for rank in self.hosts.ranks_on(self.hosts.host_of(self.rank)) {
                self.key_of_rank(rank, &key).into_iter().for_each(|key| pmix.keep(rank, key));
            }
        }
    }

    /// Lets this process exit with no further request to the manager. The call waits for no other rank.
    pub fn release(&self) -> Result<()> {
        let mut release = self.release.lock();
        if release.stage != Stage::Active {
            return Ok(());
        }
        match &self.backend {
            Backend::Alone(_) => {}
            Backend::Pmix(pmix) => pmix.finalize()?,
            Backend::Pmi(client) if self.is_weft() => client.finalize()?,
            // SLURM closes the connection at `finalize`, and accepts an exit without one.
            Backend::Pmi(_) if self.is_slurm() => {}
            Backend::Pmi(client) => {
                let start = || Finalizer::start(std::os::fd::AsFd::as_fd(client));
                let finalizer =
                    release.finalizer.take().map_or_else(start, Ok).map_err(no_finalizer)?;
                release.finalizer.insert(finalizer).set(true).map_err(no_finalizer)?;
            }
        }
        release.stage = Stage::Released;
        Ok(())
    }

    /// Takes a [`release`](Self::release) back.
    pub fn resume(&self) -> Result<()> {
        let mut release = self.release.lock();
        match (release.stage, &self.backend) {
            (Stage::Finalized, _) => return Err(Error::Finalized),
            (Stage::Released, Backend::Pmix(pmix)) => pmix.rejoin()?,
            (Stage::Released, Backend::Pmi(client)) if self.is_weft() => client.send_init()?,
            // An error is ignored: a finalizer that has gone sends no `finalize` either.
            _ => release.finalizer.iter().for_each(|it| _ = it.set(false)),
        }
        release.stage = Stage::Active;
        Ok(())
    }

    /// Takes a release back on all ranks, which may then put each key again. The result must be kept until
    /// the next fence has ended.
    pub fn restart(&self) -> Result<Option<UnixDatagram>> {
        self.resume()?;
        self.round.fetch_add(1, Relaxed);
        self.unkept_keys.lock().clear();
        Ok(matches!(self.backend, Backend::Pmix(_)).then(|| self.await_neighbours()).flatten())
    }

    /// A PMIx server drops a client from a fence that is open when the client's old connection closes. So
    /// each rank binds a socket to show that it has connected again, and waits for those of its host.
    fn await_neighbours(&self) -> Option<UnixDatagram> {
        let address = |rank| {
            SocketAddr::from_abstract_name(format!("weft-restart/{rank}/{:.80}", self.job_name))
        };
        let own = address(self.rank).and_then(|it| UnixDatagram::bind_addr(&it)).ok()?;
        let (probe, deadline) = (UnixDatagram::unbound().ok()?, Instant::now() + RESTART_TIMEOUT);
        for rank in self.hosts.ranks_on(self.hosts.host_of(self.rank)) {
            while address(rank).and_then(|it| probe.connect_addr(&it)).is_err()
                && Instant::now() < deadline
            {
                std::thread::sleep(Duration::from_millis(2));
            }
        }
        Some(own)
    }

    /// Tells the manager for good that this process may now exit. It waits for no other rank.
    pub fn finalize(&self) -> Result<()> {
        let mut release = self.release.lock();
        release.finalizer.take().inspect(|it| _ = it.set(false));
        match (std::mem::replace(&mut release.stage, Stage::Finalized), &self.backend) {
            (Stage::Active, Backend::Pmix(pmix)) => pmix.finalize(),
            (Stage::Active, Backend::Pmi(client)) => client.finalize(),
            (Stage::Released, Backend::Pmi(client)) if !self.is_weft() => client.finalize(),
            _ => Ok(()),
        }
    }
}

fn no_finalizer(cause: std::io::Error) -> Error {
    Error::Finalizer(cause.to_string())
}
