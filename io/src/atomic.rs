//! Atomic mode: each access locks from its first byte to its last.

use weft_comm::summary::Common;
use weft_core::Result;

use crate::access::Transfer;
use crate::agreement::{FileCall, agree_on, begin_call, require_same};
use crate::{File, IoDirection, independent};

/// Who keeps the locks of atomic mode.
#[derive(Clone, Copy, PartialEq, Eq)]
pub enum LockProvider {
    /// The kernel, if all ranks use one mount on one host. Between hosts a mount may grant locks
    /// that hold only on its own host, and such a mount cannot be recognized reliably.
    Kernel,
    /// The file's server, on rank 0.
    FileServer,
}

impl File {
    /// Whether each access appears to the others to happen all at once.
    pub fn is_atomic(&self) -> bool {
        self.0.lock_provider.lock().is_some()
    }

    /// `MPI_File_set_atomicity`. All ranks pass the same value.
    pub async fn set_atomic(&self, is_atomic: bool) -> Result<()> {
        let coll = self.0.comm.next_coll();
        let tries_kernel = is_atomic && self.0.is_on_one_host;
        let device = tries_kernel.then(|| self.0.storage.device_with_locks()).flatten();
        let rank = self.0.comm.rank();
        let mine = Ok((Common::new(rank, is_atomic), Common::new(rank, device)));
        let (atomicity, device) = begin_call(&coll, FileCall::SetAtomicity, mine, |a, b| {
            (a.0.merge(b.0), a.1.merge(b.1))
        })
        .await?;
        let lock_provider = if !require_same(atomicity, "the atomicity")? {
            None
        } else if device.value().flatten().is_some() {
            Some(LockProvider::Kernel)
        } else {
            agree_on(&coll, self.0.server.start()).await?;
            Some(LockProvider::FileServer)
        };
        *self.0.lock_provider.lock() = lock_provider;
        Ok(())
    }

    /// Moves this rank's bytes by itself, under a lock in atomic mode.
    pub(crate) async fn transfer_alone(&self, transfer: &Transfer) -> Result<usize> {
        let Transfer { direction, region, staged } = transfer;
        let (storage, server) = (&self.0.storage, &self.0.server);
        let move_bytes = || independent::transfer(storage, *direction, region, &staged.bytes);
        let lock_provider = self.0.lock_provider.lock().filter(|_| region.len() > 0);
        match lock_provider {
            None => move_bytes(),
            Some(LockProvider::Kernel) => {
                let _lock = storage.lock(region.span(), *direction)?;
                move_bytes()
            }
            Some(LockProvider::FileServer) => {
                let held = server.lock(region.span(), *direction == IoDirection::Write).await?;
                let moved = move_bytes();
                server.unlock(held).await.and(moved)
            }
        }
    }
}
