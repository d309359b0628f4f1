//! Processes that spawn, connect and find each other.

use std::ffi::OsString;
use std::num::NonZero;
use std::os::fd::AsFd;
use std::path::PathBuf;
use std::time::Duration;
use std::{fmt, slice};

use weft_comm::{CallKind, error};

use crate::{Comm, Communicator, Info, Intercomm, Result};

/// A program to [`spawn`](Comm::spawn): by default one process of it, on the host of the first rank.
#[derive(Clone, Debug)]
#[must_use]
pub struct Program {
    inner: weft_dynamic::Program,
    ranks: usize,
    hosts: Option<String>,
    info: Info,
}

impl Program {
    /// `name` is sought on `PATH`, and then in the working directory.
    pub fn new(name: impl Into<OsString>) -> Self {
        Self {
            inner: weft_dynamic::Program::new(name, [""; 0]),
            ranks: 1,
            hosts: None,
            info: Info::new(),
        }
    }

    /// The program that is running, with no arguments.
    pub fn current() -> Result<Self> {
        std::env::current_exe()
            .map(Self::new)
            .map_err(|cause| error!(Spawn, "this program's file is unknown: {cause}"))
    }

    /// Adds arguments.
    pub fn args(mut self, args: impl IntoIterator<Item: Into<OsString>>) -> Self {
        self.inner.args.extend(args.into_iter().map(Into::into));
        self
    }

    /// Sets a variable, besides those that it inherits.
    pub fn env(mut self, name: impl Into<OsString>, value: impl Into<OsString>) -> Self {
        self.inner.variables.push((name.into(), value.into()));
        self
    }

    /// Sets how many processes run the program.
    pub fn ranks(self, ranks: usize) -> Self {
        Self { ranks, ..self }
    }

    /// Sets where the processes run: a host, or a list such as `a:2,b`.
    pub fn hosts(self, hosts: impl Into<String>) -> Self {
        Self { hosts: Some(hosts.into()), ..self }
    }

    /// Sets the processes' working directory.
    pub fn directory(mut self, directory: impl Into<PathBuf>) -> Self {
        self.inner.directory = Some(directory.into());
        self
    }

    /// Sets folders, with colons between them, in which the program is sought first.
    pub fn search_path(mut self, folders: impl Into<OsString>) -> Self {
        self.inner.search_path = Some(folders.into());
        self
    }

    /// Sets hints under C's keys `host`, `hostfile`, `wdir` and `path`. They override what the methods above set.
    ///
    /// ```standalone_crate
    /// let world = weft::init()?;
    /// if weft::parents()?.is_none() {
    ///     world.spawn(&weft::Program::current()?.info(&weft::Info::new().with("wdir", "/")))?;
    /// } else {
    ///     assert_eq!(std::env::current_dir().unwrap(), std::path::Path::new("/"));
    /// }
    /// # Ok::<(), weft::Error>(())
    /// ```
    pub fn info(self, info: &Info) -> Self {
        Self { info: info.clone(), ..self }
    }

    fn checked(&self) -> Result<weft_dynamic::Program> {
        let ranks = u32::try_from(self.ranks).ok().and_then(NonZero::new);
        let ranks = ranks.ok_or_else(|| {
            error!(Arg, "{} processes cannot be spawned: ask for one or more", self.ranks)
        })?;
        let hosts = self
            .hosts
            .as_deref()
            .map(str::parse)
            .transpose()
            .map_err(|why| error!(Spawn, "{why}"))?;
        let program = weft_dynamic::Program { ranks: Some(ranks), hosts, ..self.inner.clone() };
        weft_dynamic::with_info(program, &self.info.0)
    }
}

/// An address at which other jobs can [`connect`](Comm::connect) to this process. Dropping a port closes it, and
/// unpublishes its names.
pub struct Port {
    comm: Communicator,
    name: String,
    services: Vec<String>,
}

impl Port {
    /// The name that a caller connects to. It holds a secret: whoever has the name may connect.
    pub fn name(&self) -> &str {
        &self.name
    }

    /// Lets this user's jobs find the port as `service`, by [`lookup`](Communicator::lookup).
    pub fn publish(&mut self, service: &str) -> Result<()> {
        self.comm.call("publish", || {
            weft_dynamic::publish(self.comm.runtime(), service.as_bytes(), &self.name)
        })?;
        self.services.push(service.into());
        Ok(())
    }

    /// Takes back a name before the port is dropped.
    pub fn unpublish(&mut self, service: &str) -> Result<()> {
        self.services.retain(|other| other != service);
        self.comm.call("unpublish", || {
            weft_dynamic::unpublish(self.comm.runtime(), service.as_bytes(), &self.name)
        })
    }
}

impl Drop for Port {
    fn drop(&mut self) {
        let runtime = self.comm.runtime();
        self.services.iter().for_each(|service| {
            _ = weft_dynamic::unpublish(runtime, service.as_bytes(), &self.name)
        });
        _ = weft_dynamic::close_port(runtime, &self.name);
    }
}

impl fmt::Debug for Port {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        f.debug_struct("Port").field("services", &self.services).finish_non_exhaustive()
    }
}

impl Communicator {
    /// Opens a port of this process.
    pub fn open_port(&self) -> Result<Port> {
        let name = self.call("open_port", || weft_dynamic::open_port(self.runtime()))?;
        Ok(Port { comm: Self::new(self.inner.alone()), name, services: Vec::new() })
    }

    /// The name of the port that is published as `service`. The names of this job, and of those that
    /// it spawned or was spawned by, hide those of the user's other jobs.
    pub fn lookup(&self, service: &str) -> Result<String> {
        self.call("lookup", || weft_dynamic::lookup(self.runtime(), service.as_bytes()))
    }

    /// Joins this process alone to the one that does the same at the far end of `socket`.
    pub fn join_by_socket(&self, socket: impl AsFd) -> Result<Intercomm> {
        self.call("join_by_socket", || {
            weft_dynamic::join_by_socket(&self.inner.alone(), socket.as_fd())
        })
        .map(Intercomm::new)
    }

    /// How many processes there is room for, this job's among them.
    pub fn universe_size(&self) -> usize {
        self.runtime().universe_size() as usize
    }

    /// Which of its job's programs this process runs, from 0.
    pub fn program_number(&self) -> usize {
        self.runtime().program_number() as usize
    }

    /// Waits for all the communicator's processes. If no other communicator joins their jobs, the jobs are then
    /// disconnected, and each can end without waiting for the other. The communicator must not be used afterwards.
    pub fn disconnect(&self) -> Result<()> {
        self.call("disconnect", || weft_dynamic::disconnect(&self.inner))
    }
}

/// Every rank makes these calls, and only the arguments of rank 0 count.
impl Comm {
    /// Starts `program` as a new job, in which [`parents`](crate::parents) gives the other side.
    ///
    /// ```standalone_crate
    /// let world = weft::init()?;
    /// match weft::parents()? {
    ///     None => world.spawn(&weft::Program::current()?.ranks(2))?.barrier(),
    ///     Some(parents) => parents.barrier(),
    /// }
    /// # ?; Ok::<(), weft::Error>(())
    /// ```
    pub fn spawn(&self, program: &Program) -> Result<Intercomm> {
        self.spawn_all(slice::from_ref(program))
    }

    /// As [`spawn`](Self::spawn), for one job of several programs.
    pub fn spawn_all(&self, programs: &[Program]) -> Result<Intercomm> {
        let programs = || programs.iter().map(Program::checked).collect();
        self.collective(CallKind::Construction, "spawn", || {
            weft_dynamic::spawn(&self.inner, 0, programs)
        })
        .map(Intercomm::new)
    }

    /// Waits for a group to connect to `port`, and joins it. The other ranks may pass `None`.
    pub fn accept<'a>(&self, port: impl Into<Option<&'a Port>>) -> Result<Intercomm> {
        let missing = || error!(Port, "rank 0 has passed no port: open one there");
        let name = || port.into().map(|port| port.name.clone()).ok_or_else(missing);
        self.collective(CallKind::Construction, "accept", || {
            weft_dynamic::accept(&self.inner, 0, name)
        })
        .map(Intercomm::new)
    }

    /// Joins the group that accepts at the port with this name, however long that takes.
    pub fn connect(&self, port: &str) -> Result<Intercomm> {
        self.connect_within(port, Duration::MAX)
    }

    /// As [`connect`](Self::connect), but it fails if nobody has accepted after `limit`.
    pub fn connect_within(&self, port: &str, limit: Duration) -> Result<Intercomm> {
        self.collective(CallKind::Construction, "connect", || {
            weft_dynamic::connect(&self.inner, 0, || Ok((port.into(), Some(limit))))
        })
        .map(Intercomm::new)
    }
}
