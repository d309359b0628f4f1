//! The values of attributes.

use std::ffi::{c_int, c_void};

use weft_comm::Result;

use super::{Arg, Check, Out};
use crate::objects::attributes::AttributeValue;

/// Where an attribute's value goes, in the form that the caller's language has for it.
pub enum AttributeOut {
    Pointer(Out<*mut c_void>),
    Aint(Out<isize>),
    Int(Out<c_int>),
}

impl AttributeOut {
    pub fn set(&self, value: &AttributeValue) {
        match self {
            Self::Pointer(out) => out.set(value.pointer),
            Self::Aint(out) => out.set(value.number),
            Self::Int(out) => out.set(value.number as c_int),
        }
    }
}

impl Check {
    pub fn attribute(value: Arg<*mut c_void>) -> Result<AttributeValue> {
        Ok(AttributeValue::address(value.value))
    }

    pub unsafe fn attribute_out(value: Arg<*mut c_void>) -> Result<AttributeOut> {
        // SAFETY: see the module's comment.
        unsafe { Self::address_out(value) }.map(AttributeOut::Pointer)
    }
}
