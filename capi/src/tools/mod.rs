//! The state of the tool interface, which has its own start, end, handles and error codes.

pub mod events;
pub mod performance;

use std::collections::BTreeMap;
use std::ffi::c_int;
use std::sync::atomic::AtomicUsize;
use std::sync::atomic::Ordering::Relaxed;

use parking_lot::Mutex;
use weft_comm::Error;
use weft_settings::Setting;

use crate::abi::{SUCCESS, abi};

/// Lower numbers are left to the null handles, to `MPI_T_PVAR_ALL_HANDLES` and to the enumeration.
static NEXT_HANDLE: AtomicUsize = AtomicUsize::new(16);
/// The calls of `MPI_T_init_thread` that no `MPI_T_finalize` has followed.
static USERS: Mutex<usize> = Mutex::new(0);

pub static CONTROL_HANDLES: Mutex<Handles<&Setting>> = Mutex::new(Handles::new());

/// One of the `MPI_T_ERR_` codes.
pub struct Refusal(pub c_int);

pub type Result<T> = std::result::Result<T, Refusal>;

impl From<Error> for Refusal {
    fn from(_: Error) -> Self {
        Self(abi().T_ERR_INVALID)
    }
}

/// Objects by their handles. No handle is given out twice, so a stale one is always noticed.
pub struct Handles<T>(pub BTreeMap<usize, T>);

impl<T> Handles<T> {
    pub const fn new() -> Self {
        Self(BTreeMap::new())
    }

    pub fn insert(&mut self, object: T) -> usize {
        let handle = NEXT_HANDLE.fetch_add(1, Relaxed);
        self.0.insert(handle, object);
        handle
    }

    pub fn get(&mut self, handle: usize) -> Result<&mut T> {
        self.0.get_mut(&handle).ok_or(Refusal(abi().T_ERR_INVALID_HANDLE))
    }

    pub fn remove(&mut self, handle: usize) -> Result<T> {
        self.0.remove(&handle).ok_or(Refusal(abi().T_ERR_INVALID_HANDLE))
    }
}

/// Runs the function `name`. The standard has it return its error, and call no handler.
pub fn call_tool(name: &str, work: impl FnOnce() -> Result<()>) -> c_int {
    if name != "MPI_T_init_thread" && *USERS.lock() == 0 {
        return abi().T_ERR_NOT_INITIALIZED;
    }
    work().map_or_else(|Refusal(code)| code, |()| SUCCESS)
}

pub fn begin() {
    *USERS.lock() += 1;
}

/// The last user's end frees all handles.
pub fn end() -> Result<()> {
    // Callbacks use the interface, so they run while it is still open, and with no lock held.
    events::deliver();
    let mut users = USERS.lock();
    let left = users.checked_sub(1).ok_or(Refusal(abi().T_ERR_NOT_INITIALIZED))?;
    *users = left;
    drop(users);
    if left == 0 {
        CONTROL_HANDLES.lock().0.clear();
        performance::SESSIONS.lock().0.clear();
        events::change(|registrations| registrations.0.clear());
    }
    Ok(())
}

/// The entry of `table` with this index.
pub fn entry<T>(table: &[T], index: c_int) -> Result<&T> {
    let found = usize::try_from(index).ok().and_then(|index| table.get(index));
    found.ok_or(Refusal(abi().T_ERR_INVALID_INDEX))
}

/// The index of the first entry of `table` that is the one `named`.
pub fn index_of<T>(table: &[T], named: impl Fn(&T) -> bool) -> Result<c_int> {
    table.iter().position(named).map(|it| it as c_int).ok_or(Refusal(abi().T_ERR_INVALID_NAME))
}
