//! Attribute keys, and the calling conventions of their callbacks in C and Fortran.
//!
//! [`weft_comm::Attributes`] stores the attributes, and decides when a callback runs.

use std::ffi::{c_int, c_void};
use std::mem::transmute;
use std::ptr::NonNull;
use std::sync::atomic::AtomicI32;
use std::sync::atomic::Ordering::Relaxed;
use std::sync::{Arc, Weak};

use parking_lot::Mutex;
use weft_comm::{Result, error};

use crate::abi::{Handle, Number, SUCCESS};
use crate::error::Failure;
use crate::handles::{HandleKind, HandleTable, Object, numbering};

/// A key keeps its number while the program holds it or any attribute has it.
static KEYS: Mutex<HandleTable<Slot>> = Mutex::new(HandleTable::new());

struct Slot {
    key: Weak<Keyval>,
    program_reference: Option<Arc<Keyval>>,
}

impl Object for Slot {
    const KIND: HandleKind = HandleKind::Keyval;
}

/// A pointer of the program's, which this library only passes back.
pub type Word = *mut c_void;

type CopyFn = unsafe extern "C" fn(Handle, c_int, Word, Word, *mut Word, *mut c_int) -> c_int;
type DeleteFn = unsafe extern "C" fn(Handle, c_int, Word, Word) -> c_int;
type FortranCopyFn<N> =
    unsafe extern "C" fn(&mut c_int, &mut c_int, &mut N, &mut N, &mut N, &mut c_int, &mut c_int);
type FortranDeleteFn<N> = unsafe extern "C" fn(&mut c_int, &mut c_int, &mut N, &mut N, &mut c_int);

/// An attribute's value, in both languages. If C sets an address, Fortran sees that as an integer. If Fortran sets
/// an integer, C sees the integer's address.
#[derive(Clone)]
pub struct AttributeValue {
    pub pointer: Word,
    pub number: isize,
    /// Keeps alive the integer that Fortran has set.
    _target: Option<Arc<dyn Send + Sync>>,
}

impl AttributeValue {
    pub fn address(pointer: Word) -> Self {
        Self { pointer, number: pointer.expose_provenance().cast_signed(), _target: None }
    }

    pub fn integer(number: impl Number) -> Self {
        let target = Arc::new(number);
        Self { _target: Some(target.clone()), ..Self::predefined(&*target) }
    }

    /// An integer of the library's, whose address the program may keep.
    pub fn predefined(number: &impl Number) -> Self {
        let pointer = std::ptr::from_ref(number).cast_mut().cast();
        Self { pointer, number: number.wide() as isize, _target: None }
    }

    /// As [`predefined`](Self::predefined), for an integer that the library changes.
    pub fn changing(number: &'static AtomicI32) -> Self {
        Self {
            pointer: number.as_ptr().cast(),
            number: number.load(Relaxed) as isize,
            _target: None,
        }
    }
}

/// How a key's callbacks take values: as C does, or as Fortran's integers of MPI-2 or of MPI-1.
pub enum Convention {
    C,
    Aint,
    Int,
}

/// What a key does when its object is duplicated and when its attribute is deleted.
pub struct AttributeCallbacks {
    pub copy: Copying,
    pub delete: Option<NonNull<c_void>>,
    pub convention: Convention,
}

pub enum Copying {
    Never,
    Always,
    Ask(NonNull<c_void>),
}

pub struct Keyval {
    number: c_int,
    object_kind: HandleKind,
    callbacks: AttributeCallbacks,
    extra_state: Word,
}

/// The attributes of one object, by the numbers of their keys.
pub type Attributes = weft_comm::Attributes<c_int, Attribute>;

/// An attribute keeps its key alive, even after the program has freed the key.
#[derive(Clone)]
pub struct Attribute {
    key: Arc<Keyval>,
    value: AttributeValue,
}

// SAFETY: the pointers are the program's, which may call from any thread that its level allows.
unsafe impl Send for Keyval {}
// SAFETY: as above.
unsafe impl Sync for Keyval {}
// SAFETY: as above.
unsafe impl Send for Attribute {}

impl Keyval {
    /// Makes a key, and returns its number.
    pub fn create(
        object_kind: HandleKind,
        callbacks: AttributeCallbacks,
        extra_state: Word,
    ) -> Result<c_int> {
        let mut keys = KEYS.lock();
        let handle = keys.insert(Slot { key: Weak::new(), program_reference: None })?;
        let key = Arc::new(Self { number: handle as c_int, object_kind, callbacks, extra_state });
        let slot = keys.get(handle).expect("it was just inserted");
        *slot = Slot { key: Arc::downgrade(&key), program_reference: Some(key) };
        Ok(handle as c_int)
    }

    pub fn free(object_kind: HandleKind, number: c_int) -> Result<()> {
        let _until_unlocked = Self::find(object_kind, number)?;
        let reference =
            KEYS.lock().get(handle_of(number)).and_then(|slot| slot.program_reference.take());
        // A key may be freed twice: programs free it from its delete callback, which runs for each object that has
        // it.
        drop(reference);
        Ok(())
    }

    fn find(object_kind: HandleKind, number: c_int) -> Result<Arc<Self>> {
        let key = KEYS.lock().get(handle_of(number)).and_then(|slot| slot.key.upgrade());
        key.filter(|key| key.object_kind == object_kind).ok_or_else(|| {
            error!(
                Keyval,
                "the key is {number:#x}: pass one that the program made for this kind of object"
            )
        })
    }

    /// Runs the delete callback for the object `handle`, and returns its code.
    fn delete(&self, handle: usize, value: &AttributeValue) -> c_int {
        let Some(function) = self.callbacks.delete else { return SUCCESS };
        // SAFETY: the program gave this function as the key's delete callback, with this convention.
        unsafe {
            match self.callbacks.convention {
                Convention::C => transmute::<NonNull<c_void>, DeleteFn>(function)(
                    Handle::from_word(handle),
                    self.number,
                    value.pointer,
                    self.extra_state,
                ),
                Convention::Aint => self.delete_in_fortran::<isize>(
                    transmute::<NonNull<c_void>, FortranDeleteFn<_>>(function),
                    handle,
                    value,
                ),
                Convention::Int => self.delete_in_fortran::<c_int>(
                    transmute::<NonNull<c_void>, FortranDeleteFn<_>>(function),
                    handle,
                    value,
                ),
            }
        }
    }

    unsafe fn delete_in_fortran<N: Number>(
        &self,
        function: FortranDeleteFn<N>,
        handle: usize,
        value: &AttributeValue,
    ) -> c_int {
        let ((mut object, mut key, mut state, mut value), mut code) =
            (self.for_fortran(handle, value), SUCCESS);
        // SAFETY: the caller vouches for the function.
        unsafe { function(&mut object, &mut key, &mut value, &mut state, &mut code) };
        code
    }

    /// Runs the copy callback for the object `handle`, and returns the duplicate's value, if any. A value that the
    /// callback leaves unchanged keeps its meaning in both languages.
    fn copy(
        &self,
        handle: usize,
        value: AttributeValue,
    ) -> Result<Option<AttributeValue>, Failure> {
        let function = match self.callbacks.copy {
            Copying::Never => return Ok(None),
            Copying::Always => return Ok(Some(value)),
            Copying::Ask(function) => function,
        };
        // SAFETY: the program gave this function as the key's copy callback, with this convention.
        unsafe {
            match self.callbacks.convention {
                Convention::C => {
                    self.copy_in_c(transmute::<NonNull<c_void>, CopyFn>(function), handle, value)
                }
                Convention::Aint => self.copy_in_fortran::<isize>(
                    transmute::<NonNull<c_void>, FortranCopyFn<_>>(function),
                    handle,
                    value,
                ),
                Convention::Int => self.copy_in_fortran::<c_int>(
                    transmute::<NonNull<c_void>, FortranCopyFn<_>>(function),
                    handle,
                    value,
                ),
            }
        }
    }

    unsafe fn copy_in_c(
        &self,
        function: CopyFn,
        handle: usize,
        value: AttributeValue,
    ) -> Result<Option<AttributeValue>, Failure> {
        let (object, mut copy, mut is_wanted) = (Handle::from_word(handle), value.pointer, 0);
        // SAFETY: the caller vouches for the function.
        let code = unsafe {
            function(
                object,
                self.number,
                self.extra_state,
                value.pointer,
                &raw mut copy,
                &raw mut is_wanted,
            )
        };
        self.check(code, "copy")?;
        Ok((is_wanted != 0)
            .then(|| if copy == value.pointer { value } else { AttributeValue::address(copy) }))
    }

    unsafe fn copy_in_fortran<N: Number>(
        &self,
        function: FortranCopyFn<N>,
        handle: usize,
        value: AttributeValue,
    ) -> Result<Option<AttributeValue>, Failure> {
        let (mut object, mut key, mut state, old) = self.for_fortran::<N>(handle, &value);
        let (mut given, mut copy, mut is_wanted, mut code) = (old, old, 0, SUCCESS);
        // SAFETY: the caller vouches for the function.
        unsafe {
            function(
                &mut object,
                &mut key,
                &mut state,
                &mut given,
                &mut copy,
                &mut is_wanted,
                &mut code,
            )
        };
        self.check(code, "copy")?;
        Ok((is_wanted != 0)
            .then(|| if copy.wide() == old.wide() { value } else { AttributeValue::integer(copy) }))
    }

    /// The arguments of a Fortran callback: the object, the key, the extra state and the value.
    fn for_fortran<N: Number>(
        &self,
        handle: usize,
        value: &AttributeValue,
    ) -> (c_int, c_int, N, N) {
        let [state, value] = [self.extra_state.addr() as i64, value.number as i64].map(N::wrapping);
        (numbering::to_number(self.object_kind, handle), self.number, state, value)
    }

    fn check(&self, code: c_int, callback: &str) -> Result<(), Failure> {
        if code == SUCCESS {
            return Ok(());
        }
        let words =
            format_args!("the {callback} callback of key {:#x} returned {code}", self.number);
        Err(Failure::of_attribute_callback(code, words))
    }
}

fn handle_of(key: c_int) -> usize {
    key.cast_unsigned() as usize
}

impl Drop for Keyval {
    fn drop(&mut self) {
        drop(KEYS.lock().remove(handle_of(self.number)));
    }
}

/// An object that has attributes.
pub trait HasAttributes {
    const KIND: HandleKind;

    fn handle(&self) -> usize;

    fn attributes(&self) -> &Attributes;

    fn attribute(&self, key: c_int) -> Result<Option<AttributeValue>> {
        Keyval::find(Self::KIND, key)?;
        Ok(self.attributes().get(key).map(|attribute| attribute.value))
    }

    fn set_attribute(&self, key: c_int, value: AttributeValue) -> Result<(), Failure> {
        let attribute = Attribute { key: Keyval::find(Self::KIND, key)?, value };
        self.attributes().set(key, attribute, |old| old.delete(self.handle()))
    }

    fn delete_attribute(&self, key: c_int) -> Result<(), Failure> {
        Keyval::find(Self::KIND, key)?;
        self.attributes().delete(key, |old| old.delete(self.handle()))
    }

    fn delete_attributes(&self) -> Result<(), Failure> {
        self.attributes().delete_all(|old| old.delete(self.handle()))
    }

    fn copy_attributes(&self, duplicate: &Self) -> Result<(), Failure> {
        self.attributes().copy_to(duplicate.attributes(), |Attribute { key, value }| {
            Ok(key.copy(self.handle(), value)?.map(|value| Attribute { key, value }))
        })
    }
}

impl Attribute {
    /// Runs the delete callback for the object that has `handle`.
    fn delete(&self, handle: usize) -> Result<(), Failure> {
        self.key.check(self.key.delete(handle, &self.value), "delete")
    }
}
