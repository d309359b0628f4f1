//! The data representations of files: the standard's three, and those that a program registers.

use std::collections::{BTreeMap, HashMap};
use std::ffi::{CStr, CString, c_int, c_void};
use std::mem::transmute;
use std::sync::Arc;

use parking_lot::Mutex;
use weft_comm::datatype::Representation;
use weft_comm::{Buffer, Data, MemoryKind, Predefined, Result, Scratch, error};
use weft_io::{Conversion, IoDirection};

use super::datatypes::DatatypeRef;
use crate::abi::{Handle, Language, SUCCESS, abi};
use crate::handles::{HandleKind, numbering};

static REGISTERED: Mutex<BTreeMap<CString, Arc<DatarepCallbacks>>> = Mutex::new(BTreeMap::new());

/// `MPI_Datarep_conversion_function`. It takes the program's buffer, its datatype, a count of values, their bytes in
/// the file, the index of the first value, and the program's state.
pub type ConversionFn<N> =
    unsafe extern "C" fn(*mut c_void, Handle, N, *mut c_void, i64, *mut c_void) -> c_int;
pub type ExtentFn = unsafe extern "C" fn(Handle, *mut isize, *mut c_void) -> c_int;
type FortranConversionFn<N> = unsafe extern "C" fn(
    *mut c_void,
    &mut c_int,
    &mut N,
    *mut c_void,
    &mut i64,
    &mut usize,
    &mut c_int,
);
type FortranExtentFn = unsafe extern "C" fn(&mut c_int, &mut isize, &mut usize, &mut c_int);

pub enum Datarep {
    Standard(Representation),
    Registered(Arc<DatarepCallbacks>),
}

pub enum Converter {
    Narrow(ConversionFn<c_int>),
    Wide(ConversionFn<i64>),
}

/// The functions of a registered representation. Where a converter is absent, the bytes move unchanged.
pub struct DatarepCallbacks {
    pub read: Option<Converter>,
    pub write: Option<Converter>,
    pub extent: ExtentFn,
    pub extra_state: *mut c_void,
    /// Fortran's functions have other signatures than the fields above say, and are transmuted for each call.
    pub language: Language,
}

// SAFETY: the pointer is the program's, which may call from any thread that its level allows.
unsafe impl Send for DatarepCallbacks {}
// SAFETY: as above.
unsafe impl Sync for DatarepCallbacks {}

/// One access through a program's converters.
pub struct UserConversion {
    pub callbacks: Arc<DatarepCallbacks>,
    pub data: Data,
    pub datatype: DatatypeRef,
    /// How many bytes each kind of value in the data takes in the file.
    pub sizes: HashMap<Predefined, usize>,
    pub stored_bytes: usize,
}

impl Datarep {
    pub fn find(name: &CStr) -> Result<Self> {
        let registered = || REGISTERED.lock().get(name).cloned();
        let found =
            standard(name).map(Self::Standard).or_else(|| registered().map(Self::Registered));
        found.ok_or_else(|| {
            error!(
                UnsupportedDatarep,
                "datarep is {name:?}: use \"native\", \"internal\", \"external32\" or one that is \
                 registered"
            )
        })
    }

    pub fn register(name: &CStr, callbacks: DatarepCallbacks) -> Result<()> {
        let (bytes, most) = (name.count_bytes(), abi().MAX_DATAREP_STRING as usize - 1);
        let mut registered = REGISTERED.lock();
        if !(1..=most).contains(&bytes) {
            return Err(error!(Arg, "datarep is {bytes} bytes long: use 1 to {most}"));
        } else if standard(name).is_some() || registered.contains_key(name) {
            return Err(error!(
                DupDatarep,
                "there is already a datarep {name:?}: use another name"
            ));
        }
        registered.insert(name.into(), Arc::new(callbacks));
        Ok(())
    }

    /// How many bytes a value takes in a file.
    pub fn size_of(&self, basic: Predefined) -> Result<usize> {
        match self {
            Self::Standard(format) => Ok(basic.size_in(*format)),
            Self::Registered(callbacks) => callbacks.size_of(basic),
        }
    }
}

fn standard(name: &CStr) -> Option<Representation> {
    match name.to_bytes() {
        b"native" => Some(Representation::NATIVE),
        b"internal" | b"external32" => Some(Representation::EXTERNAL32),
        _ => None,
    }
}

impl DatarepCallbacks {
    pub fn converter(&self, direction: IoDirection) -> Option<&Converter> {
        if direction == IoDirection::Read { self.read.as_ref() } else { self.write.as_ref() }
    }

    pub fn size_of(&self, basic: Predefined) -> Result<usize> {
        let (name, mut extent, mut code) = (basic.name(), 0, SUCCESS);
        let (handle, state) = (abi().handle_of(name), self.extra_state);
        // SAFETY: the program gave this function and its state together, in this language.
        unsafe {
            match self.language {
                Language::C => {
                    code = (self.extent)(Handle::from_word(handle), &raw mut extent, state)
                }
                Language::Fortran => transmute::<ExtentFn, FortranExtentFn>(self.extent)(
                    &mut numbering::to_number(HandleKind::Datatype, handle),
                    &mut extent,
                    &mut state.addr(),
                    &mut code,
                ),
            }
        }
        if code != SUCCESS || extent <= 0 {
            return Err(error!(
                Conversion,
                "for {name}, the datarep's extent function gave {extent} and the code {code}: use \
                 only types that it knows"
            ));
        }
        Ok(extent.cast_unsigned())
    }
}

impl UserConversion {
    /// Room on the host in the layout of the data, if that is on a device. The converters run on the CPU.
    fn host_copy(&self) -> Result<Option<Scratch>> {
        (self.data.located()?.kind() == MemoryKind::Device)
            .then(|| Scratch::like(&self.data))
            .transpose()
    }

    /// Converts every whole value that `stored` has room for, and returns how many those are.
    fn convert(&self, direction: IoDirection, own: &Data, stored: &Buffer) -> Result<usize> {
        let converter = self.callbacks.converter(direction).expect("it was made for this one");
        let start = stored.memory().expect("stored bytes have no gaps").cast::<c_void>();
        let (mut first, mut offset) = (0, 0);
        while let (count @ 1.., bytes) = self.batch(first, stored.len() - offset) {
            let (file, position) = (start.wrapping_byte_add(offset), first as i64);
            // SAFETY: both buffers hold these values.
            let code = unsafe {
                match *converter {
                    Converter::Narrow(it) => self.call(it, own, count as c_int, file, position),
                    Converter::Wide(it) => self.call(it, own, count as i64, file, position),
                }
            };
            if code != SUCCESS {
                return Err(error!(
                    Conversion,
                    "the datarep's conversion function gave the code {code}: check the data"
                ));
            }
            (first, offset) = (first + count, offset + bytes);
        }
        Ok(first)
    }

    /// # Safety
    /// `function` is one of the callbacks, `own` is the data or a copy on the host, and `file` holds `count` of its
    /// values from `position` on.
    unsafe fn call<N>(
        &self,
        function: ConversionFn<N>,
        own: &Data,
        mut count: N,
        file: *mut c_void,
        mut position: i64,
    ) -> c_int {
        let (own, state, datatype) =
            (own.start().cast(), self.callbacks.extra_state, self.datatype.handle());
        let mut code = SUCCESS;
        // SAFETY: the program gave this function and its state together, in this language.
        unsafe {
            match self.callbacks.language {
                Language::C => {
                    code = function(own, Handle::from_word(datatype), count, file, position, state)
                }
                Language::Fortran => {
                    transmute::<ConversionFn<N>, FortranConversionFn<N>>(function)(
                        own,
                        &mut numbering::to_number(HandleKind::Datatype, datatype),
                        &mut count,
                        file,
                        &mut position,
                        &mut state.addr(),
                        &mut code,
                    )
                }
            }
        }
        code
    }

    /// How many values from index `first` on fit in `room` bytes of the file, up to the largest `int`, and how many
    /// bytes they take there.
    fn batch(&self, first: usize, room: usize) -> (usize, usize) {
        let (mut count, mut bytes) = (0, 0);
        while bytes < room {
            let (basic, run) = self.data.datatype().run_at(first + count);
            let size = self.sizes[&basic];
            match run.min((room - bytes) / size).min(c_int::MAX as usize - count) {
                0 => break,
                more => (count, bytes) = (count + more, bytes + more * size),
            }
        }
        (count, bytes)
    }
}

impl Conversion for UserConversion {
    fn stored_bytes(&self) -> usize {
        self.stored_bytes
    }

    fn memory_bytes(&self) -> usize {
        self.data.bytes()
    }

    fn encode(&self, stored: &Buffer) -> Result<()> {
        let copy = self.host_copy()?;
        if let Some(copy) = &copy {
            copy.buffer().copy_across(&self.data.located()?)?;
        }
        self.convert(IoDirection::Write, copy.as_deref().unwrap_or(&self.data), stored).map(drop)
    }

    fn decode(&self, stored: &Buffer) -> Result<usize> {
        let copy = self.host_copy()?;
        let values =
            self.convert(IoDirection::Read, copy.as_deref().unwrap_or(&self.data), stored)?;
        let len = self.data.datatype().length_of(values).expect("they are in the data").bytes();
        if let Some(copy) = &copy {
            self.data.located()?.copy_across(&copy.buffer().slice(0..len))?;
        }
        Ok(len)
    }
}
