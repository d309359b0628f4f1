//! Entering a job.

use std::cell::Cell;
use std::sync::OnceLock;

use weft_comm::{Capacity, error};
use weft_job::Job;
use weft_settings::Settings;

use crate::{Comm, Error, Intercomm, Result};

/// A process is in one job, whoever asks.
static JOB: OnceLock<Result<Job>> = OnceLock::new();

static PARENTS: OnceLock<Option<Intercomm>> = OnceLock::new();

thread_local! {
    /// A subscriber that asks for the rank during the first [`init`] would wait for itself.
    static IS_JOINING: Cell<bool> = const { Cell::new(false) };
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
    if IS_JOINING.get() {
        return Err(error!(
            Other,
            "init is called from within itself: call it once it has returned"
        ));
    }
    let job = JOB.get_or_init(join);
    weft_log::deliver();
    static WORLD: OnceLock<Comm> = OnceLock::new();
    let job = job.as_ref().map_err(Error::clone)?;
    Ok(WORLD.get_or_init(|| Comm::new(job.world.clone())).clone())
}

fn join() -> Result<Job> {
    weft_log::defer();
    IS_JOINING.set(true);
    let job = Job::join("init");
    IS_JOINING.set(false);
    let mut job = job?;
    _ = PARENTS.set(job.parents.take().map(Intercomm::new));
    job.runtime().attach_buffer(Capacity::Automatic)?;
    job.runtime().expect_threads();
    Job::finalize_at_exit(|| JOB.get()?.as_ref().ok()).map(|()| job)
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
