//! The tables of communicators and windows. A fast path borrows an object from them for the length of one call, with
//! no lock and no atomic reference count.

use std::ops::Deref;
use std::ptr::NonNull;
use std::rc::Rc;
use std::sync::Arc;
use std::sync::atomic::AtomicU8;
use std::sync::atomic::Ordering::{Acquire, Release};

use weft_comm::{Guard, Result, WorkerId};

use super::{HandleKind, HandleTable, Object};

static CALLERS: AtomicU8 = AtomicU8::new(Callers::None as u8);

/// Which threads may be calling MPI, which decides how a [`GuardedTable`] lends its objects.
pub enum Callers {
    /// Neither the world nor a session is open, so no handle is valid.
    None,
    OneAtATime,
    /// Another thread might free an object during a call that uses it.
    Concurrent,
}

impl Callers {
    pub fn set(self) {
        CALLERS.store(self as u8, Release);
    }
}

/// For each worker, a handle table behind a biased lock, for a kind of object that fast paths look up.
pub struct GuardedTable<T>([Guard<HandleTable<Counted<T>>>; WorkerId::LIMIT]);

/// An object with a count of the calls that use it. An atomic count would cost more than a send's checks, because an
/// atomic instruction waits for the stores of the previous message.
pub struct Counted<T>(Rc<Padded<T>>);

/// Gives the count lines of its own, since every call writes it.
#[repr(align(128))]
struct Padded<T>(Arc<T>);

// SAFETY: the `Rc` is cloned and dropped only inside its table's guard.
unsafe impl<T: Send + Sync> Send for Counted<T> {}

/// A kind of object that is kept in a [`GuardedTable`].
pub trait InGuardedTable: Object + Sized + 'static {
    fn table() -> &'static GuardedTable<Self>;
}

impl<T: InGuardedTable> Object for Counted<T> {
    const KIND: HandleKind = T::KIND;
}

impl<T: InGuardedTable> GuardedTable<T> {
    pub const fn new() -> Self {
        Self([const { Guard::new(HandleTable::new()) }; _])
    }

    /// The default worker's.
    pub fn guard(&self) -> &Guard<impl Sized> {
        &self.0[0]
    }

    #[inline(always)]
    fn of(&self, handle: usize) -> &Guard<HandleTable<Counted<T>>> {
        &self.0[T::KIND.worker_of(handle).0 as usize]
    }

    /// Inserts the object that `make` returns when given the new handle.
    pub fn insert(&self, worker: WorkerId, make: impl FnOnce(usize) -> T) -> Result<Arc<T>> {
        self.0[worker.0 as usize].with(|table| {
            let made = Arc::new(make(table.next_handle(worker)?));
            table.insert_with(worker, || Counted(Rc::new(Padded(Arc::clone(&made))))).map(|_| made)
        })
    }

    #[inline(always)]
    pub fn find(&self, handle: usize) -> Option<Borrowed<T>> {
        let (object, count) = self.look_up(handle)?;
        Some(Borrowed { object, count: count.map(|it| (it, handle)) })
    }

    /// Its result fits in registers. One that went through memory would slow the calls on predefined objects too.
    #[inline(never)]
    fn look_up(&self, handle: usize) -> Option<(NonNull<T>, Option<Counted<T>>)> {
        let callers = CALLERS.load(Acquire);
        if callers == Callers::None as u8 {
            return None;
        }
        self.of(handle).with(|table| {
            let Counted(found) = table.get(handle)?;
            let count = (callers == Callers::Concurrent as u8).then(|| Counted(Rc::clone(found)));
            Some((NonNull::from(&*found.0), count))
        })
    }

    /// A reference that keeps the object alive even if its handle is freed.
    pub fn find_owned(&self, handle: usize) -> Option<Arc<T>> {
        self.of(handle).with(|table| table.get(handle).map(|it| Arc::clone(&it.0.0)))
    }

    /// As [`find_owned`](Self::find_owned), for every object that is `wanted`.
    pub fn find_all_owned(&self, wanted: impl Fn(&T) -> bool) -> Vec<Arc<T>> {
        let find = |table: &mut HandleTable<Counted<T>>| {
            Vec::from_iter(table.objects().map(|it| &it.0.0).filter(|it| wanted(it)).cloned())
        };
        self.0.iter().flat_map(|guard| guard.with(find)).collect()
    }

    /// Takes a handle back. Its object lasts until the calls that use it end.
    pub fn remove(&self, handle: usize) {
        drop(self.of(handle).with(|table| Rc::into_inner(table.remove(handle)?.0)));
    }

    #[inline(never)]
    fn release(&self, (Counted(count), handle): (Counted<T>, usize)) {
        drop(self.of(handle).with(|_| Rc::into_inner(count)));
    }
}

/// An object that stays valid until the end of the current call.
pub struct Borrowed<T: InGuardedTable> {
    object: NonNull<T>,
    /// Present only if another thread might free the object during the call. It comes with the handle.
    count: Option<(Counted<T>, usize)>,
}

impl<T: InGuardedTable> Borrowed<T> {
    #[inline(always)]
    pub fn forever(object: &'static T) -> Self {
        Self { object: NonNull::from(object), count: None }
    }
}

impl<T: InGuardedTable> Deref for Borrowed<T> {
    type Target = T;

    #[inline(always)]
    fn deref(&self) -> &T {
        // SAFETY: the object is static, or counted. Otherwise only this thread calls MPI until the call ends, so
        // nothing removes the object from its table.
        unsafe { self.object.as_ref() }
    }
}

impl<T: InGuardedTable> Drop for Borrowed<T> {
    #[inline(always)]
    fn drop(&mut self) {
        if let Some(count) = self.count.take() {
            T::table().release(count);
        }
    }
}
