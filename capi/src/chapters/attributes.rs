//! Attributes of communicators and of datatypes.

use std::ffi::c_int;

use weft_comm::{MAX_TAG, Result};

use crate::abi::Abi;
use crate::check::{Arg, Flag, Out, TypeHandle};
use crate::objects::attributes::{Bearer, Callbacks, Key, Value};
use crate::objects::datatypes::Label;
use crate::objects::{Communicator, Held, Kind, process};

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
    let predefined: [(c_int, Option<&'static c_int>); _] = [
        (A::TAG_UB, Some(&MAX_TAG)),
        (A::HOST, Some(&A::PROC_NULL)),
        (A::IO, Some(&A::ANY_SOURCE)),
        (A::WTIME_IS_GLOBAL, Some(&0)),
        (A::LASTUSEDCODE, Some(&A::ERR_LASTCODE)),
        (A::APPNUM, (key == A::APPNUM).then(|| process.program_number())),
        (A::UNIVERSE_SIZE, (key == A::UNIVERSE_SIZE).then(|| process.universe_size())),
    ];
    let Some(&(_, found)) = predefined.iter().find(|(known, _)| *known == key) else {
        return get_attr::<A>(comm, key, value, flag);
    };
    flag.set(found.map(|found| value.set(std::ptr::from_ref(found).cast_mut().cast())).is_some());
    Ok(())
}
