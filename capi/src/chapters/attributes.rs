//! Attributes of communicators, datatypes and windows.

use std::ffi::c_int;

use weft_comm::{MAX_TAG, Result};

use crate::abi::Abi;
use crate::check::{Arg, Flag, Out, TypeHandle};
use crate::error::added;
use crate::objects::attributes::{Bearer, Callbacks, Key, Value};
use crate::objects::datatypes::Label;
use crate::objects::{Communicator, Held, Kind, Window, process};

/// An argument that names an object with attributes.
pub trait Named {
    type Object: Bearer;

    fn with<A: Abi, R>(self, work: impl FnOnce(&Self::Object) -> R) -> R;
}

impl Named for &Held {
    type Object = Communicator;

    fn with<A: Abi, R>(self, work: impl FnOnce(&Communicator) -> R) -> R {
        // A callback might free it.
        let _share = Communicator::share::<A>(self.handle);
        work(self)
    }
}

impl Named for &Held<Window> {
    type Object = Window;

    fn with<A: Abi, R>(self, work: impl FnOnce(&Window) -> R) -> R {
        // A callback might free it.
        let _share = Window::share::<A>(self.handle);
        work(self)
    }
}

impl Named for TypeHandle {
    type Object = Label;

    fn with<A: Abi, R>(self, work: impl FnOnce(&Label) -> R) -> R {
        work(&self.label())
    }
}

pub fn create_keyval<A: Abi>(
    callbacks: Callbacks,
    key: Out<c_int>,
    extra_state: Value,
    bearer: Kind,
) -> Result<()> {
    Key::create::<A>(bearer, callbacks, extra_state).map(|number| key.set(number))
}

pub fn free_keyval<A: Abi>((key, variable): (Arg<c_int>, Out<c_int>), bearer: Kind) -> Result<()> {
    Key::free::<A>(bearer, key.get()).map(|()| variable.set(A::KEYVAL_INVALID))
}

pub fn set_attr<A: Abi>(object: impl Named, key: c_int, value: Value) -> Result<()> {
    object.with::<A, _>(|object| object.set_attribute::<A>(key, value))
}

pub fn delete_attr<A: Abi>(object: impl Named, key: c_int) -> Result<()> {
    object.with::<A, _>(|object| object.delete_attribute::<A>(key))
}

pub fn get_attr<A: Abi>(
    object: impl Named,
    key: c_int,
    value: Out<Value>,
    flag: Flag,
) -> Result<()> {
    let found = object.with::<A, _>(|object| object.attribute::<A>(key))?;
    flag.set(found.map(|found| value.set(found)).is_some());
    Ok(())
}

/// Every communicator has the predefined attributes, since libraries ask their own for them.
pub fn comm_get_attr<A: Abi>(comm: &Held, key: c_int, value: Out<Value>, flag: Flag) -> Result<()> {
    let process = process::get()?;
    let predefined: *const c_int = match key {
        _ if key == A::TAG_UB => const { &MAX_TAG },
        _ if key == A::HOST => const { &A::PROC_NULL },
        _ if key == A::IO => const { &A::ANY_SOURCE },
        _ if key == A::WTIME_IS_GLOBAL => const { &0 },
        _ if key == A::LASTUSEDCODE => added::last_class::<A>(),
        _ if key == A::APPNUM => process.program_number(),
        _ if key == A::UNIVERSE_SIZE => process.universe_size(),
        _ => return get_attr::<A>(comm, key, value, flag),
    };
    value.set(predefined.cast_mut().cast());
    flag.set(true);
    Ok(())
}

pub fn win_get_attr<A: Abi>(
    window: &Held<Window>,
    key: c_int,
    value: Out<Value>,
    flag: Flag,
) -> Result<()> {
    let own = &window.own;
    let predefined: *const c_int = match key {
        _ if key == A::WIN_BASE => std::ptr::with_exposed_provenance(own.address),
        _ if key == A::WIN_SIZE => (&raw const own.bytes).cast(),
        _ if key == A::WIN_DISP_UNIT => &own.unit_bytes,
        _ if key == A::WIN_CREATE_FLAVOR => &own.flavor,
        _ if key == A::WIN_MODEL => const { &A::WIN_UNIFIED },
        _ => return get_attr::<A>(window, key, value, flag),
    };
    value.set(predefined.cast_mut().cast());
    flag.set(true);
    Ok(())
}
