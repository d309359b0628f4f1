//! Entering a job. This file has the Rust API's only global state.

use std::cell::Cell;
use std::sync::{Arc, OnceLock};

use parking_lot::Mutex;
use weft_comm::{Capacity, Runtime, error};
use weft_job::{Instance, Job, Model, Opened};
use weft_settings::Settings;

use crate::{Comm, Intercomm, Result};

static INSTANCE: Mutex<Instance> = Mutex::new(Instance::new());

/// How the first attempt to join ended. The world is never closed in Rust, so a process joins only once.
static JOB: OnceLock<Result<&'static Job>> = OnceLock::new();

static PARENTS: OnceLock<Option<Intercomm>> = OnceLock::new();

thread_local! {
    /// A `tracing` subscriber that calls [`init`] while this thread holds the instance would wait for itself.
    static HOLDS_INSTANCE: Cell<bool> = const { Cell::new(false) };
}

/// Joins the job that this process was started in, and returns the communicator of all its ranks.
/// Later calls return the same one.
///
/// There is nothing to call at the end. A process that exits with success first waits for the other
/// ranks to finish; one that fails, by `?` or by a panic, ends the whole job.
///
/// weft's warnings are [`tracing`](https://docs.rs/tracing) events, and go to standard error unless
/// the program has installed a subscriber before this call. A subscriber may call weft.
pub fn init() -> Result<Comm> {
    static WORLD: OnceLock<Comm> = OnceLock::new();
    if let Some(world) = WORLD.get() {
        weft_log::deliver();
        return Ok(world.clone());
    }
    let job = open(Model::World, "init")?;
    Ok(WORLD.get_or_init(|| Comm::new(job.world.clone())).clone())
}

/// Opens the world or a session, for the function `call`.
pub(crate) fn open(model: Model, call: &'static str) -> Result<&'static Job> {
    with_instance(|instance| match JOB.get() {
        None => JOB.get_or_init(|| instance.open(model, false, call).and_then(prepare)).clone(),
        Some(Ok(_)) => instance.open(model, false, call).map(|opened| opened.job),
        Some(Err(error)) => Err(error.clone()),
    })
}

pub(crate) fn close_session() -> Result<()> {
    with_instance(|instance| {
        instance.close_session();
        Ok(())
    })
}

/// Whether `runtime` is that of the process's own job, and not of a rank of [`with_ranks`].
pub(crate) fn is_of_the_process(runtime: &Arc<Runtime>) -> bool {
    matches!(JOB.get(), Some(Ok(job)) if Arc::ptr_eq(job.runtime(), runtime))
}

fn with_instance<T>(work: impl FnOnce(&mut Instance) -> Result<T>) -> Result<T> {
    if HOLDS_INSTANCE.replace(true) {
        return Err(error!(
            Other,
            "init is called from within itself: call it once it has returned"
        ));
    }
    weft_log::defer();
    let outcome = work(&mut INSTANCE.lock());
    HOLDS_INSTANCE.set(false);
    weft_log::deliver();
    outcome
}

/// Sets up a job that has just been joined. Unlike C, Rust finalizes at exit whatever is still open.
fn prepare(Opened { job, parents, .. }: Opened) -> Result<&'static Job> {
    _ = PARENTS.set(parents.map(Intercomm::new));
    job.runtime().attach_buffer(Capacity::Automatic)?;
    job.runtime().expect_threads();
    Job::finalize_at_exit(|| JOB.get()?.as_ref().ok().copied()).map(|()| job)
}

/// Joins the job as [`init`] does. If it was [spawned](Comm::spawn), returns the intercommunicator to the
/// ranks that spawned it, until that is disconnected.
pub fn parents() -> Result<Option<Intercomm>> {
    init().map(|_| PARENTS.get().cloned().flatten().filter(|it| it.inner.is_connected()))
}

/// For the `weft` command, which starts and ends its own transports.
#[doc(hidden)]
pub fn world_of(job: &Job) -> Comm {
    Comm::new(job.world.clone())
}

/// Runs `program` on `size` ranks inside this process, and returns their results in rank order.
///
/// Each rank is a thread, and messages go through real shared memory. When a rank fails or panics,
/// the others' calls fail rather than hang, and this call fails or panics as that rank did.
///
/// ```
/// let sums = weft::with_ranks(4, |world| world.all_reduce(world.rank(), weft::Sum))?;
/// assert_eq!(sums, [6; 4]);
/// # Ok::<(), weft::Error>(())
/// ```
pub fn with_ranks<T: Send>(
    size: usize,
    program: impl Fn(Comm) -> Result<T> + Sync,
) -> Result<Vec<T>> {
    let (settings, _) = Settings::from_env().map_err(|cause| error!(Other, "{cause}"))?;
    weft_log::defer();
    let results = Job::in_process(size, &settings, |job| {
        job.runtime().attach_buffer(Capacity::Automatic)?;
        program(Comm::new(job.world.clone()))
    });
    weft_log::deliver();
    results
}
