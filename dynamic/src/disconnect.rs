//! Ending a connection between jobs, in `MPI_Comm_disconnect` or at the end of a job.
//!
//! It takes two barriers. After the first, every process has received all that it needs. A process that
//! has passed the second knows that of the others, and may close its links.

use std::sync::Arc;
use std::time::{Duration, Instant};

use weft_comm::metadata::Metadata;
use weft_comm::{Comm, Connection, Contexts, Runtime};
use weft_core::{Request, Result};

/// How long the second barrier is waited for. The last message of any exchange may be lost unnoticed,
/// since its sender closes its links next.
const SECOND_BARRIER_TIMEOUT: Duration = Duration::from_secs(5);
const LONGEST_SLEEP: Duration = Duration::from_millis(5);

/// Waits for all the processes of `comm`, which must not be used afterwards. If `comm` is the last
/// communicator of their connection, this also waits for their messages and ends the connection.
pub fn disconnect(comm: &Comm) -> Result<()> {
    let (runtime, coll) = (comm.runtime(), comm.next_coll());
    let processes = comm.size() + if comm.is_inter() { comm.peer_count() } else { 0 };
    // The runtime's table of connections has the one other share.
    let is_last = |connection: &Arc<Connection>| {
        Arc::strong_count(connection) == 2 && connection.processes().count() == processes as usize
    };
    let connection = comm.take_connection().filter(is_last);
    let mut vote = Metadata::from_iter([u64::from(connection.is_some())]);
    let mut votes = vec![runtime.block_on(vote.allgather(&coll))?];
    if comm.is_inter() {
        votes.push(runtime.block_on(vote.allgather_across(&coll, comm.peer_count() as usize))?);
    }
    let is_unanimous = votes.iter().flat_map(Metadata::iter).all(|it| it == 1);
    if let Some(connection) = connection.filter(|_| is_unanimous) {
        let leaving = runtime.connected_only_by(&connection);
        comm.worker().wait_until(|engine| {
            (!leaving.iter().any(|&it| engine.is_busy_with(it))).then_some(())
        });
        close(runtime, &[connection]);
        comm.keep_contexts_open();
        forget_contexts(runtime, comm.contexts());
    }
    Ok(())
}

/// Ends each of `connections`, once all its processes have come to do so or are lost.
pub fn close(runtime: &Arc<Runtime>, connections: &[Arc<Connection>]) {
    let begin = |connection: &Arc<Connection>| {
        let comm = connection.closing_comm(runtime);
        let (connection, barrier) = (Arc::clone(connection), comm.barrier().start());
        Closing { connection, barrier, comm, second_began: None }
    };
    let mut closings: Vec<_> = connections.iter().map(begin).collect();
    let (began, _waiting) = (Instant::now(), runtime.worker().note_wait());
    loop {
        let is_busy = runtime.worker().progress();
        closings.retain_mut(|closing| !closing.has_ended(runtime));
        if closings.is_empty() {
            break;
        } else if !is_busy {
            std::thread::sleep((began.elapsed() / 8).min(LONGEST_SLEEP));
        }
    }
    for connection in connections {
        runtime.remove_connection(connection);
        forget_contexts(runtime, connection.closing_contexts());
    }
}

/// Drops the messages on `contexts`, and keeps no record of them, since nobody will send another.
fn forget_contexts(runtime: &Runtime, contexts: Contexts) {
    runtime.worker().with(|engine| {
        engine.free_contexts(contexts.range());
        engine.open_contexts(contexts.range());
    });
}

/// One connection on its way through the two barriers.
struct Closing {
    connection: Arc<Connection>,
    comm: Comm,
    barrier: Request,
    second_began: Option<Instant>,
}

impl Closing {
    /// Starts the second barrier once the first has ended. A barrier that a loss fails has ended too.
    fn has_ended(&mut self, runtime: &Runtime) -> bool {
        match (runtime.worker().with(|engine| engine.take(&mut self.barrier)), self.second_began) {
            (Some(_), None) => {
                // The first process to pass the second barrier may exit while the others are still in it.
                self.connection.mark_closing();
                self.comm.outlast_losses();
                (self.barrier, self.second_began) =
                    (self.comm.barrier().start(), Some(Instant::now()));
                false
            }
            (None, Some(began)) if began.elapsed() > SECOND_BARRIER_TIMEOUT => {
                runtime.detach(std::mem::replace(&mut self.barrier, Request::DONE));
                true
            }
            (ended, _) => ended.is_some(),
        }
    }
}
