//! An object for the length of one call, with no count of references unless one is needed.

use std::ops::Deref;
use std::ptr::NonNull;
use std::sync::Arc;

use weft_comm::Guard;

use super::table::{Object, Table};
use super::{Communicator, process};
use crate::abi::Abi;

pub struct Held<T = Communicator> {
    object: NonNull<T>,
    /// Only if another thread might free it meanwhile, since counting costs more than a send's checks.
    _share: Option<Arc<T>>,
}

impl<T> Held<T> {
    #[inline(always)]
    pub(super) fn forever(object: &'static T) -> Self {
        Self { object: NonNull::from(object), _share: None }
    }

    #[inline(always)]
    pub(super) fn find<A: Abi>(table: &Guard<Table<Arc<T>>>, handle: usize) -> Option<Self>
    where
        Arc<T>: Object,
    {
        let process = process::running()?;
        table.with(|table| {
            let found = &*table.get::<A>(handle)?;
            let share = process.has_threads().then(|| Arc::clone(found));
            Some(Self { object: NonNull::from(&**found), _share: share })
        })
    }
}

impl<T> Deref for Held<T> {
    type Target = T;

    #[inline(always)]
    fn deref(&self) -> &T {
        // SAFETY: it is static, or shared with us, or else only this thread calls MPI until the call
        // ends, and so nothing takes it from the table.
        unsafe { self.object.as_ref() }
    }
}
