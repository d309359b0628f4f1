//! Starting and ending, and what a process can learn of its surroundings.

use std::alloc::{self, Layout};
use std::collections::BTreeMap;
use std::ffi::{c_int, c_void};

use parking_lot::Mutex;
use weft_comm::{Info, Level, Result, error, host_name};

use crate::abi::abi;
use crate::arguments::{Flag, HandleOut, Out, TextOut};
use crate::error::Failure;
use crate::objects::Communicator;
use crate::process::{self, init};

/// A cache line, so that a buffer shares none with its neighbours' starts.
const ALIGNMENT: usize = 64;

/// What `MPI_Alloc_mem` has given out, by address.
static ALLOCATIONS: Mutex<BTreeMap<usize, Layout>> = Mutex::new(BTreeMap::new());

/// Implements `MPI_Init`.
pub fn init(_command_line: (), call: &'static str) -> Result<()> {
    init::open_world(abi().THREAD_SINGLE, call)
}

/// Implements `MPI_Init_thread`.
pub fn init_thread(
    _command_line: (),
    required: c_int,
    provided: Out<c_int>,
    call: &'static str,
) -> Result<()> {
    init::open_world(required, call).map(|()| provided.set(required))
}

/// Implements `MPI_Finalize`.
pub fn finalize() -> Result<(), Failure> {
    init::close_world()
}

/// Implements `MPI_Abort`.
pub fn abort(_comm: (), code: c_int) -> Result<()> {
    let rank = process::rank().map(|rank| format!("rank {rank}: ")).unwrap_or_default();
    process::abort(code, &format!("{rank}MPI_Abort: ending the job with code {code}"))
}

/// Implements `MPI_Initialized`.
pub fn initialized(flag: Flag) -> Result<()> {
    flag.set(process::is_initialized());
    Ok(())
}

/// Implements `MPI_Finalized`.
pub fn finalized(flag: Flag) -> Result<()> {
    flag.set(process::is_initialized() && Communicator::world().is_none());
    Ok(())
}

/// Implements `MPI_Query_thread`.
pub fn query_thread(provided: Out<c_int>) -> Result<()> {
    process::get().map(|_| provided.set(init::thread_level()))
}

/// Implements `MPI_Is_thread_main`.
pub fn is_thread_main(flag: Flag) -> Result<()> {
    process::get().map(|process| flag.set(process.main_thread == std::thread::current().id()))
}

/// Implements `MPI_Get_version`.
pub fn get_version(version: Out<c_int>, subversion: Out<c_int>) -> Result<()> {
    version.set(abi().family.version.0);
    subversion.set(abi().family.version.1);
    Ok(())
}

/// Implements `MPI_Get_library_version`.
pub fn get_library_version(version: TextOut) -> Result<()> {
    version.set(format!("weft {} ({} ABI)", env!("CARGO_PKG_VERSION"), abi().family.name));
    Ok(())
}

/// Implements `MPI_Get_processor_name`.
pub fn get_processor_name(name: TextOut) -> Result<()> {
    name.set(host_name());
    Ok(())
}

/// Implements `MPI_Get_hw_resource_info`.
pub fn get_hw_resource_info(info: HandleOut) -> Result<()> {
    let runtime = process::runtime()?;
    let entry = |&level: &Level| {
        (format!("hwloc://{}", level.name()), runtime.is_inside_one(level).to_string())
    };
    info.set_info(&Info::from_iter(Level::ALL.iter().map(entry)))
}

/// Implements `MPI_Pcontrol`.
///
/// The function does nothing. It exists for a profiling library to replace.
pub fn pcontrol(_level: c_int) -> Result<()> {
    Ok(())
}

/// Implements `MPI_Wtime`.
pub fn wtime() -> f64 {
    ask_clock(libc::clock_gettime)
}

/// Implements `MPI_Wtick`.
pub fn wtick() -> f64 {
    ask_clock(libc::clock_getres)
}

/// The ranks of a host share the monotonic clock, so their times can be compared. `Instant` would hide its origin.
#[inline]
fn ask_clock(ask: unsafe extern "C" fn(libc::clockid_t, *mut libc::timespec) -> c_int) -> f64 {
    let mut time = libc::timespec { tv_sec: 0, tv_nsec: 0 };
    // SAFETY: both calls only write `time`, and cannot fail for this clock.
    unsafe { ask(libc::CLOCK_MONOTONIC, &raw mut time) };
    time.tv_sec as f64 + time.tv_nsec as f64 * 1e-9
}

/// Implements `MPI_Alloc_mem`.
pub fn alloc_mem(size: usize, hints: Info, address: Out<*mut c_void>) -> Result<()> {
    let alignment = |text| {
        let text = String::from_utf8_lossy(text);
        let bytes = text.trim().parse().ok().filter(|it: &usize| it.is_power_of_two());
        bytes.ok_or_else(|| error!(InfoValue, "the alignment is {text:?}: use a power of two"))
    };
    let alignment = hints.get("mpi_minimum_memory_alignment").map_or(Ok(1), alignment)?;
    let no_memory = || error!(NoMem, "{size} bytes could not be allocated: ask for fewer");
    let layout =
        Layout::from_size_align(size.max(1), alignment.max(ALIGNMENT)).map_err(|_| no_memory())?;
    // SAFETY: the size is not zero.
    let memory = unsafe { alloc::alloc(layout) };
    if memory.is_null() {
        return Err(no_memory());
    }
    ALLOCATIONS.lock().insert(memory.addr(), layout);
    address.set(memory.cast());
    Ok(())
}

/// Implements `MPI_Free_mem`.
pub fn free_mem(base: *mut c_void) -> Result<()> {
    match ALLOCATIONS.lock().remove(&base.addr()) {
        // SAFETY: `alloc_mem` made it with this layout, and it has just left the map.
        Some(layout) => unsafe { alloc::dealloc(base.cast(), layout) },
        None if base.is_null() => {}
        None => return Err(error!(Base, "base is {base:p}: pass what MPI_Alloc_mem gave, once")),
    }
    Ok(())
}
