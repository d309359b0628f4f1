//! Error handlers.

use std::collections::BTreeMap;
use std::ffi::c_int;
use std::sync::atomic::AtomicBool;
use std::sync::atomic::Ordering::Relaxed;

use parking_lot::Mutex;

use super::ErrorTarget;
use crate::abi::{Language, StoredHandle, abi};
use crate::handles::{HandleKind, numbering};

/// A program's handler, which takes the address of a handle and that of a code.
pub type HandlerFn = unsafe extern "C" fn(*mut std::ffi::c_void, *mut c_int, ...);

#[derive(Clone, Copy)]
pub struct ErrhandlerCallback {
    pub function: HandlerFn,
    pub language: Language,
}

/// The handlers that the program made.
///
/// All handlers with the same function share an entry, which is never removed. So an object that uses a handler need
/// not hold a reference, and the list is no longer than the program has functions.
static USER_HANDLERS: Mutex<Vec<UserHandler>> = Mutex::new(Vec::new());

/// A handle's number is its entry's index, plus its generation times this constant. The generation keeps a copy of a
/// freed handle from naming a later handler.
const MOST_ENTRIES: usize = 1 << 20;
const GENERATIONS: usize = 64;

/// Whether the program has set a handler on `MPI_COMM_SELF`.
static SELF_HAS_A_HANDLER: AtomicBool = AtomicBool::new(false);

struct UserHandler {
    callback: ErrhandlerCallback,
    /// The kind of object that the handler is for.
    object_kind: HandleKind,
    generation: usize,
    /// How many references the program has to each handle of this entry.
    references: BTreeMap<usize, usize>,
}

/// A handler, by its handle.
#[derive(Clone, Copy, PartialEq, Eq)]
pub struct Errhandler(usize);

/// A handler, and the handle of the object that it is called for.
pub type BoundErrhandler = (Errhandler, usize);

impl Errhandler {
    pub fn fatal() -> Self {
        Self(abi().ERRORS_ARE_FATAL)
    }

    pub fn returning() -> Self {
        Self(abi().ERRORS_RETURN)
    }

    /// Whether the handler ends the job.
    pub fn is_fatal(self) -> bool {
        [abi().ERRORS_ARE_FATAL, abi().ERRORS_ABORT].contains(&self.0)
    }

    pub fn create(callback: ErrhandlerCallback, object_kind: HandleKind) -> Self {
        let mut made = USER_HANDLERS.lock();
        let is_it = |it: &UserHandler| {
            std::ptr::fn_addr_eq(it.callback.function, callback.function)
                && (it.callback.language, it.object_kind) == (callback.language, object_kind)
        };
        let index = made.iter().position(is_it).unwrap_or_else(|| {
            made.push(UserHandler {
                callback,
                object_kind,
                generation: 0,
                references: BTreeMap::new(),
            });
            made.len() - 1
        });
        let UserHandler { generation, references, .. } = &mut made[index];
        *generation = (*generation + usize::from(references.is_empty())) % GENERATIONS;
        Self(HandleKind::Errhandler.handle(*generation * MOST_ENTRIES + index))
    }

    /// The handler behind a handle that is predefined, or that the program still holds.
    pub fn find(handle: usize) -> Option<Self> {
        let predefined = [abi().ERRORS_ARE_FATAL, abi().ERRORS_ABORT, abi().ERRORS_RETURN];
        let is_referenced = Self(handle).with_entry(|made| made.references.contains_key(&handle));
        is_referenced.unwrap_or(predefined.contains(&handle)).then_some(Self(handle))
    }

    /// The handler that has or had `handle`, with the null handle of its kind of object.
    pub fn without_object(handle: usize) -> Option<BoundErrhandler> {
        match Self(handle).object_kind() {
            Some(HandleKind::Win) => Some((Self(handle), abi().WIN_NULL)),
            Some(HandleKind::Session) => Some((Self(handle), abi().SESSION_NULL)),
            Some(HandleKind::File) => Some((Self(handle), abi().FILE_NULL)),
            Some(_) => Some((Self(handle), abi().COMM_NULL)),
            None => Self::find(handle).map(|predefined| (predefined, abi().COMM_NULL)),
        }
    }

    /// The kind of object that the handler is for. `None` for a predefined handler, which suits any kind.
    pub fn object_kind(self) -> Option<HandleKind> {
        self.with_entry(|made| made.object_kind)
    }

    pub fn error_target(self) -> ErrorTarget {
        ErrorTarget::Errhandler(self.0)
    }

    /// Gives the program one more reference to the handler, which it is to [`release`](Self::release).
    pub fn new_handle(self) -> usize {
        self.with_entry(|made| *made.references.entry(self.0).or_default() += 1);
        self.0
    }

    pub fn release(self) {
        self.with_entry(|made| {
            made.references.entry(self.0).and_modify(|times| *times -= 1);
            made.references.retain(|_, times| *times > 0);
        });
    }

    /// Calls the handler for the object that has `handle`, which the handler may free. Returns the code as the
    /// handler leaves it, or `None` if the handler is fatal.
    pub fn run(self, handle: usize, mut code: c_int) -> Option<c_int> {
        if self == Self::returning() {
            return Some(code);
        }
        let (callback, object_kind) = self.with_entry(|made| (made.callback, made.object_kind))?;
        let (mut narrow, mut wide) = (StoredHandle::new(handle), handle);
        let mut number = numbering::to_number(object_kind, handle);
        let handle = match callback.language {
            Language::Fortran => (&raw mut number).cast(),
            // A file's handle is a pointer in every ABI.
            Language::C if object_kind == HandleKind::File => (&raw mut wide).cast(),
            Language::C => (&raw mut narrow).cast(),
        };
        // SAFETY: the program gave this function as a handler for this kind of object.
        unsafe { (callback.function)(handle, &raw mut code) };
        Some(code)
    }

    fn with_entry<R>(self, work: impl FnOnce(&mut UserHandler) -> R) -> Option<R> {
        let number = HandleKind::Errhandler.index(self.0);
        USER_HANDLERS
            .lock()
            .get_mut(number % MOST_ENTRIES)
            .filter(|_| number < GENERATIONS * MOST_ENTRIES)
            .map(work)
    }
}

/// Notes that the program has set a handler on the communicator `handle`.
pub fn note_set_on(handle: usize) {
    SELF_HAS_A_HANDLER.fetch_or(handle == abi().COMM_SELF, Relaxed);
}

/// The communicator that gets the errors which belong to no object. MPI 4.0 moved them from the world to
/// `MPI_COMM_SELF`, and most programs still set a handler only on the world.
pub fn default_comm() -> usize {
    if SELF_HAS_A_HANDLER.load(Relaxed) { abi().COMM_SELF } else { abi().COMM_WORLD }
}
