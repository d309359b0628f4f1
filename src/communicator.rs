//! What every kind of communicator has.

use std::any::{Any, TypeId};
use std::fmt;
use std::sync::Arc;
use std::sync::atomic::AtomicU64;
use std::sync::atomic::Ordering::Relaxed;

use parking_lot::Mutex;
use weft_comm::{Attributes, Runtime, SessionUse};

use crate::{Error, Group, Similarity};

/// Processes that exchange messages, apart from all others. A [`Comm`](crate::Comm) and an
/// [`Intercomm`](crate::Intercomm) both dereference to it.
///
/// A communicator's *peers* are the processes that its ranks name: those of the remote group if there are two
/// groups, and otherwise those of its own.
///
/// A clone is the same communicator, which is freed when the last is dropped. Any number of threads
/// may use it at once, except that every rank must start its collective calls in the same order.
#[derive(Clone)]
pub struct Communicator {
    pub(crate) inner: weft_comm::Comm,
    shared: Arc<Shared>,
}

/// What the clones of a communicator share.
struct Shared {
    name: Mutex<String>,
    attributes: Attributes<TypeId, Arc<dyn Any + Send + Sync>>,
    /// How many nonblocking receives have been started.
    receives: AtomicU64,
    _session: Option<SessionUse>,
}

impl Communicator {
    pub(crate) fn new(inner: weft_comm::Comm) -> Self {
        inner.keep_truncated_messages();
        inner.set_name("");
        let ((name, attributes, receives), _session) =
            (Default::default(), inner.session().map(|it| it.begin_use()));
        Self { inner, shared: Arc::new(Shared { name, attributes, receives, _session }) }
    }

    /// This process's number in its group, from 0.
    #[inline]
    pub fn rank(&self) -> usize {
        self.inner.rank() as usize
    }

    /// How many processes this process's group has.
    #[inline]
    pub fn size(&self) -> usize {
        self.inner.size() as usize
    }

    /// This process's group.
    pub fn group(&self) -> Group {
        Group(self.inner.group())
    }

    /// How alike this communicator and `other` are.
    pub fn compare(&self, other: &Self) -> Similarity {
        self.inner.compare(&other.inner)
    }

    /// The communicator's name in this process. At first it is empty.
    pub fn name(&self) -> String {
        self.shared.name.lock().clone()
    }

    /// Names the communicator, in this process and in its reports.
    pub fn set_name(&self, name: impl Into<String>) {
        let name = name.into();
        self.inner.set_name(&name);
        *self.shared.name.lock() = name;
    }

    /// The value of type `T` that this process has attached to the communicator, if any.
    pub fn attribute<T: Any + Send + Sync>(&self) -> Option<Arc<T>> {
        self.shared.attributes.get(TypeId::of::<T>())?.downcast().ok()
    }

    /// Attaches `value` until the communicator is freed, and returns the value of the same type that it replaces. A
    /// library can keep its state here, under a type of its own. A duplicate starts with no attributes.
    ///
    /// ```
    /// # weft::with_ranks(1, |world| {
    /// struct Tolerance(f64);
    ///
    /// world.set_attribute(Tolerance(1e-9));
    /// assert_eq!(world.attribute::<Tolerance>().map(|it| it.0), Some(1e-9));
    /// # Ok(()) })?;
    /// # Ok::<(), weft::Error>(())
    /// ```
    pub fn set_attribute<T: Any + Send + Sync>(&self, value: T) -> Option<Arc<T>> {
        self.shared.attributes.replace(TypeId::of::<T>(), Arc::new(value))?.downcast().ok()
    }

    /// Ends every process of the job, with `code` as the job's exit code.
    pub fn abort(&self, code: i32) -> ! {
        weft_log::deliver();
        self.runtime().abort(code)
    }

    /// A number that grows with each receive. Receives that threads start at once have no order, so they may get the
    /// same number.
    #[inline]
    pub(crate) fn next_receive(&self) -> u64 {
        let serial = self.shared.receives.load(Relaxed);
        self.shared.receives.store(serial + 1, Relaxed);
        serial
    }

    pub(crate) fn peers(&self) -> usize {
        self.inner.peer_count() as usize
    }

    #[inline]
    pub(crate) fn runtime(&self) -> &Runtime {
        self.inner.runtime()
    }

    /// Runs the body of `call`, and names the call and the rank in its error.
    #[inline(always)]
    pub(crate) fn call<T>(
        &self,
        call: &'static str,
        body: impl FnOnce() -> Result<T, Error>,
    ) -> Result<T, Error> {
        self.runtime().call(call, body).map_err(|error| error.at(self.runtime().rank(), call))
    }

    /// As [`call`](Self::call), for a body that is `async`.
    pub(crate) fn wait_for<T>(
        &self,
        call: &'static str,
        body: impl Future<Output = Result<T, Error>>,
    ) -> Result<T, Error> {
        self.call(call, || self.runtime().block_on(body))
    }
}

impl fmt::Debug for Communicator {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        let mut fields = f.debug_struct("Communicator");
        fields.field("name", &self.name()).field("rank", &self.rank()).field("size", &self.size());
        fields.finish()
    }
}

/// Declares a kind of communicator, which wraps `$Base` and dereferences to it.
macro_rules! kind {
    ($(#[$doc:meta])* $Kind:ident: $Base:ty) => {
        $(#[$doc])*
        #[derive(Clone, Debug)]
        pub struct $Kind($Base);

        impl $Kind {
            pub(crate) fn new(inner: weft_comm::Comm) -> Self {
                Self(<$Base>::new(inner))
            }

            /// A communicator of the same processes, whose messages never mix with this one's. Every rank makes the
            /// call, and none waits for the others.
            #[must_use]
            pub fn duplicate(&self) -> Self {
                Self::new(self.runtime().call("duplicate", || self.inner.dup()))
            }
        }

        impl std::ops::Deref for $Kind {
            type Target = $Base;

            #[inline]
            fn deref(&self) -> &$Base {
                &self.0
            }
        }
    };
}
pub(crate) use kind;
