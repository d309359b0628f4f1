//! Telling the manager whether this process may end.
//!
//! A process that has no use of MPI for now is *released*: it may end in any way, or take the link up again.

use std::os::linux::net::SocketAddrExt;
use std::os::unix::net::{SocketAddr, UnixDatagram};
use std::sync::atomic::Ordering::Relaxed;
use std::time::{Duration, Instant};

use super::stand_in::StandIn;
use super::{Link, Manager};
use crate::{Error, Result};

/// The socket of a rank in another network namespace never shows.
const RESTART_PATIENCE: Duration = Duration::from_secs(30);

#[derive(Default)]
pub(super) struct Release {
    stage: Stage,
    stand_in: Option<StandIn>,
}

#[derive(Clone, Copy, Default, PartialEq, Eq)]
enum Stage {
    #[default]
    Active,
    Released,
    Finalized,
}

impl Manager {
    /// Makes sure that [`get`](Self::get) still finds, after a release, the keys that this rank has put too.
    /// A PMIx client that has finalized once is no longer given the values of its own host.
    pub fn keep_values(&self) {
        let Link::Pmix(pmix) = &self.link else { return };
        for key in std::mem::take(&mut *self.unkept_keys.lock()) {
            for rank in self.hosts.ranks_on(self.hosts.host_of(self.rank)) {
                self.key_of_rank(rank, &key).into_iter().for_each(|key| pmix.keep(rank, key));
            }
        }
    }

    /// Lets this process end without another word. It waits for no rank.
    pub fn release(&self) -> Result<()> {
        let mut release = self.release.lock();
        if release.stage != Stage::Active {
            return Ok(());
        }
        match &self.link {
            Link::Alone(_) => {}
            Link::Pmix(pmix) => pmix.finalize()?,
            Link::Pmi(client) if self.is_weft() => client.finalize()?,
            // It closes the link at `finalize`, but does not miss that.
            Link::Pmi(_) if self.is_slurm() => {}
            Link::Pmi(client) => {
                let start = || StandIn::start(std::os::fd::AsFd::as_fd(client));
                let stand_in =
                    release.stand_in.take().map_or_else(start, Ok).map_err(no_stand_in)?;
                release.stand_in.insert(stand_in).set(true).map_err(no_stand_in)?;
            }
        }
        release.stage = Stage::Released;
        Ok(())
    }

    /// Takes a [`release`](Self::release) back.
    pub fn resume(&self) -> Result<()> {
        let mut release = self.release.lock();
        match (release.stage, &self.link) {
            (Stage::Finalized, _) => return Err(Error::Finalized),
            (Stage::Released, Link::Pmix(pmix)) => pmix.rejoin()?,
            (Stage::Released, Link::Pmi(client)) if self.is_weft() => client.greet()?,
            // One that has gone finalizes nothing either.
            _ => release.stand_in.iter().for_each(|it| _ = it.set(false)),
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
        Ok(matches!(self.link, Link::Pmix(_)).then(|| self.await_neighbours()).flatten())
    }

    /// A PMIx server drops a client from a fence that is open when the client's old connection closes. So
    /// each rank binds a socket to show that it has connected again, and waits for those of its host.
    fn await_neighbours(&self) -> Option<UnixDatagram> {
        let address = |rank| {
            SocketAddr::from_abstract_name(format!("weft-restart/{rank}/{:.80}", self.job_name))
        };
        let own = address(self.rank).and_then(|it| UnixDatagram::bind_addr(&it)).ok()?;
        let (probe, deadline) = (UnixDatagram::unbound().ok()?, Instant::now() + RESTART_PATIENCE);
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
        release.stand_in.take().inspect(|it| _ = it.set(false));
        match (std::mem::replace(&mut release.stage, Stage::Finalized), &self.link) {
            (Stage::Active, Link::Pmix(pmix)) => pmix.finalize(),
            (Stage::Active, Link::Pmi(client)) => client.finalize(),
            (Stage::Released, Link::Pmi(client)) if !self.is_weft() => client.finalize(),
            _ => Ok(()),
        }
    }
}

fn no_stand_in(cause: std::io::Error) -> Error {
    Error::StandIn(cause.to_string())
}
