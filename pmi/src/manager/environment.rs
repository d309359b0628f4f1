//! Finds the process manager in the environment.

use std::collections::BTreeSet;
use std::env;
use std::ffi::{CStr, CString, c_char};
use std::net::TcpStream;
use std::os::fd::{BorrowedFd, FromRawFd, OwnedFd, RawFd};
use std::sync::atomic::{AtomicBool, Ordering};

use parking_lot::Mutex;
use rustix::io::FdFlags;
use weft_settings::Settings;

use super::Backend;
use crate::client::PmiClient;
use crate::pmix::Pmix;
use crate::{Error, Result};

/// Whether the link to the manager has been taken. A process is given only one, so this is global.
static JOINED: AtomicBool = AtomicBool::new(false);

/// The variables that name a link. Any one of them says that there is a manager.
const LINKS: [&str; 3] = ["PMI_FD", "PMI_PORT", "PMIX_NAMESPACE"];

/// Marks the children of a rank, which inherit the rank's number but are jobs of one. The name does not
/// start with `WEFT_`, since it is not a setting.
const CHILD_MARK: &str = "_WEFT_CHILD_OF";

/// Whether a launcher started this process as a rank of a job, or as one task of several.
pub fn started_by_a_manager() -> bool {
    has_link() || tasks_without_pmi().is_some()
}

fn has_link() -> bool {
    LINKS.iter().any(|name| text(name).is_some()) || JOINED.load(Ordering::SeqCst)
}

/// For a process with no link: the error if a launcher has started it as one task of several.
fn tasks_without_pmi() -> Option<Error> {
    let several = |name| number(name).ok().filter(|&tasks| tasks > 1);
    let of_srun = several("SLURM_STEP_NUM_TASKS").map(Error::NoPmi);
    let error = of_srun.or_else(|| several("PMI_SIZE").map(Error::NoLink));
    error.filter(|_| text(CHILD_MARK) != Some(task_name()))
}

/// The value of [`CHILD_MARK`]. The tasks of a launcher that a rank runs inherit the mark, but have other
/// names.
fn task_name() -> String {
    let parts = ["SLURM_JOB_ID", "SLURM_STEP_ID", "PMI_RANK", "PMI_SIZE"];
    parts.map(|name| text(name).unwrap_or_default()).join("/")
}

/// Takes the link to the manager, and gives it with the rank and the job's size.
pub(super) fn join() -> Result<(Backend, u32, u32)> {
    if !has_link() {
        let is_farm = || Settings::from_env().is_ok_and(|(settings, _)| settings.task_farm);
        let refusal = tasks_without_pmi().filter(|_| !is_farm());
        return refusal.map_or_else(|| Ok((Backend::Alone(Default::default()), 0, 1)), Err);
    }
    if JOINED.swap(true, Ordering::SeqCst) {
        return Err(Error::JoinedTwice);
    }
    let (backend, rank, size) = match (text("PMI_FD"), text("PMI_PORT")) {
        (Some(_), _) => {
            let (rank, size) = (number("PMI_RANK")?, number("PMI_SIZE")?);
            (Backend::Pmi(PmiClient::inherited(adopt(number("PMI_FD")?)?)?), rank, size)
        }
        (None, Some(port)) => {
            let (client, rank, size) = PmiClient::connected(connect(&port)?, number("PMI_ID")?)?;
            (Backend::Pmi(client), rank, size)
        }
        (None, None) => {
            let pmix = Pmix::join()?;
            let (rank, size) = (pmix.rank(), pmix.number("pmix.job.size"));
            (
                Backend::Pmix(pmix.into()),
                rank,
                size.ok_or(Error::Pmix("the job has no size".into()))?,
            )
        }
    };
    if rank >= size {
        let expected = "below the job's size";
        return Err(Error::Variable { name: "PMI_RANK", value: rank.to_string(), expected });
    }
    mark_children();
    LINKS.iter().for_each(|name| drop(take_variable(name)));
    Ok((backend, rank, size))
}

/// Replaces a variable that names the link with [`CHILD_MARK`].
fn mark_children() {
    take_variable(CHILD_MARK);
    replace_variable(&LINKS, CHILD_MARK, &task_name());
}

/// Runs `work` while a variable of the link is back in the environment.
pub(crate) fn with_variable<T>(name: &str, value: &str, work: impl FnOnce() -> T) -> T {
    replace_variable(&[CHILD_MARK], name, value);
    let outcome = work();
    replace_variable(&[name], CHILD_MARK, &task_name());
    outcome
}

/// Puts a variable in the place of the first of those with the `old` names. `setenv` could move the
/// environment while another thread reads it.
fn replace_variable(old: &[&str], name: &str, value: &str) {
    unsafe extern "C" {
        static mut environ: *mut *mut c_char;
    }
    /// Every entry ever written. None is freed, since a reader may keep a pointer to it.
    static ENTRIES: Mutex<BTreeSet<CString>> = Mutex::new(BTreeSet::new());
    let is_old = |entry: &CStr| {
        let name = entry.to_bytes().split(|&byte| byte == b'=').next();
        old.iter().any(|it| name == Some(it.as_bytes()))
    };
    let Ok(entry) = CString::new(format!("{name}={value}")) else { return };
    let mut entries = ENTRIES.lock();
    entries.insert(entry.clone());
    // SAFETY: `environ` is null or an array of strings that ends in null. One pointer is overwritten, with a
    // string that is never freed.
    unsafe {
        let all = environ;
        let slots = (0..).take_while(|_| !all.is_null()).map(|index| all.add(index));
        let mut slots = slots.take_while(|it| !it.read().is_null());
        if let Some(slot) = slots.find(|it| is_old(CStr::from_ptr(it.read()))) {
            slot.write(entries.get(&entry).expect("it was inserted").as_ptr().cast_mut());
        }
    }
}

/// Takes a variable out of the environment, so that this process's children do not see it.
pub fn take_variable(name: &str) -> Option<String> {
    // SAFETY: Rust's readers of the environment share a lock with this call. For those in C,
    // `unsetenv` frees nothing: it only moves pointers down within the array.
    text(name).inspect(|_| unsafe { env::remove_var(name) })
}

fn text(name: &str) -> Option<String> {
    Some(env::var_os(name)?.to_string_lossy().trim().to_owned()).filter(|text| !text.is_empty())
}

/// Reads a variable that holds a C `int` which is not negative.
pub(super) fn number(name: &'static str) -> Result<u32> {
    let value = text(name).unwrap_or_default();
    let number = value.parse::<i32>().ok().and_then(|number| number.try_into().ok());
    number.ok_or(Error::Variable { name, value, expected: "a whole number" })
}

/// Takes ownership of the inherited socket with this number, and has it closed on `exec`.
pub(super) fn adopt(number: u32) -> Result<OwnedFd> {
    let unreachable = |cause: &str| Error::Unreachable {
        link: format!("PMI_FD={number}"),
        cause: format!("that descriptor is {cause}"),
    };
    // SAFETY: it is only looked at, by calls that fail cleanly if it is not open.
    let socket = unsafe { BorrowedFd::borrow_raw(number as RawFd) };
    let flags = rustix::io::fcntl_getfd(socket).map_err(|_| unreachable("closed"))?;
    // A descriptor that closes on `exec` was opened by this program, after the real one was lost.
    if flags.contains(FdFlags::CLOEXEC) || rustix::net::sockopt::socket_type(socket).is_err() {
        return Err(unreachable("not an inherited socket"));
    }
    rustix::io::fcntl_setfd(socket, FdFlags::CLOEXEC).map_err(|_| unreachable("closed"))?;
    // SAFETY: the manager opened it for this purpose alone, and `JOINED` lets it be taken once.
    Ok(unsafe { OwnedFd::from_raw_fd(number as RawFd) })
}

fn connect(port: &str) -> Result<OwnedFd> {
    let stream = TcpStream::connect(port).and_then(|stream| {
        stream.set_nodelay(true)?;
        Ok(stream.into())
    });
    stream.map_err(|cause| Error::Unreachable {
        link: format!("PMI_PORT={port}"),
        cause: cause.to_string(),
    })
}
