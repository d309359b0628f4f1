//! The process that the user starts: it faces the terminal, and leaves the ranks to a proxy.

mod console;
mod input;
mod lines;
mod proxy_link;
mod supervisor;

use std::ffi::OsString;
use std::io::Write;
use std::num::NonZero;
use std::process::ExitCode;

use weft_settings::Settings;

use crate::failure::Failure;
use crate::link::Plan;

/// A program to run as the ranks of a job on this host.
///
/// ```no_run
/// let two = std::num::NonZero::new(2).unwrap();
/// let code = weft_launch::Job::new("echo").args(["hello"]).ranks(two).run();
/// ```
#[derive(Clone, Debug)]
#[must_use]
pub struct Job {
    program: OsString,
    args: Vec<OsString>,
    ranks: Option<NonZero<u32>>,
}

/// What the launcher's threads tell the supervisor.
enum Notice {
    Signal(i32),
    Failed(Failure),
    ProxyGone,
    /// A writer has written all that it was given before a flush.
    Flushed,
}

impl Job {
    /// A job with one rank for each core. `program` is sought on `PATH`, then in the working directory.
    pub fn new(program: impl Into<OsString>) -> Self {
        Self { program: program.into(), args: Vec::new(), ranks: None }
    }

    /// Adds arguments for the program.
    pub fn args(mut self, args: impl IntoIterator<Item = impl Into<OsString>>) -> Self {
        self.args.extend(args.into_iter().map(Into::into));
        self
    }

    /// Sets the number of ranks.
    pub fn ranks(self, ranks: NonZero<u32>) -> Self {
        Self { ranks: Some(ranks), ..self }
    }

    /// Runs the job to its end and gives its exit code. A failure is explained on standard error.
    ///
    /// The job gets this process's standard streams and signals for good, so exit after this call.
    /// The running executable is started again as the proxy: given
    /// [`PROXY_SUBCOMMAND`](crate::PROXY_SUBCOMMAND), it must call
    /// [`serve_as_proxy`](crate::serve_as_proxy).
    pub fn run(self) -> ExitCode {
        let status = self.launch().unwrap_or_else(|error| {
            _ = writeln!(std::io::stderr(), "weft: {error}");
            1
        });
        status.into()
    }

    fn launch(self) -> Result<u8, Box<dyn std::error::Error>> {
        // Misspelt names are for rank 0 to mention, as it does under any launcher.
        let (settings, _unknown) = Settings::from_env()?;
        let job_id = getrandom::u64().map_err(Failure::of_host)?;
        let Self { program, args, ranks } = self;
        Ok(supervisor::supervise(&Plan { job_id, program, args, ranks, bind: settings.bind })?)
    }
}

/// Starts a thread that is never joined, since it may be blocked on the terminal.
fn detach(name: &str, body: impl FnOnce() + Send + 'static) -> std::io::Result<()> {
    std::thread::Builder::new().name(name.into()).spawn(body).map(drop)
}
