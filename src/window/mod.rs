//! One-sided communication.

mod epoch;
mod locks;

use std::collections::BTreeMap;
use std::mem::ManuallyDrop;
use std::panic::{AssertUnwindSafe, catch_unwind, resume_unwind};
use std::sync::Arc;
use std::sync::atomic::AtomicBool;
use std::sync::atomic::Ordering::{Acquire, Release};
use std::{fmt, ptr, slice};

use parking_lot::Mutex;
use weft_comm::datatype::Stripe;
use weft_comm::{ObjectHints, error};
pub use weft_rma::Lock;
use weft_rma::{self as window, EpochKind, WindowMemory};

pub use self::epoch::{Epoch, Place};
pub use self::locks::Locks;
use crate::address::narrow_rank;
use crate::derived::Hash;
use crate::element::message_bytes;
use crate::{Comm, Communicator, Element, Error, Group, Info, Result};

/// Elements on each rank, which the others read and write without its help.
///
/// They can do so only during an epoch, which is a call that borrows the window: [`fence`],
/// [`exchange`] or [`passive`]. Between epochs a rank has its own elements to itself.
///
/// ```
/// # weft::with_ranks(3, |world| {
/// let mut window = world.window::<usize>(2)?;
/// window.local_mut()?[0] = world.rank();
/// let mine = world.rank();
/// window.fence(|epoch| epoch.put((world.next_rank(), 1), &mine))?;
/// assert_eq!(window.local()?, [world.rank(), world.prev_rank()]);
/// # Ok(()) })?;
/// # Ok::<(), weft::Error>(())
/// ```
///
/// They cannot be reached while another rank may be writing them:
///
/// ```compile_fail,E0502
/// # let mut window = weft::init().unwrap().window::<u8>(1).unwrap();
/// window.fence(|_| Ok(window.local()?[0]));
/// ```
///
/// If the body of an epoch fails or panics, that rank returns without waiting for the others. Once it next
/// waits in weft, their epoch fails too, with the cause. The window can then be used again.
///
/// [`fence`]: Self::fence
/// [`exchange`]: Self::exchange
/// [`passive`]: Self::passive
pub struct Window<T: Element> {
    owner: Arc<WindowOwner<T>>,
    comm: Communicator,
    /// The request that closes the latest epoch that this rank has left early.
    closing: weft_comm::Request,
    hints: ObjectHints,
}

/// Keeps a window and its memory for as long as another rank may reach them.
struct WindowOwner<T> {
    resources: ManuallyDrop<Resources<T>>,
    /// True from the start of an epoch until all ranks are known to have ended it.
    is_exposed: AtomicBool,
}

/// The window is dropped before the memory that it exposes.
struct Resources<T> {
    inner: window::Window,
    /// The vectors that were given or attached, by address.
    vectors: Mutex<BTreeMap<usize, Vec<T>>>,
}

impl Comm {
    /// A window with `len` zeros on this rank. Between the ranks of a host, its accesses are loads and
    /// stores. Every rank calls it.
    pub fn window<T: Element>(&self, len: usize) -> Result<Window<T>> {
        self.make_window(
            "window",
            WindowMemory::Allocated(bytes_of::<T>(len)),
            size_of::<T>(),
            None,
        )
    }

    /// As [`window`](Self::window), for ranks that are all on one host. Each rank's elements follow
    /// those of the rank before, and [`memory_of`](Window::memory_of) finds them.
    pub fn shared_window<T: Element>(&self, len: usize) -> Result<Window<T>> {
        self.make_window(
            "shared_window",
            WindowMemory::Shared(bytes_of::<T>(len)),
            size_of::<T>(),
            None,
        )
    }

    /// A window over `elements`, where they lie. Every rank calls it.
    pub fn window_over<T: Element>(&self, mut elements: Vec<T>) -> Result<Window<T>> {
        let memory = WindowMemory::Given(memory_of(&mut elements));
        self.make_window("window_over", memory, size_of::<T>(), Some(elements))
    }

    /// A window with no elements, to which each rank may [`attach`](Window::attach) some. The index of a
    /// [`Place`] in it is an address, so its elements may have no padding. Every rank calls it.
    pub fn dynamic_window<T: Element>(&self) -> Result<Window<T>> {
        self.make_window("dynamic_window", WindowMemory::Dynamic, 1, None)
    }

    fn make_window<T: Element>(
        &self,
        call: &'static str,
        memory: WindowMemory,
        unit_bytes: usize,
        given: Option<Vec<T>>,
    ) -> Result<Window<T>> {
        const {
            assert!(
                size_of::<T>() > 0 && align_of::<T>() <= 4096,
                "a window's elements take room, within pages"
            )
        };
        // Otherwise one rank could read another's padding as a number.
        let kinds = self.all_gather(&layout_digest::<T>())?;
        self.call(call, || match kinds.iter().position(|it| *it != kinds[0]) {
            Some(rank) => {
                Err(error!(Type, "rank {rank} has other elements than rank 0: use one type"))
            }
            None if matches!(memory, WindowMemory::Dynamic)
                && message_bytes::<T>() != size_of::<T>() =>
            {
                Err(error!(Type, "the elements have padding: use a window that is not dynamic"))
            }
            None => Ok(()),
        })?;
        let hints = &weft_comm::Info::default();
        // SAFETY: the window owns what it is given, and lends it only between epochs.
        let inner = self.wait_for(call, unsafe {
            window::Window::new(&self.inner, memory, unit_bytes, hints)
        })?;
        let vectors = given.map(|it| (it.as_ptr().addr(), it)).into_iter().collect();
        let comm = Communicator::new(inner.comm().clone());
        let resources = ManuallyDrop::new(Resources { inner, vectors: Mutex::new(vectors) });
        let owner = Arc::new(WindowOwner { resources, is_exposed: AtomicBool::new(false) });
        Ok(Window {
            owner,
            comm,
            closing: weft_comm::Request::DONE,
            hints: ObjectHints::of_window(),
        })
    }
}

impl<T: Element> Window<T> {
    /// This rank's elements. Those of a dynamic window come back by [`detach`](Self::detach).
    pub fn local(&self) -> Result<&[T]> {
        let memory = self.own_memory("local")?;
        // SAFETY: no epoch is open, and none can begin during this borrow.
        Ok(unsafe { slice::from_raw_parts(memory.cast(), memory.len()) })
    }

    /// As [`local`](Self::local).
    pub fn local_mut(&mut self) -> Result<&mut [T]> {
        let memory = self.own_memory("local_mut")?;
        // SAFETY: as in `local`, and the borrow is exclusive.
        Ok(unsafe { &mut *memory })
    }

    /// The elements of `rank`, if this process can load and store them. Other ranks may access them at any time, so
    /// the caller must order its own accesses with theirs, as by a barrier.
    pub fn memory_of(&self, rank: usize) -> Result<Option<*mut [T]>> {
        let part = self.comm.call("memory_of", || self.inner().part(narrow_rank(rank)?))?;
        let elements =
            ptr::slice_from_raw_parts_mut(part.start.cast::<T>(), part.bytes / size_of::<T>());
        Ok((!elements.is_null()).then_some(elements))
    }

    /// Adds `elements`, which must not be empty, to a dynamic window, and returns the address of the first.
    pub fn attach(&mut self, mut elements: Vec<T>) -> Result<usize> {
        let memory = memory_of(&mut elements);
        // SAFETY: the window owns them until they are detached, between epochs.
        self.comm.call("attach", || unsafe { self.inner().attach(memory) })?;
        self.owner.resources.vectors.lock().insert(memory.addr(), elements);
        Ok(memory.addr())
    }

    /// Takes back the elements that were attached at `address`.
    pub fn detach(&mut self, address: usize) -> Result<Vec<T>> {
        self.require_sole_use("detach")?;
        self.comm.call("detach", || self.inner().detach(ptr::without_provenance(address)))?;
        Ok(self.owner.resources.vectors.lock().remove(&address).expect("it was attached"))
    }

    /// Gives hints, under the standard's keys for windows. They are kept, and change nothing.
    ///
    /// ```
    /// # weft::with_ranks(2, |world| {
    /// let window = world.window::<f64>(8)?;
    /// window.set_info(&weft::Info::new().with("no_locks", true));
    /// assert_eq!(window.info().get("no_locks"), Some("true"));
    /// # Ok(()) })?;
    /// # Ok::<(), weft::Error>(())
    /// ```
    pub fn set_info(&self, info: &Info) {
        self.hints.set(&info.0);
    }

    /// Every hint of the window, with its current value.
    pub fn info(&self) -> Info {
        Info(self.hints.get())
    }

    /// An epoch of all ranks, in which each may access any. All accesses are complete when it returns.
    pub fn fence<'env, R>(
        &'env mut self,
        body: impl FnOnce(&Epoch<'env, T>) -> Result<R>,
    ) -> Result<R> {
        self.epoch("fence", EpochKind::Fence, |inner, comm| Epoch::run(inner, comm, body))
    }

    /// An epoch in which `origins` may access this rank, and it may access `targets`. Only those ranks
    /// take part, and each must name this one in turn.
    pub fn exchange<'env, R>(
        &'env mut self,
        origins: &Group,
        targets: &Group,
        body: impl FnOnce(&Epoch<'env, T>) -> Result<R>,
    ) -> Result<R> {
        let (party, checked) = self.inner().neighbors(&origins.0, &targets.0);
        self.epoch("exchange", party, |inner, comm| {
            comm.call("exchange", || checked).and_then(|()| Epoch::run(inner, comm, body))
        })
    }

    /// A time during which any rank may lock and access any other, whatever that is doing. Every rank
    /// calls it, and it returns once all have finished.
    ///
    /// ```
    /// # weft::with_ranks(4, |world| {
    /// let mut counter = world.window::<u64>(1)?;
    /// let ticket = counter.passive(|locks| {
    ///     locks.lock(0, weft::Lock::Shared, |epoch| epoch.fetch_and_op((0, 0), 1, weft::Sum))
    /// })?;
    /// assert_eq!(world.all_reduce(ticket, weft::Sum)?, 0 + 1 + 2 + 3);
    /// # Ok(()) })?;
    /// # Ok::<(), weft::Error>(())
    /// ```
    pub fn passive<R>(&mut self, body: impl FnOnce(&Locks<'_, T>) -> Result<R>) -> Result<R> {
        self.epoch("passive", EpochKind::Passive, |inner, comm| body(&Locks::new(inner, comm)))
    }

    /// Runs `body` in an epoch. Any rank that can reach this rank's elements has opened the epoch with this rank,
    /// and has not yet closed it.
    fn epoch<'env, R>(
        &'env mut self,
        call: &'static str,
        party: EpochKind,
        body: impl FnOnce(&'env window::Window, &'env Communicator) -> Result<R>,
    ) -> Result<R> {
        self.require_sole_use(call)?;
        let Self { owner, comm, closing, .. } = self;
        owner.is_exposed.store(true, Release);
        comm.wait_for(call, owner.resources.inner.open(&party))?;
        let outcome = catch_unwind(AssertUnwindSafe(|| body(&owner.resources.inner, comm)));
        let cause = match &outcome {
            Ok(result) => result.as_ref().err().cloned(),
            Err(_) => Some(error!(Other, "it has panicked: see its message")),
        };
        match cause {
            None => comm.wait_for(call, owner.close(party, None))?,
            // The other ranks may be waiting for this rank inside their bodies, so it does not wait for them. Nor
            // does it tell them yet: if the failure ends the job, their errors must not be reported before its own.
            cause => {
                let owner = Arc::clone(owner);
                let close = async move { _ = owner.close(party, cause).await };
                comm.runtime()
                    .detach(std::mem::replace(closing, comm.runtime().spawn_later(close)));
            }
        }
        outcome.unwrap_or_else(|panic| resume_unwind(panic))
    }

    fn inner(&self) -> &window::Window {
        &self.owner.resources.inner
    }

    fn own_memory(&self, call: &'static str) -> Result<*mut [T]> {
        self.require_sole_use(call)?;
        match self.inner().part(self.comm.inner.rank())? {
            part if part.bytes == 0 => Ok(ptr::slice_from_raw_parts_mut(ptr::dangling_mut(), 0)),
            part => {
                Ok(ptr::slice_from_raw_parts_mut(part.start.cast(), part.bytes / size_of::<T>()))
            }
        }
    }

    /// Waits for the end of an epoch that this rank has left early.
    fn require_sole_use(&self, call: &'static str) -> Result<()> {
        let is_exposed = || self.owner.is_exposed.load(Acquire);
        self.comm.call(call, || {
            if is_exposed() {
                self.comm.runtime().wait_until(weft_comm::WorkerSet::of(&self.closing), |all| all.peek(&self.closing).map(drop));
            }
            match is_exposed() {
                false => Ok(()),
                true => Err(error!(
                    RmaSync,
                    "an epoch could not be ended, and other ranks may still be in it: make a new window"
                )),
            }
        })
    }
}

impl<T> WindowOwner<T> {
    async fn close(&self, party: EpochKind, failure: Option<Error>) -> Result<()> {
        let outcome = self.resources.inner.close(&party, failure.map_or(Ok(()), Err)).await?;
        self.is_exposed.store(false, Release);
        outcome
    }
}

impl<T: Element> Drop for Window<T> {
    fn drop(&mut self) {
        self.comm
            .inner
            .detach_closing(std::mem::replace(&mut self.closing, weft_comm::Request::DONE));
    }
}

/// Freeing a window takes no message, because no rank can begin an epoch with this rank unless this rank takes part.
impl<T> Drop for WindowOwner<T> {
    fn drop(&mut self) {
        if !*self.is_exposed.get_mut() || self.resources.inner.is_isolated() {
            // SAFETY: they are not used again.
            unsafe { ManuallyDrop::drop(&mut self.resources) }
        }
    }
}

impl<T: Element> fmt::Debug for Window<T> {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        f.debug_struct("Window").field("flavor", &self.inner().flavor()).finish_non_exhaustive()
    }
}

/// Equal for types that have the same fields in the same places.
fn layout_digest<T: Element>() -> u32 {
    let unit = T::datatype();
    let mut hash = Hash::of("a window").field::<T>("").number(size_of::<T::Unit>());
    unit.walk(0..unit.size(), |Stripe { offset, len, stride, count }| {
        let numbers = [offset.cast_unsigned(), len, stride.cast_unsigned(), count];
        hash = numbers.into_iter().fold(hash, Hash::number);
    });
    hash.finish()
}

/// A length that overflows is refused as too much memory.
fn bytes_of<T>(len: usize) -> usize {
    len.saturating_mul(size_of::<T>())
}

fn memory_of<T>(elements: &mut Vec<T>) -> *mut [u8] {
    ptr::slice_from_raw_parts_mut(elements.as_mut_ptr().cast(), bytes_of::<T>(elements.len()))
}
