//! Sessions, with which a library uses MPI apart from the rest of its program.

use std::fmt;
use std::sync::Arc;

use weft_comm::{Capacity, Runtime, error};
use weft_job::Model;

use crate::{Comm, Communicator, Group, ProcessSet, Result, start};

/// One user's entry into MPI, which needs no [`init`](crate::init) and shares no communicator with other users.
///
/// ```standalone_crate
/// use weft::{ProcessSet, Session};
///
/// let session = Session::new()?;
/// let comm = session.communicator(&session.group(ProcessSet::World), "org.example.solver")?;
/// assert_eq!(comm.all_reduce(1, weft::Sum)?, comm.size());
/// drop(comm);
/// session.finalize()?;
/// # Ok::<(), weft::Error>(())
/// ```
///
/// A session that is dropped, and not [finalized](Self::finalize), stays open until the process exits, as the world
/// does. So an error that leaves `main` ends the whole job.
pub struct Session {
    inner: weft_comm::Session,
    runtime: Arc<Runtime>,
    /// Whether it counts among the users of the process's job. The ranks of `with_ranks` have no such count.
    is_counted: bool,
}

impl Session {
    /// Opens a session. A process's first session or [`init`](crate::init) joins the job, and waits for the same on
    /// all other ranks. Later ones wait for nobody.
    pub fn new() -> Result<Self> {
        Self::on(start::open(Model::Session, "Session::new")?.runtime(), true)
    }

    /// Opens a session of the rank that has `comm`. This is how a rank of [`with_ranks`](crate::with_ranks) gets one.
    pub fn beside(comm: &Communicator) -> Result<Self> {
        let runtime = comm.inner.runtime();
        if start::is_of_the_process(runtime) { Self::new() } else { Self::on(runtime, false) }
    }

    fn on(runtime: &Arc<Runtime>, is_counted: bool) -> Result<Self> {
        let inner = weft_comm::Session::default();
        inner.send_buffer().attach(Capacity::Automatic, 0)?;
        Ok(Self { inner, runtime: Arc::clone(runtime), is_counted })
    }

    /// The processes of `set`.
    pub fn group(&self, set: ProcessSet) -> Group {
        Group(set.group(&self.runtime, Some(self.inner.clone())))
    }

    /// A communicator of `group`. Only the members call, and all pass the same `tag`. Calls that may run at the same
    /// time, as in two libraries, need different tags.
    pub fn communicator(&self, group: &Group, tag: &str) -> Result<Comm> {
        let group = self.inner.adopt(&group.0);
        let making = self.runtime.comm_of(&group, tag.as_bytes());
        self.call("communicator", || self.runtime.block_on(making)).map(Comm::new)
    }

    /// Waits for the session's sends that were buffered or dropped, and until the other ranks have left its files too,
    /// and closes it. Its communicators, windows and files must have been dropped. Otherwise this fails, and the
    /// session stays open until the process exits, like one that is dropped.
    ///
    /// A process that has nothing open may end in any way, even by `exec`, and may open another session. If it
    /// exits with success, it first waits for the other ranks.
    pub fn finalize(self) -> Result<()> {
        self.call("finalize", || {
            if self.inner.is_in_use() {
                let remedy = "drop its communicators, windows and files first";
                return Err(error!(Session, "the session is still in use: {remedy}"));
            }
            self.inner.finish_sends(&self.runtime)
        })?;
        if self.is_counted { start::close_session() } else { Ok(()) }
    }

    fn call<T>(&self, call: &'static str, body: impl FnOnce() -> Result<T>) -> Result<T> {
        self.runtime.call(call, body).map_err(|error| error.at(self.runtime.rank(), call))
    }
}

impl Drop for Session {
    fn drop(&mut self) {
        self.inner.abandon(&self.runtime);
    }
}

impl fmt::Debug for Session {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        f.debug_struct("Session").field("rank", &self.runtime.rank()).finish_non_exhaustive()
    }
}
