//! The rank's end of PMIx, through the system's library, which is loaded at run time.
//!
//! The few structures here have kept their layout since PMIx 2, so no header is needed.

use std::collections::HashMap;
use std::ffi::{CStr, CString, c_char, c_int, c_void};
use std::sync::mpsc::{self, RecvTimeoutError};
use std::time::Instant;
use std::{mem, ptr, slice};

use libloading::Library;
use parking_lot::Mutex;
use weft_process::mark_new_threads;

use super::idle_interval;
use crate::manager::with_variable;
use crate::{Error, Result};

const SONAME: &str = "libpmix.so.2";

const SUCCESS: c_int = 0;
/// The call has ended, and its callback will not run.
const OPERATION_SUCCEEDED: c_int = -157;
const WHOLE_JOB: u32 = u32::MAX - 1;
const GLOBAL_SCOPE: u8 = 3;

mod kind {
    pub const BOOL: u16 = 1;
    pub const STRING: u16 = 3;
    pub const INT: u16 = 6;
    pub const UINT32: u16 = 14;
    pub const BYTES: u16 = 27;
}

/// `pmix_proc_t`.
#[derive(Clone, Copy)]
#[repr(C)]
struct PmixProc {
    namespace: [c_char; 256],
    rank: u32,
}

/// `pmix_value_t`. Its `data` is a union, of which weft uses a flag, a number, a string, and bytes with
/// their length.
#[repr(C)]
struct PmixValue {
    kind: u16,
    data: [usize; 3],
}

/// `pmix_info_t`.
#[repr(C)]
struct PmixInfo {
    key: [u8; 512],
    flags: u32,
    value: PmixValue,
}

type OnEnd = unsafe extern "C" fn(c_int, *mut c_void);

struct Functions {
    init: unsafe extern "C" fn(*mut PmixProc, *const PmixInfo, usize) -> c_int,
    put: unsafe extern "C" fn(u8, *const c_char, *const PmixValue) -> c_int,
    commit: unsafe extern "C" fn() -> c_int,
    fence: unsafe extern "C" fn(
        *const PmixProc,
        usize,
        *const PmixInfo,
        usize,
        OnEnd,
        *mut c_void,
    ) -> c_int,
    get: unsafe extern "C" fn(
        *const PmixProc,
        *const c_char,
        *const PmixInfo,
        usize,
        *mut *mut PmixValue,
    ) -> c_int,
    abort: unsafe extern "C" fn(c_int, *const c_char, *const PmixProc, usize) -> c_int,
    finalize: unsafe extern "C" fn(*const PmixInfo, usize) -> c_int,
    explain: unsafe extern "C" fn(c_int) -> *const c_char,
}

/// What a key holds.
enum Found {
    Number(u32),
    Bytes(Vec<u8>),
}

pub(crate) struct Pmix {
    functions: Functions,
    own: PmixProc,
    /// Whether the next fence has anything to spread.
    has_put: Mutex<bool>,
    /// Whether the library is between `PMIx_Init` and `PMIx_Finalize`.
    is_joined: Mutex<bool>,
    /// Copies of values that PMIx would not give again after a finalize. Each key includes its rank.
    kept: Mutex<HashMap<String, Vec<u8>>>,
}

impl Pmix {
    /// Loads the library for good, and joins the job.
    pub fn join() -> Result<Self> {
        let unusable = |cause: libloading::Error| {
            Error::Pmix(format!("{cause}; install libpmix2, or use srun --mpi=pmi2"))
        };
        // SAFETY: each type is that of `pmix.h`, and the library is never unloaded. Zeros are a process.
        unsafe {
            let library = mem::ManuallyDrop::new(Library::new(SONAME).map_err(unusable)?);
            macro_rules! function {
                ($name:literal) => {
                    *library.get($name).map_err(unusable)?
                };
            }
            let functions = Functions {
                init: function!(b"PMIx_Init"),
                put: function!(b"PMIx_Put"),
                commit: function!(b"PMIx_Commit"),
                fence: function!(b"PMIx_Fence_nb"),
                get: function!(b"PMIx_Get"),
                abort: function!(b"PMIx_Abort"),
                finalize: function!(b"PMIx_Finalize"),
                explain: function!(b"PMIx_Error_string"),
            };
            let (has_put, is_joined) = (Mutex::new(false), Mutex::new(true));
            let mut pmix =
                Self { functions, own: mem::zeroed(), has_put, is_joined, kept: Mutex::default() };
            let status = (pmix.functions.init)(&mut pmix.own, ptr::null(), 0);
            pmix.check("PMIx_Init", status).map(|()| pmix)
        }
    }

    pub fn namespace(&self) -> String {
        let bytes = self.own.namespace.iter().map(|&it| it as u8).take_while(|&it| it != 0);
        String::from_utf8_lossy(&Vec::from_iter(bytes)).into()
    }

    pub fn rank(&self) -> u32 {
        self.own.rank
    }

    /// The number under `key`: this process's if it has one, and otherwise the job's.
    pub fn number(&self, key: &str) -> Option<u32> {
        [self.own.rank, WHOLE_JOB].into_iter().find_map(|rank| match self.find(rank, key)? {
            Found::Number(number) => Some(number),
            Found::Bytes(_) => None,
        })
    }

    /// What `rank` has put, or with `None`, one of the job's own strings.
    pub fn get_bytes(&self, rank: Option<u32>, key: &str) -> Option<Vec<u8>> {
        if let Some(bytes) = self.kept.lock().get(key) {
            return Some(bytes.clone());
        }
        match self.find(rank.unwrap_or(WHOLE_JOB), key)? {
            Found::Bytes(bytes) => Some(bytes),
            Found::Number(_) => None,
        }
    }

    /// Copies what `rank` has put under `key`, which no other rank uses.
    pub fn keep(&self, rank: u32, key: String) {
        let value = self.get_bytes(Some(rank), &key);
        self.kept.lock().extend(value.map(|value| (key, value)));
    }

    pub fn put_bytes(&self, key: &str, bytes: &[u8]) -> Result<()> {
        let key = CString::new(key).map_err(|_| Error::Key(key.into()))?;
        let value = PmixValue {
            kind: kind::BYTES,
            data: [bytes.as_ptr().expose_provenance(), bytes.len(), 0],
        };
        *self.has_put.lock() = true;
        // SAFETY: it copies both.
        self.check("PMIx_Put", unsafe { (self.functions.put)(GLOBAL_SCOPE, key.as_ptr(), &value) })
    }

    pub fn barrier(&self, mut idle: impl FnMut()) -> Result<()> {
        unsafe extern "C" fn on_end(status: c_int, sender: *mut c_void) {
            // SAFETY: it is the box that the fence was given, and this runs once.
            _ = unsafe { Box::<mpsc::Sender<c_int>>::from_raw(sender.cast()) }.send(status);
        }
        let has_put = mem::take(&mut *self.has_put.lock());
        if has_put {
            // SAFETY: it takes no argument.
            self.check("PMIx_Commit", unsafe { (self.functions.commit)() })?;
        }
        // Every fence collects data: all ranks must pass the same flag, and this rank cannot know whether
        // the others have put anything.
        let (collect, (sender, ended)) = (flag("pmix.collect"), mpsc::channel::<c_int>());
        let (job, sender) =
            (PmixProc { rank: WHOLE_JOB, ..self.own }, Box::into_raw(Box::new(sender)));
        // SAFETY: the process and the directive outlive the fence, and the callback owns the sender.
        match unsafe { (self.functions.fence)(&job, 1, &collect, 1, on_end, sender.cast()) } {
            SUCCESS => {}
            OPERATION_SUCCEEDED => return Ok(()),
            status => return self.check("PMIx_Fence", status),
        }
        let began = Instant::now();
        loop {
            match ended.recv_timeout(idle_interval(began)) {
                Err(RecvTimeoutError::Timeout) => idle(),
                status => return self.check("PMIx_Fence", status.unwrap_or(-1)),
            }
        }
    }

    pub fn abort(&self, code: i32) {
        // SAFETY: with no processes named, it means all of this job.
        unsafe { (self.functions.abort)(code, c"MPI_Abort".as_ptr(), ptr::null(), 0) };
    }

    /// Disconnects from the server, which also ends the library's thread.
    pub fn finalize(&self) -> Result<()> {
        let mut is_joined = self.is_joined.lock();
        *is_joined = false;
        self.disconnect()
    }

    /// Connects again after [`finalize`](Self::finalize).
    pub fn rejoin(&self) -> Result<()> {
        let mut is_joined = self.is_joined.lock();
        self.reconnect().inspect(|()| *is_joined = true)
    }

    fn reconnect(&self) -> Result<()> {
        let mut own = self.own;
        // SAFETY: it writes only the process, and is given no directives.
        let init = || unsafe { (self.functions.init)(&mut own, ptr::null(), 0) };
        let status = with_variable("PMIX_NAMESPACE", &self.namespace(), || mark_new_threads(init));
        self.check("PMIx_Init", status)
    }

    fn disconnect(&self) -> Result<()> {
        // SAFETY: it is given no directives.
        self.check("PMIx_Finalize", unsafe { (self.functions.finalize)(ptr::null(), 0) })
    }

    fn find(&self, rank: u32, key: &str) -> Option<Found> {
        let is_joined = self.is_joined.lock();
        if *is_joined {
            return self.look_up(rank, key);
        }
        self.reconnect().ok()?;
        let found = self.look_up(rank, key);
        self.disconnect().ok().and(found)
    }

    fn look_up(&self, rank: u32, key: &str) -> Option<Found> {
        // Without this flag, `PMIx_Get` waits for a key that is absent.
        let (key, at_once) = (CString::new(key).ok()?, flag("pmix.immediate"));
        let (process, mut value) = (PmixProc { rank, ..self.own }, ptr::null_mut::<PmixValue>());
        // SAFETY: on success the value and what it points to are from `malloc`, and ours to free.
        unsafe {
            ((self.functions.get)(&process, key.as_ptr(), &at_once, 1, &mut value) == SUCCESS)
                .then_some(())?;
            let (kind, data) = (value.as_ref()?.kind, &raw const (*value).data);
            let pointer = || data.cast::<*mut c_char>().read();
            let found = match kind {
                kind::INT | kind::UINT32 => Some(Found::Number(data.cast::<u32>().read())),
                kind::STRING | kind::BYTES if pointer().is_null() => Some(Found::Bytes(Vec::new())),
                kind::STRING => Some(Found::Bytes(CStr::from_ptr(pointer()).to_bytes().into())),
                kind::BYTES => {
                    Some(Found::Bytes(slice::from_raw_parts(pointer().cast(), (*data)[1]).into()))
                }
                _ => None,
            };
            if let Some(Found::Bytes(_)) = found {
                libc::free(pointer().cast());
            }
            libc::free(value.cast());
            found
        }
    }

    fn check(&self, call: &str, status: c_int) -> Result<()> {
        if status == SUCCESS {
            return Ok(());
        }
        // SAFETY: any status gives a static string.
        let message = unsafe { CStr::from_ptr((self.functions.explain)(status)) }.to_string_lossy();
        Err(Error::Pmix(format!(
            "{call} gave {message}; look for the launcher's own message, or use srun --mpi=pmi2"
        )))
    }
}

fn flag(name: &str) -> PmixInfo {
    let mut key = [0; 512];
    key[..name.len()].copy_from_slice(name.as_bytes());
    // A C `bool` is the union's first byte.
    let data = [usize::from_ne_bytes(std::array::from_fn(|at| u8::from(at == 0))), 0, 0];
    PmixInfo { key, flags: 0, value: PmixValue { kind: kind::BOOL, data } }
}
