//! Starting a job, which then connects to the group that started it.

use std::os::fd::OwnedFd;
use std::sync::{Arc, Weak};

use parking_lot::Mutex;
use weft_core::{Class, Rank, Result, error};
use weft_launcher::{JobSpec, Program, SpawnError};

use crate::port::Listener;
use crate::socket::progress_before_poll;
use crate::{connect, connect_over_socket};
use weft_comm::{Comm, Runtime};

/// The variable that holds a [`ParentInfo`]. It does not begin with `WEFT_`, since it is no
/// setting.
const PARENT_VARIABLE: &str = "_WEFT_PARENT";

/// What a spawned process finds in its environment about its parents.
pub struct ParentInfo {
    /// The id of the job that the user started.
    pub family: u64,
    port: String,
}

/// How far a spawn has come, which tells the thread that manages the children what their end means.
enum SpawnState {
    Starting,
    /// The children ended before they had connected.
    Failed(String),
    /// The children have connected. This is the id of their job.
    Connected(u64),
    /// The spawn has failed in the parents, so the children's end needs no report.
    GivenUp,
}

impl ParentInfo {
    /// Removes the information from the environment. `None` if this process was not spawned.
    pub fn take() -> Option<Self> {
        let text = weft_pmi::take_variable(PARENT_VARIABLE)?;
        let (family, port) = text.split_once(' ')?;
        Some(Self { family: family.parse().ok()?, port: port.into() })
    }

    /// Returns the intercommunicator to the parents. All ranks of the spawned job call it.
    pub fn connect_to_parents(self, world: &Comm) -> Result<Comm> {
        connect(world, 0, || Ok((self.port, None)))
            .map_err(|error| error.within("on the way to the parents"))
    }
}

/// Starts `programs` as a new job, and returns the intercommunicator to that job.
///
/// If a child fails while it is connected, the root's job ends too.
pub fn spawn(
    comm: &Comm,
    root: Rank,
    programs: impl FnOnce() -> Result<Vec<Program>>,
) -> Result<Comm> {
    let state = Arc::new(Mutex::new(SpawnState::Starting));
    let children = connect_over_socket(comm, root, Class::Spawn, || {
        start(comm.runtime(), programs()?, &state)
    });
    let job = children.as_ref().ok().and_then(|it| comm.runtime().job_of(it.peers().get(0)?));
    let reached = job.map_or(SpawnState::GivenUp, SpawnState::Connected);
    match std::mem::replace(&mut *state.lock(), reached) {
        // The children have failed just after the handshake.
        SpawnState::Failed(cause) if children.is_ok() => {
            abort_for(comm.runtime(), &SpawnError { status: 1, cause })
        }
        _ => children,
    }
}

/// Starts the children, and returns the socket to their leader once that has connected.
fn start(
    runtime: &Arc<Runtime>,
    mut programs: Vec<Program>,
    state: &Arc<Mutex<SpawnState>>,
) -> Result<OwnedFd> {
    if programs.is_empty() {
        return Err(error!(Arg, "there is no program to spawn: give at least one"));
    }
    let mut listener = Listener::open(programs.iter().any(|program| program.hosts.is_some()))?;
    let parent_info = format!("{} {}", runtime.identity().family, listener.address);
    programs
        .iter_mut()
        .for_each(|it| it.variables.push((PARENT_VARIABLE.into(), parent_info.clone().into())));

    let (parent, shared_state) = (Arc::downgrade(runtime), Arc::clone(state));
    let on_end = move |outcome| on_children_ended(&parent, &mut shared_state.lock(), outcome);
    let cpus = runtime.manager().and_then(|manager| manager.cpus());
    let universe = std::num::NonZero::new(runtime.universe_size());
    let started = JobSpec { programs, universe, ..JobSpec::default() }.spawn(cpus, on_end);
    started.map_err(|cause| error!(Spawn, "no thread can be started for the children: {cause}"))?;
    loop {
        if let Some(socket) = listener.accept_verified(progress_before_poll(runtime))? {
            return Ok(socket);
        }
        if let SpawnState::Failed(cause) = &*state.lock() {
            return Err(error!(Spawn, "{cause}"));
        }
    }
}

/// Handles the end of the children's job. Returns whether its failure must still become the
/// parent's exit code.
fn on_children_ended(
    parent: &Weak<Runtime>,
    state: &mut SpawnState,
    outcome: Result<(), SpawnError>,
) -> bool {
    match (&*state, outcome) {
        (SpawnState::Starting, outcome) => {
            let no_mpi =
                "the spawned programs have ended without MPI_Init: spawn only MPI programs";
            *state = SpawnState::Failed(outcome.map_or_else(|it| it.cause, |()| no_mpi.into()));
        }
        (&SpawnState::Connected(job), Err(failure)) => {
            match parent.upgrade().filter(|it| it.is_connected_to(job)) {
                Some(runtime) => abort_for(&runtime, &failure),
                None => {
                    report(&failure);
                    return true;
                }
            }
        }
        _ => {}
    }
    false
}

fn abort_for(runtime: &Runtime, failure: &SpawnError) -> ! {
    report(failure);
    runtime.abort(failure.status.into())
}

fn report(SpawnError { cause, .. }: &SpawnError) {
    weft_process::say(format_args!("a spawned job has failed: {cause}"));
}
