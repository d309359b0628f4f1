//! The datatypes that a program holds, with what only C keeps of them.

use std::collections::BTreeMap;
use std::ffi::{CString, c_int};
use std::ops::Deref;
use std::sync::Arc;

use parking_lot::Mutex;
use weft_comm::{Datatype, Guard, Result, error};

use super::attributes::{Attributes, HasAttributes};
use crate::error::Failure;
use crate::handles::{HandleKind, HandleTable, Object, predefined};

pub static DATATYPES: Guard<HandleTable<Entry>> = Guard::new(HandleTable::new());

/// The names and attributes of the few types that have any, by handle. Predefined types may have them too.
static METADATA: Mutex<BTreeMap<usize, Arc<TypeMetadata>>> = Mutex::new(BTreeMap::new());

pub struct Entry {
    definition: Arc<TypeDefinition>,
    is_committed: bool,
    /// One for the program, until it frees the type, and one for each [`DatatypeRef`].
    references: usize,
    is_freed: bool,
}

/// Keeps a datatype's handle valid for a callback that will be given it, even if the program frees the type
/// meanwhile.
pub struct DatatypeRef(usize);

impl Object for Entry {
    const KIND: HandleKind = HandleKind::Datatype;
}

/// A datatype and the call that made it. It outlives its handles for as long as other types are made of it.
pub struct TypeDefinition {
    datatype: Datatype,
    pub origin: TypeOrigin,
}

pub enum TypeOrigin {
    Predefined {
        handle: usize,
    },
    Made(Contents),
    /// Made by `MPI_Type_create_f90_real` or its kin. Such a type counts as predefined, so its one handle is never
    /// freed.
    Unnamed {
        handle: usize,
        contents: Contents,
    },
}

/// The call that made a type, as `MPI_Type_get_contents` gives it: its arguments in order, sorted
/// by their C types.
#[derive(Default)]
pub struct Contents {
    pub combiner: c_int,
    pub integers: Vec<c_int>,
    pub addresses: Vec<isize>,
    pub large_counts: Vec<i64>,
    pub datatypes: Vec<Arc<TypeDefinition>>,
    /// The type describes the gaps of a Fortran array section. No call made it, and the program never sees it.
    pub is_section: bool,
}

impl Contents {
    pub fn of_section() -> Self {
        let mut contents = Self::default();
        contents.is_section = true;
        contents
    }
}

/// A type's name and attributes.
pub struct TypeMetadata {
    handle: usize,
    pub name: Mutex<Option<CString>>,
    attributes: Attributes,
}

impl TypeDefinition {
    pub fn made(datatype: Datatype, contents: Contents) -> Arc<Self> {
        Arc::new(Self { datatype, origin: TypeOrigin::Made(contents) })
    }

    pub fn find(handle: usize) -> Option<Arc<Self>> {
        /// A struct type refers to a definition for each block, so the predefined ones are shared.
        static PREDEFINED: Mutex<BTreeMap<usize, Arc<TypeDefinition>>> =
            Mutex::new(BTreeMap::new());
        match predefined::datatype(handle) {
            Some(datatype) => {
                let define =
                    || Arc::new(Self { datatype, origin: TypeOrigin::Predefined { handle } });
                Some(Arc::clone(PREDEFINED.lock().entry(handle).or_insert_with(define)))
            }
            None => DATATYPES.with(|table| Some(Arc::clone(&table.get(handle)?.definition))),
        }
    }

    /// A handle for the program: a new one, unless the type is predefined.
    pub fn new_handle(self: Arc<Self>, is_committed: bool) -> Result<usize> {
        match self.origin {
            TypeOrigin::Predefined { handle } | TypeOrigin::Unnamed { handle, .. } => Ok(handle),
            TypeOrigin::Made(_) => {
                DATATYPES.with(|table| table.insert(Entry::new(self, is_committed)))
            }
        }
    }

    /// The call that made the type. `None` for a named predefined type.
    pub fn contents(&self) -> Option<&Contents> {
        match &self.origin {
            TypeOrigin::Made(contents) | TypeOrigin::Unnamed { contents, .. } => Some(contents),
            TypeOrigin::Predefined { .. } => None,
        }
    }
}

impl Entry {
    fn new(definition: Arc<TypeDefinition>, is_committed: bool) -> Self {
        Self { definition, is_committed, references: 1, is_freed: false }
    }
}

/// The handle of the unnamed predefined type that `combiner` makes of `integers`. It has the layout of `datatype`.
pub fn unnamed(datatype: Datatype, combiner: c_int, integers: &[c_int]) -> Result<usize> {
    static HANDLES: Mutex<BTreeMap<(c_int, Vec<c_int>), usize>> = Mutex::new(BTreeMap::new());
    let (mut handles, call) = (HANDLES.lock(), (combiner, integers.to_vec()));
    if let Some(&handle) = handles.get(&call) {
        return Ok(handle);
    }
    let mut contents = Contents::default();
    (contents.combiner, contents.integers) = call.clone();
    let handle = DATATYPES.with(|table| {
        let origin = TypeOrigin::Unnamed {
            handle: table.next_handle(weft_comm::WorkerId::DEFAULT)?,
            contents,
        };
        table.insert(Entry::new(Arc::new(TypeDefinition { datatype, origin }), true))
    })?;
    handles.insert(call, handle);
    Ok(handle)
}

/// The type behind a handle, and whether it may be used to communicate.
pub fn find(handle: usize) -> Option<(Datatype, bool)> {
    let made = |entry: &mut Entry| (entry.definition.datatype.clone(), entry.is_committed);
    let found = DATATYPES.with(|table| table.get(handle).map(made));
    found.or_else(|| predefined::datatype(handle).map(|datatype| (datatype, true)))
}

/// Marks a type as committed. There is no other work, because a type is compiled as it is made.
pub fn commit(handle: usize) {
    DATATYPES.with(|table| table.get(handle).map(|entry| entry.is_committed = true));
}

/// Deletes the type's attributes and frees its handle. Operations that use the type go on.
pub fn free(handle: usize) -> Result<(), Failure> {
    TypeMetadata::find(handle).iter().try_for_each(|metadata| metadata.delete_attributes())?;
    let _metadata = METADATA.lock().remove(&handle);
    let was_freed = |entry: &mut Entry| std::mem::replace(&mut entry.is_freed, true);
    if DATATYPES.with(|table| table.get(handle).is_some_and(was_freed)) {
        return Err(error!(Type, "datatype {handle:#x} is already freed: free it once").into());
    }
    release(handle);
    Ok(())
}

fn release(handle: usize) {
    let _last = DATATYPES.with(|table| {
        let entry = table.get(handle)?;
        entry.references -= 1;
        (entry.references == 0).then(|| table.remove(handle))
    });
}

impl DatatypeRef {
    pub fn new(handle: usize) -> Self {
        DATATYPES.with(|table| table.get(handle).map(|entry| entry.references += 1));
        Self(handle)
    }

    pub fn handle(&self) -> usize {
        self.0
    }
}

impl Drop for DatatypeRef {
    fn drop(&mut self) {
        release(self.0);
    }
}

impl Deref for TypeDefinition {
    type Target = Datatype;

    fn deref(&self) -> &Datatype {
        &self.datatype
    }
}

/// Drops the parts in a loop, since a chain of duplicates can be longer than the stack is deep.
impl Drop for Contents {
    fn drop(&mut self) {
        while let Some(part) = self.datatypes.pop() {
            if let Some(TypeDefinition { origin: TypeOrigin::Made(contents), .. }) =
                &mut Arc::into_inner(part)
            {
                self.datatypes.append(&mut contents.datatypes);
            }
        }
    }
}

impl TypeMetadata {
    pub fn find(handle: usize) -> Option<Arc<Self>> {
        METADATA.lock().get(&handle).cloned()
    }

    /// The metadata of a type that exists. It is made if the type has none yet.
    pub fn of(handle: usize) -> Arc<Self> {
        let blank = || Self { handle, name: Mutex::default(), attributes: Attributes::default() };
        Arc::clone(METADATA.lock().entry(handle).or_insert_with(|| Arc::new(blank())))
    }
}

impl HasAttributes for TypeMetadata {
    const KIND: HandleKind = HandleKind::Datatype;

    fn handle(&self) -> usize {
        self.handle
    }

    fn attributes(&self) -> &Attributes {
        &self.attributes
    }
}
