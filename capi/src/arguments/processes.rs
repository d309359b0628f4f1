//! The arguments of spawn, accept and connect. Most are significant only at the root, and may hold anything
//! elsewhere, so they are checked only when a body asks for them.

use std::ffi::{CStr, OsStr, c_char, c_int};
use std::num::NonZero;
use std::os::fd::BorrowedFd;
use std::os::unix::ffi::OsStrExt;

use weft_comm::{Class, Info, Result};
use weft_dynamic::Program;

use super::{Arg, ArrayOut, Check};
use crate::abi::{Handle, StoredHandle};

/// A check that only the root runs.
pub type AtRoot<'a, T> = Box<dyn FnOnce() -> Result<T> + 'a>;

#[expect(clippy::undocumented_unsafe_blocks, reason = "each rests on the module's comment")]
impl Check {
    pub unsafe fn command<'a>(
        name: Arg<*const c_char>,
        args: Arg<*mut *mut c_char>,
        ranks: Arg<c_int>,
        info: Arg<Handle>,
    ) -> Result<AtRoot<'a, Vec<Program>>> {
        Ok(Box::new(move || Ok(vec![unsafe { Self::program(name, args.value, ranks, info) }?])))
    }

    pub unsafe fn commands<'a>(
        count: Arg<c_int>,
        names: Arg<*mut *mut c_char>,
        args: Arg<*mut *mut *mut c_char>,
        ranks: Arg<*const c_int>,
        infos: Arg<*const StoredHandle>,
    ) -> Result<AtRoot<'a, Vec<Program>>> {
        Ok(Box::new(move || unsafe {
            let count = count.non_negative(Class::Arg)?;
            let names = Self::array(names.map(<*mut _>::cast_const))?.each(count, Ok)?;
            let (ranks, infos) =
                (Self::array(ranks)?.each(count, Ok)?, Self::array(infos)?.handles(count, Ok)?);
            let program = |at: usize| {
                let args =
                    if args.value.is_null() { std::ptr::null_mut() } else { *args.value.add(at) };
                Self::program(names[at].map(<*mut _>::cast_const), args, ranks[at], infos[at])
            };
            (0..count).map(program).collect()
        }))
    }

    pub(super) unsafe fn program(
        name: Arg<*const c_char>,
        args: *mut *mut c_char,
        ranks: Arg<c_int>,
        info: Arg<Handle>,
    ) -> Result<Program> {
        let os_str = |text: &CStr| OsStr::from_bytes(text.to_bytes()).to_owned();
        let args =
            (0..).map_while(|at| unsafe { args.as_ref().and_then(|_| (*args.add(at)).as_ref()) });
        let args = args.map(|start| os_str(unsafe { CStr::from_ptr(start) }));
        let count = u32::try_from(ranks.value).ok().and_then(NonZero::new);
        let hints = Self::hints(info)?;
        let ranks =
            Some(count.ok_or_else(|| ranks.refuse(Class::Arg, "spawn at least one process"))?);
        let program = Program { ranks, ..Program::new(os_str(unsafe { Self::text(name) }?), args) };
        weft_dynamic::with_info(program, &hints)
    }

    pub unsafe fn roots_port<'a>(
        name: Arg<*const c_char>,
        info: Arg<Handle>,
    ) -> Result<AtRoot<'a, (String, Info)>> {
        Ok(Box::new(move || {
            Ok((unsafe { Self::text(name) }?.to_string_lossy().into(), Self::hints(info)?))
        }))
    }

    /// `None` for `MPI_ERRCODES_IGNORE`.
    pub unsafe fn error_codes(codes: Arg<*mut c_int>) -> Result<Option<ArrayOut<c_int>>> {
        (!codes.value.is_null()).then(|| unsafe { Self::array_out(codes) }).transpose()
    }

    pub unsafe fn socket<'a>(socket: Arg<c_int>) -> Result<BorrowedFd<'a>> {
        let mut peer = unsafe { std::mem::zeroed::<libc::sockaddr_storage>() };
        let mut length = size_of_val(&peer) as libc::socklen_t;
        match unsafe { libc::getpeername(socket.value, (&raw mut peer).cast(), &mut length) } {
            0 => Ok(unsafe { BorrowedFd::borrow_raw(socket.value) }),
            _ => Err(socket.refuse(Class::Arg, "pass a socket that is connected")),
        }
    }
}
