//! Closing and deleting a file, and standing in for the collective calls that a rank cannot make.

use std::path::Path;
use std::sync::atomic::Ordering::Relaxed;

use weft_core::{Completion, Error, Result};

use crate::agreement::{CallStart, FileCall, agree_on, begin_call, no_values};
use crate::errors::file_error;
use crate::file_system::revalidate_path;
use crate::{File, Shared};
use weft_comm::Comm;

impl File {
    /// `MPI_File_close`: syncs the file, or deletes it if its mode says so. Even after an error the
    /// file [is closed](Self::is_closed), unless some rank has refused the close or made another
    /// call.
    pub async fn close(&self) -> Result<()> {
        let Shared { comm, mode, storage, absolute_path, is_closed, .. } = &*self.0;
        let (coll, start) = loop {
            let coll = self.after_accesses().await;
            match CallStart::exchange(&coll, FileCall::Close, Ok(()), no_values).await {
                // The ranks that refused an extra call have yet to come to their close.
                Ok(start) if start.is_stray_refusal() => {}
                start => break (coll, start.map(CallStart::outcome::<()>)),
            }
        };
        // A loss closes the file too, since no later close could succeed.
        is_closed.store(!matches!(start, Ok(Err(_))), Relaxed);
        // The close has failed, but no handle may be left with which to sync or delete the file
        // later.
        if !mode.deletes_on_close && !matches!(start, Ok(Ok(()))) {
            _ = storage.sync();
        } else if mode.deletes_on_close && start.is_err() && comm.rank() == 0 {
            _ = Self::delete(absolute_path);
        }
        start??;
        if !mode.deletes_on_close {
            return agree_on(&coll, storage.sync()).await;
        }
        agree_on(&coll, if comm.rank() == 0 { Self::delete(absolute_path) } else { Ok(()) }).await
    }

    /// Whether [`close`](Self::close) has ended the file. No call may follow.
    pub fn is_closed(&self) -> bool {
        self.0.is_closed.load(Relaxed)
    }

    /// Removes the file at `path`.
    pub fn delete(path: &Path) -> Result<()> {
        revalidate_path(path);
        std::fs::remove_file(path).map_err(|cause| file_error(path, "cannot be deleted", &cause))
    }

    /// Stands in for a collective call, which then fails with `error` on the other ranks. This
    /// returns at once, and the message goes out inside this rank's later calls.
    pub fn refuse(&self, error: &Error) {
        self.refuse_as(FileCall::Refuse, error);
    }

    /// As [`refuse`](Self::refuse), for a [`close`](Self::close).
    pub fn refuse_to_close(&self, error: &Error) {
        self.refuse_as(FileCall::Close, error);
    }

    fn refuse_as(&self, call: FileCall, error: &Error) {
        let (file, error) = (self.clone(), error.clone());
        self.0.pending.begin();
        in_the_background(self.comm(), async move {
            _ = begin_call(&file.0.comm.next_coll(), call, Err(error), no_values).await;
            file.0.pending.end();
        });
    }

    /// As [`refuse`](Self::refuse), for an [`open`](Self::open) on `comm`.
    pub fn refuse_to_open(comm: &Comm, error: &Error) {
        if !comm.is_inter() {
            let (own, error) = (comm.dup(), error.clone());
            in_the_background(comm, async move {
                _ = begin_call(&own.next_coll(), FileCall::Open, Err(error), no_values).await;
            });
        }
    }

    /// Leaves the file without waiting for the other ranks. Until they have all done so too, this
    /// rank fails their collective calls and keeps serving their independent ones, in the
    /// background.
    pub fn abandon(&self) {
        if self.is_closed() {
            return;
        }
        let file = self.clone();
        in_the_background(self.comm(), async move {
            let comm = &file.0.comm;
            while let Ok(start) =
                CallStart::exchange(&comm.next_coll(), FileCall::Abandon, Ok(()), no_values).await
                && start.outcome::<()>().is_err()
            {}
        });
    }
}

fn in_the_background(comm: &Comm, work: impl Future<Output = ()> + Send + 'static) {
    comm.detach_closing(comm.worker().spawn(async {
        work.await;
        Completion::EMPTY
    }));
}
