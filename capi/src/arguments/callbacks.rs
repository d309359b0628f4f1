//! The program's callbacks. Each `transmute` here is sound because the C prototype declares the parameter as a
//! pointer to that type of function.

use std::ffi::{c_int, c_void};
use std::mem::transmute;
use std::ptr::NonNull;

use weft_comm::Result;

use super::{Arg, Check};
use crate::abi::Language::C;
use crate::abi::abi;
use crate::error::handlers;
use crate::objects::attributes::{AttributeCallbacks, Convention, Copying};
use crate::objects::generalized::{self, CancelFn, FreeFn, QueryFn};
use crate::objects::operations::{CountWidth, UserFn, UserFunction};

type Address = NonNull<c_void>;

#[expect(clippy::undocumented_unsafe_blocks, reason = "each rests on the file's comment")]
impl Check {
    pub unsafe fn handler_fn(function: Arg<*mut c_void>) -> Result<handlers::ErrhandlerCallback> {
        let function = unsafe { transmute::<Address, handlers::HandlerFn>(function.non_null()?) };
        Ok(handlers::ErrhandlerCallback { function, language: C })
    }

    pub unsafe fn user_fn(function: Arg<*mut c_void>) -> Result<UserFunction> {
        let callback = unsafe { transmute::<Address, UserFn<c_int>>(function.non_null()?) };
        Ok(UserFunction { callback: CountWidth::Narrow(callback), language: C })
    }

    pub unsafe fn user_fn_c(function: Arg<*mut c_void>) -> Result<UserFunction> {
        let callback = unsafe { transmute::<Address, UserFn<i64>>(function.non_null()?) };
        Ok(UserFunction { callback: CountWidth::Wide(callback), language: C })
    }

    pub unsafe fn grequest_fns(
        query: Arg<*mut c_void>,
        free: Arg<*mut c_void>,
        cancel: Arg<*mut c_void>,
        extra_state: Arg<*mut c_void>,
    ) -> Result<generalized::GrequestCallbacks> {
        Ok(generalized::GrequestCallbacks {
            query: unsafe { transmute::<*mut c_void, Option<QueryFn>>(query.value) },
            free: unsafe { transmute::<*mut c_void, Option<FreeFn>>(free.value) },
            cancel: unsafe { transmute::<*mut c_void, Option<CancelFn>>(cancel.value) },
            extra_state: extra_state.value,
            language: C,
        })
    }

    pub unsafe fn attr_fns(
        copy: Arg<*mut c_void>,
        delete: Arg<*mut c_void>,
    ) -> Result<AttributeCallbacks> {
        let copy = match NonNull::new(copy.value) {
            None => Copying::Never,
            Some(copy) if copy.addr().get() == abi().COMM_DUP_FN => Copying::Always,
            Some(copy) => Copying::Ask(copy),
        };
        Ok(AttributeCallbacks {
            copy,
            delete: NonNull::new(delete.value),
            convention: Convention::C,
        })
    }
}
