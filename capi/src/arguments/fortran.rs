//! The kinds that mean something else when the caller is Fortran.

use std::ffi::{c_char, c_int, c_void};

use weft_comm::{Class, Result};
use weft_dynamic::Program;

use super::{Arg, AtRoot, AttributeOut, Check};
use crate::abi::Language::Fortran;
use crate::abi::{Characters, Handle, Number, StoredHandle, abi};
use crate::error::handlers;
use crate::handles::{HandleKind, numbering};
use crate::objects::attributes::{self, AttributeValue, Convention};
use crate::objects::operations::UserFunction;
use crate::objects::{datareps, generalized};

type Address = Arg<*mut c_void>;

#[expect(clippy::undocumented_unsafe_blocks, reason = "each rests on the module's comment")]
impl Check {
    pub fn no_command_line() -> Result<()> {
        Ok(())
    }

    pub fn no_arguments() -> Result<Option<Vec<Vec<u8>>>> {
        Ok(None)
    }

    pub unsafe fn fortran_command<'a>(
        name: Arg<Characters>,
        args: Arg<Characters>,
        ranks: Arg<c_int>,
        info: Arg<Handle>,
    ) -> Result<AtRoot<'a, Vec<Program>>> {
        Ok(Box::new(move || Ok(vec![unsafe { program(name, args.value, 1, ranks, info) }?])))
    }

    /// A command's arguments are a row of `args`, and `infos` are Fortran's integers.
    pub unsafe fn fortran_commands<'a>(
        count: Arg<c_int>,
        names: Arg<Characters>,
        args: Arg<Characters>,
        ranks: Arg<*const c_int>,
        infos: Arg<*const StoredHandle>,
    ) -> Result<AtRoot<'a, Vec<Program>>> {
        Ok(Box::new(move || unsafe {
            let count = count.non_negative(Class::Arg)?;
            let ranks = Self::array(ranks)?.each(count, Ok)?;
            let infos = Self::array(infos.map(<*const _>::cast::<c_int>))?.each(count, Ok)?;
            let one = |at: usize| {
                let args = if args.value.start.is_null() { args.value } else { args.value.at(at) };
                let info = infos[at]
                    .map(|it| Handle::from_word(numbering::to_handle(HandleKind::Info, it)));
                program(names.map(|it| it.at(at)), args, count, ranks[at], info)
            };
            (0..count).map(one).collect()
        }))
    }

    pub unsafe fn fortran_handler_fn(function: Address) -> Result<handlers::ErrhandlerCallback> {
        Ok(handlers::ErrhandlerCallback {
            language: Fortran,
            ..unsafe { Self::handler_fn(function) }?
        })
    }

    pub unsafe fn fortran_user_fn(function: Address) -> Result<UserFunction> {
        Ok(UserFunction { language: Fortran, ..unsafe { Self::user_fn(function) }? })
    }

    pub unsafe fn fortran_user_fn_c(function: Address) -> Result<UserFunction> {
        Ok(UserFunction { language: Fortran, ..unsafe { Self::user_fn_c(function) }? })
    }

    /// The callbacks get the program's own variable, which they may change.
    pub unsafe fn fortran_grequest_fns(
        query: Address,
        free: Address,
        cancel: Address,
        state: Arg<*mut isize>,
    ) -> Result<generalized::GrequestCallbacks> {
        let callbacks =
            unsafe { Self::grequest_fns(query, free, cancel, state.map(<*mut _>::cast)) }?;
        Ok(generalized::GrequestCallbacks { language: Fortran, ..callbacks })
    }

    pub unsafe fn fortran_datarep_fns(
        read: Address,
        write: Address,
        extent: Address,
        state: Arg<isize>,
    ) -> Result<datareps::DatarepCallbacks> {
        let callbacks = unsafe { Self::datarep_fns(read, write, extent, state.map(as_word)) }?;
        Ok(datareps::DatarepCallbacks { language: Fortran, ..callbacks })
    }

    pub unsafe fn fortran_datarep_fns_c(
        read: Address,
        write: Address,
        extent: Address,
        state: Arg<isize>,
    ) -> Result<datareps::DatarepCallbacks> {
        let callbacks = unsafe { Self::datarep_fns_c(read, write, extent, state.map(as_word)) }?;
        Ok(datareps::DatarepCallbacks { language: Fortran, ..callbacks })
    }

    pub unsafe fn fortran_attr_fns(
        copy: Address,
        delete: Address,
    ) -> Result<attributes::AttributeCallbacks> {
        Ok(attributes::AttributeCallbacks {
            convention: Convention::Aint,
            ..unsafe { Self::attr_fns(copy, delete) }?
        })
    }

    pub unsafe fn old_fortran_attr_fns(
        copy: Address,
        delete: Address,
    ) -> Result<attributes::AttributeCallbacks> {
        Ok(attributes::AttributeCallbacks {
            convention: Convention::Int,
            ..unsafe { Self::attr_fns(copy, delete) }?
        })
    }

    /// C's number for an attribute key. Only predefined keys differ between the languages.
    pub fn fortran_keyval(key: Arg<c_int>) -> Result<c_int> {
        let (abi, in_c) = (abi(), key.value.wrapping_sub(abi().family.fortran_key_offset));
        let of_comms = [
            abi.TAG_UB,
            abi.HOST,
            abi.IO,
            abi.WTIME_IS_GLOBAL,
            abi.APPNUM,
            abi.LASTUSEDCODE,
            abi.UNIVERSE_SIZE,
        ];
        let of_windows =
            [abi.WIN_BASE, abi.WIN_SIZE, abi.WIN_DISP_UNIT, abi.WIN_CREATE_FLAVOR, abi.WIN_MODEL];
        Ok(if of_comms.contains(&in_c) || of_windows.contains(&in_c) { in_c } else { key.value })
    }

    pub fn word(value: Arg<impl Number>) -> Result<*mut c_void> {
        Ok(as_word(value.value))
    }

    pub fn integer_attribute(value: Arg<impl Number>) -> Result<AttributeValue> {
        Ok(AttributeValue::integer(value.value))
    }

    pub unsafe fn aint_attribute_out(value: Arg<*mut isize>) -> Result<AttributeOut> {
        unsafe { Self::out(value) }.map(AttributeOut::Aint)
    }

    pub unsafe fn int_attribute_out(value: Arg<*mut c_int>) -> Result<AttributeOut> {
        unsafe { Self::out(value) }.map(AttributeOut::Int)
    }
}

fn as_word(value: impl Number) -> *mut c_void {
    std::ptr::without_provenance_mut(value.wide() as usize)
}

/// One program of a spawn. Its arguments are `step` strings apart, and end before the first blank one.
/// `MPI_ARGV_NULL` arrives as a null address.
#[expect(clippy::undocumented_unsafe_blocks, reason = "each rests on the module's comment")]
unsafe fn program(
    name: Arg<Characters>,
    args: Characters,
    step: usize,
    ranks: Arg<c_int>,
    info: Arg<Handle>,
) -> Result<Program> {
    let words = (0..)
        .map_while(|at| (!args.start.is_null()).then(|| unsafe { args.at(at * step).to_c(true) }));
    let mut words = Vec::from_iter(words.take_while(|it| it[0] != 0));
    let addresses = words.iter_mut().map(|it| it.as_mut_ptr().cast::<c_char>());
    let mut addresses = Vec::from_iter(addresses.chain([std::ptr::null_mut()]));
    let text = unsafe { name.value.to_c(true) };
    unsafe {
        Check::program(name.map(|_| text.as_ptr().cast()), addresses.as_mut_ptr(), ranks, info)
    }
}
