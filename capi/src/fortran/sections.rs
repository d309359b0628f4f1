//! The buffers of one call from `mpi_f08`, which may be array sections with gaps.
//!
//! A buffer with a count and a datatype gets a datatype that has the gaps. Any other buffer gets a contiguous copy.
//! If neither is possible, an argument is replaced by one that C's entry refuses, so that the error takes the usual
//! way: to the handler, and to the other ranks of a collective call.

use std::ffi::{c_int, c_void};

use weft_comm::{Datatype, Error, Result, error};

use super::descriptor;
use crate::abi::{Number, SUCCESS, abi};
use crate::call::{call, replace_next_error};
use crate::error::ErrorTarget;
use crate::handles::{HandleKind, numbering};
use crate::objects::datatypes::{self, Contents, TypeDefinition};
use crate::objects::requests;
use crate::objects::sections::{self, Section, SectionCopy};

type Buffer = *mut c_void;

/// The substitutes for a call's arguments, kept until the call has returned. `None` if no buffer has gaps.
#[derive(Default)]
pub struct Sections(Option<Box<Substitutes>>);

#[derive(Default)]
struct Substitutes {
    datatypes: Vec<usize>,
    copies: Vec<SectionCopy>,
    /// A call has at most three buffers, each with a count and a datatype.
    numbers: [i64; 6],
    numbers_used: usize,
}

impl Sections {
    /// A buffer of `count` elements of `datatype`.
    #[inline(never)]
    pub unsafe fn typed<N: Number>(
        &mut self,
        buffer: Buffer,
        name: &str,
        count: *mut N,
        datatype: *mut c_int,
    ) -> (Buffer, *mut N, *mut c_int) {
        let (count, datatype) = match unsafe { descriptor::section(buffer) } {
            None => (count, datatype),
            Some(section) => unsafe {
                self.retyped(name, count, datatype, 1, &section, Section::type_of)
            },
        };
        (unsafe { descriptor::address(buffer) }, count, datatype)
    }

    /// A buffer of `partitions` times `count` elements of `datatype`.
    #[inline(never)]
    pub unsafe fn partitioned(
        &mut self,
        buffer: Buffer,
        name: &str,
        partitions: *mut c_int,
        count: *mut i64,
        datatype: *mut c_int,
    ) -> (Buffer, *mut c_int, *mut i64, *mut c_int) {
        let (count, datatype) = match unsafe { descriptor::section(buffer) } {
            None => (count, datatype),
            Some(section) => unsafe {
                self.retyped(
                    name,
                    count,
                    datatype,
                    (*partitions).max(0) as usize,
                    &section,
                    Section::partition_type,
                )
            },
        };
        (unsafe { descriptor::address(buffer) }, partitions, count, datatype)
    }

    /// A buffer of one element of a predefined `datatype`.
    #[inline(never)]
    pub unsafe fn element(
        &mut self,
        buffer: Buffer,
        name: &str,
        mut datatype: *mut c_int,
    ) -> (Buffer, *mut c_int) {
        if let Some(section) = unsafe { descriptor::section(buffer) }
            && let Some(found) = committed(unsafe { *datatype })
            && !section.fits_first_run(1, &found).unwrap_or(false)
        {
            refuse(
                name,
                error!(Buffer, "and a gap would split its one element: use a contiguous copy"),
            );
            datatype = self.number(numbering::to_number(HandleKind::Datatype, abi().DATATYPE_NULL));
        }
        (unsafe { descriptor::address(buffer) }, datatype)
    }

    /// Memory of `size` bytes that the library keeps after the call, and that therefore must have no gap.
    #[inline(never)]
    pub unsafe fn whole<N: Number>(
        &mut self,
        buffer: Buffer,
        name: &str,
        mut size: *mut N,
    ) -> (Buffer, *mut N) {
        if let Some(section) = unsafe { descriptor::section(buffer) }
            && let Ok(bytes) = usize::try_from(unsafe { *size }.wide())
            && !section.fits_first_run(bytes, &Datatype::BYTE).unwrap_or(false)
        {
            refuse(
                name,
                error!(Buffer, "and this call needs memory with none: pass a contiguous array"),
            );
            size = self.number(N::wrapping(-1));
        }
        (unsafe { descriptor::address(buffer) }, size)
    }

    /// Any other buffer, which is copied. If `is_result`, the copy is written back.
    #[inline(never)]
    pub unsafe fn copied(&mut self, buffer: Buffer, is_result: bool) -> Buffer {
        let Some(section) = (unsafe { descriptor::section(buffer) }) else {
            return unsafe { descriptor::address(buffer) };
        };
        let mut copy = match SectionCopy::new(section, is_result) {
            Ok(copy) => copy,
            Err(error) => {
                self.0.get_or_insert_default();
                replace_next_error(Some(error));
                return std::ptr::null_mut();
            }
        };
        let address = copy.address();
        self.0.get_or_insert_default().copies.push(copy);
        address.cast()
    }

    /// Ends a call that has returned `code`. If the call made a `request`, that request takes over the copies.
    #[inline(never)]
    pub unsafe fn finish(self, code: c_int, request: *const c_int) -> c_int {
        let Some(substitutes) = self.0 else { return code };
        let Substitutes { datatypes, mut copies, .. } = *substitutes;
        replace_next_error(None);
        sections::end_call();
        datatypes.into_iter().for_each(|handle| _ = datatypes::free(handle));
        if code == SUCCESS && !request.is_null() && !copies.is_empty() {
            copies = requests::attach_copies(
                numbering::to_handle(HandleKind::Request, unsafe { *request }),
                copies,
            );
        }
        match copies.iter_mut().try_for_each(SectionCopy::write_back) {
            Err(error) if code == SUCCESS => {
                call("a collective call", ErrorTarget::None, || Err(error.into()))
            }
            _ => code,
        }
    }

    /// The count and the datatype that describe `section`, which holds `times` such buffers. Invalid arguments are
    /// left as they are, for C's entry to refuse.
    unsafe fn retyped<N: Number>(
        &mut self,
        name: &str,
        count: *mut N,
        datatype: *mut c_int,
        times: usize,
        section: &Section,
        make: fn(&Section, usize, &Datatype) -> Result<Datatype>,
    ) -> (*mut N, *mut c_int) {
        let (Ok(elements), Some(old)) =
            (unsafe { (usize::try_from((*count).wide()), committed(*datatype)) })
        else {
            return (count, datatype);
        };
        let made = match section.fits_first_run(elements.saturating_mul(times), &old) {
            Ok(true) => return (count, datatype),
            fits => fits.and_then(|_| make(section, elements, &old)),
        };
        match made.and_then(|it| TypeDefinition::made(it, Contents::of_section()).new_handle(true))
        {
            Ok(handle) => {
                self.0.get_or_insert_default().datatypes.push(handle);
                (
                    self.number(N::wrapping(1)),
                    self.number(numbering::to_number(HandleKind::Datatype, handle)),
                )
            }
            Err(error) => {
                refuse(name, error);
                (self.number(N::wrapping(-1)), datatype)
            }
        }
    }

    /// The address of a variable that holds `value`.
    fn number<N: Number>(&mut self, value: N) -> *mut N {
        let Substitutes { numbers, numbers_used, .. } = &mut **self.0.get_or_insert_default();
        let variable = (&raw mut numbers[*numbers_used]).cast::<N>();
        *numbers_used += 1;
        unsafe { variable.write(value) };
        variable
    }
}

fn committed(number: c_int) -> Option<Datatype> {
    let (datatype, is_committed) =
        datatypes::find(numbering::to_handle(HandleKind::Datatype, number))?;
    is_committed.then_some(datatype)
}

fn refuse(name: &str, error: Error) {
    replace_next_error(Some(sections::of_argument(name, error)));
}
