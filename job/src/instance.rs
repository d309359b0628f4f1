//! What keeps MPI initialized in a process: the world model and the sessions, which all share one [`Job`].
//!
//! The first of them to open joins the job. If no process of the job has had a session, closing the world leaves the
//! job, and a later session joins it again. Otherwise the process pauses whenever nothing is open, and leaves as it
//! exits.

use weft_comm::Comm;
use weft_core::{Result, error};

use crate::Job;

/// The count of a process's users of MPI. A face keeps the process's one instance, under a lock.
#[derive(Default)]
pub struct Instance {
    /// The job that was joined last. It is never freed, since exit handlers and other threads may still use it.
    job: Option<&'static Job>,
    has_world: bool,
    sessions: usize,
    had_sessions: bool,
    /// The process has left its job, and has not joined it again.
    has_left: bool,
    /// The process is exiting with nothing open, so nothing may be opened.
    is_exiting: bool,
}

/// MPI's two ways to be initialized.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum Model {
    /// That of `MPI_Init`.
    World,
    /// That of `MPI_Session_init`.
    Session,
}

/// What [`Instance::open`] gives.
pub struct Opened {
    /// The process's job.
    pub job: &'static Job,
    /// Whether this call has joined the job, for the first time or again.
    pub has_joined: bool,
    /// The intercommunicator to the ranks that spawned the job. Only the call that joins gets it.
    pub parents: Option<Comm>,
}

impl Instance {
    /// The instance of a process that has not joined its job.
    pub const fn new() -> Self {
        Self {
            job: None,
            has_world: false,
            sessions: 0,
            had_sessions: false,
            has_left: false,
            is_exiting: false,
        }
    }

    /// Whether the world is open.
    pub fn has_world(&self) -> bool {
        self.has_world
    }

    /// Whether any session is open.
    pub fn has_sessions(&self) -> bool {
        self.sessions > 0
    }

    /// Whether the world or any session is open.
    pub fn is_open(&self) -> bool {
        self.has_world || self.has_sessions()
    }

    /// Opens the world or one more session, for the function `call`. If the process is not in its job, this joins
    /// it, which waits for all the job's processes. With `has_threads`, several threads will make calls at once.
    pub fn open(&mut self, model: Model, has_threads: bool, call: &'static str) -> Result<Opened> {
        let opened = match self.job {
            _ if self.is_exiting => {
                return Err(error!(
                    Other,
                    "this process has left its job: begin no session while it exits"
                ));
            }
            Some(job) if job.is_forked() => {
                return Err(error!(
                    Other,
                    "this process is a fork of a rank: call `exec` before using MPI"
                ));
            }
            Some(job) if self.has_left => Opened::joined(job.rejoin(has_threads, call)?),
            Some(job) => job.resume().map(|()| Opened { job, has_joined: false, parents: None })?,
            None => Opened::joined(Job::join(has_threads, call)?),
        };
        // The world and each session may have a thread of its own.
        if has_threads || self.is_open() {
            opened.job.runtime().expect_threads();
        }
        (self.job, self.has_left) = (Some(opened.job), false);
        match model {
            Model::World => self.has_world = true,
            Model::Session => (self.sessions, self.had_sessions) = (self.sessions + 1, true),
        }
        Ok(opened)
    }

    /// Closes the world, together with all the job's processes. In a forked child it only changes the count.
    pub fn close_world(&mut self) -> Result<()> {
        if let Some(job) = self.own_job() {
            // Past this reduction every receive of the world is complete, and with it the sends that were freed.
            let leaves = !job.any(self.had_sessions)?;
            if leaves {
                job.leave()?;
            }
            self.has_left = leaves;
        }
        self.has_world = false;
        self.pause_if_idle();
        Ok(())
    }

    /// Closes one of the open sessions. It waits for no call of another process.
    pub fn close_session(&mut self) {
        self.sessions -= 1;
        self.pause_if_idle();
    }

    /// The job, if nothing is open but the process is still in it.
    pub fn paused_job(&self) -> Option<&'static Job> {
        self.job.filter(|_| !self.is_open() && !self.has_left && !self.is_exiting)
    }

    /// For an exit handler: the job that the process is to finalize now, if nothing is open. It is given only once.
    pub fn begin_exit(&mut self) -> Option<&'static Job> {
        let leaves = !self.is_open() && !std::mem::replace(&mut self.is_exiting, true);
        self.own_job().filter(|_| leaves)
    }

    fn pause_if_idle(&self) {
        if let Some(job) = self.paused_job().filter(|job| !job.is_forked()) {
            job.pause();
        }
    }

    fn own_job(&self) -> Option<&'static Job> {
        self.job.filter(|job| !job.is_forked())
    }
}

impl Opened {
    fn joined(mut job: Job) -> Self {
        Self { parents: job.parents.take(), job: Box::leak(Box::new(job)), has_joined: true }
    }
}
