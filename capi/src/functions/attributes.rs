//! Attributes of communicators, datatypes and windows.

use std::ffi::c_int;

use weft_comm::{MAX_TAG, Result};

use crate::abi::abi;
use crate::arguments::{Arg, AttributeOut, Flag, Out, TypeHandle};
use crate::error::{Failure, user_codes};
use crate::handles::{Borrowed, HandleKind};
use crate::objects::attributes::{AttributeCallbacks, AttributeValue, HasAttributes, Keyval, Word};
use crate::objects::datatypes::TypeMetadata;
use crate::objects::{Communicator, Window};
use crate::process;

/// An argument that names an object with attributes.
pub trait AttributeOwner {
    type Object: HasAttributes;

    fn with<R>(self, work: impl FnOnce(&Self::Object) -> R) -> R;
}

impl AttributeOwner for &Borrowed<Communicator> {
    type Object = Communicator;

    fn with<R>(self, work: impl FnOnce(&Communicator) -> R) -> R {
        // A callback might free the object.
        let _kept_alive = Communicator::find_owned(self.handle);
        work(self)
    }
}

impl AttributeOwner for &Borrowed<Window> {
    type Object = Window;

    fn with<R>(self, work: impl FnOnce(&Window) -> R) -> R {
        // A callback might free the object.
        let _kept_alive = Window::find_owned(self.handle);
        work(self)
    }
}

impl AttributeOwner for TypeHandle {
    type Object = TypeMetadata;

    fn with<R>(self, work: impl FnOnce(&TypeMetadata) -> R) -> R {
        work(&self.metadata())
    }
}

/// Implements `MPI_Comm_create_keyval`, `MPI_Type_create_keyval`, `MPI_Win_create_keyval` and `MPI_Keyval_create`.
pub fn create_keyval(
    callbacks: AttributeCallbacks,
    key: Out<c_int>,
    extra_state: Word,
    object_kind: HandleKind,
) -> Result<()> {
    Keyval::create(object_kind, callbacks, extra_state).map(|number| key.set(number))
}

/// Implements `MPI_Comm_free_keyval`, `MPI_Type_free_keyval`, `MPI_Win_free_keyval` and `MPI_Keyval_free`.
pub fn free_keyval(
    (key, variable): (Arg<c_int>, Out<c_int>),
    object_kind: HandleKind,
) -> Result<()> {
    Keyval::free(object_kind, key.get()).map(|()| variable.set(abi().KEYVAL_INVALID))
}

/// Implements `MPI_Comm_set_attr`, `MPI_Type_set_attr`, `MPI_Win_set_attr` and `MPI_Attr_put`.
pub fn set_attr(
    object: impl AttributeOwner,
    key: c_int,
    value: AttributeValue,
) -> Result<(), Failure> {
    object.with(|object| object.set_attribute(key, value))
}

/// Implements `MPI_Comm_delete_attr`, `MPI_Type_delete_attr`, `MPI_Win_delete_attr` and `MPI_Attr_delete`.
pub fn delete_attr(object: impl AttributeOwner, key: c_int) -> Result<(), Failure> {
    object.with(|object| object.delete_attribute(key))
}

/// Implements `MPI_Type_get_attr`.
pub fn get_attr(
    object: impl AttributeOwner,
    key: c_int,
    value: AttributeOut,
    flag: Flag,
) -> Result<()> {
    let found = object.with(|object| object.attribute(key))?;
    flag.set(found.map(|found| value.set(&found)).is_some());
    Ok(())
}

/// Implements `MPI_Comm_get_attr` and `MPI_Attr_get`.
///
/// Every communicator has the predefined attributes, since libraries look for them on their own communicators.
pub fn comm_get_attr(
    comm: &Borrowed<Communicator>,
    key: c_int,
    value: AttributeOut,
    flag: Flag,
) -> Result<()> {
    let process = process::get()?;
    let of = |number: &c_int| AttributeValue::predefined(number);
    let predefined = match key {
        _ if key == abi().TAG_UB => of(const { &MAX_TAG }),
        _ if key == abi().HOST => of(&abi().PROC_NULL),
        _ if key == abi().IO => of(&abi().ANY_SOURCE),
        _ if key == abi().WTIME_IS_GLOBAL || key == abi().FT => of(const { &0 }),
        _ if key == abi().LASTUSEDCODE => AttributeValue::changing(user_codes::last_class()),
        _ if key == abi().APPNUM => of(process.program_number()),
        _ if key == abi().UNIVERSE_SIZE => of(process.universe_size()),
        _ => return get_attr(comm, key, value, flag),
    };
    value.set(&predefined);
    flag.set(true);
    Ok(())
}

/// Implements `MPI_Win_get_attr`.
pub fn win_get_attr(
    window: &Borrowed<Window>,
    key: c_int,
    value: AttributeOut,
    flag: Flag,
) -> Result<()> {
    let own = &window.own;
    let predefined = match key {
        _ if key == abi().WIN_BASE => {
            AttributeValue::address(std::ptr::with_exposed_provenance_mut(own.address))
        }
        _ if key == abi().WIN_SIZE => AttributeValue::predefined(&own.bytes),
        _ if key == abi().WIN_DISP_UNIT => AttributeValue::predefined(&own.unit_bytes),
        _ if key == abi().WIN_CREATE_FLAVOR => AttributeValue::predefined(&own.flavor),
        _ if key == abi().WIN_MODEL => AttributeValue::predefined(&abi().WIN_UNIFIED),
        _ => return get_attr(window, key, value, flag),
    };
    value.set(&predefined);
    flag.set(true);
    Ok(())
}
