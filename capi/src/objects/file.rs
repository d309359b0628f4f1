//! A file, with what only C attaches to one.

use std::ffi::{CString, c_int};
use std::ops::Deref;
use std::sync::Arc;

use parking_lot::Mutex;
use weft_comm::{Completion, Request, Result, error};
use weft_io as file;

use super::datareps::Datarep;
use super::datatypes::TypeDefinition;
use super::requests;
use crate::abi::abi;
use crate::error::ErrorTarget;
use crate::error::handlers::{BoundErrhandler, Errhandler};
use crate::handles::{HandleKind, LockedTable, Object};

static FILES: LockedTable<Arc<File>> = LockedTable::new();

/// The error handler of `MPI_FILE_NULL`, once the program has set one.
static DEFAULT_HANDLER: Mutex<Option<Errhandler>> = Mutex::new(None);

pub struct File {
    shared: file::File,
    pub handle: usize,
    pub amode: c_int,
    pub view_arguments: Mutex<ViewArguments>,
    handler: Mutex<Errhandler>,
    split: Mutex<Option<Split>>,
}

/// The arguments of the latest `MPI_File_set_view`, for `MPI_File_get_view` to return.
#[derive(Clone)]
pub struct ViewArguments {
    pub etype: Arc<TypeDefinition>,
    pub filetype: Arc<TypeDefinition>,
    pub datarep: CString,
}

/// A split collective access that has begun.
struct Split {
    /// The name of the access's two functions, without `_begin` and `_end`.
    stem: &'static str,
    request: Request,
}

impl Object for Arc<File> {
    const KIND: HandleKind = HandleKind::File;
}

impl File {
    /// Gives `shared` a handle, and the error handler of `MPI_FILE_NULL`.
    pub fn insert(shared: file::File, amode: c_int) -> Result<Arc<Self>> {
        let byte = TypeDefinition::find(abi().BYTE).expect("it is predefined");
        let view = ViewArguments { etype: byte.clone(), filetype: byte, datarep: c"native".into() };
        let (handler, view_arguments) = (Self::errhandler_of(None).0.into(), view.into());
        FILES.insert_with(|handle| {
            Arc::new(Self { shared, handle, amode, view_arguments, handler, split: None.into() })
        })
    }

    pub fn find(handle: usize) -> Option<Arc<Self>> {
        FILES.get(handle)
    }

    /// Frees the file's handle. Returns the target of the errors of its remaining requests.
    pub fn release_handle(&self) -> ErrorTarget {
        let new_target = self.handler.lock().error_target();
        requests::redirect_errors(self.error_target(), new_target);
        FILES.remove(self.handle);
        new_target
    }

    pub fn error_target(&self) -> ErrorTarget {
        ErrorTarget::File(self.handle)
    }

    /// The error handler of a file, or of `MPI_FILE_NULL`.
    pub fn errhandler_of(file: Option<&Self>) -> BoundErrhandler {
        match file {
            Some(file) => (*file.handler.lock(), file.handle),
            None => (DEFAULT_HANDLER.lock().unwrap_or(Errhandler::returning()), abi().FILE_NULL),
        }
    }

    /// Sets the error handler of a file, or of `MPI_FILE_NULL`.
    pub fn set_handler_of(file: Option<&Self>, handler: Errhandler) {
        match file {
            Some(file) => *file.handler.lock() = handler,
            None => *DEFAULT_HANDLER.lock() = Some(handler),
        }
    }

    /// The data representation of the file's view.
    pub fn datarep(&self) -> Result<Datarep> {
        Datarep::find(&self.view_arguments.lock().datarep)
    }

    /// Runs an `async` call on the file to its end.
    pub fn wait_for<T>(&self, call: impl Future<Output = T>) -> T {
        self.comm().runtime().block_on(call)
    }

    /// Begins a split collective access, for the function `call`.
    pub fn begin_split(&self, access: file::FileAccess, call: &'static str) -> Result<()> {
        self.require_no_split().inspect_err(|error| self.refuse(error))?;
        let request = self.start(access)?;
        *self.split.lock() = Some(Split { stem: stem_of(call), request });
        Ok(())
    }

    /// Waits for the access that the function `call` ends.
    pub fn end_split(&self, call: &'static str) -> Result<Completion> {
        let stem = stem_of(call);
        let Some(split) = self.split.lock().take_if(|split| split.stem == stem) else {
            self.require_no_split()?;
            return Err(error!(Io, "no such access has begun: call {stem}_begin first"));
        };
        Ok(self.comm().runtime().wait(split.request))
    }

    pub fn require_no_split(&self) -> Result<()> {
        match *self.split.lock() {
            Some(Split { stem, .. }) => {
                Err(error!(Io, "{stem}_begin is under way on this file: call {stem}_end first"))
            }
            None => Ok(()),
        }
    }

    /// Waits for a split ordered access that has begun, since that access has yet to move the shared pointer.
    pub fn wait_for_shared_pointer(&self) {
        self.comm().runtime().wait_until(weft_comm::WorkerSet::DEFAULT, |requests| {
            match &*self.split.lock() {
                Some(split) if split.stem.ends_with("_ordered") => {
                    requests.peek(&split.request).map(drop)
                }
                _ => Some(()),
            }
        });
    }
}

fn stem_of(call: &str) -> &str {
    call.trim_end_matches("_c").trim_end_matches("_begin").trim_end_matches("_end")
}

impl Deref for File {
    type Target = file::File;

    fn deref(&self) -> &file::File {
        &self.shared
    }
}
