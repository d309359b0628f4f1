//! The tool interface's arguments. Its queries skip each result for which the program passes NULL.

use std::ffi::{CStr, c_char, c_int, c_void};

use weft_comm::{Info, Result};

use super::{Arg, Check, HandleOut, Out, StringBuffer};
use crate::abi::{Handle, StoredHandle};

/// A variable for a result that the program may not want.
pub struct Optional<T>(Option<Out<T>>);

impl<T> Optional<T> {
    pub fn set(&self, value: T) {
        if let Some(variable) = &self.0 {
            variable.set(value);
        }
    }
}

pub struct OptionalHandle(Option<HandleOut>);

impl OptionalHandle {
    pub fn set(&self, handle: usize) {
        self.0.iter().for_each(|variable| variable.set(handle));
    }

    /// Gives the program an info object with no entries.
    pub fn set_empty_info(&self) -> Result<()> {
        self.0.iter().try_for_each(|variable| variable.set_info(&Info::default()))
    }
}

/// Room for a string, with a variable that has its size before the call and its length after.
pub struct SizedText {
    text: StringBuffer,
    capacity: usize,
    length: Optional<c_int>,
}

impl SizedText {
    /// Stores as much of `text` as fits. With no room at all, the length is that of the whole.
    pub fn set(&self, text: &str) -> Result<()> {
        let needed = text.len() + 1;
        self.length
            .set(if self.capacity == 0 { needed } else { needed.min(self.capacity) } as c_int);
        self.text.set(text.as_bytes(), self.capacity)
    }
}

/// The program's room for a value, whose type the variable or the event decides.
pub struct ValueOut(Out<u8>);

impl ValueOut {
    pub fn set(&self, bytes: &[u8]) {
        // SAFETY: see the module's comment.
        unsafe { self.0.address().copy_from_nonoverlapping(bytes.as_ptr(), bytes.len()) }
    }
}

/// The program's value, whose type the variable decides.
pub struct ValueIn(Out<u8>);

impl ValueIn {
    pub fn bytes<const N: usize>(&self) -> [u8; N] {
        // SAFETY: see the module's comment.
        unsafe { self.0.address().cast::<[u8; N]>().read() }
    }

    pub fn text(&self) -> &CStr {
        // SAFETY: see the module's comment.
        unsafe { CStr::from_ptr(self.0.address().cast()) }
    }
}

#[expect(clippy::undocumented_unsafe_blocks, reason = "each rests on the module's comment")]
impl Check {
    pub unsafe fn optional<T>(value: Arg<*mut T>) -> Result<Optional<T>> {
        Ok(Optional(unsafe { Out::new(value) }.ok()))
    }

    pub unsafe fn optional_handle(handle: Arg<*mut StoredHandle>) -> Result<OptionalHandle> {
        Ok(OptionalHandle(unsafe { Self::handle_out(handle) }.ok()))
    }

    pub unsafe fn sized_text(text: Arg<*mut c_char>, length: Arg<*mut c_int>) -> Result<SizedText> {
        let size = unsafe { length.value.as_ref() }.filter(|_| !text.value.is_null());
        let capacity = size.map_or(0, |&size| usize::try_from(size).unwrap_or(0));
        let (text, length) = unsafe { (Self::text_out(text)?, Self::optional(length)?) };
        Ok(SizedText { text, capacity, length })
    }

    /// The length of some arrays, and the variable that has it.
    pub unsafe fn tool_room(length: Arg<*mut c_int>) -> Result<(usize, Optional<c_int>)> {
        let room =
            unsafe { length.value.as_ref() }.map_or(0, |&it| usize::try_from(it).unwrap_or(0));
        Ok((room, unsafe { Self::optional(length) }?))
    }

    pub unsafe fn value_out(value: Arg<*mut c_void>) -> Result<ValueOut> {
        unsafe { Out::new(value.map(<*mut _>::cast)) }.map(ValueOut)
    }

    pub unsafe fn value_in(value: Arg<*const c_void>) -> Result<ValueIn> {
        unsafe { Out::new(value.map(|it| it.cast_mut().cast())) }.map(ValueIn)
    }

    /// The context of the communicator whose handle is at this address.
    pub unsafe fn bound_context(object: Arg<*mut c_void>) -> Result<u64> {
        let variable = unsafe { crate::abi::HandlePtr::new(object.non_null()?.cast()) };
        let comm = Self::comm(object.map(|_| Handle::from_word(variable.get())))?;
        Ok(comm.contexts().point_to_point())
    }

    /// A function that may be NULL. `F` is the type of the C declaration.
    pub unsafe fn tool_callback<F: Copy>(function: Arg<*mut c_void>) -> Result<Option<F>> {
        const { assert!(size_of::<F>() == size_of::<usize>()) };
        Ok((!function.value.is_null())
            .then(|| unsafe { std::mem::transmute_copy(&function.value) }))
    }
}
